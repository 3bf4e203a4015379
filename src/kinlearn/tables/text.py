"""Cells as text: missing values, categories, labels and ids."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

import numpy as np
import polars as pl

MISSING = ""  # the key of every missing cell
MISSING_NAME = "(missing)"
# A spreadsheet's error cells, as it writes them to CSV in the main languages of Western Europe.
_ERRORS = (
    "#n/a #div/0! #value! #ref! #name? #num! #null! #spill! #calc! #error! #nv #wert! #bezug! #zahl! "
    "#valeur! #nom? #nombre! #n/d #¡div/0! #¡valor! #¡ref! #¿nombre? #¡num! err:502 err:504 err:511 "
    "#field! #blocked! #connect! #unknown! #busy! #getting_data #valore! #rif! #nome? #valor! #núm! "
    "#deel/0! #waarde! #verw! #naam? #getal! #n/b"
)
BLANKS = ["", *_ERRORS.split()]
MISSING_TEXT = [*BLANKS, "na", "n/a", "n.a.", "#na", "<na>", "nan", "nat", "null", "?", "\\n"]
# Among numbers and dates these can mean nothing else. Among categories they may be real.
MISSING_VALUES = [*MISSING_TEXT, "none", "nil", "missing", "-", "--", "–", "—", ".", "..", "-nan"]
_GAPS = {True: frozenset(BLANKS), False: frozenset(MISSING_TEXT)}  # of ids, and of categories
_TEXT = (pl.String, pl.Categorical, pl.Enum)
_WHOLE = re.compile(r"-?\d+\.0")
_SPARSEST = 8  # whole numbers that span up to this many for each row are counted in an array
_FEW_CELLS = 1000  # up to here, Python is quicker than starting Polars' queries


class Levels(NamedTuple):
    """A column as positions in sorted `keys`, which identify a level, and `names`, which show it."""

    codes: np.ndarray
    keys: list[str]
    names: list[str]
    respelled: list[str]  # names that also occur in another letter case
    spellings: Sequence[str] = ()  # the cells' texts, where those are not their keys


def as_text(column: pl.Series) -> pl.Series:
    if column.dtype == pl.Duration:
        column = column.dt.total_microseconds() / 1e6
    return (column.fill_nan(None) if column.dtype.is_float() else column).cast(pl.String)


def value_text(column: pl.Series) -> pl.Series:
    """Text that is about to be read as numbers or dates: lower case, with null where missing."""
    text = as_text(column.alias("")).str.normalize("NFKC").str.strip_chars().str.to_lowercase()
    return pl.select(pl.when(~text.is_in(MISSING_VALUES)).then(text)).to_series()


def possible_cells(column: pl.Series) -> pl.Series:
    """A short series with each of its values. A category's has every level that it declares."""
    if isinstance(column.dtype, pl.Enum):
        return column.dtype.categories
    return column if len(column) <= _FEW_CELLS else column.unique()


def is_missing(column: pl.Series, is_id: bool) -> np.ndarray:
    """Where `read_levels` would give the key MISSING, without its cost."""
    if isinstance(column.dtype, _TEXT):
        texts, gaps = {*possible_cells(column).to_list()} - {None}, _GAPS[is_id]
        if found := [text for text in texts if text.replace("\0", " ").strip().lower() in gaps]:
            return column.cast(pl.String).is_in(found).fill_null(True).to_numpy()
    return column.is_null().to_numpy() if column.has_nulls() else np.zeros(len(column), bool)


def as_levels(column: pl.Series) -> pl.Series:
    """The column ready for `read_levels`: integers, Booleans and text as they are, all else as text."""
    is_plain = (dtype := column.dtype).is_integer() or isinstance(dtype, (pl.Boolean, *_TEXT))
    return column if is_plain else as_text(column)


def spelling(text: str) -> str:
    """The text with normalised spaces and Unicode, and 7 for 7.0."""
    text = " ".join(unicodedata.normalize("NFC", text).replace("\0", " ").split())
    return text[:-2] if _WHOLE.fullmatch(text) else text


def level_key(text: str, keep_case: bool) -> str:
    """The key that `read_levels` gives one cell of a category."""
    lower = (name := spelling(text)).lower()
    return MISSING if lower in _GAPS[False] else name if keep_case else lower


def _spellings(texts: list[str]) -> list[str]:
    """`spelling` of each text. Most columns are tidy already, which is quicker to check than to fix."""
    joined = " ".join([*texts, "end"])
    is_tidy = joined.isascii() and "\0" not in joined and ".0 " not in joined
    return texts if is_tidy and " ".join(joined.split()) == joined else list(map(spelling, texts))


def _distinct(column: pl.Series) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Factorise a column: each row's small integer code, the distinct codes, and their texts."""
    dtype = column.dtype
    if dtype.is_float():
        values = column.to_numpy()
        distinct = np.unique(pl.Series(values).unique().to_numpy())
        texts = as_text(pl.Series(distinct)).fill_null("").to_list()
        return np.searchsorted(distinct, values), np.arange(len(texts)), texts
    if isinstance(dtype, pl.String) and len(column) <= _FEW_CELLS:
        cells = (column.fill_null("") if column.has_nulls() else column).to_list()
        places = dict(zip(dict.fromkeys(cells), count(), strict=False))
        codes = np.fromiter(map(places.__getitem__, cells), np.intp, len(cells))
        return codes, np.arange(len(places)), list(places)
    if column.has_nulls() or not (dtype.is_integer() or dtype in (pl.Categorical, pl.Enum)):
        column = as_text(column).fill_null("") if column.has_nulls() else as_text(column)
        known = column.unique()
        numbers = column.cast(pl.Enum(known)).to_physical().to_numpy()
        return numbers, np.arange(len(known)), known.to_list()
    if not dtype.is_integer():
        known = column.unique()
        return column.to_physical().to_numpy(), known.to_physical().to_numpy(), known.to_list()
    low, high = column.min(), column.max()
    if not (isinstance(low, int) and isinstance(high, int)) or not (
        low > -(2**62) and high < min(2**62, low + _SPARSEST * len(column))
    ):
        return _distinct(as_text(column))
    numbers = column.to_numpy().astype(np.int64, copy=False)
    numbers = numbers - low if low else numbers
    is_present = np.zeros(high - low + 1, bool)
    is_present[numbers] = True
    if len(present := is_present.nonzero()[0]) > _FEW_CELLS:
        present = present[_order_as_text(present + low)] if low >= 0 and high < 10**15 else present
        return numbers, present, pl.Series(present + low).cast(pl.String).to_list()
    return numbers, present, list(map(str, (present + low).tolist()))


def _order_as_text(rising: np.ndarray) -> np.ndarray:
    """The order of natural numbers' texts, which is that of the numbers padded with zeros."""
    powers = 10 ** np.arange(1, 16)
    return np.argsort(rising * powers[::-1][powers.searchsorted(rising, "right")], kind="stable")


def read_levels(column: pl.Series, keep_case: bool, *, is_id: bool = False) -> Levels:
    """Group cells that differ only by spacing, by case, or as 7 does from 7.0."""
    numbers, distinct, texts = _distinct(column)
    own_keys = own_names = texts
    if column.has_nulls() or not column.dtype.is_integer():
        own_names, gaps = _spellings(texts), _GAPS[is_id]
        lower = list(map(str.lower, own_names))
        own_keys = own_names if keep_case else lower
        if not gaps.isdisjoint(lower):
            own_keys = [MISSING if a in gaps else b for a, b in zip(lower, own_keys, strict=True)]
    table, respelled = np.zeros(distinct.max(initial=0) + 1, np.intp), []
    if own_keys is texts and sorted(texts) == texts:
        keys, names, table[distinct] = texts, texts.copy(), np.arange(len(texts))
    elif own_keys is texts or len(set(own_keys)) == len(own_keys):
        order = sorted(range(len(own_keys)), key=own_keys.__getitem__)
        keys = list(map(own_keys.__getitem__, order))
        names = keys.copy() if own_names == own_keys else list(map(own_names.__getitem__, order))
        table[distinct[order]] = np.arange(len(order))
    else:
        counts = np.bincount(numbers)[distinct].tolist()
        spellings: dict[str, Counter[str]] = defaultdict(Counter)
        for key, name, n_rows in zip(own_keys, own_names, counts, strict=True):
            spellings[key][name] += n_rows
        keys = sorted(spellings)
        # A level is shown in its commonest spelling.
        names = [max(sorted(spellings[key]), key=spellings[key].__getitem__) for key in keys]
        respelled = [
            n for key, n in zip(keys, names, strict=True) if key and spellings[key].keys() - {n}
        ]
        places = {key: place for place, key in enumerate(keys)}
        table[distinct] = [places[key] for key in own_keys]
    if keys[:1] == [MISSING]:
        names[0] = MISSING_NAME
    pairs = () if own_keys == texts else zip(texts, own_keys, strict=True)
    others = [text for text, key in pairs if text != key and text != key + ".0"]
    return Levels(table.take(numbers), keys, names, respelled, others)


def holds_sentences(column: pl.Series) -> bool:
    """Whether its cells have four words or more on average, and are too varied to be categories."""
    if column.dtype not in _TEXT:
        return False
    cells = column.head(2000).cast(pl.String).drop_nulls()
    cells = cells.filter(~cells.str.strip_chars().is_in(MISSING_TEXT))
    # A word is counted only after a space, so that a path or a long id is not a sentence.
    n_words = cells.str.head(500).str.count_matches(r"(^|\s)\p{L}").sum()
    return n_words >= 4 * len(cells) and cells.n_unique() >= max(10, 0.2 * len(cells))
