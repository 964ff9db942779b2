// The pending requests, as forms.

import { conversation, openCall } from "./conversation.js";
import { asText, count, deadline, html, itemOf, quiet, redraw } from "./dom.js";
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
    const wanted = new Map(requests.slice(0, MAX_FORMS).map((each) => [asText([each.request_id, each.call ?? each.data]), each]));
    for (const [key, card] of this.#cards) {
      if (wanted.has(key)) continue;
      card.remove();
      this.#cards.delete(key);
    }
    for (const [key, request] of wanted) {
      if (!this.#cards.has(key)) {
        this.#cards.set(key, this.#card(request));
        this.#more.before(this.#cards.get(key));
      }
      // A conversation reaches the checkpoint only when its superstep ends.
      const question = this.#cards.get(key).querySelector(".question");
      redraw(question, [request.conversation, request.expires_at], () => [
        request.expires_at && html("p", {}, "Deadline: ", deadline(request.expires_at, { whole: true })),
        describe(request),
      ]);
    }
    const left = requests.length - wanted.size;
    this.#more.textContent = left ? `${count(left, "more request")} will appear as these are answered.` : "";
    this.node.hidden = !requests.length;
  }

  #card(request) {
    const title = html("h3", { title: `Request ${request.request_id}` }, `${request.port_id}${itemOf(request)} waits for an answer`);
    const form = request.schema
      ? this.#form(request)
      : quiet(request.problem ?? "Answering needs the workflow's code.");
    return html("div", { class: "request" }, html("div", {}, title, html("div", { class: "question stack" })), form);
  }

  #form({ request_id, port_id, response_type, schema, call }) {
    const answer = field(schema, schema.properties && !call ? (response_type ?? "Answer") : "Answer", true);
    const send = html("button", { class: "primary" }, "Send answer");
    const problem = html("p", { class: "problem", role: "alert", tabindex: -1 });
    const onsubmit = async (event) => {
      event.preventDefault();
      problem.textContent = "";
      answer.clear();
      send.disabled = true;
      try {
        await this.respond({ request_id, answer: answer.read() });
        event.target.reset();
      } catch (error) {
        const blamed = error.field ?? (error.path && answer.find(error.path.slice(1)));
        if (blamed) blamed.complain(error.problem ?? error.message);
        else problem.textContent = error.message;
        if (!blamed) problem.focus();
      }
      send.disabled = false;
    };
    return html("form", { onsubmit, novalidate: true, "aria-label": `Answer ${port_id}` }, answer.node, send, problem);
  }
}

function describe({ data, call, conversation: messages, earlier_messages }) {
  if (!call) return value(data);
  const history = html(
    "div",
    { class: "latest-in-sight", tabindex: 0, role: "group", "aria-label": "Conversation" },
    html(
      "div",
      {},
      earlier_messages > 0 && quiet(`${count(earlier_messages, "earlier message")}: see Conversations, below.`),
      conversation(messages, call),
    ),
  );
  const isShown = messages.at(-1)?.parts.some((each) => asText(each) === asText(call));
  const title = quiet(`The conversation so far, ${count(messages.length + earlier_messages, "message")}:`);
  return [messages.length > 0 && [title, history], !isShown && openCall(call)];
}
