"""The part of a predictor that forecasts a panel from the live states of its series."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kinlearn._base.memory import require_memory
from kinlearn._base.notices import Notice
from kinlearn._base.words import counted
from kinlearn.families.special import normal_quantile
from kinlearn.model.parts import CardWriter, Credit, ScorePart
from kinlearn.panels.blend import Forecaster
from kinlearn.panels.intervals import Outlook
from kinlearn.panels.scales import IDENTITY, LOG, ROOT, Scale, with_effects, without_effects
from kinlearn.panels.structure import Panel
from kinlearn.terms.design import Design
from kinlearn.terms.periods import Periods

_KEPT_HORIZONS, _MOST_HORIZONS = 2, 10
_LEAST_MEAN = 1e-9  # of a series' size, so that a forecast of nothing has a log
_LEAST_RATIO = -4.0  # the log of a series' forecast over its siblings', as far as intervals go


@dataclass(frozen=True)
class PanelRecord:
    """Each series' `values`, as (periods, series), up to the period `last`. A gap is NaN.

    `effects` are those that the covariates and the offset had on them, if there are any. They multiply
    if it `is_log`. `parents` has each series' level of each further grouping.
    """

    values: np.ndarray
    effects: np.ndarray | None
    last: int
    parents: list[np.ndarray]
    is_log: bool
    is_signed: bool

    @cached_property
    def panel(self) -> Panel:
        """The values with the effects taken out."""
        values = without_effects(self.values, self.effects, self.is_log)
        is_signed = self.is_signed or (self.effects is not None and not self.is_log)
        return Panel(values, self.parents, is_signed)

    @cached_property
    def is_whole(self) -> bool:
        return not np.nan_to_num(self.values % 1).any()

    @property
    def scales(self) -> list[str]:
        """The scales that are tried."""
        return [LOG, ROOT, IDENTITY] if self.is_log else [IDENTITY]

    @property
    def first(self) -> int:
        return self.last + 1 - len(self.values)

    def with_rows(self, values: np.ndarray, effects: np.ndarray | None, last: int) -> "PanelRecord":
        """A copy with other rows. It becomes signed if one of their values is negative."""
        is_signed = self.is_signed or bool((values < 0).any())
        return replace(self, values=values, effects=effects, last=last, is_signed=is_signed)


class _Paths(NamedTuple):
    """Scores for some periods from the step `first` on, which is 1 for the period after the last.

    `shared` is (periods,), and each grouping has (levels, periods) `deviations`. They add up to each
    series' forecast, and give a new series that of its siblings.
    """

    first: int
    outlook: Outlook
    shared: np.ndarray
    deviations: list[np.ndarray]


@dataclass(frozen=True)
class PanelStates(ScorePart):
    """The design's feature `column` is the time, and its first grouping has the series.

    The states are those that the `forecaster` finds in the `record`. Their forecasts are kept in `means`
    and `units` for twice the `horizon`, which is in periods; any others are made when they are asked
    for. `covariance` is that of the covariates' shared coefficients.
    """

    column: int
    periods: Periods
    horizon: int
    record: PanelRecord
    forecaster: Forecaster
    means: np.ndarray
    units: np.ndarray
    covariance: np.ndarray

    @classmethod
    def of(
        cls,
        column: int,
        periods: Periods,
        horizon: int,
        record: PanelRecord,
        forecaster: Forecaster,
        covariance: np.ndarray,
    ) -> "PanelStates":
        outlook = forecaster.forecast(record.panel, _KEPT_HORIZONS * horizon)
        periods = replace(periods, rounds=True)
        return cls(column, periods, horizon, record, forecaster, *outlook, covariance)

    def with_record(self, record: PanelRecord) -> "PanelStates":
        settings = self.column, self.periods, self.horizon
        return self.of(*settings, record, self.forecaster, self.covariance)

    @property
    def reach(self) -> int:
        """The most steps ahead that it forecasts."""
        return max(_MOST_HORIZONS * self.horizon, len(self.record.values))

    def steps(self, design: Design) -> np.ndarray:
        return self.periods.at(design.features[:, self.column]) - self.record.last

    def notices(self, design: Design, name: str, is_date: bool) -> list[Notice]:
        """Notices of past and distant rows. Refuse any whose time, in the column `name`, is no period."""
        steps = self.steps(design)
        if problem := self.periods.misfit(design.features[:, self.column], is_date):
            raise ValueError(f"{name!r} {problem}.")
        if (steps > self.reach).any():
            raise ValueError(
                f"{name!r} goes {np.nanmax(steps):,.0f} periods past the model's last, which "
                f"forecasts up to {self.reach:,}: check the times, ask for fewer periods, or update "
                "the model."
            )
        past = (
            " are no later than the model's last period. Each gets its forecast from the period "
            "before, by a model that has learned from it."
        )
        far = f" are more than the {counted(self.horizon, 'period')} ahead that validation tried."
        counts = {past: int((steps <= 0).sum()), far: int((steps > self.horizon).sum())}
        return [Notice((text,), "", count, text) for text, count in counts.items() if count]

    @cached_property
    def _scale(self) -> Scale:
        panel = self.record.panel
        return Scale.of(self.forecaster.intervals.scale, panel.values, panel.is_signed)

    @cached_property
    def _made(self) -> dict[tuple[bool, int], _Paths]:
        return {}

    def _paths(self, has_past: bool = False, n_steps: int = 0) -> _Paths:
        n_steps = len(self.means) * 2 ** int(np.ceil(np.log2(max(n_steps / len(self.means), 1))))
        if (key := (has_past, n_steps)) not in self._made:
            panel, tables = self.record.panel, [Outlook(self.means, self.units)]
            if n_steps > len(self.means):
                what = f"Forecasting {n_steps:,} periods"
                require_memory(50.0 * n_steps * self.means.shape[1], what, "ask for fewer")
                tables = [self.forecaster.forecast(panel, n_steps)]
            tables = [self.forecaster.forecast(panel, 0), *tables] if has_past else tables
            outlook = Outlook(*map(np.vstack, zip(*tables, strict=True)))
            for row in range(len(outlook.means) - n_steps - 1, -1, -1):  # before a series began
                for own in outlook:
                    np.copyto(own[row], own[row + 1], where=np.isnan(own[row]))
            first = 1 + n_steps - len(outlook.means)
            self._made[key] = _Paths(first, outlook, *self._split(outlook.means))
        return self._made[key]

    def _split(self, means: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """Split the forecasts into shared scores and each grouping's deviations, coarsest first."""
        is_log, (known,) = self.record.is_log, np.nonzero(~np.isnan(means[-1]))
        means = (np.maximum(means, _LEAST_MEAN * self._scale.sizes) if is_log else means).T[known]
        link: Any = np.log if is_log else np.positive
        groupings = [np.arange(self.means.shape[1]), *self.record.parents]
        deviations = [np.zeros((codes.max() + 1, means.shape[1])) for codes in groupings]
        scores = np.zeros(means.shape) + (shared := link(means.mean(axis=0)))
        for g in sorted(range(len(groupings)), key=lambda g: (not g, len(deviations[g]))):
            levels, codes, counts = np.unique(groupings[g][known], False, True, True)
            order, starts = np.argsort(codes, kind="stable"), counts.cumsum() - counts
            own, fitted = (
                link(np.add.reduceat(each[order], starts) / counts[:, None])
                for each in (means, np.exp(scores) if is_log else scores)
            )
            deviations[g][levels] = own - fitted
            scores += (own - fitted)[codes]
        return shared, deviations

    def _located(self, design: Design) -> tuple[_Paths, np.ndarray]:
        steps = np.clip(self.steps(design), 1 - len(self.record.values), self.reach).astype(np.intp)
        paths = self._paths(bool((steps <= 0).any()), int(steps.max(initial=1)))
        return paths, steps - paths.first

    def scores(self, design: Design) -> np.ndarray:
        paths, places = self._located(design)
        pairs = zip(paths.deviations, design.groupings, strict=True)
        own = (values[codes, places] * (codes >= 0) for values, codes in pairs)
        return sum(own, paths.shared[places])[:, None]

    def explained(self, design: Design, credit: Credit) -> np.ndarray:
        """A grouping gets its level's mean over the horizon, and the time all the trend and season."""
        paths, values = self._paths(), np.zeros((design.shape[0], 1, credit.shares.shape[1]))
        values[..., 0] = paths.shared[: self.horizon].mean()
        for g in credit.groupings:
            levels = np.append(paths.deviations[g][:, : self.horizon].mean(axis=1), 0.0)
            values[:, 0, credit.place(g)] = levels[design.groupings[g]]
        values[..., credit.shares[self.column].argmax()] += self.scores(design) - values.sum(axis=2)
        return values

    def interval(self, design: Design, scores: np.ndarray, coverage: float) -> list[np.ndarray]:
        """The lower and upper ends. `scores` are those of the whole model, with the offset."""
        (paths, places), series, record = self._located(design), design.tasks, self.record
        outlook = Outlook(*(each[places, series] for each in paths.outlook))
        steps, scale, own = (
            places + paths.first,
            self._scale.take(series),
            self.scores(design)[:, 0],
        )
        ends = self.forecaster.intervals.ends(outlook, steps, scale, coverage)
        if (is_new := (series < 0) | np.isnan(outlook.means)).any():
            variances = self._new_variances(design)
            for end, sign in zip(ends, (-1, 1), strict=True):
                found = own + sign * normal_quantile(0.5 + coverage / 2) * np.sqrt(variances)
                end[is_new] = (np.exp(found - variances / 2) if record.is_log else found)[is_new]
        ends = [with_effects(end, scores - own, record.is_log) for end in ends]
        ends = ends if record.is_signed else [np.maximum(end, 0.0) for end in ends]
        lower, upper = map(np.round, ends) if record.is_whole else ends
        means = np.exp(scores) if record.is_log else scores
        return [np.minimum(lower, means), np.maximum(upper, means)]

    def _new_variances(self, design: Design) -> np.ndarray:
        """The variance of the score of a series that has no values, from how far the others differ."""
        paths, is_log = self._paths(), self.record.is_log
        spreads = [
            np.maximum(each, _LEAST_RATIO if is_log else -np.inf).var() for each in paths.deviations
        ]
        noise = self.units / (np.maximum(self.means, self.units) if is_log else 1.0)
        is_unseen = [np.ones(design.shape[0]), *(codes < 0 for codes in design.groupings[1:])]
        return np.dot(spreads, is_unseen) + np.nanmedian(noise) ** 2

    def write(self, card: CardWriter) -> None:
        paths = self._paths()
        card.add_paths(self.column, self.periods, self.record.last, paths.shared, paths.deviations)

    def refusal(self, export: str) -> str | None:
        problem = (
            "A model fitted with --horizon is no table of coefficients. For a table of its forecasts, "
            "run kinlearn forecast; or export --to sql, python or onnx."
        )
        return problem if export == "table" else None
