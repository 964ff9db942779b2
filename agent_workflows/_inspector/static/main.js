// Follows the address, and polls for the list and the open session.

import { takeToken } from "./api.js";
import { byId, countDown, show } from "./dom.js";
import { SessionPage } from "./session.js";
import { refreshList, steerList } from "./sessions.js";

let page = null;

/** A refusal stays until it is dismissed. */
function report(problem) {
  byId("refusal").hidden = !problem;
  byId("refusal").querySelector("p").textContent = problem ?? "";
  // The form that had the focus is about to go.
  if (problem) byId("refusal").querySelector("button").focus();
}

const troubles = new Map();

/** Runs `work` again and again while the tab is visible. Returns a function that runs it now. */
function poll(work, milliseconds) {
  let timer;
  let busy = false;
  let again = false;
  async function run() {
    clearTimeout(timer);
    again = busy;
    if (busy) return;
    busy = true;
    const started = performance.now();
    try {
      if (!document.hidden) await work();
      troubles.delete(work);
    } catch (error) {
      troubles.set(work, error.message);
    }
    const [trouble = ""] = troubles.values();
    byId("connection").hidden = !trouble;
    if (byId("connection").textContent !== trouble) byId("connection").textContent = trouble;
    busy = false;
    // A slow answer is asked for less often, so that looking does not starve the worker.
    timer = setTimeout(run, again ? 0 : Math.max(milliseconds, 2 * (performance.now() - started)));
  }
  return run;
}

const pollList = poll(() => refreshList(page?.address, () => pollList()), 1500);
const pollSession = poll(() => page?.refresh(), 400);
const pollHistory = poll(() => page?.refreshHistory(), 400);

function refresh() {
  pollList();
  pollSession();
}

function navigate() {
  takeToken();
  const fragment = new URLSearchParams(location.hash.slice(1));
  const address = { session: fragment.get("session"), owner: fragment.get("owner") };
  page = address.session ? new SessionPage(address, { report, refresh, changed: pollHistory }) : null;
  document.title = page ? `${address.session} · Inspector` : "Inspector";
  byId("nothing").hidden = Boolean(page);
  show(byId("session"), page?.node);
  document.body.classList.toggle("has-session", Boolean(page));
  refresh();
}

const main = document.querySelector("main");

function goToSearch(event) {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.closest("input, textarea, select")) return;
  event.preventDefault();
  // A narrow window shows the list or a session, and not both.
  if (!byId("search").checkVisibility()) {
    history.pushState(null, "", location.pathname);
    navigate();
  }
  byId("search").select();
}

byId("refusal").querySelector("button").onclick = () => report(null);
byId("search").oninput = pollList;
byId("skip").onclick = () => main.focus();
steerList(() => refreshList(page?.address, pollList), () => main.focus());
addEventListener("keydown", goToSearch);
addEventListener("hashchange", () => {
  navigate();
  (page ? main : byId("search")).focus();
});
setInterval(countDown, 1000);
document.addEventListener("visibilitychange", refresh);
navigate();
