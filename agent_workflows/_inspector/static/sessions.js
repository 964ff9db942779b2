// The lists: sessions by status, and the inbox of open requests. Each shows one page.

import { get, query } from "./api.js";
import { asText, button, byId, deadline, html, moment, redraw } from "./dom.js";

// What needs a person comes first.
const STATUSES = ["failed", "paused", "running", "halted", "sleeping", "idle", "cancelled", "new"];
// Counting takes longer the more there are, and so does a search that no index serves. Past this they wait to be
// asked, so that a poll always costs the same.
const MAX_COUNTED_UNASKED = 1000;
const VIEWS = {
  sessions: { title: "Sessions", hint: "Id, or customer=acme (/)", back: "← Newer", on: "Older →", row: sessionRow },
  requests: { title: "Inbox", hint: "Port, or customer=acme (/)", back: "← Older", on: "Newer →", row: requestRow },
};

let view = "sessions";
let status = "";
// Where each page up to the one in sight begins, and the filters that they are for.
let pages = { filters: null, cursors: [] };
let counted = null;
let lastRead = null;

export function badge({ status, is_stranded }) {
  const name = is_stranded ? "stranded" : status;
  return html("span", { class: `badge ${name}` }, name);
}

const links = () => [...byId("sessions").querySelectorAll("a")];

/** The list is one stop for Tab, and the arrow keys move within it. Enter in the search box opens the first match. */
export function steerList(refresh, opened) {
  byId("search").onkeydown = async (event) => {
    if (event.key !== "Enter" && event.key !== "ArrowDown") return;
    event.preventDefault();
    await refresh();
    if (event.key === "Enter") links()[0]?.click();
    else links()[0]?.focus();
  };
  byId("sessions").onkeydown = (event) => {
    const all = links();
    const move = { ArrowUp: -1, ArrowDown: 1, PageUp: -10, PageDown: 10, Home: -all.length, End: all.length }[event.key];
    if (!move) return;
    event.preventDefault();
    all[Math.max(0, Math.min(all.length - 1, all.indexOf(event.target) + move))].focus();
  };
  byId("sessions").addEventListener("focusin", (event) => makeTabStop(event.target));
  // Choosing the session that is already open changes no address.
  byId("sessions").addEventListener("click", (event) => event.target.closest("a")?.hash === location.hash && opened());
}

function makeTabStop(link) {
  for (const each of links()) each.tabIndex = each === link ? 0 : -1;
}

const sum = (counts) => Object.values(counts).reduce((total, each) => total + each, 0);

async function countIfCheap(search) {
  const attributes = search.includes("=") ? search : "";
  if (counted?.attributes === attributes && sum(counted.counts) > MAX_COUNTED_UNASKED) return;
  counted = { attributes, counts: await get("counts", { search: attributes }), at: new Date().toISOString() };
}

const readPage = (search) =>
  get(view, { status, search, after: pages.cursors.at(-1) }).catch((error) => {
    if (error.status !== 400) throw error;
    return { rows: [], problem: error.message };
  });

export async function refreshList(open, refresh) {
  const search = byId("search").value;
  const filters = asText([view, status, search]);
  if (pages.filters !== filters) pages = { filters, cursors: [] };
  const wanted = () => asText([view, status, byId("search").value, pages.cursors]);
  const asked = wanted();
  const isIndexed = view !== "sessions" || !search.trim() || (search.includes("=") && !status);
  const isKept = !isIndexed && lastRead?.asked === asked && counted && sum(counted.counts) > MAX_COUNTED_UNASKED;
  const found = isKept ? lastRead.found : await readPage(search);
  lastRead = { asked, found };
  if (view === "sessions" && !found.problem) await countIfCheap(search);
  if (asked !== wanted()) return;

  const changing = (change) => () => {
    change();
    refresh();
  };
  drawFilters(changing);
  const { rows, next, problem } = found;
  redraw(byId("sessions"), [view, rows, open], () => rows.map((each) => link(each, open, VIEWS[view].row(each))));
  makeTabStop(byId("sessions").querySelector(":focus") ?? byId("sessions").querySelector("[aria-current]") ?? links()[0]);
  byId("sessions-note").textContent = problem ?? (rows.length ? "" : whyEmpty(search, next));
  const { cursors } = pages;
  const turn = (label, change, disabled, key) =>
    button(label, changing(() => (change(), byId("sessions").scrollTo(0, 0))), { disabled, "data-key": key });
  redraw(byId("pages"), [filters, cursors, next], () =>
    Boolean(next || cursors.length) && [
      turn(VIEWS[view].back, () => cursors.pop(), !cursors.length, "back"),
      html("span", { class: "quiet" }, `Page ${cursors.length + 1}`),
      turn(VIEWS[view].on, () => cursors.at(-1) === next || cursors.push(next), !next, "on"),
    ],
  );
}

function whyEmpty(search, next) {
  if (view === "requests") return search ? "No open request matches." : "No request waits for an answer.";
  if (next) return "None of these 1,000 sessions matches. Go on to older ones, or give a whole id or an attribute.";
  return search || status ? "No session matches." : "No sessions yet. Start one with agent-workflows run.";
}

function drawFilters(changing) {
  const toggle = (label, key, isOn, change, attributes) =>
    button(label, changing(change), { "aria-pressed": `${isOn}`, "data-key": key, ...attributes });
  redraw(byId("views"), view, () =>
    Object.entries(VIEWS).map(([name, { title }]) => toggle(title, name, name === view, () => (view = name))),
  );
  byId("search").placeholder = VIEWS[view].hint;
  byId("statuses").hidden = view !== "sessions" || !counted;
  if (!counted) return;
  const { counts, at } = counted;
  const isLive = sum(counts) <= MAX_COUNTED_UNASKED;
  const filter = (name, number) =>
    toggle(`${name || "all"} ${number.toLocaleString("en")}`, name || "all", name === status, () => (status = name), {
      class: `chip ${name}`,
    });
  const again = button("Refresh", changing(() => (counted = lastRead = null)), { class: "link", "data-key": "count" });
  redraw(byId("statuses"), [counts, status, isLive || at], () => [
    filter("", sum(counts)),
    STATUSES.filter((name) => counts[name] || name === status || !isLive).map((name) => filter(name, counts[name])),
    !isLive && html("span", { class: "quiet" }, "As of ", moment(at), again),
  ]);
}

function link({ session, owner, request_id }, open, children) {
  const href = `#${query({ session, owner })}`;
  const current = session === open?.session && (!open.owner || owner === open.owner);
  const attributes = { href, "data-key": href + (request_id ?? ""), "aria-current": current && "page" };
  return html("li", {}, html("a", attributes, html("strong", { title: session }, session), children));
}

const withOwner = (owner, text) => html("span", { class: "quiet" }, owner ? `${owner} · ${text}` : text);
const detail = (text) => text && html("span", { class: "quiet detail", title: text }, text);

function sessionRow(heading) {
  const { owner, workflow, workflow_version, updated, attributes } = heading;
  const pairs = Object.entries(attributes).map(([name, each]) => `${name}=${each}`);
  const name = workflow_version > 1 ? `${workflow} v${workflow_version}` : workflow;
  return [badge(heading), withOwner(owner, name), moment(updated), detail(pairs.join(", ")) || null];
}

function requestRow({ owner, port_id, asked_at, expires_at, preview }) {
  const due = expires_at ? deadline(expires_at) : html("span", { class: "quiet" }, "no deadline");
  return [due, withOwner(owner, port_id), moment(asked_at), detail(preview) || null];
}
