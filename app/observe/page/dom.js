// Building and redrawing nodes.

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

/** Scrolls by as much as `redraw` moves the row that is being read. */
export function keepingPlace(redraw) {
  const top = (row) => row.getBoundingClientRect().top;
  const row = [...document.querySelectorAll(".request:focus-within"), ...document.querySelectorAll(".request[open]")]
    .find((each) => top(each) < innerHeight && each.getBoundingClientRect().bottom > 0);
  const before = row && top(row);
  redraw();
  if (row?.isConnected && Math.abs(top(row) - before) >= 1) scrollBy(0, top(row) - before);
}

export const chip = (shade, ...text) => h("span", `chip ${shade}`, text);
export const quiet = (...text) => h("span", "quiet", text);
export const withCode = (text) => text.split("`").map((part, index) => (index % 2 ? h("code", {}, part) : part));
