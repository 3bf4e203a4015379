"""`kinlearn residuals` and `simulate`: checks of a formula's fit against a table."""

from typing import Any

import numpy as np
import polars as pl

from kinlearn._base.files import PathLike
from kinlearn._base.validation import check_choice, check_count
from kinlearn.model.checks import GROUP_DRAWS, RESIDUALS, residuals_of, simulated
from kinlearn.tables.source import open_source
from kinlearn.tables.table import Dialect
from kinlearn.tables.write import check_table_output, write_table
from kinlearn.workflows._options import check_seed
from kinlearn.workflows.predicting import open_fitted


def residuals(
    model: Any,
    data: Any,
    kind: str = "response",
    *,
    encoding: str | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    output: PathLike | None = None,
) -> pl.DataFrame:
    """`observed`, `fitted` and `residual` for each row of `data`, which must have the target.

    `model` must have a formula. `kind` is "response", which is observed less fitted, or "pearson" or
    "deviance", which are scaled to have a variance near 1. "normalized" is Pearson's, with any
    correlation of the noise undone. A row that lacks a value has nulls.
    """
    check_choice("--kind", kind, RESIDUALS)
    check_table_output(output, [model, data])
    fitted, dialect = open_fitted(model, "checked"), Dialect(encoding, decimal, date_order)
    table = open_source(data, [*fitted.columns, *fitted.response.columns], dialect).preview
    return _written(residuals_of(fitted, table, kind), output)


def simulate(
    model: Any,
    data: Any,
    draws: int = 1,
    *,
    groups: str = "new",
    encoding: str | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    seed: int = 0,
    output: PathLike | None = None,
) -> pl.DataFrame:
    """Targets drawn from a formula's model, as `draw_1` and so on, for each row of `data`.

    With `groups="new"`, each level in `data` gets new random effects in each draw, as in lme4. With
    "fitted", the levels keep their estimated effects, and only the noise is drawn.
    """
    check_choice("--groups", groups, GROUP_DRAWS)
    draws, random = check_count("--draws", draws), np.random.default_rng(check_seed(seed))
    check_table_output(output, [model, data])
    fitted, dialect = open_fitted(model, "simulated"), Dialect(encoding, decimal, date_order)
    table = open_source(data, fitted.columns, dialect).preview
    values = simulated(fitted, table, draws, groups, random)
    frame = pl.DataFrame(
        {f"draw_{k}": each for k, each in enumerate(values.T, 1)}, nan_to_null=True
    )
    if fitted.classes:
        labels = fitted.typed_labels()
        frame = pl.DataFrame({each.name: labels.gather(each.cast(pl.Int64)) for each in frame})
    return _written(frame, output)


def _written(frame: pl.DataFrame, output: PathLike | None) -> pl.DataFrame:
    if output is not None:
        write_table(frame, output)
    return frame
