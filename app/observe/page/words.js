// Plain words for the names and numbers in /status.

const TONES = { up: "good", down: "bad", ok: "good", recovered: "info", retrying: "warn", running: "info", failed: "bad" };
const ACTIONS = {
  retry: "retried", wait: "waited", next_target: "next target", fallback: "fell back", compress: "compressed",
  lower_max_tokens: "lowered max_tokens", reorder: "reordered roles", resume: "resumed", evict: "tried to make room",
  mend: "mended the answer",
  repair: "repaired", rescue_call: "made a call of text", accept: "gave the answer as it came", give_up: "gave up",
};
const FAILURES = {
  memory_ceiling: "out of memory", context_overflow: "prompt too long", output_budget: "max_tokens too high",
  "daily-cap": "daily cap", "cap-reserved": "waiting for room under the cap",
  "queue-full": "queue full", "no-output": "no output in time", silence: "went silent",
  "no-sockets": "too many connections", dropped: "connection broke", garbled: "unreadable reply", auth: "key refused",
  format_error: "request refused", loop: "repeated itself", empty: "empty answer", bad_call: "broken tool call",
  "bad-call": "broken tool call", bad_json: "broken JSON", "bad-json": "broken JSON", unknown: "unexplained error",
};
export const HINDRANCES = {
  down: "its box was down",
  draining: "its box is being taken out of use",
  set_aside: "it failed lately, so it is tried last",
  unable: "it cannot take something in this request, such as tools or images",
  too_small: "the prompt is longer than it can hold",
  memory: "it lately ran out of memory on a prompt of this size",
  full: "it was busy",
};
export const ACTIVITIES = {
  key_limit: "waiting for its key's turn", queue: "queued for", probe: "checking on", load: "loading",
  grow: "loading a larger window on", measure: "counting tokens on", attempt: "sent to", wait: "pausing before a retry", evict: "making room for",
  compress: "shortening the conversation", omitted: "more steps, not kept",
};

export const failure = (name) => FAILURES[name] ?? spaced(name);
export const why = ({ reason, cause, rule }) =>
  failure(cause ?? (reason === "connection" || rule in FAILURES ? rule : reason));
export const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}.`;
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const spaced = (name) => name.replaceAll("_", " ");
export const count = (number) => number.toLocaleString("en");
export const gigabytes = (bytes) => (bytes / 2 ** 30).toFixed(1);
export const took = (seconds) => (seconds < 1 ? `${Math.round(seconds * 1000)} ms` : `${seconds.toFixed(1)} s`);
export const clock = (date) => date.toLocaleTimeString([], { hourCycle: "h23" });
export const dotted = (...parts) => parts.filter(Boolean).join(" · ");
export const action = (name) => ACTIONS[name] ?? spaced(name);
export const tone = (state) => TONES[state] ?? "plain";

export function when(date) {
  const today = date.toDateString() === new Date().toDateString();
  return today ? clock(date) : `${date.toLocaleDateString([], { month: "short", day: "numeric" })} ${clock(date)}`;
}
