"""The whole procedure, tuning included, against its baselines on rows that none of them saw."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from kinlearn._base.differences import Difference, outcome, paired_difference
from kinlearn._base.progress import Progress
from kinlearn.evaluation import baselines, sharing
from kinlearn.evaluation.baselines import BOOSTING, LAST_VALUE, OVERALL_MEAN, TASK_MEAN
from kinlearn.evaluation.boosting import boosting
from kinlearn.evaluation.linear_baselines import DUMMIES, PLAIN, POOLED, SEPARATE, plain_model
from kinlearn.evaluation.metrics import loss_unit, mean_task_auc, summarise
from kinlearn.selection.date_features import tuner_for
from kinlearn.selection.method import Method
from kinlearn.selection.splits import Fold, Splitter
from kinlearn.selection.tuning import Choice
from kinlearn.trees.boosting import has_lightgbm

MODEL, UNGROUPED = "this model", "same shape, no groups"
COMPARISON_ROWS = 200_000
FEWEST_ROWS = 20
_FOLDS = 4
_TOO_EXACT = 1e-6  # of the variance
# With more than these, one held-out quarter is enough. With fewer, all four folds are used.
_AMPLE_ROWS, _AMPLE_TASKS = 2000, 100


@dataclass(frozen=True)
class Entry:
    """One model's held-out scores, and by how much "this model" beats it in the main metric.

    `outcome` is 1 if "this model" clearly does, -1 if it clearly loses, and otherwise 0.
    `same_as` names an earlier entry that made the same predictions.
    """

    name: str
    scores: dict[str, float | None]
    gain: Difference | None
    outcome: int = 0
    same_as: str | None = None


@dataclass(frozen=True)
class WorseTask:
    """A task on which the rival did better; `clear` if its own 95% interval says so."""

    task: str
    rows: int
    gain: float
    clear: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class _PerTask:
    """Holds the per-task results in a slot, so that `vars`, and hence --json, leaves them out."""

    task_gains: dict[str, float] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Comparison(_PerTask):
    """The comparison's result. `rival` is the best simpler model, and `metric` is the gains' unit.

    `task_gains` has each held-out task's gain over the rival.
    """

    split: str
    test_rows: int
    test_tasks: int
    metric: str
    entries: list[Entry]
    rival: str
    sharing_helps: bool
    boosting_does_better: bool
    verdict: list[str]
    worse_tasks: list[WorseTask]
    sharing_curve: sharing.SharingCurve | None = None


def plan_folds(splitter: Splitter) -> list[Fold]:
    """The folds to compare on; none if there are too few rows."""
    rows = splitter.sample(np.arange(len(splitter.data.y)), COMPARISON_ROWS)
    if len(rows) < FEWEST_ROWS:
        return []
    folds = splitter.folds(rows, _FOLDS)
    ample = len(rows) >= _AMPLE_ROWS
    if splitter.kind == "new-tasks":
        ample = ample and len(splitter.data.tasks.keys) >= _AMPLE_TASKS
    return folds[:1] if ample or splitter.kind == "time" else folds


def _predict_fold(
    splitter: Splitter, fold: Fold, methods: Sequence[Method], kernel: str, progress: Progress
) -> tuple[dict[str, np.ndarray], Fold, Choice]:
    """Each model's predictions; and the fold and the settings that "this model" was tuned to.

    The linear baselines get the same features as "this model". Otherwise the gain from dropping a bad
    trend would be credited to sharing.
    """
    tuner = tuner_for(methods[0], splitter, fold.train, progress.tick, kernel)
    choices: list[Choice] = []
    whole, fold = fold, replace(fold, left_out=tuner.splitter.left_out)
    # A model that is tuned by validation gets no more of it than its rivals do.
    for_rivals = tuner.with_fewer_folds() if methods[0].learns_its_penalties else tuner
    for method in methods:
        progress.begin(f"Comparing: {method.title}")
        own = for_rivals if choices else tuner
        choices.append(method.settled(method.tune(own), fold.training, own))
    candidates = {m.title: choice.predict(fold) for m, choice in zip(methods, choices, strict=True)}
    predictions = {MODEL: candidates[methods[0].title]} | (candidates if methods[1:] else {})
    predictions[_mean_name(splitter)] = baselines.task_mean(fold)
    for name, structure in _structures(splitter, methods[0]).items():
        progress.begin(f"Comparing: {name}")
        predictions[name] = plain_model(for_rivals, structure, methods[0], choices[0]).predict(fold)
    if splitter.data.task and (ungrouped := methods[0].without_groups(choices[0])):
        predictions[UNGROUPED] = ungrouped.predict(fold)
    progress.begin(f"Comparing: {BOOSTING}")
    if has_lightgbm():
        predictions[BOOSTING] = boosting(
            [fold] if fold.left_out == whole.left_out else [fold, whole], splitter
        )
    if splitter.kind == "time":
        predictions[LAST_VALUE] = baselines.last_value(fold)
    return predictions, fold, choices[0]


def _mean_name(splitter: Splitter) -> str:
    return TASK_MEAN if splitter.data.task else OVERALL_MEAN


def _structures(splitter: Splitter, method: Method) -> dict[str, str]:
    """The linear baselines, by name. There is none if it would be the model itself."""
    if splitter.data.task:
        return {name: name for name in (POOLED, DUMMIES, SEPARATE)}
    return {} if method.is_plain and len(splitter.data.groups) == 1 else {PLAIN: POOLED}


def count_stages(splitter: Splitter, folds: list[Fold], methods: Sequence[Method]) -> int:
    each = len(methods) + len(_structures(splitter, methods[0])) + 1
    return len(folds) * (each + _has_curve(splitter, methods[0]))


def _has_curve(splitter: Splitter, method: Method) -> bool:
    return len(splitter.data.tasks.keys) > 1 and bool(method.sharing_values)


def compare(
    splitter: Splitter,
    folds: list[Fold],
    methods: Sequence[Method],
    kernel: str,
    progress: Progress,
) -> Comparison:
    data = splitter.data
    by_fold, tuned_folds, choices = zip(
        *(_predict_fold(splitter, fold, methods, kernel, progress) for fold in folds), strict=True
    )
    predictions = {name: np.concatenate([each[name] for each in by_fold]) for name in by_fold[0]}
    rows = np.concatenate([fold.test for fold in folds])
    y, tasks, clusters = data.y[rows], data.tasks.codes[rows], splitter.clusters(rows)
    metric, unit = loss_unit(data, rows)
    losses = {name: data.errors(rows, values) / unit for name, values in predictions.items()}
    gains = {
        name: paired_difference(loss - losses[MODEL], clusters) for name, loss in losses.items()
    }

    entries: list[Entry] = []
    size = float(losses[MODEL].mean())
    explained = gains[mean := _mean_name(splitter)].mean
    is_exact = not data.classes and size < _TOO_EXACT * explained
    # Or differences in rounding would count as wins.
    size = explained if is_exact else size
    for name, values in predictions.items():
        scores = summarise(data, rows, values)
        if data.n_classes == 2 and data.task:
            # Within a fold: each has its own calibration, which would scramble a joint ranking.
            fold_numbers = np.repeat(np.arange(len(folds)), [len(fold.test) for fold in folds])
            scores["task_auc"] = mean_task_auc(
                y == 1, values[:, 1], tasks * len(folds) + fold_numbers
            )
        gain = None if name == MODEL else gains[name]
        same = (each.name for each in entries if _agree(values, predictions[each.name]))
        entries.append(Entry(name, scores, gain, outcome(gains[name], size), next(same, None)))
    simple = [name for name in (mean, PLAIN, POOLED, DUMMIES, SEPARATE, UNGROUPED) if name in gains]
    rival = min(simple, key=lambda name: gains[name].mean)
    unbeaten = [name for name in simple if outcome(gains[name], size) <= 0]
    reference = rival if rival in unbeaten or not unbeaten else unbeaten[0]
    over_rival, counts = losses[rival] - losses[MODEL], np.bincount(tasks)
    totals = np.bincount(tasks, over_rival)
    by_task = {data.tasks.names[t]: float(totals[t] / counts[t]) for t in np.flatnonzero(counts)}
    headline = _headline(reference, outcome(gains[reference], size), unbeaten, bool(data.task))
    verdict = [f"{headline} ({gains[reference].described(metric)})."]
    verdict += _other_findings(gains, size, metric)
    is_beaten = BOOSTING in gains and outcome(gains[BOOSTING], size) < 0
    if BOOSTING not in gains:
        verdict.append("Boosting was not tried, as LightGBM needs the system's OpenMP library.")
    elif is_beaten and not methods[0].may_have_trees:
        verdict[1] += f" {methods[0].how_to_add_curves(kernel)}"
    for other in methods[1:]:
        if outcome(gain := gains[other.title], size) < 0:
            verdict.append(
                f"{other.title} does better ({gain.described(metric)}): --model {other.name} "
                "fits it, but it cannot be refreshed, or exported as a table."
            )
    if is_exact:
        verdict.insert(0, "The fit is all but exact: is the target computed from the features?")
    return Comparison(
        split=splitter.kind,
        test_rows=len(rows),
        test_tasks=len(np.unique(tasks)),
        metric=metric,
        entries=entries,
        rival=rival,
        sharing_helps=data.task is not None and not unbeaten,
        boosting_does_better=is_beaten,
        verdict=verdict,
        worse_tasks=worse_tasks(over_rival, tasks, data.tasks.names) if data.task else [],
        sharing_curve=sharing.sweep(tuned_folds, methods[0], choices, progress)
        if _has_curve(splitter, methods[0])
        else None,
        task_gains=by_task if data.task else {},
    )


def _agree(first: np.ndarray, second: np.ndarray) -> bool:
    return np.allclose(first, second, 1e-12, 1e-7 * np.ptp(first))


def _headline(rival: str, result: int, unbeaten: list[str], has_tasks: bool) -> str:
    """What the comparison with the simpler models shows. `result` is the outcome against `rival`."""
    if result > 0:
        finding = f"beats the best simpler one, '{rival}'"
        return f"Sharing helps: this model {finding}" if has_tasks else f"This model {finding}"
    finding = "does better" if result else "is as good, as far as these rows can tell"
    if not has_tasks:
        return f"The simpler model '{rival}' {finding}"
    # Penalised dummies share the slopes and shrink the intercepts, which is sharing too.
    if unbeaten == [DUMMIES]:
        return (
            f"Simpler sharing is enough: this model beats '{POOLED}' and '{SEPARATE}', but "
            f"'{DUMMIES}', in which tasks differ only in level, {finding}"
        )
    return f"Sharing does not help: the simpler model '{rival}' {finding}"


def _other_findings(gains: dict[str, Difference], size: float, metric: str) -> list[str]:
    verdict = []
    for name, title in ((BOOSTING, "Boosting"), (LAST_VALUE, "Repeating the last value")):
        if name in gains:
            result = ["does better", "is not clearly better or worse", "does worse"][
                outcome(gains[name], size) + 1
            ]
            verdict.append(f"{title} {result} ({gains[name].described(metric)}).")
    return verdict


def worse_tasks(gains: np.ndarray, tasks: np.ndarray, names: list[str]) -> list[WorseTask]:
    """The tasks on which the rival does better, ordered by the total loss that they add."""
    totals, order = np.bincount(tasks, gains), np.argsort(tasks, kind="stable")
    starts = np.searchsorted(tasks[order], np.arange(len(totals) + 1))
    worse = []
    for task in np.argsort(totals, kind="stable")[: np.count_nonzero(totals < 0)]:
        rows = order[starts[task] : starts[task + 1]]
        gain = paired_difference(gains[rows], rows)
        worse.append(WorseTask(names[task], len(rows), gain.mean, gain.high < 0))
    return worse
