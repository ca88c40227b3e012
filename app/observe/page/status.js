// Asks for /status again and again, and hands each part to its view.

import { headline, notices } from "./advice.js";
import { $, keepingPlace, patch, say } from "./dom.js";
import { ailmentsOf, backendCard, routeRow, usageRow } from "./fleet.js";
import { plot } from "./plot.js";
import { requestRow, runningRow } from "./requests.js";
import { dotted, when } from "./words.js";

const POLL_EVERY = 1500; // milliseconds
const PATIENCE = 5000;
const KEY = "failwise-key";
const LONGEST_ID = 100; // characters
const REQUEST_ID = /req_[0-9a-f]+\b/;

let drawn = []; // requests
let lastHeard = null;
let timer = 0;
let latestPoll = 0;

/** A row that someone is reading stays, even once newer requests have pushed it off the list. */
function withRowsInUse(requests) {
  const inUse = new Set([...document.querySelectorAll(".request[open], .request:focus-within")]
    .map((row) => row.parentNode.dataset.key));
  for (const { id } of requests) inUse.delete(id);
  const kept = drawn.filter(({ id, outcome }) => inUse.has(id) && outcome !== "retrying");
  return [...requests, ...kept].sort((a, b) => Date.parse(b.time) - Date.parse(a.time));
}

let opened = ""; // the id whose row a search has opened, which the reader may close again

function draw(status, wanted) {
  patch($("usage"), (status.usage ?? []).map(usageRow));
  $("usage-section").hidden = !status.usage?.length;
  const isNew = wanted && wanted !== opened;
  opened = status.requests.length ? wanted : "";
  drawn = wanted ? status.requests : withRowsInUse(status.requests);
  const isTrouble = ({ outcome, attempts }) =>
    wanted || ["failed", "recovered"].includes(outcome) || attempts.some((attempt) => attempt.verdict);
  const trouble = drawn.filter(isTrouble);
  const others = drawn.filter((request) => !isTrouble(request));
  const ailments = ailmentsOf(status.backends);
  const problems = notices(status);
  const unlisted = status.running_count - status.running.length;
  announce(...headline(status, problems.length));
  patch($("notices"), problems);
  $("all-well").hidden = problems.length > 0;
  patch($("running"), status.running.map(runningRow));
  say("running-hint", unlisted ? `And ${unlisted} newer ones.` : status.running_count ? "" : "Nothing.");
  patch($("hour"), plot(status.hour));
  patch($("backends"), status.backends.map(backendCard));
  patch($("trouble"), trouble.map(requestRow));
  patch($("others"), others.map(requestRow));
  patch($("models"), status.models.map((route) => routeRow(route, ailments)));
  $("others-section").hidden = !others.length;
  $("models-section").hidden = !status.models.length;
  say("trouble-title", wanted ? "Request" : "Failures and recoveries");
  say("hint", trouble.length ? "" : wanted ? "No recent request has this id. Older ones are in the log." : "None so far.");
  if (isNew && trouble.length) $("trouble").querySelector("details").open = true;
}

function announce(shade, text) {
  $("headline").className = shade;
  say("headline", text);
  document.title = `failwise: ${text}`;
}

function askForKey(wasWrong) {
  sessionStorage.removeItem(KEY);
  announce("plain", "A key is needed");
  say("key-error", wasWrong ? "That key was refused." : "");
  $("report").hidden = true;
  $("unlock").hidden = false;
  $("key").focus();
}

async function fetchStatus(key, wanted) {
  // A header holds bytes, and failwise reads them as UTF-8.
  const headers = key ? { authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}` } : {};
  const url = wanted ? `status?${new URLSearchParams({ request_id: wanted })}` : "status";
  try {
    const response = await fetch(url, { headers, signal: AbortSignal.timeout(PATIENCE) });
    return { code: response.status, status: response.ok && await response.json() };
  } catch {
    return {};
  }
}

async function poll() {
  clearTimeout(timer);
  const mine = ++latestPoll;
  const key = sessionStorage.getItem(KEY);
  const pasted = $("wanted").value.trim(); // it may be a whole error message, or a header's line
  const wanted = pasted.match(REQUEST_ID)?.[0] ?? pasted.slice(0, LONGEST_ID);
  const { code, status } = await fetchStatus(key, wanted);
  if (mine !== latestPoll) return;
  if (code === 401) return askForKey(Boolean(key));
  if (!document.hidden) timer = setTimeout(poll, POLL_EVERY);
  $("report").classList.toggle("stale", !status);
  if (!status) {
    const trouble = code ? `failwise answers with status ${code}` : "failwise is unreachable";
    return announce("bad", dotted(trouble, lastHeard && `last heard at ${when(lastHeard)}`, "trying again"));
  }
  lastHeard = new Date();
  $("unlock").hidden = true;
  $("report").hidden = false;
  keepingPlace(() => draw(status, wanted));
}

$("unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem(KEY, $("key").value.trim());
  $("key").value = "";
  say("key-error", "");
  poll();
});
$("find").addEventListener("submit", (event) => event.preventDefault());
$("wanted").addEventListener("input", poll);
document.addEventListener("visibilitychange", () => document.hidden || poll());
poll();
