"""The rows of a model with correlated noise: all in one batch, in order, and able to show that noise."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from kinlearn._base.batches import Batches
from kinlearn._base.memory import require_memory
from kinlearn.mixed._results import NO_ROWS
from kinlearn.mixed.correlated_noise import arranged
from kinlearn.mixed.noise_structures import NoiseStructure, Unstructured
from kinlearn.terms.design import Design
from kinlearn.terms.periods import Periods, weeks_misfit
from kinlearn.terms.terms import ALL_ROWS, INTERCEPT, MOST_VISITS, ResidualTerm, Terms


class SeriesRows(NamedTuple):
    design: Design
    codes: np.ndarray  # each row's series
    visits: np.ndarray
    periods: Periods | None
    structure: NoiseStructure

    @classmethod
    def of(cls, designs: Batches[Any], terms: Terms, is_fold: bool) -> "SeriesRows":
        term, design = terms.residual, _gathered(designs)
        assert term is not None
        times, visits, periods = term.times(design), np.empty(0), None
        is_one = term.grouping == ALL_ROWS
        codes = np.zeros(len(times), np.intp) if is_one else design.groupings[term.grouping]
        if term.kind == "ar1":
            periods = Periods.of(distinct := np.unique(times), term.is_date)
            if not (is_fold or term.is_date) and (problem := weeks_misfit(distinct)):
                raise ValueError(f"The time of {term} {problem}.")
        elif term.kind == "us" and len(visits := np.unique(times)) > MOST_VISITS:
            raise ValueError(term.too_many(len(visits)))
        order, structure = arranged(term, codes, times, visits, periods)
        found = cls(design.take(order), codes[order], visits, periods, structure)
        found._check_groupings(terms, term)
        if not is_fold:
            found._check_identified(term)
        return found

    def _check_groupings(self, terms: Terms, term: ResidualTerm) -> None:
        follows, series = np.diff(self.codes) == 0, terms.grouping_name(term.grouping)
        for each in terms.groups:
            name = terms.grouping_name(each.grouping)
            if np.diff(self.design.groupings[each.grouping])[follows].any():
                raise ValueError(
                    f"The rows of one series of {term} must share their level of {name}, as in nlme. "
                    f"Make {name} a fixed effect; or if ids repeat among its levels, write "
                    f"{name}:{series} for the series."
                )
            is_held = term.kind == "us" or (term.kind == "cs" and INTERCEPT in each.columns)
            if is_held and each.grouping == term.grouping:
                raise ValueError(
                    f"{term} already has what a random effect for each {name} would add, so the two "
                    "cannot be told apart: leave one out."
                )

    def _check_identified(self, term: ResidualTerm) -> None:
        if np.diff(self.codes).all():
            raise ValueError(
                f"{term} cannot be identified, since no series has two rows: leave it out."
            )
        if not isinstance(own := self.structure, Unstructured):
            return
        names = list(map(term.visit_name, self.visits))
        for i, j in np.argwhere(own.pair_counts == 0)[:1]:
            raise ValueError(
                f"No series has both {names[i]} and {names[j]}, so {term} cannot learn their "
                "correlation: merge visits, or use cs() or ar1()."
            )
        for k, name in enumerate(names):
            if not np.ptp(values := self.design.target[own.visits == k]):
                fault = (
                    "only one row"
                    if len(values) == 1
                    else f"the target {values[0] + 0.0:g} in every row"
                )
                raise ValueError(
                    f"{name} has {fault}, so {term} cannot learn its variance: leave out that visit."
                )


def _gathered(designs: Batches[Any]) -> Design:
    """A series' rows may be in any batch, so all are needed at once."""
    parts, size = [], 0.0
    for each in (each for each in designs if each is not None):
        parts.append(each)
        size += 12.0 * each.shape[0] * (each.shape[1] + 4)
        require_memory(size, "A model with correlated noise", "use fewer rows or columns")
    if len(parts) < 2:
        if not parts:
            raise ValueError(NO_ROWS)
        return parts[0]
    features = [f.toarray() if sparse.issparse(f := each.features) else f for each in parts]
    return Design(
        np.concatenate(features),
        np.concatenate([each.target for each in parts]),
        np.concatenate([each.weights for each in parts]),
        tuple(map(np.concatenate, zip(*(each.groupings for each in parts), strict=True))),
        None if parts[0].offset is None else np.concatenate([each.offset for each in parts]),
    )
