"""A stream's running error and result, as terminal text."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console

from kinlearn.report.terminal import print_table, say

_AIMS = {
    "rows": "the fewest rows with a wrong label",
    "labels": "the fewest wrong labels",
    "f1": "the best F1",
}
_SECONDS_PER_REDRAW = 0.2


def _status(result: dict[str, Any]) -> str:
    best = result["norms"][result["norm"]]
    return (
        f"{result['n_skipped'] + result['n_rows']:,} rows, norm {result['norm']}: "
        f"{best['row_error']:.1%} of rows and {best['label_error']:.2%} of labels wrong, "
        f"F1 {best['f1']:.3f}"
    )


@contextmanager
def running_error() -> Iterator[Callable[[dict[str, Any]], None]]:
    """A line on standard error that is redrawn; in a log, a new one whenever the rows double."""
    is_live, due = sys.stderr.isatty(), 0.0

    def update(result: dict[str, Any]) -> None:
        nonlocal due
        if is_live and time.monotonic() >= due:
            due = time.monotonic() + _SECONDS_PER_REDRAW
            print(f"\x1b[K{_status(result)}", end="\r", file=sys.stderr, flush=True)
        elif not is_live and result["n_rows"] >= due:
            due = 2 * result["n_rows"]
            print(_status(result), file=sys.stderr, flush=True)

    try:
        yield update
    finally:
        if is_live:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def print_stream(console: Console, result: dict[str, Any]) -> None:
    skipped = f", after the {result['n_skipped']:,} already learned" if result["n_skipped"] else ""
    say(
        console,
        f"Learned {len(result['labels']):,} label(s) and {result['n_features']:,} features from "
        f"{result['n_rows']:,} rows{skipped}.",
        "bold",
    )
    for note in result["notes"]:
        say(console, f"  {note}")
    say(console)
    say(console, "Each row was predicted before it was learned:")
    print_table(
        console,
        ["norm", "rows with a wrong label", "wrong labels", "F1"],
        (
            [norm, f"{m['row_error']:.2%}", f"{m['label_error']:.3%}", f"{m['f1']:.4f}"]
            for norm, m in result["norms"].items()
        ),
    )
    say(console)
    if len(result["norms"]) > 1:
        aim = _AIMS[result["metric"]]
        say(console, f"Norm {result['norm']} has {aim}, so the model predicts with it.", "bold")
