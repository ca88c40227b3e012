// Asks for /status again and again, and hands each part to its view.

import { headline, notices } from "./advice.js";
import { $, keepingPlace, patch, say } from "./dom.js";
import { backendCard, routeList, usageRows } from "./fleet.js";
import { plot } from "./plot.js";
import { requestRow, runningRow } from "./requests.js";
import { counted, dotted, when } from "./words.js";

const POLL_EVERY = 1500; // milliseconds
const PATIENCE = 5000;
const KEY = "failwise-key";
const LONGEST_ID = 100; // characters
const REQUEST_ID = /req_[0-9a-f]+\b/;
const WHOLE_ID = /^req_[0-9a-f]{20}$/;
const LISTS = ["notices", "models", "backends", "running", "hour", "trouble", "others", "usage"];

let drawn = []; // requests
let drawnRunning = [];
let drawnFor = ""; // the search that `drawn` answers
let viewer = ""; // the key and its rights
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

/** A running row that is open stays where it is, and tells how its request ended. */
async function withOpenRows(key, { running, requests }) {
  const isOpen = ({ id }) => document.querySelector(`[data-key="running ${id}"] > [open]`);
  const left = drawnRunning.filter((row) => isOpen(row) && !running.some(({ id }) => id === row.id));
  const ended = await Promise.all(left.map(async (row) => {
    if (row.outcome !== "running") return row;
    const found = requests.find(({ id }) => id === row.id) ?? (await fetchStatus(key, row.id)).status?.requests?.[0];
    return found ?? { ...row, outcome: "ended" }; // a task is not kept
  }));
  return [...ended, ...running].sort((a, b) => Date.parse(a.time) - Date.parse(b.time));
}

function whyNotFound(wanted, caller) {
  if (!REQUEST_ID.test(wanted)) return "This holds no request id. An id starts with req_, and ends each error message.";
  if (!WHOLE_ID.test(wanted)) return "This is not a whole id. One has 20 characters after req_.";
  if (caller && !caller.admin) return "No recent request of this key has this id. An admin can look among the others.";
  return "No recent request has this id. If this failwise served it, it is in the log.";
}

let opened = ""; // the id whose row a search has opened, which the reader may close again

function drawRequests(requests, wanted, hint) {
  const isNew = wanted && wanted !== opened;
  opened = requests.length ? wanted : "";
  drawn = requests;
  drawnFor = wanted;
  const isTrouble = ({ outcome, attempts }) =>
    wanted || ["failed", "recovered"].includes(outcome) || attempts.some((attempt) => attempt.verdict);
  const trouble = drawn.filter(isTrouble);
  const others = drawn.filter((request) => !isTrouble(request));
  patch($("trouble"), trouble.map(requestRow));
  patch($("others"), others.map(requestRow));
  $("others-section").hidden = !others.length;
  say("trouble-title", wanted ? "Request" : "Failures and recoveries");
  say("hint", trouble.length ? "" : hint);
  if (isNew && trouble.length) $("trouble").querySelector("details").open = true;
}

function draw(status, running, wanted) {
  const { caller, running_count: runningCount } = status;
  const problems = notices(status);
  const [shade, summary] = headline(status, problems.length);
  const unlisted = runningCount - status.running.length;
  announce(shade, summary);
  $("viewer").hidden = !caller;
  say("viewer-name", caller ? `Key: ${caller.name ?? "no name"}${caller.admin ? " (admin)" : ""}` : "");
  patch($("notices"), problems);
  $("all-well").hidden = shade !== "good";
  drawnRunning = running;
  patch($("running"), running.map(runningRow));
  say("running-hint", runningCount ? dotted(counted(runningCount, "request"), unlisted && `${unlisted} not listed`) : "Nothing");
  patch($("hour"), plot(status.hour));
  patch($("backends"), status.backends.map(backendCard));
  patch($("models"), routeList(status));
  $("models-section").hidden = !status.models.length;
  patch($("usage"), usageRows(status.usage ?? []));
  $("usage-section").hidden = !status.usage?.length;
  if (wanted) drawRequests(status.requests, wanted, whyNotFound(wanted, caller));
  else drawRequests(withRowsInUse(status.requests), "", "None so far.");
}

/** Nothing that one key was shown is left for the next. */
function forget() {
  drawn = [];
  drawnRunning = [];
  opened = "";
  for (const id of LISTS) $(id).replaceChildren();
}

function announce(shade, text) {
  $("headline").className = shade;
  say("headline", text);
  document.title = `failwise: ${text}`;
}

function askForKey(wasWrong) {
  latestPoll++;
  clearTimeout(timer);
  sessionStorage.removeItem(KEY);
  forget();
  $("wanted").value = "";
  $("viewer").hidden = true;
  document.body.classList.remove("stale");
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
  const running = status && await withOpenRows(key, status);
  if (mine !== latestPoll) return;
  if (code === 401) return askForKey(Boolean(key));
  if (!document.hidden) timer = setTimeout(poll, POLL_EVERY);
  document.body.classList.toggle("stale", !status);
  if (!status) {
    const trouble = code ? `failwise answers with status ${code}` : "failwise is unreachable";
    if (wanted !== drawnFor) drawRequests([], wanted, `Requests cannot be looked up while ${trouble}.`);
    return announce("bad", dotted(trouble, lastHeard && `last heard at ${when(lastHeard)}`, "trying again"));
  }
  lastHeard = new Date();
  $("unlock").hidden = true;
  $("report").hidden = false;
  const before = viewer;
  viewer = JSON.stringify([key, status.caller]);
  if (viewer !== before) forget();
  keepingPlace(() => draw(status, viewer === before ? running : status.running, wanted));
}

$("unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem(KEY, $("key").value.trim());
  $("key").value = "";
  say("key-error", "");
  poll();
});
$("change-key").addEventListener("click", () => askForKey(false));
$("find").addEventListener("submit", (event) => event.preventDefault());
$("wanted").addEventListener("input", poll);
document.addEventListener("visibilitychange", () => document.hidden || poll());
poll();
