"""What a reviewer allows a refresh to do, in the user's names and units."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import numpy as np

from kinlearn._base.validation import check_count
from kinlearn.model.predictor import Predictor
from kinlearn.tables.table import fold, listing
from kinlearn.terms.encoding import Encoding
from kinlearn.tracking.deployed import Limits

_ALL = "all"
_INTERCEPT = ("intercept", "(intercept)")


def _key(name: str) -> str:
    """A term's name in a standard form, since "region[north]" may be typed as "region = north"."""
    name = fold(name).partition(" (days since ")[0].replace(" is missing", "=(missing)")
    return (name[:-1].replace("[", "=", 1) if name.endswith("]") else name).replace(" = ", "=")


def _matches(name: str, encoding: Encoding) -> np.ndarray:
    """Which features `name` refers to. A column's name stands for all its features."""
    pairs = zip(encoding.names, encoding.sources, strict=True)
    found = np.array([_key(name) in map(_key, (own, *columns)) for own, columns in pairs], bool)
    return found | (fold(name) == _ALL and not found.any())


@dataclass(frozen=True)
class Controls:
    """`max_step` has a size for each name: a number, or text such as "10%"."""

    shared_changes: bool = True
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
        return cls(
            bool(shared_changes), max_changes, (*slopes,), bool(holds), (*steps,), (*keep_sign,)
        )

    def check(self, encoding: Encoding) -> None:
        if encoding.in_time and self != Controls():
            raise ValueError(
                "A model with ar1() or rw() takes new periods into its states, and its fixed effects "
                "stay as they are: leave out the options that limit changes, and --no-shared-changes."
            )
        named = {"--freeze": self.freeze, "--keep-sign": self.keep_sign}
        known = list(dict.fromkeys([*encoding.kinds, *encoding.names]))
        named["--max-step"] = [name for name, _ in self.max_step if fold(name) not in _INTERCEPT]
        for option, names in named.items():
            for name in (n for n in names if not _matches(n, encoding).any() and fold(n) != _ALL):
                close = get_close_matches(name, known, 1)
                hint = f"did you mean {close[0]!r}?" if close else f"it has {listing(known)}."
                if name.count("(") > name.count(")"):
                    hint = """a name with a comma needs double quotes, as in '"poly(x, 2)[1]"'."""
                raise ValueError(f"{option}: the model has no coefficient {name!r}; {hint}")

    def limits(self, model: Predictor, encoding: Encoding, features: np.ndarray) -> Limits:
        """The solver's limits on these of the encoding's features."""
        n_features, intercept_step = len(encoding.features), np.inf
        steps, keeps_sign = np.full(n_features, np.inf), np.zeros(n_features, bool)
        for name, size in sorted(self.max_step, key=lambda pair: fold(pair[0]) != _ALL):
            steps[is_named := _matches(name, encoding)] = _size(size, model)
            if fold(name) == _ALL or (fold(name) in _INTERCEPT and not is_named.any()):
                intercept_step = _size(size, model)
        intercept_step = 0.0 if self.hold_intercepts else intercept_step
        if not len(features):
            return Limits(intercept_step=intercept_step, max_changes=self.max_changes)
        for name in self.freeze:
            steps[_matches(name, encoding)] = 0.0
        for name in self.keep_sign:
            keeps_sign |= _matches(name, encoding)
        for own in encoding.indicators.values():
            # A level that a refresh added starts from the effect of an unknown one, and moves with it.
            if len(own.later) and np.isfinite(half := steps[own.later].min() / 2):
                linked = own.fitted[own.unknown != 0]
                steps[linked], steps[own.later] = (
                    np.minimum(steps[linked], half),
                    steps[own.later] / 2,
                )
        # A calibrated classifier's table has its coefficients times the slope, and `diff` has not.
        slope = max(model.calibration.slope, 1.0) if model.calibration else 1.0
        steps, keeps_sign = (steps * encoding.scale)[features] / slope, keeps_sign[features]
        return Limits(steps, keeps_sign, intercept_step / slope, self.max_changes)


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
