"""Features as products of simple functions of one variable each, and the features of s()."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from kinlearn.terms.formula import Variable
from kinlearn.terms.transforms import TRANSFORMS, Step

GAP = -1  # the level that is on where the variable is missing

_RAMPS = 20
# For each scale of a surface: the spread of its frequencies, in radians over the usual range of a
# variable, and its number of features.
_SCALES = {"broad": (3.0, 24), "medium": (7.0, 48), "fine": (16.0, 72)}


@dataclass(frozen=True)
class Factor:
    """A variable's indicator of one `level`, or else its value after each of the `steps`."""

    variable: Variable
    level: int | None = None
    steps: tuple[Step, ...] = ()

    def of(self, values: np.ndarray) -> np.ndarray:
        """`values` are numbers or the codes of levels, with NaN where they are missing."""
        if self.level == GAP:
            return np.isnan(values)
        if self.level is None:
            for name, *constants in self.steps:
                values = TRANSFORMS[name].compute(values, *constants)
            return values
        is_on = values == self.level
        return np.where(np.isnan(values), np.nan, is_on) if values.dtype.kind == "f" else is_on

    @property
    def bends(self) -> bool:
        return any(TRANSFORMS[name].bends for name, *_ in self.steps)

    def name(self, labels: dict[Variable, list[str]]) -> str:
        """A clipped number keeps its plain name."""
        if self.level == GAP:
            return f"{self.variable} is missing"
        if self.level is not None:
            return f"{self.variable}[{labels[self.variable][self.level]}]"
        is_clipped = [name for name, *_ in self.steps] in (["clip"], ["after", "clip"])
        return str(self.variable) if is_clipped else self.spelled_out(str(self.variable))

    def spelled_out(self, text: str) -> str:
        """`text` is the variable's name."""
        for name, *constants in self.steps:
            text = TRANSFORMS[name].spelled(text, *constants)
        return text


Feature = tuple[Factor, ...]  # a product


def clipped(variable: Variable, quantiles: np.ndarray) -> Factor:
    """Held within the range of training, so that it cannot run away."""
    return Factor(variable, steps=(("clip", float(quantiles[0]), float(quantiles[-1])),))


def curve_features(variable: Variable, quantiles: np.ndarray) -> list[Feature]:
    """Ramps between quantiles. With independent priors, their sum is a random walk."""
    knots = np.unique(quantiles[np.linspace(0, len(quantiles) - 1, _RAMPS + 1).astype(int)])
    return [(Factor(variable, steps=(("ramp", *ends),)),) for ends in pairwise(knots.tolist())]


def surface_features(quantiles: dict[Variable, np.ndarray]) -> dict[str, list[Feature]]:
    """Random Fourier features (Rahimi and Recht, 2007) of a Gaussian kernel, at three scales.

    Each scale gets a variance of its own, so the evidence chooses the surface's roughness.
    """
    rng, found = np.random.default_rng(0), {}
    for title, (spread, count) in _SCALES.items():
        waves = []
        for variable, values in quantiles.items():
            width = np.ptp(np.quantile(values, [0.02, 0.98])) or np.ptp(values)
            frequencies = rng.normal(0, spread / width, count)
            phases = rng.uniform(0, 2 * np.pi, count) - frequencies * np.median(values)
            clip = clipped(variable, values).steps
            pairs = zip(frequencies.tolist(), phases.tolist(), strict=True)
            waves.append([Factor(variable, steps=(*clip, ("wave", *pair))) for pair in pairs])
        found[title] = list(zip(*waves, strict=True))
    return found
