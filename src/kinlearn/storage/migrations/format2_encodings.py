"""Format 2's recipes, formula encodings and curves, each as an `Encoding`."""

from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from kinlearn.storage.migrations.saved import Saved
from kinlearn.tables.text import BLANKS, as_text, read_levels, spelling

_GAP = _INTERCEPT = -1


def texts(values: np.ndarray) -> list[str]:
    """Levels or labels, as a table's column of them is spelled."""
    return list(map(spelling, as_text(pl.Series(values.tolist()))))


def keys_of(values: np.ndarray, is_id: bool) -> list[str]:
    """The levels' keys. Today's reader makes them, since they must match a new table's cells."""
    levels = read_levels(pl.Series(texts(values)), keep_case=True, is_id=is_id)
    return [levels.keys[code] for code in levels.codes]


def without_error_cell(keys: list[str]) -> list[str]:
    """Format 1 took a spreadsheet's error cell for a level. It is now read as a gap."""
    blanks = [key for key in keys if key.lower() in BLANKS]
    return ["" if [key] == blanks else key for key in keys]


def _factor(key: tuple[str, str], level: int | None = None, steps: Any = ()) -> Saved:
    return Saved("Factor", column=key[0], part=key[1], level=level, steps=tuple(steps), label="")


def _number(key: tuple[str, str], gaps: str, fill: float = 0.0, origin: float = 0.0) -> Saved:
    column, part = key
    return Saved(
        "NumberInput", column=column, part=part, gaps=gaps, fill=fill, origin=origin, limits=None
    )


def _category(
    key: tuple[str, str], keys: list[str], levels: list[int], labels: list[str], **policy: Any
) -> Saved:
    own = Saved(
        "CategoryInput", column=key[0], part=key[1], keys=keys, levels=levels, labels=labels
    )
    own.update(n_fitted=len(labels), base=None, unknown="none", rare=None, is_required=False)
    own.update(policy)
    return own


def _encoding(inputs: Any, features: Any, arrays: Any, **parts: Any) -> Saved:
    encoding = Saved("Encoding", inputs=tuple(inputs), features=tuple(features))
    encoding.update({name: arrays[name] for name in ("centre", "scale", "spread")})
    encoding.update(fixed=(_INTERCEPT,), shrunk={}, bars=(), formula="", is_automatic=False)
    encoding.update(in_time=(), directions={}, means=None, others={}, residual=None)
    encoding.update(parts)
    return encoding


def _listed_category(key: tuple[str, str], old: Saved) -> Saved:
    """Rare values were listed, and one that training never saw was an average level."""
    keys, labels, rare = old["keys"], old["labels"], old["rare"]
    levels = [*range(len(keys)), *[len(keys)] * len(rare)]
    real = [k for k, each in enumerate(keys) if each] or [0]
    base = min(real, key=labels.__getitem__) if key[1] == "category" else real[0]
    labels = labels + ["((rare))" if "(rare)" in labels else "(rare)"] * bool(rare)
    base = 0 if len(labels) == 2 else base  # of two levels, the first had no indicator
    keys = without_error_cell(keys + rare)
    return _category(key, keys, levels, labels, base=base, unknown="average")


def from_recipe(recipe: Saved) -> None:
    inputs: dict[tuple[str, str], Saved] = {}
    features: list[tuple[Saved]] = []
    blocks: dict[str, tuple[int, ...]] = {}
    for old in recipe["encodings"]:
        key, block = (old["column"], old["part"]), "features"
        levels: Any = [None, *[_GAP] * old.get("flags_missing", 0)]
        if old.name == "NumberEncoding":
            inputs[key] = _number(key, "filled", old["fill"], old["origin"])
        elif old.name == "CategoryEncoding":
            count = len(inputs.setdefault(key, _listed_category(key, old))["labels"])
            levels = range(count == 2, count)
        else:  # the levels that a refresh added
            own = inputs[key]
            levels = range(len(own["labels"]), len(own["labels"]) + len(old["keys"]))
            own.update(keys=own["keys"] + old["keys"], labels=own["labels"] + old["labels"])
            own["levels"] += levels
        if inputs[key].get("n_fitted", 0) > 2:
            block = key[0] if key[1] == "category" else " ".join(key)
        places = range(len(features), len(features) + len(levels))
        blocks[block] = (*blocks.get(block, ()), *places)
        features += [(_factor(key, level),) for level in levels]
    recipe.become(_encoding(inputs.values(), features, recipe, shrunk=blocks, is_automatic=True))


def add_curves(encoding: Saved, curves: Saved) -> list[int]:
    """Add format 2's curves to the encoding. Return the features that periodic curves replace.

    Format 2 fitted those as zeros, and had its limits and knots on the standardised features. The
    ramps follow the first fit's features.
    """
    features, width = list(encoding["features"]), len(curves["low"])

    def raw(column: int, values: Any) -> list[float]:
        return (np.array(values) * encoding["scale"][column] + encoding["centre"][column]).tolist()

    after = {j: [("after", *raw(j, ends))] for j, *ends in curves["later"]}
    keys = [(each["column"], each["part"]) for (each,) in features]
    ramps, centres, circular = [], [], []
    for curve in curves["curves"]:
        knots = raw(j := curve["column"], curve["knots"])
        steps = [[*after.get(j, ()), ("ramp", *ends)] for ends in pairwise(knots)]
        if curve["shown"] is not None:
            first, last = knots[:: len(knots) - 1] if curve["title"] else curve["shown"]
            pairs = pairwise(np.linspace(0, 1, len(knots)).tolist())
            steps = [[("phase", float(first), float(last - first)), ("bridge", *e)] for e in pairs]
            circular += [j] * (not curve["title"])
        ramps += [(_factor(keys[j], None, each),) for each in steps]
        centres += curve["centres"].tolist()
    for j, (factor,) in enumerate(features[:width]):
        if factor["level"] is None:
            ends = raw(j, [curves["low"][j], curves["high"][j]])
            factor["steps"] = (*after.get(j, ()), ("clip", *ends))
    at, count = min(width, len(features)), len(ramps)
    blocks = {
        name: tuple(k + count * (k >= at) for k in own if k not in circular)
        for name, own in encoding["shrunk"].items()
    } | {"the curves": tuple(range(at, at + count))}
    encoding["shrunk"] = {name: own for name, own in blocks.items() if own}
    encoding["features"] = (*features[:at], *ramps, *features[at:])
    for name, values in {
        "centre": centres,
        "scale": [1.0] * count,
        "spread": [0.0] * count,
    }.items():
        encoding[name] = np.insert(encoding[name], at, values)
    return circular


def from_formula_recipe(recipe: Saved) -> None:
    recipe.become(from_formula(recipe["encoding"], recipe["columns"], recipe["spellings"], recipe))


def from_formula(
    old: Saved, kinds: dict[str, str], spellings: dict[str, Any], arrays: Any
) -> Saved:
    """Convert a `FormulaEncoding`, which imported tables had too.

    `spellings` has each category's keys.
    """
    dates = [name for name, kind in kinds.items() if kind == "date"]
    parts = {f"{n} {part}": (n, part) for n in dates for part in ("weekday", "month", "hour")}
    parts |= {name: (name, "days" if kind == "date" else kind) for name, kind in kinds.items()}
    known = {(v["column"], v["functions"]): each for v, each in old["levels"].items()}
    factors = [factor for feature in old["features"] for factor in feature]
    flagged = {each["variable"]["column"] for each in factors if each["level"] == _GAP}
    inputs: dict[tuple[str, str], Saved] = {}

    def levelled(name: str, values: np.ndarray) -> Saved:
        is_text = parts[name][1] not in ("number", "days")
        key = parts[name] if is_text else (name, "value")
        if key not in inputs:
            labels = values.tolist() if values.dtype.kind == "U" else texts(values)
            keys, names = spellings[name] if is_text else (labels, labels)
            places = {label: level for level, label in enumerate(labels)}
            keys, levels = list(keys), [places[each] for each in names]
            if name in flagged:
                keys, levels, labels = [*keys, ""], [*levels, len(labels)], [*labels, "(missing)"]
            base = 0 if old["formula"] else None
            inputs[key] = _category(
                key, keys, levels, labels, base=base, is_required="" not in keys
            )
        return inputs[key]

    def converted(factor: Saved) -> Saved:
        name, functions = factor["variable"]["column"], factor["variable"]["functions"]
        level = factor["level"]
        if (name, functions) in known:
            own = levelled(name, known[name, functions])
            own["base"] = None if level == 0 else own["base"]
            return _factor((own["column"], own["part"]), level % len(own["labels"]))
        inputs.setdefault(
            key := parts[name], _number(key, "zeroed" if name in flagged else "required")
        )
        return _factor(key, level, [*((each, 0.0, 0.0) for each in functions), *factor["steps"]])

    features, terms = [tuple(map(converted, each)) for each in old["features"]], old["terms"]
    ordered = sorted(inputs.values(), key=lambda each: list(kinds).index(each["column"]))
    if old["formula"]:
        shrunk = dict(zip(terms["shrunk_names"], terms["shrunk"], strict=True))
        roles = {"fixed": terms["fixed"], "shrunk": shrunk, "bars": terms["groups"]}
        roles["response"] = old["response"]  # for the model that holds it to take
        return _encoding(ordered, features, arrays, formula=old["formula"], **roles)
    levels = tuple(k for k, each in enumerate(features) if any(map(_is_shrunk, each)))
    fixed = (_INTERCEPT, *sorted(set(range(len(features))).difference(levels)))
    return _encoding(
        ordered, features, arrays, fixed=fixed, shrunk={"levels": levels} if levels else {}
    )


def _is_shrunk(factor: Saved) -> bool:
    bends = any(name in ("ramp", "wrap", "wave") for name, *_ in factor["steps"])
    return bends or factor["level"] is not None
