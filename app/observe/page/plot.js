// The last hour: a bar for each minute.

import { h, quiet } from "./dom.js";
import { clock, count, dotted, took } from "./words.js";

const SHADES = { failed: "bad", recovered: "info", ok: "good", rejected: "warn", cancelled: "plain" }; // from the bottom
const OUTCOMES = Object.keys(SHADES);
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

/** `parts` gives a minute's stack, as pairs of a shade and a height. */
function bars(minutes, label, parts, inWords) {
  const most = Math.max(...minutes.map((minute) => sum(parts(minute).map(([, height]) => height)))) || 1;
  const stack = (minute, x) => {
    let y = 1;
    const rects = parts(minute).filter(([, height]) => height > 0).map(([shade, height]) =>
      h("rect", { class: shade, x: x + 0.1, width: 0.8, y: (y -= height / most), height: height / most }));
    return rects.length && h("g", {}, h("title", {}, `${clock(new Date(minute.time))}: ${inWords(minute)}`), rects);
  };
  return h("svg", { viewBox: `0 0 ${minutes.length} 1`, preserveAspectRatio: "none", role: "img", "aria-label": label },
    minutes.map(stack));
}

export function plot(minutes) {
  const total = (outcome) => sum(minutes.map((minute) => minute[outcome]));
  const seen = OUTCOMES.filter(total);
  if (!seen.length) return [h("p", "quiet", "No request has ended in the last hour.")];
  const longest = Math.max(...minutes.map((minute) => minute.longest_wait ?? 0));
  const waited = sum(minutes.map((minute) => minute.mean_wait * (minute.ok + minute.recovered)));
  const answered = total("ok") + total("recovered");
  return [
    h("p", "line", h("strong", {}, "Requests"),
      seen.map((outcome) => h("span", `state ${SHADES[outcome]}`, `${count(total(outcome))} ${outcome}`))),
    bars(minutes, "Requests in each minute", (minute) => OUTCOMES.map((outcome) => [SHADES[outcome], minute[outcome]]),
      (minute) => dotted(...OUTCOMES.map((outcome) => minute[outcome] && `${minute[outcome]} ${outcome}`))),
    h("p", "line", h("strong", {}, "Wait for an answer to start"),
      quiet(answered ? `mean ${took(waited / answered)} · longest ${took(longest)}` : "none was answered")),
    bars(minutes, "The mean and the longest wait in each minute",
      (minute) => [["plain", minute.mean_wait], ["plain faint", minute.longest_wait - minute.mean_wait]],
      (minute) => `mean ${took(minute.mean_wait)}, longest ${took(minute.longest_wait)}`),
    h("p", "line quiet", "an hour ago", h("span", "push", "now")),
  ];
}
