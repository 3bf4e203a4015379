"""The parts whose scores a predictor adds up: linear, a kernel's, and trees."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from kinlearn.mixed.states import States
from kinlearn.terms.coefficients import Coefficients
from kinlearn.terms.design import Design
from kinlearn.terms.periods import Periods
from kinlearn.terms.planes import nearer_plane
from kinlearn.trees.forest import Forest, TreeColumns

if TYPE_CHECKING:  # it loads scikit-learn
    from kinlearn.kernels.planes import DualPlanes, MappedPlanes

_ORDERS = 2  # of the columns, in which a kernel's score is explained; each is also taken backwards


class Credit(NamedTuple):
    """Who gets the credit in an explanation: the baseline, then each column, then the `groupings`.

    `shares` is (features, all of those), and says how each feature's effect is divided among them.
    """

    shares: np.ndarray
    groupings: range

    @property
    def first_grouping(self) -> int:
        return self.shares.shape[1] - len(self.groupings)

    def place(self, grouping: int) -> int:
        return self.first_grouping + self.groupings.index(grouping)


class CardWriter(Protocol):
    """The interface that a part writes itself to, for the exports."""

    def add_linear(self, coefficients: Coefficients, is_paired: bool) -> None: ...
    def add_zeros(self, coefficients: Coefficients, variances: list[float]) -> None: ...
    def add_kernel(self, planes: Any) -> None: ...
    def add_paths(
        self, column: int, periods: Periods, last: int, shared: np.ndarray, own: list[np.ndarray]
    ) -> None: ...
    def add_trees(self, columns: TreeColumns, forests: list[Forest]) -> None: ...
    def add_states(self, equation: int, states: States) -> None: ...


class ScorePart(ABC):
    holds_rows = False  # whether it contains training rows

    @abstractmethod
    def scores(self, design: Design) -> np.ndarray:
        """Its scores, as (rows, equations)."""

    @abstractmethod
    def explained(self, design: Design, credit: Credit) -> np.ndarray:
        """(rows, equations, credited), whose last axis adds up to the scores."""

    @abstractmethod
    def write(self, card: CardWriter) -> None:
        """Add itself to a scorecard."""

    @abstractmethod
    def refusal(self, export: str) -> str | None:
        """Why it cannot be exported to "sql", "table", "python" or "onnx", if it cannot."""

    def grown(self, n_levels: Sequence[int], n_features: int) -> "ScorePart":
        """The part with the same scores, for designs with more levels of each grouping and more
        features."""
        return self


@dataclass(frozen=True)
class Linear(ScorePart):
    """A linear part. If it `is_paired`, it has an SVM's two planes: a score is how much nearer the
    second is."""

    coefficients: Coefficients
    is_paired: bool = False

    def scores(self, design: Design) -> np.ndarray:
        values = self.coefficients.scores(design)
        return nearer_plane(values) if self.is_paired else values

    def explained(self, design: Design, credit: Credit) -> np.ndarray:
        shared = self.coefficients.shared
        values = np.stack([design.features @ (c[:-1, None] * credit.shares) for c in shared], 1)
        values[..., 0] += shared[:, -1]
        for g in credit.groupings:
            values[..., credit.place(g)] += self.coefficients.group_scores(design, g)
        if not self.is_paired:
            return values
        values *= np.sign(values.sum(axis=2, keepdims=True))  # so a distance is a sum too
        return values[:, ::2] - values[:, 1::2]

    def write(self, card: CardWriter) -> None:
        card.add_linear(self.coefficients, self.is_paired)

    def refusal(self, export: str) -> str | None:
        problem = "This SVM compares two planes, so it has no one table"
        is_refused = self.is_paired and export == "table"
        return f"{problem}: export --to sql, python or onnx." if is_refused else None

    def grown(self, n_levels: Sequence[int], n_features: int) -> "Linear":
        return replace(self, coefficients=self.coefficients.grown(n_levels, n_features))


@dataclass(frozen=True)
class KernelPart(ScorePart):
    """A plane for each task, in a kernel's feature space."""

    planes: "DualPlanes | MappedPlanes"

    holds_rows = True

    def scores(self, design: Design) -> np.ndarray:
        return self.planes.scores(design.features, design.tasks)

    def explained(self, design: Design, credit: Credit) -> np.ndarray:
        """Shapley values from a few fixed orders, starting at the average row."""
        tasks = design.tasks * 0 - bool(credit.groupings)
        rng, places = np.random.default_rng(0), np.arange(1, credit.first_grouping)
        drawn = [rng.permutation(places) for _ in range(_ORDERS)]
        orders = [order[::step] for order in drawn for step in (1, -1)]
        base = self.planes.scores(0 * design.features, tasks)
        values = np.zeros((*base.shape, credit.shares.shape[1]))
        values[..., 0] = base
        for order in orders:
            before, is_known = base, np.zeros(len(credit.shares))
            for place in order:
                is_known += credit.shares[:, place]
                after = self.planes.scores(design.features * is_known, tasks)
                values[..., place] += (after - before) / len(orders)
                before = after
        if credit.groupings:
            values[..., -1] = self.scores(design) - before
        return values

    def write(self, card: CardWriter) -> None:
        card.add_kernel(self.planes)

    def refusal(self, export: str) -> str | None:
        problem = "A kernel model can be exported only --to python or --to onnx."
        return problem if export in ("sql", "table") else None


@dataclass(frozen=True)
class Trees(ScorePart):
    """Boosted trees, whose `forests` add up."""

    columns: TreeColumns
    forests: list[Forest]
    n_equations: int

    def scores(self, design: Design) -> np.ndarray:
        X, sizes = self.columns.of(design), self.columns.sizes
        return np.sum([each.scores(X, sizes, self.n_equations) for each in self.forests], axis=0)

    def explained(self, design: Design, credit: Credit) -> np.ndarray:
        columns, n_credited = self.columns, credit.shares.shape[1]
        groups = np.eye(n_credited)[list(map(credit.place, columns.groupings))]
        shares, X = np.vstack([credit.shares[columns.features], groups]), columns.of(design)
        values = np.zeros((len(X), self.n_equations, n_credited))
        for forest in self.forests:
            means, credits = forest.credits(len(shares))
            table = credits.reshape(-1, len(shares)) @ shares
            values[..., 0] += np.bincount(forest.equations, means, self.n_equations)
            for rows, trees, leaves in forest.reached(X, columns.sizes):
                values[rows] += np.eye(self.n_equations)[forest.equations[trees]].T @ table[leaves]
        return values

    def write(self, card: CardWriter) -> None:
        card.add_trees(self.columns, self.forests)

    def refusal(self, export: str) -> str | None:
        problem = "A table cannot hold trees: export --to sql, python or onnx."
        return problem if export == "table" else None
