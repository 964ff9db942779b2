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

function timeLeft(time) {
  const seconds = Math.round((time - Date.now()) / 1000);
  const length = Math.abs(seconds);
  const [size, unit] = [[86400, "day"], [3600, "hour"], [60, "minute"]].find(([size]) => size <= length) ?? [1, "second"];
  const span = count(Math.round(length / size), unit);
  return seconds > 0 ? `in ${span}` : `${span} overdue`;
}

/** A time to come, which `countDown` keeps up to date. With `whole`, its date and time stand before it. */
export function deadline(iso, { whole = false } = {}) {
  const time = new Date(iso);
  const left = html("time", { class: "badge due", datetime: iso, title: time.toString() });
  tick(left);
  return [whole && `${time.toLocaleString([], { dateStyle: "medium", timeStyle: "short", hourCycle: "h23" })} `, left];
}

function tick(node) {
  const time = new Date(node.dateTime);
  if (node.textContent !== timeLeft(time)) node.textContent = timeLeft(time);
  node.classList.toggle("failed", time <= Date.now());
}

export const countDown = () => document.querySelectorAll("time.due").forEach(tick);

/** What follows a name inside a map. */
export const itemOf = ({ item_path }) => (item_path ?? []).map((index) => `[${index}]`).join("");

/** Asks before something that cannot be taken back. */
export function confirmed(question, consequence, verb) {
  const dialog = byId("confirm");
  byId("question").textContent = question;
  byId("consequence").textContent = consequence;
  byId("agree").textContent = verb;
  byId("agree").onclick = () => dialog.close("yes");
  byId("decline").onclick = () => dialog.close();
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}
