"""Which families could describe a target, and which of them predicts held-out rows best."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import log_ndtr, logsumexp

from kinlearn._base.differences import paired_difference
from kinlearn.datasets.dataset import Dataset
from kinlearn.datasets.sample import Sample
from kinlearn.families.family import Family
from kinlearn.families.ordinal import Ordinal
from kinlearn.families.proportion import lacks_trials
from kinlearn.families.table import number_family, usual_family
from kinlearn.mixed.solver import fit_mixed
from kinlearn.selection.splits import Fold
from kinlearn.selection.tuning import Choice, Tuner, quietly
from kinlearn.terms.level_order import unknown_order

_LARGE_COUNT = 20  # for counts this large, a density approximates the probability well
_AMPLE_HELD_OUT = 1000
_CELL = np.arange(-4, 5) / 9  # places about a rounded value, in steps
_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(11)


def possible_families(data: Sample, low: float, high: float, has_exposure: bool) -> list[Family]:
    """The families that could describe the target, simplest first. `low` and `high` are its range."""
    y = data.y
    is_whole, trials = bool((y == y.round()).all()), y * data.weights
    if (
        low >= 0
        and high <= 1
        and data.weights.max() > 1
        and np.allclose(trials, trials.round(), 0, 0.02)
        and not lacks_trials(y, data.weights).any()
    ):
        return [number_family("binomial")]
    names = ["gaussian"] * (not has_exposure or low < 0)
    if low >= 0:
        names += ["poisson", "negative-binomial"] * is_whole
        names += ["beta"] * (low > 0 and high < 1 and not has_exposure)
        if not is_whole or np.median(y[y > 0]) >= _LARGE_COUNT:
            names.append("gamma" if low > 0 else "tweedie")
    return [number_family(name, "auto") for name in names]


def label_families(
    dataset: Dataset, name: str, link: str | None, labels: Sequence[str]
) -> tuple[Dataset, list[Family]]:
    """The families that `name` stands for, simplest first, and the dataset with any order they need."""
    count = len(classes := dataset.classes or [])
    if name == "ordinal" and count == 2:
        raise ValueError("The ordinal family needs three labels or more: for two, use binomial.")
    ordered = dataset.in_order() if name in ("ordinal", "auto") and count > 2 else None
    if ordered is None:
        if name == "ordinal":
            raise unknown_order(classes)
        return dataset, [usual_family(count, link)]
    sample, ordinal = ordered.uniform_sample, Ordinal().with_link(link)
    counts = np.bincount(sample.y, sample.weights / (sample.weights.mean() or 1.0), count)
    ordinal = ordinal.with_labels(list(labels or ordered.classes or ()), counts)
    return ordered, [ordinal, *[usual_family(count)] * (name == "auto")]


def suggestion(y: np.ndarray) -> str | None:
    """Advice for a Gaussian model whose target looks like counts or skewed amounts, or None."""
    if y.min() < 0 or not np.ptp(y):
        return None
    skew = (((y - y.mean()) / y.std()) ** 3).mean()
    if (y == y.round()).all() and np.median(y[y > 0]) < 10 * _LARGE_COUNT:
        kind, family = "counts", "poisson"
        is_apt = skew > 0.8 or (skew > 0.2 and (y == 0).mean() > 0.01)
    else:
        kind, family, is_apt = "skewed amounts", "gamma" if y.min() > 0 else "tweedie", skew > 1
    advice = f"--family {family} keeps predictions above zero, and --family auto tests which suits"
    return f"The target looks like {kind}: {advice}." if is_apt else None


def best_family(families: Sequence[Family], tuner: Tuner, rough: Choice) -> Family:
    """The simplest family whose held-out log-likelihood is not clearly worse than the best.

    Labels are fitted by the `rough` choice, with each family in turn.
    """
    if len(families) == 1:
        return families[0]
    folds = tuner.folds[: 1 if len(tuner.folds[0].test) >= _AMPLE_HELD_OUT else None]
    step, scores = _step(tuner.data.y), []
    for family in families:
        own = rough._replace(estimator=replace(rough.estimator, family=family))
        held = (
            _label_scores(own, fold) if family.has_classes else _log_scores(family, fold, step)
            for fold in folds
        )
        scores.append(np.concatenate(list(held)))
        tuner.on_step()
    best, rows = max(scores, key=np.mean), np.concatenate([fold.test for fold in folds])
    clusters = tuner.splitter.clusters(rows[tuner.data.weights[rows] > 0])
    # A few huge errors make a poor family's mean uncertain, so a gap of 0.02 also rules it out.
    gaps = (paired_difference(best - each, clusters) for each in scores)
    return next(
        f for f, gap in zip(families, gaps, strict=True) if gap.low <= 0 and gap.mean < 0.02
    )


def _label_scores(choice: Choice, fold: Fold) -> np.ndarray:
    return -fold.data.errors(fold.test, choice.predict(fold))[fold.data.weights[fold.test] > 0]


def _step(y: np.ndarray) -> float:
    """What the values were rounded to: 1 if they are whole, and 0 if they show no coarse grid."""
    if (y == y.round()).all():
        return 1.0
    step = np.diff(values := np.unique(np.append(y, 0.0))).min()
    if np.median(np.abs(y[y != 0])) > _LARGE_COUNT * step:
        return 0.0
    return float(step) * np.allclose(values, (values / step).round() * step, 0, 0.05 * step)


def _log_scores(family: Family, fold: Fold, step: float) -> np.ndarray:
    """The log of each held-out value's probability or density, the score's uncertainty included.

    The values were rounded to this `step`.
    """
    with quietly():
        fit = fit_mixed(fold.training, fold.training.terms, family, is_fold=True)
    rows = fold.held_out.take(fold.held_out.weights > 0)
    y, weights, family = rows.target, rows.weights, fit.family
    scores = rows.add_offset(fit.effects.scores(rows))[:, 0]
    spread = np.sqrt(fit.variance.of(rows))

    def log_density(y: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            losses = np.array([family.expansion(y, scores + node * spread)[0] for node in _NODES])
        shares = (_NODE_WEIGHTS / _NODE_WEIGHTS.sum())[:, None]
        found = logsumexp(-weights * losses / family.dispersion, axis=0, b=shares)
        return found + family.log_constant(y, weights)

    if family.name == "tweedie" and step not in (0, 1):
        # Near a power of 1 its density has a peak at each rounded value, so average over the cell.
        cell = [log_density(y + place * step * (y > 0)) for place in _CELL]
        return logsumexp(cell, axis=0, b=1 / len(_CELL))
    if not family.is_quadratic:
        return log_density(y)
    # The other families give a probability to each whole number or to zero, so discretise this one.
    z, half = (y - scores) / spread, 0.5 * step / spread
    found = -(z**2) / 2 - np.log(spread * np.sqrt(2 * np.pi))
    if step == 1:
        upper, lower = log_ndtr(half - np.abs(z)), log_ndtr(-half - np.abs(z))
        found = np.where(half > 1e-3, upper + np.log(1e-16 - np.expm1(lower - upper)), found)
    return np.where(y == 0, log_ndtr(z + half), found)
