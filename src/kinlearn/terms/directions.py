"""`--increasing` and `--decreasing`, as linear constraints on a design's coefficients."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from kinlearn.tables.bands import band_keys
from kinlearn.tables.matching import TRUTHS, is_yes_or_no, positions
from kinlearn.tables.table import fold
from kinlearn.tables.text import MISSING, level_key
from kinlearn.terms.bands import read_bands
from kinlearn.terms.coefficients import Coefficients
from kinlearn.terms.encoding import Encoding
from kinlearn.terms.factors import GAP, Factor, stepped
from kinlearn.terms.inputs import CategoryInput, Direction
from kinlearn.terms.level_order import LevelOrders
from kinlearn.terms.transforms import is_constant

_PIECEWISE = ("clip", "ramp")  # each rises between its two constants, and is level outside them
_RISING = (
    "log",
    "log2",
    "log10",
    "log1p",
    "sqrt",
    "exp",
    "pmin",
    "pmax",
    ">",
    ">=",
    "-",
    "+",
    "reversed +",
)
_SCALINGS = ("*", "reversed *", "/", "scale")  # each rises if its last constant is above 0
_ROUNDING = 1e-9


class Constraints(NamedTuple):
    """A column keeps its direction if `matrix @ coef[features]` is nowhere negative.

    That must hold for the shared coefficients, and for them plus the deviations of any row's levels.
    """

    features: np.ndarray
    matrix: np.ndarray


def given_signs(increasing: Any, decreasing: Any) -> dict[str, int]:
    """Each column's sign, from two options that are each None, one name or several."""
    rising, falling = (
        [] if each is None else list(map(str, np.ravel(each))) for each in (increasing, decreasing)
    )
    if both := [name for name in rising if fold(name) in map(fold, falling)]:
        raise ValueError(f"{both[0]!r} cannot be both increasing and decreasing.")
    return dict.fromkeys(rising, 1) | dict.fromkeys(falling, -1)


def refuse_several_labels(classes: list[str] | None) -> None:
    if len(classes or ()) > 2:
        raise ValueError("--increasing and --decreasing are for a number or two labels.")


def directions_of(
    encoding: Encoding, signs: Mapping[str, int], orders: LevelOrders
) -> dict[str, Direction]:
    """The directions, by the encoding's names. A column that cannot have one is refused."""
    found, columns = {}, {fold(name): name for name in encoding.kinds}
    for name, sign in signs.items():
        column, option = columns.get(fold(name), ""), f"--{Direction(sign).word}: {name!r}"
        pairs = zip(encoding.features, encoding.sources, strict=True)
        factors = [each for each, sources in pairs if column in sources]
        if not factors or encoding.kinds[column] == "date":
            raise ValueError(
                f"{option} must be a number or an ordered category among the features."
            )
        if any(each[1:] for each in factors):
            raise ValueError(
                f"{option} is in an interaction or a surface, which has no one direction."
            )
        for (factor,) in factors:
            if not _rises(factor):
                raise ValueError(
                    f"{option} has the term {encoding.factor_name(factor)}, which has no direction."
                )
        own, keys = (
            [c for c in encoding.categories if c.column == column and c.part != "band"],
            None,
        )
        if own and not (keys := _ordered_keys(own[0], orders)):
            raise ValueError(
                f"{option} has levels with no order. They must be numbers, bands such as 18-24, or no "
                "and yes; or else make the column a Polars Enum or a pandas Categorical."
            )
        found[column] = Direction(sign, keys)
    return found


def _rises(factor: Factor) -> bool:
    """Whether it is a level's indicator, or never falls as its one column rises."""
    own = factor.variable.steps
    is_rising = all(
        is_constant(a) and (name in _RISING or (name in _SCALINGS and (b or a) > 0))
        for name, a, b in own
    )
    is_piecewise = all(step[0] in _PIECEWISE for step in factor.steps[len(own) :])
    return is_rising and is_piecewise and not (own and factor.level is not None)


def _ordered_keys(own: CategoryInput, orders: LevelOrders) -> list[str]:
    keys = [key for key in own.keys if key != MISSING]
    with suppress(ValueError):
        return sorted(keys, key=float)
    with suppress(ValueError):
        return list(read_bands(own.column, keys))
    if declared := orders.declared.get(fold(own.column)):
        places = positions(keys, [level_key(each, orders.keep_case) for each in declared])
        return [keys[place] for place in dict.fromkeys(places.tolist()) if place >= 0]
    return sorted(keys, key=lambda key: TRUTHS[key.lower()]) if is_yes_or_no(keys) else []


def constraints_of(encoding: Encoding) -> dict[str, Constraints]:
    """The constraints of each column that has a direction, and that still has features."""
    found = {}
    for column, direction in encoding.directions.items():
        rows = [*_level_steps(encoding, column, direction.keys), *_number_steps(encoding, column)]
        matrix = (
            direction.sign * np.reshape(rows, (len(rows), len(encoding.features))) / encoding.scale
        )
        if len(matrix := matrix[matrix.any(axis=1)]):
            features = np.flatnonzero(matrix.any(axis=0))
            matrix = matrix[:, features] / np.abs(matrix).max(axis=1, keepdims=True)
            found[column] = Constraints(features, matrix)
    return found


def _level_steps(
    encoding: Encoding, column: str, keys: Sequence[str] | None
) -> Iterator[np.ndarray]:
    """The features' step from each level to the next. A formula's base level has no feature."""
    for own in (each for each in encoding.indicators.values() if each.category.column == column):
        levels = dict(zip(own.category.keys, own.category.levels, strict=True))
        if own.category.part == "band":
            every = band_keys(
                encoding.edges[column]
            )  # one that an imported table skips adds nothing
            listed = [k for k, key in enumerate(every) if key in levels]
            features = [own.by_level[levels[key]] if key in levels else -1 for key in every]
            features = features[listed[0] : listed[-1] + 1]
        else:
            features = [own.by_level[levels[key]] for key in keys or () if key in levels]
        places = np.arange(len(encoding.features))
        yield from (1.0 * (places == high) - (places == low) for low, high in pairwise(features))


def _number_steps(encoding: Encoding, column: str) -> Iterator[np.ndarray]:
    """The features' step from each knot to the next. A number and its log are each held alone."""
    by_variable: dict[Factor, list[int]] = defaultdict(list)
    for k, (factor, *_) in enumerate(encoding.features):
        if factor.key == (column, "number") and factor.level != GAP:
            by_variable[factor.variable].append(k)
    for variable, features in by_variable.items():
        steps = [encoding.features[k][0].steps[len(variable.steps) :] for k in features]
        knots = sorted({end for own in steps for _, *ends in own for end in ends})
        reach = max(map(abs, knots), default=0.0) or 1.0
        grid = np.array([knots[0] - reach, *knots, knots[-1] + reach] if knots else [0.0, 1.0])
        values = np.zeros((len(grid), len(encoding.features)))
        values[:, features] = np.transpose([stepped(grid, own) for own in steps])
        yield from np.diff(values, axis=0)


def broken_directions(encoding: Encoding, coefficients: Coefficients) -> list[str]:
    """The columns whose direction fails, for a new group or for some combination of levels."""
    found = []
    for column, (features, matrix) in constraints_of(encoding).items():
        shared = coefficients.shared[0, features]
        least, size = matrix @ shared, np.abs(shared).max()
        for own, deviations in zip(coefficients.columns, coefficients.deviations, strict=True):
            if (places := np.flatnonzero(np.isin(own, features))).size:
                steps = deviations[:, 0, places] @ matrix[:, features.searchsorted(own[places])].T
                least, size = least + steps.min(axis=0, initial=0), max(size, np.abs(steps).max())
        found += [column] * bool(least.min() < -_ROUNDING * size)
    return found
