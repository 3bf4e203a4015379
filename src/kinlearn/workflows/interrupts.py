"""Ctrl-C that waits while a model is half updated."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self


class Interrupts:
    """Within this, Ctrl-C, a kill and a hang-up raise KeyboardInterrupt, but never inside `held()`."""

    def __init__(self) -> None:
        self._is_held = self._is_waiting = False
        self._before: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # no other gets signals
            numbers = [signal.SIGINT, signal.SIGTERM]
            if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
                numbers.append(signal.SIGHUP)  # unless nohup has asked for it to be ignored
            for number in numbers:
                if signal.getsignal(number) is not None:
                    self._before[number] = signal.signal(number, self._interrupt)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)

    def _interrupt(self, *_: object) -> None:
        self._is_waiting = True
        if not self._is_held:
            self.ignore()  # a second press must not stop the saving
            raise KeyboardInterrupt

    def ignore(self) -> None:
        self._is_held = True

    @contextmanager
    def held(self) -> Iterator[None]:
        self._is_held = True
        yield
        self._is_held = False
        if self._is_waiting:
            self._interrupt()
