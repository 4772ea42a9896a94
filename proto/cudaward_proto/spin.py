"""A short poll before a wait. Waking a sleeping core costs as much as a small job does."""

import os
from collections.abc import Callable
from time import perf_counter
from typing import TypeVar

_WINDOW, _LONG_WINDOW = 400e-6, 3e-3
_CORES_TO_SPARE = 8
_MOST_WAITS_SKIPPED = 64

Ready = TypeVar("Ready")


class Spinner:
    """Polls only while polling pays: not when idle, for long jobs, or when the cores are busy."""

    def __init__(self, *, is_for_a_gpu: bool) -> None:
        # A GPU's work takes no core, and CUDA's own waits poll for as long as that work lasts.
        self.is_patient = is_for_a_gpu and (os.cpu_count() or 1) >= _CORES_TO_SPARE
        self._window = _LONG_WINDOW if self.is_patient else _WINDOW
        self._skip = 0
        self._penalty = 0

    def until(self, poll: Callable[[int], Ready]) -> Ready | None:
        """What `poll(0)` gave, or None if the caller should block."""
        if self._skip:
            self._skip -= 1
            return None
        deadline = perf_counter() + self._window
        while not (ready := poll(0)):
            os.sched_yield()
            if perf_counter() > deadline:
                self._skip = self._penalty
                self._penalty = min(2 * self._penalty + 1, _MOST_WAITS_SKIPPED)
                return None
        self._penalty //= 2
        return ready
