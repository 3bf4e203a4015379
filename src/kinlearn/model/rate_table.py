"""A model's coefficients as a rate table: a factor, a level and a relativity in each row."""

import numpy as np
import polars as pl

from kinlearn.model.coefficient_table import coefficient_table
from kinlearn.model.fitted_table import FittedTable
from kinlearn.tables.bands import band_ends
from kinlearn.tables.table import fold
from kinlearn.tables.text import MISSING, MISSING_NAME
from kinlearn.terms.inputs import NEW, unused_label

_BASE_RATE = "Base rate"


def _levels(model: FittedTable) -> dict[str, tuple[str, str]]:
    """By term, the factor and the level of each one that is just a category's level, in their order."""
    found = {}
    for own in model.encoding.categories:
        title = own.title()
        labels = own.labels
        if own.part == "band":  # from the lowest up, wherever the base is
            bands = sorted((band_ends(key), k) for k, key in enumerate(own.keys) if key != MISSING)
            labels = [*(own.labels[own.levels[k]] for _, k in bands), *labels]
        for label in (*labels, *own.keys, unused_label(NEW, own.labels)):
            found[f"{title}[{label}]"] = title, label
        if own.part in ("category", "band") and (own.column, "number") not in model.encoding.by_key:
            found[f"{title} is missing"] = title, MISSING_NAME
    return found


def rate_table(model: FittedTable) -> pl.DataFrame:
    """The table, with the base levels. A model whose effects do not multiply has `estimate`."""
    if model.predictor.zeros:
        raise ValueError(
            "With zero inflation the effects do not multiply, so there are no rates: leave out --layout."
        )
    table, levels = coefficient_table(model, is_export=True), _levels(model)
    encoding, has_ratios = model.encoding, model.predictor.family.ratio is not None
    shared = table.filter(pl.col("group").is_null())
    listed = set(shared["term"])
    bases = [each.name(each.base) for each in encoding.categories if each.base is not None]
    bases = [name for name in bases if name not in listed]
    if "plane" not in table.columns:
        added = pl.DataFrame(
            {"term": bases, "estimate": 0.0}, {"term": pl.String, "estimate": float}
        )
        table = pl.concat([table, added], how="diagonal") if bases else table
    rows, firsts, order = [], dict[str, int](), {term: k for k, term in enumerate(levels)}
    is_named_so = fold(_BASE_RATE) in map(fold, model.schema.columns)
    for place, row in enumerate(table.iter_rows(named=True)):
        term, is_level = row["term"], row["group"] is None and row["term"] in levels
        factor, level = levels[term] if is_level else (term, row["level"])
        if has_ratios and term == encoding.intercept_name and not is_named_so:
            factor = _BASE_RATE
        key = (firsts.setdefault(factor, place), order[term]) if is_level else (place, 0)
        rows.append((key, row | {"factor": factor, "level": level}))
    schema = dict(table.schema) | {"factor": pl.String}
    found = pl.DataFrame([row for _, row in sorted(rows, key=lambda pair: pair[0])], schema)
    value = pl.col("estimate")
    if has_ratios:
        if np.abs(found["estimate"].to_numpy()).max() > 700:
            raise ValueError("A coefficient is too large for a relativity: leave out --layout.")
        is_offset = pl.col("term").is_in([f"offset({each})" for each in model.offsets])
        # The last digits are the rounding of a log, which would give 0.35 back as 0.3499999999999999.
        ratios = pl.Series([float(f"{each:.15g}") for each in found["estimate"].exp()])
        value = pl.when(is_offset).then(1.0).otherwise(ratios).alias("relativity")
    more = [name for name in ("group", "plane") if name in found.columns and found[name].count()]
    return found.select("factor", "level", value, *more)
