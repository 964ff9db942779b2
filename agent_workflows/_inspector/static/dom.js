// Builds elements. Strings only ever become text nodes and attributes, and the page's policy refuses HTML strings.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  return show(node, children);
}

export const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Replaces a node's children. Lists are flattened, and null and false left out. */
export function show(node, ...children) {
  const fragment = new DocumentFragment();
  for (const child of children.flat(Infinity)) if (child != null && child !== false) fragment.append(child);
  node.replaceChildren(fragment);
  return node;
}

const drawnFrom = new WeakMap();

/** Redraws only if `data` has changed, so that polling disturbs no selection. Focus follows `data-key`. */
export function redraw(node, data, draw) {
  const text = asText(data);
  if (drawnFrom.get(node) === text) return;
  drawnFrom.set(node, text);
  const key = node.contains(document.activeElement) && document.activeElement.dataset.key;
  show(node, draw());
  if (key) [...node.querySelectorAll("[data-key]")].find((each) => each.dataset.key === key)?.focus();
}

export const asText = (data) => JSON.stringify(data, (_, value) => (typeof value === "bigint" ? `${value}` : value));

export const byId = (id) => document.getElementById(id);

export const button = (label, onclick, attributes = {}) =>
  html("button", { type: "button", onclick, ...attributes }, label);

export const quiet = (text) => html("p", { class: "quiet" }, text);

export const count = (number, one, many = `${one}s`) => `${number.toLocaleString("en")} ${number === 1 ? one : many}`;

export function moment(iso) {
  const time = new Date(iso);
  const today = time.toDateString() === new Date().toDateString();
  const text = today ? time.toLocaleTimeString([], { hourCycle: "h23" }) : time.toLocaleDateString();
  return html("time", { datetime: iso, title: time.toString() }, text);
}

/** Asks before something that cannot be taken back. */
export function confirmed(question, consequence, verb) {
  const dialog = document.querySelector("dialog");
  byId("question").textContent = question;
  byId("consequence").textContent = consequence;
  byId("agree").textContent = verb;
  byId("agree").onclick = () => dialog.close("yes");
  byId("decline").onclick = () => dialog.close();
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}
