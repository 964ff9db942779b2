// The list of sessions, by status.

import { get, query } from "./api.js";
import { button, byId, count, html, moment, redraw } from "./dom.js";

// What needs a person comes first.
const STATUSES = ["failed", "paused", "running", "halted", "sleeping", "idle", "cancelled", "new"];
let status = "";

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

export async function refreshList(open, refresh) {
  const search = byId("search").value;
  const { counts, sessions, more } = await get("sessions", { status, search });
  if (search !== byId("search").value) return;
  const total = Object.values(counts).reduce((sum, each) => sum + each);

  function filter(name, number) {
    function choose() {
      status = name;
      refresh();
    }
    const attributes = { class: `chip ${name}`, "aria-pressed": `${name === status}`, "data-key": name || "all" };
    return button(`${name || "all"} ${number.toLocaleString("en")}`, choose, attributes);
  }
  redraw(byId("statuses"), [counts, status], () => [
    filter("", total),
    STATUSES.filter((name) => counts[name] || name === status).map((name) => filter(name, counts[name])),
  ]);
  redraw(byId("sessions"), [sessions, open], () => sessions.map((each) => row(each, open)));
  makeTabStop(byId("sessions").querySelector(":focus") ?? byId("sessions").querySelector("[aria-current]") ?? links()[0]);
  const none = search || status ? "No session matches." : "No sessions yet. Start one with agent-workflows run.";
  const rest = more ? `${count(more, "older session")} not shown. Search, or choose a status.` : "";
  byId("sessions-note").textContent = sessions.length ? rest : none;
}

function row(heading, open) {
  const { session, owner, workflow, updated } = heading;
  const href = `#${query({ session, owner })}`;
  const current = session === open?.session && (!open.owner || owner === open.owner);
  return html(
    "li",
    {},
    html(
      "a",
      { href, "data-key": href, "aria-current": current && "page" },
      html("strong", { title: session }, session),
      badge(heading),
      html("span", { class: "quiet" }, owner ? `${owner} · ${workflow}` : workflow),
      moment(updated),
    ),
  );
}
