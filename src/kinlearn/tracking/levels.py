"""What is known of the levels' own coefficients, in a form that needs no square for each level."""

from typing import NamedTuple

import numpy as np

from kinlearn.tracking.candidates import Candidates

_MOST_LEVELS = 2000  # that show how much levels differ
_ROUNDS, _LARGEST_Z = 12, 3.5
_DOUBT = (
    0.3  # levels' worth of evidence that a variance is zero, so that a rare column's cannot run off
)
_LEAST_SHARE, _FIRST_SHARE = 1e-6, 0.05  # of a level's noise, for a variance and for its search

# (d, v, s) stand for the matrix diag(d) + s·vvᵀ of each level.
Operator = tuple[np.ndarray, np.ndarray, np.ndarray]


class LevelPrecision(NamedTuple):
    """Each level's precision matrix, from arrays that end in (levels, equations, columns).

    It is the prior's, which is the inverse of `variances`; plus the rows' `information` on each slope
    within the level; plus, in the last column of that, their information on its `typical` row's score.
    """

    variances: np.ndarray
    information: np.ndarray
    typical: np.ndarray

    def _diagonal(self) -> np.ndarray:
        diagonal = 1 / self.variances
        diagonal[..., :-1] += self.information[..., :-1]
        return diagonal

    def operator(self, is_inverse: bool = False) -> Operator:
        """The inverse is by Sherman and Morrison's formula."""
        diagonal, mass = self._diagonal(), self.information[..., -1:]
        if not is_inverse:
            return diagonal, self.typical, mass
        scaled = self.typical / diagonal
        return 1 / diagonal, scaled, -mass / (1 + mass * _dot(scaled, self.typical))

    def errors(self) -> np.ndarray:
        """The variance of each slope, and last that of the typical row's score."""
        diagonal, scaled, size = self.operator(is_inverse=True)
        found, reach = diagonal + size * scaled**2, _dot(scaled, self.typical)
        found[..., -1:] = reach / (1 + self.information[..., -1:] * reach)
        return found

    def learned_shares(self) -> np.ndarray:
        """How far each coefficient rests on the rows, and not on the prior: from 0 to 1."""
        diagonal, scaled, size = self.operator(is_inverse=True)
        own = self.information * diagonal
        own[..., -1] = 0.0
        return own - size * scaled**2 / self.variances

    def credible(self, deviations: np.ndarray) -> np.ndarray:
        """The part of each that the rows could have given it. The rest is taken as the prior's mean."""
        furthest = _LARGEST_Z * np.sqrt(self.learned_shares() * self.variances)
        return np.clip(deviations, -furthest, furthest)


def _dot(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("skc,skc->sk", left, right)[..., None]


def applied(operator: Operator, values: np.ndarray) -> np.ndarray:
    diagonal, vector, size = operator
    return diagonal * values + vector * (size * _dot(vector, values))


def learned_variances(
    candidates: Candidates,
    deviations: np.ndarray,
    information: np.ndarray,
    typical: np.ndarray,
    moved: np.ndarray,
    *,
    start: np.ndarray | None,
) -> np.ndarray:
    """(equations, columns): how much one grouping's levels differ, by MacKay's (1992) fixed point.

    The `deviations` were shrunk under the variances `start`, with `moved` added to each level's. With
    no `start`, these are the variances under which they would have come out as they are.
    """
    usual = np.maximum(information[..., -1:].mean(axis=0), 1e-100) * candidates.units**2
    known = np.flatnonzero(information[..., -1].any(axis=1))
    known = known[:: len(known) // _MOST_LEVELS + 1]
    if len(known) < 2:
        return _LEAST_SHARE / usual if start is None else start
    deviations, information, typical, moved = (
        each[known] for each in (deviations, information, typical, moved)
    )

    def tied(values: np.ndarray) -> np.ndarray:
        """A category's levels share one variance."""
        for levels in candidates.old.categories:
            values[:, levels] = values[:, levels].mean(axis=1, keepdims=True)
        return values

    if start is None:
        found = tied((deviations**2).mean(axis=0)) + _FIRST_SHARE / usual
    else:
        before = LevelPrecision(start + moved, information, typical)
        sums, found = (
            applied(before.operator(), before.credible(deviations)),
            np.maximum(start, _FIRST_SHARE / usual),
        )
    for _ in range(_ROUNDS):
        own = LevelPrecision(found + moved, information, typical)
        if start is not None:
            deviations = applied(own.operator(is_inverse=True), sums)
        seen = tied(((deviations / own.variances) ** 2).sum(axis=0))
        # A small `start` that was found too small would make the deviations pass for strong evidence.
        doubt = _DOUBT / (found if start is not None else found + 1 / usual)
        ratios = seen / (tied((own.learned_shares() / own.variances).sum(axis=0)) + doubt)
        found = np.maximum(
            found * (ratios if start is not None else np.sqrt(ratios)), _LEAST_SHARE / usual
        )
    return found
