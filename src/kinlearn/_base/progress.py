"""Telling a caller how far a long job has come."""

import sys
import time
from collections.abc import Callable
from contextlib import suppress

# A listener is called with the stage's title and the share done. True draws a bar, False nothing.
Listener = Callable[[str, float], None] | bool

_TICKS_PER_PASS = 5

_announces_compiling = False


def announce_first_compiling() -> None:
    """Have the next compilation say so. Only the program asks for this: a library stays silent."""
    global _announces_compiling
    _announces_compiling = True


def announce_compiling(is_kept: bool) -> None:
    global _announces_compiling
    is_due, _announces_compiling = _announces_compiling, False
    if not is_due or sys.stderr is None:
        return
    outlook = "It is kept, so this happens only once."
    if not is_kept:
        outlook = (
            "To keep it for the next run, set NUMBA_CACHE_DIR to a folder that can be written."
        )
    with suppress(OSError):  # a line that cannot be written must not stop the work
        erase = "\x1b[K" * sys.stderr.isatty()  # a stream's running error may be on this line
        print(f"{erase}Compiling a solver for this machine. {outlook}", file=sys.stderr, flush=True)


class _TextBar:
    """A progress bar on one line, for terminals and notebooks. It appears only after a second."""

    def __init__(self) -> None:
        self._due, self._is_shown = time.monotonic() + 1.0, False

    def __call__(self, title: str, share: float) -> None:
        if share >= 1 and self._is_shown:
            print(f"\r{'':70}\r", end="", file=sys.stderr, flush=True)
        elif share < 1 and time.monotonic() > self._due:
            self._due, self._is_shown = time.monotonic() + 0.2, True
            line = f"{'█' * int(20 * share):░<20} {share:4.0%} {title}"
            print(f"\r{line:70}", end="", file=sys.stderr, flush=True)


class Progress:
    """A known number of stages, each of an unknown number of ticks and passes over the data."""

    def __init__(self, listener: Listener | None, stages: int) -> None:
        if listener is True or (listener is None and "ipykernel" in sys.modules):
            listener = _TextBar()
        self._listener, self._stages = listener or None, stages
        self._stage, self._ticks, self._title = -1, 0, ""
        self._start = self._share = 0.0

    def plan(self, stages: int) -> None:
        """Divide what is left among this many stages."""
        self._start, self._stage, self._stages = self._share, -1, stages

    def begin(self, title: str) -> None:
        self._stage, self._ticks, self._title = self._stage + 1, -1, title
        self.tick()

    def finish(self) -> None:
        if self._listener:
            self._listener("Done", 1.0)

    def tick(self) -> None:
        self._ticks += 1
        self._notify(self._ticks)

    def advance(self, share: float) -> None:
        """Report that the current pass over the data has done this `share`."""
        self._notify(self._ticks + _TICKS_PER_PASS * share)
        self._ticks += _TICKS_PER_PASS * (share >= 1)

    def _notify(self, ticks: float) -> None:
        if self._listener and self._stage >= 0:
            done = (self._stage + 1 - 0.85**ticks) / self._stages
            self._share = max(self._share, self._start + (1 - self._start) * done)
            self._listener(self._title, self._share)
