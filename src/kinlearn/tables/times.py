"""What a column's name says about time, and the periods that times fall into."""

import re
from functools import lru_cache

import numpy as np

NO_TIME = "none"  # as `--time` denies that a table has one
ENOUGH_PERIODS = 8  # to validate on the later ones, or to treat each as one observation

# The units that a number may be named for. "step" is a count with no place in the calendar.
_UNITS = {
    "year": "year yr yyyy fy season jahr année annee año ano anno",
    "quarter": "quarter qtr quartal trimestre",
    "month": "month mnth mth mon mo monat mois mes",
    "week": "week wk woche kw semaine semana",
    "day": "day jour dia día",
    "step": (
        "date datum period periode time timestamp timestep timepoint t step wave visit yearweek "
        "yearmonth days weeks months years"
    ),
}
_UNIT_OF = {word: unit for unit, words in _UNITS.items() for word in words.split()}
# A name with these words is still a time, as in "fiscal year" or "test_time". Any other word may make
# it a property of the row instead, as in "year built" or "lead time".
_QUALIFIERS = re.compile(
    r"(calendar|cal|fiscal|financial|iso|accident|underwriting|policy|claim|loss|report(ing)?|sales?"
    r"|sold|order|transaction|invoice|billing|survey|census|study|test|obs|observation|event"
    r"|record|sample|sampling|measurement|school|academic|crop|harvest|data|ref|reference|unix"
    r"|number|num|no|nr|id|idx|index|code|point|stamp|the)"
)
# Such a year need not start in January, so a calendar's months would be out of order within it.
_SHIFTED_YEARS = {"fiscal", "financial", "fy", "school", "academic", "crop", "harvest", "season"}
# A calendar in which every month has 31 days keeps the order, which is all that is needed.
DAYS_IN = {"year": 372, "quarter": 93, "month": 31, "week": 7, "day": 1, "step": 1}
LAST_IN_CYCLE = {"quarter": 4, "month": 12, "week": 52}
_FINER = {"year": ("month", "week", "quarter"), "month": ("day",)}


def words_of(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


@lru_cache(4096)
def time_unit(name: str) -> str | None:
    """The unit of a number that is named as a time, such as "year" for `Fiscal_Year`."""
    words = [word for word in words_of(name) if not _QUALIFIERS.fullmatch(word)]
    if not words or not all(word in _UNIT_OF for word in words):
        return None
    units = [_UNIT_OF[word] for word in words if word != "visit" or len(words) == 1]
    return units[0] if len(units) == 1 else "step"


def time_columns(name: str, others: list[str]) -> list[str]:
    """`name`, then the finer units among `others` that refine it: a year, its month and its day."""
    shifted = _SHIFTED_YEARS.intersection(words_of(name))
    alike = (
        other for other in others if not shifted or _SHIFTED_YEARS.intersection(words_of(other))
    )
    by_unit = {time_unit(other): other for other in reversed(list(alike))}
    finer = next((u for u in _FINER.get(time_unit(name) or "", ()) if u in by_unit), None)
    return [name, *(time_columns(by_unit[finer], others) if finer else ())]


def periods_of(times: np.ndarray) -> np.ndarray:
    """Each time's period: its whole day, or the time itself if there are too few days.

    Rows of one period often share a shock.
    """
    whole = np.floor(times)
    return whole if has_enough_periods(whole) else times


def has_enough_periods(periods: np.ndarray) -> bool:
    some = periods[:: len(periods) // 1009 + 1], periods[:1000]  # these nearly always settle it
    return any(len(np.unique(each)) >= ENOUGH_PERIODS for each in (*some, periods))
