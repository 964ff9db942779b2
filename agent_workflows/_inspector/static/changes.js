// Differences, as a table.

import { html, quiet } from "./dom.js";
import { table, value } from "./values.js";

/** Shortens random ids, and breaks between the steps. */
function pathLabel(path) {
  const steps = path.replace(/\b([0-9a-f]{6})[0-9a-f]{26}\b/g, "$1…").split(/(?=[.[])/);
  return html(
    "code",
    {},
    steps.map((step) => [step, html("wbr")]),
  );
}

export function changeTable(changes) {
  if (!changes.length) return quiet("No differences.");
  const side = (name, data, kind) =>
    html("td", { class: name, colspan: kind && 2 }, kind && html("small", {}, kind), value(data));
  return table("changes", ["Where", "Before", "After"], changes, ({ path, kind, before, after }) => [
    html("th", { scope: "row", title: path }, pathLabel(path)),
    kind === "changed" && [side("before", before), side("after", after)],
    kind === "added" && side("after", after, kind),
    kind === "removed" && side("before", before, kind),
  ]);
}
