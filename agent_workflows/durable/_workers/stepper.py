"""The kernel's driver for a claimed session. It stores as it goes.

A lone delivery is stored with its checkpoint, in one transaction. Siblings are stored one by one as they finish, so
that a takeover or a retry runs only those that had not.
"""

import math
import time
from collections.abc import Sequence
from contextlib import nullcontext
from typing import NamedTuple

import anyio
import anyio.lowlevel

from agent_workflows._checkpoints.encoder import Tree
from agent_workflows._errors import RemoteError, StateConflictError, text_of
from agent_workflows._graph.checkpoint_info import CheckpointInfo
from agent_workflows._graph.events import (
    RequestClosedEvent,
    SuperStepCompletedEvent,
    WorkflowErrorEvent,
    WorkflowStartedEvent,
)
from agent_workflows._kernel.admit import Arrivals, admit
from agent_workflows._kernel.lifecycle import RUNNING, SLEEPING, Leftovers
from agent_workflows._kernel.outcome import Outcome
from agent_workflows._kernel.plan import Plan, plan
from agent_workflows._kernel.rows import REQUESTS, TIMERS
from agent_workflows._kernel.siblings import deliver_side_by_side
from agent_workflows._kernel.superstep import run_supersteps
from agent_workflows._kernel.timers import leftovers_of
from agent_workflows._kernel.topology import Node
from agent_workflows._sql import checkpoint_table
from agent_workflows._sql.connection import Connection
from agent_workflows.durable._errors import ReplacedError
from agent_workflows.durable._storage import inputs, requests, short_events
from agent_workflows.durable._storage.claims import Claim
from agent_workflows.durable._storage.deliveries import BROKEN, Delivery
from agent_workflows.durable._storage.events import append_events, batches_of
from agent_workflows.durable._storage.saved_outputs import NewCheckpoint
from agent_workflows.durable._storage.sealed import digest
from agent_workflows.durable._storage.sessions import Session, clear, time_of
from agent_workflows.durable._storage.summaries import summarise
from agent_workflows.durable._workers import attempts
from agent_workflows.durable._workers.journal import Change, Journal
from agent_workflows.durable._workers.loaded import LoadedSession


class Turn(NamedTuple):
    """`until`: begin no superstep after this monotonic time. `spreads`: leave siblings to be delivered elsewhere."""

    until: float = math.inf
    spreads: bool = False


class Stepper:
    def __init__(self, journal: Journal, loaded: LoadedSession, claim: Claim, turn: Turn) -> None:
        self._journal = journal
        self._loaded = loaded
        self._turn = turn
        self._instrument = loaded.runtime.instrument
        self._inputs = claim.inputs
        self._rows = claim.deliveries
        for row in self._rows.values():
            row.check()
        self._is_starting = False
        self._timed_out: list[RequestClosedEvent] = []
        self._to_spread: list[Node] = []
        # From when the open superstep's handlers have finished until it is stored.
        self._has_delivered = False
        self._lone: attempts.Finished | None = None

    async def advance(self) -> list[Node]:
        """Run supersteps until the session rests or the turn is over. Returns the deliveries left to be spread."""
        loaded, failure = self._loaded, None
        with nullcontext() if self._instrument is None else self._instrument.working():
            try:
                failure = await run_supersteps(self, loaded.runtime, loaded.snapshot)
            except Exception as error:
                if isinstance(error, ReplacedError) or not self._has_delivered:
                    raise
                if self._lone is None and isinstance(error, StateConflictError):
                    error.add_note("Their results are stored, so a retry fails again. Restore the session's head.")
                failure = WorkflowErrorEvent(error)
            if failure is not None:
                await self._fail(failure)
        return self._to_spread

    async def deliver_one(self, row: Delivery, failure: Exception | None) -> None:
        """One of the deliveries that `advance` left. With `failure`, store that in place of running it."""
        loaded, topology = self._loaded, self._loaded.runtime.topology
        if (arrivals := self.take_arrivals()) is not None:
            admit(topology, loaded.snapshot, arrivals)
        if loaded.spread is None:
            planned = plan(topology, loaded.snapshot)
            loaded.spread = planned, {digest(node.key): node for node in planned.deliveries}
        planned, nodes = loaded.spread
        if row.node not in nodes:
            raise ReplacedError
        outcome = Outcome(nodes[row.node])
        outcome.error = failure
        if failure is None:
            outcome = await attempts.run(self._journal, loaded, planned, outcome.node, row.attempt)
        await self._store_sibling(outcome, row)

    # The kernel's driver

    def take_arrivals(self) -> Arrivals | None:
        loaded, session = self._loaded, self._journal.session
        if loaded.has_admitted:
            return None
        loaded.has_admitted, self._is_starting = True, bool(session.starting or not loaded.snapshot.inbox)
        values = inputs.checked_values(session, self._inputs)
        return Arrivals([loaded.codec.load_input(value) for value in values], session.fires)

    async def admitted(self, arrivals: Arrivals, timed_out: list[RequestClosedEvent]) -> bool:
        self._timed_out = timed_out
        return True

    async def skip_step(self) -> bool:
        head, left = self._loaded.head, leftovers_of(self._loaded.snapshot)
        return await self._end_step([], lambda connection, session: self._settle(connection, session, head, left), None)

    async def deliver(self, planned: Plan) -> Sequence[Outcome] | None:
        journal, loaded, attempt = self._journal, self._loaded, self._journal.session.attempt
        if not attempt:
            self._announce(planned)
        if self._instrument is not None:
            self._instrument.begin(loaded.snapshot)
        finished = {node: row for node in planned.deliveries if (row := self._row(node)).finished} if self._rows else {}
        waiting = [node for node in planned.deliveries if node not in finished]
        # The bound of a map inside another is kept by running it in one process.
        if self._turn.spreads and waiting and len(planned.deliveries) > 1 and all(len(n.items) < 2 for n in waiting):
            await journal.write()
            self._to_spread = waiting
            return None
        outcomes = {node: self._load_outcome(node, row) for node, row in finished.items()}

        async def run_and_store(node: Node) -> None:
            outcomes[node] = await attempts.run(journal, loaded, planned, node, attempt)
            await self._store_sibling(outcomes[node], self._row(node))

        if len(planned.deliveries) == 1 and waiting:
            outcome = outcomes[waiting[0]] = await attempts.run(journal, loaded, planned, waiting[0], attempt)
            self._lone = attempts.finish(journal, outcome, self._row(outcome.node).shown)
        elif waiting:
            await deliver_side_by_side(waiting, run_and_store)
            await anyio.lowlevel.checkpoint_if_cancelled()
        self._has_delivered = True
        return [outcomes[node] for node in planned.deliveries]

    async def store(
        self,
        planned: Plan,
        outcomes: Sequence[Outcome],
        completed: SuperStepCompletedEvent,
        withdrawn: Sequence[RequestClosedEvent],
    ) -> bool:
        loaded, lone, codec, snapshot = self._loaded, self._lone, self._loaded.codec, self._loaded.snapshot
        parent, checkpoint_id, halted = loaded.head, loaded.new_checkpoint_id(), completed._ends_watch
        session_id = loaded.runtime.session_id
        timers_changed = TIMERS in [table for table, _ in snapshot.changed or ()]
        record = loaded.history.record(snapshot, parent)
        if loaded.forking:
            record, loaded.forking = loaded.history.whole_record(snapshot, parent), False
        at_rest = halted or not snapshot.inbox
        summary = summarise(
            codec, loaded.runtime, snapshot, loaded.history, at_rest=at_rest, timers_changed=timers_changed
        )
        if halted and summary.left == Leftovers():  # plain rest, so a watch that reads it late goes on to later input
            completed._ends_watch = False
        checkpoint, info = NewCheckpoint(checkpoint_id, loaded.history.trees), CheckpointInfo(session_id, checkpoint_id)
        events, last = lone.events if lone else [], [short_events.completed_tree(completed, info)]
        closings = [(event.request.request_id, codec.event_tree(event)) for event in withdrawn]
        asked = [each.shown.request_id for outcome in outcomes for each in outcome.requests if each.carrier is None]
        had_rows = bool(self._rows) or lone is None

        def commit(connection: Connection, session: Session) -> None:
            checkpoint_table.append(connection, session.key, checkpoint_id, record, parent)
            for table, request_id in planned.answered:
                if table == REQUESTS:
                    requests.forget(connection, session, request_id)
            summary.store(connection, session)
            if lone is not None:
                requests.ask(connection, session, lone.questions)
            elif len(asked) > 1:
                requests.put_in_order(connection, session, asked)
            if closings:  # only now is it known which of them were answered first
                closed = [tree for id, tree in closings if requests.close(connection, session, id, "withdrawn")]
                append_events(connection, session, batches_of(closed + last, checkpoint))
            if had_rows:
                clear(connection, session.key, "deliveries")
            session.graph = loaded.graph
            self._settle(connection, session, checkpoint_id, summary.left, halted)

        if closings:
            return await self._end_step(events, commit, None)
        questions = [each.value for each in lone.questions] if lone else []
        return await self._end_step(events + last, commit, checkpoint, questions)

    def _announce(self, planned: Plan) -> None:
        timed_out, self._timed_out = self._timed_out, []

        def begin(connection: Connection, session: Session) -> None:
            session.attempt, session.starting = 1, 0
            for event in timed_out:
                requests.close(connection, session, event.request.request_id, event.reason)

        tree_of, before = self._loaded.codec.event_tree, [WorkflowStartedEvent()] if self._is_starting else []
        started = short_events.started_tree(planned.started)
        self._journal.add([*map(tree_of, [*before, *timed_out]), started, *map(tree_of, planned.entries)], begin)

    def _settle(
        self, connection: Connection, session: Session, head: str | None, left: Leftovers, halted: bool = False
    ) -> None:
        now = time_of(connection, self._loaded.runtime.facilities.clock)
        inputs.delete_taken(connection, session)
        session.forget_open_step()
        session.end_step(head, left, halted)
        session.wake_if_due(now)
        session.fix_next_step(now)
        if session.status is not RUNNING:
            session.claimed = session.lease_until = 0

    async def _end_step(
        self, events: list[Tree], change: Change, checkpoint: NewCheckpoint | None, asked: Sequence[bytes] = ()
    ) -> bool:
        self._inputs = (await self._journal.write(events, change, checkpoint, asked)).inputs
        session = self._journal.session
        self._rows, self._lone, self._has_delivered = {}, None, False
        self._loaded.end_step(session.head)
        self._loaded.is_asleep = session.status is SLEEPING
        if session.status is not RUNNING or time.monotonic() >= self._turn.until:
            return False
        await anyio.lowlevel.checkpoint_if_cancelled()
        return True

    async def _fail(self, failure: WorkflowErrorEvent) -> None:
        self._loaded.is_unusable = True
        if self._lone is not None:
            outcome = self._lone.outcome
            outcome.error = outcome.error or failure.exception
            attempts.store(self._journal, self._loaded, outcome, self._row(outcome.node))
        if self._instrument is not None:
            self._instrument.fail(failure.exception)
        await fail(self._journal, failure)

    def _row(self, node: Node) -> Delivery:
        key = digest(node.key)
        return self._rows.get(key) or Delivery(key)

    def _load_outcome(self, node: Node, row: Delivery) -> Outcome:
        loaded = self._loaded
        if node in loaded.runtime.instances:
            loaded.runtime.instances[node].behind = True
        return loaded.codec.load_outcome(row.outcome or b"", node, row.state == BROKEN, loaded.snapshot)

    async def _store_sibling(self, outcome: Outcome, row: Delivery) -> None:
        attempts.store(self._journal, self._loaded, outcome, row)
        await self._journal.write()


async def fail(journal: Journal, event: WorkflowErrorEvent) -> None:
    error = event.exception
    try:
        tree = journal.codec.event_tree(event)
    except Exception:
        tree = journal.codec.event_tree(WorkflowErrorEvent(error))
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else [error] if error else []
    text = "; ".join(_headline(each) for each in members)[:2000]

    def change(connection: Connection, session: Session) -> None:
        session.fail()
        session.error = text
        session.dismiss_worker()

    await journal.write([tree], change)


def _headline(error: BaseException) -> str:
    return text_of(error) if isinstance(error, RemoteError) else f"{type(error).__name__}: {text_of(error)}"
