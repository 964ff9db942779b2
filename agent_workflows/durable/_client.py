"""A caller's side of one session: checks what is sent, stores it, and has the session woken."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING

from agent_workflows._checkpoints.history import History
from agent_workflows._checkpoints.registry import Registry
from agent_workflows._checkpoints.session_log import SessionLog
from agent_workflows._checkpoints.wire import to_msgpack
from agent_workflows._errors import CheckpointMismatchError, RunEndedError
from agent_workflows._graph.checkpoint_info import CheckpointInfo
from agent_workflows._graph.events import RequestInfoEvent, WorkflowEvent
from agent_workflows._graph.requests import ExternalRequest, ExternalResponse
from agent_workflows._graph.workflow import Workflow
from agent_workflows._kernel.admit import Input, check_responses
from agent_workflows._kernel.explain import explain
from agent_workflows._kernel.runtime import Runtime
from agent_workflows._kernel.snapshot import ANSWERS
from agent_workflows._sql.connection import Connection, Row
from agent_workflows.durable import _commands as commands
from agent_workflows.durable import _tables as tables
from agent_workflows.durable._catalog import graph_digest, name_of
from agent_workflows.durable._codec import Codec, dump_texts
from agent_workflows.durable._commands import Address, Answer, Receipt
from agent_workflows.durable._tables import Session

if TYPE_CHECKING:
    from agent_workflows.durable._deployment import Deployment


class Client:
    def __init__(self, deployment: "Deployment", workflow: Workflow, runtime: Runtime) -> None:
        self.deployment = deployment
        self.runtime = runtime
        self.address = Address(runtime.owner, runtime.session_id)
        self.log = SessionLog(deployment.store, runtime.owner, runtime.session_id)
        self.codec = Codec(workflow._derive(Registry), deployment.errors)
        self._workflow = workflow
        self._name, self._graph = name_of(workflow), workflow._derive(graph_digest)

    async def check_graph(self, session: Session) -> None:
        """Raises `CheckpointMismatchError` unless this workflow can go on with the session."""
        if session.workflow_name != self._name:
            raise CheckpointMismatchError(
                f"Session {session.session_id!r} belongs to workflow {session.workflow_name!r}, not {self._name!r}."
            )
        if session.graph != self._graph and session.head is not None:
            self._history().check_graph(await self.log.read(CheckpointInfo(session.session_id, session.head)))

    async def start(
        self,
        messages: Sequence[object],
        events: Sequence[WorkflowEvent] = (),
        if_last: int | None = None,
        only_over: tuple[str, ...] | None = None,
    ) -> Receipt:
        with nullcontext() if self.runtime.tracing is None else self.runtime.tracing.opening():
            inputs, batch = [self._dump(Input(message)) for message in messages], self.codec.batch(events)
            return await self._do(
                lambda c: commands.start(c, self.address, self._name, self._graph, inputs, batch, if_last, only_over)
            )

    async def send(
        self,
        messages: Sequence[object],
        responses: Sequence[ExternalResponse],
        at: CheckpointInfo | None,
        events: Sequence[WorkflowEvent] = (),
        if_last: int | None = None,
    ) -> Receipt:
        """Answers are judged outside any transaction, and recorded only if their requests are still unanswered."""
        inputs, batch = [self._dump(Input(message)) for message in messages], self.codec.batch(events)
        ids = {each.request_id for each in responses if isinstance(each, ExternalResponse)}
        while True:
            session, rows = await self.deployment.database.read(lambda connection: self._requests(connection, ids))
            commands.check_last(session, if_last)
            if session.status in tables.ENDED:
                raise RunEndedError(
                    f"Session {session.session_id!r} is {session.status}, and takes no input. "
                    "Restore it, or if it has failed, retry it."
                )
            answers = self._judge(session, rows, responses, at)
            if not answers and not inputs:
                return Receipt(session, _answered_after(session, rows, self.codec, at))
            try:
                return await self._record(session, at is not None, answers, inputs, batch, if_last)
            except commands.OvertakenError:
                continue

    async def restore(self, checkpoint: CheckpointInfo) -> Receipt:
        stored, history = await self.log.read(checkpoint), self._history()
        history.check_graph(stored)
        snapshot = history.load(stored)
        answered = [
            (request_id, self.codec.dump_input(Input(data, request_id, at)))
            for request_id, answers in snapshot.table(ANSWERS).items()
            for data, at in answers
        ]
        requests = snapshot.pending_requests()
        pending = [(request.request_id, self.codec.dump(request, "a request")) for request in requests]
        batch = self.codec.batch([RequestInfoEvent(request) for request in requests])
        notes, id, busy = dump_texts(explain(self.runtime, snapshot)), checkpoint.checkpoint_id, bool(snapshot.inbox)
        return await self._do(
            lambda c: commands.restore(
                c, self.address, id, self._name, self._graph, busy, answered, pending, notes, batch
            )
        )

    async def go_on(self) -> Receipt:
        return await self._do(lambda connection: commands.go_on(connection, self.address))

    async def cancel(
        self, events: Sequence[WorkflowEvent] = (), if_last: int | None = None, at: CheckpointInfo | None = None
    ) -> Receipt:
        batch = self.codec.batch(events)
        return await self._do(lambda connection: commands.cancel(connection, self.address, batch, if_last, at))

    async def _record(
        self,
        checked: Session,
        pinned: bool,
        answers: list[Answer],
        inputs: list[bytes],
        batch: list[tables.EventBatch],
        if_last: int | None,
    ) -> Receipt:
        return await self._do(
            lambda c: commands.send(c, self.address, checked, pinned, answers, inputs, batch, if_last)
        )

    async def _do(self, command: Callable[[Connection], Receipt]) -> Receipt:
        return await self.deployment.command(command)

    def _dump(self, input: Input) -> bytes:
        tracing = self.runtime.tracing
        return self.codec.dump_input(input if tracing is None else tracing.stamp(input))

    def _history(self) -> History:
        return History(self._workflow, self.address.owner, self.address.session_id, to_msgpack)

    def _requests(self, connection: Connection, ids: set[str]) -> tuple[Session, dict[str, list[Row]]]:
        sql = """SELECT number, question, answer, answered_after FROM agent_workflows_requests
            WHERE session = ? AND request = ? ORDER BY number"""
        session = self.address.read(connection)
        return session, {id: connection.execute(sql, (session.key, tables.digest(str(id)))) for id in ids}

    def _judge(
        self,
        session: Session,
        rows: dict[str, list[Row]],
        responses: Sequence[ExternalResponse],
        at: CheckpointInfo | None,
    ) -> list[Answer]:
        open_rows = {id: asked[-1] for id, asked in rows.items() if asked and asked[-1][2] is None}
        pending: dict[str, ExternalRequest] = {
            id: self.codec.load(row[1], "A request") for id, row in open_rows.items()
        }

        def earlier(request_id: str) -> list[Input]:
            return [self.codec.load_input(answer) for _, _, answer, _ in rows[request_id] if answer is not None]

        return [
            Answer(tables.digest(id), open_rows[id][0], self._dump(answer))
            for answer in check_responses(responses, pending, earlier, session.pause, at)
            if (id := answer.request_id)
        ]


def _answered_after(session: Session, rows: dict[str, list[Row]], codec: Codec, at: CheckpointInfo | None) -> int:
    """Where the answers that were just repeated took effect."""
    answered = [row for asked in rows.values() for row in asked if row[2] is not None]
    meant = [row for row in answered if at is not None and codec.load_input(row[2]).at == at.checkpoint_id]
    return max((row[3] for row in meant or answered), default=session.last_event)
