"""The coefficients in which two models differ, matched by name, as they are reported."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from kinlearn.model.coefficients import equation_titles
from kinlearn.model.table_model import TableModel
from kinlearn.tables.matching import positions
from kinlearn.terms.coefficients import SHARED
from kinlearn.terms.encoding import Encoding
from kinlearn.terms.inputs import Key
from kinlearn.terms.reported import (
    ReportedTerms,
    bases_of,
    per_unit,
    unknown_effect,
    with_base_changes,
)

SHARED_NAME = "(shared)"
_ROUNDING = 1e-12


def _plain(name: str) -> str:
    """A term's name without a trend's start date, on which its slope does not depend."""
    return name.partition(" (days since ")[0]


def feature_names(model: TableModel) -> list[str]:
    """The names of the terms that are compared, which leave out the curves."""
    return list(map(_plain, ReportedTerms(model.encoding).names))


def _level_names(encoding: Encoding) -> dict[Key, list[str]]:
    """The levels' term names, for each category that has a base level and no interaction."""
    others = (each for each in encoding.features if each[1:] or each[0].steps)
    crossed = {key for each in others for factor in each for key in factor.keys}
    plain = (each for each in encoding.categories if each.base is not None)
    return {c.key: list(map(c.name, range(len(c.labels)))) for c in plain if c.key not in crossed}


class _Alignment(NamedTuple):
    """The `places` of both models' terms, and each category's `levels` and `bases` among them."""

    places: dict[str, int]
    levels: dict[Key, list[int]]
    bases: dict[Key, int]

    @classmethod
    def of(cls, before: TableModel, after: TableModel) -> "_Alignment":
        """Align the two models' terms. The base levels are the later model's."""
        names = [*feature_names(after), *feature_names(before)]
        levels: dict[Key, list[str]] = {}
        bases: dict[Key, str] = {}
        for encoding in (before.encoding, after.encoding):
            for key, own in _level_names(encoding).items():
                levels[key] = [*levels.get(key, ()), *own]
                bases[key] = own[encoding.indicators[key].category.base or 0]
                names += own
        places = {name: k for k, name in enumerate(dict.fromkeys(names))}
        found = {key: sorted({places[name] for name in own}) for key, own in levels.items()}
        return cls(places, found, {key: places[name] for key, name in bases.items()})

    def values(self, encoding: Encoding, equations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The aligned coefficients, (..., terms + 1); and the part that levels inherit as
        unknown ones."""
        reported, features = per_unit(encoding, equations), ReportedTerms(encoding).features
        values, inherited = np.zeros((2, *equations.shape[:-1], len(self.places) + 1))
        own = [self.places[_plain(encoding.names[k])] for k in features]
        values[..., [*own, -1]] = reported[..., [*features, -1]]
        for key, names in _level_names(encoding).items():
            indicators, levels = encoding.indicators[key], self.levels[key]
            known = [self.places[name] for name in names]
            absent, later = sorted(set(levels) - set(known)), known[indicators.category.n_fitted :]
            unknown = unknown_effect(indicators, reported)[..., None]
            values[..., absent] = inherited[..., absent + later] = unknown
            base = values[..., [self.bases[key]]]  # it is zero, unless the two models' bases differ
            values[..., levels] -= base
            values[..., -1:] += base
        return values, inherited


def _equations(model: TableModel, grouping: int | None, keys: list[str]) -> np.ndarray:
    """(1 + levels, equations, features + 1), led by the shared model, which any absent level gets."""
    places = np.full(len(keys) + 1, -1)
    if grouping is not None and model.groupings[grouping].columns:
        places[1:] = positions(model.groupings[grouping].keys, keys)
    return model.predictor.coefficients.equations(grouping or 0)[places]


def _groupings(before: TableModel, after: TableModel) -> Iterator[tuple[int | None, int | None]]:
    """Each grouping's position in both. The tasks are compared whatever their columns are called."""
    old, new = ([each.name for each in model.groupings] for model in (before, after))
    if len(old) == len(new) == 1:
        old = new
    for name in dict.fromkeys([*new, *old]):
        yield old.index(name) if name in old else None, new.index(name) if name in new else None


def changed_coefficients(before: TableModel, after: TableModel) -> pl.DataFrame:
    """A row for each changed coefficient, largest `effect` first. `at_` columns locate it in `after`.

    A level's `old` and `new` are its whole coefficient, and it is listed only if it moved apart from the
    shared one. A category's level that a refresh added is listed only if it moved apart from the
    unknown ones. A base level that has moved is listed as such, and not as a change in all the others.
    """
    alignment = _Alignment.of(before, after)
    names = [*alignment.places, after.encoding.intercept_name]
    spread, centre = np.zeros((2, len(names)))
    features = np.full(len(names), after.encoding.width)
    for encoding in (before.encoding, after.encoding):
        own = ReportedTerms(encoding).features
        places = [alignment.places[_plain(encoding.names[k])] for k in own]
        spread[places], centre[places] = encoding.spread[own], np.abs(encoding.centre[own])
    features[places], spread[-1], centre[-1] = own, 1.0, 1.0
    bases = bases_of(after.encoding)
    categories = [
        np.array([alignment.places[_plain(after.encoding.names[k])] for k in own])
        for own in bases.values()
    ]
    features = np.insert(features, [-1] * len(bases), [-2 - own[0] for own in bases.values()])
    features[-1] = -1
    spread = np.insert(spread, [-1] * len(bases), [spread[own].max() for own in categories])
    names[-1:-1] = bases
    shared_name = SHARED_NAME if before.named_groupings or after.named_groupings else None
    frames: list[pl.DataFrame] = []
    for pair in _groupings(before, after):
        levels: dict[str, str] = {}
        for model, place in zip((after, before), pair[::-1], strict=True):
            if place is not None and model.groupings[place].columns:
                grouping = model.groupings[place]
                levels |= dict(zip(grouping.keys, grouping.names, strict=True))
        (was, was_inherited), (now, now_inherited) = (
            alignment.values(model.encoding, _equations(model, place, list(levels)))
            for model, place in zip((before, after), pair, strict=True)
        )
        moved = (now - now_inherited) - (was - was_inherited)
        sizes = np.abs(now) + np.abs(was)
        noise = sizes + np.abs(now_inherited) + np.abs(was_inherited)
        moved[1:] -= moved[0]
        noise[1:] += noise[0]
        noise[..., -1] += sizes @ centre  # an intercept is a sum of these
        moved *= np.abs(moved) > _ROUNDING * noise
        shared = with_base_changes(moved[0], categories)
        was, now, moved = (np.insert(each, [-1] * len(bases), 0.0, 2) for each in (was, now, moved))
        now += shared - moved[0]
        moved[0] = 0.0 if frames else shared
        level, equation, feature = found = np.nonzero(moved)
        groups = pl.Series([None, grouping.name if levels else None], dtype=pl.String)
        table = {
            "group": groups.gather(np.sign(level)),
            "task": pl.Series([shared_name, *levels.values()], dtype=pl.String).gather(level),
            "plane": pl.Series(equation_titles(after)).gather(equation),
            "feature": pl.Series(names).gather(feature),
            "old": was[found],
            "new": now[found],
            "effect": np.abs(moved[found]) * spread[feature],
            "is_intercept": feature == len(names) - 1,
            "at_grouping": np.where(level > 0, pair[1] or 0, SHARED),
            "at_level": np.maximum(level - 1, 0),
            "at_equation": equation,
            "at_feature": features[feature],
        }
        frames.append(pl.DataFrame(table))
    return pl.concat(frames).sort("effect", descending=True, maintain_order=True)
