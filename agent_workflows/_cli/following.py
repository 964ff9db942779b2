"""Sees one session through to its next rest: works on it, shows it, and asks for its answers."""

import contextlib
import sys
import threading
from collections.abc import Awaitable, Callable, Iterator

import anyio
import attrs

from agent_workflows import (
    CheckpointCorruptError,
    ExternalRequest,
    ExternalResponse,
    InvalidResponseError,
    RequestAlreadyAnsweredError,
    RequestClosedError,
    RunEndedError,
    StaleCheckpointError,
    StreamingRun,
    WorkflowError,
)
from agent_workflows._cli import reports, terminal
from agent_workflows._cli.environment_choice import EnvironmentChoice
from agent_workflows._cli.exits import Exit, LostTrackError, UserError, exit_for, first_in
from agent_workflows._cli.loading import Loaded
from agent_workflows._cli.progress import Progress
from agent_workflows._cli.signals import until_signal
from agent_workflows._cli.values import Given, response_to
from agent_workflows._front_ends.actions import import_event_classes
from agent_workflows.durable import DurableExecutionEnvironment, SessionInfo, SessionStatus

Begin = Callable[[DurableExecutionEnvironment], Awaitable[StreamingRun]]

_PATIENCE = 3
_ENDINGS = {SessionStatus.IDLE: "has finished", SessionStatus.FAILED: "has failed"}


@attrs.frozen(kw_only=True)
class Follower:
    choice: EnvironmentChoice
    loaded: Loaded
    workflow_words: list[str]
    services: str | None
    detach: bool
    no_worker: bool
    no_prompt: bool
    quiet: bool
    as_json: bool

    @property
    def can_ask(self) -> bool:
        at_terminal = sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()
        return at_terminal and not (self.no_prompt or self.as_json)

    async def follow(self, session_id: str, begin: Begin, *, create: bool = False) -> int:
        """`begin` stores the command. No work is done before it has, so a refused command changes nothing."""
        if self.choice.is_in_memory and (self.detach or self.no_worker):
            raise UserError("No other process can work on a session in memory. Use sqlite:///runs.db.")
        if not self.detach:
            import_event_classes()
        progress = Progress(self.loaded.workflow.reflect_ports(), quiet=self.quiet, as_json=self.as_json)
        with terminal.prints_aside(self.as_json):
            services = None if self.detach or self.no_worker else self.services
            opening = self.choice.open(self.loaded, create=create, services=services)
            async with opening as environment, await begin(environment) as run:
                with _after_storing(session_id):
                    signals = [] if self.detach else await self._see_through(environment, run, progress)
                    await run.get_status()
                    session = await self.choice.session(environment, session_id)
                    requests = await reports.requests_json(environment, session, run.pending_requests)
        if self.as_json:
            terminal.print_json(reports.session_json(session) | {"requests": requests, "outputs": progress.outputs})
        else:
            self._print_ending(session, requests)
        return 128 + signals[0] if signals else Exit.OK if self.detach else exit_for(session.status)

    async def _see_through(
        self, environment: DurableExecutionEnvironment, run: StreamingRun, progress: Progress
    ) -> list[int]:
        async with until_signal() as signals, anyio.create_task_group() as group:
            if not self.no_worker:
                group.start_soon(environment.work_on, run.session_id)
            group.start_soon(self._explain_silence, environment, run.session_id, progress)
            while True:
                with progress.live():
                    async for event in run.watch_stream(block_on_pending_request=False):
                        progress.show(event)
                # Someone else may have answered, retried or restored since the watch ended.
                session = await self.choice.session(environment, run.session_id)
                if session.status is SessionStatus.RUNNING or run.pause_checkpoint not in (None, session.head):
                    continue
                if not (self.can_ask and run.pending_requests and await self._answer(environment, run)):
                    break
            group.cancel_scope.cancel()
        return signals

    async def _explain_silence(
        self, environment: DurableExecutionEnvironment, session_id: str, progress: Progress
    ) -> None:
        await anyio.sleep(_PATIENCE)
        session = await self.choice.session(environment, session_id)
        if session.status is SessionStatus.RUNNING and not (progress.has_news or self.quiet):
            terminal.say(
                "Waiting for a worker to report."
                if self.no_worker
                else "Another worker holds the session. If it has died, this one takes over when its lease runs out.",
                "dim",
            )

    async def _answer(self, environment: DurableExecutionEnvironment, run: StreamingRun) -> bool:
        """An answer counts only for the pause that was shown, however long the person thinks."""
        pause = run.pause_checkpoint
        response = await self.ask(environment, run.session_id, run.pending_requests[0])
        if response is None:
            return False
        try:
            await run.send_response(response, at=pause)
        except RequestClosedError as error:
            terminal.say(f"Your answer was not used. {error}", "yellow")
        except (StaleCheckpointError, RequestAlreadyAnsweredError, RunEndedError):
            terminal.say("The session moved on while you were asked, so your answer was not used.", "yellow")
        return True

    async def ask(
        self, environment: DurableExecutionEnvironment, session_id: str, request: ExternalRequest
    ) -> ExternalResponse | None:
        """None if the person leaves it for later."""
        session = await self.choice.session(environment, session_id)
        for each in await reports.requests_json(environment, session, [request]):
            reports.print_request(each, terminal.stderr)
        while True:
            terminal.stderr.print(terminal.styled(("Answer", "bold"), " (or Enter to leave it waiting): "), end="")
            typed = await _read_line()
            if not typed.endswith("\n"):
                terminal.say("")
            if not typed.strip():
                return None
            try:
                return response_to(request, Given(typed.rstrip("\r\n")))
            except (UserError, InvalidResponseError) as error:
                terminal.say(str(error), "red")

    def _print_ending(self, session: SessionInfo, requests: list[reports.Json]) -> None:
        if self.quiet and session.status is SessionStatus.IDLE:
            return
        ending = _ENDINGS.get(session.status, f"is {session.status.value}")
        terminal.say(f"Session {session.session_id} {ending}.", terminal.STATUS_STYLES.get(session.status.value, ""))
        for note in filter(None, [session.error, *session.explanation]):
            terminal.say(f"  {note}")
        if self.detach or not self.can_ask:
            for request in requests:
                reports.print_request(request, terminal.stderr)
        reports.print_next_step(self.choice, session, requests, self.workflow_words)


@contextlib.contextmanager
def _after_storing(session_id: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = first_in(error)
        if not isinstance(cause, WorkflowError) or isinstance(cause, CheckpointCorruptError):
            raise
        raise LostTrackError(
            f"{cause}\nThe command had been accepted by then. Look at session {session_id!r} before you repeat it."
        ) from error


async def _read_line() -> str:
    """A signal abandons the read. One of the loop's own threads, or a buffered stream, would then block the exit."""
    typed: list[bytes] = []

    def read() -> None:
        with contextlib.suppress(OSError), open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as stream:
            typed.append(stream.readline())

    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    while reader.is_alive():
        await anyio.sleep(0.02)
    return b"".join(typed).decode(sys.stdin.encoding, "surrogateescape")
