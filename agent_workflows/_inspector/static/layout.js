// Measures a graph, has the server place it, and draws it.

import { put } from "./api.js";
import { svg } from "./dom.js";

const NODE_HEIGHT = 40;
const MAX_LABEL = 28;
const ruler = document.createElement("canvas").getContext("2d");

function fitted(text, font) {
  const letters = [...text];
  const half = MAX_LABEL / 2;
  const short =
    letters.length > MAX_LABEL ? [...letters.slice(0, half), "…", ...letters.slice(1 - half)].join("") : text;
  ruler.font = `${font} system-ui, sans-serif`;
  return { text: short, width: Math.ceil(ruler.measureText(short).width) };
}

/** A node's id is its path through sub-workflows, with "%" and "/" escaped. */
export const pathOf = (id) => id.split("/").map((part) => part.replaceAll("%2F", "/").replaceAll("%25", "%"));

function describe(node) {
  const path = pathOf(node.id);
  const role = node.kind === "port" ? "request port" : node.kind !== "executor" && node.kind;
  const roles = [node.is_start && path.length === 1 && "start", role, node.is_output && "output"];
  const name = fitted(path.at(-1), "600 13px");
  const detail = fitted([...roles, path.length > 1 && `in ${path.at(-2)}`].filter(Boolean).join(" · "), "11px");
  return { node, name, detail, width: Math.max(name.width, detail.width, 48) + 24, height: NODE_HEIGHT };
}

/** `direction` is "LR" or "TB". */
export async function layOut({ nodes, edges }, direction) {
  // Graphviz breaks cycles from the first node on.
  const rank = (node) => (node.is_start ? node.id.split("/").length : 1e6);
  const ordered = nodes.toSorted((a, b) => rank(a) - rank(b) || a.id.localeCompare(b.id, "en", { numeric: true }));
  const indexes = new Map(ordered.map((node, index) => [node.id, index]));
  const boxes = ordered.map(describe);
  const doors = nodes
    .filter((node) => node.is_start && node.id.includes("/"))
    .map((node) => ({ source: node.id.slice(0, node.id.lastIndexOf("/")), target: node.id, kind: "door" }));
  const arrows = [...edges, ...doors]
    .sort((a, b) => a.target.localeCompare(b.target, "en", { numeric: true }))
    .map((edge) => ({ edge, label: edge.label && fitted(edge.label, "11px") }));
  const sizes = {
    direction,
    boxes: boxes.map(({ width, height }) => ({ width, height })),
    arrows: arrows.map(({ edge, label }) => ({
      source: indexes.get(edge.source),
      target: indexes.get(edge.target),
      label_width: label ? label.width : 0,
    })),
  };
  const placed = await put("layout", {}, sizes);
  const merged = (parts, positions) => parts.map((each, index) => ({ ...each, ...positions[index] }));
  return { ...placed, boxes: merged(boxes, placed.boxes), arrows: merged(arrows, placed.arrows) };
}

function pathData(curve) {
  const [start, ...controls] = curve.map(({ x, y }) => `${x},${y}`);
  return `M${start} C${controls.join(" ")}`;
}

/** Returns the picture, and for each node's id its element, its second line, and what that line says at rest. */
export function picture({ boxes, arrows, width, height }) {
  const head = svg(
    "marker",
    { id: "arrow", viewBox: "0 0 8 8", refX: 7, refY: 4, markerWidth: 8, markerHeight: 8, orient: "auto" },
    svg("path", { d: "M0 0 L8 4 L0 8 z" }),
  );
  head.setAttribute("markerUnits", "userSpaceOnUse");
  const lines = arrows.map((arrow) => {
    const { source, target, kind } = arrow.edge;
    const attributes = { class: `edge ${kind}`, d: pathData(arrow.curve), "marker-end": "url(#arrow)" };
    return svg("path", attributes, svg("title", {}, `${source} → ${target} (${kind})`));
  });
  const labels = arrows
    .filter((each) => each.label)
    .map(({ middle, label }) => svg("text", { class: "label", ...middle }, label.text));
  const nodes = new Map();
  for (const { node, name, detail, x, y, width, height } of boxes) {
    const second = svg("text", { class: "detail", y: 9 });
    const element = svg(
      "g",
      { class: `node ${node.kind}`, transform: `translate(${x},${y})`, role: "img" },
      svg("title", {}, pathOf(node.id).join(" › "), node.type ? ` (${node.type})` : ""),
      svg("rect", { x: -width / 2, y: -height / 2, width, height, rx: node.kind === "port" ? 18 : 6 }),
      svg("text", { class: "name" }, name.text),
      second,
    );
    nodes.set(node.id, { element, second, detail: detail.text, x, y });
  }
  const elements = [...nodes.values()].map((each) => each.element);
  return { image: svg("svg", { viewBox: `0 0 ${width} ${height}` }, head, lines, labels, elements), nodes };
}
