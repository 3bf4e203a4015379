"""What `stream` says, as it runs and at the end."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from kinlearn._base.words import counted
from kinlearn.report.blocks import Blocks, Grid, Line, notes, verdict
from kinlearn.report.terminal import printer

SCORES = {"row_error": "rows with a wrong label", "label_error": "wrong labels", "f1": "F1"}
_AIMS = {
    "rows": "the fewest rows with a wrong label",
    "labels": "the fewest wrong labels",
    "f1": "the best F1",
}
_MAJORITY = "always the majority"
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


def _step(candidate: dict[str, Any]) -> str:
    return f"C {candidate['C']:g}" + ", averaged" * candidate["average"]


def _scores(title: str, rows: dict[str, dict[str, float] | None]) -> Grid:
    return Grid(
        [title, *SCORES.values()],
        [
            [name, f"{m['row_error']:.2%}", f"{m['label_error']:.3%}", f"{m['f1']:.4f}"]
            for name, m in rows.items()
            if m is not None
        ],
    )


def _label_rule(result: dict[str, Any]) -> list[str]:
    fewest, most = result["label_range"]
    rules = {(True, True): "exactly", (True, False): "at least", (False, True): "at most"}
    if len(result["labels"]) < 2 or (rule := rules.get((fewest >= 1, most <= 1))) is None:
        return []
    return [f"All or nearly all rows had {rule} one label, and so will every prediction."]


def describe_stream(result: dict[str, Any]) -> Blocks:
    skipped = f", after the {result['n_skipped']:,} already learned" if result["n_skipped"] else ""
    yield Line(
        f"Learned {counted(len(result['labels']), 'label')} and "
        f"{counted(result['n_features'], 'feature')} from {counted(result['n_rows'], 'row')}{skipped}.",
        "heading",
    )
    yield from notes(result["notes"] + _label_rule(result))
    yield Line()
    yield Line("Each row was predicted before it was learned:")
    running = {f"norm {each['norm']}, {_step(each)}": each for each in result["candidates"]}
    baselines = {_MAJORITY: result["majority"], "repeat the last labels": result["last_labels"]}
    yield _scores("learner", running | baselines)
    yield Line()
    if held := result["held_out"]:
        low, high = held["row_error_interval"]
        yield Line(
            f"On {held['n_rows']:,} rows that were held out and never learned, the saved model gets "
            f"{held['row_error']:.1%} wrong (95% interval {low:.1%} to {high:.1%}):"
        )
        yield _scores("on new rows", {"the saved model": held, _MAJORITY: held["majority"]})
        if count := held["n_rows_since"]:
            yield Line(f"That was before the last {count:,} rows, which are too few to score it.")
        yield Line()
    yield from verdict(result["verdict"])
    aim, norm = _AIMS[result["metric"]], result["norm"]
    if held and held["chose_model"]:
        yield Line(
            f"The held-out rows chose norm {norm} with {_step(result)}, and set its probabilities. "
            "Their scores are cross-validated."
        )
    elif len(result["norms"]) > 1:
        yield Line(
            f"Norm {norm} has {aim}, so the model predicts with it, at {_step(result)}.", "headline"
        )
    elif len(running) > 1:
        yield Line(f"The model predicts with {_step(result)}.")


print_stream = printer(describe_stream)
