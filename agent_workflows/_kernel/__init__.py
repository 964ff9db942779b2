"""What a session and its supersteps mean. Every environment runs this code, and no other code runs a handler.

A session is a `Snapshot`: the messages for the next superstep, and tables of plain values for all else that it knows
(state, saved fields, barriers, requests, answers, timers, maps). Sub-workflows are flattened into one `Topology`, so a
snapshot covers every depth, and the executors of a child are siblings of its parent's. Each item of a map is a
sub-workflow of its own, whose nodes have the item in their keys.

    lifecycle  a session's status, and what each command does to it or why it is refused; no I/O
    superstep  the one loop over the four steps below, which a driver feeds and stores
    admit      input from outside, and timers that are due, join the snapshot
    plan       who gets which messages; pure
    deliver    one executor handles its messages, in order, and what it did comes back as an `Outcome`
    commit     outcomes become the next snapshot, in the graph's order; no I/O

`deliver` reads the snapshot and never adds to it. A message is routed when it is sent, so that a failing condition
fails its sender; barriers fill in `commit`, so that their order does not depend on who finished first.

The snapshot is changed in place, which keeps a step's cost apart from the session's size. A handler may also change a
value that it read. So after a failed or cancelled step the snapshot is unusable: a driver drops it, and can only go on
from a checkpoint.
"""
