"""Format 2's models of a table, each as a `Predictor` of parts with its `Description`."""

from typing import Any

import numpy as np

from kinlearn.storage.migrations.format2_encodings import (
    add_curves,
    from_formula,
    keys_of,
    texts,
    without_error_cell,
)
from kinlearn.storage.migrations.saved import Saved

_SVMS = ("MultiTaskSVC", "MultiTaskNPSVC", "MultiTaskTwinSVC")


def _no_memory() -> Saved:
    return Saved("Memory", checksums=[], time=None, last_time=None, shocks=(), evidence=None)


def _description(name: str, **given: Any) -> Saved:
    found = Saved("Description", name=name, diagnostics={"settings": {}}, fits=(), shape=None)
    found.update(weight=1.0, tree_gain=None, changes=None, is_imported=False, is_sparse=False)
    found.update({"can_refresh": True, "in_time": ()} | given)
    return found


def _predictor(parts: list[Saved], family: Saved, variance: Saved | None, n_classes: int) -> Saved:
    family = Saved("Multinomial", link_name="logit") if n_classes > 2 else family
    found = Saved("Predictor", parts=tuple(parts), family=family, calibration=None, drift=None)
    found.update(variance=None if n_classes else variance, level_variances=None)
    found.update(shock_variance=0.0)
    return found


def _linear(
    shared: np.ndarray, by_grouping: list[dict[int, Any]], sizes: Any, is_paired: bool
) -> Saved:
    """`by_grouping` has the (levels, planes) deviations in each column that varies."""
    columns = [np.array(list(each), np.intp) for each in by_grouping]
    deviations = [
        np.stack(list(each.values()), axis=-1) if each else np.zeros((size, len(shared), 0))
        for each, size in zip(by_grouping, sizes, strict=True)
    ]
    coefficients = Saved("Coefficients", shared=shared, columns=columns, deviations=deviations)
    return Saved("Linear", coefficients=coefficients, is_paired=is_paired)


def _planes(values: np.ndarray, is_paired: bool, has_task: bool) -> Saved:
    """A `Linear` part from planes. With no task, the single level's plane becomes the shared one."""
    shared = values[-1] if has_task else values[0]
    apart, width = values[:-1] - shared, values.shape[2] - 1
    varying = {
        j if j < width else -1: apart[..., j] for j in range(width + 1) if apart[..., j].any()
    }
    return _linear(shared, [varying], [len(apart)], is_paired)


def _kernel(svm: Saved) -> Saved:
    is_paired, kernel = svm.name != "MultiTaskSVC", svm["kernel_"]
    if svm["feature_map_"] is not None:
        planes = Saved("Planes", values=svm["planes_"], paired=is_paired)
        mapped = Saved("MappedPlanes", feature_map=svm["feature_map_"], planes=planes)
        return Saved("KernelPart", planes=mapped)
    sharing = svm["sharing_"].ravel()
    dual = Saved(
        "DualPlanes",
        kernel=tuple(kernel[name] for name in ("name", "gamma", "degree", "coef0")),
        vectors=svm["support_vectors_"],
        tasks=svm["support_tasks_"],
        multipliers=svm["dual_coef_"].reshape(len(sharing), len(svm["support_"])).T,
        sharing=sharing,
        paired=is_paired,
    )
    return Saved("KernelPart", planes=dual)


def _describe_estimator(old: Saved) -> Saved:
    if old.name == "RefreshedModel":
        return _description(old.name)
    if "Ridge" in old.name:
        settings = {name: old[name] for name in ("loss", "sharing") if name in old}
        return _description(old.name, diagnostics={"settings": settings})
    solve = {"solver": old["solver_"], "dual_gap": old["dual_gap_"]}
    if old.name not in _SVMS:
        settings = {"alpha": old["alpha_"], "task_alpha": old["task_alpha_"]}
        return _description(old.name, diagnostics={"settings": settings} | solve, is_sparse=True)
    shown = [
        "kernel",
        "C",
        "sharing",
        "epsilon",
        *["gamma"] * (old["kernel"] != "linear"),
        "n_features",
    ]
    settings = {name: old[name] for name in shown if old.get(name) is not None}
    solve["n_support_vectors"] = len(old["support_"])
    return _description(old.name, diagnostics={"settings": settings} | solve, can_refresh=False)


def _from_planes(old: Saved, has_task: bool, n_classes: int, noise: float | None) -> Saved:
    """The predictor of a multi-task estimator or a refreshed model. `noise` is its validation RMSE."""
    planes, variance = old["planes_"], old.get("variance_")
    if old.get("kernel", "linear") != "linear":
        part = _kernel(old)
    else:
        part = _planes(planes, old.name in _SVMS[1:], has_task)
    if old.name == "MultiTaskRidge":
        name = "UnevenVariance" if "noise_ratios" in old["posterior_"] else "PosteriorVariance"
        variance = Saved(name, noise=old["noise_variance_"], **old["posterior_"])
    elif variance is None and noise is not None:
        apart = planes[:-1, 0] - planes[-1, 0]
        variance = Saved(
            "ValidatedVariance", noise=noise**2, covariance=apart.T @ apart / len(apart)
        )
    name, link = ("Binomial", "logit") if n_classes else ("Gaussian", "identity")
    return _predictor([part], Saved(name, link_name=link), variance, n_classes)


def _from_mixed(
    old: Saved, encoding: Saved, sizes: list[int], n_classes: int
) -> tuple[Saved, Saved]:
    """score = weight × the fits' scores + bias + the trees' scores + those of what was added."""
    fits, curves, trees, added = (old[name] for name in ("fits", "curves", "trees", "added"))
    n_fitted, n_before = len(fits[0]["effects"]["coef"]) - 1, len(encoding["features"])
    for line in add_curves(encoding, curves) if curves else ():
        for fit in fits:
            basis, fit["effects"]["coef"][line] = fit["variance"]["basis"], 0.0
            basis["mixing"] = basis["mixing"] * (basis["columns"] != line)
    n_ramps = len(encoding["features"]) - n_before
    shared = np.zeros((len(fits), max(len(encoding["features"]), 1) + 1))
    by_grouping: list[dict[int, Any]] = [{} for _ in sizes]

    def add(grouping: int, column: int, plane: Any, values: np.ndarray) -> None:
        own = by_grouping[grouping].setdefault(column, np.zeros((sizes[grouping], len(fits))))
        own[: len(values), plane] += values

    for plane, fit in enumerate(fits):
        shared[plane, [*range(n_fitted), -1]] = old["weight"] * fit["effects"]["coef"]
        for group in fit["effects"]["groups"]:
            for column, values in zip(group["columns"].tolist(), group["values"].T, strict=True):
                add(group["grouping"], column, plane, old["weight"] * values)
    shared[:, -1] += old["bias"]
    variance, changes = fits[0]["variance"], None
    parts, shape = [], curves and ("smooth" if n_ramps else "linear")
    if trees:
        parts = [
            Saved(
                "Trees", columns=trees["columns"], forests=trees["forests"], n_equations=len(fits)
            )
        ]
        variance, shape = (
            Saved("ScaledVariance", first=variance, share=trees["noise_ratio"]),
            "trees",
        )
    if added:  # its features lacked the ramps, which now come before those of any refresh
        places = np.arange(added["shared"].shape[1] - 1)
        places = np.append(places + n_ramps * (places >= n_fitted - n_ramps), -1)
        changes = np.zeros(shared.shape)
        changes[:, places] = added["shared"]
        shared += changes
        for g, (columns, values) in enumerate(
            zip(added["columns"], added["deviations"], strict=True)
        ):
            for k, column in enumerate(places[columns].tolist()):
                add(g, column, slice(None), values[..., k])
        n_levels, noise = fits[0]["terms"]["n_levels"] or (1,), np.full(sizes[0], np.nan)
        variance = Saved(
            "RefreshedVariance", first=variance, n_levels=n_levels, n_features=n_fitted, noise=noise
        )
    parts.insert(0, _linear(shared, by_grouping, sizes, False))
    predictor = _predictor(parts, (trees or fits[0])["family"], variance, n_classes)
    description = _description("MixedModel", fits=tuple(fits), shape=shape)
    if old["is_imported"]:
        description["is_imported"] = True
    else:
        description.update(weight=old["weight"], tree_gain=trees and trees["gain"], changes=changes)
    return predictor, description


def _grouping(columns: tuple[str, ...], keys: list[str], names: list[str], rows: Any) -> Saved:
    return Saved(
        "TableGrouping", columns=columns, keys=keys, names=names, rows=rows, is_automatic=False
    )


def table_model(model: Saved) -> None:
    """Format 2 did not validate intervals on later rows, and gave a row with no weight one of 1."""
    old, encoding = model.pop("estimator"), model.pop("recipe")
    task, keys, names, rows = map(model.pop, ("task", "task_keys", "tasks", "task_rows"))
    tasks = _grouping((task,) if task else (), without_error_cell(keys), names, rows)
    groupings, n_classes = model["groupings"] or [tasks], len(model["classes"] or ())
    noise, response = (
        model.pop("noise"),
        Saved("FormulaVariable", column=model.pop("target"), functions=()),
    )
    if old.name == "MixedModel":
        sizes = [len(each["keys"]) for each in groupings]
        predictor, description = _from_mixed(old, encoding, sizes, n_classes)
    else:
        predictor, description = (
            _from_planes(old, bool(task), n_classes, noise),
            _describe_estimator(old),
        )
    predictor["calibration"] = model.pop("calibration")
    model.update(encoding=encoding, groupings=groupings, n_rows=int(rows.sum()))
    model.update(response=encoding.pop("response", None) or response)
    model.update(predictor=predictor, description=description, usual_weight=1.0, time=None)
    model.update(
        spellings={},
        distributions={},
        timetable=None,
        threshold=None,
        memory=_no_memory(),
        reference_values={},
    )
    model["held_estimator"] = None if old.name in ("MixedModel", "RefreshedModel") else old


def boosting_estimator(estimator: Saved) -> None:
    """Format 2 kept a weight column that new rows lack, and stored labels as positions."""
    estimator["keep_case"], estimator["model_"]["weight"] = False, None
    estimator.update(bands=None, increasing=None, decreasing=None)
    if "classes_" in estimator:
        estimator["model_"]["classes"] = texts(estimator["classes_"])


def _combinations(old: Saved) -> Saved:
    """An estimator's grouping. It did not record each level's number of rows."""
    keys, names = keys_of(old["levels"][0], True), texts(old["levels"][0])
    for pairs, values in zip(old["keys"], old["levels"][1:], strict=True):
        inner_keys, inner_names = keys_of(values, True), texts(values)
        places = [divmod(pair, 2**32) for pair in pairs.tolist()]
        keys = [f"{keys[a]}\0{inner_keys[b]}" for a, b in places]
        names = [f"{names[a]}:{inner_names[b]}" for a, b in places]
    return _grouping(old["columns"], keys, names, np.zeros(len(keys), int))


def _spellings(levels: np.ndarray) -> tuple[list[str], list[str]]:
    """Keys and labels. If "NA" and "null" were two levels, they stay two, and neither is a gap."""
    keys = keys_of(levels, is_id=keys_of(levels, False).count("") > 1)
    labels = levels.tolist() if levels.dtype.kind == "U" else texts(levels)
    found = {
        key: label for key, label in zip(keys, labels, strict=True) if key or keys.count("") == 1
    }
    return list(found), list(found.values())


def formula_estimator(estimator: Saved) -> None:
    """Format 2's estimator had an encoding and levels of its own, which told letter case apart."""
    old, fit = estimator.pop("encoding_"), estimator.pop("result_")
    variables = [factor["variable"] for feature in old["features"] for factor in feature]
    known = {(each["column"], each["functions"]): levels for each, levels in old["levels"].items()}
    numbers = {v["column"] for v in variables if (v["column"], v["functions"]) not in known}
    numbers |= {column for (column, _), levels in known.items() if levels.dtype.kind == "f"}
    kinds = {v["column"]: "number" if v["column"] in numbers else "category" for v in variables}
    spellings = {column: _spellings(levels) for (column, _), levels in known.items()}
    ones = np.ones(len(old["features"]))
    encoding = from_formula(
        old, kinds, spellings, {"centre": 0 * ones, "scale": ones, "spread": ones}
    )
    everyone = _grouping((), ["all"], ["all"], np.array([fit["n_rows"]]))
    groupings = list(map(_combinations, old["groupings"])) or [everyone]
    classes = texts(estimator["classes_"]) if "classes_" in estimator else None
    mixed = Saved("", fits=[fit], curves=None, trees=None, added=None, is_imported=False)
    mixed.update(weight=1.0, bias=0.0)
    sizes = [len(each["keys"]) for each in groupings]
    predictor, description = _from_mixed(mixed, encoding, sizes, len(classes or ()))
    predictor["calibration"] = classes and Saved("Calibration", slope=1.0, bias=np.zeros(2))
    model = Saved("TableModel", classes=classes, keep_case=True, encoding=encoding, notes=[])
    model.update(
        response=encoding.pop("response") or Saved("FormulaVariable", column="y", functions=())
    )
    model.update(schema=Saved("Schema", columns={}), groupings=groupings, n_rows=fit["n_rows"])
    model.update(predictor=predictor, description=description, offsets=list(old["offsets"]))
    model.update(weight=None, ranges={}, usual_weight=1.0, time=None, held_estimator=None)
    model.update(
        spellings={},
        distributions={},
        timetable=None,
        threshold=None,
        memory=_no_memory(),
        reference_values={},
    )
    estimator.update(model_=model, keep_case=True, link="logit" if classes else None, base=None)
    estimator.update(bands=None, increasing=None, decreasing=None)
    own = "positive family order" if classes else "residual zero_inflation dispersion"
    estimator.update(dict.fromkeys(own.split()), inference="auto", quadrature=1)
