"""Drives the kernel over a claimed session, storing as it goes.

A lone delivery is stored with its checkpoint, in one transaction. Siblings are stored one by one as they finish, so
that a takeover or a retry runs only those that had not.
"""

import math
from contextlib import nullcontext
from typing import NamedTuple

import anyio
import anyio.lowlevel

from agent_workflows._errors import RemoteError, StateConflictError
from agent_workflows._graph.checkpoint_info import CheckpointInfo
from agent_workflows._graph.events import WorkflowErrorEvent, WorkflowStartedEvent
from agent_workflows._kernel.admit import admit
from agent_workflows._kernel.commit import commit, failure_of
from agent_workflows._kernel.explain import explain
from agent_workflows._kernel.outcome import Outcome
from agent_workflows._kernel.plan import Plan, plan
from agent_workflows._kernel.snapshot import REQUESTS
from agent_workflows._kernel.topology import Node
from agent_workflows._sql import checkpoint_table
from agent_workflows._sql.connection import Connection, encode_text
from agent_workflows.durable import _deliveries as deliveries
from agent_workflows.durable import _tables as tables
from agent_workflows.durable._claims import Claim
from agent_workflows.durable._codec import describe, dump_texts
from agent_workflows.durable._commands import Address
from agent_workflows.durable._errors import ReplacedError
from agent_workflows.durable._journal import Journal, Written
from agent_workflows.durable._tables import Delivery, Session
from agent_workflows.durable._warm import Warm


class Placement(NamedTuple):
    """`until`: begin no superstep after this time. `spread`: leave siblings to be delivered elsewhere."""

    until: float = math.inf
    spread: bool = False


class Stepper:
    def __init__(self, journal: Journal, warm: Warm, claim: Claim) -> None:
        self._journal = journal
        self._warm = warm
        self._tracing = warm.runtime.tracing
        self._inputs = claim.inputs
        self._rows = claim.deliveries
        self._taken = claim.session.taken
        self._store_key = Address(claim.session.owner_name, claim.session.session_id).store_key

    async def advance(self, placement: Placement) -> list[bytes]:
        """Run supersteps until the session rests or time is up. Returns the deliveries left to be spread, if any."""
        with nullcontext() if self._tracing is None else self._tracing.working():
            return await self._advance(placement)

    async def _advance(self, placement: Placement) -> list[bytes]:
        journal = self._journal
        while True:
            planned = self._open()
            if planned is None:
                written = await journal.write(change=self._settle)
            else:
                if self._tracing is not None:
                    self._tracing.begin(self._warm.snapshot)
                waiting = [node for node in planned.deliveries if not self._row(node).finished]
                if placement.spread and waiting and len(planned.deliveries) > 1:
                    await journal.write()
                    return [tables.digest(node.key) for node in waiting]
                written = await self._step(planned, waiting)
            self._inputs, self._rows = written.inputs, {}
            if written.session.status != tables.RUNNING or anyio.current_time() >= placement.until:
                return []
            await anyio.lowlevel.checkpoint_if_cancelled()

    async def deliver_one(self, row: Delivery, failure: Exception | None) -> None:
        """One of the deliveries that `advance` left. With `failure`, store that in place of running it."""
        planned = self._open()
        node = (
            next((node for node in planned.deliveries if tables.digest(node.key) == row.node), None)
            if planned
            else None
        )
        if planned is None or node is None:
            raise ReplacedError
        outcome = Outcome(node)
        outcome.error = failure
        if failure is None:
            outcome = await deliveries.run(self._journal, self._warm, planned, node, row.attempt)
        await self._store(outcome, row)

    def _row(self, node: Node) -> Delivery:
        key = tables.digest(node.key)
        return self._rows.get(key) or Delivery(key)

    def _open(self) -> Plan | None:
        """None if there turns out to be nothing to deliver."""
        warm, session = self._warm, self._journal.session
        self._taken = taken = self._inputs[-1][0] if self._inputs else session.taken
        if warm.plan is None:
            starting = session.starting or not warm.snapshot.inbox
            admit(warm.runtime.topology, warm.snapshot, [warm.codec.load_input(value) for _, value in self._inputs])
            if not warm.snapshot.inbox:
                return None
            warm.plan = plan(warm.runtime.topology, warm.snapshot)
            if not session.attempt:

                def begin(connection: Connection, session: Session) -> None:
                    session.attempt, session.taken, session.starting = 1, taken, 0

                events = [WorkflowStartedEvent(), *warm.plan.events] if starting else warm.plan.events
                self._journal.add([warm.codec.event_tree(event) for event in events], begin)
        return warm.plan

    async def _step(self, planned: Plan, waiting: list[Node]) -> Written:
        journal, warm, attempt = self._journal, self._warm, self._journal.session.attempt
        outcomes = {node: self._load(node) for node in planned.deliveries if self._row(node).finished}
        lone = None
        if len(planned.deliveries) == 1 and waiting:
            lone = outcomes[waiting[0]] = await deliveries.run(journal, warm, planned, waiting[0], attempt)
        elif waiting:

            async def run_and_store(node: Node) -> None:
                outcomes[node] = await deliveries.run(journal, warm, planned, node, attempt)
                await self._store(outcomes[node], self._row(node))

            async with anyio.create_task_group() as group:
                for node in waiting:
                    group.start_soon(run_and_store, node)
            await anyio.lowlevel.checkpoint_if_cancelled()
        ordered = [outcomes[node] for node in planned.deliveries]
        finished = None if lone is None else deliveries.finish(journal, lone, self._row(lone.node).shown)
        failure = failure_of(ordered)
        if failure is None:
            try:
                return await self._commit(planned, ordered, finished)
            except ReplacedError:
                raise
            except Exception as error:
                if lone is None and isinstance(error, StateConflictError):
                    error.add_note("Their results are stored, so a retry fails again. Restore the session's head.")
                failure = WorkflowErrorEvent(error)
        warm.spoilt = True
        if lone is not None:
            lone.error = lone.error or failure.exception
            deliveries.store(journal, warm, lone, self._row(lone.node))
        if self._tracing is not None:
            self._tracing.fail(failure.exception)
        return await fail(journal, failure)

    def _load(self, node: Node) -> Outcome:
        row, warm = self._row(node), self._warm
        if node in warm.runtime.instances:
            warm.runtime.instances[node].behind = True
        return warm.codec.load_outcome(row.outcome or b"", node, row.state == tables.BROKEN, warm.snapshot)

    async def _store(self, outcome: Outcome, row: Delivery) -> None:
        deliveries.store(self._journal, self._warm, outcome, row)
        await self._journal.write()

    async def _commit(self, planned: Plan, outcomes: list[Outcome], lone: deliveries.Finished | None) -> Written:
        warm, had_rows = self._warm, bool(self._rows) or lone is None
        parent, checkpoint_id = warm.head, checkpoint_table.new_checkpoint_id()
        completed = commit(warm.runtime.topology, warm.snapshot, planned, outcomes)
        record = warm.history.record(warm.snapshot, parent)
        if warm.forking:
            record, warm.forking = warm.history.whole_record(warm.snapshot, parent), False
        completed.completion_info.checkpoint = CheckpointInfo(warm.runtime.session_id, checkpoint_id)
        events = [*(lone.events if lone else ()), warm.codec.event_tree(completed)]
        halted = any(outcome.halted for outcome in outcomes)
        notes = None if warm.snapshot.inbox and not halted else dump_texts(explain(warm.runtime, warm.snapshot))
        withdrawn = [tables.digest(request_id) for table, request_id in planned.answered if table == REQUESTS]
        asked = [request.request_id for each in outcomes for carrier, request, _ in each.requests if carrier is None]

        def change(connection: Connection, session: Session) -> None:
            checkpoint_table.insert(connection, self._store_key, checkpoint_id, record, parent)
            for request in withdrawn:
                sql = "DELETE FROM agent_workflows_requests WHERE session = ? AND request = ? AND answer IS NULL"
                connection.execute(sql, (session.key, request))
                session.requests_version += 1
            if lone is not None:
                lone.ask(connection, session)
            elif len(asked) > 1:
                tables.put_requests_in_order(connection, session, asked)
            if had_rows:
                tables.clear(connection, session.key, "deliveries")
            session.head, session.graph, session.notes = checkpoint_id, warm.graph, notes
            self._settle(connection, session, halted)

        written = await self._journal.write(events, change, checkpoint_id)
        warm.head, warm.plan, warm.lent = checkpoint_id, None, {None}
        return written

    def _settle(self, connection: Connection, session: Session, halted: bool = False) -> None:
        snapshot = self._warm.snapshot
        if self._inputs:
            sql = "DELETE FROM agent_workflows_inputs WHERE session = ? AND position <= ?"
            connection.execute(sql, (session.key, self._taken))
        session.taken, session.attempt, session.crashes = self._taken, 0, 0
        if snapshot.inbox or session.last_input > session.taken:
            session.status = tables.HALTED if halted else tables.RUNNING
        else:
            session.status = tables.PAUSED if REQUESTS in snapshot.tables else tables.IDLE
        if session.status != tables.RUNNING:
            session.claimed = session.lease_until = 0


async def fail(journal: Journal, event: WorkflowErrorEvent) -> Written:
    error = event.exception
    try:
        tree = journal.codec.event_tree(event)
    except Exception:
        tree = journal.codec.event_tree(WorkflowErrorEvent(error))
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else [error] if error else []
    text = "; ".join(_headline(each) for each in members)[:2000]

    def change(connection: Connection, session: Session) -> None:
        session.status, session.error = tables.FAILED, encode_text(text)
        session.dismiss_worker()

    return await journal.write([tree], change)


def _headline(error: BaseException) -> str:
    return describe(error) if isinstance(error, RemoteError) else f"{type(error).__name__}: {describe(error)}"
