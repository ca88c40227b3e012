// A request in one line, whether it has ended or is running.

import { chip, h, quiet } from "./dom.js";
import { activity, story } from "./timeline.js";
import { action, dotted, spaced, tone, took, when, why } from "./words.js";

const CHAIN_ENDS = 2; // attempts shown at each end of a long chain

export function runningRow(request) {
  const { id, key, model, task, outcome, seconds, first_output: first, timeline } = request;
  const span = timeline.at(-1);
  const waited = first === null ? `has waited ${took(seconds)}` : `answering, after a wait of ${took(first)}`;
  const state = outcome === "running"
    ? [quiet(span ? activity(span) : "starting"), h("span", `push word ${first === null ? "warn" : "good"}`, waited)]
    : h("span", `push state ${tone(outcome)}`, dotted(outcome, took(seconds)));
  return h("li", { "data-key": `running ${id}` }, h("details", "request running",
    h("summary", {},
      h("span", "line", h("strong", {}, model ?? "–"), key && h("span", {}, `for ${key}`), task && quiet(`task: ${task}`), state)),
    story(request)));
}

export function requestRow(request) {
  const { id, outcome } = request;
  return h("li", { "data-key": id }, h("details", "request",
    h("summary", {},
      h("time", { class: "quiet", datetime: request.time }, when(new Date(request.time))),
      h("span", `state ${tone(outcome)}`, outcome),
      h("strong", {}, request.model ?? request.path),
      h("span", "line", request.key && quiet(`${request.key}:`), chain(request)),
      h("span", "quiet took", took(request.seconds))),
    story(request)));
}

/** A request in one line: where each attempt went, how it ended, and what was done next. */
function chain({ attempts, actions, compressed, status, reason, skipped }) {
  if (!attempts.length) return quiet(dotted(status, reason && spaced(reason)));
  const passed = skipped.length && quiet(`skipped ${skipped.length > 1 ? `${skipped.length} targets` : skipped[0].target} →`);
  const links = runsOf(attempts).map(({ backend, verdict, result, then, times }) => [
    chip(tone(result), h("strong", {}, backend), ` ${verdict ? why(verdict) : result}`, times > 1 && ` ×${times}`),
    then && quiet(["give_up", "accept"].includes(then) ? action(then) : `${action(then)} →`),
  ]);
  if (links.length > 2 * CHAIN_ENDS + 1) links.splice(CHAIN_ENDS, links.length - 2 * CHAIN_ENDS, quiet("… →"));
  const foreseen = attempts[0].verdict ? [] : actions; // done before any attempt had to fail
  const reused = compressed && !actions.includes("compress");
  return [passed, reused && quiet("shortened earlier →"), foreseen.map((name) => quiet(`${action(name)} →`)), links];
}

/** The same failure again after a wait is one link, with a count. */
function runsOf(attempts) {
  const kind = ({ backend, model, verdict }) => JSON.stringify([backend, model, verdict && why(verdict)]);
  const runs = [];
  for (const attempt of attempts) {
    const last = runs.at(-1);
    const repeats = last && ["wait", "retry"].includes(last.then) && kind(last) === kind(attempt);
    runs.push({ ...attempt, times: repeats ? runs.pop().times + attempt.number - last.number : 1 });
  }
  return runs;
}
