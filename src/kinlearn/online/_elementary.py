"""exp and log for compiled loops. Unlike the C library's, they vectorise."""

import numpy as np

from kinlearn._base.compile import inlined

_LN2 = 0.6931471805599453
_HALF_ROOT_2 = 0x3FE6A09E667F3BCD  # the bits of √½


@inlined
def exp(x: float) -> float:
    """Good to about |x| units in the last place. It levels off beyond ±400."""
    x = min(max(x, -400.0), 400.0)
    doublings = np.floor(x * (1 / _LN2) + 0.5)
    r = x - doublings * _LN2
    s = r * r
    even = 1 / 720 + s * (1 / 40320 + s * (1 / 3628800 + s * (1 / 479001600)))
    odd = 1 / 120 + s * (1 / 5040 + s * (1 / 362880 + s * (1 / 39916800)))
    series = 1 + s * (1 / 2 + s * (1 / 24 + s * even)) + r * (1 + s * (1 / 6 + s * odd))
    return series * np.int64((np.int64(doublings) + 1023) << 52).view(np.float64)


@inlined
def log(x: float) -> float:
    """For x > 0: its exponent, and a series for the rest, which lies between √½ and √2."""
    bits = np.float64(x).view(np.int64)
    doublings = (bits - _HALF_ROOT_2) >> 52
    rest = np.int64(bits - (doublings << 52)).view(np.float64)
    r = (rest - 1) / (rest + 1)
    s = r * r
    tail = 1 / 9 + s * (1 / 11 + s * (1 / 13 + s * (1 / 15 + s * (1 / 17))))
    return doublings * _LN2 + 2 * r * (1 + s * (1 / 3 + s * (1 / 5 + s * (1 / 7 + s * tail))))
