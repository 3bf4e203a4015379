"""A table's mixed model in a shape: linear, with curves, with trees, or the simplest of them."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator

from kinlearn._base.batches import Batches
from kinlearn._base.differences import outcome, paired_difference
from kinlearn._base.partitioned import PartitionedArray, row_draws
from kinlearn.datasets.sample import TableDesign
from kinlearn.families.family import Family
from kinlearn.families.table import count_planes, usual_family
from kinlearn.mixed.slopes import with_every_slope, with_varying_slopes
from kinlearn.mixed.solver import fit_mixed
from kinlearn.model.calibration import Calibration
from kinlearn.model.mixed import MixedModel
from kinlearn.model.predictor import Predictor
from kinlearn.selection.later_intervals import Forecast
from kinlearn.selection.splits import FEWEST_ORIGINS, design_folds
from kinlearn.selection.tuning import quietly
from kinlearn.selection.typical_dates import with_typical_dates
from kinlearn.selection.with_trees import TreePlan, Validation, plan_trees
from kinlearn.terms.curves import Curves
from kinlearn.terms.design import Design
from kinlearn.terms.terms import GroupTerm, Terms

SHAPES = ("linear", "smooth", "trees", "auto")
_SAMPLE_VALUES = 20_000_000
_MOST_VARIANCES = 24  # more curves than this share one roughness
_FEWEST_ROWS = 30
_HEAVIEST = 10.0  # times the weight that one row in twenty exceeds
_WIDE_GAP = 0.02  # of the loss
# In −2 log-likelihood. Predictions settle long before the last digits of the variances.
_ROUGH_TOL, _SHAPED_TOL = 1.0, 0.1

Slopes = list[tuple[GroupTerm, ...]]  # for each plane, what varies by each grouping


class _Candidate(NamedTuple):
    curves: Curves | None
    slopes: Slopes | None
    validation: Validation
    models: list[MixedModel]  # of each fold


@dataclass(eq=False, repr=False)
class MixedEstimator(BaseEstimator):
    """Fits a `TableDesign` by its own terms. Without a `formula`, it adds the slopes that vary.

    `nested` has the groupings that cross no other. Folds follow `split` and `seed`. One that
    `is_rough` stops early and validates nothing. Where it has validated a shape in time,
    `forecasts_` has what its folds predicted. Only one that `is_final` refuses terms that its rows
    cannot identify, since any other sees a part of the table.
    """

    family: Family
    n_classes: int = 0
    formula: str | None = None
    nested: tuple[int, ...] = ()
    shape: str = "linear"
    split: str = "random"
    seed: int = 0
    is_rough: bool = False
    has_groups: bool = True
    is_final: bool = False

    def fit(self, rows: Any, _: None = None) -> Self:
        self.classes_, rows = np.arange(self.n_classes), self._seen(rows)
        self.forecasts_: list[Forecast] = []
        is_settled = self.shape in ("linear", "smooth") and (self.n_classes <= 2 or self.is_rough)
        if self.shape == "linear" and is_settled:
            self.model_ = self._fit(rows, None)
            return self
        sample = self._sample(rows)
        curves = None if self.shape == "linear" else Curves.learn(sample.features, sample.cycles)
        if is_settled or len(sample.target) < _FEWEST_ROWS:
            self.model_ = with_typical_dates(self._fit(rows, curves), sample)
            return self
        folds = design_folds(sample, self.split, self.seed, bool(self.n_classes))
        with quietly():
            readable = self._validate(sample, folds, curves)
        has_trees, clusters = self.shape in ("trees", "auto"), readable.validation.clusters
        plan = plan_trees(readable.validation, self.seed) if has_trees else None
        if plan and curves and self.shape == "auto":
            errors = [readable.validation.errors(), plan.errors]
            if not _simplest(errors, clusters):  # trees are not needed, and curves may not be
                with quietly():
                    linear = self._validate(sample, folds, curves.without_ramps(), readable.slopes)
                is_linear = not _simplest([linear.validation.errors(), *errors], clusters)
                readable, plan = linear if is_linear else readable, None
        # With trees to follow, the slopes that one fold's rows chose are good enough.
        model = self._fit(rows, readable.curves, readable.slopes if plan else None)
        if calibration := readable.validation.calibration:
            model = replace(model, weight=calibration.slope, bias=calibration.shift)
        self.model_ = with_typical_dates(plan.added_to(model, sample) if plan else model, sample)
        if self.split == "time" and not self.n_classes:
            self.forecasts_ = _forecasts(readable, plan)
        return self

    def predict(self, rows: Design) -> np.ndarray:
        return self.model_.family.mean(self.decision_function(rows))

    def decision_function(self, rows: Design) -> np.ndarray:
        return rows.add_offset(self.model_.scores(self._seen(rows)))

    def _seen(self, rows: Any) -> Any:
        if self.has_groups:
            return rows
        terms = replace(rows.terms, groups=(), n_levels=(), grouping_names=())
        return replace(rows, groupings=(np.zeros_like(rows.tasks),), terms=terms)

    def _sample(self, rows: Any) -> TableDesign:
        if isinstance(rows, PartitionedArray):
            rate = sample_rows(rows.shape[1]) / rows.shape[0]
            drawn = rows.batches.map(partial(_drawn, rate, self.seed), rows.starts)
            rows = drawn.reduce(TableDesign.stack)
        rows = rows if rows.weights.all() else rows.take(rows.weights > 0)
        # One very heavy row would decide the validation alone, and leave trees no weight to split on.
        heaviest = _HEAVIEST * np.quantile(rows.weights, 0.95, method="lower")
        return replace(rows, weights=np.minimum(rows.weights, heaviest))

    def _fit(
        self, rows: Any, curves: Curves | None, slopes: Slopes | None = None, is_rough: bool = False
    ) -> MixedModel:
        """Known `slopes` save testing for them again."""
        like, fits = getattr(rows, "like", rows), []
        rows = _mapped(partial(_expanded, curves), rows) if curves else rows
        tol = _ROUGH_TOL if self.is_rough or is_rough else _SHAPED_TOL if curves else 1e-6
        is_fold = is_rough or not self.is_final
        for plane in range(count_planes(self.n_classes)):
            own = _mapped(partial(_against_rest, plane), rows) if self.n_classes > 2 else rows
            terms = _with_curves(like.terms, curves)
            if slopes and not self.formula:
                terms = replace(terms, groups=slopes[plane])
            elif not self.formula and len(terms.groups) == 1 and terms.shrunk:
                terms = with_every_slope(terms, like.shape[1], like.category_blocks)
            elif not self.formula and terms.groups and terms.shrunk:
                with quietly():
                    plain = fit_mixed(own, terms, self.family, tol=_ROUGH_TOL)
                designs = own.batches if isinstance(own, PartitionedArray) else Batches.of([own])
                terms = with_varying_slopes(plain, designs, set(self.nested), like.shape[1])
            fits.append(fit_mixed(own, terms, self.family, tol=tol, is_fold=is_fold))
        return MixedModel(fits, self.formula, curves)

    def _validate(
        self, sample: TableDesign, folds: Any, curves: Curves | None, slopes: Slopes | None = None
    ) -> _Candidate:
        pairs, clusters = folds
        models: list[MixedModel] = []
        for train, _ in pairs:
            # A trend must stop where this fold's training does, as the final model's will.
            training = sample.take(train)
            own = curves and curves.within(training.features)
            models.append(self._fit(training, own, slopes, is_rough=True))
            slopes = [fit.terms.groups for fit in models[0].fits]
        scores = [model.scores(sample) for model in models]
        calibration, family = (
            None,
            usual_family(self.n_classes) if self.n_classes > 2 else models[0].family,
        )
        if self.n_classes > 2:  # separate fits give no probabilities that add up to 1
            held = np.concatenate([test for _, test in pairs])
            found = np.concatenate(
                [each[test] for each, (_, test) in zip(scores, pairs, strict=True)]
            )
            calibration = Calibration.learn(found, sample.target[held], sample.weights[held])
            scores = list(map(calibration.log_odds, scores))
        validation = Validation(sample, family, pairs, scores, clusters, calibration)
        return _Candidate(curves, slopes, validation, models)


def _forecasts(readable: _Candidate, plan: TreePlan | None) -> list[Forecast]:
    validation, found = readable.validation, []
    scores = plan.scores if plan else validation.held_out_scores
    ends = np.cumsum([len(test) for _, test in validation.folds])
    each = zip(validation.folds, readable.models, np.split(scores, ends[:-1]), strict=True)
    for (train, test), model, own in islice(each, FEWEST_ORIGINS):
        rows = validation.rows
        forecast = Forecast.of(Predictor.of(model, 0), rows.take(train), rows.take(test))
        variance = forecast.variance * (plan.described.noise_ratio if plan else 1.0)
        found.append(forecast._replace(scores=own, variance=variance))
    return found


def sample_rows(n_features: int) -> int:
    """How many rows of a table in batches choose the knots and the shape, and grow the trees."""
    return _SAMPLE_VALUES // max(n_features, 40)


def _simplest(errors: list[np.ndarray], clusters: np.ndarray) -> int:
    """The first that is not clearly behind the best. With few rows, a wide gap counts too."""
    best = min(errors, key=np.mean)
    gaps, loss = (paired_difference(each - best, clusters) for each in errors), float(best.mean())
    return next(
        k for k, gap in enumerate(gaps) if outcome(gap, loss) <= 0 and gap.mean <= _WIDE_GAP * loss
    )


def _with_curves(terms: Terms, curves: Curves | None) -> Terms:
    if curves is None or not curves.curves:
        return terms
    names = [
        f"the curve of {terms.feature_name(c.column)} {c.title}".strip() for c in curves.curves
    ]
    blocks = [tuple(span) for span in curves.spans]
    features = (name for name, block in zip(names, blocks, strict=True) for _ in block)
    feature_names = (*terms.feature_names, *features)
    if len(blocks) > _MOST_VARIANCES:
        names, blocks = ["the curves"], [sum(blocks, ())]
    shrunk, shrunk_names = (*terms.shrunk, *blocks), (*terms.shrunk_names, *names)
    return replace(terms, shrunk=shrunk, shrunk_names=shrunk_names, feature_names=feature_names)


def _mapped(function: Any, rows: Any) -> Any:
    return (
        rows.map(function, function(rows.like))
        if isinstance(rows, PartitionedArray)
        else function(rows)
    )


def _expanded(curves: Curves, rows: Design) -> Design:
    return replace(rows, features=curves.expand(rows.features))


def _against_rest(label: int, rows: Design) -> Design:
    return replace(rows, target=(rows.target == label).astype(int))


def _drawn(rate: float, seed: int, rows: TableDesign, start: int) -> TableDesign:
    return rows.take(row_draws(seed, start, rows.shape[0]) < rate)
