"""Terms in time as the solver sees them: a grouping of cells, each one series in one period."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kinlearn._base.batches import Batches, unless_none
from kinlearn.mixed._results import NO_ROWS, MixedSolution
from kinlearn.mixed._system import Factoriser, System
from kinlearn.mixed.fit import MixedFit, MixedVariance, PairPosterior, StateHistory, StatePosterior
from kinlearn.mixed.priors import CHAINS, Chain
from kinlearn.mixed.states import StatePath, States, find_cells, series_and_times
from kinlearn.terms.design import Design
from kinlearn.terms.periods import Periods, weeks_misfit
from kinlearn.terms.terms import ALL_ROWS, GroupTerm, Terms, TimeTerm, pair_keys


def _distinct(in_time: tuple[TimeTerm, ...], design: Design) -> list[np.ndarray]:
    """Each term's distinct cells, as series + time·i so that they sort. A row with no time has none."""
    found = (series_and_times(term, design) for term in in_time)
    kept = ((each, times, (each >= 0) & np.isfinite(times)) for each, times in found)
    return [np.unique(series[rows] + 1j * times[rows]) for series, times, rows in kept]


class Cells(NamedTuple):
    """The cells of each of `terms.in_time`. Their groupings follow the design's own `n_groupings`."""

    terms: Terms
    n_groupings: int
    periods: list[Periods]
    cells: list[np.ndarray]

    @classmethod
    def of(cls, designs: Batches[Any], terms: Terms, n_groupings: int, is_fold: bool) -> "Cells":
        found = cls(terms, n_groupings, [], [])
        if not terms.in_time:
            return found
        batches = designs.map(partial(unless_none, partial(_distinct, terms.in_time)))
        if (merged := batches.reduce(lambda a, b: list(map(np.union1d, a, b)))) is None:
            raise ValueError(NO_ROWS)
        for term, cells in zip(terms.in_time, merged, strict=True):
            times = np.unique(cells.imag)
            if not (is_fold or term.is_date) and (problem := weeks_misfit(times)):
                raise ValueError(f"The time of {terms.time_name(term)} {problem}.")
            found.periods.append(periods := Periods.of(times, term.is_date))
            found.cells.append(cells := np.unique(cells.real + 1j * periods.at(cells.imag)))
            if not is_fold and np.diff(cells.real).all():
                raise ValueError(
                    f"{terms.time_name(term)} cannot be identified, since no level has rows at two "
                    "different times: leave it out."
                )
            has_level = any(each.grouping == term.grouping for each in terms.groups)
            if not is_fold and has_level and term.kind == "ar1" and len(np.unique(cells.imag)) < 3:
                raise ValueError(
                    f"{terms.time_name(term)} cannot be identified beside its grouping's own effects, "
                    "since there are only two periods: leave one of them out."
                )
        return found

    @property
    def priors(self) -> dict[int, Chain]:
        own = zip(self.terms.in_time, self.periods, self.cells, strict=True)
        return {
            k: CHAINS[term.kind](cells.real.astype(np.intp), cells.imag.copy(), periods.whole)
            for k, (term, periods, cells) in enumerate(own, self.n_groupings)
        }

    def added_to(self, design: Design) -> Design:
        own = zip(self.terms.in_time, self.periods, self.cells, strict=True)
        codes = (find_cells(*each, design) for each in own)
        return replace(design, groupings=(*design.groupings, *codes))

    def as_groupings(self) -> Terms:
        terms, own = self.terms, range(self.n_groupings)
        levels = (*terms.n_levels, *[0] * (self.n_groupings - len(terms.n_levels)))
        names = [terms.grouping_name(g) for g in own]
        added = (
            GroupTerm(len(own) + k, (terms.time_intercept(k),)) for k in range(len(self.cells))
        )
        return replace(
            terms,
            groups=(*terms.groups, *added),
            n_levels=(*levels, *map(len, self.cells)),
            grouping_names=(*names, *map(terms.time_name, terms.in_time)),
        )

    def with_last_states(
        self, fit: MixedFit, solution: MixedSolution, factoriser: Factoriser
    ) -> MixedFit:
        """Turn the fit's last groupings, which are the cells, into each series' last state."""
        terms, system, variance = self.terms, solution.system, fit.variance
        assert isinstance(variance, MixedVariance)
        n_plain = len(fit.effects.groups) - len(self.cells)
        groups, states, paths = list(variance.groups), [], []
        levels = [np.arange(len(each.covariances)) for each in groups]  # of each cell that is kept
        for k, own in enumerate(zip(terms.in_time, self.periods, self.cells, strict=True), n_plain):
            (term, periods, _), chain, effects = own, system.roots.priors[k], fit.effects.groups[k]
            assert isinstance(chain, Chain)
            paths.append(StatePath(*own, effects.values[:, 0], effects.std_errors[:, 0]))
            is_last = np.append(np.diff(chain.series) > 0, True)
            levels[k] = np.where(is_last, chain.series, -1)
            count = (
                terms.n_levels[term.grouping] if term.grouping != ALL_ROWS and terms.n_levels else 0
            )
            last = partial(_of_last, levels[k], max(count, chain.series[-1] + 1))
            size = float(effects.covariance[0, 0] / chain.unit)
            found = last(chain.periods, np.nan), last(effects.values[:, 0])
            states.append(States(term, periods, size, chain.correlation * (size > 0), *found))
            groups[k] = StatePosterior(
                states[-1], last(groups[k].covariances), last(groups[k].coupling)
            )
        pairs = (_between_last(pair, levels) for pair in variance.pairs)
        return replace(
            fit,
            terms=replace(terms, fixed=fit.terms.fixed, groups=fit.terms.groups[: -len(states)]),
            effects=replace(fit.effects, groups=fit.effects.groups[:n_plain], states=tuple(states)),
            variance=replace(
                variance, groups=tuple(groups), pairs=tuple(p for p in pairs if len(p.keys))
            ),
            history=StateHistory(
                tuple(paths), _covariance_from_time(solution, factoriser), variance
            ),
        )


def _of_last(levels: np.ndarray, count: int, values: np.ndarray, fill: float = 0.0) -> np.ndarray:
    found = np.full((count, *values.shape[1:]), fill)
    found[levels[levels >= 0]] = values[levels >= 0]
    return found


def _between_last(pair: PairPosterior, levels: list[np.ndarray]) -> PairPosterior:
    first, second = levels[pair.first][pair.keys >> 32], levels[pair.second][pair.keys & 0xFFFFFFFF]
    kept = (first >= 0) & (second >= 0)
    return replace(pair, keys=pair_keys(first, second)[kept], covariances=pair.covariances[kept])


def _covariance_from_time(solution: MixedSolution, factoriser: Factoriser) -> np.ndarray:
    """By how much the shared coefficients' covariance would fall if the states were known."""
    system, parameters = solution.system, solution.parameters.copy()
    for k in system.layout.chains:
        parameters[system.covariances.spans[k]] = 0.0
    known = System(factoriser, system.covariances, parameters, system.products)
    to_user = system.layout.shared.to_user() * system.scale[:-1]
    roots = [to_user @ each.whitening.T for each in (system, known)]
    return (solution.noise or 1.0) * (roots[0] @ roots[0].T - roots[1] @ roots[1].T)
