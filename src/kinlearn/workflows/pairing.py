"""Ranking the pairs of a table's columns by dependence."""

from itertools import combinations
from typing import Any

import numpy as np
from scipy import stats

from kinlearn._base.progress import Progress
from kinlearn._base.words import counted
from kinlearn.components import rdc, rdc_matrix
from kinlearn.components.dependent_rows import RowOrder
from kinlearn.tables.profile import TableProfile
from kinlearn.tables.table import listing
from kinlearn.tables.tallies import level_tally
from kinlearn.tables.text import MISSING, Levels
from kinlearn.tables.variables import Variable
from kinlearn.terms.automatic import category_input
from kinlearn.workflows.row_roles import DistinctRows, RowRoles

MAX_PAIRED_COLUMNS = 1000
_FEWEST_ROWS, _MOST_ROWS = 10, 50_000


def rank_pairs(
    profile: TableProfile, names: list[str], roles: RowRoles, seed: int, meter: Progress
) -> tuple[list[dict[str, Any]], list[str]]:
    """Every pair, strongest first, and notes. Each is judged on the rows that have both values."""
    table = profile.sample
    ranked = set(names) - set(roles.columns)
    variables = [each for each in profile.variables if each.column in ranked]
    n_rows, notes = table.frame.height, []
    if n_rows < _FEWEST_ROWS:
        raise ValueError(
            f"{table.name} has {counted(n_rows, 'row')}; ranking pairs needs {_FEWEST_ROWS}."
        )
    rows = np.random.default_rng(seed).choice(n_rows, min(n_rows, _MOST_ROWS), replace=False)
    if len(rows) < profile.n_rows:
        notes.append(f"The ranking used a sample of {len(rows):,} rows.")
    sample = DistinctRows.of(table, profile.variables, roles, np.sort(rows))
    rows, notes = sample.rows, notes + sample.notes
    if roles.time:
        notes.append(f"The time, {listing(roles.time)}, is not ranked (--time none denies it).")
    read = {
        v.column: _numbers(v, rows) for v in variables if v.part in ("number", "category", "days")
    }
    columns = {name: values for name, values in read.items() if values is not None}
    if unused := [name for name in read if name not in columns]:
        notes.append(
            f"Left out, as constant, nearly empty or different in nearly every row: {listing(unused)}."
        )
    if not 2 <= len(columns) <= MAX_PAIRED_COLUMNS:
        raise ValueError(
            f"{table.name} has {counted(len(columns), 'varying column')} of numbers, dates or categories"
            f"{f' besides {listing(roles.columns)}' if roles.columns else ''}; ranking pairs "
            f"takes from 2 to {MAX_PAIRED_COLUMNS:,}."
        )
    if any(np.isnan(values).any() for values in columns.values()):
        notes.append(
            f"A pair uses the rows that have both values, and is left out if under {_FEWEST_ROWS} do."
        )

    meter.begin("Relating the columns")
    judged = _pair_statistics(sample, columns, seed)
    meter.begin("Relating columns that repeat")
    for join in sample.joins:
        joined = {name: v[join.firsts] for name, v in columns.items() if name in join.columns}
        if len(joined) > 1:
            judged = {both: p for both, p in judged.items() if not set(both) <= joined.keys()}
            judged |= _pair_statistics(sample.take(join.firsts), joined, seed)
            notes.append(join.note)
    alike = {name for both, pair in judged.items() if pair["dependent_rows"] for name in both}
    if alike:
        notes.append(
            f"Rows that {roles.describe()} are alike in {listing([n for n in columns if n in alike])}. "
            "Pairs of these can score high by chance, and their q-values allow for that."
        )
        notes += sample.shared_time_notes
    categories = {v.column for v in variables if v.part == "category"}
    pairs = [
        pair | {"pearson": None} if categories & set(both) else pair
        for both, pair in judged.items()
    ]
    adjusted = stats.false_discovery_control([pair["p_value"] for pair in pairs]) if pairs else []
    for pair, q_value in zip(pairs, np.ravel(adjusted).tolist(), strict=True):
        pair["q_value"] = q_value
    # A pair with few rows scores high by chance, so those that chance explains come last.
    return sorted(pairs, key=lambda pair: (pair["q_value"] > 0.05, -pair["rdc"])), notes


def _pair_statistics(
    sample: DistinctRows, columns: dict[str, np.ndarray], seed: int
) -> dict[tuple[str, str], dict[str, Any]]:
    """The RDC, correlation and p-value of each pair of `columns`, which hold the `sample`'s rows."""
    complete = {name: values for name, values in columns.items() if not np.isnan(values).any()}
    places = {name: place for place, name in enumerate(complete)}
    if len(complete) > 1:
        X = np.column_stack(list(complete.values()))
        together = (*rdc_matrix(X, random_state=seed), _pearson(X))
    timed = {name: values[sample.is_timed] for name, values in columns.items()}
    dependent = {name: v for name, v in timed.items() if sample.order.is_dependent(v, sample.key)}
    corrected, pairs = _dependent_p_values(sample.order, dependent), {}
    for a, b in combinations(columns, 2):
        if a in places and b in places:
            count, figures = len(X), [matrix[places[a], places[b]] for matrix in together]
        else:
            both = np.column_stack([columns[a], columns[b]])
            both = both[~np.isnan(both).any(axis=1)]
            if (count := len(both)) < _FEWEST_ROWS:
                continue
            figures = [*rdc(*both.T, random_state=seed), _pearson(both)[0, 1]]
        statistic, p_value, pearson = map(float, figures)
        pairs[a, b] = (
            {"x": a, "y": b, "rdc": statistic, "pearson": pearson}
            | {"p_value": corrected.get((a, b), p_value), "n_rows": count}
            | {"dependent_rows": (a, b) in corrected}
        )
    return pairs


def _dependent_p_values(
    order: RowOrder, columns: dict[str, np.ndarray]
) -> dict[tuple[str, str], float]:
    """Each pair's p-value, allowing for dependence between the rows."""
    found = {}
    complete = [name for name, values in columns.items() if not np.isnan(values).any()]
    if len(complete) > 1:
        matrix = order.pair_p_values([columns[name] for name in complete])
        above = matrix[np.triu_indices(len(complete), 1)].tolist()
        found = dict(zip(combinations(complete, 2), above, strict=True))
    for a, b in combinations(columns, 2):
        if (a, b) not in found:
            rows, found[a, b] = np.flatnonzero(~np.isnan(columns[a]) & ~np.isnan(columns[b])), 1.0
            if len(rows) >= _FEWEST_ROWS:
                both = [columns[a][rows], columns[b][rows]]
                found[a, b] = float(order.take(rows).pair_p_values(both)[0, 1])
    return found


def _numbers(variable: Variable, rows: np.ndarray) -> np.ndarray | None:
    """The values, with NaN for a gap and a code for a category; None if too few or constant."""
    if isinstance(levels := variable.values, Levels):
        if (category := category_input(level_tally(*variable[:2], levels))) is None:
            return None
        codes = np.where(np.array(levels.keys) == MISSING, np.nan, category.codes(levels.keys))
        values = codes[levels.codes[rows]]
    else:
        values = levels[rows]
    known = values[~np.isnan(values)]
    return values if len(known) >= _FEWEST_ROWS and known.min() < known.max() else None


def _pearson(X: np.ndarray) -> np.ndarray:
    """The correlation matrix, with zeros for a constant column."""
    X = X - X[0]
    X /= np.maximum(np.abs(X).max(axis=0), 1e-300)
    X -= X.mean(axis=0)
    X /= np.maximum(np.linalg.norm(X, axis=0), 1e-300)
    return np.clip(X.T @ X, -1, 1)
