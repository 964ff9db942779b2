// Places a graph with dagre, and draws it.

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
  return { text: short, width: ruler.measureText(short).width };
}

/** A node's id is its path through sub-workflows, with "%" and "/" escaped. */
export const pathOf = (id) => id.split("/").map((part) => part.replaceAll("%2F", "/").replaceAll("%25", "%"));

function describe(node) {
  const path = pathOf(node.id);
  const role = node.kind === "port" ? "request port" : node.kind === "sub-workflow" && "sub-workflow";
  const roles = [node.is_start && path.length === 1 && "start", role, node.is_output && "output"];
  const name = fitted(path.at(-1), "600 13px");
  const detail = fitted([...roles, path.length > 1 && `in ${path.at(-2)}`].filter(Boolean).join(" · "), "11px");
  return { node, name, detail, width: Math.max(name.width, detail.width, 48) + 24, height: NODE_HEIGHT };
}

/** `direction` is "LR" or "TB". */
export function place({ nodes, edges }, direction) {
  const graph = new dagre.graphlib.Graph();
  graph.setGraph({ rankdir: direction, nodesep: 14, edgesep: 10, ranksep: 44, marginx: 16, marginy: 16 });
  // dagre keeps nodes in plain objects, so it never sees a workflow's ids. It breaks cycles from the first node on.
  const rank = (node) => (node.is_start ? node.id.split("/").length : 1e6);
  const ordered = nodes.toSorted((a, b) => rank(a) - rank(b) || a.id.localeCompare(b.id, "en", { numeric: true }));
  const names = new Map(ordered.map((node, index) => [node.id, `n${index}`]));
  for (const node of ordered) graph.setNode(names.get(node.id), describe(node));
  const doors = nodes
    .filter((node) => node.is_start && node.id.includes("/"))
    .map((node) => ({ source: node.id.slice(0, node.id.lastIndexOf("/")), target: node.id, kind: "door" }));
  const byTarget = (a, b) => a.target.localeCompare(b.target, "en", { numeric: true });
  for (const edge of [...edges, ...doors].sort(byTarget)) {
    const label = edge.label && fitted(edge.label, "11px");
    const room = label ? { width: label.width + 4, height: 14, labelpos: "c" } : {};
    graph.setEdge(names.get(edge.source), names.get(edge.target), { edge, label, ...room });
  }
  dagre.layout(graph);
  const boxes = graph.nodes().map((name) => graph.node(name));
  const ends = (each) => ({ from: graph.node(each.v), to: graph.node(each.w) });
  const arrows = graph.edges().map((each) => route({ ...graph.edge(each), ...ends(each) }, direction));
  const reach = (axis, extent) =>
    [...boxes, ...arrows.flatMap((each) => [each, ...each.points])].reduce(
      (most, each) => Math.max(most, (each[axis] || 0) + (each[extent] ?? 0) / 2 + 16),
      0,
    );
  return { boxes, arrows, direction, width: reach("x", "width"), height: reach("y", "height") };
}

/** dagre aims at a box's centre, which in a wide fan leads through its neighbours. These ends face the flow. */
function route(arrow, direction) {
  const { from, to, points } = arrow;
  const [along, across, length, breadth] =
    direction === "LR" ? ["x", "y", "width", "height"] : ["y", "x", "height", "width"];
  const at = (a, b) => ({ [along]: a, [across]: b });
  if (from === to) {
    const side = from[across] + from[breadth] / 2;
    const loop = [at(from[along] - 10, side), at(from[along] - 16, side + 26), at(from[along] + 16, side + 26)];
    return { ...arrow, loop: true, points: [...loop, at(from[along] + 10, side)] };
  }
  const sign = Math.sign(to[along] - from[along]);
  const inner = points.slice(1, -1);
  function end(box, way, toward) {
    // An arrow against the flow keeps to the corner, or its head would seem to belong to those that leave.
    const limit = sign < 0 ? box[breadth] / 2 - 5 : box[breadth] / 8;
    const shift = Math.max(-limit, Math.min(limit, (toward[across] - box[across]) / (sign < 0 ? 1 : 6)));
    return at(box[along] + (way * box[length]) / 2, box[across] + shift);
  }
  return { ...arrow, points: [end(from, sign, inner[0]), ...inner, end(to, -sign, inner.at(-1))] };
}

function curve({ points, loop }, direction) {
  const pairs = points.map(({ x, y }) => `${x},${y}`);
  if (loop) return `M${pairs[0]} C${pairs.slice(1).join(" ")}`;
  const pieces = points.slice(1).map(({ x, y }, index) => {
    const last = points[index];
    const [midX, midY] = [(last.x + x) / 2, (last.y + y) / 2];
    return direction === "LR"
      ? `C${midX},${last.y} ${midX},${y} ${x},${y}`
      : `C${last.x},${midY} ${x},${midY} ${x},${y}`;
  });
  return `M${pairs[0]} ${pieces.join(" ")}`;
}

/** Returns the picture, and for each node's id its element, its second line, and what that line says at rest. */
export function picture({ boxes, arrows, direction, width, height }) {
  const head = svg(
    "marker",
    { id: "arrow", viewBox: "0 0 8 8", refX: 7, refY: 4, markerWidth: 8, markerHeight: 8, orient: "auto" },
    svg("path", { d: "M0 0 L8 4 L0 8 z" }),
  );
  head.setAttribute("markerUnits", "userSpaceOnUse");
  const lines = arrows.map((arrow) => {
    const { source, target, kind } = arrow.edge;
    const attributes = { class: `edge ${kind}`, d: curve(arrow, direction), "marker-end": "url(#arrow)" };
    return svg("path", attributes, svg("title", {}, `${source} → ${target} (${kind})`));
  });
  const labels = arrows
    .filter((each) => each.label)
    .map(({ x, y, label }) => svg("text", { class: "label", x, y }, label.text));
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
