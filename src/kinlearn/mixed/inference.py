"""A mixed model's estimates and tests, as tables."""

from collections.abc import Sequence
from itertools import combinations
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import scipy

from kinlearn.families.distributional import DISPERSION, ZERO, Distributional
from kinlearn.families.family import Family
from kinlearn.families.ordinal import Ordinal
from kinlearn.mixed.checksum import require_same_rows
from kinlearn.mixed.fit import MixedFit, MixedVariance, StatePosterior
from kinlearn.mixed.hypotheses import Estimates
from kinlearn.mixed.states import StatePath, States
from kinlearn.terms.equations import JointTerms
from kinlearn.terms.terms import ALL_ROWS, TiedTerm

_MOST_POINTS = 200


def check_quadrature(name: str, value: Any) -> int | str:
    """ "auto", or a number of points."""
    if isinstance(value, str) and value == "auto":
        return value
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not 1 <= int(value) <= _MOST_POINTS
    ):
        raise ValueError(
            f"{name} must be 'auto' or a number of points from 1 to {_MOST_POINTS}, not {value!r}."
        )
    return int(value)


def _frame(rows: list[tuple[Any, ...]], texts: str, numbers: str) -> pl.DataFrame:
    schema = [(name, pl.String) for name in texts.split()]
    return pl.DataFrame(
        rows, [*schema, *((name, pl.Float64) for name in numbers.split())], orient="row"
    )


def fixed_effects(fit: MixedFit, coverage: float = 0.95) -> pl.DataFrame:
    """The fixed effects. Intervals and p-values are Student's, from `adjusted_error` and `df`.

    Some links add ratios.
    """
    columns = np.array(fit.terms.fixed, np.intp)
    values, errors = fit.effects.coef[columns], fit.effects.std_errors[columns]
    tested = Estimates(values, errors * fit.inference.widening, fit.inference.freedom)
    lower, upper = tested.ends(coverage)
    table = {
        "term": pl.Series(list(map(fit.terms.feature_name, fit.terms.fixed)), dtype=pl.String),
        "estimate": values,
        "std_error": errors,
        "adjusted_error": tested.errors,
        "lower": lower,
        "upper": upper,
        "p_value": tested.p_values,
        "df": tested.freedom,
    }
    return pl.DataFrame(table | ratios(fit, values, lower, upper))


def ratios(fit: MixedFit, *estimate_and_ends: np.ndarray) -> dict[str, np.ndarray]:
    """The columns for exp(estimate), under a link where that means something."""
    return ratio_columns(*estimate_and_ends) if fit.family.ratio else {}


def ratio_columns(*estimate_and_ends: np.ndarray) -> dict[str, np.ndarray]:
    with np.errstate(over="ignore"):
        pairs = zip(("ratio", "ratio_lower", "ratio_upper"), np.exp(estimate_and_ends), strict=True)
    return dict(pairs)


def own_parameters(family: Family, fit: MixedFit) -> dict[str, Any]:
    """The parameters of the model's `family` that its fit does not list among the fixed effects."""
    found: dict[str, Any] = {k: each for k, each in vars(family).items() if isinstance(each, float)}
    if isinstance(whole := fit.whole.family, Distributional) and DISPERSION in whole.equations:
        found.pop(str(family.dispersion_parameter), None)
    if isinstance(family, Ordinal) and not fit.joint:
        pairs = zip(family.threshold_names, family.thresholds, strict=True)
        found |= {f"threshold {name}": each for name, each in pairs}
    return found


def equation_notes(fit: MixedFit) -> list[str]:
    """How to read the estimates of a model that has several equations, or thresholds."""
    family, terms = fit.whole.family, fit.whole.terms
    if isinstance(family, Ordinal):
        return [
            f"The labels' order is {' < '.join(family.labels)}. The {family.link.scale} of a label or an "
            "earlier one is its threshold less the score, so a positive effect favours later labels."
        ]
    if isinstance(family, Distributional):
        meanings = {
            ZERO: "the log odds of an extra zero, so their ratios are odds ratios. The plain terms "
            "are for the rows that are not extra zeros",
            DISPERSION: f"the log of the {family.base.dispersion_parameter}",
        }
        return [f"The terms that start with {k}: are for {meanings[k]}." for k in family.equations]
    if isinstance(terms, JointTerms):
        return [f"Fixed effects are each label's log odds against {terms.prefixes[0][:-1]!r}."]
    return []


def fixed_covariance(fit: MixedFit) -> np.ndarray:
    """The covariance of the fixed effects, in the order of their table."""
    return fit.effects.coef_covariance()[np.ix_(fit.terms.fixed, fit.terms.fixed)]


def _process(fit: MixedFit, states: States) -> str:
    return f"{states.term.kind}({fit.terms.feature_name(states.term.column)})"


def variance_components(fit: MixedFit) -> pl.DataFrame:
    """The standard deviation of each random effect, of each shrunk block, and of Gaussian noise.

    Those of a formula have 95% intervals.
    """
    terms, rows = fit.terms, []
    for group in fit.effects.groups:
        deviations = np.sqrt(np.maximum(group.covariance.diagonal(), 0)).tolist()
        by_column = dict(zip(group.columns.tolist(), deviations, strict=True))
        grouping = terms.grouping_name(group.grouping)
        for term in (term for term in terms.groups if term.grouping == group.grouping):
            if isinstance(term, TiedTerm):
                rows.append((grouping, term.name, by_column[term.columns[0]]))
            else:
                listed = [c for c in term.columns if c in by_column]  # once, if two terms have it
                rows += [(grouping, terms.feature_name(c), by_column.pop(c)) for c in listed]
    for states in fit.effects.states:
        name = _process(fit, states)
        name += f", a step of {states.period}" if states.term.kind == "rw" else ""
        rows.append((terms.grouping_name(states.term.grouping), name, states.variance**0.5))
    rows += [("shared", terms.shrunk_name(k), v**0.5) for k, v in enumerate(fit.shrunk_variances)]
    own = fit.correlated
    noises = zip(own.variance_names, own.variances, strict=True) if own else [("", 1.0)]
    if fit.family.is_quadratic:
        rows += [("residual", name, (fit.variance.noise * each) ** 0.5) for name, each in noises]
    ends = [(None, None)] * len(rows) if fit.variance_intervals is None else fit.variance_intervals
    pairs = zip(rows, ends, strict=True)
    return _frame([(*row, *own) for row, own in pairs], "group term", "std_dev lower upper")


def correlations(fit: MixedFit) -> pl.DataFrame:
    """The correlation of each two effects in a correlated term, or null where either has no variance.

    For an autoregression, it is that of its states one period apart.
    """
    terms, rows = fit.terms, []
    for group in fit.effects.groups:
        own = [term for term in terms.groups if term.grouping == group.grouping and term.correlated]
        pairs = {frozenset(pair): pair for term in own for pair in combinations(term.columns, 2)}
        for pair in pairs.values():
            i, j = map(group.columns.tolist().index, pair)
            both = np.sqrt(np.maximum(group.covariance.diagonal()[[i, j]], 0)).prod()
            value = np.clip(group.covariance[i, j] / both, -1, 1) if both > 0 else None
            rows.append(
                (terms.grouping_name(group.grouping), *map(terms.feature_name, pair), value)
            )
    for states in (each for each in fit.effects.states if each.term.kind == "ar1"):
        names = terms.grouping_name(states.term.grouping), _process(fit, states)
        value = states.correlation if states.variance else None
        rows.append((*names, f"{states.period} later", value))
    if noise := fit.correlated:
        named = zip(noise.correlation_names, noise.correlations, strict=True)
        rows += [("residual", *both, each) for both, each in named]
    return _frame(rows, "group term other_term", "correlation")


def variance_shares(fit: MixedFit) -> pl.DataFrame:
    """Each grouping's share of the variance that the shared terms leave, on the score's scale."""
    names = [fit.terms.grouping_name(group.grouping) for group in fit.effects.groups]
    names += [fit.terms.time_name(each.term) for each in fit.effects.states]
    groups = pl.Series([*names, "residual"])[: len(fit.shares)]  # several equations have no shares
    return pl.DataFrame({"group": groups, "share": fit.shares})


def group_effects(
    fit: MixedFit, labels: Sequence[Sequence[str]], orders: Sequence[Sequence[int]]
) -> pl.DataFrame:
    """Each level's effects. For each grouping, `labels` names its levels and `orders` sorts them."""
    tables = [_frame([], "group level term", "estimate std_error")]
    for group in fit.effects.groups:
        places, columns = np.indices(group.values.shape).reshape(2, -1)
        levels = np.array(orders[group.grouping])[places]
        table = {
            "group": pl.Series([fit.terms.grouping_name(group.grouping)]).gather(0 * levels),
            "level": pl.Series(labels[group.grouping], dtype=pl.String).gather(levels),
            "term": pl.Series(list(map(fit.terms.feature_name, group.columns))).gather(columns),
            "estimate": group.values[levels, columns],
            "std_error": group.std_errors[levels, columns],
        }
        tables.append(pl.DataFrame(table))
    return pl.concat(tables)


def last_states(fit: MixedFit, labels: Sequence[Sequence[str]]) -> pl.DataFrame:
    """Each level's state at the last time that it had rows. `labels` are as in `group_effects`."""
    assert isinstance(fit.variance, MixedVariance)
    paths = []
    for own in (each for each in fit.variance.groups if isinstance(each, StatePosterior)):
        states, known = own.states, np.flatnonzero(~np.isnan(own.states.last))
        cells, errors = known + 1j * states.last[known], np.sqrt(own.covariances[known, 0, 0])
        errors *= states.variance > 0
        paths.append(StatePath(states.term, states.periods, cells, states.values[known], errors))
    return state_table(fit, paths, labels)


def state_table(
    fit: MixedFit, paths: Sequence[StatePath], labels: Sequence[Sequence[str]]
) -> pl.DataFrame:
    tables = []
    for term, periods, cells, values, errors in paths:
        names, times = [None] if term.grouping == ALL_ROWS else labels[term.grouping], cells.imag
        table = {
            "term": fit.terms.time_name(term),
            "level": pl.Series(names, dtype=pl.String).gather(cells.real.astype(int)),
            "time": periods.shown(times, term.is_date),
            "estimate": values,
            "std_error": errors,
        }
        tables.append(pl.DataFrame(table))
    none = _frame([], "term level", "time estimate std_error")
    if len({table["time"].dtype for table in tables}) > 1:  # one goes by a date, one by a number
        tables = [table.cast({"time": pl.String}) for table in tables]
    return pl.concat(tables or [none])


class LikelihoodRatio(NamedTuple):
    """Twice the larger model's gain in log-likelihood, its extra parameters, and the p-value."""

    statistic: float
    df: int
    p_value: float


def compare(one: MixedFit, other: MixedFit) -> LikelihoodRatio:
    small, large = sorted((one, other), key=lambda fit: fit.n_parameters)
    if small.n_rows != large.n_rows:
        raise ValueError(
            f"The models were fitted to {one.n_rows:,} and {other.n_rows:,} rows, so their "
            "likelihoods cannot be compared: drop the rows with missing values first."
        )
    if small.family.name != large.family.name and (small.family.name, large.family.name) != (
        "poisson",
        "negative-binomial",
    ):
        raise ValueError("Models of these two families are not nested: compare their AIC.")
    if small.family.link is not large.family.link:
        raise ValueError("Models with different links are not nested: compare their AIC.")
    fixed = [set(map(fit.terms.feature_name, fit.terms.fixed)) for fit in (small, large)]
    if small.reml != large.reml or (small.reml and fixed[0] != fixed[1]):
        raise ValueError(
            "REML likelihoods can be compared only with each other, and only if the fixed effects "
            "are the same: fit both models with reml=False, or --ml."
        )
    if not (freedom := large.n_parameters - small.n_parameters):
        raise ValueError("The models have as many parameters, so neither holds the other: use AIC.")
    if small.checksum and large.checksum:
        require_same_rows(small.checksum, large.checksum)
    values = comparable_likelihoods(small, large)
    statistic = max(2 * (values[1] - values[0]), 0.0)
    return LikelihoodRatio(statistic, freedom, float(scipy.special.chdtrc(freedom, statistic)))


def comparable_likelihoods(*fits: MixedFit) -> list[float]:
    """If one has only Laplace's approximation, all use it, or its error would pass for evidence."""
    if any(fit.approximation and fit.laplace_log_likelihood is None for fit in fits):
        return [fit.laplace_log_likelihood or fit.log_likelihood for fit in fits]
    return [fit.log_likelihood for fit in fits]
