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

from kinlearn._base.words import counted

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
        help="A CSV, TSV, Parquet or xlsx file, a Parquet folder, or - for stdin.",
    ),
]
Model = Annotated[str, Argument(metavar="MODEL", help="A model file that kinlearn wrote.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Seed = Annotated[
    int, Option(metavar="N", help="The seed of any random choice, so that a run can be repeated.")
]
Encoding = Annotated[
    str | None, Option(metavar="NAME", help="The text's encoding, if not UTF-8, such as cp1252.")
]
Decimal = Annotated[
    str | None,
    Option(metavar=".|,", help="The decimal mark, if the file could be read with either."),
]
DateOrder = Annotated[
    str | None,
    Option(
        metavar="dmy|mdy|ymd",
        help="How to read a date such as 01/02/03, if the file does not show it.",
    ),
]

Target = Annotated[str, Option(metavar="COLUMN", help="The column to predict.")]
OptionalTarget = Annotated[str | None, Option(metavar="COLUMN", help="The column to predict.")]
Tasks = Annotated[
    list[str] | None,
    Option(
        metavar="COLUMN",
        help="The column of each row's group, such as its shop. Repeat it for more groupings; "
        "A/B nests B in A.",
    ),
]
Formula = Annotated[
    str | None,
    Option(
        metavar="TEXT", help="A mixed model in lme4's notation, in place of --target and --task."
    ),
]
Family = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="The target's distribution: gaussian, binomial, poisson, negative-binomial, gamma, "
        "tweedie, beta, multinomial, ordinal or auto.",
    ),
]
LinkName = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="The link for two labels, ordered labels or a proportion: logit, probit or cloglog.",
    ),
]
Power = Annotated[
    float | None,
    Option(metavar="P", help="The tweedie family's power, from 1 to 2. By default it is learned."),
]
Exposure = Annotated[
    str | None,
    Option(
        metavar="COLUMN", help="What a count or cost is proportional to, such as the years insured."
    ),
]
Weight = Annotated[
    str | None,
    Option(
        metavar="COLUMN", help="How much each row counts. For a proportion, its number of trials."
    ),
]
Horizon = Annotated[
    int | None,
    Option(metavar="N", help="Model each group as a series in time, to forecast N periods ahead."),
]
Coverage = Annotated[
    float, Option(metavar="P", help="The share of outcomes that the intervals should contain.")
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
    list[str] | None,
    Option(metavar="A,B", help="The prediction must never fall as these columns rise."),
]
Decreasing = Annotated[
    list[str] | None,
    Option(metavar="A,B", help="The prediction must never rise as these columns rise."),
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
    Option(
        metavar="A,B",
        help="Columns to treat as categories, though they look like numbers or dates.",
    ),
]
TargetType = Annotated[
    str | None,
    Option(
        metavar="number|label",
        help="Whether the target is a quantity or a class. By default, text and two-valued "
        "targets are labels.",
    ),
]
KeepCase = Annotated[
    bool, Option("--keep-case", help="Keep values apart that differ only by letter case.")
]
Time = Annotated[
    str | None,
    Option(
        metavar="COLUMN|none", help="The column of dates or periods. By default it is detected."
    ),
]
Missing = Annotated[
    list[str] | None,
    Option(
        metavar="[COLUMN=]CODE", help="A code that means a missing value, such as 9999 or age=-1."
    ),
]
Positive = Annotated[
    str | None,
    Option(
        metavar="LABEL",
        help="Of two labels, the one whose probability is modelled. By default, the last in "
        "sorted order.",
    ),
]
Order = Annotated[
    list[str] | None,
    Option(metavar="LABELS", help="The target's labels from least to most, as in low,mid,high."),
]
Threshold = Annotated[
    float | None,
    Option(metavar="P", help="Predict the --positive label where its probability is at least P."),
]
KeepWild = Annotated[
    bool,
    Option(
        "--keep-wild",
        help="Use extreme outliers as they are. By default they are capped, read as missing or "
        "refused.",
    ),
]
Keep = Annotated[
    list[str] | None,
    Option(
        metavar="A,B",
        help="Columns to use that would be left out, such as those that look like ids.",
    ),
]
MaxChanges = Annotated[
    int | None, Option(metavar="N", help="Change at most N coefficients, over all groups.")
]
SharedChanges = Annotated[
    bool,
    Option(
        help="Count a drift that many groups share as one change, or update each group separately."
    ),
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
    Option(metavar="A,B|all", help="Coefficients that must not change sign."),
]
Report = Annotated[
    str | None,
    Option(metavar="FILE.html", help="Also write a web page with the results and plots."),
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
        help="Use N threads. By default, one for each CPU; -2 leaves one CPU free.",
    ),
]
Device = Annotated[
    str | None,
    Option(metavar="cpu|cuda|...", help="Compute the features there, with PyTorch or CuPy."),
]
NFeatures = Annotated[
    int,
    Option(
        metavar="M",
        help="How many random features approximate the kernel. More are slower and more exact.",
    ),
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
        print_done(
            result, f"Wrote the {name} of {counted(len(frame), 'row')} to {output}.", as_json
        )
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
