"""Says why a run that looks finished may not be."""

from agent_workflows._kernel.runtime import Runtime
from agent_workflows._kernel.snapshot import CARRIED, REQUESTS, UNDELIVERED, Snapshot


def explain(runtime: Runtime, snapshot: Snapshot) -> list[str]:
    lines = [
        f"{text} ({'once' if count == 1 else f'{count} times'})." for text, count in snapshot.table(UNDELIVERED).items()
    ]
    for barrier in runtime.topology.barriers.values():
        if held := snapshot.table(barrier.table):
            missing = ", ".join(repr(source.id) for source in barrier.sources if source.key not in held)
            lines.append(f"The barrier before {barrier.target.key!r} is partly full, and still waits for {missing}.")
    for key, (asker, _) in snapshot.table(CARRIED).items():
        request_id = key.split("//", 1)[1]
        if request_id not in snapshot.table(REQUESTS):
            lines.append(f"Executor {asker!r} waits for its parent workflow to answer request {request_id!r}.")
    for node, instance in runtime.instances.items():
        if (waiting := instance.executor._explain(snapshot.table(node.own_table))) is not None:
            lines.append(f"Executor {node.key!r} {waiting}")
    return lines
