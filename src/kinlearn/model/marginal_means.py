"""Marginal means and their differences, as in the emmeans package (Lenth, 2016)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from math import prod

import numpy as np
import polars as pl

from kinlearn._base.memory import require_memory
from kinlearn._base.words import counted
from kinlearn.families.distributional import ZERO
from kinlearn.families.ordinal import Ordinal
from kinlearn.mixed import multiplicity
from kinlearn.mixed.fit import MixedFit
from kinlearn.mixed.hypotheses import Estimates, correlations_of, estimates, method_title
from kinlearn.mixed.inference import ratio_columns, ratios
from kinlearn.model.equations import label_fits, mean_scores
from kinlearn.model.findings import TableFinding
from kinlearn.model.fitted_table import FittedTable
from kinlearn.model.reference_grid import MOST_ROWS, ReferenceGrid, fit_to_test, label_text
from kinlearn.tables.table import listing
from kinlearn.terms.formula_variables import FormulaVariable
from kinlearn.terms.inverses import inverted, undone

Values = Mapping[str, list[str]]

_OWN_COLUMNS = ("contrast", "estimate", "std_error", "df", "lower", "upper", "p_value", "ratio")
_LOG_OF_BASE = {"log": 1.0, "log2": np.log(2), "log10": np.log(10)}
_MOST_DRAWN = 4
_WHY = "since the rows lack a combination of levels, or some columns follow from others"


def marginal_means(
    model: FittedTable,
    factors: Sequence[str],
    by: Sequence[str],
    at: Values,
    scale: str,
    coverage: float,
) -> TableFinding:
    first = fit_to_test(model, "means")
    if scale == "response" and len(model.classes or ()) > 2:
        raise ValueError(
            "More than two labels have no one mean on the response's scale: use the link's, or "
            "for each label's probability, predict with no groups."
        )
    return _by_label(model, first, lambda fit: _means(model, fit, factors, by, at, scale, coverage))


def _by_label(
    model: FittedTable, first: MixedFit, find: Callable[[MixedFit], TableFinding]
) -> TableFinding:
    """Under the multinomial family, the tables of each label against the base, one after another."""
    if not (found := {label: find(fit) for label, fit in label_fits(model).items()}):
        return find(first)
    finding = next(iter(found.values()))
    name = "label (target)" if "label" in finding.table.columns else "label"
    tables = (own.table.select(pl.lit(k).alias(name), pl.all()) for k, own in found.items())
    return finding._replace(table=pl.concat(tables))


def _means(
    model: FittedTable,
    fit: MixedFit,
    factors: Sequence[str],
    by: Sequence[str],
    at: Values,
    scale: str,
    coverage: float,
) -> TableFinding:
    is_overall, seen = scale == "response" and model.predictor.zeros is not None, model
    if is_overall:  # the mean then depends on the zeros' columns too
        fixed = (*model.encoding.fixed, *model.encoding.others[ZERO].fixed)
        seen = replace(model, encoding=replace(model.encoding, fixed=fixed))
    grid, factors, by = _grid(seen, fit, factors, by, at)
    grid.require_values(grid.used)
    rows, offsets = grid.averages([*by, *factors])
    found = mean_scores(fit, rows) if is_overall else estimates(fit, rows)
    origin = np.mean(fit.family.thresholds) if isinstance(fit.family, Ordinal) else 0.0
    found = found._replace(values=found.values + offsets - origin)
    values, errors, (lower, upper) = found.values, found.errors, found.ends(coverage)
    left = undone(model.response) if scale == "response" else model.response
    if scale == "response":
        values, errors, lower, upper = _in_units(model, fit, left, values, errors, lower, upper)
    labels = grid.labels([*by, *factors])
    figures = {"estimate": values, "std_error": errors, "df": found.freedom}
    table = _table({name: labels[name] for name in (*factors, *by)}, figures, lower, upper)
    notes = grid.notes([name for name in grid.used if name not in labels])
    if fit.effects.groups and not fit.family.is_quadratic:
        notes.append("These are for a typical group, whose random effects are zero.")
    if is_overall:
        notes.append(
            "They include the extra zeros. Intervals are by the delta method, on their logs."
        )
    elif scale == "response" and (left != model.response or not fit.family.is_quadratic):
        notes.append(f"Means and intervals are transformed from {_scale(model, fit)}.")
    if isinstance(fit.family, Ordinal):
        notes.append("They are measured from the mean of the thresholds.")
    outcome = _scale(model, fit) if scale == "link" else response_name(model)
    title = f"Marginal means of {outcome}, with {100 * coverage:g}% intervals"
    caution = _caution("mean", table[:, : len(labels)], found)
    return TableFinding("means", title, table, method_title(fit), notes, caution)


def mean_contrasts(
    model: FittedTable,
    factors: Sequence[str],
    by: Sequence[str],
    at: Values,
    against: Sequence[str],
    adjust: str,
    coverage: float,
) -> TableFinding:
    """Each pair of means, or each against a control, within each combination of the columns `by`."""
    asked = factors, by, at, against, adjust, coverage
    return _by_label(
        model, fit_to_test(model, "contrasts"), lambda fit: _contrasts(model, fit, *asked)
    )


def _contrasts(
    model: FittedTable,
    fit: MixedFit,
    factors: Sequence[str],
    by: Sequence[str],
    at: Values,
    against: Sequence[str],
    adjust: str,
    coverage: float,
) -> TableFinding:
    grid, factors, by = _grid(model, fit, factors, by, at)
    grid.require_values(grid.beside(factors))
    if adjust == "dunnett" and not against:
        raise ValueError("Dunnett's method compares levels with a control: name it with --against.")
    adjust = "dunnett" if against and adjust == "tukey" else adjust
    n_means, n_families = prod(grid.shape(factors)), prod(grid.shape(by))
    if n_means < 2:
        raise ValueError("A contrast needs two values of the factor: give more with --at.")
    size = n_means - 1 if against else n_means * (n_means - 1) // 2
    if (count := size * n_families) > MOST_ROWS:
        raise ValueError(
            f"That is {count:,} contrasts, and the limit is {MOST_ROWS:,}: use --against or --at."
        )
    require_memory(6.0 * count * model.encoding.width, f"{count:,} contrasts", "ask for fewer")
    first, second = np.triu_indices(0 if against else n_means, 1)
    if against:
        control = _control(grid, factors, against)
        first, second = np.delete(np.arange(n_means), control), np.full(size, control)
    rows, offsets = grid.averages([*by, *factors])
    families = np.repeat(np.arange(n_families), size)
    one, other = (np.tile(each, n_families) + n_means * families for each in (first, second))
    differences = rows[one] - rows[other]
    differences[np.abs(differences) < 1e-13 * np.abs(rows[one])] = 0.0  # only rounding is left
    found = estimates(fit, differences)
    found = found._replace(values=found.values + offsets[one] - offsets[other])
    p_values, margins = _adjusted(fit, differences, found, size, adjust, coverage)

    names = np.array(list(map(_operand, _row_names(pl.DataFrame(grid.labels(factors))))), object)
    labels = {name: own.gather(families) for name, own in grid.labels(by).items()}
    pairs = pl.Series(np.tile(names[first] + " - " + names[second], n_families).tolist())
    ends = found.values - margins, found.values + margins
    figures = {"estimate": found.values, "std_error": found.errors, "df": found.freedom}
    ratio, columns = _ratios(model, fit, np.array([found.values, *ends]))
    more = {"p_value": p_values} | columns
    table = _table(labels, figures, *ends, more).insert_column(0, pairs.alias("contrast"))
    notes = grid.notes([name for name in grid.beside(factors) if name not in (*factors, *by)])
    if size > 1 and adjust != "none":
        families_by = [*["label"] * bool(label_fits(model)), *by]
        within = f", within each {' and '.join(families_by)}" * bool(families_by)
        notes.append(f"Adjusted for {size:,} comparisons{within} by {multiplicity.TITLES[adjust]}.")
    elif count > 1:
        notes.append("Not adjusted for the number of comparisons.")
    notes += [f"Each ratio is the {ratio}."] * bool(columns)
    title = f"Differences in {_scale(model, fit)}, with {100 * coverage:g}% intervals"
    caution = _caution("contrast", table[:, : 1 + len(by)], found)
    return TableFinding("contrasts", title, table, method_title(fit), notes, caution)


def main_means(model: FittedTable, most_levels: int, most_lines: int) -> list[pl.DataFrame]:
    """The tables worth drawing: each two categories that interact, and then each other one alone."""
    try:
        grid = ReferenceGrid(model, fit_to_test(model, "means"), {})
        sizes = {
            name: size for name in grid.used if 1 < (size := grid.shape([name])[0]) <= most_levels
        }
        sets = (
            sorted(own, key=lambda name: -sizes[name])
            for own in grid.features
            if {*own} <= {*sizes}
        )
        pairs = [own for own in sets if len(own) == 2 and sizes[own[1]] <= most_lines]
        alone = [[name] for name in sizes if not any(name in pair for pair in pairs)]
        chosen = [*pairs, *alone][:_MOST_DRAWN]
        found = [marginal_means(model, own[:1], own[1:], {}, "response", 0.95) for own in chosen]
    except ValueError:  # the model has no means, which `means` explains
        return []
    return [each.table for each in found if each.table["estimate"].is_not_null().any()]


def _in_units(
    model: FittedTable, fit: MixedFit, left: FormulaVariable, *figures: np.ndarray
) -> list[np.ndarray]:
    """Scores, their errors and their intervals' ends, in the units of `left`."""

    def mean(scores: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return inverted(fit.family.link.mean(scores), model.response, left)

    scores, errors, *ends = figures
    with np.errstate(invalid="ignore"):
        changes = (mean(scores + 1e-4 * errors) - mean(scores - 1e-4 * errors)) / 2e-4
    values, (low, high) = mean(scores), np.where(changes < 0, ends[::-1], ends)
    # An interval for 1/y that holds zero has no end for y on that side.
    lower = np.where(mean(low) > values, -np.inf, mean(low))
    return [values, np.abs(changes), lower, np.where(mean(high) < values, np.inf, mean(high))]


def _ratios(
    model: FittedTable, fit: MixedFit, differences: np.ndarray
) -> tuple[str | None, dict[str, np.ndarray]]:
    """What a difference is the log of, if anything, and the columns for those ratios."""
    if fit.family.is_quadratic and (unit := _LOG_OF_BASE.get(model.response.outer)):
        inside = model.response.inner.spelled(is_argument=True)
        return f"ratio of geometric means of {inside}", ratio_columns(*unit * differences)
    return fit.family.ratio, ratios(fit, *differences)


def _adjusted(
    fit: MixedFit, rows: np.ndarray, found: Estimates, size: int, adjust: str, coverage: float
) -> np.ndarray:
    """The p-values and the margins. Each `size` rows are a family."""
    results = np.full((2, len(rows)), np.nan)
    results[1, found.errors == 0] = 0.0  # the formula makes the two means equal
    for start in range(0, len(rows), size):
        if len(own := start + np.flatnonzero(found.errors[start : start + size] > 0)):
            linked = correlations_of(fit, rows[own]) if adjust == "dunnett" else None
            family = Estimates(*(each[own] for each in found))
            results[:, own] = multiplicity.adjusted(adjust, family, size, coverage, linked)
    return results


def _grid(
    model: FittedTable, fit: MixedFit, factors: Sequence[str], by: Sequence[str], at: Values
) -> tuple[ReferenceGrid, list[str], list[str]]:
    """The grid, and the columns as the model spells them."""
    grid = ReferenceGrid(model, fit, at, [*factors, *by])
    factors, by = list(map(grid.find, factors)), list(map(grid.find, by))
    if not factors:
        raise ValueError("Name a factor: the column whose levels' means are wanted.")
    if len({*factors, *by}) < len(factors) + len(by):
        raise ValueError("A column is named twice among the factors and --by.")
    for name in (*factors, *by):
        if name not in grid.at and name not in grid.categories and grid.shape([name]) == (1,):
            raise ValueError(
                f"{name!r} is a number in this model: give its values, as in --at {name}=1,2, or "
                f"fit it as the category C({name})."
            )
    return grid, factors, by


def _control(grid: ReferenceGrid, factors: list[str], against: Sequence[str]) -> int:
    """The position of the mean that has these levels."""
    if len(against) != len(factors):
        raise ValueError(f"--against takes one level for each factor: {listing(factors)}.")
    places = []
    for name, text in zip(factors, against, strict=True):
        labels = grid.axes[name].labels.to_list()
        if (label := grid.axis(name, [text]).labels[0]) not in labels:
            known = listing(list(map(label_text, labels)))
            raise ValueError(f"--against: {text!r} is not among these values of {name!r}: {known}.")
        places.append(labels.index(label))
    return int(np.ravel_multi_index(places, grid.shape(factors)))


def _table(
    labels: dict[str, pl.Series],
    figures: dict[str, np.ndarray],
    lower: np.ndarray,
    upper: np.ndarray,
    more: dict[str, np.ndarray] | None = None,
) -> pl.DataFrame:
    numbers = figures | {"lower": lower, "upper": upper} | (more or {})
    taken = {*_OWN_COLUMNS, *numbers}  # a user's column must not hide one of these
    named = {f"{name} (level)" if name in taken else name: own for name, own in labels.items()}
    return pl.DataFrame(named | numbers, nan_to_null=True)


def _row_names(labels: pl.DataFrame) -> list[str]:
    return [" ".join(map(label_text, row)) for row in labels.iter_rows()]


def _operand(name: str) -> str:
    """The name as one side of a difference, in brackets if it has a minus sign of its own."""
    return f"({name})" if name.startswith("-") or " -" in name else name


def _caution(what: str, labels: pl.DataFrame, found: Estimates) -> str | None:
    if not (is_unknown := np.isnan(found.values)).any():
        return None
    names = _row_names(labels.filter(is_unknown))
    return f"{counted(len(names), what)} cannot be estimated, {_WHY}: {listing(names)}."


def response_name(model: FittedTable) -> str:
    """What a mean on the response's scale is of."""
    return _outcome(model, undone(model.response))


def _outcome(model: FittedTable, left: FormulaVariable) -> str:
    if trials := left.trials:
        return "the share " + left.inner.then(("/", trials, 0.0)).spelled(is_argument=True)
    return str(left) if model.event is None else f"{model.target} = {model.event}"


def _scale(model: FittedTable, fit: MixedFit) -> str:
    """What a score is, in words."""
    outcome = _outcome(model, model.response)
    outcome += " apart from its extra zeros" * bool(model.predictor.zeros)
    if label_fits(model) and model.classes:
        return f"{outcome}, as each label's log odds against {model.classes[0]!r}"
    if isinstance(fit.family, Ordinal):
        return f"{outcome}, as its latent score"
    return outcome if fit.family.is_quadratic else f"{outcome}, as the {fit.family.link.scale}"
