"""`kinlearn means`, `contrasts` and `anova`: from a formula's fit to what it shows."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from kinlearn._base.files import PathLike
from kinlearn._base.validation import check_choice, check_number
from kinlearn.mixed.multiplicity import TITLES
from kinlearn.model.findings import TableFinding
from kinlearn.model.fitted_table import FittedTable
from kinlearn.model.marginal_means import marginal_means, mean_contrasts
from kinlearn.model.term_tests import model_test, term_tests
from kinlearn.tables.write import check_table_output, write_table
from kinlearn.terms.level_order import level_text
from kinlearn.workflows._options import as_list
from kinlearn.workflows.predicting import open_fitted

Columns = str | Sequence[str] | None


def means(
    model: Any,
    factor: Columns,
    by: Columns = None,
    scale: str = "link",
    *,
    at: Mapping[str, Any] | None = None,
    coverage: float = 0.95,
    output: PathLike | None = None,
) -> pl.DataFrame:
    """The marginal mean at each level of a factor, as emmeans gives it.

    A mean is the prediction with every random effect at zero, averaged equally over the levels of the
    other categories, with each number at its mean in training.

    Parameters
    ----------
    model : fitted `Mixed…` estimator, result of `fit`, TableModel, or path of a model file
        It must have a formula.
    factor, by : str or list of str
        There is a mean for each combination of these columns.
    scale : {"link", "response"}, default="link"
        "response" undoes the link, and any function of the target, such as a log.
    at : dict, optional
        Values to use for some columns, as in ``{"age": [40, 60]}``.
    coverage : float, default=0.95
    output : path, optional
        A table to write.

    Returns
    -------
    DataFrame
        The factors' columns, `estimate`, `std_error`, `df`, `lower` and `upper`. `std_error` is the one
        that is tested. A mean that cannot be estimated has nulls, and a warning names it.
    """
    return _table(find_means(model, factor, by, scale, at, coverage, output))


def contrasts(
    model: Any,
    factor: Columns,
    by: Columns = None,
    against: Any = None,
    adjust: str = "tukey",
    *,
    at: Mapping[str, Any] | None = None,
    coverage: float = 0.95,
    output: PathLike | None = None,
) -> pl.DataFrame:
    """The differences between marginal means, on the link's scale.

    Parameters
    ----------
    model, factor, at, coverage, output
        As in `means`.
    by : str or list of str, optional
        The factor's levels are compared within each level of these, and adjusted there.
    against : level, or a list with one for each factor, optional
        The control, which every other level is compared with. By default, all pairs are compared.
    adjust : {"tukey", "dunnett", "holm", "bonferroni", "none"}, default="tukey"
        For the p-values and the intervals. Against a control, Tukey's method becomes Dunnett's.

    Returns
    -------
    DataFrame
        `contrast`, such as "A - B"; the columns `by`; `estimate`, `std_error`, `df`, `lower`, `upper` and
        `p_value`. A log, logit or cloglog link, or a logged target, adds `ratio`,
        `ratio_lower` and `ratio_upper`.
    """
    return _table(find_contrasts(model, factor, by, against, adjust, at, coverage, output))


def anova(model: Any, other: Any = None, *, output: PathLike | None = None) -> pl.DataFrame:
    """A type III test of each term of a formula, or with two models their likelihood ratio.

    Parameters
    ----------
    model, output
        As in `means`.
    other : optional
        A larger or a smaller model of the same rows, as `likelihood_ratio` takes.

    Returns
    -------
    DataFrame
        `term`, `statistic`, `df_term`, `df` and `p_value`. The statistic is F. With two models it is
        chi-squared, and `df` is null.
    """
    return _table(find_tests(model, other, output))


def find_means(
    model: Any, factor: Any, by: Any, scale: str, at: Any, coverage: float, output: PathLike | None
) -> TableFinding:
    check_choice("--scale", scale, ["link", "response"])
    coverage = check_number("--coverage", coverage, 0, 0.999999, above=True)
    check_table_output(output, [model])
    asked = as_list(factor), as_list(by), _values(at)
    fitted = open_fitted(model, "tested")
    return _finished(marginal_means(fitted, *asked, scale, coverage), output, fitted)


def find_contrasts(
    model: Any,
    factor: Any,
    by: Any,
    against: Any,
    adjust: str,
    at: Any,
    coverage: float,
    output: PathLike | None,
) -> TableFinding:
    check_choice("--adjust", adjust, TITLES)
    coverage = check_number("--coverage", coverage, 0, 0.999999, above=True)
    check_table_output(output, [model])
    asked = as_list(factor), as_list(by), _values(at), [] if against is None else _texts(against)
    fitted = open_fitted(model, "tested")
    return _finished(mean_contrasts(fitted, *asked, adjust, coverage), output, fitted)


def find_tests(model: Any, other: Any, output: PathLike | None) -> TableFinding:
    check_table_output(output, [model, other])
    fitted = open_fitted(model, "tested")
    if other is None:
        return _finished(term_tests(fitted), output, fitted)
    both = fitted, open_fitted(other, "tested")
    return _finished(model_test(*both), output, *both)


def _texts(values: Any) -> list[str]:
    """One value or several, as a table would spell them."""
    return list(map(level_text, values if np.ndim(values) else [values]))


def _values(at: Any) -> dict[str, list[str]]:
    if not isinstance(at, Mapping | None):
        raise ValueError(f"at must be a dict of each column's values, not {at!r}.")
    found = {str(name): _texts(values) for name, values in (at or {}).items()}
    if empty := [name for name, values in found.items() if not values]:
        raise ValueError(f"--at gives {empty[0]!r} no value.")
    return found


def _finished(finding: TableFinding, output: PathLike | None, *models: FittedTable) -> TableFinding:
    if output is not None:
        write_table(finding.table, output)
    cautions = dict.fromkeys(each for model in models for each in model.description.cautions)
    if all(fit.converged for model in models for fit in model.description.fits):
        return finding._replace(notes=[*finding.notes, *cautions])
    # A frame has no notes, and after separation the strongest effect has a p-value near 1.
    doubt = "So its errors and p-values cannot be trusted."
    return finding._replace(caution=" ".join(filter(None, [*cautions, doubt, finding.caution])))


def _table(finding: TableFinding) -> pl.DataFrame:
    if finding.caution:
        warnings.warn(finding.caution, stacklevel=3)
    return finding.table
