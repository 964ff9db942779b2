// Shows JSON data as a tree that is built as it is opened, so that a huge value costs little.

import { button, count, html } from "./dom.js";

const PAGE = 100;
const MAX_TEXT = 600;
const OPEN_UP_TO = 12;

/** The first page of `items`, and a button for each further one. */
export function paged(items, draw, start = 0, wrap = (more) => more) {
  const left = items.length - start - PAGE;
  const next = () => more.replaceWith(...paged(items, draw, start + PAGE, wrap));
  const more = wrap(button(`Show more (${left.toLocaleString("en")} left)`, next, { class: "link" }));
  return [...items.slice(start, start + PAGE).map(draw), ...(left > 0 ? [more] : [])];
}

const isLeaf = (data) => data === null || typeof data !== "object";

function leaf(data) {
  if (typeof data !== "string") return html("span", { class: "literal" }, `${data}`);
  const node = html("span", { class: "string" }, data.slice(0, MAX_TEXT));
  const all = () => node.replaceChildren(data);
  if (data.length > MAX_TEXT) node.append(button(`… all ${count(data.length, "character")}`, all, { class: "link" }));
  return node;
}

function entry(name, data, depth) {
  const key = name === null ? null : html("span", { class: "key" }, `${name}: `);
  if (isLeaf(data)) return html("div", {}, key, leaf(data));
  const type = typeof data.$type === "string" ? data.$type : null;
  const items = Object.entries(data).filter(([each]) => !(type && each === "$type"));
  const size = Array.isArray(data) ? count(items.length, "item") : count(items.length, "key");
  const label = [key, html("span", { class: "type" }, type ?? size)];
  if (!items.length) return html("div", {}, label);
  const node = html("details", { open: depth > 0 && items.length <= OPEN_UP_TO }, html("summary", {}, label));
  function fill() {
    if (!node.open || node.children.length > 1) return;
    node.append(
      html(
        "div",
        { class: "items" },
        paged(items, ([each, value]) => entry(each, value, depth - 1)),
      ),
    );
  }
  node.addEventListener("toggle", fill);
  fill();
  return node;
}

export function value(data) {
  const plain = !isLeaf(data) && !Array.isArray(data) && !("$type" in data) && Object.keys(data).length;
  return plain ? namedValues(data) : html("div", { class: "value" }, entry(null, data, 3));
}

export const namedValues = (data) =>
  html(
    "div",
    { class: "value" },
    paged(Object.entries(data), ([name, each]) => entry(name, each, 3)),
  );

export function table(kind, headings, items, draw) {
  const head = html(
    "thead",
    {},
    html(
      "tr",
      {},
      headings.map((each) => html("th", { scope: "col" }, each)),
    ),
  );
  const wrap = (more) => html("tr", {}, html("td", { colspan: headings.length }, more));
  const row = (item) => html("tr", {}, draw(item));
  return html("table", { class: kind }, head, html("tbody", {}, paged(items, row, 0, wrap)));
}
