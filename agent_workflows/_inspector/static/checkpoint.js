// The selected checkpoint: what changed, and what it holds. Also the session's last events.

import { changeTable } from "./changes.js";
import { conversation } from "./conversation.js";
import { button, html, itemOf, quiet, redraw, show } from "./dom.js";
import { nameOf } from "./tree.js";
import { namedValues, paged, table, value } from "./values.js";

const TABS = ["Changes", "State", "Messages", "Conversations", "Events"];

export class CheckpointPanel {
  #title = html("h3", {}, "Checkpoint");
  #id = html("code", { class: "quiet" });
  #restore = button("Restore…", () => this.restore(this.#row));
  #edit = button("Edit…", () => this.edit(this.#loaded.view), { class: "end" });
  #note = html("p", { class: "note halted" });
  #tabs = html("span", { class: "bar tabs", role: "group", "aria-label": "Show" });
  #against = html("select", { "aria-label": "Compare with", onchange: () => this.#load() });
  #mark = button("Mark", () => this.#markSelected(), { title: "Compare other checkpoints with this one" });
  #compare = html(
    "span",
    { class: "bar end compare" },
    html("span", { class: "quiet" }, "from"),
    this.#against,
    this.#mark,
  );
  #body = html("div", { class: "body", tabindex: 0, role: "group", "aria-label": "Contents" });
  #tab = TABS[0];
  #row = null;
  #marked = null;
  #loaded = null;
  #wanted = null;
  #loading = false;

  constructor(read, restore, edit, showPast) {
    Object.assign(this, { read, restore, edit, showPast });
    this.node = html(
      "section",
      { class: "panel checkpoint", "aria-label": "Checkpoint" },
      html("div", { class: "bar top" }, this.#title, this.#id, this.#edit, this.#restore),
      this.#note,
      html("div", { class: "bar second" }, this.#tabs, this.#compare),
      this.#body,
    );
  }

  update(session) {
    this.session = session;
    this.#draw();
  }

  select(row, tree) {
    this.#row = row;
    this.tree = tree;
    this.#title.textContent = row ? `After ${nameOf(row, tree)}` : "Checkpoint";
    this.#id.textContent = row?.id ?? "";
    this.#offerComparisons(this.#against.value);
    this.#load();
  }

  #markSelected() {
    this.#marked = this.#row.id;
    this.#offerComparisons(this.#marked);
    this.#load();
  }

  #offerComparisons(chosen) {
    const { byId, branches } = this.tree;
    const marked = byId.get(this.#marked);
    const choices = [
      ["", "its parent"],
      ...(marked ? [[marked.id, `marked step ${marked.step}`]] : []),
      ...(branches.length > 1 ? branches.map(({ tip, number }) => [tip.id, `end of branch ${number}`]) : []),
    ];
    redraw(this.#against, choices, () => choices.map(([value, label]) => html("option", { value }, label)));
    this.#against.value = choices.some(([id]) => id === chosen) ? chosen : "";
  }

  /** One call at a time, so that a held arrow key skips the rows that it passes. */
  async #load() {
    this.#wanted = this.#row ? { id: this.#row.id, against: this.#against.value } : null;
    if (this.#loading) return;
    this.#loading = true;
    const has = ({ id, against }) => id === this.#loaded?.id && against === this.#loaded.against;
    let asked;
    while (this.#wanted && this.#wanted !== asked && !(has(this.#wanted) && this.#loaded.view)) {
      asked = this.#wanted;
      this.#body.setAttribute("aria-busy", "true");
      const found = await this.read("checkpoint", asked).catch((error) => ({ problem: error.message }));
      this.#loaded = { ...asked, ...found };
    }
    this.#body.removeAttribute("aria-busy");
    this.#loading = false;
    const past = this.#row && this.#row !== this.tree.head && this.tree.head && this.#loaded.view;
    this.showPast(past ? { step: this.#row.step, lit: this.#loaded.lit } : null);
    this.#draw();
  }

  #draw() {
    const { limited, events, head, status } = this.session;
    const view = this.#row && this.#loaded?.view;
    const whyNoEdit =
      (limited && "Editing needs the workflow's code.") ||
      (view?.checkpoint_id !== head && "Only the head can be edited.") ||
      (["running", "cancelled"].includes(status) && `A ${status} session cannot be edited.`);
    this.#edit.disabled = Boolean(!view || whyNoEdit);
    this.#edit.title = whyNoEdit || "";
    this.#note.textContent = view?.note ?? "";
    this.#restore.disabled = Boolean(!this.#row || this.#row.damage || limited);
    this.#restore.title = limited ? "Restoring needs the workflow's code." : "";
    this.#compare.hidden = this.#tab !== "Changes" || !this.#row;
    const open = (tab) => () => {
      this.#tab = tab;
      this.#draw();
    };
    redraw(this.#tabs, this.#tab, () =>
      TABS.map((tab) => button(tab, open(tab), { "aria-pressed": `${tab === this.#tab}`, "data-key": tab })),
    );
    if (this.#tab === "Events") return redraw(this.#body, events, () => eventTable(events));
    const loaded = this.#row && this.#loaded;
    redraw(this.#body, [this.#tab, loaded?.id, loaded?.against, loaded?.problem], () => {
      if (!loaded) return null;
      if (loaded.problem) return html("p", { class: "problem" }, loaded.problem);
      return { Changes: changes, State: state, Messages: messages, Conversations: conversations }[this.#tab](loaded);
    });
  }
}

function changes({ changes, no_changes }) {
  if (no_changes) return quiet(`There is nothing to compare it with. ${no_changes}`);
  if (!changes) return quiet("This is the first checkpoint of its run. See State and Messages for what it holds.");
  return changeTable(changes);
}

const section = (title, content) => [html("h4", {}, title), content];
const isEmpty = (data) => !Object.keys(data).length;

function state({ view }) {
  const parts = { "Shared state": view.shared_state, "Executor state": view.state, "Saved fields": view.fields, Attributes: view.attributes };
  const filled = Object.entries(parts).filter(([, data]) => !isEmpty(data));
  return filled.length ? filled.map(([title, data]) => section(title, namedValues(data))) : quiet("It holds no state.");
}

function messages({ view }) {
  const titled = (title, data) => show(html("div", { class: "message" }), html("strong", {}, title), value(data));
  const lists = [
    ["Delivered next", view.messages, (each) => titled(`${each.source ?? "caller"} → ${each.target}${itemOf(each)}`, each.message)],
    [
      "Held at barriers",
      view.barriers,
      (each) => titled(`${each.target} waits for ${each.waiting_for.join(", ")}`, each.arrived),
    ],
    ["Timers", view.timers, (each) => titled(`${each.key} → ${each.executor}${itemOf(each)}, ${each.due_at}`, each.message)],
    ["Pending requests", view.requests, (each) => titled(`${each.port_id} (${each.request_id})`, each.data)],
    [
      "Answers so far",
      Object.entries(view.answers),
      ([id, given]) => titled(id, given.length === 1 ? given[0] : given),
    ],
  ].filter(([, items]) => items.length);
  return lists.length
    ? lists.map(([title, items, draw]) => section(title, paged(items, draw)))
    : quiet("It holds no messages.");
}

function conversations(loaded) {
  const all = Object.entries(loaded.conversations);
  return all.length ? all.map(([name, each]) => section(name, conversation(each))) : quiet("No agent has spoken.");
}

function eventTable(events) {
  if (!events.length) return quiet("No events yet.");
  return [
    quiet("The session's last events on any branch, newest first."),
    table("events", ["No.", "Event", "Of", "Data"], events.toReversed(), ({ number, kind, subject, data }) =>
      [`${number}`, kind, subject, html("code", {}, data)].map((each) => html("td", {}, each)),
    ),
  ];
}
