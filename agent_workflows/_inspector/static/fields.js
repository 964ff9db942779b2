// Form fields for a JSON Schema. Each has a `node`, and `read()` for its JSON text, or undefined if left empty.
// Text, because a JavaScript number would round a long integer. The server judges every value: `find(path)` gives the
// field that it blames, `complain(message)` says so there, and `clear()` takes all complaints away.

import { asText, html } from "./dom.js";

let serial = 0;

const HINTS = {
  date: "2030-01-31",
  "date-time": "2030-01-31T09:00:00Z",
  time: "09:00:00",
  duration: "PT90S",
  decimal: "12.50",
};

/** `read(refuse)` may call `refuse(message)`, which throws an error that has this field. */
function withComplaint(part, read, inner = []) {
  const complaint = html("p", { class: "problem", role: "alert", id: `complaint-${serial++}` });
  const control = part.querySelector("input, select, textarea");
  const self = {
    node: html("div", { class: "field" }, part, complaint),
    read: () =>
      read((message) => {
        throw Object.assign(new Error(message), { field: self });
      }),
    find(path) {
      const within = ([name]) => path.startsWith(`.${name}`) && /^($|[.[])/.test(path.slice(name.length + 1));
      const [name, field] = inner.find(within) ?? [];
      return field ? field.find(path.slice(name.length + 1)) : self;
    },
    complain(message) {
      complaint.textContent = message;
      control?.setAttribute("aria-invalid", "true");
      control?.setAttribute("aria-describedby", complaint.id);
      control?.focus();
      complaint.scrollIntoView({ block: "nearest" });
    },
    clear() {
      complaint.textContent = "";
      control?.removeAttribute("aria-invalid");
      for (const [, field] of inner) field.clear();
    },
  };
  return self;
}

export function field(schema, name, required) {
  const members = schema.anyOf?.filter((each) => each.type !== "null");
  if (members?.length === 1 && members[0].type !== "object") {
    const inner = field({ ...members[0], description: schema.description }, name, false);
    return { ...inner, read: () => inner.read() ?? (required ? "null" : undefined) };
  }
  const title = [name, !required && html("span", { class: "quiet" }, " optional")];
  const note = schema.description && html("small", { class: "quiet" }, schema.description);
  const labelled = (control, read) =>
    withComplaint(html("label", {}, html("span", {}, title), control, note), (refuse) =>
      required && !control.value.trim() ? refuse(`${name} is required.`) : read(refuse),
    );

  if (schema.type === "boolean" && required) return yesOrNo(title, note);
  if (schema.enum || schema.type === "boolean") {
    const choices = schema.enum ?? [true, false];
    const options = choices.map((each) => html("option", {}, typeof each === "string" ? each : asText(each)));
    const select = html("select", { required }, html("option", { value: "" }), options);
    const text = (choice) => (typeof choice === "bigint" ? `${choice}` : JSON.stringify(choice));
    return labelled(select, () => text(choices[select.selectedIndex - 1]));
  }
  if (schema.type === "integer" || schema.type === "number") {
    const whole = schema.type === "integer";
    const pattern = whole ? /^-?(0|[1-9]\d*)$/ : /^-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?$/;
    const hint = whole ? "a whole number" : "a number, such as 12.5";
    const input = html("input", { required, placeholder: hint, autocomplete: "off" });
    return labelled(input, (refuse) => {
      const text = input.value.trim();
      return !text ? undefined : pattern.test(text) ? text : refuse(`${name} must be ${hint}.`);
    });
  }
  if (schema.type === "string") {
    const type = schema.format === "password" ? "password" : "text";
    const input = schema.format
      ? html("input", { type, required, placeholder: HINTS[schema.format], autocomplete: "off" })
      : html("textarea", { rows: 1, required });
    return labelled(input, () => (input.value ? JSON.stringify(input.value) : undefined));
  }
  if (schema.properties && required) return group(schema, title, note);
  const area = html("textarea", { rows: 2, required, class: "json", placeholder: sketch(schema), spellcheck: "false" });
  return labelled(area, (refuse) => {
    if (!area.value.trim()) return undefined;
    try {
      JSON.parse(area.value);
    } catch (error) {
      refuse(`${name} is not valid JSON. ${error.message}`);
    }
    return area.value;
  });
}

/** Neither is chosen at first, so that nothing is approved by default. */
function yesOrNo(title, note) {
  const name = `choice-${serial++}`;
  const choice = (label, value) =>
    html("label", {}, html("input", { type: "radio", name, value, required: true }), label);
  const choices = [choice("Yes", "true"), choice("No", "false")];
  const node = html("fieldset", { class: "choices" }, html("legend", {}, title), choices, note);
  return withComplaint(node, (refuse) => node.querySelector(":checked")?.value ?? refuse("Choose Yes or No."));
}

function group({ properties, required = [] }, title, note) {
  const fields = Object.entries(properties).map(([name, each]) => [name, field(each, name, required.includes(name))]);
  const nodes = fields.map(([, each]) => each.node);
  function read() {
    const given = fields.map(([name, each]) => [name, each.read()]).filter(([, text]) => text !== undefined);
    return `{${given.map(([name, text]) => `${JSON.stringify(name)}:${text}`).join()}}`;
  }
  return withComplaint(html("fieldset", { class: "group" }, html("legend", {}, title), note, nodes), read, fields);
}

function sketch(schema) {
  function shape(each) {
    if (each.anyOf) return each.anyOf.map(shape).join(" or ");
    if (each.enum) return each.enum.map(asText).join(" or ");
    if (each.properties) {
      return `{${Object.entries(each.properties)
        .map(([name, inner]) => `"${name}": ${shape(inner)}`)
        .join(", ")}}`;
    }
    if (each.type === "array") return `[${each.prefixItems?.map(shape).join(", ") ?? `${shape(each.items ?? {})}, …`}]`;
    return each.type ?? "any value";
  }
  return `JSON: ${shape(schema)}`;
}
