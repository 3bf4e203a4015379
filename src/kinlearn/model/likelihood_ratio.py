"""Testing one mixed model of a table against another."""

import warnings
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from kinlearn.mixed import inference
from kinlearn.mixed.inference import LikelihoodRatio
from kinlearn.model.fitted_table import FittedTable
from kinlearn.tables.table import fold, listing
from kinlearn.terms.formula import Formula, parse_formula
from kinlearn.terms.variable_parser import Term

_ROUGHNESS = 0.5  # of a log-likelihood, which the search or a few points of quadrature may explain


class _Effect(NamedTuple):
    """A term by the columns that it uses. A fixed one has no `grouping`."""

    equation: str
    grouping: frozenset[str] | None
    columns: frozenset[str]

    def may_hold(self, other: "_Effect") -> bool:
        return self[:2] == other[:2] and self.columns >= other.columns


def compare_likelihoods(one: FittedTable, other: FittedTable) -> LikelihoodRatio:
    first, second = one.description.likelihood_fit, other.description.likelihood_fit
    if first is None or second is None:
        raise ValueError(
            "likelihood_ratio compares two mixed models as they were fitted, with a formula or a "
            "family: not a ridge, a lasso or an SVM, nor one that was refreshed or imported, has "
            "trees, was held to a direction, or is multinomial with no formula."
        )
    formulas = list(filter(None, (one.encoding.formula, other.encoding.formula)))
    if len({parse_formula(each).response for each in formulas} - {None}) > 1:
        raise ValueError("The models have different targets, so they cannot be compared.")
    test = inference.compare(first, second)
    if len(formulas) == 2:
        _check_nesting(*by_size(one, other))
    return test


def by_size(*models: FittedTable) -> list[FittedTable]:
    return sorted(models, key=lambda each: each.description.fits[0].n_parameters)


def _check_nesting(small: FittedTable, large: FittedTable) -> None:
    """Refuse models that cannot be nested, and warn of those that do not seem to be.

    Formulas alone cannot settle it: a line in `dose` lies within a mean for each `arm`.
    """
    fits = small.description.fits[0], large.description.fits[0]
    lacking = _lacking(small, large)
    lack = f" It has no {listing(lacking)}." * bool(lacking)
    values = inference.comparable_likelihoods(*fits)
    if values[0] - values[1] > _ROUGHNESS and all(fit.is_exact for fit in fits):
        raise ValueError(
            f"The larger model fits worse, with a log-likelihood of {values[1]:,.2f} against "
            f"{values[0]:,.2f}, so it does not contain the smaller, or else it missed its optimum."
            f"{lack} Compare their AIC."
        )
    if lacking:
        warnings.warn(
            f"The test holds only if the larger model contains the smaller.{lack} Unless its other "
            "terms imply that, compare their AIC.",
            stacklevel=4,
        )


def _lacking(small: FittedTable, large: FittedTable) -> list[str]:
    """The parts of the smaller model that nothing in the larger one's formula could stand for."""
    noise, wider = small.encoding.residual, large.encoding.residual
    theirs = [effect for effect, _ in _effects(parse_formula(large.encoding.formula))]
    if wider and wider.kind != "ar1":  # these contain the series' own effects
        over = _folded([wider.visit] if wider.kind == "us" else [])
        theirs.append(_Effect("", _folded(wider.ids), over))
    own = _effects(parse_formula(small.encoding.formula))
    found = [name for effect, name in own if not any(each.may_hold(effect) for each in theirs)]
    if noise and not (
        wider and wider.kind in (noise.kind, "us") and _folded(wider.ids) == _folded(noise.ids)
    ):
        found.append(str(noise))
    return list(dict.fromkeys(found))


def _effects(formula: Formula, equation: str = "") -> Iterator[tuple[_Effect, str]]:
    """Each term, and its name."""
    prefix = f"{equation}:" * bool(equation)
    for term in formula.terms:
        yield _Effect(equation, None, _columns(term)), prefix + ":".join(map(str, term))
    for bar in formula.bars:
        for term in (*[()] * bar.intercept, *bar.terms):
            inside = f"{':'.join(map(str, term)) or 1} | {':'.join(bar.grouping) or 1}"
            effect = _Effect(equation, _folded(bar.grouping), _columns(term))
            yield effect, f"{prefix}{bar.process}({inside})"
    for name, other in formula.others.items():
        yield from _effects(other, name)


def _columns(term: Term) -> frozenset[str]:
    return _folded(name for variable in term for name in variable.columns)


def _folded(names: Iterable[str]) -> frozenset[str]:
    return frozenset(map(fold, names))
