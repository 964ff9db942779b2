"""The part of a thread's fold that knows when each request was asked and closed, by sequence number."""

from collections.abc import Collection

import attrs

from agent_workflows.ag_ui._marker import Accepted


@attrs.define
class Questions:
    closed: dict[str, str] = attrs.Factory(dict)
    """Why each request that ended without an answer was closed."""
    # For each request id, where it was first and second asked, and where last.
    _asked: dict[str, tuple[int, ...]] = attrs.Factory(dict)
    _last_asked: dict[str, int] = attrs.Factory(dict)
    # Those that were cancelled are left out.
    _interrupts_asked_at: list[int] = attrs.Factory(list)
    # The pauses since the last accepted request, by checkpoint id. Timers lead from one to the next.
    _pauses: dict[str, int] = attrs.Factory(dict)

    def copy(self) -> "Questions":
        return Questions(*(each.copy() for each in attrs.astuple(self, recurse=False)))

    def as_of(self, number: int) -> "Questions":
        """Enough to replay the run that was accepted at `number`."""
        asked = {id: tuple(n for n in numbers if n <= number) for id, numbers in self._asked.items()}
        earlier = [n for n in self._interrupts_asked_at if n <= number]
        return Questions(dict(self.closed), asked, dict(self._last_asked), earlier)

    def ask(self, number: int, request_id: str, is_interrupt: bool) -> None:
        self._asked[request_id] = (*self._asked.get(request_id, ()), number)[:2]
        self._last_asked[request_id] = number
        self.closed.pop(request_id, None)
        if is_interrupt:
            self._interrupts_asked_at.append(number)

    def pause(self, number: int, checkpoint_id: str) -> None:
        self._pauses[checkpoint_id] = number

    def accept(self, number: int, accepted: Accepted) -> None:
        # Any request but a resume drops the interrupts that were open, unanswered.
        if accepted["kind"] != "resume" and (dropped := len(accepted["previous"].get("interrupts", ()))):
            del self._interrupts_asked_at[-dropped:]
        for id in accepted["interrupt_ids"]:  # the question itself may have been pruned
            self._asked.setdefault(id, (number,))
        self._pauses = {}

    @property
    def last_pause(self) -> str | None:
        return next(reversed(self._pauses), None)

    def was_asked_again(self, request_id: str) -> bool:
        """If so, the id alone does not say which question an answer is for."""
        return len(self._asked.get(request_id, ())) > 1

    def interrupts_since(self, number: int) -> int:
        return sum(asked > number for asked in self._interrupts_asked_at)

    def pauses_with(self, request_ids: Collection[str]) -> list[str]:
        """The pauses at which these were open, as they were last asked."""
        newest = max(self._last_asked.get(id, 0) for id in request_ids)
        return [checkpoint_id for checkpoint_id, number in self._pauses.items() if number > newest]

    def came_later(self, request_id: str, checkpoint_id: str | None, answered: Collection[str]) -> bool:
        """Whether it was asked after a resume's own pause: the one that it names, or else the first with its ids."""
        own = checkpoint_id if checkpoint_id in self._pauses else next(iter(self.pauses_with(answered)), None)
        return own is not None and self._last_asked.get(request_id, 0) > self._pauses[own]
