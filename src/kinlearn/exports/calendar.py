"""The calendar as arithmetic on days since 1970, which every engine does alike."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from kinlearn._base.expressions import Expression

# Hinnant's (2013) civil calendar, in which years begin in March and repeat every 146,097 days.
_DAY_OF_ERA = Expression("(floor(x) + 719468) % 146097")
_YEAR = "floor((x + floor(x / 36524) - floor(x / 1460) - floor(x / 146096)) / 365)"
_DAY_OF_YEAR = Expression(f"x - 365 * {_YEAR} - floor({_YEAR} / 4) + floor({_YEAR} / 100)")
# The steps from days to each position in a cycle. 1 January 1970 was a Thursday.
POSITIONS = {
    "weekday": [Expression("(floor(x) + 3) % 7")],
    "month": [_DAY_OF_ERA, _DAY_OF_YEAR, Expression("(floor((5 * x + 2) / 153) + 2) % 12")],
    "hour": [Expression("clip(floor((x - floor(x)) * 24 + 1e-7), 0, 23)")],
}
# From a year and a month that are counted from March, and a day of the month.
DAYS = Expression(
    "365 * year + floor(year / 4) - floor(year / 100) + floor(year / 400)"
    " + floor((153 * month + 2) / 5) + day - 719469"
)
FIRST_SECOND, LAST_SECOND = -2_208_988_800, 4_102_444_800  # of 1900 and 2100
_WEEK = 7 * 86_400


def zone_offsets(name: str) -> list[tuple[int, int]]:
    """Each second at which a time zone's clocks changed, and how far ahead of UTC they then were."""
    zone = UTC if name == "UTC" else ZoneInfo(name)

    def offset(second: int) -> int:
        east = datetime.fromtimestamp(second, zone).utcoffset()
        return int(east.total_seconds()) if east else 0

    found = [(FIRST_SECOND, offset(FIRST_SECOND))]
    for high in range(FIRST_SECOND, LAST_SECOND, _WEEK):
        if offset(high) != found[-1][1]:
            low = high - _WEEK
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if offset(middle) == found[-1][1] else (low, middle)
            found.append((high, offset(high)))
    return found
