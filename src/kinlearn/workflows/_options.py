"""Checks on options that several commands take."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from kinlearn._base import arrays
from kinlearn._base.partitioned import PartitionedArray
from kinlearn._base.validation import check_count, check_number
from kinlearn.terms.level_order import level_text, stated_order
from kinlearn.workflows.resources import Resources


def as_list(values: Any) -> list[str]:
    """A list of names from None, one name or several. They become text, as a frame's labels do."""
    return [] if values is None else list(map(str, [values] if np.isscalar(values) else values))


def as_codes(missing: Any) -> list[str]:
    """`--missing` as the command takes it. In Python it may also be a dict of each column's codes."""
    if isinstance(missing, Mapping):
        return [f"{name}={code}" for name, codes in missing.items() for code in as_list(codes)]
    return as_list(missing)


def as_order(order: Any, data: Any, target: str, family: str | None) -> list[str]:
    """The labels' order: as it was given, or for a family that may need one, as a frame states it."""
    given = [] if order is None else [order] if np.isscalar(order) else list(order)
    if given or family not in ("ordinal", "auto") or isinstance(data, pl.LazyFrame):
        return list(map(level_text, given))
    return stated_order(data[target]) if target in getattr(data, "columns", ()) else []


def as_bases(base: Any) -> dict[str, str]:
    """`--base` as each column's level. The command has COLUMN=LEVEL, and Python also a dict."""
    if isinstance(base, Mapping):
        return {str(name): level_text(level) for name, level in base.items()}
    pairs = [each.partition("=") for each in as_list(base)]
    if odd := [name for name, sign, _ in pairs if not (name and sign)]:
        raise ValueError(f"--base takes COLUMN=LEVEL, not {odd[0]!r}.")
    if len(bases := {name.strip(): level for name, _, level in pairs}) < len(pairs):
        raise ValueError("--base names a column twice.")
    return bases


def as_label(label: Any) -> str | None:
    return None if label is None else level_text(label)


def as_name(label: Any) -> str | None:
    return None if label is None else str(label)


def check_components(components: int, n_features: int) -> None:
    if check_count("--components", components) > check_count("--n-features", n_features):
        raise ValueError(f"--components must be at most --n-features, which is {n_features:,}.")


def as_threshold(threshold: float | None, classes: list[str] | None) -> float | None:
    if threshold is None:
        return None
    if len(classes or ()) != 2:
        raise ValueError("--threshold is for a target of two labels.")
    return check_number("--threshold", threshold, 0, 1, above=True)


def check_seed(seed: int) -> int:
    if check_count("--seed", seed, 0) >= 2**32:
        raise ValueError(f"--seed must be below {2**32}, not {seed}.")
    return seed


def check_device(device: str | None, resources: Resources) -> None:
    """A scheduler's workers may have devices that this machine lacks."""
    if device is not None and resources.scheduler is None:
        arrays.check_device(device)


def on_device(X: Any, device: str | None) -> Any:
    if device is None:
        return X
    move = partial(arrays.to_device, device=device)
    return X.map(move, move(X.like)) if isinstance(X, PartitionedArray) else move(X)
