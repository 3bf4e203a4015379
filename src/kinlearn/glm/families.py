"""The table of families."""

from kinlearn.glm.family import Family
from kinlearn.glm.gaussian import Gaussian
from kinlearn.glm.labels import Binomial, Multinomial

FAMILIES: dict[str, Family] = {
    family.name: family for family in (Gaussian(), Binomial(), Multinomial())
}
GAUSSIAN, BINOMIAL = FAMILIES["gaussian"], FAMILIES["binomial"]


def usual_family(n_classes: int) -> Family:
    """The family of a target with this many classes, which is 0 for a number."""
    return FAMILIES["multinomial"] if n_classes > 2 else BINOMIAL if n_classes else GAUSSIAN


def count_planes(n_classes: int) -> int:
    """How many scores a row has: one, unless there are more than two classes."""
    return n_classes if n_classes > 2 else 1
