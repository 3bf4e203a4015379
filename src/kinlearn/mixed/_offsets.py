"""Detecting an exposure that was given as an offset without its log."""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, xlogy

from kinlearn.families.family import Family
from kinlearn.mixed.checksum import Checksum
from kinlearn.terms.design import Design
from kinlearn.terms.formula import parse_formula
from kinlearn.terms.terms import Terms
from kinlearn.terms.tokens import in_formula

_POWERS = np.array([0.5, 1.0, 2.0])
_LARGEST_LOG, _WIDEST_LOG = 50.0, 25.0  # no exposure is e^50, or e^25 times another
_CLEAR = 10.0  # a gain in log-likelihood that counts as clear evidence
_RUINOUS = -3.0  # a log-likelihood gain per event below which the offset cannot be right


class OffsetSums(NamedTuple):
    """Sufficient statistics for the Poisson likelihood of the offset alone, as it is and under a log."""

    low: float
    high: float
    is_whole: bool
    log_exposure: float  # of Σ weight · exp(offset)
    # With events = weight · target: Σ weight, events, events², events · offset, events · log(offset).
    sums: np.ndarray
    powers: np.ndarray  # Σ weight · offset^power

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, design: Design, family: Family) -> "OffsetSums | None":
        if design.offset is None or family.is_quadratic:
            return None
        offset, weights = design.offset.reshape(-1), design.weights
        events, low = weights * design.target, offset.min()
        # An offset below zero has no log, so it is never taken for an exposure.
        by_log = xlogy(events, offset).sum() if low >= 0 else np.nan
        return cls(
            low,
            offset.max(),
            bool((offset == offset.round()).all()),
            logsumexp(offset, b=weights),
            np.array([weights.sum(), events.sum(), events @ events, events @ offset, by_log]),
            np.array([weights @ offset**power if low >= 0 else np.nan for power in _POWERS]),
        )

    def merge(self, other: "OffsetSums") -> "OffsetSums":
        return OffsetSums(
            min(self.low, other.low),
            max(self.high, other.high),
            self.is_whole and other.is_whole,
            np.logaddexp(self.log_exposure, other.log_exposure),
            self.sums + other.sums,
            self.powers + other.powers,
        )

    @np.errstate(all="ignore")
    def gain(self) -> float:
        """The log-likelihood gain per event of the offset as it is, over a model with none."""
        weight, events, _, by_offset, _ = self.sums
        return float(by_offset / events - self.log_exposure + np.log(weight))

    @np.errstate(all="ignore")
    def is_proportional(self) -> bool:
        """Whether its log fits clearly better than the offset, and better than half or twice the log."""
        weight, events, square, _, by_log = self.sums
        root, logged, squared = _POWERS * by_log / events - np.log(self.powers / weight)
        n_events = events**2 / square  # Kish's effective number, which ignores an amount's units
        lead = (logged - max(self.gain(), 0)) * n_events
        return bool(lead > _CLEAR and logged > max(root, squared))


def check_offset(
    found: OffsetSums | None, checksum: Checksum, terms: Terms, family: Family
) -> tuple[str, ...]:
    """Refuse a formula's offset that cannot be a log. One that only seems not to be gets a caution."""
    if found is None or checksum["offset"] is None or not terms.written_as:
        return ()
    plain = [each for each in parse_formula(terms.written_as).offsets if each.outer != "log"]
    correlation = checksum["offset"][1]
    # If the offset is also a term, that term's coefficient makes up for it.
    is_term = any(abs(each - abs(correlation)) < 1e-9 for each in checksum["columns"].values())
    if is_term or not plain:
        return ()
    is_large = max(found.high, -found.low) > _LARGEST_LOG
    is_ruinous = is_large and found.high - found.low > _WIDEST_LOG and found.gain() < _RUINOUS
    if family.link.is_probability:  # probabilities level off, so huge scores can be right
        is_ruinous = is_ruinous and correlation < 0.6
    is_proportional = family.link.is_multiplicative and found.is_proportional()
    name = " + ".join(f"offset({each})" for each in plain)
    first = (
        plain[0].spelled(is_argument=True) if plain[0].functions else in_formula(plain[0].column)
    )
    fix = f"write offset(log({first}))" if len(plain) == 1 else "put log() round each exposure"
    if is_ruinous or (is_proportional and (is_large or found.is_whole)):
        raise ValueError(
            f"{name} lacks its log: {fix}. The offset runs from {found.low:g} to {found.high:g}, "
            f"and is added to the {family.link.scale}."
        )
    caution = f"{name} seems to lack its log, since the target grows in proportion to it: {fix}."
    return (caution,) * is_proportional
