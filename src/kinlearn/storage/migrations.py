"""Bringing an older model file's JSON up to today's format, one version at a time.

A migration edits the JSON of one saved object, `{"class": ..., "state": ...}`, in place. It must use
nothing but that JSON, so that it keeps working however the classes change later.
"""

from collections.abc import Callable, Iterator
from typing import Any

Saved = dict[str, Any]


def _add_variance(refreshed: Saved) -> None:
    """With none of its own, all its intervals come from the table model's `noise`, as in format 1."""
    refreshed["state"] |= {"variance_": None, "has_shared_changes": False}


def _add_task_rho(twin: Saved) -> None:
    twin["state"]["task_rho"] = None


def _add_family(lasso: Saved) -> None:
    lasso["state"] |= {"family": "gaussian", "power": 1.5, "size": 1.0}


def _schema(columns: dict[str, tuple[str, str | None]]) -> Saved:
    """Format 1 read times in UTC, and years of two digits as 1970 to 2069."""
    details = {"currency": None, "zone": "UTC", "last_year": 2069}
    pairs = [
        [name, {"class": "ColumnType", "state": {"kind": kind, "convention": convention} | details}]
        for name, (kind, convention) in columns.items()
    ]
    return {"class": "Schema", "state": {"columns": {"dict": pairs}}}


def _add_schema(model: Saved) -> None:
    """Format 1 did not record how the columns were written, so each new file has to show it."""
    parts = (each["state"] for each in _objects(model) if "part" in each["state"])
    kinds = {part["column"]: part["part"] for part in parts}
    model["state"]["schema"] = _schema(
        {n: (kind if kind in ("number", "category") else "date", None) for n, kind in kinds.items()}
    )


def _add_roles(model: Saved) -> None:
    _add_schema(model)
    model["state"] |= {"groupings": [], "offsets": [], "weight": None, "ranges": {"dict": []}}


def _move_conventions(recipe: Saved) -> None:
    """A stream's one decimal mark and date order become each column's own."""
    state = recipe["state"]
    by_kind = {"number": state.pop("decimal"), "date": state.pop("date_order")}
    state["schema"] = _schema({n: (kind, by_kind.get(kind)) for n, kind in state["kinds"]["dict"]})


def _restate_stream(stream: Saved) -> None:
    """The rows that it has learned were not counted, so it has no baseline to compare with."""
    state = stream["state"]
    state |= {"majority": None, "states": state.pop("learners")}
    for _, learner in state["states"]["dict"]:
        learner["class"] = "LabelLearner"


def _add_checksum(fit: Saved) -> None:
    """Without one, a likelihood ratio can check only the number of rows."""
    fit["state"]["checksum"] = None


def _add_withheld(svm: Saved) -> None:
    """Format 2 kept every support vector."""
    svm["state"]["n_withheld_"] = 0


def _add_time(model: Saved) -> None:
    """Format 2 did not validate intervals on later rows, and gave a row with no weight one of 1."""
    model["state"] |= {"usual_weight": 1.0, "time": None, "drift": None}


def _drop_weight(boosting: Saved) -> None:
    """Its weights were given to `fit`, and are no column of the rows to predict."""
    boosting["state"]["model_"]["state"]["weight"] = None


def _add_column_details(column: Saved) -> None:
    column["state"] |= {"missing": {"tuple": []}, "in_seconds": None}


def _add_limits(number: Saved) -> None:
    number["state"]["limits"] = None


def _set(**fields: Any) -> Callable[[Saved], None]:
    return lambda saved: saved["state"].update(fields)


# MIGRATIONS[version][class name] turns an object of that version into one of the next.
MIGRATIONS: dict[int, dict[str, Callable[[Saved], None]]] = {
    1: {
        "RefreshedModel": _add_variance,
        "TableModel": _add_roles,
        "MultiTaskTwinSVC": _add_task_rho,
        "TransferLasso": _add_family,
        "TransferLassoCV": _add_family,
        "EmbeddingModel": _add_schema,
        "RelationModel": _add_schema,
        "StreamModel": _restate_stream,
        "StreamRecipe": _move_conventions,
    },
    2: {
        "TableModel": _add_time,
        "MixedBoostingRegressor": _drop_weight,
        "MixedBoostingClassifier": _drop_weight,
        "ColumnType": _add_column_details,
        "NumberEncoding": _add_limits,
        "MixedFit": _add_checksum,
        # In format 2, each family had only its usual link.
        "Gaussian": _set(link_name="identity"),
        **dict.fromkeys(("Binomial", "Proportion"), _set(link_name="logit")),
        **dict.fromkeys(("Poisson", "NegativeBinomial", "Gamma", "Tweedie"), _set(link_name="log")),
        "MixedRegressor": _set(link=None),
        "MixedClassifier": _set(link="logit"),
        "MultiTaskSVC": _add_withheld,
        "MultiTaskNPSVC": _add_withheld,
        "MultiTaskTwinSVC": _add_withheld,
    },
}
FORMAT_VERSION = max(MIGRATIONS) + 1


def migrate(model: Saved, version: int) -> None:
    """Upgrade `model`, and every object inside it, from format `version`."""
    for step in range(version, FORMAT_VERSION):
        for saved in list(_objects(model)):
            if migration := MIGRATIONS[step].get(saved["class"]):
                migration(saved)


def _objects(value: Any) -> Iterator[Saved]:
    """Every saved object in `value`, each before those that it holds."""
    if isinstance(value, dict):
        if "class" in value:
            yield value
        value = [*value.get("state", value).values(), *value.get("handover", ())]
    if isinstance(value, list):
        for item in value:
            if isinstance(item, dict | list):
                yield from _objects(item)
