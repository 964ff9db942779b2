// What lies ahead of a session, and what it has got past: its maps, its timers, and its setbacks.

import { count, deadline, html, itemOf, quiet, redraw } from "./dom.js";
import { paged, table, value } from "./values.js";

const cells = (...contents) => contents.map((each) => html("td", {}, each));

/** A panel that shows only while it has something to say. */
class Panel {
  constructor(title) {
    this.summary = html("span", { class: "quiet" });
    this.body = html("div", { class: "body", tabindex: 0, role: "group", "aria-label": `All of: ${title}` });
    const top = html("div", { class: "bar top" }, html("h3", {}, title), this.summary);
    this.node = html("section", { class: "panel outputs", "aria-label": title, hidden: true }, top, this.body);
  }

  show(items, summary, draw) {
    this.node.hidden = !items.length;
    this.summary.textContent = summary;
    redraw(this.body, items, draw);
  }
}

export class MapsPanel extends Panel {
  constructor() {
    super("Maps");
  }

  update({ maps }) {
    this.show(maps, count(maps.length, "open list"), () => paged(maps, mapProgress));
  }
}

function mapProgress(list) {
  const { total, finished, failed, waiting, failures } = list;
  const name = list.map + itemOf(list);
  const number = (each) => each.toLocaleString("en");
  const line = [
    html("strong", {}, name),
    html("progress", { max: total, value: finished, "aria-label": `Finished items of ${name}` }),
    html("span", {}, `${number(finished)} of ${number(total)} finished`),
    waiting > 0 && html("span", { class: "badge waiting" }, `${number(waiting)} waiting`),
    failed > 0 && html("span", { class: "badge failed" }, `${number(failed)} failed`),
  ];
  const row = ({ index, item, error }) => cells(`${index}`, value(item), html("span", { class: "problem" }, error));
  return html(
    "div",
    { class: "output" },
    html("div", { class: "bar" }, line),
    failed > 0 && table("numbered", ["Item", "Input", "Error"], failures, row),
    failed > failures.length && quiet(`${count(failed - failures.length, "more item")} failed.`),
  );
}

export class TimersPanel extends Panel {
  constructor() {
    super("Timers");
  }

  update({ timers, timer_count, status }) {
    const some = timer_count > timers.length ? `the first ${timers.length} of ` : "";
    const held = ["failed", "halted"].includes(status) ? ", held until the session goes on" : ", earliest first";
    const row = (timer) =>
      cells(deadline(timer.due_at, { whole: true }), timer.key, timer.executor + itemOf(timer), value(timer.message));
    this.show(timers, some + count(timer_count, "timer") + held, () =>
      table("", ["Due", "Key", "For", "Message"], timers, row),
    );
  }
}

export class SetbacksPanel extends Panel {
  constructor() {
    super("Handled failures and closed requests");
  }

  update(setbacks) {
    const row = ({ kind, subject, text, is_current }) =>
      cells(
        [
          html("span", { class: `badge ${kind === "handled failure" ? "failed" : "waiting"}` }, kind),
          !is_current && quiet("from another branch, or a failed step"),
        ],
        subject,
        html("code", {}, text),
      );
    this.show(setbacks, `${setbacks.length.toLocaleString("en")}, oldest first`, () =>
      table("setbacks", ["What", "Of", "Details"], setbacks, row),
    );
  }
}
