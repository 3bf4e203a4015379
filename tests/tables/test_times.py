"""Times of day, durations and ISO weeks in text are read as typed ones are."""

import sqlite3
from datetime import date, datetime, time, timedelta

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from cells import learned, values

import kinlearn


@pytest.mark.parametrize(
    "seconds",
    [
        {"13:08": 47280, "9:05": 32700, "13:08:59": 47339, "0:00:01.5": 1.5, "n/a": None},
        {"1:08 pm": 47280, "12:30AM": 1800, "12:30:10 p.m.": 45010, "9 am": 32400},
        {"37:15:00": 134100, "-0:30": -1800, "24:00": 86400, "0": 0},
        {"0 days 01:30:00": 5400, "-1 days +23:30:00": -1800, "2 days, 0:00:01": 172801},
        {"3 days": 259200, "-1 days": -86400},
        {"PT1H30M": 5400, "P1DT0.5S": 86400.5, "-PT45M": -2700, "P2D": 172800},
        {"1:23.45": 83.45, "0:59,5": 59.5},
    ],
    ids=lambda seconds: next(iter(seconds)),
)
def test_a_time_is_its_seconds(seconds):
    assert values(list(seconds)) == pytest.approx(list(seconds.values()))


@pytest.mark.parametrize(
    "cells",
    [
        ["2:1", "0:0", "1:3"],
        ["28:25", "31:29", "19:22"],
        ["16:9", "4:3", "16:10"],
        ["1:10", "1:20", "1:40", "1:100"],
        ["50:50", "80:20", "95:05"],
        ["10:00-11:00", "11:00-12:00"],
        ["1 day", "2 days", "1 week"],
        ["P1D", "P2D", "PT"],
    ],
    ids=str,
)
def test_scores_ratios_and_codes_stay_categories(cells):
    assert learned(cells).kinds == {"x": "category"}


@pytest.mark.parametrize(
    ("cells", "complaint"),
    [
        (["9:00", "10:30", "7.5"], "row 3.*not a time"),
        (["9:00", "10:30", "closed"], "row 3.*not a time"),
        (["7.5", "8", "9:00"], "row 3.*not a number"),
        ([7.5, 8.25, "9:00"], "row 3.*not a number"),
        (["48:05", "59:30", "1:02:10"], "row 1.*hours or minutes"),
        (["1:23.5", "1:24", "1:25.1"], "row 2.*hours or minutes"),
    ],
)
def test_a_time_in_doubt_is_an_error(cells, complaint):
    with pytest.raises(ValueError, match=complaint):
        kinlearn.embed(pd.DataFrame({"x": cells}), components=1)


def test_a_model_of_one_source_predicts_the_others_alike(tmp_path):
    rng = np.random.default_rng(0)
    minutes = rng.integers(600, 1260, 60).tolist()
    y = np.array(minutes) / 60 + rng.normal(0, 0.1, 60)
    clock = [time(*divmod(each, 60)) for each in minutes]
    spans = pd.DataFrame({"at": [timedelta(minutes=each) for each in minutes], "y": y})
    spans.to_csv(tmp_path / "spans.csv", index=False)
    text = [each.strftime("%I:%M %p") for each in clock]
    pl.DataFrame({"at": text, "y": y}).write_csv(tmp_path / "clock.csv")
    with xlsxwriter.Workbook(tmp_path / "clock.xlsx", {"default_date_format": "h:mm"}) as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["at", *clock[:-1], text[-1]])  # the last was typed as text
        sheet.write_column(0, 1, ["y", *y])
    sources = [spans, *tmp_path.iterdir(), pd.DataFrame({"at": clock, "y": y})]
    for training in sources:
        model = kinlearn.fit(training, "y", compare=False)
        expected = model.predict(spans)["prediction"].to_numpy()
        assert np.abs(expected - y).max() < 0.5
        for rows in (*sources, pl.DataFrame({"at": clock})):
            np.testing.assert_allclose(model.predict(rows)["prediction"], expected, rtol=1e-6)


@pytest.mark.parametrize(
    "layout", ["%G-W%V", "%GW%V", "%G-W%V-%u", "%GW%V%u", "%G Week %V", "W%V %G", "KW %V/%G"]
)
def test_an_iso_week_is_its_monday(layout):
    weekday = 3 if "%u" in layout else 1
    weeks = [(2020, 1), (2020, 53), (2021, 1), (2023, 5)]
    days = [datetime.fromisocalendar(*week, weekday) for week in weeks]
    assert values([day.strftime(layout) for day in days]) == days


def test_a_week_that_the_year_lacks_is_an_error():
    with pytest.raises(ValueError, match=r"row 3.*not a date"):
        values(["2023-W51", "2023-W52", "2023-W53"])


def test_one_row_may_give_a_week_or_a_day():
    days = [date(2023, 1, 2) + timedelta(weeks=k) for k in range(30)]
    y = np.arange(30) + np.random.default_rng(0).normal(0, 0.1, 30)
    table = pl.DataFrame({"week": [day.strftime("%G-W%V") for day in days], "y": y})
    model = kinlearn.fit(table, "y", compare=False)
    expected = model.predict(table)["prediction"][4]
    for week in ("2023-W05", "2023W05", days[4]):
        assert model.predict_one({"week": week})["prediction"] == pytest.approx(expected)


@pytest.fixture(scope="module")
def shifts():
    """A table of text, its model, and its rows with typed cells."""
    rng = np.random.default_rng(0)
    minutes, weeks = rng.integers(360, 1200, 80).tolist(), np.arange(80) // 2
    y = np.array(minutes) / 60 + weeks + rng.normal(0, 0.1, 80)
    days = [date(2023, 1, 2) + timedelta(weeks=int(k)) for k in weeks]
    typed = pl.DataFrame({"at": [time(*divmod(each, 60)) for each in minutes], "week": days})
    text = typed.select(pl.col("at").dt.to_string("%H:%M"), pl.col("week").dt.to_string("%G-W%V"))
    return text, kinlearn.fit(text.with_columns(y=y), "y", compare=False), typed


def test_one_row_takes_a_typed_time_and_refuses_its_text(shifts):
    text, model, typed = shifts
    row, expected = typed.row(0, named=True), model.predict(text)["prediction"][0]
    span = timedelta(hours=row["at"].hour, minutes=row["at"].minute)
    exec(kinlearn.export(model, "python"), module := {})
    for predict in (model.predict_one, module["predict"]):
        for cell in (row["at"], span, span.total_seconds()):
            assert predict(row | {"at": cell})["prediction"] == pytest.approx(expected)
        with pytest.raises(ValueError, match="its seconds"):
            predict(text.row(0, named=True))


@pytest.mark.parametrize("engine", [sqlite3, duckdb], ids=["sqlite", "duckdb"])
def test_a_query_takes_seconds_and_days_and_refuses_other_text(engine, shifts):
    text, model, typed = shifts
    with pytest.warns(UserWarning, match="Give 'at' in seconds"):
        query = kinlearn.export(model, "sql", dialect=engine.__name__.rstrip("3"))

    def prediction(at, week):
        database = engine.connect(":memory:")
        database.execute('CREATE TABLE data AS SELECT ? AS "at", ? AS week', (at, week))
        return database.execute(query).fetchall()[0][2]

    at, day = typed.row(0)
    seconds, expected = 3600 * at.hour + 60 * at.minute, model.predict(text)["prediction"][0]
    for cell in (seconds, f"{seconds}.0"):
        assert prediction(cell, str(day)) == pytest.approx(expected)
    for row in ((text["at"][0], str(day)), (seconds, text["week"][0])):
        with pytest.raises(engine.Error, match=r"\d:\d|2023-W01"):
            prediction(*row)


def test_batches_read_times_as_the_whole_table_does(shifts, tmp_path):
    text, model, _ = shifts
    text.write_csv(path := tmp_path / "t.csv")
    assert model.predict(path, out_of_core=True).equals(model.predict(path))


def test_a_model_of_plain_numbers_refuses_times(tmp_path):
    hours = np.random.default_rng(0).integers(4, 10, 30)
    table = pl.DataFrame({"hours": hours, "y": hours + np.arange(30) % 3})
    kinlearn.fit(table, "y", compare=False, output=tmp_path / "m.npz")
    with pytest.raises(ValueError, match=r"row 1.*'7:30'.*plain numbers before"):
        kinlearn.predict(tmp_path / "m.npz", pl.DataFrame({"hours": ["7:30", "8:00"]}))


def race(times):
    return pl.DataFrame({"x": np.arange(40.0) % 7, "took": [times[k % 4] for k in range(40)]})


def test_a_target_that_may_be_hours_or_minutes_is_refused():
    with pytest.raises(ValueError, match=r"row 3.*'39:59'.*hours or minutes"):
        kinlearn.fit(race(["18:00", "22:05", "39:59", "31:10"]), "took", compare=False)


@pytest.mark.parametrize(
    ("times", "target", "is_in_doubt"),
    [
        (["4:05", "5:30", "6:10", "4:45"], "took", True),
        (["18:00", "22:05", "39:59", "31:10"], "x", True),
        (["18:00:00", "22:05", "39:59", "31:10"], "took", False),
    ],
)
def test_a_note_says_how_times_were_read(times, target, is_in_doubt):
    notes = kinlearn.fit(race(times), target, compare=False).model.notes
    assert "Clock times and durations, counted in seconds: took." in notes
    assert any("read as hours and minutes" in note for note in notes) == is_in_doubt


@pytest.mark.parametrize("layout", ["2020-{:02}", "{:02}/2020"])
def test_weeks_are_not_taken_for_months(layout):
    cells = [layout.format(1 + k % 12) for k in range(48)]
    table = pl.DataFrame({"week": cells, "y": np.random.default_rng(0).normal(size=48)})
    with pytest.raises(ValueError, match=r"row 1.*a week or a month"):
        kinlearn.fit(table, "y", compare=False)
    for options in ({"categorical": "week"}, {"formula": "y ~ C(week)"}):
        assert (
            kinlearn.fit(table, "y", compare=False, **options).model.kinds()["week"] == "category"
        )
    assert values(cells, "month")[1] == datetime(2020, 2, 1)
