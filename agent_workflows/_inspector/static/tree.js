// Arranges checkpoints as rows, newest first, and their branches as lanes.

/**
 * A branch is a chain that goes on through each checkpoint's first child. It spans the rows from its `tip` to
 * `bottom`, which is the row of the checkpoint that it `forks` from, or else its own first.
 */
export function arrange(checkpoints, headId) {
  const byId = new Map();
  const branches = [];
  const rows = checkpoints.map(({ checkpoint_id: id, parent_id, step, time, damage }, position) => {
    const parent = byId.get(parent_id);
    const row = { id, parent, step, time, damage, children: 0, index: checkpoints.length - 1 - position };
    if (parent && parent.children++ === 0) {
      row.branch = parent.branch;
    } else {
      row.branch = { number: branches.length + 1, forks: parent, bottom: (parent ?? row).index };
      branches.push(row.branch);
    }
    row.branch.tip = row;
    byId.set(id, row);
    return row;
  });
  // For each lane, the newest row that it is taken up to. A branch takes the first that is free all along.
  const lanes = [];
  for (const branch of branches.toSorted((a, b) => b.bottom - a.bottom || a.number - b.number)) {
    const free = lanes.findIndex((top) => top > branch.bottom);
    branch.lane = free < 0 ? lanes.length : free;
    lanes[branch.lane] = branch.tip.index;
  }
  return { rows: rows.reverse(), byId, branches, lanes: lanes.length, head: byId.get(headId) };
}

export const ofBranch = (row, tree) => (tree.branches.length > 1 ? ` of branch ${row.branch.number}` : "");

export const nameOf = (row, tree) => `step ${row.step ?? "?"}${ofBranch(row, tree)}`;
