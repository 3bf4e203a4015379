"""Ways of dealing with new data, compared on rows that none of them saw: once, or through time."""

from dataclasses import dataclass, field, replace

import numpy as np

from kinlearn._base.differences import Difference, outcome, paired_difference
from kinlearn._base.progress import Progress
from kinlearn.evaluation import baselines
from kinlearn.evaluation.metrics import loss_unit, mean_task_auc, summarise
from kinlearn.scoring.predictor import Predictor
from kinlearn.selection.refits import deployed, fit_afresh, refreshed
from kinlearn.selection.splits import Fold, Splitter
from kinlearn.tables.recipe import Recipe
from kinlearn.transfer.refresh import RefreshPaths

KEEP, REFRESH, ALL_DATA = "keep the old model", "refresh", "Lasso on all data"
FRESH = {"fresh Lasso": "lasso", "fresh ridge": "ridge"}


@dataclass(frozen=True)
class Policy:
    """Held-out scores, the coefficients changed, and by how much the refresh beats this policy."""

    name: str
    scores: dict[str, float | None]
    changes: float
    gain: Difference | None


@dataclass(frozen=True)
class PolicyComparison:
    """`stability_cost` is what the refresh loses, in `metric`, against the best refit.

    After an update, `path` has the `changes` and the held-out `score` in `metric` of ever freer
    refreshes. It is for display, and plays no part in choosing one.
    """

    test_rows: int
    metric: str
    policies: list[Policy]
    stability_cost: Difference
    verdict: list[str]
    path: list[dict[str, float]] = field(default_factory=list)


@dataclass(frozen=True, repr=False, eq=False)
class History:
    """Slopes in the user's units through a backtest. The last axes are (planes, features).

    `means` has each policy's mean over tasks, after each batch that it learned. `first` and `last`
    are each task's at the start and after the last refresh.
    """

    features: list[str]
    spread: np.ndarray
    means: dict[str, np.ndarray]
    first: np.ndarray
    last: np.ndarray


def _judge(
    splitter: Splitter,
    rows: np.ndarray,
    clusters: np.ndarray,
    predictions: dict[str, np.ndarray],
    changes: dict[str, float],
) -> PolicyComparison:
    y, family = splitter.data.y[rows], splitter.data.family
    metric, unit = loss_unit(splitter.data, rows)
    losses = {name: family.error(y, values) / unit for name, values in predictions.items()}
    gains = {
        name: paired_difference(loss - losses[REFRESH], clusters) for name, loss in losses.items()
    }
    policies = [
        Policy(
            name,
            summarise(splitter.data, rows, values),
            changes[name],
            None if name == REFRESH else gains[name],
        )
        for name, values in predictions.items()
    ]
    rival = min(
        (name for name in gains if name not in (KEEP, REFRESH)), key=lambda n: gains[n].mean
    )
    size = float(losses[REFRESH].mean())
    against_old = ["does worse than", "cannot be told apart from", "beats"][
        outcome(gains[KEEP], size) + 1
    ]
    price = [
        "Stability has a price: '{}' does better",
        "Stability has no clear price: the best refit, '{}', cannot be told apart from it",
        "Stability costs nothing: the best refit, '{}', does worse",
    ][outcome(gains[rival], size) + 1]
    verdict = [
        f"Refreshing {against_old} keeping the old model ({gains[KEEP].described(metric)}).",
        f"{price.format(rival)} ({gains[rival].described(metric)}).",
    ]
    cost = paired_difference(losses[REFRESH] - losses[rival], clusters)
    return PolicyComparison(len(rows), metric, policies, cost, verdict)


def compare_once(
    old: Predictor,
    new: Predictor,
    splitter: Splitter,
    folds: list[Fold],
    max_changes: int | None,
    progress: Progress,
) -> tuple[PolicyComparison, bool]:
    """The comparison, whose changes are those of fits to all rows, and whether `old` has broken down."""
    predicted: dict[str, list[np.ndarray]] = {name: [] for name in (KEEP, REFRESH, *FRESH)}
    for fold in folds:
        progress.begin("Comparing on held-out rows")
        trial, _ = refreshed(old, splitter, fold.train, max_changes, progress.tick)
        models = _alternatives(old, trial, splitter, fold.train, progress)
        for name, model in models.items():
            predicted[name].append(model.predict(fold.held_out))
    progress.begin("Counting what a refit would change")
    final = _alternatives(old, new, splitter, np.arange(len(splitter.data.y)), progress)
    changes: dict[str, float] = {name: model.count_changes(old) for name, model in final.items()}

    rows = np.concatenate([fold.test for fold in folds])
    predictions = {name: np.concatenate(values) for name, values in predicted.items()}
    y, family, clusters = splitter.data.y[rows], splitter.data.family, splitter.clusters(rows)
    # The old model has broken down if it is clearly beaten, and keeps under half of what a model can
    # gain over the task mean.
    plain = family.error(y, np.concatenate([baselines.task_mean(fold) for fold in folds]))
    kept = family.error(y, predictions[KEEP])
    best = min([plain, *(family.error(y, values) for values in predictions.values())], key=np.mean)
    beaten = outcome(paired_difference(kept - best, clusters), float(best.mean())) > 0
    broken = beaten and bool(kept.mean() > (plain.mean() + best.mean()) / 2)
    judged = _judge(splitter, rows, clusters, predictions, changes)
    return replace(judged, path=_path(old, splitter, folds)), broken


def _path(old: Predictor, splitter: Splitter, folds: list[Fold]) -> list[dict[str, float]]:
    """Refreshes with transfer=1, which reaches zero changes. Those are counted on all rows."""
    data, recipe = splitter.data, folds[0].recipe
    whole = RefreshPaths(source := deployed(old, recipe), data.design(recipe))
    strengths = whole.strengths()
    losses = np.hstack(
        [
            RefreshPaths(source, f.training).held_out_errors(f.held_out, 1.0, strengths)
            for f in folds
        ]
    )
    _, unit = loss_unit(data, np.concatenate([fold.test for fold in folds]))
    scores = losses.mean(axis=1) if data.classes else 1 - losses.mean(axis=1) / unit
    points = zip(whole.count_changes(1.0, strengths).tolist(), scores.tolist(), strict=True)
    return [{"changes": changes, "score": score} for changes, score in points]


def _slopes(model: Predictor, recipe: Recipe) -> np.ndarray:
    """For labels, in log odds."""
    slopes = recipe.coefficients(model.planes.values)[:-1, :, :-1]
    return slopes * (model.calibration.slope if model.calibration else 1.0)


def _alternatives(
    old: Predictor, new: Predictor, splitter: Splitter, rows: np.ndarray, progress: Progress
) -> dict[str, Predictor]:
    fresh = {name: fit_afresh(kind, splitter, rows, progress.tick) for name, kind in FRESH.items()}
    return {KEEP: old, REFRESH: new} | fresh


def _widened(slopes: np.ndarray, width: int) -> np.ndarray:
    """A feature that had not yet appeared had a slope of zero."""
    return np.pad(slopes, [(0, 0)] * (slopes.ndim - 1) + [(0, width - slopes.shape[-1])])


def replay(
    splitter: Splitter, batches: list[np.ndarray], max_changes: int | None, progress: Progress
) -> tuple[PolicyComparison, list[dict[str, object]], History]:
    """Score each policy on every batch with what it learned from the earlier ones.

    All start from one Lasso of the first batch, so they differ from the third batch on. Returns the
    comparison, whose changes are per refresh, each step's scores and changes, and the coefficients.
    """
    data, n_tasks = splitter.data, len(splitter.data.tasks.keys)
    recipe = Recipe.learn(data.variables, batches[0])
    progress.begin("Replaying the batches")
    first = fit_afresh("lasso", replace(splitter, recipe=recipe), batches[0], progress.tick)
    models = dict.fromkeys((KEEP, REFRESH, *FRESH, ALL_DATA), first)
    predicted: dict[str, list[np.ndarray]] = {name: [] for name in models}
    counts: dict[str, list[int]] = {name: [] for name in models}
    steps: list[dict[str, object]] = []
    start = _slopes(first, recipe)
    means = {name: [start.mean(axis=0)] for name in models}
    for step in range(1, len(batches) - 1):
        progress.begin("Replaying the batches")
        latest, so_far, coming = (
            batches[step],
            np.concatenate(batches[: step + 1]),
            batches[step + 1],
        )
        recipe = recipe.extended(data.variables, so_far)
        now = replace(splitter, recipe=recipe)
        before = {name: model.grown(n_tasks, len(recipe.centre)) for name, model in models.items()}
        new, _ = refreshed(before[REFRESH], now, latest, max_changes, progress.tick)
        models = _alternatives(before[KEEP], new, now, latest, progress)
        models[ALL_DATA] = fit_afresh("lasso", now, so_far, progress.tick)
        design, seen = data.design(recipe, coming), np.unique(data.tasks.codes[so_far])
        for name, model in models.items():
            predicted[name].append(model.predict(design))
            means[name].append(_slopes(model, recipe).mean(axis=0))
            counts[name].append(model.count_changes(before[name], seen))
            record = {
                "batch": step + 2,
                "rows": len(coming),
                "policy": name,
                "changes": counts[name][-1],
            }
            steps.append(record | summarise(data, coming, predicted[name][-1]))

    rows = np.concatenate(batches[2:])
    batch_of = np.repeat(np.arange(len(batches) - 2), [len(batch) for batch in batches[2:]])
    predictions = {name: np.concatenate(values) for name, values in predicted.items()}
    changes = {name: float(np.mean(values)) for name, values in counts.items()}
    comparison = _judge(splitter, rows, batch_of, predictions, changes)
    for policy in comparison.policies if data.n_classes == 2 else ():
        policy.scores["auc"] = mean_task_auc(
            data.y[rows] == 1, predictions[policy.name][:, 1], batch_of
        )
    width = len(recipe.scale)
    history = History(
        recipe.names(),
        recipe.spread,
        {name: np.array([_widened(m, width) for m in values]) for name, values in means.items()},
        _widened(start, width),
        _slopes(models[REFRESH], recipe),
    )
    return comparison, steps, history
