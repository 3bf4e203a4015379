"""The program: signals and standard output are set up here, before anything slow is imported."""

import gc
import os
import signal
import sys
import threading
from typing import Any

_ENDING = "SIGINT SIGTERM SIGHUP SIGQUIT SIGUSR1 SIGUSR2 SIGALRM SIGVTALRM SIGXCPU SIGBREAK"


def run() -> None:
    """A signal unwinds the program, which removes its drafts and stops its workers."""
    received: list[int] = []

    def end(number: int, _: Any) -> None:
        received.append(number)
        sys.exit(128 + number)

    def end_later(failure: Any) -> None:
        """Python drops an exception in a finaliser or a callback, so the signal is sent again."""
        if not received:
            sys.__unraisablehook__(failure)
        elif isinstance(failure.exc_value, SystemExit):
            again = threading.Timer(0.05, os.kill, (os.getpid(), received[0]))
            again.daemon = True
            again.start()

    for number in (getattr(signal, name) for name in _ENDING.split() if hasattr(signal, name)):
        if signal.getsignal(number) != signal.SIG_IGN:  # as nohup asks
            signal.signal(number, end)
    sys.unraisablehook = end_later
    gc.set_threshold(50_000, 20, 20)  # or it would keep visiting the objects that imports make
    try:
        from kinlearn._base.optional import claim_process
        from kinlearn._base.progress import announce_first_compiling
        from kinlearn.cli import main

        claim_process()
        announce_first_compiling()
        _buffer_output()
        main()
    except BaseException:
        if received:  # a library may have turned the exit into an error of its own
            sys.exit(128 + received[0])
        raise
    finally:
        gc.freeze()  # or Python would sweep every object as it ends, for a tenth of a short job's time


def _buffer_output() -> None:
    """Unbuffered, Python drops the rest of a short write without an error."""
    if sys.stdout is None:
        sys.exit("Error: Standard output is closed.")
    sys.stdout = open(  # noqa: SIM115
        sys.stdout.fileno(), "w", 1, sys.stdout.encoding, "replace", closefd=False
    )


if __name__ == "__main__":
    run()
