// Follows the address, and polls for the list and the open session.

import { takeToken } from "./api.js";
import { byId, show } from "./dom.js";
import { SessionPage } from "./session.js";
import { refreshList } from "./sessions.js";

let page = null;

function report(problem) {
  byId("refusal").hidden = !problem;
  byId("refusal").querySelector("p").textContent = problem ?? "";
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
  const place = new URLSearchParams(location.hash.slice(1));
  const address = { session: place.get("session"), owner: place.get("owner") };
  page = address.session ? new SessionPage(address, { report, refresh, changed: pollHistory }) : null;
  document.title = page ? `${address.session} · Inspector` : "Inspector";
  byId("nothing").hidden = Boolean(page);
  show(byId("session"), page?.node);
  report(null);
  refresh();
}

byId("refusal").querySelector("button").onclick = () => report(null);
byId("search").oninput = pollList;
addEventListener("hashchange", navigate);
document.addEventListener("visibilitychange", refresh);
navigate();
