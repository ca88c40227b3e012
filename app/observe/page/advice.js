// Is anything wrong, and what do I change?

import { h, withCode } from "./dom.js";
import { count, counted, dotted, failure, sentence } from "./words.js";

const MISSES_SHOWN = 3; // conversations, for each target
const NAMES_SHOWN = 4;

/** On a phone they start folded, to leave the first screen to the models and the boxes. */
function notice(key, shade, title, ...body) {
  const open = matchMedia("(min-width: 60rem)").matches ? { open: "" } : {};
  return h("details", { class: `notice ${shade}`, "data-key": key, ...open }, h("summary", {}, title), body);
}

function adviceNotice(advice) {
  const { kind, subject, cause, models, times, title, cure, settings } = advice;
  const names = models.slice(0, NAMES_SHOWN).join(", ") + (models.length > NAMES_SHOWN ? " and others" : "");
  return notice(dotted(kind, subject, cause), advice.is_grave ? "bad" : "warn", cause ? `${title}: ${failure(cause)}` : title,
    h("p", "quiet", dotted(names && `Affects requests for ${names}`, times && `${counted(times, "failure")} lately`)),
    h("p", {}, withCode(sentence(cure)), settings.length && ` Or merge ${settings.length > 1 ? "one of these" : "this"} into your config:`),
    h("div", "settings", settings.map(({ purpose, yaml }) =>
      h("div", { "data-key": purpose }, h("p", "quiet", purpose), h("samp", "setting", yaml)))));
}

function missInWords({ turns, prompt_tokens: tokens, tools, message, role, offset }) {
  const place = offset ? `about ${count(offset)} characters in` : "near its start";
  const changes = [tools && `its tools are ${tools}`, message && `message ${message} (${role}) changes ${place}`];
  const cause = changes.filter(Boolean).join(", and ") || "no change was found, so the box may be dropping its cache";
  return `A conversation of ${count(tokens)} tokens has missed for ${turns} turns: ${cause}.`;
}

export function notices({ config, backends, advice }) {
  const misses = backends.flatMap((backend) => backend.models.filter((model) => model.cache_misses.length).map((model) =>
    notice(`cache ${backend.name}/${model.name}`, "warn", `Prompts keep missing the cache of ${backend.name}/${model.name}`,
      h("ul", {}, model.cache_misses.slice(0, MISSES_SHOWN).map((miss) => h("li", {}, missInWords(miss)))))));
  return [
    config.refused_edit && notice("edit", "bad", "This edit was not applied", h("samp", {}, config.refused_edit),
      h("p", {}, "Correct this and save the file. Until then, failwise goes on with the config that it had.")),
    config.plugin_errors.length && notice("plugins", "bad", "A plugin did not load",
      h("samp", {}, config.plugin_errors.join("\n")), h("p", {}, "Correct this and restart failwise. Until then, it goes on without.")),
    config.needs_restart.length && notice("restart", "warn",
      `Restart failwise to apply: ${config.needs_restart.join(", ")}`, h("p", {}, "These settings are read only at the start.")),
    ...advice.map(adviceNotice),
    ...misses,
  ].filter(Boolean);
}

export function headline({ backends, models }, problems) {
  const up = backends.filter((backend) => backend.state === "up").length;
  const unusable = models.filter((route) => !route.usable).length;
  const none = unusable === models.length;
  const shade = !up || none || unusable ? "bad" : up < backends.length || problems ? "warn" : "good";
  return [shade, dotted(none ? "No model can be used" : unusable && `${counted(unusable, "model")} cannot be used`,
    `${up} of ${counted(backends.length, "backend")} up`, problems && `${problems} to look at`)];
}
