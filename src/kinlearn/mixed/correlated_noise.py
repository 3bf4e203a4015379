"""What a fit keeps of noise that is correlated within series, and that noise on any rows."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from kinlearn.mixed.noise_structures import (
    Autoregressive,
    CompoundSymmetry,
    NoiseStructure,
    Unstructured,
)
from kinlearn.mixed.priors import Autoregression
from kinlearn.mixed.states import SAME_PERIOD
from kinlearn.terms.design import Design
from kinlearn.terms.periods import Periods
from kinlearn.terms.terms import ResidualTerm, find_keys


@dataclass(frozen=True)
class CorrelatedNoise:
    """The noise of a `term`, whose structure has these `parameters`.

    Attributes
    ----------
    visits : array
        Those of training, as `term.times` gives them, for "us". Otherwise it is empty.
    periods : Periods or None
        For "ar1".
    variances : array
        For each of the `visits`, or else one for all: the variance, over its mean in training.
    correlations : array
        For each two `visits`; for rows one period apart; or for any two rows of a series.
    n_series : int
    last : array or None
        Each series' last period, if they are autoregressive and have random effects too.
    """

    term: ResidualTerm
    visits: np.ndarray
    periods: Periods | None
    parameters: np.ndarray
    variances: np.ndarray
    correlations: np.ndarray
    n_series: int
    last: np.ndarray | None = None

    @property
    def variance_names(self) -> list[str]:
        return list(map(self.term.visit_name, self.visits)) or [""]

    @property
    def correlation_names(self) -> list[tuple[str, str]]:
        term = self.term
        if self.periods:
            return [(f"ar1({term.visit})", f"{self.periods.described(term.is_date)} later")]
        pairs = list(combinations(self.variance_names, 2))
        return pairs if term.kind == "us" else [(f"cs({term.visit})", "any other")]

    def relative(self, design: Design) -> np.ndarray:
        """Each row's variance over the mean. A visit that training did not have gets the mean."""
        return np.append(self.variances, 1.0)[find_keys(self.visits, self.term.times(design))]

    def carried(self, design: Design) -> np.ndarray | float:
        """The correlation of a later row's noise with that of its series' last row in training."""
        if self.last is None or self.periods is None:
            return 0.0
        last = np.append(self.last, np.nan)[design.groupings[self.term.grouping]]
        gaps = np.nan_to_num(self.periods.at(self.term.times(design)) - last)
        gaps = (gaps.round() if self.periods.whole else gaps).clip(0)
        return np.where(gaps > SAME_PERIOD, self.correlations[0] ** gaps, 0.0)

    def standardised(self, series: np.ndarray, design: Design, values: np.ndarray) -> np.ndarray:
        """Uncorrelated `values` (rows, vectors), from ones of unit variance with this correlation."""
        order, structure, spreads = self._on(series, design)
        return structure.whitened(values[order] * spreads)[np.argsort(order)]

    def correlated(self, series: np.ndarray, design: Design, values: np.ndarray) -> np.ndarray:
        """The inverse of `standardised`."""
        order, structure, spreads = self._on(series, design)
        return (structure.coloured(values[order]) / spreads)[np.argsort(order)]

    def _on(
        self, series: np.ndarray, design: Design
    ) -> tuple[np.ndarray, NoiseStructure, np.ndarray]:
        """The rows' order, their structure, and the root of its diagonal."""
        term, times = self.term, self.term.times(design)
        if (
            self.periods
            and self.periods.whole
            and (fault := self.periods.misfit(times, term.is_date))
        ):
            raise ValueError(f"The column {term.visit!r} {fault}.")
        if len(self.visits) and (is_new := find_keys(self.visits, times) < 0).any():
            raise ValueError(
                f"Training had no {term.visit_name(times[is_new][0])}, so its noise is not known."
            )
        order, structure = arranged(term, series, times, self.visits, self.periods)
        try:
            structure = structure.at(self.parameters)
        except np.linalg.LinAlgError as error:
            raise ValueError(f"{term} does not suit these rows. {error}") from None
        variances = structure.variances[find_keys(self.visits, times[order])]
        return order, structure, np.sqrt(variances)[:, None]


def arranged(
    term: ResidualTerm,
    series: np.ndarray,
    times: np.ndarray,
    visits: np.ndarray,
    periods: Periods | None,
) -> tuple[np.ndarray, NoiseStructure]:
    """The order in which a structure takes these rows, and that structure."""
    order = np.lexsort((times, series))
    times, is_first = times[order], np.append(True, np.diff(series[order]) > 0)
    series = np.cumsum(is_first) - 1
    if term.kind == "cs":
        return order, CompoundSymmetry(series)
    places = periods.at(times) if periods else find_keys(visits, times)
    gaps = np.diff(places).round() if periods and periods.whole else np.diff(places)
    if (is_twice := ~is_first[1:] & (gaps < SAME_PERIOD)).any():
        name = ":".join(term.ids)
        raise ValueError(
            f"{term} takes one row for each {' and '.join(filter(None, [name, term.visit]))}, but "
            f"{is_twice.sum():,} repeat another, as at {term.visit_name(times[1:][is_twice][0])}. "
            f"Average them; or if ids repeat among sites, write site:{name or 'id'}."
        )
    if periods is None:
        return order, Unstructured(series, places, len(visits))
    return order, Autoregressive(Autoregression(series, places, periods.whole))
