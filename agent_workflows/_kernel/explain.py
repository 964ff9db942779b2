"""Says why a run that looks finished may not be, and what it waits for."""

from itertools import islice

from agent_workflows._kernel.rows import CARRIED, LISTS, REQUESTS, UNDELIVERED, carried_request_id
from agent_workflows._kernel.runtime import Runtime
from agent_workflows._kernel.snapshot import Snapshot
from agent_workflows._kernel.timers import pending_timers
from agent_workflows._kernel.topology import template_of

_MAX_LINES_OF_A_KIND = 100


def explain(runtime: Runtime, snapshot: Snapshot) -> list[str]:
    topology = runtime.topology
    lines = [
        f"{text} ({'once' if count == 1 else f'{count} times'})." for text, count in snapshot.table(UNDELIVERED).items()
    ]
    for barrier in topology.barriers.values():
        if (held := snapshot.table(barrier.table)) and not barrier.target.items:
            missing = ", ".join(repr(source.id) for source in barrier.sources if source.key not in held)
            lines.append(f"The barrier before {barrier.target.key!r} is partly full, and still waits for {missing}.")
    for key, carried in snapshot.table(CARRIED).items():
        if (request_id := carried_request_id(key)) not in snapshot.table(REQUESTS):
            lines.append(f"Executor {carried.asker!r} waits for its parent workflow to answer request {request_id!r}.")
    for node, instance in runtime.instances.items():
        if not node.items and (waiting := instance.executor._explain(snapshot.table(node.own_table))) is not None:
            lines.append(f"Executor {node.key!r} {waiting}")
    for key, opened in islice(snapshot.table(LISTS).items(), _MAX_LINES_OF_A_KIND):
        done, failed = (len(snapshot.table((kind, key))) for kind in ("results", "failures"))
        lines.append(
            f"Map {template_of(opened.map)!r} is working on a list of {len(opened.items)} "
            f"(results so far: {done}, failures: {failed})."
        )
    for timer in pending_timers(snapshot)[:_MAX_LINES_OF_A_KIND]:
        lines.append(f"Timer {timer.key!r} of executor {timer.executor_id!r} is due at {timer.due_at.isoformat()}.")
    for request in islice((each for each in snapshot.pending_requests() if each.expires_at), _MAX_LINES_OF_A_KIND):
        when = request.expires_at and request.expires_at.isoformat()
        lines.append(f"Request {request.request_id!r} of port {request.port_info.port_id!r} times out at {when}.")
    return lines
