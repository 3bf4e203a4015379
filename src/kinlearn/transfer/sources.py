"""Other libraries' fitted linear models, read by their attributes, with their links."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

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
    """Another library's linear fit. `coef` is an array or a dict; `settings` has `power` or `size`.

    Of two `classes`, the second is the modelled one. `offsets` are the values of the fit's own, and
    `rows` the data frame that it was fitted on, if it kept that.

    `predict` is the fit's own, with no offset. It takes a pandas frame if it `reads_columns`, and
    otherwise a column for each coefficient. It gives means or probabilities, unless it `gives_scores`.
    """

    coef: Any
    intercept: Any = None
    family: str | None = None
    link: str | None = None
    settings: Mapping[str, float] = {}
    classes: list[Any] | None = None
    has_intercept: bool = True
    offsets: tuple[np.ndarray, ...] = ()
    rows: Any = None
    predict: Callable[[Any], Any] | None = None
    reads_columns: bool = False
    gives_scores: bool = False

    def checked_family(self, given: str | None, link: str | None = None) -> str:
        """The family `given`, or else the source's. Raise if its `link` is not the source's."""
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


def _is_classifier(model: Any) -> bool:
    from sklearn.base import is_classifier  # loaded late, as a table of coefficients does without

    return is_classifier(model)


def _by_power(power: float) -> tuple[str | None, dict[str, float]]:
    if 1 < power < 2:
        return "tweedie", {"power": float(power)}
    return {0: "gaussian", 1: "poisson", 2: "gamma"}.get(power), {}  # type: ignore[call-overload]


def _family(distribution: Any) -> tuple[str | None, dict[str, float]]:
    """The family's name and settings, from a distribution object of glum or statsmodels."""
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
    offsets = (getattr(model, name, None) for name in ("exposure", "offset"))  # the first is a log
    rows: Any = getattr(model.data, "frame", None)
    has_formula = hasattr(model, "formula")
    if hasattr(rows, "loc") and len(rows) > len(model.exog) and rows.index.is_unique:
        rows = rows.loc[model.data.row_labels]  # without those that had gaps

    def predict(X: np.ndarray) -> Any:
        exog = np.ones((len(X), width))
        exog[:, ~is_constant] = X
        return result.predict(exog)

    return Source(
        coef, intercept, family, link, settings, _modelled(model), bool(is_constant.any()),
        offsets=tuple(np.asarray(each) for each in offsets if each is not None),
        rows=rows if hasattr(rows, "loc") else None,
        predict=result.predict if has_formula else predict,
        reads_columns=has_formula,
    )  # fmt: skip


def _modelled(model: Any) -> list[Any] | None:
    """The two labels, with the modelled one second.

    A statsmodels formula turns labels into the columns y[a] and y[b], and models the first.
    """
    names = model.endog_names
    if isinstance(names, str) or len(names) != 2:
        return None
    (head, _, first), (other, _, second) = (name.removesuffix("]").partition("[") for name in names)
    if head != other:  # they are counts of successes and failures
        return None
    column = head[2:-1] if head.startswith("C(") else head
    cells = getattr(model.data, "frame", {}).get(column, [True, False])
    labels = {str(label): label for label in np.asarray(cells).tolist()}
    return [labels.get(second, second), labels.get(first, first)]


def _scaling(step: Any) -> tuple[Any, Any]:
    """The centre that a scaler subtracts, and the scale that it then divides by."""
    from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler

    if type(step) is StandardScaler:
        return step.mean_ if step.with_mean else 0.0, step.scale_ if step.with_std else 1.0
    if type(step) is RobustScaler:
        centre = step.center_ if step.with_centering else 0.0
        return centre, step.scale_ if step.with_scaling else 1.0
    if type(step) is MinMaxScaler and not step.clip:
        return -step.min_ / step.scale_, 1 / step.scale_
    if type(step) is MaxAbsScaler and not getattr(step, "clip", False):
        return 0.0, step.scale_
    raise ValueError(
        f"A pipeline can be a source only if it is of scalers that do not clip and a linear model, "
        f"and this one has a {type(step).__name__}."
    )


def _pipeline(pipeline: Any) -> Source:
    """A pipeline's linear model, in the units of the columns before they are scaled."""
    *steps, last = (step for _, step in pipeline.steps if step not in (None, "passthrough"))
    source = read_source(last)
    coef = np.array([*source.coef.values()]).T if isinstance(source.coef, dict) else source.coef
    intercept = np.array(source.intercept)
    for centre, scale in map(_scaling, reversed(steps)):
        coef = coef / scale
        intercept = intercept - (coef * centre).sum(axis=-1)
    names = getattr([*steps, last][0], "feature_names_in_", None)
    return source._replace(
        coef=coef if names is None else dict(zip(names, coef.T.tolist(), strict=True)),
        intercept=intercept.tolist(),
        has_intercept=source.has_intercept or bool(intercept.any()),
        **_predictions(pipeline, names),
    )


def _predictions(model: Any, names: Any) -> dict[str, Any]:
    """The fields of a `Source` that say how a fit in scikit-learn's style predicts."""
    method = "predict_proba" if hasattr(model, "predict_proba") else "decision_function"
    method = method if _is_classifier(model) else "predict"

    def predict(X: np.ndarray) -> Any:
        return getattr(model, method)(
            X if names is None else pl.DataFrame(X, list(names), orient="row")
        )

    return {
        "predict": predict,
        "gives_scores": method == "decision_function",
        "reads_columns": False,
    }


def _glum(model: Any, source: Source) -> Source:
    """Adapt a glum fit that encodes its own categories, and gives a gap either a level or none."""
    levels = getattr(model, "categorical_levels_", None) or {}
    if not (levels or model.formula):
        return source
    coef = {
        n.replace(f"[{model.cat_missing_name}]", "[(MISSING)]"): v for n, v in source.coef.items()
    }
    if model.cat_missing_method == "zero":
        coef |= {f"{name}[(MISSING)]": 0.0 for name in levels}
    predict = partial(_glum_predictions, model, levels)
    return source._replace(coef=coef, predict=predict, reads_columns=True)


def _glum_predictions(model: Any, levels: Mapping[str, Any], frame: Any) -> Any:
    frame = (frame if model.formula else frame[list(dict.fromkeys(model.term_names_))]).copy()
    for name in levels.keys() & set(frame.columns):
        if (column := frame[name]).dtype != "category":  # as when it was read from a file
            by_text = {str(level).lower(): level for level in levels[name]}
            column = column.map(lambda cell, known=by_text: known.get(str(cell).lower(), cell))
            frame[name] = column.astype("category")
    return model.predict(frame)


def read_source(model: Any) -> Source:
    """A fit of scikit-learn's, glum's, statsmodels' or kinlearn's, or coefficients by name."""
    if isinstance(model, Mapping) or (hasattr(model, "to_dict") and getattr(model, "ndim", 0) == 1):
        return Source(dict(model))
    if hasattr(model, "params") and hasattr(model, "model"):
        return _statsmodels(model)
    from sklearn.pipeline import Pipeline

    model = getattr(model, "best_estimator_", model)
    if isinstance(model, Pipeline):
        return _pipeline(model)
    if not hasattr(model, "coef_") or hasattr(model, "tasks_"):
        raise ValueError(
            f"from_model needs one fitted linear model with coef_; this {type(model).__name__} "
            "is unfitted, not linear, or a model of several tasks."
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
    elif _is_classifier(model):
        family, link = "binomial", "logit"
    elif type(model).__module__.startswith("kinlearn"):
        family, settings = model.family, {"power": model.power, "size": model.size}
        link = number_family(family).link.name
    intercept = getattr(model, "intercept_", 0.0)
    if hasattr(
        model, "x_weights_"
    ):  # partial least squares, whose intercept is for centred columns
        intercept = _predictions(model, names)["predict"](np.zeros((1, coef.shape[-1])))
    source = Source(
        coef if names is None else dict(zip(names, coef.T.tolist(), strict=True)),
        np.squeeze(intercept).tolist(),
        family,
        link,
        settings,
        model.classes_.tolist() if _is_classifier(model) else None,
        getattr(model, "fit_intercept", True),
        **_predictions(model, names),
    )
    return _glum(model, source) if hasattr(model, "link_instance") else source


def source_parameters(kind: Any, model: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters of an estimator of this `kind` that make `model` its source."""
    source, wants_labels = read_source(model), _is_classifier(kind())
    found = {"source_coef": source.coef}
    if source.link is None:
        return found
    if (source.link != "logit") if wants_labels else (source.classes is not None):
        raise ValueError(f"A {type(model).__name__} cannot be the source of a {kind.__name__}.")
    found |= {"source_intercept": source.intercept, "fit_intercept": source.has_intercept}
    if wants_labels:
        return found | {"classes": source.classes}
    return found | {"family": source.checked_family(given.get("family")), **source.settings}
