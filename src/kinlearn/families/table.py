"""The table of families."""

from collections.abc import Collection
from numbers import Real

from kinlearn.families.beta import Beta
from kinlearn.families.distributional import ZERO, Distributional
from kinlearn.families.family import Family
from kinlearn.families.gamma import Gamma
from kinlearn.families.gaussian import Gaussian
from kinlearn.families.labels import Binomial, Multinomial
from kinlearn.families.negative_binomial import NegativeBinomial
from kinlearn.families.ordinal import Ordinal
from kinlearn.families.poisson import Poisson
from kinlearn.families.proportion import Proportion
from kinlearn.families.tweedie import GammaWithZeros, Tweedie

FAMILIES: dict[str, Family] = {
    family.name: family
    for family in (
        Gaussian(),
        Binomial(),
        Multinomial(),
        Ordinal(),
        Proportion(),
        Poisson(),
        NegativeBinomial(),
        Gamma(),
        Tweedie(),
        Beta(),
    )
}
GAUSSIAN, BINOMIAL = FAMILIES["gaussian"], FAMILIES["binomial"]
# The names that a user may give for a target that is a number.
NUMBER_FAMILIES = tuple(each.public_name for each in FAMILIES.values() if not each.has_classes)
SEVERAL_LABELS = ("multinomial", "ordinal")  # the families for more than two labels


def number_family(name: str, power: float | str = 1.5, link: str | None = None) -> Family:
    """The family of this name for a target that is a number, so "binomial" is a share of trials.

    `power` is Tweedie's: a number between 1 and 2, or "auto" to have a fit learn it.
    """
    if not isinstance(name, str) or name not in (*NUMBER_FAMILIES, "proportion"):
        raise ValueError(f"family must be one of {', '.join(NUMBER_FAMILIES)}, not {name!r}.")
    if name != "tweedie":
        return FAMILIES["proportion" if name == "binomial" else name].with_link(link)
    if power == "auto":
        return Tweedie(learns_power=True).with_link(link)
    if not isinstance(power, Real) or not 1 < float(power) < 2:
        raise ValueError(f"power must be 'auto' or lie between 1 and 2, not {power!r}.")
    return Tweedie(power=float(power)).with_link(link)


def with_equations(family: Family, equations: Collection[str]) -> Family:
    """The family of a model that has these further equations. It is refused if it cannot have them."""
    Distributional(family, tuple(equations))
    return GammaWithZeros() if ZERO in equations and family.name == "gamma" else family


def judging_family(family: Family) -> Family:
    """The family that scores this one's rivals, which have a score for each of several labels."""
    return FAMILIES["multinomial"] if isinstance(family, Ordinal) else family


def usual_family(n_classes: int, link: str | None = None) -> Family:
    """The family of a target with this many classes, which is 0 for a number."""
    family = FAMILIES["multinomial"] if n_classes > 2 else BINOMIAL if n_classes else GAUSSIAN
    if n_classes > 2 and link not in (None, *family.links):
        raise ValueError(
            f"The {link} link is for two labels or the ordinal family, and the target has {n_classes}."
        )
    return family.with_link(link)


def count_equations(n_classes: int) -> int:
    """How many scores a row has: one, unless there are more than two classes."""
    return n_classes if n_classes > 2 else 1
