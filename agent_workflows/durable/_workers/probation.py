"""Paces the return of sessions that were open when workers died, since one of them may be what kills workers.

They start one at a time, and each that ends, or lasts a lease, makes room for two. So the guilty one takes few others
with it, and a thousand innocent ones are back within ten leases. One that has a single try left starts alone.
"""

import time

SUSPECT = 2
_ANY = 2**62


class Probation:
    def __init__(self, lease: float, max_crashes: int) -> None:
        self._lease = lease
        self._last_try = max(max_crashes - 1, SUSPECT)
        self._room = 1
        # Each one's crashes, and when it counts as innocent.
        self._on_trial: dict[bytes, tuple[int, float]] = {}

    def allowance(self) -> tuple[int, int]:
        """How many suspects may start now, and the number of crashes that each must be below."""
        for key in [key for key, (_, until) in self._on_trial.items() if until <= time.monotonic()]:
            self.acquit(key)
        if not self._on_trial:
            return self._room, _ANY
        is_alone = any(crashes >= self._last_try for crashes, _ in self._on_trial.values())
        return 0 if is_alone else self._room - len(self._on_trial), self._last_try

    def is_last_try(self, crashes: int) -> bool:
        return crashes >= self._last_try

    def begin(self, key: bytes, crashes: int) -> None:
        if crashes >= SUSPECT:
            self._on_trial[key] = (crashes, time.monotonic() + self._lease)

    def acquit(self, key: bytes) -> None:
        self._room += self._on_trial.pop(key, None) is not None
