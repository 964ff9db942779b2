"""Works out a session's migration or edit from its rows, for a caller or a worker to store."""

import collections
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

import attrs

from agent_workflows._checkpoints.decoder import Decoder
from agent_workflows._checkpoints.history import History
from agent_workflows._checkpoints.registry import Registry
from agent_workflows._checkpoints.session_log import SessionLog
from agent_workflows._checkpoints.wire import to_msgpack
from agent_workflows._errors import CheckpointMismatchError
from agent_workflows._graph.checkpoint_info import CheckpointInfo
from agent_workflows._graph.workflow import Workflow
from agent_workflows._kernel.admit import Arrivals
from agent_workflows._kernel.outcome import Outcome
from agent_workflows._kernel.runtime import Runtime
from agent_workflows._kernel.snapshot import Snapshot
from agent_workflows._migration.revision import Edit, Revision, Unsaved, idle_runtime, revise
from agent_workflows._sql.checkpoint_table import new_checkpoint_id
from agent_workflows.durable._catalog import GraphDigests, check_unbegun, first_executor_of
from agent_workflows.durable._storage.codec import Codec
from agent_workflows.durable._storage.deliveries import DONE, Delivery
from agent_workflows.durable._storage.inputs import checked_values
from agent_workflows.durable._storage.revisions import NewHead, Revised, SessionRows
from agent_workflows.durable._storage.sealed import digest
from agent_workflows.durable._storage.summaries import summarise

if TYPE_CHECKING:
    from agent_workflows.durable._deployment import Deployment


async def revise_session(
    deployment: "Deployment", workflow: Workflow, rows: SessionRows, edit: Edit | None = None, note: str | None = None
) -> Revised:
    """Stores nothing. Raises as `revise` does."""
    session, stored, digests = rows.session, None, workflow._derive(GraphDigests)
    if session.head is not None:
        log = SessionLog(deployment.store, session.owner, session.id)
        stored = await log.read(CheckpointInfo(session.id, session.head))
    elif session.workflow_version == workflow.version:
        check_unbegun(session, workflow)
    # Until its superstep has begun, input stays in its queue, and a timer that is due is still a timer.
    has_begun = bool(session.attempt) or (stored is None and edit is not None)
    async with idle_runtime(workflow, session.id, session.owner, deployment.facilities) as runtime:
        codec = Codec(workflow._derive(Registry), deployment.errors)
        unsaved = _unsaved(deployment, runtime, codec, rows, has_begun)
        revision = await revise(
            runtime, stored, version=session.workflow_version, edit=edit, note=note, unsaved=unsaved
        )
        if stored is None and not has_begun:
            return Revised(workflow.version, digests.shape, None)
        revision.snapshot.branch = session.key_branch
        head = new_head(runtime, codec, revision, session.head)
        deliveries = _renamed_deliveries(codec, revision, rows.deliveries)
        return Revised(workflow.version, digests.whole, head._replace(deliveries=deliveries, has_admitted=has_begun))


def new_head(runtime: Runtime, codec: Codec, revision: Revision, parent_id: str | None) -> NewHead:
    snapshot = revision.snapshot
    history = History(runtime.workflow, runtime.owner, runtime.session_id, to_msgpack)
    asked = [each.shown for outcome in revision.finished.values() for each in outcome.requests if each.carrier is None]
    return NewHead(
        new_checkpoint_id(),
        history.record(snapshot, parent_id),
        summarise(codec, runtime, snapshot, history),
        [codec.question(request) for request in snapshot.pending_requests() + asked],
        [(event.request.request_id, codec.event_tree(event)) for event in revision.withdrawn],
        deliveries=(),
        has_admitted=False,
        is_edited=revision.edited,
    )


def _unsaved(deployment: "Deployment", runtime: Runtime, codec: Codec, rows: SessionRows, has_begun: bool) -> Unsaved:
    def decode(data: bytes, decoder: Decoder) -> Outcome:
        touched = Snapshot("", tracked=False)
        touched.tables = collections.defaultdict(dict)
        reader = Codec(runtime.workflow._derive(Registry), deployment.errors, decoder)
        outcome = reader.load_outcome(data, runtime.topology.start, False, touched)
        outcome.writes |= {(table, key): touched.tables[table][key] for table, key in outcome.touched}
        outcome.touched = []
        return outcome

    def finished(key: str) -> Callable[[Decoder], Outcome] | None:
        row = rows.deliveries.get(digest(key))
        return functools.partial(decode, row.outcome or b"") if row and row.state == DONE else None

    for row in rows.deliveries.values():
        row.check()
    try:
        taken = [codec.load_input(value) for value in checked_values(rows.session, rows.taken)]
        queued = [codec.load_input(value) for value in rows.queued]
    except CheckpointMismatchError as error:
        raise CheckpointMismatchError(
            f"Session {rows.session.id!r} has accepted input with no place. {error}"
        ) from error
    if not has_begun:
        return Unsaved(queued=taken + queued)
    return Unsaved(Arrivals(taken, rows.session.fires), finished, queued, first_executor_of(rows.session))


def _renamed_deliveries(codec: Codec, revision: Revision, rows: dict[bytes, Delivery]) -> list[Delivery]:
    renamed = []
    for old_key, key in revision.receivers.items():
        if (row := rows.get(digest(old_key))) is not None:
            outcome = revision.finished.get(key)
            value = row.outcome if outcome is None else codec.dump_outcome(outcome, revision.snapshot)
            renamed.append(attrs.evolve(row, node=digest(key), outcome=value))
    return renamed
