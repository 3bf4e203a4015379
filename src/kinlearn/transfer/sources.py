"""Other libraries' fitted linear models, read by their attributes, with their links."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier

from kinlearn._base.validation import dense
from kinlearn.families.table import number_family

_STATSMODELS = {
    "OLS": ("gaussian", "identity"),
    "WLS": ("gaussian", "identity"),
    "GLS": ("gaussian", "identity"),
    "RLM": ("gaussian", "identity"),
    "Logit": ("binomial", "logit"),
    "Probit": ("binomial", "probit"),
    "Poisson": ("poisson", "log"),
    "NegativeBinomial": ("negative-binomial", "log"),
}


class Source(NamedTuple):
    """`coef` is an array, or a dict by name. `settings` has the family's `power` or `size`."""

    coef: Any
    intercept: Any = None
    family: str | None = None
    link: str | None = None
    settings: Mapping[str, float] = {}
    classes: list[Any] | None = None
    has_intercept: bool = True

    def checked_family(self, given: str | None, link: str | None = None) -> str:
        """The one `given`, or else the source's. With this `link`, it must have the source's."""
        family = given or self.family or ""
        if self.link is None or (
            family and number_family(family, link=link).link.name == self.link
        ):
            return family or "gaussian"
        names = {"identity": "gaussian", "logit": "binomial", "log": "poisson, gamma or tweedie"}
        if self.link not in names:
            raise ValueError(
                f"The source has a {self.link} link; only identity, log and logit work."
            )
        raise ValueError(
            f"The source has a {self.link} link, so the family must be given as {names[self.link]}."
        )


def _by_power(power: float) -> tuple[str | None, dict[str, float]]:
    if 1 < power < 2:
        return "tweedie", {"power": float(power)}
    return {0: "gaussian", 1: "poisson", 2: "gamma"}.get(power), {}  # type: ignore[call-overload]


def _family(distribution: Any) -> tuple[str | None, dict[str, float]]:
    """Of glum's and statsmodels' objects for them."""
    name = type(distribution).__name__.removesuffix("Distribution")
    if name == "Tweedie":
        return _by_power(getattr(distribution, "var_power", getattr(distribution, "power", 0)))
    if name == "NegativeBinomial":
        excess = getattr(distribution, "alpha", None) or distribution.theta
        return "negative-binomial", {"size": 1 / excess}
    known = {"Normal": "gaussian", "Gaussian": "gaussian", "Binomial": "binomial"}
    return known.get(name, name.lower() if name in ("Poisson", "Gamma") else None), {}


def _link(link: Any) -> str:
    name = type(link).__name__.removesuffix("Link").lower()
    return {0: "log", 1: "identity"}.get(link.power, name) if name == "power" else name


def _statsmodels(result: Any) -> Source:
    model, kind = result.model, type(result.model).__name__
    settings: dict[str, float] = {}
    if kind in ("GLM", "GEE"):
        (family, settings), link = _family(model.family), _link(model.family.link)
    elif kind in _STATSMODELS:
        family, link = _STATSMODELS[kind]
    else:
        raise ValueError(
            f"statsmodels' {kind} cannot be a source: pass a table of its coefficients."
        )
    values, width = np.asarray(result.params, float), model.exog.shape[1]
    settings = {"size": 1 / values[-1]} if len(values) > width else settings
    is_constant = (model.exog == 1).all(axis=0)
    coef: Any = values[:width][~is_constant]
    if hasattr(result.params, "index"):
        coef = dict(zip(result.params.index[:width][~is_constant], coef.tolist(), strict=True))
    intercept = float(values[:width][is_constant].sum())
    return Source(coef, intercept, family, link, settings, None, bool(is_constant.any()))


def read_source(model: Any) -> Source:
    """A fit of scikit-learn's, glum's, statsmodels' or kinlearn's, or coefficients by name."""
    if isinstance(model, Mapping) or (hasattr(model, "to_dict") and getattr(model, "ndim", 0) == 1):
        return Source(dict(model))
    if hasattr(model, "params") and hasattr(model, "model"):
        return _statsmodels(model)
    model = getattr(model, "best_estimator_", model)
    if not hasattr(model, "coef_") or hasattr(model, "tasks_"):
        raise ValueError(
            f"from_model needs one fitted linear model with coef_; this {type(model).__name__} "
            "is unfitted, not linear, a pipeline or a model of several tasks."
        )
    if hasattr(model, "decision_function_shape") and len(model.classes_) > 2:
        raise ValueError("The source has coefficients per pair of classes, not per class.")
    coef: Any = np.array(dense(model.coef_), dtype=np.float64)
    coef = coef[0] if coef.ndim == 2 and len(coef) == 1 else coef
    names, kinds = (
        getattr(model, "feature_names_in_", None),
        {c.__name__ for c in type(model).mro()},
    )
    family, link = "gaussian", "identity"
    settings: dict[str, float] = {}
    if hasattr(model, "link_instance"):  # glum, which numbers the columns of an array
        (family, settings), link = _family(model.family_instance), _link(model.link_instance)  # type: ignore[assignment]
        names = None if str(model.feature_names_[0]).startswith("_col_") else model.feature_names_
    elif kinds & {"PoissonRegressor", "GammaRegressor", "TweedieRegressor"}:
        power = getattr(model, "power", 1 if "PoissonRegressor" in kinds else 2)
        (family, settings), link = _by_power(power), getattr(model, "link", "log")  # type: ignore[assignment]
        link = ("log" if power > 0 else "identity") if link == "auto" else link
    elif is_classifier(model):
        family, link = "binomial", "logit"
    elif type(model).__module__.startswith("kinlearn"):
        family, settings = model.family, {"power": model.power, "size": model.size}
        link = number_family(family).link.name
    return Source(
        coef if names is None else dict(zip(names, coef.T.tolist(), strict=True)),
        np.squeeze(getattr(model, "intercept_", 0.0)).tolist(),
        family,
        link,
        settings,
        model.classes_.tolist() if is_classifier(model) else None,
        getattr(model, "fit_intercept", True),
    )


def source_parameters(kind: Any, model: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters of an estimator of this `kind` that make `model` its source."""
    source, wants_labels = read_source(model), is_classifier(kind())
    found = {"source_coef": source.coef}
    if source.link is None:
        return found
    if (source.link != "logit") if wants_labels else (source.classes is not None):
        raise ValueError(f"A {type(model).__name__} cannot be the source of a {kind.__name__}.")
    found |= {"source_intercept": source.intercept, "fit_intercept": source.has_intercept}
    if wants_labels:
        return found | {"classes": source.classes}
    return found | {"family": source.checked_family(given.get("family")), **source.settings}
