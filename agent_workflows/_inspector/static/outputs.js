// All that a session has yielded.

import { conversation } from "./conversation.js";
import { count, html, quiet, redraw } from "./dom.js";
import { paged, value } from "./values.js";

export class OutputsPanel {
  #title = html("span", { class: "quiet" });
  #body = html("div", { class: "body", tabindex: 0, role: "group", "aria-label": "All outputs" });
  node = html(
    "section",
    { class: "panel outputs", "aria-label": "Outputs", hidden: true },
    html("div", { class: "bar top" }, html("h3", {}, "Outputs"), this.#title),
    this.#body,
  );

  /** A lone output that the notice above shows whole, as `lastOutput`, needs no panel. */
  update(outputs, lastOutput, pruned) {
    this.node.hidden = !outputs.length || (outputs.length === 1 && outputs[0].data === lastOutput);
    this.#title.textContent = `${count(outputs.length, "output")}, oldest first`;
    redraw(this.#body, [outputs, pruned], () => [
      pruned && quiet("Earlier outputs may have been pruned."),
      paged(outputs, output),
    ]);
  }
}

function output({ executor, data, conversation: messages, is_intermediate, is_current }) {
  const shown = messages ? conversation(messages) : typeof data === "string" ? html("p", { class: "said" }, data) : value(data);
  const about = [
    html("strong", {}, executor),
    is_intermediate && html("span", { class: "badge" }, "intermediate"),
    !is_current && html("span", { class: "badge halted" }, "from another branch, or a failed step"),
  ];
  return html("div", { class: "output" }, html("div", { class: "bar" }, about), shown);
}
