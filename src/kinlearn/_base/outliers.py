"""Telling a few wild values, such as 99999 for "unknown", from a long tail."""

import numpy as np

_FEWEST_ROWS, _LARGEST_SHARE = 20, 0.01
_GAP = 10.0  # times the range of the other values


def usual_range(values: np.ndarray, *extremes: float) -> tuple[float, float] | None:
    """The range of all but a few values, if a wide gap divides those from it; otherwise None.

    `extremes` are the ends of the whole column, where `values` are a sample of it.
    """
    known = values[np.isfinite(values)]
    if len(known) < _FEWEST_ROWS:
        return None
    known = np.append(known, [end for end in extremes if not known.min() <= end <= known.max()])
    most = max(int(_LARGEST_SHARE * len(known)), 1)
    ordered = np.partition(known, [most, len(known) - most - 1])
    lows, highs = (
        -np.sort(-ordered[: most + 1]),
        np.sort(ordered[-most - 1 :]),
    )  # from the inside out
    low, high = _last_usual(-lows, -highs[0]) * -1, _last_usual(highs, lows[0])
    if (low, high) == (lows[-1], highs[-1]):
        return None
    # Where nearly all the others are equal, as with claims, any amount would be far from them.
    n_varied = np.count_nonzero((known >= low) & (known <= high) & (known != np.median(known)))
    return (float(low), float(high)) if n_varied >= _FEWEST_ROWS / 2 else None


def _last_usual(tail: np.ndarray, other_end: float) -> float:
    is_gap = (np.diff(tail) > _GAP * (tail[:-1] - other_end)) & (tail[:-1] > other_end)
    return tail[np.argmax(is_gap) if is_gap.any() else -1]
