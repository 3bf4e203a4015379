"""The levels of a category or a grouping, as plain arrays, and the codes that they give a column."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from kinlearn.terms.terms import find_keys, pair_keys


def plain(cells: pl.Series) -> pl.Series:
    """As whole numbers, other numbers or text, with null for every missing value."""
    if cells.dtype.is_integer() or cells.dtype == pl.String:
        return cells
    if cells.dtype.is_numeric():
        return cells.cast(pl.Float64).fill_nan(None)
    try:
        return cells.cast(pl.String)
    except pl.exceptions.PolarsError as error:
        raise ValueError(f"The column {cells.name!r} holds {cells.dtype}, not levels.") from error


def sorted_levels(cells: pl.Series) -> np.ndarray:
    values = cells.drop_nulls().unique().sort()
    return values.to_numpy().astype(str) if values.dtype == pl.String else values.to_numpy().copy()


def level_codes(levels: np.ndarray, cells: pl.Series) -> np.ndarray:
    """Each cell's position among the `levels`, or -1. The number 7 matches 7.0 and "7"."""
    cells = plain(cells)
    if levels.dtype.kind == "U":
        if cells.dtype.is_float() and (cells == cells.floor()).all():
            cells = cells.cast(pl.Int64, strict=False)
        kind = pl.Enum(pl.Series(levels.tolist(), dtype=pl.String))
        codes = cells.cast(pl.String).cast(kind, strict=False).to_physical()
        return codes.cast(pl.Int64).fill_null(-1).to_numpy()
    kind_of_number = pl.Series(levels[:0]).dtype
    if cells.dtype != kind_of_number:
        numbers, cells = (
            cells.cast(pl.Float64, strict=False),
            cells.cast(kind_of_number, strict=False),
        )
        cells = cells.set((cells.cast(pl.Float64) != numbers).fill_null(False), None)
    is_known = ~cells.is_null().to_numpy() if cells.null_count() else True
    values = (cells.fill_null(0) if cells.null_count() else cells).to_numpy()
    low, high = levels[[0, -1]].tolist()
    if levels.dtype.kind == "f" or high - low > 4 * len(values) or abs(high) > 2**62:
        return np.where(is_known, find_keys(levels, values), -1)
    table = np.full(high - low + 1, -1)
    table[levels.astype(np.int64) - low] = np.arange(len(levels))
    codes = table.take(values.astype(np.int64) - low, mode="clip")
    return np.where(is_known & (values >= low) & (values <= high), codes, -1)


def level_labels(levels: np.ndarray) -> list[str]:
    if levels.dtype.kind == "f":
        return [repr(level).removesuffix(".0") for level in levels.tolist()]
    return levels.astype(str).tolist()


@dataclass(frozen=True)
class Grouping:
    """Its levels are the combinations of its columns' `levels` that have been seen, in sorted order.

    `keys[k]` lists the combinations of the first k + 2 columns.
    """

    columns: tuple[str, ...]
    levels: tuple[np.ndarray, ...]
    keys: tuple[np.ndarray, ...]

    @classmethod
    def of(cls, columns: tuple[str, ...], cells: list[pl.Series]) -> "Grouping":
        """`cells` are the columns' values, none of them missing."""
        levels, keys = tuple(map(sorted_levels, cells)), []
        codes = level_codes(levels[0], cells[0]) if len(cells) > 1 else np.empty(0)
        for known, column in zip(levels[1:], cells[1:], strict=True):
            pairs, codes = np.unique(
                pair_keys(codes, level_codes(known, column)), return_inverse=True
            )
            keys.append(pairs)
        return cls(columns, levels, tuple(keys))

    @property
    def name(self) -> str:
        return ":".join(self.columns)

    def __len__(self) -> int:
        return len(self.keys[-1] if self.keys else self.levels[0])

    def codes(self, frame: pl.DataFrame) -> np.ndarray:
        """-1 for a level that is new or missing."""
        cells = map(frame.get_column, self.columns)
        codes, *inner = map(level_codes, self.levels, cells)
        for keys, each in zip(self.keys, inner, strict=True):
            codes = np.where(each < 0, -1, find_keys(keys, pair_keys(codes, each)))
        return codes

    def labels(self) -> list[str]:
        labels, *inner = map(level_labels, self.levels)
        for keys, each in zip(self.keys, inner, strict=True):
            labels = [f"{labels[key >> 32]}:{each[key & 0xFFFFFFFF]}" for key in keys.tolist()]
        return labels
