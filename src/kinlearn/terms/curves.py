"""Curves and surfaces as features, for a formula's s() and for `--shape`.

A curve is a straight line, and a ramp from 0 to 1 between each two knots. With independent priors on
the ramps, it is a random walk. A curve round a cycle has no line, and ends where it began.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from kinlearn.tables.variables import Variable
from kinlearn.terms.encoding import Encoding
from kinlearn.terms.factors import Factor, Feature, stepped
from kinlearn.terms.inputs import Key
from kinlearn.terms.transforms import Step

_FORMULA_KNOTS = 21
_MOST_RAMPS, _FEWEST_RAMPS, _MOST_FEATURES, _ROWS_PER_RAMP = 16, 3, 320, 15
_MOST_VARIANCES = 24  # more curves than this share one roughness
# For each scale of a surface: the spread of its frequencies, in radians over the usual range of a
# variable, and its number of features.
_SCALES = {"broad": (3.0, 24), "medium": (7.0, 48), "fine": (16.0, 72)}
_YEAR, _DATE_RAMPS = 365.2425, 24
_DATE_PERIODS = {"hour": 1.0, "month": _YEAR}
# A name, the cycle's ends, and its ramps. Names such as "hours" or "months" are amounts.
_CYCLES_BY_NAME = [
    (re.compile(r"(?i)((dep|arr|start|local)\w*[ _])?(hour|hr)([ _]?of[ _]?day)?"), (0, 24), 24),
    (re.compile(r"(?i)(month|mnth|mo)([ _]?(of[ _]?year|sold))?"), (1, 13), 12),
    (re.compile(r"(?i)day[ _]?of[ _]?(the[ _])?year|doy|yday"), (1, 1 + _YEAR), 24),
]
LAST_STATES = "(trend and seasons)"  # the block of a panel's ramp and waves, which is no curve


class Curve(NamedTuple):
    """The `features` of one curve, or with several `variables` of one surface.

    `lines` are its linear features. A periodic curve has a `cycle`: its start and its period. One
    that is for a level, or per unit of a number, has that factor in `by`.
    """

    variables: tuple[Factor, ...]
    cycle: tuple[float, float] | None
    lines: list[int]
    features: list[int]
    by: Feature = ()

    def title(self, encoding: Encoding) -> str:
        if self.cycle and (first := self.variables[0]).part == "days":
            return f"{first.column} ({'time of day' if self.cycle[1] < 2 else 'day of year'})"
        title = ", ".join(map(encoding.factor_name, self.variables))
        return f"{title} by {encoding.name(self.by)}" if self.by else title

    @property
    def ends(self) -> tuple[float, float]:
        """The start and end of its cycle, in the user's units, such as hours 0 and 24."""
        assert self.cycle is not None
        start, period = self.cycle
        if self.variables[0].part != "days":
            return start, start + period
        return (0, 24) if period < 2 else (1, 1 + _YEAR)


def curves_of(encoding: Encoding) -> list[Curve]:
    # The lines are listed by their variable, and by the inputs that multiply them.
    lines: dict[tuple[Factor, tuple[Key, ...]], list[int]] = defaultdict(list)
    found: dict[tuple[Feature, tuple[float, float] | None, Feature], list[int]] = defaultdict(list)
    for k, feature in enumerate(encoding.features if encoding.bends.any() else ()):
        if k in encoding.shrunk.get(LAST_STATES, ()):
            continue
        if encoding.bends[k]:
            cycles = ((a, b) for name, a, b in feature[0].steps if name in ("phase", "wrap"))
            variables = tuple(factor.variable for factor in feature if factor.bends)
            by = tuple(factor for factor in feature if not factor.bends)
            found[variables, next(cycles, None), by].append(k)
        else:
            for factor in feature:
                lines[factor.variable, tuple(f.key for f in feature if f is not factor)].append(k)
    curves = []
    for (own, cycle, by), features in found.items():
        multipliers = [tuple(factor.key for factor in by)]
        if by and by[0].level is not None and (own, cycle, ()) not in found:
            multipliers.append(())  # no other curve shows the line that all the levels share
        straight = [k for v in own for keys in multipliers for k in lines.get((v, keys), ())]
        curves.append(Curve(own, cycle, [] if cycle else straight, features, by))
    return curves


def clipped(line: Factor, low: float, high: float) -> Factor:
    """The factor, clipped to the training range so that it does not extrapolate."""
    return line.then(("clip", float(low), float(high)))


def _ramps(line: Factor, knots: np.ndarray, step: str = "ramp") -> list[Feature]:
    return [(line.then((step, *ends)),) for ends in pairwise(knots.tolist())]


def curve_features(
    line: Factor, quantiles: np.ndarray, n_knots: int | None = None
) -> list[Feature]:
    """The features of s(x), with knots at evenly spaced `quantiles` of x."""
    places = np.linspace(0, len(quantiles) - 1, n_knots or _FORMULA_KNOTS).astype(int)
    return _ramps(line, np.unique(quantiles[places]))


def surface_features(quantiles: dict[Factor, np.ndarray]) -> dict[str, list[Feature]]:
    """Random Fourier features (Rahimi and Recht, 2007) of a Gaussian kernel, at three scales.

    Each scale gets a variance of its own, so the evidence chooses the surface's roughness.
    """
    rng, found = np.random.default_rng(0), {}
    for title, (spread, count) in _SCALES.items():
        waves = []
        for line, values in quantiles.items():
            width = np.ptp(np.quantile(values, [0.02, 0.98])) or np.ptp(values)
            frequencies = rng.normal(0, spread / width, count)
            phases = rng.uniform(0, 2 * np.pi, count) - frequencies * np.median(values)
            held = clipped(line, values[0], values[-1])
            pairs = zip(frequencies.tolist(), phases.tolist(), strict=True)
            waves.append([held.then(("wave", *pair)) for pair in pairs])
        found[title] = list(zip(*waves, strict=True))
    return found


def lines_of(encoding: Encoding, variables: list[Variable]) -> dict[int, np.ndarray]:
    """By position, the values of each linear numeric feature of an automatic encoding."""
    found, numbers = encoding.values_of(variables), {each.key: each for each in encoding.numbers}
    return {
        k: numbers[factor.key].read(found[factor.key])
        for k, (factor, *_) in enumerate(encoding.features)
        if factor.level is None and not factor.bends
    }


def held_within(encoding: Encoding, variables: list[Variable]) -> Encoding:
    """An automatic encoding, with each linear feature clipped to its range in these rows."""
    features = list(encoding.features)
    for k, values in lines_of(encoding, variables).items():
        features[k] = (clipped(features[k][0].unheld, values.min(), values.max()),)
    return replace(encoding, features=tuple(features))


def with_curves(encoding: Encoding, variables: list[Variable]) -> Encoding:
    """An automatic encoding, followed by a curve for each number with more than three values."""
    lines = {k: np.sort(values) for k, values in lines_of(encoding, variables).items()}
    numbers = [k for k, v in lines.items() if np.count_nonzero(np.diff(v)) >= _FEWEST_RAMPS]
    n_rows = len(next(iter(lines.values()), ()))
    count = min(_MOST_RAMPS, _MOST_FEATURES // max(len(numbers), 1), n_rows // _ROWS_PER_RAMP)
    if count < _FEWEST_RAMPS:
        return held_within(encoding, variables)
    curves = list(
        _cycles(encoding, [k for k in lines if encoding.sources[k][0] not in encoding.directions])
    )
    # A straight line would not end where it began. A date keeps its trend beside its seasons.
    circular = {k for k, _ in curves if encoding.features[k][0].part != "days"}
    for k in (k for k in numbers if k not in circular):
        curves.append((k, _ramps(encoding.features[k][0], _knots(lines[k], count))))
    ramps = (stepped(lines[k], each[0].steps) for k, own in curves for each in own)
    centre, spread = np.reshape([(each.mean(), each.std()) for each in ramps], (-1, 2)).T
    grown = encoding.with_features([each for _, own in curves for each in own], centre, spread)
    blocks = {f"the curve of {c.title(grown)}": tuple(c.features) for c in curves_of(grown)}
    if len(blocks) > _MOST_VARIANCES:
        blocks = {"the curves": sum(blocks.values(), ())}
    plain = {n: tuple(k for k in own if k not in circular) for n, own in encoding.shrunk.items()}
    shrunk = {name: own for name, own in plain.items() if own} | blocks
    return held_within(replace(grown, shrunk=shrunk), variables)


def with_later_dates(encoding: Encoding, date: Factor, end: float, typical: float) -> Encoding:
    """Score a `date` after `end` as the `typical` date, but keep its own season and hour."""
    after: Step = ("after", end, typical)

    def changed(factor: Factor) -> Factor:
        is_cyclic = any(name == "phase" for name, *_ in factor.steps)
        is_own = factor.key == date.key and factor.level is None and not is_cyclic
        return replace(factor, steps=(after, *factor.steps)) if is_own else factor

    return replace(encoding, features=tuple(tuple(map(changed, f)) for f in encoding.features))


def without_curves(encoding: Encoding) -> Encoding:
    """An automatic encoding without its curves or clipping. Any other is returned as it is."""
    if encoding.has_trends:
        return encoding
    kept = np.flatnonzero(~encoding.bends).tolist()
    places = {old: new for new, old in enumerate(kept)}
    blocks = {name: [k for k in own if k in places] for name, own in encoding.shrunk.items()}
    blocks.setdefault("features", []).extend(encoding.unused)
    return replace(
        encoding,
        features=tuple((encoding.features[k][0].unheld,) for k in kept),
        centre=encoding.centre[kept],
        scale=encoding.scale[kept],
        spread=encoding.spread[kept],
        shrunk={name: tuple(places[k] for k in own) for name, own in blocks.items() if own},
    )


def _cycles(encoding: Encoding, lines: list[int]) -> Iterator[tuple[int, list[Feature]]]:
    """Periodic curves: for a date whose hour or month is used, and for a number such as `hour`.

    A number gets one only if both its name and its values suggest a cycle.
    """
    origins = {each.key: each.origin for each in encoding.numbers}
    for k in lines:
        (line,) = encoding.features[k]
        for part, period in _DATE_PERIODS.items() if line.part == "days" else ():
            if (line.column, part) in encoding.by_key:  # cycles count from 1970
                yield k, _cycle(line, -origins[line.key] % period, period, _DATE_RAMPS)
        for name, (first, last), n_ramps in _CYCLES_BY_NAME if line.part == "number" else ():
            # Values that cover the cycle have about the mean and spread of a uniform distribution.
            middle = (encoding.centre[k] - first) / (last - first)
            spread = encoding.scale[k] / (last - first)
            if name.fullmatch(line.column) and 0.3 < middle < 0.65 and 0.15 < spread < 0.34:
                yield k, _cycle(line, first, last - first, n_ramps)


def _cycle(line: Factor, start: float, period: float, n_ramps: int) -> list[Feature]:
    phase = line.then(("phase", float(start), float(period)))
    return _ramps(phase, np.linspace(0, 1, n_ramps + 1), "bridge")


def _knots(ordered: np.ndarray, count: int) -> np.ndarray:
    """Knots at quantiles, partly of the distinct values, so that ties still leave knots for a tail."""
    distinct, counts = np.unique(ordered, return_counts=True)
    if len(distinct) <= count + 1:
        return distinct
    shares = 0.75 * np.cumsum(counts) / len(ordered) + 0.25 * np.linspace(0, 1, len(distinct))
    places = np.searchsorted(shares, np.linspace(0, 1, count + 1)[1:-1])
    return np.unique([distinct[0], *distinct[places], distinct[-1]])
