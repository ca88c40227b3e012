// Building and redrawing nodes.

const HIDDEN = "[…]";
const SVG = new Set(["svg", "g", "rect", "title"]);

export const $ = (id) => document.getElementById(id);

/** Strings become text nodes, so nothing that a backend says can become markup. */
export function h(tag, attributes, ...children) {
  const node = SVG.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  const named = typeof attributes === "string" ? { class: attributes } : attributes;
  for (const [name, value] of Object.entries(named)) node.setAttribute(name, value);
  node.append(...children.flat(Infinity).filter(Boolean));
  return node;
}

/** Changes only what differs, so that focus, a selection and opened rows outlive a redraw. */
export function patch(parent, wanted) {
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
  for (const { name, value } of fresh.attributes) {
    if (name !== "open" && node.getAttribute(name) !== value) node.setAttribute(name, value); // the reader opens and closes
  }
  patch(node, [...fresh.childNodes]);
}

export function say(id, text) {
  if ($(id).textContent !== text) $(id).textContent = text; // a screen reader announces each change
}

/** Scrolls by as much as `redraw` moves the row that is being read, or else what is first on the screen. */
export function keepingPlace(redraw) {
  const top = (row) => row.getBoundingClientRect().top;
  const row = [".request:focus-within", ".request[open]", ...(scrollY ? ["h2, .request"] : [])]
    .flatMap((selector) => [...document.querySelectorAll(selector)])
    .find((each) => top(each) < innerHeight && each.getBoundingClientRect().bottom > 0);
  const before = row && top(row);
  redraw();
  if (row?.isConnected && Math.abs(top(row) - before) >= 1) scrollBy(0, top(row) - before);
}

/** A box's words, or the client's error. */
export function quoted(text) {
  const note = `${HIDDEN} hides text that the request or the answer also holds.`;
  return [h("samp", {}, text), text.includes(HIDDEN) && h("p", { class: "quiet", "data-key": "hidden" }, note)];
}

/** The first few items, and the rest behind their count. */
export function folded(items, shown, kind) {
  const rest = items.slice(shown);
  return [items.length && h("ul", kind, items.slice(0, shown)),
    rest.length && h("details", "more", h("summary", {}, `${rest.length} more`), h("ul", kind, rest))].filter(Boolean);
}

export const chip = (shade, ...text) => h("span", `chip ${shade}`, text);
export const quiet = (...text) => h("span", "quiet", text);
export const withCode = (text) => text.split("`").map((part, index) => (index % 2 ? h("code", {}, part) : part));
