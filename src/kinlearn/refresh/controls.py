"""What a reviewer allows a refresh to do, in the user's names and units."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import numpy as np

from kinlearn._base.validation import check_count
from kinlearn.model.curves import held_at_zero
from kinlearn.model.predictor import Predictor
from kinlearn.tables.table import fold, listing
from kinlearn.terms.recipe import Recipe
from kinlearn.transfer.deployed import Limits

_ALL = "all"
_INTERCEPT = ("intercept", "(intercept)")


def _key(name: str) -> str:
    """`show` writes a level as "region = north" or as "region[north]", and either may be typed."""
    name = fold(name).partition(" (days since ")[0]
    return (name[:-1].replace("[", "=", 1) if name.endswith("]") else name).replace(" = ", "=")


def _matches(name: str, recipe: Recipe) -> np.ndarray:
    """A column's name stands for all its features."""
    pairs = zip(recipe.names(), recipe.sources(), strict=True)
    found = np.array([_key(name) in map(_key, (own, *columns)) for own, columns in pairs], bool)
    return found | (fold(name) == _ALL and not found.any())


@dataclass(frozen=True)
class Controls:
    """`max_step` has a size for each name: a number, or text such as "10%"."""

    shared_changes: bool = False
    max_changes: int | None = None
    freeze: Sequence[str] = ()
    hold_intercepts: bool = False
    max_step: Sequence[tuple[str, Any]] = ()
    keep_sign: Sequence[str] = ()

    @classmethod
    def of(
        cls,
        shared_changes: bool,
        max_changes: int | None,
        freeze: list[str],
        hold_intercepts: bool,
        max_step: Any,
        keep_sign: list[str],
    ) -> "Controls":
        """`max_step` is a size, a dict of them by name, or texts such as "age=0.01"."""
        if max_changes is not None:
            check_count("--max-changes", max_changes, 0)
        if isinstance(max_step, Mapping):
            steps = [(str(name), size) for name, size in max_step.items()]
        else:
            texts = () if max_step is None else [max_step] if np.isscalar(max_step) else max_step
            steps = [(a or _ALL, b) for a, _, b in (str(text).rpartition("=") for text in texts)]
        slopes = [name for name in freeze if fold(name) not in _INTERCEPT]
        holds = hold_intercepts or len(slopes) < len(freeze)
        return cls(bool(shared_changes), max_changes, slopes, bool(holds), steps, keep_sign)

    def check(self, recipe: Recipe) -> None:
        named = {"--freeze": self.freeze, "--keep-sign": self.keep_sign}
        known = list(dict.fromkeys([*recipe.kinds(), *recipe.names()]))
        for option, names in (named | {"--max-step": [name for name, _ in self.max_step]}).items():
            for name in (n for n in names if not _matches(n, recipe).any() and fold(n) != _ALL):
                close = get_close_matches(name, known, 1)
                hint = f"did you mean {close[0]!r}?" if close else f"it has {listing(known)}."
                hint = "use --hold-intercepts." if fold(name) in _INTERCEPT else hint
                raise ValueError(f"{option}: the model has no coefficient {name!r}; {hint}")

    def limits(self, model: Predictor, recipe: Recipe) -> Limits:
        """On the recipe's features. Curves are frozen, their straight part included."""
        if not len(recipe.scale):
            return Limits(holds_intercepts=self.hold_intercepts, max_changes=self.max_changes)
        steps, keeps_sign = np.full(recipe.width, np.inf), np.zeros(recipe.width, bool)
        for name, size in sorted(self.max_step, key=lambda pair: fold(pair[0]) != _ALL):
            steps[_matches(name, recipe)] = _size(size, model)
        for name in self.freeze:
            steps[_matches(name, recipe)] = 0.0
        steps[[*recipe.curved(), *_curved(model)]] = 0.0
        for name in self.keep_sign:
            keeps_sign |= _matches(name, recipe)
        return Limits(steps * recipe.scale, keeps_sign, self.hold_intercepts, self.max_changes)


def _curved(model: Predictor) -> list[int]:
    if not (model.mixed and (curves := model.mixed.curves)):
        return []
    straight = set.intersection(*map(held_at_zero, model.mixed.fits))
    pairs = zip(curves.curves, curves.spans, strict=True)
    return [curve.column for curve, span in pairs if curve.has_line and span.start not in straight]


def _size(given: Any, model: Predictor) -> float:
    text = str(given).strip()
    try:
        size = float(text.removesuffix("%"))
    except ValueError:
        size = np.nan
    if not size >= 0:
        raise ValueError(f"--max-step takes sizes such as 0.1, 10% or age=0.01, not {text!r}.")
    if not text.endswith("%"):
        return size
    if not model.ratio:
        raise ValueError(
            "This model's coefficients are not logs of ratios: give --max-step a number."
        )
    return float(np.log1p(size / 100))
