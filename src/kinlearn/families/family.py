"""The base class of the families: a target's loss, derivatives and likelihood, given its scores."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from kinlearn.families.links.link import Link
from kinlearn.families.links.table import LINKS

LARGE_LOSS = 1e3  # above this mean loss, the likelihood needs its slower, more exact form


class ShapeSlopes(NamedTuple):
    """Some rows' −2 log-likelihood, with its derivatives in the family's own parameters.

    `gradient` and `curvature` are those of `weighted_expansion`. The last two are their derivatives,
    with the parameters on a first axis.
    """

    deviance: float
    deviance_slope: np.ndarray
    deviance_curvature: np.ndarray
    gradient: np.ndarray
    curvature: np.ndarray
    gradient_slopes: np.ndarray
    curvature_slopes: np.ndarray


@dataclass(frozen=True)
class Family(ABC):
    """A distribution of the target, and the link from its mean to a score.

    Scores are (rows, ..., equations), where the middle axes may hold several models. Targets are
    (rows,). Every result is per row and unweighted: the caller applies its design's weights.
    """

    link_name: str = field(default="", kw_only=True)

    name: ClassVar[str]
    links: ClassVar[tuple[str, ...]]  # the names of those that it takes, with the usual one first
    boosting_objective: ClassVar[str]  # LightGBM's, whose raw scores are under the usual link
    # The name of the matching loss in `transfer/_losses.py`, or None if it cannot be refreshed.
    refresh_loss: ClassVar[str | None] = None
    # The name of the parameter whose log an equation for the dispersion predicts, if it can have one.
    dispersion_parameter: ClassVar[str | None] = None
    has_one_score = True  # false if a row has a score for each class, or for each of its equations
    has_classes = False  # the target holds class positions, and a prediction a probability for each
    has_dispersion = False  # the variance has a free scale, which the mean does not determine
    is_quadratic = False  # least squares: sums of squares and products are sufficient statistics
    error_per_loss = 2.0  # from `loss` to the error that is reported, which is then the deviance
    dispersion = 1.0  # the negative log-likelihood is the weighted loss over this, plus a constant
    learns_shape = False  # a parameter other than the dispersion is learned, so the loss changes
    is_convex = True  # the curvature in `expansion` is never negative
    is_orthogonal = True  # the estimates of its own parameters and of the mean are uncorrelated
    support = "any number"  # the values that a target may have, in words

    def __post_init__(self) -> None:
        if self.link_name == "":
            object.__setattr__(self, "link_name", self.links[0])
        if self.link_name not in self.links:
            raise ValueError(
                f"The {self.public_name} family takes the link {' or '.join(self.links)}, "
                f"not {self.link_name!r}."
            )

    @property
    def public_name(self) -> str:
        """The name that users type and read. Two families may share one."""
        return self.name

    @property
    def link(self) -> Link:
        return LINKS[self.link_name]

    @property
    def has_usual_link(self) -> bool:
        return self.link_name == self.links[0]

    def with_link(self, name: str | None) -> Self:
        """The family with this link. None is the usual link."""
        return replace(self, link_name=self.links[0] if name is None else name)

    @property
    def ratio(self) -> str | None:
        """What exp(coefficient) is called, where it means something. It is only for display."""
        return self.link.ratio

    @property
    def can_refresh(self) -> bool:
        return self.refresh_loss is not None

    def boosting_settings(self) -> dict[str, Any]:
        """What LightGBM needs to know of the loss, for the comparison's boosting baseline."""
        return {"objective": self.boosting_objective}

    def mean(self, scores: np.ndarray) -> np.ndarray:
        """The predictions: (rows, ...) numbers, or (rows, ..., classes) probabilities."""
        return self.link.mean(scores[..., 0])

    def marginal_scores(self, scores: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """The scores whose mean is the average over normal effects, of a `variance` for each row."""
        return self.link.marginal_scores(scores, variance)

    @abstractmethod
    def loss(self, target: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Half the deviance, which is the negative log-likelihood up to a constant: (rows, ...)."""

    @abstractmethod
    def gradient(self, target: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The loss's first derivative in each score."""

    @abstractmethod
    def curvature(self, target: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The loss's second derivative in each score."""

    @abstractmethod
    def deviance(self, target: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        """Twice the loss, from (rows,) numbers or (rows, classes) probabilities."""

    def quantile(
        self,
        level: Any,
        scores: np.ndarray,
        variance: np.ndarray,
        weights: np.ndarray | float = 1.0,
    ) -> np.ndarray:
        """A quantile of a new observation. `variance` is that of the score, plus any noise added to it.

        `weights` are the new rows' trials or precisions, where the family's own noise has them.
        """
        raise ValueError(f"A {self.name} target has no quantiles.")

    def variance(self, means: np.ndarray) -> np.ndarray:
        """That of an observation of weight 1. A Gaussian one's is in units of the fit's noise."""
        raise ValueError(f"A {self.name} target has no one variance.")

    def draw(
        self, means: np.ndarray, weights: np.ndarray, random: np.random.Generator
    ) -> np.ndarray:
        """Random observations. `weights` are as in `quantile`."""
        raise ValueError(f"A {self.name} target cannot be simulated.")

    def with_dispersion(self, values: np.ndarray, weights: np.ndarray) -> tuple[Self, np.ndarray]:
        """The family and the weights that give each row this value of the `dispersion_parameter`."""
        return self, weights * self.dispersion / values

    def score_of(self, mean: float) -> float:
        """The score at which the target has this mean."""
        return float(self.link.score(np.array([mean]))[0])

    def constant(self, target: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> float:
        """The score to add to the offset, in a model that knows nothing else."""
        return self.link.constant(target, weights, offset)

    def expected_curvature(self, target: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """As `curvature`, which this does not let rise and fall with the residual."""
        return self.curvature(
            self.link.mean(scores[:, 0]) if self.has_one_score else target, scores
        )

    def error(self, target: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        """What models are tuned and compared by: squared error, log loss or deviance."""
        return self.error_per_loss / 2 * self.deviance(target, predictions)

    def allows(self, target: np.ndarray) -> np.ndarray:
        """Whether each value is one that the family can produce."""
        return np.isfinite(target)

    def check(self, target: np.ndarray, name: str = "The target") -> None:
        if not (allowed := self.allows(target)).all():
            raise ValueError(
                f"{name} has the value {target[~allowed][0]:g}, but the {self.name} family needs "
                f"{self.support}."
            )

    def check_weights(self, target: np.ndarray, weights: np.ndarray) -> None:  # noqa: B027
        """Refuse a target that the likelihood cannot have at these positive weights."""

    # The methods below are for likelihoods. They take one score per row, as (rows,).

    def expansion(self, target: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, ...]:
        """The loss, up to a term that does not depend on the score, with its gradient and curvature."""
        column = scores[:, None]
        slopes = self.gradient(target, column)[:, 0], self.curvature(target, column)[:, 0]
        return self.loss(target, column), *slopes

    def curvature_slope(self, target: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The loss's third derivative, which the gradient of Laplace's approximation needs."""
        above, below = (self.expansion(target, scores + step)[2] for step in (1e-5, -1e-5))
        return (above - below) / 2e-5

    def derivatives(self, target: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, ...]:
        """`expansion`, and then `curvature_slope`."""
        return *self.expansion(target, scores), self.curvature_slope(target, scores)

    def weighted_expansion(
        self, target: np.ndarray, scores: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """`expansion`, on the scale of the log-likelihood.

        A family of several scores gives only this and `log_det_slopes`. Its scores and gradient are
        (equations, rows), its curvature is (equations, equations, rows), and its loss is whole.
        """
        weights = weights if self.dispersion == 1 else weights * (1 / self.dispersion)
        return tuple(weights * each for each in self.expansion(target, scores))

    def log_det_slopes(
        self, target: np.ndarray, scores: np.ndarray, weights: np.ndarray, leverages: np.ndarray
    ) -> np.ndarray:
        """The derivative in each score, of a row's weighted curvature summed against its `leverages`."""
        return leverages * weights * (self.curvature_slope(target, scores) / self.dispersion)

    def shape_slopes(
        self, target: np.ndarray, scores: np.ndarray, weights: np.ndarray
    ) -> ShapeSlopes | None:
        """None leaves them to finite differences, which suit one or two parameters."""
        return None

    def log_constant(self, target: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The part of the log-likelihood that `expansion` leaves out."""
        return np.zeros(len(target))

    def log_likelihood(
        self, target: np.ndarray, scores: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """Each row's log-likelihood, with its weight applied and every constant included.

        A family gives its own form where this difference loses digits, as it does for huge counts.
        """
        loss = self.expansion(target, scores)[0]
        return self.log_constant(target, weights) - weights * loss / self.dispersion

    def latent_variance(self, mean: float) -> float:
        """The residual variance on the score's scale (Nakagawa, Johnson and Schielzeth, 2017)."""
        return self.dispersion

    def search_space(self, mean: float, variance: float) -> np.ndarray:
        """A row (start, lowest, highest) for each parameter to learn, from the target's moments."""
        return np.empty((0, 3))

    def at(self, point: np.ndarray, mean: float) -> Self:
        """The family with its parameters at this point of `search_space`."""
        return self


def by_row(target: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """`target`, shaped to broadcast against `scores`."""
    return target.reshape(-1, *[1] * (scores.ndim - 1))
