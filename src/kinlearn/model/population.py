"""A formula's predictions with every random effect at zero, and intervals for their means."""

from dataclasses import fields, replace
from typing import Any

import numpy as np
import polars as pl

from kinlearn.model.equations import mean_scores
from kinlearn.model.other_equations import ZeroInflation
from kinlearn.model.parts import Linear
from kinlearn.model.predictor import Predictor
from kinlearn.model.reference_grid import fit_to_test
from kinlearn.model.table_model import TableModel
from kinlearn.tables.groupings import TableGrouping
from kinlearn.terms.coefficients import Coefficients
from kinlearn.terms.design import Design


def _shared(linear: Linear) -> Linear:
    shared = linear.coefficients.shared
    return Linear(Coefficients(shared, [np.arange(0)], [np.zeros((1, len(shared), 0))]))


class PopulationModel(TableModel):
    """A model without its groupings, whose columns it then does not read. It is never saved."""

    @classmethod
    def without_groups(cls, model: TableModel) -> "PopulationModel":
        fit_to_test(model, "predictions without groups")
        old = model.predictor
        fits = [replace(each, history=None) for each in model.description.fits]
        zeros = [ZeroInflation(_shared(old.zeros.linear), [0.0])] if old.zeros else []
        predictor = Predictor((_shared(old.linear), *zeros), old.family, old.calibration)
        everyone = TableGrouping((), ["all"], ["all"], np.array([model.n_rows]))
        whole = cls(**{each.name: getattr(model, each.name) for each in fields(model)})
        whole.description = replace(model.description, fits=tuple(fits))
        return replace(whole, groupings=[everyone], predictor=predictor, weight=None)

    def mean_interval(self, design: Design, coverage: float) -> np.ndarray:
        """(2, rows): the ends for the mean, or the event's probability. NaN if it cannot be estimated."""
        fit, rows = (
            self.description.fits[0],
            np.column_stack([design.features, np.ones(len(design.target))]),
        )
        ends = design.add_offset(mean_scores(fit, rows).ends(coverage).T).T
        with np.errstate(over="ignore"):
            return fit.family.link.mean(ends)

    def _columns(self, design: Design, coverage: float | None, times: np.ndarray) -> dict[str, Any]:
        if coverage is None or len(self.classes or ()) > 2:
            return super()._columns(design, None, times)
        ends = (pl.Series(each, nan_to_null=True) for each in self.mean_interval(design, coverage))
        interval = dict(zip(("lower", "upper"), ends, strict=True))
        if self.classes:
            return super()._columns(design, coverage, times) | interval
        return {"prediction": self.predictor.predict(design)} | interval
