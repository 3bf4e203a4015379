"""What `stream` says, as it runs and at the end."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from kinlearn.report.blocks import Blocks, Grid, Line, notes, verdict
from kinlearn.report.terminal import printer

SCORES = {"row_error": "rows with a wrong label", "label_error": "wrong labels", "f1": "F1"}
_AIMS = {
    "rows": "the fewest rows with a wrong label",
    "labels": "the fewest wrong labels",
    "f1": "the best F1",
}
_SECONDS_PER_REDRAW = 0.2


def status(result: dict[str, Any]) -> str:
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
            print(f"\x1b[K{status(result)}", end="\r", file=sys.stderr, flush=True)
        elif not is_live and result["n_rows"] >= due:
            due = 2 * result["n_rows"]
            print(status(result), file=sys.stderr, flush=True)

    try:
        yield update
    finally:
        if is_live:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def describe_stream(result: dict[str, Any]) -> Blocks:
    skipped = f", after the {result['n_skipped']:,} already learned" if result["n_skipped"] else ""
    yield Line(
        f"Learned {len(result['labels']):,} label(s) and {result['n_features']:,} features from "
        f"{result['n_rows']:,} rows{skipped}.",
        "heading",
    )
    yield from notes(result["notes"])
    yield Line()
    yield Line("Each row was predicted before it was learned:")
    baseline = {"always the majority": result["majority"]} if result["majority"] else {}
    yield Grid(
        ["norm", *SCORES.values()],
        (
            [norm, f"{m['row_error']:.2%}", f"{m['label_error']:.3%}", f"{m['f1']:.4f}"]
            for norm, m in (result["norms"] | baseline).items()
        ),
    )
    yield Line()
    yield from verdict(result["verdict"])
    if len(result["norms"]) > 1:
        aim = _AIMS[result["metric"]]
        yield Line(f"Norm {result['norm']} has {aim}, so the model predicts with it.", "headline")


print_stream = printer(describe_stream)
