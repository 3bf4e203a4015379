"""The terms of a model whose rows have several scores, each from an equation of its own.

The solver sees all the equations' columns side by side. Equation e's copy of column c has the number
e · stride + c, where the stride is one more than the number of features. So the first equation keeps
its own numbers, and each one's intercept comes just before its features.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from kinlearn.terms.terms import INTERCEPT, Basis, Terms, unstacked


@dataclass(frozen=True)
class JointBasis(Basis):
    stride: int = 1

    def of(self, features: Any) -> np.ndarray:
        return Basis(unstacked(self.columns, self.stride)[1], self.origin, self.mixing).of(features)

    def places(self, equation: int) -> np.ndarray:
        return np.flatnonzero(unstacked(self.columns, self.stride)[0] == equation)

    def part(self, equation: int) -> Basis:
        own, mixing = self.places(equation), self.mixing
        mixing = mixing[own] if mixing.ndim == 1 else mixing[np.ix_(own, own)]
        return Basis(self.columns[own] - equation * self.stride, self.origin[own], mixing)


@dataclass(frozen=True)
class JointTerms(Terms):
    """`prefixes` start each equation's names. `time_equations` has one for each of `in_time`."""

    stride: int = 1
    prefixes: tuple[str, ...] = ()
    time_equations: tuple[int, ...] = ()

    @classmethod
    def of(cls, equations: Sequence[tuple[str, Terms]], n_features: int) -> "JointTerms":
        """From each equation's prefix and terms. The first's names of columns and groupings are kept."""
        stride, parts = n_features + 1, [(e, *each) for e, each in enumerate(equations)]
        first = {each.name: getattr(equations[0][1], each.name) for each in fields(Terms)}
        return replace(
            cls(**first, stride=stride, prefixes=tuple(prefix for prefix, _ in equations)),
            fixed=tuple(c for e, _, own in parts for c in _moved(own.fixed, e * stride)),
            shrunk=tuple(_moved(block, e * stride) for e, _, own in parts for block in own.shrunk),
            shrunk_names=tuple(
                prefix + own.shrunk_name(k)
                for _, prefix, own in parts
                for k in range(len(own.shrunk))
            ),
            groups=tuple(
                replace(term, columns=_moved(term.columns, e * stride))
                for e, _, own in parts
                for term in own.groups
            ),
            in_time=tuple(term for _, _, own in parts for term in own.in_time),
            time_equations=tuple(e for e, _, own in parts for _ in own.in_time),
        )

    def feature_name(self, column: int) -> str:
        equation, own = unstacked(column, self.stride)
        return self.prefixes[equation] + super().feature_name(own)

    def basis(self, columns: np.ndarray, origin: np.ndarray, mixing: np.ndarray) -> JointBasis:
        return JointBasis(columns, origin, mixing, self.stride)

    def time_intercept(self, place: int) -> int:
        return self.time_equations[place] * self.stride + INTERCEPT

    def equation_of(self, column: Any) -> Any:
        return unstacked(column, self.stride)[0]

    def part(self, equation: int) -> Terms:
        """One equation's terms, with its columns' own numbers and names."""
        back, prefix = -equation * self.stride, self.prefixes[equation]
        blocks = [k for k, own in enumerate(self.shrunk) if self.equation_of(own[0]) == equation]
        groups = (term for term in self.groups if self.equation_of(term.columns[0]) == equation)
        in_time = zip(self.in_time, self.time_equations, strict=True)
        return replace(
            Terms(**{each.name: getattr(self, each.name) for each in fields(Terms)}),
            fixed=_moved([c for c in self.fixed if self.equation_of(c) == equation], back),
            shrunk=tuple(_moved(self.shrunk[k], back) for k in blocks),
            shrunk_names=tuple(self.shrunk_name(k).removeprefix(prefix) for k in blocks),
            groups=tuple(replace(term, columns=_moved(term.columns, back)) for term in groups),
            in_time=tuple(term for term, own in in_time if own == equation),
        )


def _moved(columns: Sequence[int], step: int) -> tuple[int, ...]:
    return tuple(column + step for column in columns)


def with_others(terms: Terms, others: Mapping[str, Terms], n_features: int) -> JointTerms:
    """The mean's terms, and those of the zeros or the dispersion."""
    return JointTerms.of([("", terms), *((f"{k}:", own) for k, own in others.items())], n_features)


def for_each_label(terms: Terms, labels: Sequence[str], n_features: int) -> JointTerms:
    """The first label is the base, and has no fixed effects.

    It has random effects and curves like any other, so which one is the base changes no probability.
    """
    own = [replace(terms, fixed=()), *[terms] * (len(labels) - 1)]
    return JointTerms.of([(f"{k}:", each) for k, each in zip(labels, own, strict=True)], n_features)
