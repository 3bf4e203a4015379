"""What the families of counts and amounts share: the score is the log of the mean."""

from abc import abstractmethod

import numpy as np

from kinlearn.families.family import Family, by_row


class LogLinkFamily(Family):
    links = ("log",)

    @abstractmethod
    def expansion(self, target: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, ...]: ...

    @abstractmethod
    def relative_variance(self, mean: np.ndarray) -> np.ndarray:
        """An observation's variance over its squared mean."""

    def loss(self, target: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return self.deviance(by_row(target, scores)[..., 0], self.mean(scores)) / 2

    def gradient(self, target: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return self.expansion(by_row(target, scores), scores)[1]

    def curvature(self, target: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return self.expansion(by_row(target, scores), scores)[2]

    def variance(self, means: np.ndarray) -> np.ndarray:
        means = np.maximum(means, 1e-150)
        return self.relative_variance(means) * means**2

    def latent_variance(self, mean: float) -> float:
        return float(np.log1p(self.relative_variance(np.asarray(mean))))
