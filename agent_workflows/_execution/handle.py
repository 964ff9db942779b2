"""What `Run` and `StreamingRun` need from an environment."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from agent_workflows._checkpoints.session_log import SessionLog
from agent_workflows._errors import CheckpointingDisabledError, RunEndedError
from agent_workflows._execution.event_queue import EventQueue
from agent_workflows._graph.checkpoint_info import CheckpointInfo
from agent_workflows._graph.notices import PendingTimer
from agent_workflows._graph.requests import ExternalRequest, ExternalResponse
from agent_workflows._kernel.lifecycle import RunStatus
from agent_workflows._kernel.runtime import Runtime


class RunHandle(ABC):
    def __init__(self, runtime: Runtime, log: SessionLog | None) -> None:
        self.runtime = runtime
        self.log = log
        self.events = EventQueue()
        self.checkpoints: list[CheckpointInfo] = []
        self.closed = False
        # What the run failed with, until it is restored.
        self.failure: BaseException | None = None
        # True from when the task for `serve` is started until `interrupt`.
        self.serving = False

    def check_open(self) -> None:
        if self.closed:
            raise RunEndedError(
                f"The run of session {self.runtime.session_id!r} is closed. Attach or resume a new one."
            ) from self.failure

    def require_log(self) -> SessionLog:
        if self.log is None:
            raise no_checkpointing()
        return self.log

    def note_checkpoint(self, checkpoint: CheckpointInfo) -> None:
        # Reading the index may have found it first.
        if not self.checkpoints or self.checkpoints[-1].checkpoint_id != checkpoint.checkpoint_id:
            self.checkpoints.append(checkpoint)

    async def read_index(self) -> list[CheckpointInfo]:
        """Refresh `checkpoints`, keeping any that were committed while the store was being read."""
        known = len(self.checkpoints)
        index = await self.require_log().index()
        added = self.checkpoints[known:]
        self.checkpoints = list(dict.fromkeys(index + added) if added else index)
        return index

    @abstractmethod
    async def serve(self) -> None:
        """Fill `events`, for as long as `serving` holds."""

    @abstractmethod
    def interrupt(self) -> None:
        """Clear `serving`, and make `serve` return once it has finished any save."""

    @abstractmethod
    async def begin_watch(self) -> None: ...

    @abstractmethod
    def watch_is_over(self, block: bool) -> bool:
        """Asked when no event is unread. If not, `events.news` is notified when that may have changed."""

    @abstractmethod
    async def status(self) -> RunStatus: ...

    @abstractmethod
    def pending_requests(self) -> list[ExternalRequest]: ...

    @abstractmethod
    def pending_timers(self) -> list[PendingTimer]: ...

    @abstractmethod
    def pause_checkpoint(self) -> CheckpointInfo | None: ...

    @abstractmethod
    def explain(self) -> list[str]: ...

    @abstractmethod
    async def send(
        self, messages: Sequence[object], responses: Sequence[ExternalResponse], at: CheckpointInfo | None
    ) -> int | None:
        """Record all for one superstep, or none. Raises `RunEndedError` if the run takes no input."""

    @abstractmethod
    async def restore(self, checkpoint: CheckpointInfo) -> None: ...

    @abstractmethod
    async def cancel(self) -> None: ...

    @abstractmethod
    async def close(self) -> None: ...


def no_checkpointing() -> CheckpointingDisabledError:
    return CheckpointingDisabledError(
        "This environment has no checkpoint manager. Use environment.with_checkpointing(CheckpointManager...)."
    )
