"""The features of a recipe that tell the time: dates, and the hours and seasons that go round."""

import re

from kinlearn.terms.curves import Cycle
from kinlearn.terms.recipe import NumberEncoding, Recipe

_YEAR = 365.2425
# A name, the cycle's ends, and its ramps. Names such as "hours" or "months" are amounts.
_BY_NAME = [
    (re.compile(r"(?i)((dep|arr|start|local)\w*[ _])?(hour|hr)([ _]?of[ _]?day)?"), (0, 24), 24),
    (re.compile(r"(?i)(month|mnth|mo)([ _]?(of[ _]?year|sold))?"), (1, 13), 12),
    (re.compile(r"(?i)day[ _]?of[ _]?(the[ _])?year|doy|yday"), (1, 1 + _YEAR), 24),
]
_BY_PART = {"hour": (1.0, (0, 24), "time of day"), "month": (_YEAR, (1, 1 + _YEAR), "day of year")}
_DATE_RAMPS = 24


def cycles_of(recipe: Recipe) -> list[Cycle]:
    """A date has a cycle where it has the part. A number has one if its name and values both fit."""
    cycles: list[Cycle] = []
    trends: dict[str, tuple[int, float]] = {}
    for encoding, span in zip(recipe.encodings, recipe.spans(), strict=True):
        if isinstance(encoding, NumberEncoding):
            trends[encoding.column] = (k := span.start), encoding.origin
            for name, (first, last), n_ramps in _BY_NAME:
                if encoding.part != "number" or not name.fullmatch(encoding.column):
                    continue
                centre, scale = recipe.centre[k], recipe.scale[k]
                # Values that go round the cycle have a mean and a spread like those of even ones.
                middle, spread = (centre - first) / (last - first), scale / (last - first)
                if 0.3 < middle < 0.65 and 0.15 < spread < 0.34:
                    ends = (first - centre) / scale, (last - first) / scale
                    cycles.append(Cycle(k, *ends, n_ramps, (first, last)))
        elif encoding.part in _BY_PART and encoding.column in trends:  # the curve is of its days
            (k, origin), (period, shown, title) = trends[encoding.column], _BY_PART[encoding.part]
            # Cycles count from 1970. One that starts near the data keeps its rounding from adding up.
            start = (-origin - recipe.centre[k]) % period / recipe.scale[k]
            cycles.append(Cycle(k, start, period / recipe.scale[k], _DATE_RAMPS, shown, title))
    return cycles


def dates_of(recipe: Recipe) -> list[int]:
    pairs = zip(recipe.encodings, recipe.spans(), strict=True)
    return [span.start for encoding, span in pairs if encoding.part == "days"]
