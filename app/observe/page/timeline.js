// What happened to this request?

import { h, quiet, quoted } from "./dom.js";
import { ACTIVITIES, HINDRANCES, action, count, counted, dotted, tone, took, why } from "./words.js";

const WINDOW_FROM = { backend: "as its box reports", config: "by its context_window setting", guess: "judging by what it refused" };
const DIGESTS = {
  summary: "a model's summary",
  partly_summary: "a model's summary of the older turns, and excerpts of the rest, since a later summary call failed",
  trim: "excerpts, since this engine asks no model",
  not_needed: "excerpts, since they all fitted word for word",
  no_room: "excerpts, since there was no room for a summary",
  call_failed: "excerpts, since the summary call failed",
  timed_out: "excerpts, since the summary took longer than tasks.compression.timeout",
  unusable: "excerpts, since the summary was empty or far too long",
  unrelated: "excerpts, since the summary had almost nothing in common with the turns",
};
const THINNEST = 0.8; // percent, so that a short step can be seen

export const activity = ({ doing, target }) => `${ACTIVITIES[doing]} ${target ?? ""}`.trim();

export function story(request) {
  const { id, path, status, reason, message, skipped, shortening, repaired, first_output: first } = request;
  const fact = (label, ...text) => h("p", { "data-key": label }, h("strong", {}, `${label}: `), text);
  return h("div", "story",
    h("p", "line", h("code", {}, id), quiet(dotted(path, status && `status ${status}`, reason,
      first !== null && `first output after ${took(first)}`, `${took(request.seconds)} in all`))),
    message && h("div", { class: "what", "data-key": "told" }, h("strong", {}, "The client was told:"), quoted(message)),
    skipped.map((each) => fact(`Skipped ${each.target}`, `${HINDRANCES[each.why]}.`)),
    shortening && [fact("Did not fit", misfit(shortening)), fact("Lost", loss(shortening, request.compressed)),
      shortening.digest && fact("In their place", `${DIGESTS[shortening.digest]}.`),
      shortening.recalled && fact("Recalled", recalled(shortening.recalled))],
    request.prefix_changes.length && fact("Changed to keep the box's cache", request.prefix_changes.join(", ")),
    repaired.length && fact("Changed to suit the box", repaired.join(", ")),
    h("ol", { class: "timeline", "aria-label": "Timeline" }, steps(request)));
}

function misfit({ model, window, window_from: source, tokens_before: before, reused }) {
  const size = `about ${count(before)} tokens${before < window ? " and the answer" : ""}`;
  const earlier = reused ? " The shortening of an earlier turn was used again." : "";
  return `${size}, in ${model}, which holds ${count(window)} ${WINDOW_FROM[source]}.${earlier}`;
}

function recalled(places) {
  return places.length ? `${counted(places.length, "earlier message")}, quoted again: number ${places.join(", ")}.` : "nothing.";
}

function loss({ messages, lost, lost_between: between, tokens_after: after }, engine) {
  const roles = Object.entries(lost).map(([role, number]) => `${number} ${role}`).join(", ");
  const total = Object.values(lost).reduce((sum, number) => sum + number, 0);
  return `the full text of ${total} of ${counted(messages, "message")}${roles && ` (${roles})`}`
    + `${between ? `, from number ${between[0]} to ${between[1]}` : ""}. `
    + `The context engine “${engine}” left about ${count(after)} tokens.`;
}

/** Equal steps are one block. An attempt that failed before it was sent belongs to the step that it failed in. */
function steps({ timeline, attempts, seconds }) {
  const blocks = new Map();
  for (const span of timeline) {
    const attempt = attempts.find(({ number }) => number === span.attempt);
    const kind = JSON.stringify([span.doing, span.target, attempt?.result, attempt?.status, attempt?.verdict]);
    blocks.set(kind, [...blocks.get(kind) ?? [], { ...span, tried: attempt }]);
  }
  const share = (time) => (100 * time) / (seconds || 1);
  const bar = (span) =>
    h("rect", { x: Math.min(share(span.start), 100 - THINNEST), width: Math.max(share(span.seconds), THINNEST), height: 1 });
  return [...blocks.values()].map((spans) => {
    const [first] = spans;
    const { tried } = first;
    return h("li", tried ? tone(tried.result) : first.attempt ? "info" : "warn",
      h("div", "when", quiet(`at ${took(first.start)}, for ${took(spans.reduce((sum, span) => sum + span.seconds, 0))}`),
        h("svg", { viewBox: "0 0 100 1", preserveAspectRatio: "none", "aria-hidden": "true" }, spans.map(bar))),
      h("div", "what", h("p", "line", h("strong", {}, activity(first)),
        tried && h("span", "word", tried.verdict ? why(tried.verdict) : tried.result), spans.length > 1 && `${spans.length} times`),
        tried && details(spans.map((span) => span.tried))));
  });
}

function details(attempts) {
  const { chosen, status, verdict } = attempts[0];
  const { note } = attempts.at(-1);
  const inWords = ({ then }) =>
    then && action(then) + (then === "compress" && verdict.reason !== "context_overflow" ? ", to fit the target that was left" : "");
  const followed = [...new Set(attempts.map(inWords).filter(Boolean).reverse())].reverse().join(", then ");
  return [
    chosen && h("p", "quiet", `Chosen: ${chosen.replace(/is set aside$/, "failed lately")}`),
    verdict?.detail && quoted(verdict.detail),
    verdict && h("p", "quiet", dotted(status && `Status ${status}`,
      `failwise read this as “${why(verdict)}”, by its rule named ${verdict.rule}`)),
    followed && h("p", {}, `Then: ${followed}.`),
    note && h("p", "warn word", note),
  ];
}
