"""A caller's side of one session: checks what is sent, stores it, and has the session woken."""

import functools
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple

from agent_workflows._checkpoints.history import History
from agent_workflows._checkpoints.registry import Registry
from agent_workflows._checkpoints.session_log import SessionLog
from agent_workflows._checkpoints.signature import version_mismatch
from agent_workflows._checkpoints.wire import to_msgpack
from agent_workflows._errors import CheckpointMismatchError
from agent_workflows._graph.checkpoint_info import CheckpointInfo
from agent_workflows._graph.events import RequestInfoEvent, WorkflowEvent
from agent_workflows._graph.requests import ExternalRequest, ExternalResponse
from agent_workflows._graph.workflow import Workflow
from agent_workflows._kernel.admit import Input
from agent_workflows._kernel.answers import RequestRecord, judge_responses
from agent_workflows._kernel.lifecycle import IDLE, WAITING, SessionStatus
from agent_workflows._kernel.rows import GivenAnswer
from agent_workflows._kernel.runtime import Runtime
from agent_workflows._migration.revision import rename_ports, revise
from agent_workflows._sql.connection import Connection
from agent_workflows.durable._catalog import GraphDigests, check_unbegun, name_of
from agent_workflows.durable._revising import new_head
from agent_workflows.durable._storage import commands
from agent_workflows.durable._storage.codec import Codec
from agent_workflows.durable._storage.commands import Answer, Code, Receipt, Submission
from agent_workflows.durable._storage.requests import RequestRow, rows_of
from agent_workflows.durable._storage.revisions import Revised
from agent_workflows.durable._storage.sealed import unseal
from agent_workflows.durable._storage.sessions import Address, Session
from agent_workflows.durable._storage.summaries import RequestsOfSnapshot, summarise

if TYPE_CHECKING:
    from agent_workflows.durable._deployment import Deployment


class Extras(NamedTuple):
    """What only `submit` and `cancel` add to a command."""

    events: Sequence[WorkflowEvent] = ()
    if_last: int | None = None
    state: Mapping[str, Mapping[str, Any]] | None = None


_NO_EXTRAS = Extras()


class Client:
    def __init__(self, deployment: "Deployment", workflow: Workflow, runtime: Runtime) -> None:
        self.deployment = deployment
        self.runtime = runtime
        self.address = Address(runtime.owner, runtime.session_id)
        self.log = SessionLog(deployment.store, runtime.owner, runtime.session_id)
        self.codec = Codec(workflow._derive(Registry), deployment.errors)
        self.workflow = workflow
        self._digests = workflow._derive(GraphDigests)
        self._clock = deployment.facilities.clock
        self._decoded: dict[bytes, ExternalRequest] = {}

    async def check_graph(self, session: Session) -> None:
        """Raises `CheckpointMismatchError` unless this workflow can go on with the session."""
        workflow, name = self.workflow, name_of(self.workflow)
        if session.workflow != name:
            raise CheckpointMismatchError(
                f"Session {session.id!r} belongs to workflow {session.workflow!r}, not {name!r}."
            )
        if session.workflow_version != workflow.version:
            if not workflow._takes_over(session.workflow_version):
                raise version_mismatch(f"Session {session.id!r}", session.workflow_version, workflow.version)
        elif session.head is None:
            check_unbegun(session, workflow)
        elif session.graph != self._digests.whole or self._may_have_other_classes(session):
            stored, history = await self.log.read(CheckpointInfo(session.id, session.head)), self._history()
            history.check_graph(stored)
            history.load(stored)

    def _may_have_other_classes(self, session: Session) -> bool:
        """Input would then fail a session that could have waited for code which can load it."""
        if session.classes is None:
            return session.status in (*WAITING, IDLE)
        registry, saved = self.workflow._derive(Registry), unseal(session.classes, "A session's list of classes")
        try:
            return any(registry.find(name).schema != fields for name, fields in saved.items())
        except CheckpointMismatchError:
            return True

    async def start(
        self, messages: Sequence[object], extras: Extras = _NO_EXTRAS, only_over: Sequence[SessionStatus] | None = None
    ) -> Receipt:
        with nullcontext() if self.runtime.instrument is None else self.runtime.instrument.opening():
            code, submission = self._code(self._digests.shape), self._submission(messages, extras)
            return await self.deployment.command(lambda c: commands.start(c, self.address, code, submission, only_over))

    async def send(
        self,
        messages: Sequence[object],
        responses: Sequence[ExternalResponse],
        at: CheckpointInfo | None,
        extras: Extras = _NO_EXTRAS,
    ) -> Receipt:
        """Answers are judged outside any transaction, and recorded only if nothing that mattered has changed."""
        submission = self._submission(messages, extras._replace(state=None) if responses else extras)
        ids = {str(each.request_id) for each in responses if isinstance(each, ExternalResponse)}

        def read(connection: Connection) -> tuple[Session, dict[str, list[RequestRow]], int]:
            session = self.address.read(connection)
            rows = {id: rows_of(connection, session, id) for id in ids}
            has_deadline = any(row.expires is not None for each in rows.values() for row in each)
            return session, rows, commands.deadline_time(connection, session, self._clock) if has_deadline else 0

        while True:
            session, rows, now = await self.deployment.database.read(read)
            commands.check_last(session, extras.if_last)
            if session.workflow_version > self.workflow.version:
                await self.check_graph(session)
            questions = [each[-1].question or b"" for each in rows.values() if each and each[-1].is_open]
            pending = {each.request_id: each for each in await self._decode_requests(session, questions)}
            look_up = functools.partial(self._record, rows, pending)
            new = judge_responses(self.runtime, session, responses, at, look_up, now)
            if not new and not messages:
                return Receipt(session, self._answered_after(session, rows, at))
            if not new and responses:
                submission = self._submission(messages, extras)
            answers = [
                Answer(id, rows[id][-1], self._dump(answer, None if index else extras.state))
                for index, answer in enumerate(new)
                if (id := answer.request_id)
            ]
            send = functools.partial(
                commands.send, address=self.address, judged=session, at=at, answers=answers, submission=submission
            )
            try:
                return await self.deployment.command(send)
            except commands.OvertakenError:
                continue

    async def restore(
        self,
        checkpoint: CheckpointInfo,
        messages: Sequence[object] = (),
        extras: Extras = _NO_EXTRAS,
        *,
        may_interrupt: bool = True,
    ) -> Receipt:
        stored, history = await self.log.read(checkpoint), self._history()
        if stored.version == self.workflow.version:
            history.check_graph(stored)
            snapshot, migration = history.load(stored), None
            summary = summarise(self.codec, self.runtime, snapshot, history)
        else:
            revision = await revise(self.runtime, stored)
            snapshot, head = revision.snapshot, new_head(self.runtime, self.codec, revision, checkpoint.checkpoint_id)
            summary, migration = head.summary, Revised(self.workflow.version, self._digests.whole, head)
        asked = RequestsOfSnapshot.of(self.codec, snapshot)
        events = [*extras.events, *map(RequestInfoEvent, snapshot.pending_requests())]
        submission, code = self._submission(messages, extras._replace(events=events)), self._code(self._digests.whole)
        return await self.deployment.command(
            lambda c: commands.restore(
                c, self.address, checkpoint.checkpoint_id, code, summary, asked, submission, migration, may_interrupt
            )
        )

    async def load_requests(self, session: Session, questions: Sequence[bytes]) -> list[ExternalRequest]:
        """All that are open. A map may have thousands, so those of the last call are not decoded again."""
        if session.workflow_version < self.workflow.version:
            return await self._decode_requests(session, questions)
        self._decoded = {each: self._decoded.get(each) or self.codec.load(each, "A request") for each in questions}
        return list(self._decoded.values())

    async def _decode_requests(self, session: Session, questions: Sequence[bytes]) -> list[ExternalRequest]:
        """Those of a session that has yet to migrate are shown with the ports that they will have."""
        loaded: list[ExternalRequest] = [self.codec.load(question, "A request") for question in questions]
        if loaded and session.head is not None and session.workflow_version < self.workflow.version:
            await rename_ports(self.runtime, await self.log.read(CheckpointInfo(session.id, session.head)), loaded)
        return loaded

    async def go_on(self) -> Receipt:
        return await self.deployment.command(lambda connection: commands.go_on(connection, self.address, self._clock))

    async def cancel(self) -> Receipt:
        return await self.deployment.command(lambda c: commands.cancel(c, self.address, None, Submission(self._clock)))

    def _code(self, graph: bytes) -> Code:
        return Code(name_of(self.workflow), self.workflow.version, graph)

    def _submission(self, messages: Sequence[object], extras: Extras) -> Submission:
        inputs = [self._dump(Input(message), None if index else extras.state) for index, message in enumerate(messages)]
        return Submission(self._clock, inputs, self.codec.batch(extras.events), extras.if_last)

    def _dump(self, input: Input, state: Mapping[str, Mapping[str, Any]] | None) -> bytes:
        return self.codec.dump_input(input._replace(state=state).stamped(self.runtime.instrument))

    def _history(self) -> History:
        return History(self.workflow, self.address.owner, self.address.session_id, to_msgpack)

    def _record(
        self, rows: dict[str, list[RequestRow]], pending: dict[str, ExternalRequest], request_id: str
    ) -> RequestRecord:
        asked = rows[str(request_id)]
        given = [self.codec.load_input(row.answer) for row in asked if row.answer is not None]
        answers = [GivenAnswer(each.data, each.at) for each in given]
        if not asked or not asked[-1].is_open:
            return RequestRecord(None, 0, asked[-1].closed if asked else None, answers)
        return RequestRecord(pending.get(str(request_id)), asked[-1].number, None, answers)

    def _answered_after(self, session: Session, rows: dict[str, list[RequestRow]], at: CheckpointInfo | None) -> int:
        """Where the answers that were just repeated took effect."""
        answered = [(row.answer, row.answered_after or 0) for asked in rows.values() for row in asked if row.answer]
        meant = [each for each in answered if at is not None and self.codec.load_input(each[0]).at == at.checkpoint_id]
        return max((after for _, after in meant or answered), default=session.last_event)
