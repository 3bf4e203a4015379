"""`kinlearn backtest`: replay a table in time order, under each way of keeping a model current."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import numpy as np
import polars as pl

from kinlearn._base.files import PathLike
from kinlearn._base.progress import Listener, Progress
from kinlearn._base.validation import check_count
from kinlearn._base.words import counted
from kinlearn.datasets.dataset import read_dataset
from kinlearn.datasets.roles import Roles
from kinlearn.refresh.batches import periods_in
from kinlearn.refresh.controls import Controls
from kinlearn.refresh.policies import History, PolicyComparison, replay
from kinlearn.report.changes import describe_backtest
from kinlearn.selection.mixed import Mixed
from kinlearn.selection.split_request import Split
from kinlearn.selection.splits import Splitter
from kinlearn.selection.tuning import Tuner
from kinlearn.tables.schema import MAX_COLUMNS
from kinlearn.tables.source import open_source
from kinlearn.tables.table import Dialect
from kinlearn.terms.bands import given_bands
from kinlearn.terms.directions import given_signs
from kinlearn.workflows._options import as_codes, as_label, as_list, as_name, as_order, check_seed
from kinlearn.workflows.backtesting_forecasts import backtest_forecasts
from kinlearn.workflows.horizon_request import HorizonRequest
from kinlearn.workflows.mixed_request import MixedRequest
from kinlearn.workflows.reporting import check_report, finish
from kinlearn.workflows.results import Result, as_plain

DEFAULT_BATCHES, FEWEST_BATCHES, MOST_BATCHES = 10, 4, 200


@dataclass(frozen=True, repr=False)
class BacktestResult(Result):
    """`steps` has a row for each policy on each scored batch, and `history` the coefficients."""

    n_batches: int
    comparison: PolicyComparison
    steps: pl.DataFrame
    notes: list[str]
    history: History
    target: str
    classes: list[str] | None
    tasks: list[str]

    _describe = describe_backtest

    def to_dict(self) -> dict[str, Any]:
        """What `kinlearn backtest --json` prints."""
        return {
            "n_batches": self.n_batches,
            "notes": self.notes,
            "comparison": as_plain(self.comparison),
            "steps": self.steps.to_dicts(),
        }

    def _page(self, pages: ModuleType) -> Any:
        return pages.backtest_page(
            self.to_dict(), self.steps, self.history, self.target, self.classes, self.tasks
        )


def backtest(
    data: Any,
    target: str | None = None,
    task: str | Sequence[str] | None = None,
    *,
    time: str | None = None,
    horizon: int | None = None,
    batch_size: int | None = None,
    max_changes: int | None = None,
    shared_changes: bool = True,
    freeze: str | Sequence[str] = (),
    hold_intercepts: bool = False,
    max_step: Any = None,
    keep_sign: str | Sequence[str] = (),
    formula: str | None = None,
    family: str | None = None,
    link: str | None = None,
    power: float | None = None,
    exposure: str | None = None,
    weight: str | None = None,
    shape: str | None = None,
    bands: Any = (),
    increasing: str | Sequence[str] = (),
    decreasing: str | Sequence[str] = (),
    drop: str | Sequence[str] = (),
    keep: str | Sequence[str] = (),
    categorical: str | Sequence[str] = (),
    positive: Any = None,
    order: Sequence[Any] = (),
    missing: Any = (),
    keep_wild: bool = False,
    target_type: str | None = None,
    keep_case: bool = False,
    encoding: str | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    seed: int = 0,
    report: PathLike | None = None,
    progress: Listener | None = None,
) -> Any:
    """Compare keeping a model, refreshing it, and refitting it, by score and by churn.

    Rows are ordered by the column `time`, which is not a feature, or else taken as they come. They
    are cut into batches of `batch_size`, or else into ten. The first model is a ridge, unless an
    argument asks for a mixed one. The other arguments are as in `fit` and `update`.

    With a `horizon`, it fits the model of `fit` at three earlier origins instead, and scores its
    forecasts step by step. The result is then a `ForecastBacktest`, and otherwise a `BacktestResult`.
    """
    if time is None and batch_size is None and horizon is None:
        raise ValueError(
            "Say how to cut the table into batches: pass --time COLUMN or --batch-size N."
        )
    if batch_size is not None:
        check_count("--batch-size", batch_size, 2)
    controls = Controls.of(
        shared_changes, max_changes, as_list(freeze), hold_intercepts, max_step, as_list(keep_sign)
    )
    check_report(report, [data])
    tasks, time = list(filter(None, as_list(task))), as_name(time)
    drop = [*as_list(drop), *([time] if time and horizon is None else [])]
    request = MixedRequest.of(formula, family, link, power, exposure, weight, shape)
    roles = Roles("", tasks, time, drop, as_list(categorical), target_type, keep_case)
    roles = replace(roles, signs=given_signs(increasing, decreasing))
    roles = replace(roles, missing=as_codes(missing), keep_wild=keep_wild, keep=as_list(keep))
    roles = request.roles(
        replace(roles, positive=as_label(positive), bands=given_bands(bands)), as_name(target)
    )
    roles = replace(roles, order=as_order(order, data, roles.target, family))
    if roles.formula and roles.formula.others:
        raise ValueError(
            "A model of the zeros or the dispersion cannot be refreshed: leave that out."
        )
    source = open_source(
        data, roles.named, Dialect(encoding, decimal, date_order), None, MAX_COLUMNS
    )
    if horizon is not None:
        given = {"--batch-size": batch_size is not None}
        given["A control of refreshes"] = controls != Controls()
        ahead = HorizonRequest(horizon, request, shape, Split("auto", time), given)
        job, meter = ahead.read(source, ahead.roles(roles), check_seed(seed)), Progress(progress, 1)
        finish(replayed := backtest_forecasts(job, meter), None, report, meter)
        return replayed
    dataset = read_dataset(source, roles, check_seed(seed))
    request.check_target(dataset)
    method, *_ = request.methods("auto", "linear", dataset.roles)
    if is_mixed := isinstance(method, Mixed):  # any other first model is a ridge
        dataset, method = method.prepared(dataset)
    controls.check(dataset.encoding())
    sample = dataset.uniform_sample
    if time and sample.time is not None and (is_untimed := np.isinf(sample.time)).any():
        raise dataset.profile.sample.fault(
            time, is_untimed, "but a backtest needs every row's time"
        )
    splitter, rows = (
        Splitter(sample, "random", seed, dataset.formula_encoding),
        np.arange(len(sample.y)),
    )
    if batch_size is None:
        numbers = splitter.time_blocks(rows, DEFAULT_BATCHES)
    else:
        ranks = rows if sample.time is None else np.argsort(np.argsort(sample.time, kind="stable"))
        numbers = ranks // batch_size
    count = len(np.unique(numbers))
    if not FEWEST_BATCHES <= count <= MOST_BATCHES:
        raise ValueError(
            f"{source.name} gives {counted(count, 'batch')}, and a backtest needs from "
            f"{FEWEST_BATCHES} to {MOST_BATCHES}: choose another --batch-size."
        )
    batches = [rows[numbers == number] for number in np.unique(numbers)]
    meter = Progress(progress, count - 1)
    periods = periods_in(dataset, sample.time)
    mixed = method.tune(Tuner(splitter, batches[0], meter.tick)).estimator if is_mixed else None
    comparison, steps, history = replay(splitter, batches, controls, periods, mixed, meter)
    frame = pl.DataFrame(steps, infer_schema_length=None)
    names = sample.target, sample.classes, sample.tasks.names
    result = BacktestResult(count, comparison, frame, dataset.profile.notes, history, *names)
    finish(result, None, report, meter)
    return result
