"""Finding a new table's levels among those that a model knows."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from itertools import repeat

import numpy as np

JOINT = "\0"  # between the keys of a nested level, none of which can hold it
_BOOLEANS = {"true": "1", "false": "0"}
_DIGIT = re.compile(r"\d")


class KeyIndex:
    """Finds keys among the `known` ones.

    Sources spell one value differently, such as 7.5 and 7.50, true and 1, or a day with and without
    midnight. These match, unless either side has two such spellings and so tells them apart.
    """

    def __init__(self, known: Sequence[str]) -> None:
        self.known, self._by_key = known, dict(zip(known, range(len(known)), strict=True))

    @cached_property
    def _by_value(self) -> dict[str, int]:
        values = list(map(_value, self.known))
        repeats = Counter(values)
        return {value: position for position, value in enumerate(values) if repeats[value] == 1}

    def positions(self, keys: Sequence[str]) -> np.ndarray:
        """With -1 for a key that is not known."""
        found = np.fromiter(map(self._by_key.get, keys, repeat(-1)), np.intp, len(keys))
        if absent := [k for k in np.flatnonzero(found < 0).tolist() if _DIGIT.search(keys[k])]:
            values = list(map(_value, keys))
            repeats = Counter(values)
            single = [k for k in absent if repeats[values[k]] == 1]
            found[single] = [self._by_value.get(values[k], -1) for k in single]
        return found


def positions(known: Sequence[str], keys: Sequence[str]) -> np.ndarray:
    return KeyIndex(known).positions(keys)


def _value(key: str) -> str:
    if key.isdigit():  # the usual case, quickly
        return key
    if key.lower() in _BOOLEANS:
        return _BOOLEANS[key.lower()]
    if JOINT in key:
        return JOINT.join(map(_value, key.split(JOINT)))
    if re.fullmatch(r"-?(0|[1-9]\d*)\.\d+", key):
        return key.rstrip("0").rstrip(".")
    if re.match(r"\d{4}-\d\d($|-)", key):
        with suppress(ValueError, OverflowError):
            time = datetime.fromisoformat(key.upper() + "-01" * (len(key) == 7))
            return (time.astimezone(UTC) if time.tzinfo else time).isoformat()
    return key


def other_spellings(key: str) -> list[str]:
    """How a typed column may print this level, in Python or in a database."""
    if key.lower() in _BOOLEANS:
        return [_BOOLEANS[key.lower()], key.title()]
    if (value := _value(key)) == key:
        return []
    if "T" not in value:
        return [value]
    time = value.replace("T", " ")
    return [time, time.removesuffix(" 00:00:00"), value.lower()]
