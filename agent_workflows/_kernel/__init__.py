"""What a superstep means. Every environment runs these functions, and no other code runs a handler.

A session is a `Snapshot`: the messages for the next superstep, and tables of plain values for all else that it knows
(state, saved fields, barriers, requests, answers). Sub-workflows are flattened into one `Topology`, so a snapshot
covers every depth, and the executors of a child are siblings of its parent's.

    admit    input from outside joins the snapshot
    plan     who gets which messages; pure
    deliver  one executor handles its messages, in order, and what it did comes back as an `Outcome`
    commit   outcomes become the next snapshot, in the graph's order; no I/O

`deliver` reads the snapshot and never adds to it. A message is routed when it is sent, so that a failing condition
fails its sender; barriers fill in `commit`, so that their order does not depend on who finished first.

The snapshot is changed in place, which keeps a step's cost apart from the session's size. A handler may also change a
value that it read. So after a failed or cancelled step the snapshot is spoilt: a driver drops it, and can only go on
from a checkpoint.
"""
