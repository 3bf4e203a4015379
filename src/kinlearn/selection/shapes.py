"""A table's mixed model in a shape: linear, with curves, with trees, or the simplest of them."""

from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np

from kinlearn._base.differences import outcome, paired_difference
from kinlearn._base.partitioned import PartitionedArray
from kinlearn.datasets.sample import RowSource, Sample, TableDesign, batches_of
from kinlearn.families.family import Family
from kinlearn.mixed.fit import MixedFit
from kinlearn.mixed.level_variances import label_variances, level_variances
from kinlearn.mixed.monotone import fit_monotone
from kinlearn.mixed.slopes import with_every_slope, with_supported_slopes, with_varying_slopes
from kinlearn.mixed.solver import fit_mixed
from kinlearn.model.description import MIXED, Description
from kinlearn.selection.equations import fit_labels, fit_with_others, other_parts
from kinlearn.selection.fitted import Fitted, mixed_predictor
from kinlearn.selection.in_time import fit_in_time
from kinlearn.selection.last_states import with_last_states
from kinlearn.selection.later_intervals import Forecast
from kinlearn.selection.past import Past
from kinlearn.selection.splits import FEWEST_ORIGINS, design_folds
from kinlearn.selection.tuning import TermChooser, quietly
from kinlearn.selection.typical_dates import with_typical_dates
from kinlearn.selection.with_trees import TreePlan, Validation, plan_trees
from kinlearn.terms.curves import held_within, with_curves
from kinlearn.terms.design import Design
from kinlearn.terms.directions import constraints_of
from kinlearn.terms.encoding import Encoding
from kinlearn.terms.inputs import Direction
from kinlearn.terms.terms import GroupTerm, Terms

SHAPES = ("linear", "smooth", "trees", "auto")
_SAMPLE_VALUES = 20_000_000
_FEWEST_ROWS, _PANEL_ROWS = 30, 2_000_000
_FEW_SLOPES = 50  # fitting this many is quicker than testing them first
_HEAVIEST = 10.0  # weights are capped at this many times their 95th percentile
_WIDE_GAP = 0.02  # of the loss
# In −2 log-likelihood. Predictions settle long before the last digits of the variances.
_ROUGH_TOL, _SHAPED_TOL = 1.0, 0.1

Slopes = tuple[GroupTerm, ...]  # what varies by each grouping


class _Candidate(NamedTuple):
    encoding: Encoding
    slopes: Slopes | None
    validation: Validation
    forecasts: list[Forecast]


@dataclass(eq=False, repr=False)
class MixedLearner(TermChooser):
    """Fits an encoding's terms. Unless those are a formula's, it adds the slopes that vary.

    `nested` has the groupings that cross no other. Folds follow `split` and `seed`. If it `is_rough`,
    it stops early and validates nothing. After it validates a shape in time, `forecasts_` has what
    its folds predicted. Only if it `is_final` does it refuse terms that the rows cannot identify,
    since otherwise it sees just a part of the table. With `has_last_states`, a linear model of a panel
    gets its series' trends and seasons. `labels` name the equations of a multinomial formula.
    """

    family: Family
    n_classes: int = 0
    nested: tuple[int, ...] = ()
    shape: str = "linear"
    split: str = "random"
    seed: int = 0
    solver: dict[str, Any] = field(default_factory=dict)
    is_rough: bool = False
    has_groups: bool = True
    is_final: bool = False
    directions: dict[str, Direction] = field(default_factory=dict)
    has_last_states: bool = False
    labels: tuple[str, ...] = ()

    def fit(self, rows: RowSource, encoding: Encoding) -> Self:
        encoding = replace(encoding, directions=self.directions) if self.directions else encoding
        self.classes_ = np.arange(self.n_classes)
        self.forecasts_: list[Forecast] = []
        is_settled = self.shape in ("linear", "smooth")
        if self.shape == "linear":
            self.fitted_ = self._fit_all(rows, encoding)[0]
            if self.has_last_states:
                self.fitted_ = with_last_states(self.fitted_, rows.sample_of(_PANEL_ROWS))
            return self
        sample = _without_heavy_rows(rows.sample_of(sample_rows(encoding.width)))
        shaped = with_curves(encoding, sample.variables)
        if is_settled or len(sample.y) < _FEWEST_ROWS:
            fitted = self._fit_all(rows, shaped)[0]
        else:
            fitted = self._validated(rows, sample, encoding, shaped)
        self.fitted_ = with_typical_dates(fitted, sample, self._design)
        return self

    def predict(self, rows: Design) -> np.ndarray:
        return self.fitted_.predictor.predict(self._seen(rows))

    def decision_function(self, rows: Design) -> np.ndarray:
        # The rivals of an ordinal model have a score for each label.
        if self.n_classes > 2 and self.family.has_one_score:
            return np.log(np.maximum(self.predict(rows), 1e-300))
        return self.fitted_.predictor.family_scores(self._seen(rows))

    def _design(self, rows: RowSource, encoding: Encoding) -> Any:
        return self._seen(rows.design(encoding))

    def _seen(self, rows: Any) -> Any:
        if self.has_groups:
            return rows
        terms = replace(rows.terms, groups=(), n_levels=(), grouping_names=())
        return replace(rows, groupings=(np.zeros_like(rows.tasks),), terms=terms)

    def _validated(
        self, rows: RowSource, sample: Sample, plain: Encoding, shaped: Encoding
    ) -> Fitted:
        """The model whose trees and shape have been chosen on held-out rows."""
        design = self._design(sample, plain)
        folds = design_folds(design, self.split, self.seed, bool(self.n_classes))
        validate = partial(self._validate, sample, design, folds)
        readable = validate(shaped)
        plan = (
            plan_trees(readable.validation, self.seed) if self.shape in ("trees", "auto") else None
        )
        if plan and self.shape == "auto":
            errors, clusters = [readable.validation.errors(), plan.errors], folds[1]
            if not _simplest(errors, clusters):  # trees are not needed, and curves may not be
                linear = validate(held_within(plain, sample.variables), readable.slopes)
                is_linear = not _simplest([linear.validation.errors(), *errors], clusters)
                readable, plan = linear if is_linear else readable, None
        # With trees to follow, the slopes that one fold's rows chose are good enough.
        encoding, slopes = readable.encoding, readable.slopes if plan else None
        fitted, past = self._fit_all(rows, encoding, slopes)
        self.forecasts_ = _forecasts(readable, plan)
        if not plan:
            return fitted
        design = self._design(sample, encoding)
        return plan.added_to(fitted, design, past.drift(design))

    def _looks_for_time(self, encoding: Encoding) -> bool:
        is_plain = encoding.is_automatic and self.n_classes <= 2
        return self.split == "time" and is_plain and not self.is_rough

    def _fit_all(
        self, rows: RowSource, encoding: Encoding, slopes: Slopes | None = None
    ) -> tuple[Fitted, Past]:
        design = sample = self._design(rows, encoding)
        if isinstance(design, PartitionedArray) and self._looks_for_time(encoding):
            sample = self._design(rows.sample_of(sample_rows(encoding.width)), encoding)
        return self._fit(design, sample, encoding, slopes)

    def _fit(
        self,
        rows: Any,
        sample: TableDesign,
        encoding: Encoding,
        slopes: Slopes | None = None,
        is_rough: bool = False,
    ) -> tuple[Fitted, Past]:
        """`rows` is the design of this `encoding`, whose `sample` is tested for shocks and drift.

        Known `slopes` save testing for them again.
        """
        terms, is_shaped = getattr(rows, "like", rows).terms, not encoding.has_trends
        tol = _ROUGH_TOL if self.is_rough or is_rough else _SHAPED_TOL if is_shaped else 1e-6
        options: dict[str, Any] = {
            "tol": tol,
            "is_fold": is_rough or not self.is_final,
        } | self.solver
        solve = partial(fit_monotone, constraints_of(encoding))
        if not encoding.formula:
            terms = replace(terms, groups=slopes or self._varying(rows, terms, encoding).groups)
        if not self.family.has_one_score:
            fits = list(self._fit_labels(rows, terms, **options))
        elif encoding.others:
            fits = [fit_with_others(rows, terms, self.family, encoding, **options)]
        else:
            fits = [solve(rows, terms, self.family, **options)]
        past = Past()
        if self._looks_for_time(encoding):
            refit = partial(solve, terms=terms, family=self.family, **options)
            fits[0], past = fit_in_time(rows, sample, fits[0], refit, options["is_fold"])
        family = fits[0].family
        shape = None if self.shape == "linear" else "smooth" if encoding.bends.any() else "linear"
        description = Description(
            MIXED, fits=tuple(fits), shape=shape, in_time=past.effects(fits[0])
        )
        shocks = past.shock_variance(fits[0], sample)
        predictor = replace(mixed_predictor(fits, family), shock_variance=shocks)
        if encoding.others:
            predictor = replace(
                predictor, parts=(*predictor.parts, *other_parts(fits[0], batches_of(rows)))
            )
        if terms.groups and not family.is_quadratic:
            # Under a formula, a known level keeps the value that lme4 gives it.
            batches = batches_of(past.taken_from(rows))
            if family.has_one_score:
                variances = level_variances(fits[0], batches, not encoding.formula)
            else:
                variances = label_variances(fits, batches)
            predictor = replace(predictor, level_variances=variances)
        return Fitted(encoding, predictor, description), past

    def _fit_labels(self, rows: Any, terms: Terms, **options: Any) -> tuple[MixedFit, ...]:
        labels = self.labels or list(map(str, range(self.n_classes)))
        return fit_labels(rows, terms, self.family, labels, **options)

    def _varying(self, rows: Any, terms: Terms, encoding: Encoding) -> Terms:
        """`terms` with the slopes that vary by a grouping. A curve is the same for all levels."""
        if not (terms.groups and terms.shrunk):
            return terms
        n_lines = int((~encoding.bends).sum()) if encoding.is_automatic else encoding.width
        categories = getattr(rows, "like", rows).category_blocks
        if len(terms.groups) == 1 and (encoding.has_trends or n_lines <= _FEW_SLOPES):
            terms = with_every_slope(terms, n_lines, categories)
        else:
            with quietly():
                if self.family.has_one_score:
                    is_fold = len(terms.groups) == 1
                    plain = [fit_mixed(rows, terms, self.family, tol=_ROUGH_TOL, is_fold=is_fold)]
                else:
                    plain = list(self._fit_labels(rows, terms, tol=_ROUGH_TOL, is_fold=True))
            if len(terms.groups) == 1:
                terms = with_supported_slopes(plain, batches_of(rows), n_lines, categories)
            else:
                terms = with_varying_slopes(plain, batches_of(rows), set(self.nested), n_lines)
        kept = (tuple(k for k in g.columns if k not in encoding.unused) for g in terms.groups)
        groups = (replace(g, columns=own) for g, own in zip(terms.groups, kept, strict=True))
        return replace(terms, groups=tuple(groups))

    @quietly()
    def _validate(
        self,
        sample: Sample,
        plain: TableDesign,
        folds: Any,
        encoding: Encoding,
        slopes: Slopes | None = None,
    ) -> _Candidate:
        """Validate an encoding.

        `plain` is the sample's design with no curves, which the trees split on.
        """
        (pairs, clusters), forecasts = folds, []
        scores: list[np.ndarray] = []
        for train, test in pairs:
            # A trend must stop where this fold's training does, as the final model's will.
            own = (
                encoding
                if encoding.has_trends
                else held_within(encoding, sample.take(train).variables)
            )
            rows = self._design(sample, own)
            training = rows.take(train)
            model, past = self._fit(training, training, own, slopes, is_rough=True)
            if not scores:
                slopes = model.description.fits[0].terms.groups
                family = model.predictor.family
            scores.append(model.predictor.marginal_scores(rows))
            scores[-1][train] += past.drift(training)
            if self.split == "time" and not self.n_classes:
                forecasts.append(Forecast.of(model.predictor, training.time, rows.take(test)))
        validation = Validation(plain, family, pairs, scores, clusters)
        return _Candidate(encoding, slopes, validation, forecasts)


def _without_heavy_rows(sample: Sample) -> Sample:
    """Cap the weights. One very heavy row would decide the validation, and starve the trees' splits."""
    sample = sample if sample.weights.all() else sample.take(np.flatnonzero(sample.weights))
    heaviest = _HEAVIEST * np.quantile(sample.weights, 0.95, method="lower")
    return replace(sample, weights=np.minimum(sample.weights, heaviest))


def _forecasts(readable: _Candidate, plan: TreePlan | None) -> list[Forecast]:
    """The latest folds' forecasts, by the trees if there are any."""
    if not plan:
        return readable.forecasts[:FEWEST_ORIGINS]
    ends = np.cumsum([len(test) for _, test in readable.validation.folds])
    pairs = zip(readable.forecasts, np.split(plan.scores, ends[:-1]), strict=False)
    return [
        each._replace(scores=scores, variance=each.variance * plan.noise_share)
        for each, scores in islice(pairs, FEWEST_ORIGINS)
    ]


def sample_rows(n_features: int) -> int:
    """How many rows of a table in batches choose the knots and the shape, and grow the trees."""
    return _SAMPLE_VALUES // max(n_features, 40)


def _simplest(errors: list[np.ndarray], clusters: np.ndarray) -> int:
    """The position of the first model that is not clearly behind the best, nor by a wide gap."""
    best = min(errors, key=np.mean)
    gaps, loss = (paired_difference(each - best, clusters) for each in errors), float(best.mean())
    return next(
        k for k, gap in enumerate(gaps) if outcome(gap, loss) <= 0 and gap.mean <= _WIDE_GAP * loss
    )
