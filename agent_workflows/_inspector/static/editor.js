// Edits one value of a session. Nothing is applied until its difference has been shown.

import { post, put } from "./api.js";
import { changeTable } from "./changes.js";
import { button, html, itemOf, quiet, show } from "./dom.js";

const MAX_CHOICES = 1000;

function choicesIn(view) {
  const ports = new Set(view.nodes.filter((each) => each.kind === "port").map((each) => each.id));
  const sections = { shared_state: "Shared state", state: "Executor state", fields: "Saved field" };
  const stored = Object.entries(sections).flatMap(([section, title]) =>
    Object.entries(view[section])
      .filter(([holder]) => !(section === "fields" && ports.has(holder.replace(/\/%#\d+-\d+\/\d+/g, ""))))
      .flatMap(([holder, values]) =>
        Object.keys(values).map((key) => ({ label: `${title}: ${holder} › ${key}`, address: { section, holder, key } })),
      ),
  );
  const seen = new Map();
  const messages = view.messages.map((each) => {
    const index = seen.get(each.target) ?? 0;
    seen.set(each.target, index + 1);
    const label = `Message: ${each.source ?? "caller"} → ${each.target}${itemOf(each)}`;
    return { label, address: { section: "messages", holder: each.target, key: `${index}` } };
  });
  return [...stored, ...messages].slice(0, MAX_CHOICES);
}

/** `view` is the head as the page shows it. If the session has moved on from it, the server refuses. */
export function openEditor(session, view, applied) {
  const choices = choicesIn(view);
  const options = choices.map(({ label }, index) => html("option", { value: index }, label));
  const which = html("select", { onchange: load }, options);
  const text = html("textarea", { class: "json", oninput: forget, spellcheck: "false", "aria-describedby": "edit-problem" });
  const note = html("input", { maxlength: 1000 });
  const problem = html("p", { id: "edit-problem", class: "problem", role: "alert" });
  const difference = html("div", { class: "difference", role: "group", "aria-label": "Difference", tabindex: 0, hidden: true });
  const preview = button("Show the difference", compare, { class: "primary" });
  const apply = button("Apply", store, { class: "danger", hidden: true });
  const field = (label, input) => html("div", { class: "field" }, html("label", {}, html("span", {}, label), input));
  const form = [field("Which value", which), field("New value, as JSON", text), problem, field("Note for the history", note)];
  const warning =
    view.requests.length > 0 &&
    html("p", { class: "notice waiting" }, "An open request keeps the data that it was asked with. Whoever answers it will not see this edit.");
  const dialog = html(
    "dialog",
    { class: "editor", "aria-labelledby": "edit-title", onclose: () => dialog.remove() },
    html("h2", { id: "edit-title" }, `Edit ${session.session}`),
    choices.length
      ? [quiet("An edit makes a new checkpoint. The old one stays in the history."), warning, form, difference]
      : quiet("This checkpoint holds no state and no waiting message."),
    html("div", { class: "bar" }, button("Go back", () => dialog.close(), { class: "end" }), choices.length > 0 && [preview, apply]),
  );
  // Counts the changes to the form, so that a slow reply is not taken for that of its present contents.
  let revision = 0;

  function forget() {
    revision++;
    problem.textContent = "";
    text.removeAttribute("aria-invalid");
    [difference.hidden, apply.hidden, preview.hidden] = [true, true, false];
  }

  async function ask(send, path, fields) {
    const asked = revision;
    try {
      const reply = await send(path, session, { address: choices[which.value].address, at: view.checkpoint_id, ...fields });
      return asked === revision && (reply ?? true);
    } catch (error) {
      if (asked !== revision) return false;
      forget();
      problem.textContent = error.message.replace(/^\$: /, "");
      text.setAttribute("aria-invalid", "true");
      text.focus();
      return false;
    }
  }

  async function load() {
    forget();
    [text.value, text.disabled, preview.disabled] = ["", true, true];
    const reply = await ask(put, "preview");
    if (reply) [text.value, text.disabled, preview.disabled] = [reply.value, false, false];
  }

  async function compare() {
    const reply = await ask(put, "preview", { value: text.value });
    if (!reply) return;
    show(difference, changeTable(reply.changes)).hidden = false;
    [apply.hidden, preview.hidden] = [!reply.changes.length, reply.changes.length > 0];
    difference.focus();
  }

  async function store() {
    apply.disabled = true;
    const isStored = await ask(post, "edit", { value: text.value, note: note.value });
    apply.disabled = false;
    if (!isStored) return;
    dialog.close();
    applied();
  }

  document.body.append(dialog);
  dialog.showModal();
  if (choices.length) load();
}
