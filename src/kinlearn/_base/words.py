"""Counts and figures as a sentence or a table shows them."""

import math
import re

_SINGULAR = {"are": "is", "were": "was", "have": "has", "vary": "varies", "they": "it"}
_SINGULAR |= {"They": "It", "their": "its", "them": "it"}
_VERBS = "are|were|have|vary|get|belong|lack|count|form|lie|differ|stay"
# A verb is known by its place, and quotations are passed over, so a user's names are left alone.
_PLURAL_WORD = re.compile(
    r"""(?<!\w)('[^']*'|"[^"]*")|\b(?:[Tt]hey|their|them)\b|"""
    rf"""(?:(?<=^ )|(?<=['"] )|(?<=, and )|(?<=, which )|(?<=[Tt]hey ))(?:{_VERBS})\b"""
)
_MOST_DIGITS = 10


def counted(count: float, noun: str, rest: str = "") -> str:
    """As in "1 row" and "2,500 rows". The `rest` of the sentence is written for several."""
    number = f"{count:,.0f}"
    if number != "1":
        return f"{number} {noun}{'es' if noun.endswith('ch') else 's'}{rest}"
    return f"1 {noun}{_PLURAL_WORD.sub(_singular, rest)}"


def _singular(found: re.Match[str]) -> str:
    return found[1] or _SINGULAR.get(found[0], f"{found[0]}s")


def figure(value: float, digits: int = 4) -> str:
    """So many significant digits, or all that are before the point."""
    return f"{value:,.0f}" if 10**digits - 0.5 <= abs(value) < 1e12 else f"{value:,.{digits}g}"


def ratio_figure(ratio: float) -> str:
    """A ratio near 1 gets the digits that show two of its distance from 1."""
    if not 0 < (gap := abs(ratio - 1)) < 0.01:
        return figure(ratio)
    return figure(ratio, min(1 - math.floor(math.log10(gap)) + (ratio > 1), _MOST_DIGITS))
