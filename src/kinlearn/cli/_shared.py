"""Options and output that several commands have in common."""

import csv
import inspect
import json
import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

if TYPE_CHECKING:
    from rich.console import Console


def _limit_polars(n_jobs: int | None) -> int | None:
    """Polars fixes its threads when it is imported, which in a command has not happened yet."""
    if n_jobs is not None and n_jobs > 0 and "polars" not in sys.modules:
        os.environ["POLARS_MAX_THREADS"] = str(n_jobs)
    return n_jobs


Data = Annotated[
    str,
    Argument(
        metavar="DATA",
        help="A CSV, TSV, Parquet or xlsx file, a folder of Parquet, or - for standard input.",
    ),
]
Model = Annotated[str, Argument(metavar="MODEL", help="A model file that kinlearn wrote.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Seed = Annotated[int, Option(metavar="N", help="Seeds whatever is random.")]
Encoding = Annotated[
    str | None, Option(metavar="NAME", help="The text's encoding, if not UTF-8, such as cp1252.")
]
Decimal = Annotated[
    str | None, Option(metavar=".|,", help="The decimal mark, where the file leaves it open.")
]
DateOrder = Annotated[
    str | None,
    Option(metavar="dmy|mdy|ymd", help="How to read 01/02/03, where the file leaves it open."),
]

Target = Annotated[str, Option(metavar="COLUMN", help="The column to predict.")]
OptionalTarget = Annotated[str | None, Option(metavar="COLUMN", help="The column to predict.")]
Tasks = Annotated[
    list[str] | None,
    Option(
        metavar="COLUMN",
        help="The column that names each row's group. Repeat it for more; A/B nests B in A.",
    ),
]
Formula = Annotated[
    str | None,
    Option(metavar="TEXT", help="Exactly this mixed model, such as 'y ~ x + (1 + x | g)'."),
]
Family = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="gaussian, poisson, negative-binomial, gamma, tweedie, beta, binomial, multinomial, "
        "ordinal, or auto.",
    ),
]
LinkName = Annotated[
    str | None,
    Option(
        metavar="NAME", help="For two labels, ordered ones or a share: logit, probit or cloglog."
    ),
]
Power = Annotated[
    float | None, Option(metavar="P", help="Tweedie's power. By default it is learned.")
]
Exposure = Annotated[
    str | None,
    Option(metavar="COLUMN", help="The time or size that a count or cost grows with."),
]
Weight = Annotated[
    str | None, Option(metavar="COLUMN", help="Each row's precision, or a share's trials.")
]
Horizon = Annotated[
    int | None,
    Option(metavar="N", help="Make it a model for forecasting each series' next N periods."),
]
Coverage = Annotated[
    float, Option(metavar="P", help="How often a number's interval should hold it.")
]
Shape = Annotated[
    str | None,
    Option(
        metavar="linear|smooth|trees|auto",
        help="Add a curve for each number, or boosted trees too; auto tests which is needed.",
    ),
]
Bands = Annotated[
    list[str] | None,
    Option(metavar="COLUMN=A,B", help="Cut a number into bands that start at A, B and so on."),
]
Increasing = Annotated[
    list[str] | None, Option(metavar="A,B", help="Columns with which the score must never fall.")
]
Decreasing = Annotated[
    list[str] | None, Option(metavar="A,B", help="Columns with which the score must never rise.")
]
ModelOutput = Annotated[
    str, Option("--output", "-o", metavar="MODEL", help="The model file to write.")
]
TableOutput = Annotated[
    str,
    Option(
        "--output",
        "-o",
        metavar="OUT",
        help="A .csv, .tsv, .parquet or .xlsx file, or - for standard output.",
    ),
]
Drop = Annotated[list[str] | None, Option(metavar="A,B", help="Columns to leave out.")]
Categorical = Annotated[
    list[str] | None,
    Option(metavar="A,B", help="Columns of codes that only look like numbers or dates."),
]
TargetType = Annotated[
    str | None,
    Option(metavar="number|label", help="By default, text and two-valued targets are labels."),
]
KeepCase = Annotated[
    bool, Option("--keep-case", help="Keep values apart that differ only by letter case.")
]
Time = Annotated[
    str | None,
    Option(metavar="COLUMN|none", help="The table's time, which --split auto otherwise finds."),
]
Missing = Annotated[
    list[str] | None,
    Option(metavar="[COLUMN=]CODE", help="A code that stands for a gap, such as 9999 or age=-1."),
]
Positive = Annotated[
    str | None,
    Option(metavar="LABEL", help="Of two labels, the event. By default it is the later."),
]
Order = Annotated[
    list[str] | None,
    Option(metavar="LABELS", help="The target's labels from least to most, as in low,mid,high."),
]
Threshold = Annotated[
    float | None,
    Option(metavar="P", help="Predict the event where its probability is at least this."),
]
KeepWild = Annotated[
    bool, Option("--keep-wild", help="Use values that lie far from all the others as they are.")
]
Keep = Annotated[
    list[str] | None,
    Option(
        metavar="A,B",
        help="Columns to learn from, though they look like ids or are dates that fail on later rows.",
    ),
]
MaxChanges = Annotated[
    int | None, Option(metavar="N", help="Change at most N coefficients, over all tasks.")
]
SharedChanges = Annotated[
    bool,
    Option(help="Make a drift that many groups share one change, or refresh each task on its own."),
]
Freeze = Annotated[
    list[str] | None, Option(metavar="A,B", help="Coefficients or columns that must not change.")
]
HoldIntercepts = Annotated[bool, Option("--hold-intercepts", help="Change no intercept.")]
MaxStep = Annotated[
    list[str] | None,
    Option(metavar="[NAME=]SIZE", help="The most that a coefficient may move, such as 0.1 or 10%."),
]
KeepSign = Annotated[
    list[str] | None,
    Option(metavar="A,B|all", help="Coefficients that must not pass through zero."),
]
Report = Annotated[
    str | None, Option(metavar="FILE.html", help="Also write a page with the verdict and plots.")
]
OutOfCore = Annotated[
    bool | None,
    Option(
        "--out-of-core/--in-memory",
        help="Read the table in batches, or whole. By default, large ones are read in batches.",
        show_default=False,
    ),
]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Work on the cluster of this Dask scheduler.")
]
Workers = Annotated[
    int | None, Option(metavar="N", help="Work on N processes of this machine, through Dask.")
]
NJobs = Annotated[
    int | None,
    Option(
        metavar="N",
        callback=_limit_polars,
        help="Use N threads. By default all; -2 is all but one.",
    ),
]
Device = Annotated[
    str | None,
    Option(metavar="cpu|cuda|...", help="Compute the features there, with PyTorch or CuPy."),
]
NFeatures = Annotated[
    int, Option(metavar="M", help="Random features: more are slower and more exact.")
]
SaveModel = Annotated[
    str | None, Option(metavar="MODEL", help="Write a model for 'kinlearn predict'.")
]

_PIPED_WIDTH = 200  # so that a log's lines are not folded


def names(lists: list[str] | None) -> list[str]:
    """Split comma-separated names as a CSV line, so that a name with a comma can be quoted."""
    return [
        name.strip()
        for row in csv.reader(lists or [], skipinitialspace=True)
        for name in row
        if name.strip()
    ]


def call(function: Callable[..., Any], options: dict[str, Any], progress: Any) -> Any:
    """Call a command's Python function with those of the command's `options` that it takes."""
    options = {"compare": not options.get("no_compare")} | options | {"progress": progress}
    given = {name: options[name] for name in inspect.signature(function).parameters}
    return function(**given | {k: names(v) for k, v in given.items() if isinstance(v, list)})


def console() -> "Console":
    from rich.console import Console

    return Console(width=None if sys.stdout.isatty() else _PIPED_WIDTH)


def print_result(
    result: dict[str, Any],
    layout: Callable[["Console", Any], None],
    as_json: bool,
    *files: str | None,
) -> None:
    from kinlearn.report.terminal import say

    if as_json:
        return print_json(result)
    layout(screen := console(), result)
    if written := [file for file in files if file]:
        say(screen)
        say(screen, f"Saved {' and '.join(written)}.")


def print_done(result: dict[str, Any], sentence: str, as_json: bool) -> None:
    """Print a command's one line of output, without waiting for Rich to load."""
    from kinlearn.report.blocks import printable

    print_json(result) if as_json else print(printable(sentence))


def write_rows(function: Callable[..., Any], options: dict[str, Any], name: str) -> None:
    """Run a command that gives a row for each of a table's, to a file or to standard output."""
    from kinlearn.tables.write import write_csv

    output, as_json = options["output"], options["as_json"]
    frame = call(function, options | {"output": None if output == "-" else output}, None)
    if output != "-":
        result = {"n_rows": len(frame), "output": output}
        print_done(result, f"Wrote the {name} of {len(frame):,} rows to {output}.", as_json)
    elif as_json:
        print_json({"n_rows": len(frame), name: frame.to_dicts()})
    else:
        write_csv([frame], sys.stdout.buffer)


def print_json(result: Any) -> None:
    print(json.dumps(_finite(result), indent=1, allow_nan=False))


def _finite(value: Any) -> Any:
    """Replace infinity and NaN by None, as JSON has neither. An interval may be infinite."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float], None]]:
    """A bar on standard error; where that is not a terminal, a line for each stage."""
    titles: set[str] = set()
    bars: list[Any] = []

    def update(title: str, share: float) -> None:
        if not sys.stderr.isatty():
            if title not in titles and share < 1:
                titles.add(title)
                print(f"[{share:4.0%}] {title}", file=sys.stderr)
        elif bars or share < 1:  # a short job is done before it needs a bar
            bars.extend([] if bars else [_bar()])
            bars[0].update(bars[0].task_ids[0], description=title, completed=share)
            (bars[0].start if share < 1 else bars[0].stop)()

    try:
        yield update
    finally:
        for bar in bars:
            bar.stop()


def _bar() -> Any:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    columns = ("{task.description:<36}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    bar.add_task("", total=1.0)
    return bar
