"""Ways of dealing with new data, compared on rows that none of them saw: once, or through time."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from kinlearn._base.differences import Difference, outcome, paired_difference
from kinlearn._base.progress import Progress
from kinlearn._base.words import counted
from kinlearn.datasets.sample import Sample
from kinlearn.evaluation import baselines
from kinlearn.evaluation.metrics import loss_unit, mean_task_auc, summarise
from kinlearn.refresh.batches import first_shocks
from kinlearn.refresh.controls import Controls
from kinlearn.refresh.refits import (
    Refit,
    count_differences,
    fit_afresh,
    fit_mixed_afresh,
)
from kinlearn.refresh.refresher import Refresher, Revision, grown
from kinlearn.selection.fitted import Fitted
from kinlearn.selection.mixed import nested_groupings
from kinlearn.selection.shapes import MixedLearner
from kinlearn.selection.splits import Fold, Splitter
from kinlearn.selection.tuning import quietly
from kinlearn.tables.tallies import tallies_of
from kinlearn.terms.automatic import automatic_encoding, extended
from kinlearn.terms.reported import ReportedTerms
from kinlearn.tracking.memory import Memory

KEEP, REFRESH = "keep the old model", "refresh"
SHARED, BY_TASK = "shared refresh", "refresh by task"
_FAR_BEHIND = 0.1  # of the loss
_PATH_POINTS = 5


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

    After an update, `path` has the `changes` and the held-out `score` in `metric` of refreshes with
    ever more changes. It is for display, and plays no part in choosing one.
    """

    test_rows: int
    metric: str
    policies: list[Policy]
    stability_cost: Difference
    verdict: list[str]
    path: list[dict[str, float]] = field(default_factory=list)


@dataclass(frozen=True, repr=False, eq=False)
class History:
    """Slopes in the user's units through a backtest. The last axes are (equations, features).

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
    metric, unit = loss_unit(splitter.data, rows)
    losses = {
        name: splitter.data.errors(rows, values) / unit for name, values in predictions.items()
    }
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
        (name for name in gains if name not in (KEEP, REFRESH, SHARED, BY_TASK)),
        key=lambda n: gains[n].mean,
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
    if BY_TASK in gains and outcome(gains[BY_TASK], size) < 0:
        counts = f"{counted(changes[BY_TASK], 'change')} against {changes[REFRESH]:,.0f}"
        evidence = gains[BY_TASK].described(metric)
        verdict.append(f"With --no-shared-changes, a refresh does better: {counts} ({evidence}).")
    if SHARED in gains and (result := outcome(gains[SHARED], size)) <= 0:
        counts = f"{counted(changes[SHARED], 'change')} against {changes[REFRESH]:,.0f}"
        if result or 0 < 2 * changes[SHARED] < changes[REFRESH]:
            finding = "does better" if result else "does as well"
            evidence = gains[SHARED].described(metric)
            verdict.append(f"With shared changes, a refresh {finding}: {counts} ({evidence}).")
    cost = paired_difference(losses[REFRESH] - losses[rival], clusters)
    return PolicyComparison(len(rows), metric, policies, cost, verdict)


def refits_of(mixed: MixedLearner | None) -> dict[str, Refit]:
    """The ways to fit afresh, by the model's name. The last also makes a backtest's first model."""
    if mixed:
        return {"mixed model": partial(fit_mixed_afresh, mixed)}
    return {"Lasso": partial(fit_afresh, "lasso"), "ridge": partial(fit_afresh, "ridge")}


def _like(old: Fitted, splitter: Splitter) -> MixedLearner | None:
    """What would fit a mixed model of the same kind afresh."""
    if not (description := old.description).is_mixed:
        return None
    data, split = splitter.data, (splitter.kind, splitter.seed)
    shape = {None: "linear", "trees": "trees"}.get(description.shape, "smooth")
    family = description.fits[0].family if len(description.fits) == 1 else old.predictor.family
    nested = nested_groupings(data)
    return MixedLearner(family, data.n_classes, nested, shape, *split)


def _refreshes(controls: Controls) -> dict[str, Controls]:
    """The refresh that was asked for, and the other kind."""
    other = replace(controls, shared_changes=not controls.shared_changes)
    return {REFRESH: controls, SHARED if other.shared_changes else BY_TASK: other}


def _count(done: Revision) -> int:
    return count_differences(done.model, done.refresher.old) if done.is_live else done.n_changes


def compare_once(
    done: Revision, folds: list[Fold], progress: Progress
) -> tuple[PolicyComparison, bool]:
    """The comparison, and whether the model has broken down beyond what the refresh repairs.

    Each policy learns from a fold's other rows, and its changes are those that it made there. If the
    refresh on all the rows has changed nothing, the old model stands for it.
    """
    refresher = done.refresher
    old, splitter, data = refresher.old, refresher.splitter, refresher.splitter.data
    refreshes = {REFRESH: refresher.controls} if done.is_live else _refreshes(refresher.controls)
    refits = {f"fresh {name}": own for name, own in refits_of(_like(old, splitter)).items()}
    names = dict.fromkeys((KEEP, REFRESH, *refits, *refreshes))
    predicted: dict[str, list[np.ndarray]] = {name: [] for name in names}
    counts: dict[str, list[int]] = {name: [] for name in names}
    paths = []
    progress.begin("Comparing on held-out rows")
    for fold in folds:
        found, held_out = dict.fromkeys((KEEP, REFRESH), (old, 0)), data.take(fold.test)
        with quietly():
            for name, controls in refreshes.items():
                if name != REFRESH or done.model is not old:
                    own = replace(refresher, controls=controls).on(fold.train)
                    found[name] = own.model, _count(own)
                    if name == REFRESH and done.n_changes:
                        paths.append(_path(own, held_out, done.n_changes))
        for name, refit in refits.items():
            model = refit(splitter, fold.train, progress.tick)
            found[name] = model, count_differences(model, old)
        for name, (model, count) in found.items():
            predicted[name].append(model.predict(held_out))
            counts[name].append(count)
    changes = {name: float(np.mean(each)) for name, each in counts.items()}
    rows = np.concatenate([fold.test for fold in folds])
    predictions = {name: np.concatenate(values) for name, values in predicted.items()}
    clusters = splitter.clusters(rows)
    judged = _judge(splitter, rows, clusters, predictions, changes)
    plain = data.errors(rows, np.concatenate([baselines.task_mean(fold) for fold in folds]))
    errors = {name: data.errors(rows, each) for name, each in predictions.items()}
    path = []
    for points in zip(*paths, strict=True):
        scores = summarise(data, rows, np.concatenate([values for _, values in points]))
        score = scores["log_loss" if data.classes else "r2" if "r2" in scores else "d2"]
        if score is not None:
            path.append({"changes": float(np.mean([n for n, _ in points])), "score": score})
    return replace(judged, path=path), _has_broken_down(errors, plain, clusters)


def _has_broken_down(
    errors: dict[str, np.ndarray], plain: np.ndarray, clusters: np.ndarray
) -> bool:
    """Whether even the refreshed model is far behind, with under half of the gain over `plain` means."""
    own, best = errors[REFRESH], min([plain, *errors.values()], key=np.mean)
    is_beaten = outcome(paired_difference(own - best, clusters), float(best.mean())) > 0
    furthest = max((plain.mean() + best.mean()) / 2, (1 + _FAR_BEHIND) * best.mean())
    return is_beaten and bool(own.mean() > furthest)


def _path(own: Revision, held_out: Sample, most: int) -> list[tuple[int, np.ndarray]]:
    """The changes and the predictions of refreshes under ever looser caps, starting from none."""
    limits, found = own.refresher.deployed.limits, []
    caps = np.unique(np.geomspace(1, most + 1, _PATH_POINTS).round().astype(int) - 1)[:-1]
    for changes in [
        *(own.within(limits._replace(max_changes=int(cap))) for cap in caps),
        own.changes,
    ]:
        found.append((int(np.count_nonzero(changes)), own.changed_by(changes).predict(held_out)))
    return found


def _slopes(model: Fitted) -> np.ndarray:
    """Each task's reported slopes. For labels, they are in log odds."""
    encoding, predictor, *_ = model
    slopes = ReportedTerms(encoding).of(predictor.equations)[:-1, :, :-1]
    return slopes * (predictor.calibration.slope if predictor.calibration else 1.0)


def _widened(slopes: np.ndarray, width: int) -> np.ndarray:
    """A feature that had not yet appeared had a slope of zero."""
    return np.pad(slopes, [(0, 0)] * (slopes.ndim - 1) + [(0, width - slopes.shape[-1])])


def replay(
    splitter: Splitter,
    batches: list[np.ndarray],
    controls: Controls,
    periods: np.ndarray | None,
    mixed: MixedLearner | None,
    progress: Progress,
) -> tuple[PolicyComparison, list[dict[str, object]], History]:
    """Score each policy on every batch with what it learned from the earlier ones.

    All start from one ridge, or `mixed` model, of the first batch, so they differ from the third
    on. Returns the comparison, whose changes are per refresh, each step's scores and changes,
    and the coefficients.
    """
    data, methods, refreshes = splitter.data, refits_of(mixed), _refreshes(controls)
    refits = {f"fresh {name}": refit for name, refit in methods.items()}
    on_all = {f"{name} on all data": refit for name, refit in methods.items()}
    n_levels = [len(levels.keys) for levels in data.groups.values()]
    encoding = splitter.encoding or automatic_encoding(tallies_of(data.variables, batches[0]))
    progress.begin("Replaying the batches")
    first = list(methods.values())[-1](
        replace(splitter, encoding=encoding), batches[0], progress.tick
    )
    splitter = replace(splitter, data=(data := replace(data, family=first.predictor.family)))
    models = dict.fromkeys((KEEP, REFRESH, *refits, *on_all, *refreshes), first)
    early = None if periods is None else periods[batches[0]]
    memory = Memory(shocks=first_shocks(first, data.take(batches[0]), early))
    memories = dict.fromkeys(refreshes, memory)
    predicted: dict[str, list[np.ndarray]] = {name: [] for name in models}
    counts: dict[str, list[int]] = {name: [] for name in models}
    steps: list[dict[str, object]] = []
    start = _slopes(first)
    means = {name: [start.mean(axis=0)] for name in models}
    for step in range(1, len(batches) - 1):
        progress.begin("Replaying the batches")
        latest, so_far, coming = (
            batches[step],
            np.concatenate(batches[: step + 1]),
            batches[step + 1],
        )
        growing = [
            v for v in data.variables if v.column not in encoding.kinds or v.part == "category"
        ]
        encoding = extended(encoding, tallies := tallies_of(growing, so_far))
        now = replace(splitter, encoding=encoding)
        before = {name: grown(model, tallies, n_levels) for name, model in models.items()}
        models[KEEP], made = before[KEEP], {}
        earlier, groups = np.concatenate(batches[:step]), list(data.groups.values())
        seen = [np.bincount(each.codes[earlier], minlength=len(each.keys)) for each in groups]
        for name, own in refreshes.items():
            known = memories[name], len(models[name].encoding.features), seen, periods
            with quietly():
                done = Refresher(before[name], now, own, *known, progress.tick).on(latest)
                models[name], made[name] = done.model, _count(done)
                memories[name] = done.memory if own.shared_changes else memory
        models |= {name: each(now, latest, progress.tick) for name, each in refits.items()}
        models |= {name: each(now, so_far, progress.tick) for name, each in on_all.items()}
        coming_rows = data.take(coming)
        for name, model in models.items():
            predicted[name].append(model.predict(coming_rows))
            means[name].append(_slopes(model).mean(axis=0))
            counts[name].append(
                made[name] if name in made else count_differences(model, before[name])
            )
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
    width = len((terms := ReportedTerms(encoding)).names)
    history = History(
        terms.names,
        terms.spread,
        {name: np.array([_widened(m, width) for m in values]) for name, values in means.items()},
        _widened(start, width),
        _slopes(models[REFRESH]),
    )
    return comparison, steps, history
