// One session: its heading, what it needs, and the panels.

import { get, post } from "./api.js";
import { CheckpointPanel } from "./checkpoint.js";
import { button, confirmed, html, moment, redraw } from "./dom.js";
import { openEditor } from "./editor.js";
import { GraphPanel } from "./graph.js";
import { HistoryPanel } from "./history.js";
import { OutputsPanel } from "./outputs.js";
import { MapsPanel, SetbacksPanel, TimersPanel } from "./progress.js";
import { RequestsPanel } from "./requests.js";
import { badge } from "./sessions.js";
import { value } from "./values.js";

const MEANINGS = {
  new: "It has had no input.",
  halted: "A handler asked it to stop with work left. To go on: agent-workflows attach.",
  cancelled: "It was cancelled. Restore a checkpoint to take it up again.",
};

const QUIET_MILLISECONDS = 4000;
const NO_NEWS = "No news from this session. Unless a handler is slow, it waits for a worker: agent-workflows worker.";

export class SessionPage {
  #heading = html("header", { class: "bar" });
  #notices = html("div", { class: "stack" });
  #state = null;
  #changedAt = 0;
  #graphOf = null;
  #outputsOf = null;
  #historyOf = null;
  #historyDue = 0;

  /** `shell` can `report` a refusal, `refresh` at once, and be told that the session has `changed`. */
  constructor(address, shell) {
    this.address = address;
    this.shell = shell;
    const read = (path, values) => get(path, { ...address, ...values });
    this.requests = new RequestsPanel((answer) => this.#respond(answer));
    this.maps = new MapsPanel();
    this.timers = new TimersPanel();
    this.setbacks = new SetbacksPanel();
    this.outputs = new OutputsPanel();
    this.graph = new GraphPanel(() => this.history.followHead());
    this.checkpoint = new CheckpointPanel(
      read,
      (row) => this.#restore(row),
      (view) => openEditor(address, view, () => (this.history.followHead(), shell.refresh())),
      (past) => this.graph.showPast(past),
    );
    this.history = new HistoryPanel(read, (row, tree) => this.checkpoint.select(row, tree));
    const past = html("div", { class: "past" }, this.history.node, this.checkpoint.node);
    const panels = [this.requests, this.maps, this.timers, this.setbacks, this.outputs, this.graph];
    const parts = [this.#heading, this.#notices, panels.map((each) => each.node), past];
    this.node = html("article", { class: "stack", hidden: true }, parts);
  }

  async refresh() {
    const state = await get("session", { ...this.address, known: this.#state?.version });
    if (!state) return this.#drawNotices(this.#state);
    this.#state = state;
    this.#changedAt = performance.now();
    this.node.hidden = false;
    this.#drawHeading(state);
    this.#drawNotices(state);
    for (const panel of [this.requests, this.maps, this.timers, this.checkpoint]) panel.update(state);
    this.graph.showLive(state.lit);
    this.shell.changed();
  }

  /** Polled apart from the rest, because a long history is slow to read. */
  async refreshHistory() {
    const state = this.#state;
    if (!state) return;
    const graph = [state.workflow, state.workflow_version, state.status === "running" ? Boolean(state.head) : state.head].join();
    if (graph !== this.#graphOf) {
      this.graph.draw(await get("graph", this.address).catch((error) => ({ problem: error.message })));
      this.#graphOf = graph;
    }
    // They take a pass over all events, so they wait until the session rests.
    if (state.status !== "running" && state.version !== this.#outputsOf) {
      const { outputs = [], setbacks = [] } = state.events.length ? await get("results", this.address) : {};
      this.setbacks.update(setbacks);
      this.outputs.update(outputs, state.output, state.sequence_numbers[0] > 1);
      this.#outputsOf = state.version;
    }
    const history = [state.head, state.status, state.sequence_numbers[0]].join();
    if (history === this.#historyOf || (state.status === "running" && performance.now() < this.#historyDue)) return;
    const started = performance.now();
    this.history.update(await get("history", this.address), state.head);
    this.#historyOf = history;
    this.#historyDue = performance.now() + 4 * (performance.now() - started);
  }

  #drawHeading({ session, owner, workflow, workflow_version, status, is_stranded, updated, attributes }) {
    const live = ["new", "running", "paused", "halted", "sleeping"].includes(status);
    redraw(this.#heading, [workflow, workflow_version, status, is_stranded, updated.slice(0, 19), attributes], () => [
      html("h2", {}, session),
      html("span", { role: "status" }, badge({ status, is_stranded })),
      html("span", { class: "quiet" }, `${workflow}, version ${workflow_version}`, owner && ` · owner ${owner}`, " · changed ", moment(updated)),
      Object.entries(attributes).map(([name, each]) => html("span", { class: "badge attribute" }, `${name}=${each}`)),
      status === "failed" && button("Retry…", () => this.#retry(), { class: "end primary", "data-key": "retry" }),
      live && button("Cancel session…", () => this.#cancel(), { class: "end", "data-key": "cancel" }),
    ]);
  }

  #drawNotices({ status, error, traceback, notes, limited, output, stranded, workflow_version, loaded_version }) {
    const notice = (kind, ...children) => html("div", { class: `notice ${kind}` }, children);
    const stalled = status === "running" && performance.now() - this.#changedAt > QUIET_MILLISECONDS;
    const older =
      loaded_version > workflow_version &&
      ["paused", "sleeping", "halted", "failed"].includes(status) &&
      `It is in version ${workflow_version}, and the code here is version ${loaded_version}. If a migration covers it, it migrates when it next has work.`;
    // Panels show barriers, maps, timers and deadlines in full.
    const shownElsewhere = new RegExp(`^(Timer |Request .* times out at |Map .* is working on${stranded.length ? "|The barrier before" : ""})`);
    redraw(this.#notices, [status, stalled, older, error, traceback, notes, limited, output, stranded], () => [
      stranded.map(({ target, arrived, waiting_for }) =>
        notice(
          "stranded",
          html("strong", {}, `It has not finished: ${target} waits at a barrier, and nothing is left to fill it.`),
          html("p", {}, `Missing: ${waiting_for.join(", ")}`),
          html("p", {}, "Arrived:"),
          value(arrived),
        ),
      ),
      error &&
        notice(
          "failed",
          html("strong", {}, error),
          traceback && html("details", {}, html("summary", {}, "Traceback"), html("pre", { tabindex: 0 }, traceback)),
        ),
      output ? notice("idle", html("strong", {}, "Last output "), output) : null,
      [MEANINGS[status], stalled && NO_NEWS, older, ...notes.filter((each) => !shownElsewhere.test(each))].filter(Boolean).map((note) => notice("", note)),
      limited && notice("", limited, " Until then, this page cannot answer, edit, restore or run handlers, and may leave out events and outputs that hold its classes."),
    ]);
  }

  async #respond(answer) {
    const { at, sequence_numbers } = this.#state;
    this.history.followHead(); // now, or a slow reply would undo a choice made meanwhile
    try {
      await post("respond", this.address, { ...answer, at, sequence_number: sequence_numbers[1] });
    } catch (error) {
      // A conflict takes the form away, so the form cannot be where it is told.
      if (error.status !== 409) throw error;
      this.shell.report(error.message);
    } finally {
      this.shell.refresh();
    }
  }

  async #act(path, values, ...question) {
    if (!(await confirmed(...question))) return;
    try {
      await post(path, { ...this.address, ...values });
      this.history.followHead();
    } catch (error) {
      this.shell.report(error.message);
    }
    this.shell.refresh();
  }

  #restore({ id, step }) {
    const consequence =
      "Everything that followed this checkpoint will run again, on a new branch. Payments, emails and other " +
      "effects that already happened are not undone, and may happen again. Work in progress is dropped. " +
      "The present branch stays in the history.";
    return this.#act("restore", { id }, `Restore ${this.address.session} to step ${step}?`, consequence, "Restore");
  }

  #retry() {
    const consequence = "The handlers that failed run again from their start, and may repeat what they had done.";
    return this.#act("retry", {}, `Retry ${this.address.session}?`, consequence, "Retry");
  }

  #cancel() {
    const consequence = "Running handlers are stopped, and pending requests dropped. The history stays.";
    return this.#act("cancel", {}, `Cancel ${this.address.session}?`, consequence, "Cancel session");
  }
}
