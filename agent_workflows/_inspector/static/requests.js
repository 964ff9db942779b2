// The pending requests, as forms.

import { asText, count, html, quiet } from "./dom.js";
import { field } from "./fields.js";
import { value } from "./values.js";

const MAX_FORMS = 50;

export class RequestsPanel {
  #cards = new Map();
  #more = quiet("");
  node = html("section", { class: "requests stack", "aria-label": "Pending requests", hidden: true }, this.#more);

  constructor(respond) {
    this.respond = respond;
  }

  /** A form keeps what was typed while its question stays the same, and never carries it over to another. */
  update({ requests }) {
    const wanted = new Map(requests.slice(0, MAX_FORMS).map((each) => [asText([each.request_id, each.data]), each]));
    for (const [key, card] of this.#cards) {
      if (wanted.has(key)) continue;
      card.remove();
      this.#cards.delete(key);
    }
    for (const [key, request] of wanted) {
      if (this.#cards.has(key)) continue;
      this.#cards.set(key, this.#card(request));
      this.#more.before(this.#cards.get(key));
    }
    const left = requests.length - wanted.size;
    this.#more.textContent = left ? `${count(left, "more request")} will appear as these are answered.` : "";
    this.node.hidden = !requests.length;
  }

  #card(request) {
    const title = html("h3", { title: `Request ${request.request_id}` }, `${request.port_id} waits for an answer`);
    const form = request.schema
      ? this.#form(request)
      : quiet(request.problem ?? "Answering needs the workflow's code.");
    return html("div", { class: "request" }, html("div", {}, title, value(request.data)), form);
  }

  #form({ request_id, port_id, response_type, schema }) {
    const answer = field(schema, schema.properties ? (response_type ?? "Answer") : "Answer", true);
    const send = html("button", { class: "primary" }, "Send answer");
    const problem = html("p", { class: "problem", role: "alert" });
    const onsubmit = async (event) => {
      event.preventDefault();
      problem.textContent = "";
      send.disabled = true;
      try {
        await this.respond({ request_id, answer: answer.read() });
        event.target.reset();
      } catch (error) {
        problem.textContent = error.message;
      }
      send.disabled = false;
    };
    return html("form", { onsubmit, "aria-label": `Answer ${port_id}` }, answer.node, send, problem);
  }
}
