// The checkpoint tree. Only the rows in sight exist, so its length does not matter.

import { count, html, moment, quiet, redraw, show, svg } from "./dom.js";
import { arrange, ofBranch } from "./tree.js";

const ROW = 28;
const LANE = 12;
const MAX_LANES = 7;
const MAX_CAPTIONS = 50;

export class HistoryPanel {
  #rows = html("div", { class: "rows", role: "presentation" });
  #list = html("div", { class: "list", role: "listbox", tabindex: 0, "aria-label": "Checkpoints" }, this.#rows);
  #title = html("span", { class: "quiet" }, "reading…");
  #jumps = html("select", { "aria-label": "Go to a branch", hidden: true });
  #step = html("input", { type: "number", min: 0, "aria-label": "Go to step", placeholder: "Go to step" });
  #tree = arrange([]);
  #captions = new Map();
  #selected = null;
  #following = true;
  #timer;

  constructor(read, onSelect) {
    this.read = read;
    this.onSelect = onSelect;
    const bar = html("div", { class: "bar top" }, html("h3", {}, "History"), this.#title);
    const jumps = html("div", { class: "bar jumps" }, this.#jumps, this.#step);
    this.node = html("section", { class: "panel history", "aria-label": "History" }, bar, this.#list, jumps);
    this.#list.addEventListener("scroll", () => this.#draw());
    this.#list.addEventListener("keydown", (event) => this.#onKey(event));
    // On the press, because a redraw may replace the row before the release.
    this.#rows.addEventListener("pointerdown", (event) => {
      this.#choose(this.#tree.rows[Math.floor((event.clientY - this.#rows.getBoundingClientRect().top) / ROW)]);
    });
    this.#jumps.onchange = () => {
      this.#choose(this.#tree.byId.get(this.#jumps.value));
      this.#jumps.value = "";
    };
    this.#step.onchange = () => this.#step.value && this.#choose(this.#nearest(this.#step.valueAsNumber));
    new ResizeObserver(() => this.#draw()).observe(this.#list);
  }

  update(checkpoints, headId) {
    const added = checkpoints.length - this.#tree.rows.length;
    const tree = (this.#tree = arrange(checkpoints, headId));
    const branches = tree.branches.length > 1 ? ` · ${count(tree.branches.length, "branch", "branches")}` : "";
    this.#title.textContent = count(tree.rows.length, "checkpoint") + branches;
    this.#rows.style.height = `${tree.rows.length * ROW}px`;
    this.#jumps.hidden = !branches;
    this.#jumps.parentNode.hidden = !branches && tree.rows.length <= 10;
    const destinations = tree.branches
      .toReversed()
      .flatMap(({ number, tip, forks }) => [
        [tip.id, `Branch ${number}: end, step ${tip.step}`],
        ...(forks ? [[forks.id, `Branch ${number}: fork, step ${forks.step}`]] : []),
      ]);
    redraw(this.#jumps, destinations, () =>
      [["", "Go to a branch"], ...destinations].map(([value, label]) => html("option", { value }, label)),
    );
    const kept = !this.#following && tree.byId.get(this.#selected?.id);
    if (!kept) return this.followHead();
    this.#list.scrollTop += added * ROW;
    this.#select(kept);
  }

  followHead() {
    this.#following = true;
    this.#select(this.#tree.head ?? this.#tree.rows[0]);
    this.#reveal();
  }

  #choose(row) {
    if (!row) return;
    this.#following = row === this.#tree.head;
    this.#select(row);
    this.#reveal();
  }

  #select(row) {
    this.#selected = row;
    this.#draw();
    this.onSelect(row, this.#tree);
  }

  #reveal() {
    const { scrollTop, clientHeight } = this.#list;
    const top = (this.#selected?.index ?? 0) * ROW;
    const far = top < scrollTop - ROW || top > scrollTop + clientHeight;
    const near = Math.min(top, Math.max(scrollTop, top + ROW - clientHeight));
    this.#list.scrollTop = far ? top - clientHeight / 2 : near;
    this.#draw();
  }

  /** Steps repeat across branches, so the selected branch and its ancestors come first. */
  #nearest(step) {
    let row = this.#selected?.branch.tip;
    while (row?.parent && row.step > step) row = row.parent;
    return row?.step === step ? row : (this.#tree.rows.find((each) => each.step === step) ?? row);
  }

  #onKey(event) {
    const { rows } = this.#tree;
    const page = Math.floor(this.#list.clientHeight / ROW);
    const moves = { ArrowUp: -1, ArrowDown: 1, PageUp: -page, PageDown: page, Home: -rows.length, End: rows.length };
    if (!(event.key in moves) || !this.#selected) return;
    event.preventDefault();
    this.#choose(rows[Math.max(0, Math.min(rows.length - 1, this.#selected.index + moves[event.key]))]);
  }

  #draw() {
    const first = Math.max(0, Math.floor(this.#list.scrollTop / ROW) - 2);
    const rows = this.#tree.rows.slice(first, first + Math.ceil(this.#list.clientHeight / ROW) + 5);
    redraw(this.#rows, [this.#title.textContent, this.#tree.head?.id, this.#selected?.id, this.#shown(rows)], () =>
      rows.length ? rows.map((row) => this.#row(row)) : quiet("No checkpoints yet."),
    );
    this.#list.setAttribute(
      "aria-activedescendant",
      rows.includes(this.#selected) ? `row-${this.#selected.index}` : "",
    );
    clearTimeout(this.#timer);
    const missing = rows.filter((row) => !this.#captions.has(row.id)).slice(0, MAX_CAPTIONS);
    if (missing.length) this.#timer = setTimeout(() => this.#readCaptions(missing.map((row) => row.id)), 80);
  }

  #shown(rows) {
    return rows.map((row) => [row.id, this.#captions.get(row.id)]);
  }

  async #readCaptions(ids) {
    for (const id of ids) this.#captions.set(id, "");
    try {
      (await this.read("captions", { id: ids })).forEach((caption, index) => this.#captions.set(ids[index], caption));
      this.#draw();
    } catch {
      // Polling reports a server that is gone. The next scroll asks again.
      for (const id of ids) this.#captions.delete(id);
    }
  }

  #row(row) {
    const tree = this.#tree;
    const tag = (kind, text) => html("span", { class: `badge ${kind}` }, text);
    const spoken = (text) => html("span", { class: "only-spoken" }, text);
    const caption = this.#captions.get(row.id) ?? "";
    const attributes = {
      id: `row-${row.index}`,
      role: "option",
      "aria-selected": `${row === this.#selected}`,
      "aria-posinset": row.index + 1,
      "aria-setsize": tree.rows.length,
    };
    const node = show(
      html("div", attributes),
      this.#lanes(row),
      html("strong", {}, spoken("step "), `${row.step ?? "?"}`, spoken(`${ofBranch(row, tree)},`)),
      html("span", { class: "caption", title: caption }, caption, spoken(",")),
      row.damage && tag("failed", "damaged"),
      row === tree.head && tag("head", "head"),
      tree.branches.length > 1 && row === row.branch.tip && tag("", `branch ${row.branch.number}`),
      row.time && moment(row.time),
    );
    node.style.top = `${row.index * ROW}px`;
    return node;
  }

  #lanes(row) {
    const x = (branch) => (Math.min(branch.lane, MAX_LANES - 1) + 1) * LANE;
    const colour = (branch) => `lane-${(branch.number - 1) % 5}`;
    const middle = ROW / 2;
    const lines = this.#tree.branches
      .filter((branch) => branch.tip.index <= row.index && row.index <= branch.bottom)
      .map((branch) => {
        const [top, bottom] = [row === branch.tip ? middle : 0, row.index === branch.bottom ? middle : ROW];
        const rest = row === branch.forks ? `Q${x(branch)},${middle} ${x(row.branch)},${middle}` : `V${bottom}`;
        return svg("path", { class: colour(branch), d: `M${x(branch)},${top} ${rest}` });
      });
    const dot = svg("circle", { class: colour(row.branch), cx: x(row.branch), cy: middle, r: 3 });
    return svg("svg", { width: (Math.min(this.#tree.lanes, MAX_LANES) + 0.5) * LANE, height: ROW }, lines, dot);
  }
}
