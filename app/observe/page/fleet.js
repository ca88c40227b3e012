// The boxes, the models that can be asked for, and the tokens used.

import { chip, folded, h, quiet, quoted } from "./dom.js";
import { count, dotted, gigabytes, tone, took, why } from "./words.js";

const MODELS_SHOWN = 5; // for each backend; the rest are folded away
const ROUTES_SHOWN = 8;
const UNUSABLE = {
  draining: ["warn", "draining"],
  empty: ["bad", "its box lists no models"],
  missing: ["bad", "unusable: the box does not have it"],
  capped: ["warn", "closed by its daily cap"],
};

function performanceInWords({ prefill_speed: prefill, decode_speed: decode, load_seconds: load, cache_share: share, queued }) {
  const speed = (tokens) => `${tokens.toLocaleString("en", { maximumSignificantDigits: 3 })} tokens/s`;
  return dotted(prefill && `prefill ${speed(prefill)}`, decode && `decode ${speed(decode)}`,
    load && `loads in ${took(load)}`, share !== null && `${Math.round(100 * share)}% from cache`,
    queued !== null && `queued ${took(queued)}`);
}

function paidInWords({ daily_tokens: cap, spent }) {
  return dotted("Paid", spent !== null && `${count(spent)} tokens today`,
    cap === null ? "no cap" : `daily cap ${count(cap)}`);
}

export function backendCard(backend) {
  const { name, state, problem, turn_tokens: turns } = backend;
  const work = (state === "up" || !backend.idle) && `${backend.running} running · ${backend.waiting} waiting`;
  const weight = (model) => (ailment(model) ? 2 : Number(Boolean(model.loaded)));
  const models = backend.models.toSorted((a, b) => weight(b) - weight(a)).map((model) => heldModel(model, state));
  return h("li", { class: "card", "data-key": name },
    h("div", "line", h("h3", {}, name), quiet(dotted(backend.engine, work)), h("span", `state push ${tone(state)}`, state)),
    problem && quoted(`${why(problem)}: ${problem.detail || problem.rule}`),
    turns && h("p", "quiet", `Requests take turns, ${count(turns)} tokens at once`),
    backend.draining && h("p", { class: "warn word", "data-key": "draining" },
      backend.idle ? "Draining, and now idle" : "Draining: finishing what it has"),
    backend.paid && h("p", { class: "quiet", "data-key": "paid" }, paidInWords(backend.paid)),
    state === "up" && memory(backend),
    folded(models, MODELS_SHOWN, "held"));
}

function memory({ memory_used: used, memory_limit: limit }) {
  if (used === null) return null;
  const bar = limit && h("progress", {
    class: used > 0.85 * limit ? "warn" : "good", max: limit, value: used, "aria-label": "Memory in use",
  });
  const figure = `${gigabytes(used)}${limit ? ` of ${gigabytes(limit)}` : ""} GB`;
  return h("div", { class: "memory", "data-key": "memory" }, bar, quiet(figure));
}

function heldModel(model, state) {
  const figures = performanceInWords(model);
  return h("li", { class: "line", "data-key": model.name }, model.name,
    h("span", "quiet push", dotted(state === "up" && model.loaded === false && "not loaded",
      model.window && `${count(model.window)} tokens`)),
    figures && h("p", "quiet marks", figures),
    ailment(model) && h("p", `marks word ${ailment(model)[0]}`, ailment(model)[1]));
}

/** Those that cannot be used come first, so that none is folded away. */
export function routeList({ models, backends }) {
  const ailments = ailmentsOf(backends);
  for (const { name, usable } of models) if (!usable && !ailments.has(name)) ailments.set(name, ["bad", "cannot be used"]);
  const rows = models.toSorted((a, b) => a.usable - b.usable).map((route) => routeRow(route, ailments));
  return folded(rows, ROUTES_SHOWN, "rows");
}

function routeRow(route, ailments) {
  const target = (name) => {
    const [shade, words] = ailments.get(name) ?? ["plain"];
    return chip(shade, dotted(name, words));
  };
  return h("li", { class: "route", "data-key": route.name },
    h("div", {}, h("strong", {}, route.name), route.aliases.length && quiet(` or ${route.aliases.join(", ")}`),
      !route.usable && h("span", "bad word", " cannot be used")),
    h("div", "line", route.targets.length ? route.targets.map(target) : chip("bad", "unusable: no box has it"),
      route.fallbacks.map((name) => [quiet("then"), target(name)])),
    quiet(route.window && `${count(route.window)} tokens`));
}

export function usageRows(usage) {
  const inWords = ({ prompt, cached, completion }) =>
    `${count(prompt)} prompt (${count(cached)} cached) · ${count(completion)} completion`;
  return [...new Set(usage.map(({ key }) => key))].map((key) => {
    const own = usage.filter((each) => each.key === key);
    const total = own.reduce((sum, { prompt, completion }) => sum + prompt + completion, 0);
    return h("li", { class: "route", "data-key": key },
      h("strong", {}, key || "no name"),
      h("div", "what", own.map((each) => h("div", "line", chip("plain", `${each.backend}/${each.model}`), quiet(inWords(each))))),
      h("strong", {}, `${count(total)} in all`));
  });
}

function ailment({ hindrance, set_aside: isAside, wall }) {
  if (hindrance in UNUSABLE) return UNUSABLE[hindrance];
  if (isAside) return ["bad", "failed lately, so tried last"];
  return wall && ["warn", "short of memory for long prompts"];
}

function ailmentsOf(backends) {
  return new Map(backends.flatMap(({ name, state, models }) => models.map((model) =>
    [`${name}/${model.name}`, state === "up" ? ailment(model) : [tone(state), state]])));
}
