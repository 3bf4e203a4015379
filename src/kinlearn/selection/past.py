"""What moved while a model with no formula was trained, and how much of it later rows keep."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy

from kinlearn._base.outliers import Extremes
from kinlearn.datasets.sample import TableDesign, mapped
from kinlearn.mixed.fit import MixedFit
from kinlearn.mixed.states import StatePath, States, series_and_times
from kinlearn.model.description import TimeEffect
from kinlearn.tables.times import periods_of
from kinlearn.terms.terms import ALL_ROWS

_HORIZON = 0.25  # of the span of training: how far ahead a model is taken to be used
_RECENT, _FEWEST_BEFORE = 0.05, 12  # the share of periods that may be a storm, and those before it
_WILD = 4.0  # times the usual departure of a period from those before it
_OPPOSITE = -0.6  # an autocorrelation that shows a cycle


class TimeBlocks(NamedTuple):
    """The times from `start` to `end`: whole days if it `floors`, and in runs of any `length`."""

    start: float
    end: float
    length: float
    floors: bool

    @classmethod
    def of(cls, times: np.ndarray, most: int, by_period: bool) -> "TimeBlocks":
        """From distinct times. A slip such as the year 2204 must not become the last state."""
        low, high = Extremes.of(times).usual_times() or (times[0], times[-1])
        times = times[(times >= low) & (times <= high)]
        times = distinct_periods(times) if by_period else times
        gap, span = np.diff(times).min(initial=np.ptp(times)), np.ptp(times)
        length = 0.0 if len(times) <= most else gap * np.ceil((span + gap) / most / gap)
        return cls(times[0], times[-1], length, by_period and bool((times == times.round()).all()))

    def at(self, times: Any) -> np.ndarray:
        """NaN for a row that has no time, or one outside them."""
        times = np.floor(times) if self.floors else times
        times = np.where((times >= self.start) & (times <= self.end), times, np.nan)
        return -np.floor((self.end - times) / self.length + 1e-9) if self.length else times


class Movement(NamedTuple):
    """One term's `path`, and what later rows have `kept` of each level's last state, on average.

    `share` is that of a state at the very end.
    """

    blocks: TimeBlocks
    path: StatePath
    states: States
    kept: np.ndarray
    share: float

    @classmethod
    def of(cls, blocks: TimeBlocks, path: StatePath, states: States) -> "Movement":
        end = np.nanmax(states.last)
        ahead = end + np.unique(np.ceil(np.linspace(0, _HORIZON * end, 50)[1:]))
        share = float(states.carried(ahead, end).mean())
        kept = share * states.values * states.carried(end, states.last)
        path = path._replace(term=replace(path.term, column=0))
        return cls(blocks, path, states, np.append(kept, 0.0), share)

    @property
    def is_shock(self) -> bool:
        return self.states.term.kind == "ar1"

    def passing(self, design: TableDesign) -> np.ndarray:
        rows = replace(design, features=self.blocks.at(design.time)[:, None])
        return self.path.scores(rows) - self.kept[series_and_times(self.path.term, rows)[0]]


class Past(NamedTuple):
    """What moved during training. It is needed only while a model is being fitted.

    The last `n_stormy` periods were taken to be a storm that will pass.
    """

    movements: tuple[Movement, ...] = ()
    n_stormy: int = 0

    @classmethod
    def of_all_rows(cls, movements: tuple[Movement, ...]) -> "Past":
        """Later rows keep none of a cycle's last swing, and little of a wild jump in the last periods.

        Neither is a matter of normal steps, so the fit would take each for the new level. A jump keeps
        only the chance of outlasting the horizon, for a thing that has lasted so long (Gott, 1993).
        """
        if not movements:
            return cls()
        path = np.sum([each.path.values for each in movements], axis=0)
        ahead, kept = round(_HORIZON * len(path)), sum(each.kept[0] for each in movements)
        if count := _stormy_periods(path):
            change = (np.median(path[-count - ahead : -count]) - kept) * ahead / (count + ahead)
        else:
            change = path.mean() - kept if _swings_back(path) else 0.0
        last = movements[-1]._replace(kept=movements[-1].kept + np.array([change, 0.0]))
        return cls((*movements[:-1], last), count)

    def passing(self, design: TableDesign) -> np.ndarray:
        """(rows,): what the training rows had, and later ones will not."""
        return sum((each.passing(design) for each in self.movements), np.zeros(design.shape[0]))

    def drift(self, design: TableDesign) -> np.ndarray:
        """(rows, 1): the same without the shocks, which trees may yet explain by the features."""
        walks = tuple(each for each in self.movements if not each.is_shock)
        return Past(walks).passing(design)[:, None]

    def taken_from(self, rows: Any) -> Any:
        return mapped(partial(with_past, self), rows) if self.movements else rows

    def shock_variance(self, fit: MixedFit, rows: TableDesign) -> float:
        """What the shocks of its period add to a later row's score.

        Under a link that bends, it is the variance whose mean best predicts the training `rows` without
        their shocks. The normal law's own would let a few deep troughs raise the mean of a count.
        """
        shocks, family = [each for each in self.movements if each.is_shock], fit.family
        normal = float(sum(each.states.variance * (1 - each.share**2) for each in shocks))
        if family.is_quadratic or not normal:
            return normal
        scores = rows.add_offset(fit.effects.scores(rows) + self.drift(rows))
        for each in shocks:  # what lasts of them is known, as it is for later rows
            scores[:, 0] += each.share * each.passing(rows)

        def loss(variance: float) -> float:
            marginal = family.link.marginal_scores(scores, np.full(scores.shape, variance))
            return float(rows.weights @ family.loss(rows.target, marginal))

        return float(
            scipy.optimize.minimize_scalar(
                loss, bounds=(0, 2 * normal), options={"xatol": normal / 50}
            ).x
        )

    def effects(self, fit: MixedFit) -> tuple[TimeEffect, ...]:
        found = []
        for each in self.movements:
            g, span = (
                each.states.term.grouping,
                1.0 if each.is_shock else np.nanmax(each.states.last),
            )
            group = None if g == ALL_ROWS else fit.terms.grouping_name(g)
            found.append(TimeEffect(group, each.is_shock, float(each.states.variance * span)))
        return tuple(found)


def _stormy_periods(path: np.ndarray) -> int:
    """How many of the last periods jumped at once, and stayed, far from those before them."""
    width = round(_HORIZON * len(path))
    for count in range(max(int(_RECENT * len(path)), 1), 0, -1):
        before, after = path[:-count], path[-count:]
        if len(before) < _FEWEST_BEFORE:
            continue
        # A storm's first step is most of it. Steady growth has no such step.
        step, excess = after[0] - before[-1], after - np.median(before[-width:])
        least = (np.sign(step) * excess).min()
        if least <= 0 or abs(step) < np.abs(excess).mean() / 2:
            continue
        places = np.unique(np.linspace(width, len(before) - 1, 100).astype(int))
        departures = [abs(before[k] - np.median(before[k - width : k])) for k in places]
        if least > _WILD * 1.48 * np.median(departures):  # 1.48 makes it a standard deviation
            return count
    return 0


def _swings_back(path: np.ndarray) -> bool:
    """Whether the path keeps turning into its opposite within the horizon, as a walk seldom does."""
    path = path - path.mean()
    products = np.correlate(path, path, "full")[len(path) - 1 :][: round(_HORIZON * len(path)) + 1]
    return bool(products.min() < _OPPOSITE * products[0])


def describe_time(effects: tuple[TimeEffect, ...]) -> str:
    found = ", ".join(f"{each.term} of {each.group or 'all rows'}" for each in effects)
    drifts = any(not each.is_shock for each in effects)
    kept = ", and the effects are those at the end of training" * drifts
    return f"Found in time: {found}. The errors and intervals allow for that{kept}."


def with_past(past: Past, design: Any) -> Any:
    return replace(design, offset=design.add_offset(past.passing(design)[:, None])[:, 0])


def distinct_periods(times: np.ndarray) -> np.ndarray:
    """Of distinct times. A year such as 2019.25 is a period as it stands."""
    return (
        times
        if len(times) and times[0] > 1800 and times[-1] < 2200
        else np.unique(periods_of(times))
    )
