// Is anything wrong, and what do I change?

import { h, withCode } from "./dom.js";
import { count, counted, dotted, failure, sentence } from "./words.js";

const MISSES_SHOWN = 3; // conversations, for each target
const NAMES_SHOWN = 4;
const KINDS = {
  down: ["bad", ({ subject }) => `${subject} is down`],
  missing: ["bad", ({ subject }) => `${subject} cannot be used: its box does not have that model`],
  unserved: ["bad", ({ subject }) => `${subject} cannot be used: no box has a model of that name`],
  memory: ["warn", ({ subject }) => `${subject} runs out of memory`],
  failing: ["warn", ({ subject, cause }) => `${subject} keeps failing: ${failure(cause)}`],
};

/** On a phone they start folded, to leave the first screen to the models and the boxes. */
function notice(key, shade, title, ...body) {
  const open = matchMedia("(min-width: 60rem)").matches ? { open: "" } : {};
  return h("details", { class: `notice ${shade}`, "data-key": key, ...open }, h("summary", {}, title), body);
}

function adviceNotice(advice) {
  const { kind, subject, cause, models, times, cure, settings } = advice;
  const [shade, title] = KINDS[kind];
  const names = models.slice(0, NAMES_SHOWN).join(", ") + (models.length > NAMES_SHOWN ? " and others" : "");
  return notice(dotted(kind, subject, cause), shade, title(advice),
    h("p", "quiet", dotted(names && `Affects requests for ${names}`, times && `${counted(times, "failure")} lately`)),
    h("p", {}, withCode(sentence(cure)), settings.length && " Or merge one of these into your config:"),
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
    config.error && notice("error", "bad", "Part of the config is not in use",
      h("samp", {}, config.error), h("p", {}, "Correct this and save the file; a plugin needs a restart too. Until then, failwise goes on with what works.")),
    config.needs_restart.length && notice("restart", "warn",
      `Restart failwise to apply: ${config.needs_restart.join(", ")}`, h("p", {}, "These settings are read only at the start.")),
    ...advice.map(adviceNotice),
    ...misses,
  ].filter(Boolean);
}

export function headline({ backends }, problems) {
  const up = backends.filter((backend) => backend.state === "up").length;
  const shade = !up ? "bad" : up < backends.length || problems ? "warn" : "good";
  return [shade, dotted(`${up} of ${counted(backends.length, "backend")} up`, problems && `${problems} to look at`)];
}
