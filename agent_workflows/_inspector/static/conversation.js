// What agents and people said, with the tools' calls and results.

import { html } from "./dom.js";
import { paged, value } from "./values.js";

/** `openCall` is the call that waits for the reader, if one does. */
export function conversation(messages, openCall) {
  const calls = messages.flatMap((each) => each.parts).filter((each) => each.kind === "call");
  const names = new Map(calls.map((each) => [each.call_id, each.name]));
  const message = ({ role, author, parts }) =>
    html(
      "li",
      { class: role === "user" ? "from-user" : null },
      html("strong", {}, author && role !== "tool" ? `${author} (${role})` : role),
      parts.map((each) => part(each, names, openCall)),
    );
  const wrap = (more) => html("li", {}, more);
  return html("ol", { class: "conversation" }, paged(messages, message, 0, wrap));
}

function part({ kind, text, name, call_id, data }, names, openCall) {
  if (kind === "text") return html("p", { class: "said" }, text);
  if (kind === "other") return value(data);
  const tool = names.get(call_id) ?? "the tool";
  const waits = kind === "call" && call_id === openCall?.call_id;
  const titles = {
    call: `${waits ? "Wants to call" : "Calls"} ${name}`,
    result: `Result of ${tool}`,
    error: `Error from ${tool}`,
    reasoning: "Reasoning",
    attachment: "Attachment",
  };
  const tone = waits ? "waiting" : kind === "error" ? "failed" : "";
  return html("div", { class: `notice ${tone}` }, html("small", {}, titles[kind]), html("code", {}, text));
}

export const openCall = (call) => part(call, new Map(), call);
