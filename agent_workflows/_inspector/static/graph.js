// The graph panel: lights executors, zooms and pans.

import { asText, button, count, html, quiet, redraw, show } from "./dom.js";
import { layOut, pathOf, picture } from "./layout.js";

const STATES = ["failed", "running", "waiting", "stranded", "missing", "next", "sleeping"];
const READABLE = 0.75;
const MAX_CHIPS = 5;
const MAX_PARTS_TRIED_UPRIGHT = 500;

export class GraphPanel {
  #canvas = html("div", { class: "canvas", tabindex: 0, role: "group", "aria-label": "Executors" });
  #title = html("span", { class: "quiet" });
  #chips = html("span", { class: "bar" });
  #drawn = null;
  #nodes = new Map();
  #live = {};
  #past = null;
  #scale = 1;
  #moved = false;

  constructor(backToLive) {
    this.backToLive = backToLive;
    const zoom = html(
      "span",
      { class: "bar end" },
      button("−", () => this.#zoom(this.#scale / 1.3), { "aria-label": "Zoom out" }),
      button("+", () => this.#zoom(this.#scale * 1.3), { "aria-label": "Zoom in" }),
      button("Fit", () => this.#zoom(this.#fit(this.layout))),
      button("Enlarge", (event) => this.#enlarge(event.target), { "aria-pressed": "false" }),
    );
    const bar = html("div", { class: "bar top" }, html("h3", {}, "Graph"), this.#title, this.#chips, zoom);
    this.node = html("section", { class: "panel graph", "aria-label": "Graph" }, bar, this.#canvas);
    this.#canvas.addEventListener("pointermove", (event) => {
      if (event.pointerType === "mouse" && event.buttons === 1)
        this.#canvas.scrollBy(-event.movementX, -event.movementY);
    });
    for (const name of ["pointerdown", "wheel", "keydown"]) {
      this.#canvas.addEventListener(name, () => (this.#moved = true), { passive: true });
    }
  }

  draw(graph) {
    if (asText(graph) === this.#drawn) return;
    this.#drawn = asText(graph);
    this.graph = graph;
    this.#arrange();
  }

  /** Takes the direction in which more of the graph can be read. */
  async #bestLayout(graph) {
    if (graph.problem) throw new Error(graph.problem);
    if (!graph.nodes.length) {
      throw new Error("The graph is stored with the first checkpoint. Until then it needs the workflow's code.");
    }
    const level = await layOut(graph, "LR");
    if (this.#fit(level) >= READABLE || graph.nodes.length + graph.edges.length > MAX_PARTS_TRIED_UPRIGHT) return level;
    const upright = await layOut(graph, "TB");
    return this.#fit(upright) > 1.2 * this.#fit(level) ? upright : level;
  }

  async #arrange() {
    const { graph } = this;
    if (!graph) return;
    const layout = await this.#bestLayout(graph).catch((error) => error);
    if (graph !== this.graph) return;
    if (layout instanceof Error) {
      [this.layout, this.#nodes, this.#drawn] = [null, new Map(), null];
      show(this.#canvas, quiet(layout.message));
      return;
    }
    this.layout = layout;
    ({ image: this.image, nodes: this.#nodes } = picture(this.layout));
    show(this.#canvas, this.image);
    this.#zoom(Math.max(READABLE, this.#fit(this.layout)));
    this.#reveal(this.#nodes.keys().next().value);
    this.#light();
  }

  showLive(lit) {
    this.#live = lit;
    this.#light();
  }

  /** `past` is a `step` and what was `lit` then, or null for the present. */
  showPast(past) {
    if (past || this.#past) this.#moved = false;
    this.#past = past;
    this.#light();
  }

  #light() {
    const lit = new Map(Object.entries(this.#past?.lit ?? this.#live));
    for (const [id, { element, second, detail }] of this.#nodes) {
      const state = lit.get(id) ?? "";
      element.dataset.state = state;
      element.setAttribute("aria-label", pathOf(id).join(" › ") + (state && `, ${state}`));
      second.textContent = state || detail;
      element.querySelector(".name").setAttribute("y", second.textContent ? -6 : 0);
    }
    const urgent = [...lit].sort(([, a], [, b]) => STATES.indexOf(a) - STATES.indexOf(b));
    const chip = ([id, state]) =>
      button(`${state}: ${pathOf(id).at(-1)}`, () => this.#reveal(id), { class: `chip ${state}`, "data-key": id });
    redraw(this.#chips, [urgent, this.#past?.step], () => [
      this.#past && button(`As of step ${this.#past.step}. Back to live`, this.backToLive, { class: "chip then" }),
      urgent.slice(0, MAX_CHIPS).map(chip),
      urgent.length > MAX_CHIPS && html("span", { class: "quiet" }, `+${urgent.length - MAX_CHIPS}`),
    ]);
    if (urgent.length && !this.#moved) this.#reveal(urgent[0][0]);
  }

  #fit(layout) {
    if (!layout) return 1;
    const height = parseFloat(getComputedStyle(this.#canvas).maxHeight);
    return Math.min(1, (this.#canvas.offsetWidth - 2) / layout.width, (height - 2) / layout.height);
  }

  #zoom(scale) {
    if (!this.layout) return;
    const { scrollLeft, scrollTop, clientWidth, clientHeight } = this.#canvas;
    const centre = [(scrollLeft + clientWidth / 2) / this.#scale, (scrollTop + clientHeight / 2) / this.#scale];
    this.#scale = Math.max(Math.min(scale, 2), Math.min(0.2, this.#fit(this.layout)));
    this.image.setAttribute("width", this.layout.width * this.#scale);
    this.image.setAttribute("height", this.layout.height * this.#scale);
    this.#centre(...centre);
    const partly = this.#scale > this.#fit(this.layout) ? " · drag to see the rest" : "";
    this.#title.textContent = count(this.#nodes.size, "executor") + partly;
  }

  #enlarge(toggle) {
    toggle.setAttribute("aria-pressed", this.node.classList.toggle("large"));
    this.#moved = false;
    this.#arrange();
    this.node.scrollIntoView({ block: "nearest" });
  }

  #reveal(id) {
    const node = this.#nodes.get(id);
    if (node) this.#centre(node.x, node.y);
  }

  #centre(x, y) {
    const canvas = this.#canvas;
    canvas.scrollTo(x * this.#scale - canvas.clientWidth / 2, y * this.#scale - canvas.clientHeight / 2);
  }
}
