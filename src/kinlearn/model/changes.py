"""The coefficients in which two models differ, matched by name, in the user's units."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from kinlearn.model.coefficients import INTERCEPT, plane_titles
from kinlearn.model.table_model import TableModel
from kinlearn.tables.matching import positions
from kinlearn.terms.coefficients import SHARED

SHARED_NAME = "(shared)"
_ROUNDING = 1e-12


def feature_names(model: TableModel) -> list[str]:
    """A trend's slope does not depend on the date that it is counted from."""
    return [name.partition(" (days since ")[0] for name in model.recipe.names()]


def _aligned(
    model: TableModel, grouping: int | None, keys: list[str], names: list[str]
) -> np.ndarray:
    """(1 + levels, planes, features + 1), led by the shared model, which any absent level gets."""
    predictor, places = model.predictor, np.full(len(keys) + 1, -1 if model.task else 0)
    planes = predictor.coefficients.planes(grouping) if grouping else predictor.planes.values
    if grouping is not None and model.task:
        places[1:] = positions(model.all_groupings[grouping].keys, keys)
    columns = {name: j for j, name in enumerate(names)}
    aligned = np.zeros((len(places), planes.shape[1], len(names) + 1))
    own = [*(columns[name] for name in feature_names(model)), -1]
    aligned[..., own] = model.recipe.coefficients(planes)[places]
    return aligned


def _groupings(before: TableModel, after: TableModel) -> Iterator[tuple[int | None, int | None]]:
    """Each grouping's position in both. The tasks are compared whatever their columns are called."""
    old, new = ([each.name for each in model.all_groupings] for model in (before, after))
    if len(old) == len(new) == 1:
        old = new
    for name in dict.fromkeys([*new, *old]):
        yield old.index(name) if name in old else None, new.index(name) if name in new else None


def changed_coefficients(before: TableModel, after: TableModel) -> pl.DataFrame:
    """A row for each, with the largest `effect` first, and its place in `after` in the `at_` columns.

    A level's `old` and `new` are its whole coefficient. Where `after` has shared effects of its own, a
    level is listed only if it moved apart from the shared one.
    """
    names = list(dict.fromkeys([*feature_names(after), *feature_names(before)]))
    spread, centre = np.zeros((2, len(names) + 1))
    for model in (before, after):
        own = [names.index(name) for name in feature_names(model)]
        spread[own], centre[own] = model.recipe.spread, np.abs(model.recipe.centre)
    spread[-1] = centre[-1] = 1.0
    counts_once = after.mixed or getattr(after._fitted, "has_shared_changes", False)
    shared_name = SHARED_NAME if before.task or after.task else None
    frames: list[pl.DataFrame] = []
    for pair in _groupings(before, after):
        levels: dict[str, str] = {}
        for model, place in zip((after, before), pair[::-1], strict=True):
            if place is not None and model.task:
                grouping = model.all_groupings[place]
                levels |= dict(zip(grouping.keys, grouping.names, strict=True))
        was, now = (
            _aligned(m, g, list(levels), names) for m, g in zip((before, after), pair, strict=True)
        )
        moved, noise = now - was, np.zeros(now.shape)
        if counts_once:
            moved[1:] -= moved[0]
            noise[1:] = np.abs(now[1:]) + np.abs(was[1:]) + np.abs(now[0])
        noise[..., -1] += (np.abs(now) + np.abs(was)) @ centre  # an intercept is a sum of these
        is_changed = np.abs(moved) > _ROUNDING * noise
        is_changed[0] &= not frames
        level, plane, feature = found = np.nonzero(is_changed)
        table = {
            "group": pl.Series([None, grouping.name if levels else None], dtype=pl.String).gather(
                np.sign(level)
            ),
            "task": pl.Series([shared_name, *levels.values()], dtype=pl.String).gather(level),
            "plane": pl.Series(plane_titles(after)).gather(plane),
            "feature": pl.Series([*names, INTERCEPT]).gather(feature),
            "old": was[found],
            "new": now[found],
            "effect": np.abs(moved[found]) * spread[feature],
            "is_intercept": feature == len(names),
            "at_grouping": np.where(level > 0, pair[1] or 0, SHARED),
            "at_level": np.maximum(level - 1, 0),
            "at_plane": plane,
            "at_feature": np.where(feature == len(names), after.recipe.width, feature),
        }
        frames.append(pl.DataFrame(table))
    return pl.concat(frames).sort("effect", descending=True, maintain_order=True)
