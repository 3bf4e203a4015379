"""The Gaussian likelihood and its derivatives at one value of the variances."""

from functools import cached_property
from typing import Protocol

import numpy as np

from kinlearn.mixed._covariances import Covariances, rescaling
from kinlearn.mixed._layout import EffectLayout
from kinlearn.mixed._level_sums import LevelProducts
from kinlearn.mixed._rows import Products
from kinlearn.mixed._system import MARGIN, Factoriser, System, shared_roots


class GaussianProblem(Protocol):
    """`n_integrated` shared coefficients are integrated out, which leaves the noise its `freedom`."""

    layout: EffectLayout
    factoriser: Factoriser
    covariances: Covariances
    n_integrated: int
    freedom: int
    constant: float


class GaussianPoint:
    def __init__(self, model: GaussianProblem, parameters: np.ndarray, products: Products) -> None:
        self.model, self.parameters, self.products = model, parameters, products
        schur, self.root, self.whitening, log_det = self._eliminated()
        explained, total = self.whitening @ schur[:-1, -1], float(products.shared[-1, -1])
        self.shared_mode = explained @ self.whitening
        self.least_misfit = 1e-14 * total + 1e-200
        self.misfit = max(float(schur[-1, -1] - explained @ explained), self.least_misfit)
        self.noise = self.misfit / model.freedom
        self.value = log_det + model.constant
        self.value += model.freedom * (1 + np.log(2 * np.pi * self.noise))
        self.rounding = 4e-15 * model.freedom * (total / self.misfit) + 1e-13 * abs(self.value)
        if not model.factoriser.is_exact:
            self.rounding += 1e-4 * model.layout.n_grouped

    @cached_property
    def system(self) -> System:
        return System(self.model.factoriser, self.model.covariances, self.parameters, self.products)

    def _eliminated(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        """The shared coefficients' problem and its two roots, as in `System`, and the log determinant."""
        system = self.system
        return system.schur, system.root, system.whitening, system.log_det(self.model.n_integrated)

    @property
    def shared_scale(self) -> np.ndarray | float:
        """What turns the `shared_mode` into coefficients."""
        return self.system.scale[:-1] if self.model.layout.n_shrunk else 1.0

    @cached_property
    def mode(self) -> np.ndarray:
        return self.system.mode()

    @cached_property
    def penalty_gradient(self) -> np.ndarray:
        """The part of the gradient that favours larger variances."""
        return self.system.penalty_gradient(self.mode, self.mode) / self.noise

    def information(self, n_shared: int | None) -> np.ndarray:
        """With the noise profiled out. `n_shared` is as in `System.directions`."""
        system = self.system
        directions = system.directions(self.mode / np.sqrt(self.noise), n_shared)
        along_noise = system.precision_times(self.mode) @ directions
        information = system.information(directions) + system.covariances.damping
        return information - along_noise[:, None] * (along_noise / self.misfit)

    @cached_property
    def _derivatives(self) -> tuple[np.ndarray, np.ndarray]:
        n_shared = self.model.n_integrated
        gradient = self.system.log_det_gradient(n_shared) + self.penalty_gradient
        is_large = self.model.layout.has_large_covariance
        return gradient, np.empty((0, 0)) if is_large else self.information(n_shared)

    def derivatives(self) -> tuple[np.ndarray, np.ndarray]:
        return self._derivatives


class OneGroupingPoint(GaussianPoint):
    """The same numbers from `LevelProducts`, so that only the last point needs a `System`."""

    def __init__(
        self,
        model: GaussianProblem,
        parameters: np.ndarray,
        products: Products,
        levels: LevelProducts,
    ) -> None:
        self.levels, self.roots = levels, model.covariances.roots(parameters)
        super().__init__(model, parameters, products)

    def _eliminated(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        log_det, taken = self.levels.eliminate(self.roots.factors[0])
        schur = self.products.shared.copy()
        schur.ravel()[: -1 : len(schur) + 1] *= MARGIN
        schur -= taken
        root, whitening = shared_roots(schur[:-1, :-1], self.model.layout)
        log_det += 2 * float(np.log(root.diagonal()[: self.model.n_integrated]).sum())
        return schur, root, whitening, log_det

    @cached_property
    def _derivatives(self) -> tuple[np.ndarray, np.ndarray]:
        covariances, inverse = self.model.covariances, self.roots.inverses[0]
        at = self.roots.factors[0], self.shared_mode, self.whitening
        sums = self.levels.moments(*at, self.model.n_integrated > 0)
        trace = inverse.T @ sums.learned @ inverse
        squares = inverse.T @ sums.squares @ inverse / self.noise
        # A level's direction for each parameter is a matrix times its mode. Here they are flattened.
        to_scores = inverse @ rescaling(covariances.segments[0], squares, trace) / self.noise**0.5
        maps = (covariances.images(self.roots, 0).T @ to_scores.T).reshape(covariances.size, -1)
        crossed, along_noise = maps @ sums.crossed, maps @ sums.squares.ravel()
        information = maps @ sums.weighted @ maps.T - crossed @ crossed.T
        information -= along_noise[:, None] * (along_noise / self.misfit)
        return covariances.gradient([trace - squares], []), information
