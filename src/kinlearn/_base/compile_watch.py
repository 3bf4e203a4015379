"""Hears from Numba when a loop is compiled, which it does not report for one that is in the cache."""

from numba.core import event

from kinlearn._base.progress import announce_compiling


class _CompileListener(event.Listener):
    def on_start(self, started: event.Event) -> None:
        announce_compiling(is_kept=started.data["dispatcher"].stats.cache_path is not None)

    def on_end(self, ended: event.Event) -> None:
        pass


def watch() -> None:
    event.register("numba:compile", _CompileListener())
