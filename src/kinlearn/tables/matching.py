"""Finding a new table's levels among those that a model knows."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np

from kinlearn.tables.text import BLANKS, MISSING

JOINT = "\0"  # between the keys of a nested level, none of which can hold it


def positions(known: Sequence[str], keys: Sequence[str]) -> np.ndarray:
    """Of each key in `known`, with -1 for one that is not there.

    Sources spell one number or time differently, such as 7.5 and 7.50, or a day with and without
    midnight. These match, unless either side has two such spellings and so tells them apart.
    """
    places = {key: position for position, key in enumerate(known)}
    found = np.array([places.get(key, -1) for key in keys], int)
    absent = [k for k in np.flatnonzero(found < 0).tolist() if re.search(r"\d|^$", keys[k])]
    if absent:
        theirs, ours = list(map(_value, known)), list(map(_value, keys))
        repeats = Counter(theirs) | Counter(ours)
        places = {value: position for position, value in enumerate(theirs) if repeats[value] == 1}
        found[absent] = [places.get(ours[k], -1) for k in absent]
    return found


def _value(key: str) -> str:
    if key.isdigit():  # the usual case, quickly
        return key
    if key.startswith("#") and key.lower() in BLANKS:  # format 1 took an error cell for a level
        return MISSING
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
    if key in ("true", "false"):
        return ["1" if key == "true" else "0"]
    if (value := _value(key)) == key:
        return []
    if "T" not in value:
        return [value]
    time = value.replace("T", " ")
    return [time, time.removesuffix(" 00:00:00"), value.lower()]
