"""A session's life: its status, and what each command does to it. No I/O, and no other code decides any of this.

A driver keeps one `SessionState`, in memory or in a row. It tells the state what the snapshot has left, applies a
command, stores the result, and works while the status is RUNNING.

                NEW      RUNNING  PAUSED   SLEEPING IDLE     HALTED   FAILED   CANCELLED
    START       NEW      busy     busy     busy     NEW      busy     NEW      NEW
    SEND        RUNNING  RUNNING  RUNNING  RUNNING  RUNNING  .        ended    ended
    FALL_DUE    .        .        RUNNING  RUNNING  .        .        .        .
    END_STEP    .        as left  .        .        .        .        .        .
    HALT        .        held     .        .        .        .        .        .
    GO_ON       .        .        .        .        .        as left  .        .
    FAIL        FAILED   FAILED   FAILED   FAILED   FAILED   FAILED   .        .
    RETRY       unfit    unfit    unfit    unfit    unfit    unfit    RUNNING  unfit
    RESTORE     as left  as left  as left  as left  as left  as left  as left  as left
    EDIT        unfit    busy     as left  as left  as left  held     .        ended
    CANCEL      CANCELLED, whatever it was

`.` changes nothing. `busy`, `ended` and `unfit` are refusals. `as left` is the first of these that applies: RUNNING
with messages or input, PAUSED with requests, SLEEPING with timers, IDLE. `held` is HALTED if anything is left that
would move the session without a caller, and otherwise `as left`.
"""

import enum
from collections.abc import Mapping
from typing import NamedTuple

import attrs

from agent_workflows._errors import RunEndedError, RunStateError, SessionBusyError


class SessionStatus(enum.Enum):
    """Where a session stands."""

    NEW = "new"
    """It has had no input."""
    RUNNING = "running"
    """It has work, whether or not a worker is on it."""
    PAUSED = "paused"
    """It waits for answers."""
    SLEEPING = "sleeping"
    """Only timers are left."""
    IDLE = "idle"
    """It has finished, and takes more input."""
    HALTED = "halted"
    """A handler asked it to stop with work left. The next watch goes on."""
    FAILED = "failed"
    CANCELLED = "cancelled"

    __hash__ = object.__hash__  # an enum's own is written in Python, and each command looks its status up


class RunStatus(enum.Enum):
    """Where a run stands."""

    NOT_STARTED = "not_started"
    IDLE = "idle"
    """It has finished or halted, and takes more input."""
    PENDING_REQUESTS = "pending_requests"
    ENDED = "ended"
    """It has failed, was cancelled, or is closed."""
    RUNNING = "running"
    SLEEPING = "sleeping"
    """Only timers are left."""


Command = enum.IntEnum("Command", "START SEND FALL_DUE END_STEP HALT GO_ON FAIL RETRY RESTORE EDIT CANCEL")
_Verdict = enum.IntEnum("_Verdict", "AS_LEFT HELD BUSY ENDED UNFIT")

NEW, RUNNING, PAUSED, SLEEPING, IDLE, HALTED, FAILED, CANCELLED = SessionStatus
_AS_LEFT, _HELD, _BUSY, _ENDED, _UNFIT = _Verdict

ENDED = (FAILED, CANCELLED)
WAITING = (PAUSED, SLEEPING)

_Row = dict[SessionStatus, SessionStatus | _Verdict]


def _each(verdict: SessionStatus | _Verdict, *statuses: SessionStatus) -> _Row:
    return dict.fromkeys(statuses or SessionStatus, verdict)


_TRANSITIONS: dict[Command, _Row] = {
    Command.START: _each(_BUSY) | _each(NEW, NEW, IDLE, *ENDED),
    Command.SEND: _each(RUNNING, NEW, IDLE, *WAITING) | _each(_ENDED, *ENDED),
    Command.FALL_DUE: _each(RUNNING, *WAITING),
    Command.END_STEP: {RUNNING: _AS_LEFT},
    Command.HALT: {RUNNING: _HELD},
    Command.GO_ON: {HALTED: _AS_LEFT},
    Command.FAIL: _each(FAILED) | {CANCELLED: CANCELLED},
    Command.RETRY: _each(_UNFIT) | {FAILED: RUNNING},
    Command.RESTORE: _each(_AS_LEFT),
    Command.EDIT: _each(_AS_LEFT, IDLE, *WAITING) | {NEW: _UNFIT, RUNNING: _BUSY, HALTED: _HELD, CANCELLED: _ENDED},
    Command.CANCEL: _each(CANCELLED),
}
_ADVICE = {
    Command.START: "Attach to it, cancel it, or choose another id.",
    Command.SEND: "It takes no input until it is restored, or if it has failed, retried.",
    Command.RETRY: "Only a failed one can be retried.",
    Command.EDIT: "Only one that has a checkpoint, and is neither running nor cancelled, can be edited.",
}
_REFUSALS = {_BUSY: SessionBusyError, _ENDED: RunEndedError, _UNFIT: RunStateError}
_RUN_STATUSES = {
    NEW: RunStatus.NOT_STARTED,
    RUNNING: RunStatus.RUNNING,
    PAUSED: RunStatus.PENDING_REQUESTS,
    SLEEPING: RunStatus.SLEEPING,
    IDLE: RunStatus.IDLE,
    FAILED: RunStatus.ENDED,
    CANCELLED: RunStatus.ENDED,
}

MAX_EARLIER_PAUSES = 1000


class Leftovers(NamedTuple):
    """What a snapshot has left to do."""

    has_messages: bool = False
    open_requests: int = 0
    # The earliest timer or deadline.
    wakes_at: int | None = None


@attrs.define
class SessionState:
    status: SessionStatus = NEW
    # The id of the checkpoint that the session goes on from.
    head: str | None = None
    has_messages: bool = False
    open_requests: int = 0
    wakes_at: int | None = None
    # When the oldest input came that no superstep has taken.
    input_since: int | None = None
    # Whether the open superstep has failed before.
    retrying: bool = False
    # Pauses that only timers and plain migrations have moved on from, which may still be answered. Each has a mark,
    # and the requests that it showed have lower marks.
    earlier_pauses: dict[str, int] = attrs.Factory(dict)

    @property
    def pause(self) -> str | None:
        return self.head if self.status is PAUSED else None

    # Commands. One that is refused changes nothing.

    def check(self, command: Command, session_id: str) -> None:
        refusal = _REFUSALS.get(_TRANSITIONS[command].get(self.status))  # type: ignore[arg-type]
        if refusal is not None:
            raise refusal(f"Session {session_id!r} is {self.status.value}. {_ADVICE[command]}")

    def start(self, session_id: str) -> None:
        self.check(Command.START, session_id)
        self._go_to(None, Leftovers())
        self._apply(Command.START)

    def send(self, session_id: str, now: int) -> None:
        self.check(Command.SEND, session_id)
        self.input_since = now if self.input_since is None else self.input_since
        self.earlier_pauses = {}
        self._apply(Command.SEND)

    def fall_due(self, now: int, mark: int) -> bool:
        """Wake the session if a timer or deadline is due, and return whether it was woken."""
        if self.wakes_at is None or self.wakes_at > now or self.status not in WAITING:
            return False
        self._keep_pause_good(mark)
        self._apply(Command.FALL_DUE)
        return True

    def open_step(self, now: int) -> int | None:
        """The next superstep takes all input. Returns the time whose timers and deadlines it fires too, if any.

        They wait until the input that came by then has been worked off, lest an escalation overtake a timely answer.
        """
        due, since, self.input_since = self.wakes_at, self.input_since, None
        waits = due is None or due > now or self.has_messages or (since is not None and since <= due)
        return None if waits else due

    def end_step(self, head: str | None, left: Leftovers, halted: bool) -> None:
        self.head, self.retrying = head, False
        self.has_messages, self.open_requests, self.wakes_at = left
        if halted or not self.has_messages:
            self._apply(Command.HALT if halted else Command.END_STEP)
            if not self.open_requests:
                self.earlier_pauses = {}

    def go_on(self) -> None:
        self._apply(Command.GO_ON)

    def fail(self) -> None:
        self._apply(Command.FAIL)

    def retry(self, session_id: str) -> None:
        self.check(Command.RETRY, session_id)
        self.retrying = True
        self._apply(Command.RETRY)

    def restore(self, head: str, left: Leftovers, retrying: bool) -> None:
        self._go_to(head, left)
        self.retrying = retrying
        self._apply(Command.RESTORE)

    def attach(self, head: str, left: Leftovers, earlier_pauses: Mapping[str, int], cancelled: bool) -> None:
        """For a driver that keeps nothing but checkpoints, which do not say whether the next superstep has failed."""
        self.restore(head, left, retrying=True)
        self.earlier_pauses = dict(earlier_pauses)
        if cancelled:
            self.cancel()

    def edit(self, session_id: str, head: str, left: Leftovers) -> None:
        self.check(Command.EDIT, session_id)
        self.migrate(head, left, mark=None)

    def migrate(self, head: str | None, left: Leftovers, mark: int | None) -> None:
        """An edit that may come at any time. Without `mark` it may have changed what an open pause showed."""
        if mark is None:
            self.earlier_pauses = {}
        else:
            self._keep_pause_good(mark)
        self.head, (self.has_messages, self.open_requests, self.wakes_at) = head, left
        if self.status not in (NEW, RUNNING):
            self._apply(Command.EDIT)

    def cancel(self) -> None:
        self._go_to(self.head, Leftovers())
        self._apply(Command.CANCEL)

    # Questions

    def keeps_keys(self, checkpoint_id: str, left: Leftovers, interrupts: bool = False) -> bool:
        """Whether restoring that checkpoint keeps the idempotency keys, as no superstep that took effect runs again.

        What the handlers of an unfinished superstep have paid must not be paid again. But who cancels wants none of it,
        and neither does who `interrupts` a superstep that is being worked on.
        """
        has_work = left.has_messages or left.wakes_at is not None
        return checkpoint_id == self.head and has_work and self.status is not CANCELLED and not interrupts

    def run_status(self, has_requests: bool, is_driven: bool = True, has_begun: bool = True) -> RunStatus:
        """A run that nothing drives, in lockstep or outside its block, has work but is not running."""
        if self.status is HALTED or (self.status is RUNNING and not is_driven):
            if self.status is RUNNING and not has_begun:
                return RunStatus.NOT_STARTED
            return RunStatus.PENDING_REQUESTS if has_requests else RunStatus.IDLE
        return _RUN_STATUSES[self.status]

    def ends_watch(self, blocking: bool, now: int) -> bool:
        """Whether a watch that has read every event is over."""
        if self.status in WAITING:
            return not blocking and (self.wakes_at is None or self.wakes_at > now)
        return self.status not in (NEW, RUNNING)

    def _keep_pause_good(self, mark: int) -> None:
        if self.pause is not None:
            self.earlier_pauses = pauses = {**self.earlier_pauses, self.pause: mark}
            if len(pauses) > MAX_EARLIER_PAUSES:  # the first is the one that a person is most likely to have open
                del pauses[sorted(pauses, key=pauses.__getitem__)[1]]

    def _go_to(self, head: str | None, left: Leftovers) -> None:
        self.head, (self.has_messages, self.open_requests, self.wakes_at) = head, left
        self.input_since, self.retrying, self.earlier_pauses = None, False, {}

    def _apply(self, command: Command) -> None:
        verdict = _TRANSITIONS[command].get(self.status, self.status)
        has_work = self.has_messages or self.input_since is not None
        if isinstance(verdict, SessionStatus):
            self.status = verdict
        elif verdict is _HELD and (has_work or self.wakes_at is not None):
            self.status = HALTED
        elif has_work:
            self.status = RUNNING
        else:
            self.status = PAUSED if self.open_requests else IDLE if self.wakes_at is None else SLEEPING
