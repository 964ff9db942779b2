// The list of sessions, by status.

import { get, query } from "./api.js";
import { button, byId, count, html, moment, redraw } from "./dom.js";

// What needs a person comes first.
const STATUSES = ["failed", "paused", "running", "halted", "idle", "cancelled", "new"];
let status = "";

export const badge = (name) => html("span", { class: `badge ${name}` }, name);

export async function refreshList(open, refresh) {
  const search = byId("search").value;
  const { counts, sessions, more } = await get("sessions", { status, search });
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
  const none = search || status ? "No session matches." : "No sessions yet. Start one with agent-workflows run.";
  const rest = more ? `${count(more, "older session")} not shown. Search, or choose a status.` : "";
  byId("sessions-note").textContent = sessions.length ? rest : none;
}

function row({ session, owner, workflow, status, updated }, open) {
  const href = `#${query({ session, owner })}`;
  const current = session === open?.session && (!open.owner || owner === open.owner);
  return html(
    "li",
    {},
    html(
      "a",
      { href, "data-key": href, "aria-current": current && "page" },
      html("strong", { title: session }, session),
      badge(status),
      html("span", { class: "quiet" }, owner ? `${owner} · ${workflow}` : workflow),
      moment(updated),
    ),
  );
}
