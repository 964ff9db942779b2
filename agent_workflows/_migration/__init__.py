"""Migrations and edits are one thing: a new checkpoint made from a draft of its parent, checked against the graph.

    revision  the one entry, `revise`, which takes the steps below in order and stores nothing
    outline   the old graph, of which only the checkpoint's signature is left
    reading   the checkpoint, decoded even where its ports or classes are gone
    renaming  one version's `renamed` and `removed`
    draft     what an `edit` function sees, and how its changes return to the snapshot
    ports     the names and types of ports, wherever a request or a response lies
    fitting   the result is put into the new graph, and `places` says what would be lost there

The graphs of the versions in between are unknown, so all but the last two steps work on keys alone. Every waiting
message has its key seed written down first. So it keeps its idempotency key wherever it moves, and the seed names it.
"""
