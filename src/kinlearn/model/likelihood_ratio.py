"""Testing one mixed model of a table against another."""

from kinlearn.mixed import inference
from kinlearn.mixed.inference import LikelihoodRatio
from kinlearn.model.fitted_table import FittedTable
from kinlearn.terms.formula import parse_formula


def compare_likelihoods(one: FittedTable, other: FittedTable) -> LikelihoodRatio:
    first, second = one.description.likelihood_fit, other.description.likelihood_fit
    if first is None or second is None:
        raise ValueError(
            "likelihood_ratio compares two mixed models as they were fitted, with a formula or a "
            "family: not a ridge, a lasso or an SVM, nor one that was refreshed or imported, has "
            "trees, was held to a direction, or is multinomial with no formula."
        )
    formulas = filter(None, (one.encoding.formula, other.encoding.formula))
    if len({parse_formula(each).response for each in formulas} - {None}) > 1:
        raise ValueError("The models have different targets, so they cannot be compared.")
    return inference.compare(first, second)
