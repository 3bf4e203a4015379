"""A fitted mixed model as plain arrays: it scores rows, and gives each score's variance."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from kinlearn._base.deferred import deferrable
from kinlearn._base.validation import is_sparse
from kinlearn.families.family import Family
from kinlearn.mixed.checksum import Checksum
from kinlearn.mixed.correlated_noise import CorrelatedNoise
from kinlearn.mixed.small_samples import Inference
from kinlearn.mixed.states import Loadings, StatePath, States
from kinlearn.mixed.variances import UnevenVariance
from kinlearn.terms.design import Design, times
from kinlearn.terms.terms import INTERCEPT, Basis, Terms, find_keys, pair_keys, take_columns

_BLOCK_VALUES = 2**22  # rows are scored in blocks that gather about this many numbers
_FEW_COLUMNS = 4  # NumPy is slow over rows as short as this, so each column is taken alone


@dataclass(frozen=True)
class GroupEffects:
    """One grouping's deviations from the shared coefficients, in the units of the features.

    `values` and `std_errors` are (levels, columns). The errors are those given the shared
    coefficients, like lme4's. `covariance` is that of a new level's effects.
    """

    grouping: int
    columns: np.ndarray
    values: np.ndarray
    std_errors: np.ndarray
    covariance: np.ndarray

    def scores(self, design: Design) -> np.ndarray:
        """(rows,), with zero for an unseen level."""
        codes = design.groupings[self.grouping]
        if len(self.columns) > _FEW_COLUMNS or is_sparse(design.features):
            columns = take_columns(design.features, self.columns)
            return np.einsum("ij,ij->i", columns, self.values[codes]) * (codes >= 0)
        scores = np.zeros(len(codes))
        for column, values in zip(self.columns, self.values.T, strict=True):
            own = np.append(values, 0.0).take(codes)
            scores += own if column == INTERCEPT else own * design.features[:, column]
        return scores


@dataclass(frozen=True)
class MixedEffects:
    """`coef` has a value for each feature, then the intercept. `covariance` is over `columns`.

    `states` has the last ones of each term in time.
    """

    coef: np.ndarray
    columns: np.ndarray
    covariance: np.ndarray
    groups: tuple[GroupEffects, ...]
    states: tuple[States, ...] = ()

    @property
    def std_errors(self) -> np.ndarray:
        """The standard errors of `coef`, with zero for a column that has no shared coefficient."""
        errors = np.zeros(len(self.coef))
        errors[self.columns] = np.sqrt(np.maximum(self.covariance.diagonal(), 0))
        return errors

    def coef_covariance(self) -> np.ndarray:
        """The covariance of all of `coef`, with zeros for a column that has no shared coefficient."""
        covariance = np.zeros((len(self.coef),) * 2)
        covariance[np.ix_(self.columns, self.columns)] = self.covariance
        return covariance

    def scores(self, design: Design) -> np.ndarray:
        """(rows, 1), before the offset."""
        shared = times(design.features, self.coef[:-1]) + self.coef[-1]
        return sum((each.scores(design) for each in self.groups + self.states), shared)[:, None]


@dataclass(frozen=True)
class GroupPosterior:
    """The posterior uncertainty of one grouping's effects, in its `basis`.

    `prior` is a new level's covariance. `covariances` (levels, k, k) hold given the shared
    coefficients, and `coupling` (levels, k, shared) is how far the effects fall as those rise.
    """

    grouping: int
    basis: Basis
    prior: np.ndarray
    covariances: np.ndarray
    coupling: np.ndarray

    def loadings(self, design: Design) -> Loadings:
        codes, columns = design.groupings[self.grouping], self.basis.of(design.features)
        unseen = ((columns @ self.prior) * columns).sum(axis=1) * (codes < 0)
        return Loadings(codes, columns * (codes >= 0)[:, None], unseen)


@dataclass(frozen=True)
class StatePosterior:
    """As `GroupPosterior`, for each level's last state in time."""

    states: States
    covariances: np.ndarray
    coupling: np.ndarray

    def loadings(self, design: Design) -> Loadings:
        return self.states.loadings(design)


@dataclass(frozen=True)
class PairPosterior:
    """The covariances between two groupings' effects, for the pairs of levels that share a row."""

    first: int
    second: int
    keys: np.ndarray
    covariances: np.ndarray


@dataclass(frozen=True)
class MixedVariance:
    """The variance of each row's score, and of the Gaussian `noise` that a row of weight 1 adds.

    Where the noise differs among the levels of `noise_grouping`, `noise_ratios` scales it. Noise
    that is `correlated` may differ by visit.
    """

    noise: float
    basis: Basis
    covariance: np.ndarray
    groups: tuple[GroupPosterior | StatePosterior, ...]
    pairs: tuple[PairPosterior, ...]
    noise_grouping: int | None = None
    noise_ratios: np.ndarray | None = None
    correlated: CorrelatedNoise | None = None

    def of(self, design: Design) -> np.ndarray:
        """The variance that `Family.quantile` takes. A row of zero weight is taken to have weight 1."""
        noise = self.noise / np.where(design.weights > 0, design.weights, 1.0)
        unknown, noise = self.of_scores(design), noise * self.relative_noise(design)
        if not self.correlated:
            return unknown + noise
        # A series' last row showed the sum of its score and its noise, so their errors are opposite.
        shared = self.correlated.carried(design) * np.minimum(unknown, np.sqrt(unknown * noise))
        return unknown + noise - 2 * shared

    def relative_noise(self, design: Design) -> np.ndarray:
        if self.correlated:
            return self.correlated.relative(design)
        if self.noise_grouping is None or self.noise_ratios is None:
            return np.ones(design.shape[0])
        return np.append(self.noise_ratios, 1.0)[design.groupings[self.noise_grouping]]

    def without_rows(self) -> "MixedVariance":
        return self

    def of_scores(self, design: Design) -> np.ndarray:
        widest = max((group.covariances.shape[1] for group in self.groups), default=1)
        step = max(_BLOCK_VALUES // (widest * (widest + len(self.covariance))), 1)
        starts = range(0, max(design.shape[0], 1), step)
        return np.concatenate([self._block(design.take(slice(k, k + step))) for k in starts])

    def _block(self, design: Design) -> np.ndarray:
        shared, variance = self.basis.of(design.features), np.zeros(design.shape[0])
        loadings = [group.loadings(design) for group in self.groups]
        for group, (level, columns, unseen) in zip(self.groups, loadings, strict=True):
            variance += unseen + _between(columns, group.covariances[level], columns)
            shared -= np.einsum("ia,iaj->ij", columns, group.coupling[level])
        for pair in self.pairs:
            first, second = loadings[pair.first], loadings[pair.second]
            places = find_keys(pair.keys, pair_keys(first.codes, second.codes))
            both = _between(first.columns, pair.covariances[places], second.columns)
            variance += 2 * both * (places >= 0)
        return np.maximum(variance, 0) + np.einsum("ij,ij->i", shared @ self.covariance, shared)


def _between(left: np.ndarray, blocks: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("ib,ib->i", np.einsum("ia,iab->ib", left, blocks), right)


@dataclass(frozen=True)
class RowSpaceVariance:
    """As `MixedVariance`, for a fit in the row-space form, whose one grouping is `noise_grouping`."""

    noise: float
    noise_grouping: int | None
    scores: UnevenVariance

    @property
    def noise_ratios(self) -> np.ndarray | None:
        return None if self.noise_grouping is None else self.scores.noise_ratios

    def of(self, design: Design) -> np.ndarray:
        noise = self.noise / np.where(design.weights > 0, design.weights, 1.0)
        return self.of_scores(design) + noise * self.relative_noise(design)

    def relative_noise(self, design: Design) -> np.ndarray:
        return np.append(self.scores.noise_ratios, 1.0)[self._tasks(design)]

    def without_rows(self) -> "RowSpaceVariance":
        return self

    def of_scores(self, design: Design) -> np.ndarray:
        return self.scores.of_scores(design.features, self._tasks(design))

    def _tasks(self, design: Design) -> np.ndarray:
        grouping = self.noise_grouping
        return np.full(design.shape[0], -1) if grouping is None else design.groupings[grouping]


class StateHistory(NamedTuple):
    """The states' `paths`, and what their uncertainty adds to the shared coefficients' `covariance`.

    `variance` takes rows that are `placed`.
    """

    paths: tuple[StatePath, ...]
    covariance: np.ndarray
    variance: MixedVariance

    def has(self, design: Design) -> np.ndarray:
        """Whether each row is at a level and a period that training had, in every term."""
        return np.all([path.places(design) >= 0 for path in self.paths], axis=0)

    def placed(self, design: Design) -> Design:
        """The rows with their states added to the offset, and each term's cells as one more grouping."""
        states = np.sum([path.scores(design) for path in self.paths], axis=0)
        groupings = (*design.groupings, *(path.places(design) for path in self.paths))
        return replace(design, offset=design.add_offset(states[:, None])[:, 0], groupings=groupings)


@deferrable("inference", "variance_intervals")
@dataclass(frozen=True)
class MixedFit:
    """All that a fit finds.

    Attributes
    ----------
    terms : Terms
        As given, less any fixed columns that repeat others.
    family : Family
        With its learned parameters.
    inference : Inference
        For tests and intervals of the fixed effects. It may not be computed until it is read.
    shrunk_variances : array
        The variance of the coefficients in each block of `terms.shrunk`.
    shares : array
        The share of the unexplained variance that each of `effects.groups` and `effects.states` has,
        then the noise's.
    is_exact : bool
        False if the design was too large to factorise, so that the likelihood is an estimate.
    cautions, notes : tuple of str
        What the user should be warned of, and what is only worth showing.
    checksum : dict or None
        Of the rows, for likelihood ratios. An older model file has none.
    aliases : array or None
        If fixed columns were left out: rows of weights on `effects.coef` that change no row's score.
    variance_intervals : array or None
        The 95% interval of each standard deviation of a formula. An older model file has none.
    quadrature : int
        The number of points for each effect of a level. With 1, it is Laplace's approximation.
    laplace_log_likelihood : float or None
        The most that Laplace's approximation reaches, for comparison with models that have no other.
        It is None unless quadrature was used, or was found to be needless.
    joint : MixedFit or None
        Where there are further equations or thresholds, a fit that has them all. It cannot score rows.
    history : StateHistory or None
        Of the terms in time. It is not saved, since a series' states can be all but its rows.
    """

    terms: Terms
    family: Family
    effects: MixedEffects
    variance: MixedVariance | RowSpaceVariance
    inference: Inference
    shrunk_variances: np.ndarray
    shares: np.ndarray
    log_likelihood: float
    n_parameters: int
    n_rows: int
    reml: bool
    is_exact: bool
    converged: bool
    n_iter: int
    cautions: tuple[str, ...]
    notes: tuple[str, ...]
    checksum: Checksum | None
    aliases: np.ndarray | None = None
    variance_intervals: np.ndarray | None = None
    quadrature: int = 1
    laplace_log_likelihood: float | None = None
    joint: "MixedFit | None" = None
    history: StateHistory | None = field(default=None, compare=False)

    @property
    def correlated(self) -> CorrelatedNoise | None:
        return self.variance.correlated if isinstance(self.variance, MixedVariance) else None

    @property
    def whole(self) -> "MixedFit":
        """The fit whose estimates are listed."""
        return self.joint or self

    @property
    def approximation(self) -> str | None:
        """How the random effects were integrated out, in words, or None if that is exact."""
        if self.family.is_quadratic or not (
            self.terms.groups or self.terms.shrunk or self.terms.in_time
        ):
            return None
        return (
            "Laplace" if self.quadrature == 1 else f"adaptive quadrature, {self.quadrature} points"
        )

    @property
    def aic(self) -> float:
        return 2 * self.n_parameters - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        return float(np.log(self.n_rows)) * self.n_parameters - 2 * self.log_likelihood

    def with_cautions(self, more: Sequence[str]) -> "MixedFit":
        """Unlike `replace`, this leaves the inference deferred."""
        fields: dict[str, Any] = vars(self) | {"cautions": (*self.cautions, *more)}
        return MixedFit(**fields)

    def fitted_scores(self, design: Design) -> np.ndarray:
        """The training rows' scores, (rows,), with the offset and the states at their own times."""
        design = self.history.placed(design) if self.history else design
        return design.add_offset(replace(self.effects, states=()).scores(design))[:, 0]

    def predict(self, design: Design) -> np.ndarray:
        return self.family.mean(design.add_offset(self.effects.scores(design)))

    def interval(self, design: Design, coverage: float) -> np.ndarray:
        """(rows, 2): the ends that hold a new observation with probability `coverage`."""
        scores, variance = design.add_offset(self.effects.scores(design)), self.variance.of(design)
        weights = np.where(design.weights > 0, design.weights, 1.0)
        levels = (0.5 - coverage / 2, 0.5 + coverage / 2)
        return np.column_stack([self.family.quantile(q, scores, variance, weights) for q in levels])
