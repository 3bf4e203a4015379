"""Bands of a number, each closed on the left: their edges, their codes and their names."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from kinlearn.tables.groupings import FEWEST_STORED_ROWS
from kinlearn.tables.text import MISSING, MISSING_NAME, Levels

_ROWS_PER_BAND = 20
_FEW_EDGES = 32  # up to here, comparing with each is quicker than a search


def cut_at(edge: float) -> float:
    """The least number that is not below an edge.

    In single precision 0.35 is 0.349999994, and it still belongs to the band that starts at 0.35.
    An edge just above a number closes a band on the right, and moves up likewise.
    """
    short = float(f"{edge:.6g}")
    if not 1e-30 < abs(edge) < 1e5 or not 0 <= edge - short < 1e-13 * abs(edge):
        return edge
    single, margin = float(np.float32(short)), 1e-14 * abs(short)
    if single == short:
        return edge
    return min(edge, single - margin) if edge == short else max(edge, single + margin)


def band_codes(values: np.ndarray, edges: Sequence[float]) -> np.ndarray:
    """Each value's band, counted from 0. A gap has the code after the last band's."""
    edges = list(map(cut_at, edges))
    if len(edges) > _FEW_EDGES:
        codes = np.searchsorted(edges, values, side="right")
    else:
        codes = np.zeros(len(values), np.uint8)
        for edge in edges:
            codes += (values >= edge).view(np.uint8)
    codes[np.isnan(values)] = len(edges) + 1
    return codes


def band_names(edges: Sequence[float], is_whole: bool = False) -> list[str]:
    """The bands' names. If the number `is_whole`, each band names its last value.

    >>> band_names([25, 35]), band_names([1, 2, 5], is_whole=True)
    (['<25', '25 to <35', '35+'], ['<1', '1', '2-4', '5+'])
    """
    if not len(edges):
        return ["any value"]
    is_whole = is_whole and all(edge >= 0 and edge % 1 == 0 for edge in edges)

    def name(low: float, high: float) -> str:
        if not is_whole:
            return f"{_text(low)} to <{_text(high)}"
        return _text(low) if high == low + 1 else f"{_text(low)}-{_text(high - 1)}"

    inner = (name(*pair) for pair in pairwise(edges))
    return [f"<{_text(edges[0])}", *inner, f"{_text(edges[-1])}+"]


def _text(value: float) -> str:
    return repr(float(value) + 0.0).removesuffix(".0")


def band_keys(edges: Sequence[float]) -> list[str]:
    """A band's key is its two ends, so a model's levels say where it cuts."""
    return [
        f"{float(a) + 0.0!r} {float(b) + 0.0!r}" for a, b in pairwise([-math.inf, *edges, math.inf])
    ]


def band_ends(key: str) -> tuple[float, float]:
    low, high = key.split()
    return float(low), float(high)


def edges_of(keys: Sequence[str]) -> list[float]:
    return sorted(
        {end for key in keys if key != MISSING for end in band_ends(key) if math.isfinite(end)}
    )


def band_levels(values: np.ndarray, edges: Sequence[float]) -> Levels:
    """The bands in order, and then a level for the gaps."""
    keys, names = [*band_keys(edges), MISSING], [*band_names(edges), MISSING_NAME]
    return Levels(band_codes(values, edges).astype(np.intp), keys, names, [])


def even_edges(ordered: np.ndarray, count: int = 10) -> list[float]:
    """Round numbers that cut sorted values into about `count` equal bands.

    An edge is either rounded or a value that many rows share, so it gives no row away.
    """
    ordered = ordered[np.isfinite(ordered)]
    size = len(ordered)
    count = min(count, size // _ROWS_PER_BAND)
    reach, found = max(size // max(count, 1) // 8, FEWEST_STORED_ROWS // 2), set()
    for place in (size * k // count for k in range(1, count)):
        low, high = float(ordered[place - reach]), float(ordered[place + reach])
        if low == high:  # a common value gets a band of its own
            found.add(low)
            after = int(ordered.searchsorted(low, "right"))
            high = float(ordered[min(after + FEWEST_STORED_ROWS - 1, size - 1)])
        if low < high:
            found.add(_roundest(low, high))
    edges, start = [], 0
    for edge in sorted(found):
        if (
            min((below := int(ordered.searchsorted(edge))) - start, size - below)
            >= FEWEST_STORED_ROWS
        ):
            edges.append(edge)
            start = below
    return edges


def _roundest(low: float, high: float) -> float:
    """The number with the fewest digits that is above `low` and at most `high`."""
    middle, first = low / 2 + high / 2, -math.ceil(math.log10(max(abs(low), abs(high)))) - 1
    tries = (round(end, digits) for digits in range(first, first + 18) for end in (middle, high))
    return next((each + 0.0 for each in tries if low < each <= high), high)
