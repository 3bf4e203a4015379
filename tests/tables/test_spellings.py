"""Ordinary spellings of numbers and dates, and the values that they stand for."""

from datetime import date, datetime

import numpy as np
import polars as pl
import pytest
from cells import learned, read, values
from synthetic import shops

import kinlearn

NOW = date.today().year


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["$67,349", "$1,200", "$0"], [67349, 1200, 0]),
        (["£2,459", "£3,100"], [2459, 3100]),
        (["$3.459", "$2.999"], [3.459, 2.999]),
        ([" $1,234.50 ", " $-   ", " $(5.25)", "($7.00)"], [1234.5, 0, -5.25, -7]),
        (["US$1,234.00", "USD 5", "7.5 usd", "$2", "-$3", "$-4"], [1234, 5, 7.5, 2, -3, -4]),
        (["1.234,50 €", "EUR 5,5", "- €", "€7,-"], [1234.5, 5.5, 0, 7]),
        (["1.200 €", "900 €"], [1200, 900]),
        (["R$ 1.234,56", "R$ 2,00"], [1234.56, 2]),
        (["CHF 1’234.50", "CHF 12.-"], [1234.5, 12]),
        (["1 200 kr", "35,50 kr."], [1200, 35.5]),
        (["Rs. 1,00,000", "₹500"], [100000, 500]),
        (["$5.25 USD", "USD $7", "($1,200.00) USD", "$2"], [5.25, 7, -1200, 2]),
        (["Rp 5.000", "Rp12.500.000"], [5000, 12_500_000]),
        (["Rs500", "Rs900", "Rs1,200.50"], [500, 900, 1200.5]),
        (["USD100", "USD250"], [100, 250]),
        (["(5%)", "2.5%", "#VALORE!"], [-0.05, 0.025, None]),
        (["1.5", "#DIV/0!", "#VALUE!", "#WERT!", "#REF!", "2"], [1.5, None, None, None, None, 2]),
    ],
)
def test_amounts(cells, expected):
    assert values(cells) == expected


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["$5.50", "$7", "€6.25"], "row 3: .*'€6.25'.* in \\$"),
        (["5 USD", "$6", "CA$7"], "row 3: .* in USD"),
        (["$5 USD", "$6 CAD"], "row 2: .* in USD"),
        (["1,459 €", "1,699 €"], "--decimal"),
        (["1.200", "900"], "--decimal"),
    ],
)
def test_amounts_that_are_refused(cells, cause):
    with pytest.raises(ValueError, match=cause):
        values(cells)


def test_a_comma_in_euros_is_no_thousands_mark_by_default_among_semicolons(tmp_path):
    (path := tmp_path / "a.csv").write_text("litres;price\n40;€ 1,459\n35;€ 1,699\n", "utf-8")
    with pytest.raises(ValueError, match="--decimal"):
        read(path)


@pytest.mark.parametrize(
    "cells",
    [
        ["rs123", "rs4567"],
        ["RON95", "RON98", "Diesel"],
        ["EUR001", "EUR002"],
        [f"{year}-{(year + 1) % 100:02}" for year in range(2003, 2016)],
        ["$10", "$20", "$50+"],
        ["100", "500", "1,000+"],
        ["1.0", "2.0", "3 or higher"],
        ["5 €", "10 €", "20 € or more"],
    ],
)
def test_names_seasons_and_bands_are_not_amounts_or_dates(cells):
    assert values(cells) == cells


def test_a_model_of_dollars_refuses_euros():
    with pytest.raises(ValueError, match="convert them to one currency"):
        values(["€5"], schema=learned(["$5", "$6"]))


@pytest.mark.parametrize("ends", [["3+"], ["<1", ">3"], ["4 or more"], ["4-9", "10+"]])
def test_bands_with_open_ends_are_a_category_however_rare(ends):
    assert learned(["1", "2", "3"] * 5000 + ends).kinds == {"x": "category"}


def test_a_detection_limit_among_measurements_is_not_a_band():
    with pytest.raises(ValueError, match="'<1', which is not a number"):
        values(["1.5", "2.25", "3.1", "<1"])


def test_error_cells_are_missing_among_ids_and_categories():
    frame = shops().with_columns(pl.col("shop", "aisle").replace(["NA", "Fruit"], "#N/A"))
    model = kinlearn.fit(frame, "sales", "shop", compare=False).model
    assert "aisle is missing" in model.encoding.names and len(model.tasks) == 6
    assert (model.tasks[0], model.task_rows[0]) == ("(missing)", 40)


DAYS = [datetime(2023, 1, 31), datetime(2023, 7, 4), *(datetime(2024, k, 13) for k in (2, 3, 4))]


@pytest.mark.parametrize(
    "layout", ["%Y%m%d", "%Y%m%dT000000", "%Y%m%d%H%M%S", "%d%b%Y", "%d%b%y", "%d%b%Y:00:00:00"]
)
def test_compact_dates(layout):
    assert values([day.strftime(layout) for day in DAYS]) == DAYS


@pytest.mark.parametrize(
    "layout", ["%Y%m", "%YM%m", "%m/%Y", "%b-%y", "%b%Y", "%B %Y", "%m.%Y", "%Y %b", "%b/%Y"]
)
def test_months(layout):
    assert values([day.strftime(layout) for day in DAYS]) == [day.replace(day=1) for day in DAYS]


@pytest.mark.parametrize(
    "layout", ["{y}Q{q}", "{y}-Q{q}", "{y} q{q}", "Q{q} {y}", "Q{q}/{y}", "{q}Q{y}"]
)
def test_quarters(layout):
    cells = [layout.format(y=2024, q=q) for q in (1, 2, 3, 4)]
    assert values(cells) == [datetime(2024, month, 1) for month in (1, 4, 7, 10)]


def test_whole_numbers_are_dates_only_if_they_all_can_be():
    stamps = [int(day.strftime("%Y%m%d")) for day in DAYS]
    assert values(stamps) == DAYS and values([*map(float, stamps), np.nan]) == [*DAYS, None]
    assert values([*stamps, 20240231]) == [*stamps, 20240231]
    assert values([200001, 200105]) == [200001, 200105]
    assert learned([*map(str, stamps * 20_000), "0"]).kinds == {"x": "number"}
    assert values([202401, 202402], "year_week") == [202401, 202402]
    longitudes = [f"11.{1990 + k}" for k in range(9)]
    assert values(longitudes) == list(map(float, longitudes))
    assert values(["2024m1", "2024m12"]) == [datetime(2024, 1, 1), datetime(2024, 12, 1)]


def test_an_impossible_day_does_not_put_the_year_first():
    cells = ["15/01/24", "31/06/24"]
    with pytest.raises(ValueError, match="--date-order"):
        values(cells)
    with pytest.raises(ValueError, match=r"row 2: .*'31/06/24', which is not a date"):
        values(cells, schema=learned(["15/01/2024"]))
    assert values(cells, schema=learned(["99/01/24"]))[0] == datetime(2015, 1, 24)


def years(two_digits, name, schema=None):
    return [day.year for day in values([f"16-Mar-{y % 100:02}" for y in two_digits], name, schema)]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("date_of_birth", [NOW - 97, NOW - 70, NOW]),
        ("maturity", [NOW - 3, NOW + 5, NOW + 30]),
        ("visit", [NOW - 40, NOW, NOW + 2]),
    ],
)
def test_two_digit_years(name, expected):
    assert years(expected, name) == expected


def test_a_guess_at_the_century_is_said_and_kept():
    long_ago = list(range(NOW - 95, NOW - 20))
    with pytest.warns(UserWarning, match="write it with four digits"):
        schema = learned([f"16-Mar-{y % 100:02}" for y in long_ago])
    assert years(long_ago[:1], "x", schema) == long_ago[:1]


LOCAL = [datetime(2024, 1, 1, 0, 30), datetime(2024, 7, 1, 0, 30)]
BERLIN = pl.Series(LOCAL).dt.replace_time_zone("Europe/Berlin")
OFFSETS = ["2024-01-01T00:30:00+01:00", "2024-07-01T00:30:00+02:00"]


def test_times_are_local_to_the_zone_of_training():
    schema = learned(BERLIN)
    others = [BERLIN.dt.convert_time_zone(zone) for zone in ("UTC", "Asia/Kolkata")]
    for cells in (BERLIN, LOCAL, OFFSETS, ["2023-12-31 23:30Z", "2024-06-30 22:30 UTC"], *others):
        assert values(cells, schema=schema) == LOCAL


def test_offsets_are_local_as_written_and_utc_needs_a_single_one():
    in_utc = BERLIN.dt.convert_time_zone("UTC")
    assert values(OFFSETS) == values(BERLIN, schema=learned(OFFSETS)) == LOCAL
    assert values(in_utc[:1], schema=learned(OFFSETS[:1])) == LOCAL[:1]
    with pytest.raises(ValueError, match="in UTC, but training had local times"):
        values(in_utc, schema=learned(OFFSETS))
