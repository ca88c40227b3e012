const POLL_EVERY = 1500; // milliseconds
const PATIENCE = 5000;
const KEY = "failwise-key";
const MODELS_SHOWN = 5; // for each backend; the rest are folded away
const MISSES_SHOWN = 3; // conversations, for each target
const CHAIN_ENDS = 2; // attempts shown at each end of a long chain
const TONES = { up: "good", down: "bad", ok: "good", recovered: "info", retrying: "warn", failed: "bad" };
const ACTIONS = {
  retry: "retried", wait: "waited", next_target: "next target", fallback: "fell back", compress: "compressed",
  lower_max_tokens: "lowered max_tokens", reorder: "reordered roles", resume: "resumed", evict: "tried to make room",
  repair: "repaired", rescue_call: "made a call of text", accept: "gave the answer as it came", give_up: "gave up",
};

// Drawing

const $ = (id) => document.getElementById(id);

/** Strings become text nodes, so nothing that a backend says can become markup. */
function h(tag, attributes, ...children) {
  const node = document.createElement(tag);
  const named = typeof attributes === "string" ? { class: attributes } : attributes;
  for (const [name, value] of Object.entries(named)) node.setAttribute(name, value);
  node.append(...children.flat(Infinity).filter(Boolean));
  return node;
}

/** Changes only what differs, so that focus, a selection and opened rows outlive a redraw. */
function patch(parent, wanted) {
  const before = byKey([...parent.childNodes]);
  const after = byKey(wanted);
  for (const [key, node] of before) if (!after.has(key)) node.remove();
  let cursor = parent.firstChild;
  for (const [key, fresh] of after) {
    const node = before.get(key) ?? fresh;
    if (node !== fresh) update(node, fresh);
    if (node === cursor) cursor = cursor.nextSibling;
    else parent.insertBefore(node, cursor);
  }
}

function byKey(nodes) {
  const counts = new Map();
  return new Map(nodes.map((node) => {
    const kind = `${node.nodeName} ${node.dataset?.key ?? ""}`;
    counts.set(kind, (counts.get(kind) ?? 0) + 1);
    return [`${counts.get(kind)} ${kind}`, node];
  }));
}

function update(node, fresh) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return;
  }
  for (const { name, value } of fresh.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  patch(node, [...fresh.childNodes]);
}

function say(id, text) {
  if ($(id).textContent !== text) $(id).textContent = text; // a screen reader announces each change
}

// Words

const spaced = (name) => name.replaceAll("_", " ");
const count = (number) => number.toLocaleString("en");
const gigabytes = (bytes) => (bytes / 2 ** 30).toFixed(1);
const took = (seconds) => (seconds < 1 ? `${Math.round(seconds * 1000)} ms` : `${seconds.toFixed(1)} s`);
const clock = (date) => date.toLocaleTimeString([], { hourCycle: "h23" });
const dotted = (...parts) => parts.filter(Boolean).join(" · ");
const action = (name) => ACTIONS[name] ?? spaced(name);
const why = ({ reason, cause, rule }) =>
  (rule === "daily-cap" ? "daily cap" : spaced(cause ?? (reason === "connection" ? rule : reason)));
const tone = (state) => TONES[state] ?? "plain";
const chip = (shade, ...text) => h("span", `chip ${shade}`, text);
const quiet = (...text) => h("span", "quiet", text);
const withCode = (text) => text.split("`").map((part, index) => (index % 2 ? h("code", {}, part) : part));

function when(date) {
  const today = date.toDateString() === new Date().toDateString();
  return today ? clock(date) : `${date.toLocaleDateString([], { month: "short", day: "numeric" })} ${clock(date)}`;
}

function missInWords({ turns, prompt_tokens: tokens, tools, message, role, offset }) {
  const place = offset ? `about ${count(offset)} characters in` : "near its start";
  const changes = [tools && `its tools are ${tools}`, message && `message ${message} (${role}) changes ${place}`];
  const cause = changes.filter(Boolean).join(", and ") || "no change was found, so the box may be dropping its cache";
  return `A conversation of ${count(tokens)} tokens has missed for ${turns} turns: ${cause}.`;
}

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

// Views

function notices({ config, backends }) {
  const notice = (key, shade, title, ...body) =>
    h("div", { class: `notice ${shade}`, "data-key": key }, h("h2", {}, title), body);
  const walls = backends.flatMap((backend) => backend.models.filter((model) => model.wall).map((model) =>
    notice(`${backend.name}/${model.name}`, "warn", `${backend.name} is short of memory for ${model.name}`,
      h("p", {}, `It refused a prompt of about ${count(model.wall)} tokens. If that keeps happening:`),
      h("ul", {}, model.cures.map((cure) => h("li", {}, withCode(cure)))))));
  const misses = backends.flatMap((backend) => backend.models.filter((model) => model.cache_misses.length).map((model) =>
    notice(`cache ${backend.name}/${model.name}`, "warn", `Prompts keep missing the cache of ${backend.name}/${model.name}`,
      h("ul", {}, model.cache_misses.slice(0, MISSES_SHOWN).map((miss) => h("li", {}, missInWords(miss)))))));
  return [
    config.error && notice("error", "bad", "The edited config was refused, so the old one is still in use",
      h("samp", {}, config.error)),
    config.needs_restart.length && notice("restart", "warn",
      `Restart failwise to apply: ${config.needs_restart.join(", ")}`),
    ...walls,
    ...misses,
  ].filter(Boolean);
}

function backendCard(backend) {
  const { name, state, problem, turn_tokens: turns } = backend;
  const weight = (model) => (model.wall || model.set_aside ? 2 : Number(Boolean(model.loaded)));
  const models = backend.models.toSorted((a, b) => weight(b) - weight(a)).map((model) => heldModel(model, state));
  const rest = models.splice(MODELS_SHOWN);
  return h("li", { class: "card", "data-key": name },
    h("div", "line", h("h3", {}, name), quiet(backend.engine), h("span", `state push ${tone(state)}`, state)),
    problem && h("samp", {}, `${why(problem)}: ${problem.detail || problem.rule}`),
    (state === "up" || backend.running + backend.waiting > 0) && h("p", "quiet", dotted(
      `${backend.running} running`, `${backend.waiting} waiting`,
      turns && `taking turns, ${count(turns)} tokens at once`)),
    backend.draining && h("p", { class: "warn word", "data-key": "draining" },
      backend.idle ? "Draining, and now idle" : "Draining: finishing what it has"),
    backend.paid && h("p", { class: "quiet", "data-key": "paid" }, paidInWords(backend.paid)),
    state === "up" && memory(backend),
    models.length && h("ul", "held", models),
    rest.length && h("details", "more", h("summary", {}, `${rest.length} more`), h("ul", "held", rest)));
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
    (model.wall || model.set_aside) && h("div", "line marks",
      model.wall && chip("warn", `memory wall at ${count(model.wall)} tokens`),
      model.set_aside && chip("bad", "set aside")));
}

function routeRow(route, ailments) {
  const target = (name) => {
    const [shade, ailment] = ailments.get(name) ?? ["plain"];
    return chip(shade, dotted(name, ailment));
  };
  return h("li", { class: "route", "data-key": route.name },
    h("div", {}, h("strong", {}, route.name), route.aliases.length && quiet(` or ${route.aliases.join(", ")}`)),
    h("div", "line", route.targets.length ? route.targets.map(target) : quiet("no backend lists it"),
      route.fallbacks.map((name) => [quiet("then"), target(name)])),
    quiet(route.window && `${count(route.window)} tokens`));
}

function usageRow({ key, model, backend, prompt, cached, completion }) {
  return h("li", { class: "route", "data-key": JSON.stringify([key, backend, model]) },
    h("strong", {}, key || "no name"),
    h("div", "line", chip("plain", `${backend}/${model}`),
      quiet(`${count(prompt)} prompt (${count(cached)} cached) · ${count(completion)} completion`)));
}

function ailmentsOf(backends) {
  return new Map(backends.flatMap(({ name, state, models }) => models.map((model) => [
    `${name}/${model.name}`,
    state !== "up" ? [tone(state), state] : model.set_aside ? ["bad", "set aside"] : model.wall && ["warn", "wall"],
  ])));
}

function requestRow(request) {
  const { id, outcome, attempts } = request;
  return h("li", { "data-key": id }, h("details", "request",
    h("summary", {},
      h("time", { class: "quiet", datetime: request.time }, when(new Date(request.time))),
      h("span", `state ${tone(outcome)}`, outcome),
      h("strong", {}, request.model ?? "–"),
      h("span", "line", request.key && quiet(`${request.key}:`), chain(request)),
      h("span", "quiet took", took(request.seconds))),
    h("div", "story",
      h("p", "line", h("code", {}, id), quiet(dotted(request.path, request.status && `status ${request.status}`,
        request.reason, request.compressed && `shortened by ${request.compressed}`, took(request.seconds)))),
      h("ol", {}, attempts.map(attemptItem)))));
}

/** A request in one line: where each attempt went, how it ended, and what was done next. */
function chain({ attempts, actions, compressed, status, reason }) {
  if (!attempts.length) return quiet(dotted(status, reason && spaced(reason)));
  const links = runsOf(attempts).map(({ backend, verdict, result, then, times }) => [
    chip(tone(result), h("strong", {}, backend), ` ${verdict ? why(verdict) : result}`, times > 1 && ` ×${times}`),
    then && quiet(["give_up", "accept"].includes(then) ? action(then) : `${action(then)} →`),
  ]);
  if (links.length > 2 * CHAIN_ENDS + 1) links.splice(CHAIN_ENDS, links.length - 2 * CHAIN_ENDS, quiet("… →"));
  const foreseen = attempts[0].verdict ? [] : actions; // done before any attempt had to fail
  const reused = compressed && !actions.includes("compress");
  return [reused && quiet("shortened earlier →"), foreseen.map((name) => quiet(`${action(name)} →`)), links];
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

function attemptItem({ number, backend, model, seconds, chosen, queued, result, status, verdict, then, note }) {
  const judged = verdict ? [verdict.reason, verdict.cause].filter(Boolean).join(" / ") : result;
  return h("li", { class: tone(result), "data-key": number },
    h("p", "line", h("strong", {}, `${number}. ${backend}/${model}`), h("span", "word", judged),
      quiet(dotted(status && `status ${status}`, verdict && `rule ${verdict.rule}`, took(seconds)))),
    h("p", "quiet", dotted(chosen && `Chosen: ${chosen}`, queued && `queued ${took(queued)}`)),
    verdict?.detail && h("samp", {}, verdict.detail),
    then && h("p", {}, `Then: ${action(then)}.`),
    note && h("p", "warn word", note));
}

function headline({ config, backends, requests }) {
  const up = backends.filter((backend) => backend.state === "up").length;
  const models = backends.flatMap((backend) => backend.models);
  const worries = dotted(
    config.error && "config refused",
    models.some((model) => model.wall) && "short of memory",
    models.some((model) => model.set_aside) && "a target is set aside",
    requests.some((request) => request.outcome === "retrying") && "retrying");
  const shade = !up ? "bad" : up < backends.length || worries ? "warn" : "good";
  return [shade, dotted(`${up} of ${backends.length} backend${backends.length === 1 ? "" : "s"} up`, worries)];
}

// The page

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

function draw(status, wanted) {
  patch($("usage"), (status.usage ?? []).map(usageRow));
  $("usage-section").hidden = !status.usage?.length;
  const isNew = wanted && !(drawn.length === 1 && drawn[0].id === wanted);
  drawn = wanted ? status.requests : withRowsInUse(status.requests);
  const isTrouble = ({ outcome, attempts }) =>
    wanted || ["failed", "recovered"].includes(outcome) || attempts.some((attempt) => attempt.verdict);
  const trouble = drawn.filter(isTrouble);
  const others = drawn.filter((request) => !isTrouble(request));
  const ailments = ailmentsOf(status.backends);
  patch($("notices"), notices(status));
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
  const wanted = $("wanted").value.trim();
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
  announce(...headline(status));
  draw(status, wanted);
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
