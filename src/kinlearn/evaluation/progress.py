"""Telling a caller how far a long job has come."""

from collections.abc import Callable

Listener = Callable[[str, float], None]  # what is being done, and the share done so far


class Progress:
    """A known number of stages, each of an unknown number of ticks."""

    def __init__(self, listener: Listener | None, stages: int) -> None:
        self._listener, self._stages = listener, stages
        self._stage, self._ticks, self._title = -1, 0, ""

    def begin(self, title: str) -> None:
        self._stage, self._ticks, self._title = self._stage + 1, -1, title
        self.tick()

    def finish(self) -> None:
        if self._listener:
            self._listener("Done", 1.0)

    def tick(self) -> None:
        self._ticks += 1
        if self._listener:
            self._listener(self._title, (self._stage + 1 - 0.85**self._ticks) / self._stages)
