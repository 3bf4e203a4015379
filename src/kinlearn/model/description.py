"""How a model was fitted. It is for what `fit` and `show` say, and no prediction depends on it."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from kinlearn.families.family import Family
from kinlearn.mixed.fit import MixedFit
from kinlearn.mixed.inference import own_parameters
from kinlearn.terms.coefficients import with_width

MIXED, REFRESHED, FORECASTER = "MixedModel", "RefreshedModel", "PanelModel"


@dataclass(frozen=True)
class TimeEffect:
    """What a model with no formula found to move: in each level of a `group`, or with none in all rows.

    The `variance` is that of a period's shock, or else of the drift over the whole of training.
    """

    group: str | None
    is_shock: bool
    variance: float

    @property
    def term(self) -> str:
        return "shocks" if self.is_shock else "drift"


@dataclass(frozen=True)
class Description:
    """`name` is the estimator's, and `diagnostics` has its settings and what its solver reported.

    A mixed model has `fits` in their place: one, or under the multinomial family one for each label,
    which in an older file set it against the rest. Its linear part is `weight` times theirs, plus the
    `changes` that refreshes made to the shared coefficients. An imported model's fits give only its
    noise. `tree_gain` is the share of the validation loss that trees removed.

    In a model that `is_sparse`, each task departs from the shared one in few coefficients.
    """

    name: str
    diagnostics: dict[str, Any] = field(default_factory=lambda: {"settings": {}})
    fits: tuple[MixedFit, ...] = ()
    shape: str | None = None
    weight: float = 1.0
    tree_gain: float | None = None
    changes: np.ndarray | None = None
    is_imported: bool = False
    is_sparse: bool = False
    can_refresh: bool = True
    in_time: tuple[TimeEffect, ...] = ()

    @property
    def period_shock_variance(self) -> float:
        """Of the shock to the score that all the rows of one period share, or 0 if none was found."""
        return sum(each.variance for each in self.in_time if each.is_shock and not each.group)

    @property
    def is_mixed(self) -> bool:
        return bool(self.fits)

    @property
    def horizon(self) -> int | None:
        """The horizon that the model was fitted to forecast, if any."""
        return self.diagnostics["settings"].get("horizon")

    @property
    def is_as_fitted(self) -> bool:
        return self.changes is None and not self.is_imported

    @property
    def likelihood_fit(self) -> MixedFit | None:
        """The first fit, if its likelihood is the whole model's."""
        is_whole = len(self.fits) == 1 or any(each.joint for each in self.fits)
        is_whole = is_whole and self.is_as_fitted and self.tree_gain is None
        return self.fits[0] if is_whole and not np.isnan(self.fits[0].log_likelihood) else None

    @property
    def cautions(self) -> list[str]:
        """What the fit warned of, for a reader who did not see it run."""
        found = ["The fit did not converge."] * (not all(fit.converged for fit in self.fits))
        return list(dict.fromkeys([*found, *(each for fit in self.fits for each in fit.cautions)]))

    def refreshed(self, change: np.ndarray) -> "Description":
        """The description after a refresh. `change` is that of the shared coefficients."""
        if not self.is_mixed:
            return Description(REFRESHED)
        earlier = 0.0 if self.changes is None else with_width(self.changes, change.shape[1] - 1)
        return replace(self, changes=earlier + change)

    def summary(self, family: Family, formula: str) -> dict[str, Any]:
        """`settings`, and then what is known of how the fit went. `family` is the predictor's."""
        if not self.is_mixed:
            return dict(self.diagnostics)
        family = family if family.has_one_score else self.fits[0].family
        settings: dict[str, Any] = {"family": family.public_name}
        settings |= {} if family.has_usual_link else {"link": family.link.name}
        settings |= own_parameters(family, self.fits[0])
        settings |= {"shape": self.shape} if self.shape else {}
        if self.is_imported:
            return {"settings": settings}
        only = self.likelihood_fit
        return {
            "settings": settings,
            "formula": formula or None,
            "residual": str(term) if (term := self.fits[0].terms.residual) else None,
            "n_series": noise.n_series if (noise := self.fits[0].correlated) else None,
            "converged": all(fit.converged for fit in self.fits),
            "n_iter": max(fit.n_iter for fit in self.fits),
            "reml": self.fits[0].reml,
            "approximation": self.fits[0].approximation if formula else None,
            "log_likelihood": only and only.log_likelihood,
            "aic": only and only.aic,
            "bic": only and only.bic,
            "inference": self.fits[0].inference.title if formula else None,
        }
