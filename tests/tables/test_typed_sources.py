"""Workbooks, data frames and Parquet keep their cells' types and values, and names are only names."""

import re
import zipfile
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from cells import learned, read
from synthetic import shops

import kinlearn

ROLES = {"target": "sales", "task": "shop", "compare": False}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def workbook(columns, more=lambda book, sheet: None):
    """The header is at B2, so that nothing can rely on the first row or column."""
    with xlsxwriter.Workbook("a.xlsx") as book:
        sheet = book.add_worksheet()
        for place, (name, cells) in enumerate(columns.items(), 1):
            sheet.write_column(1, place, [name, *cells])
        more(book, sheet)
    return "a.xlsx"


@pytest.mark.parametrize("decimal", [None, ","])
def test_stored_numbers_are_never_parsed(decimal):
    columns = {"x": [1.125, 2.0, 1e-12], "mixed": [1.125, "2,5", "1.200"]}
    for data in (workbook(columns), pd.DataFrame(columns, dtype=object)):
        assert read(data, decimal=decimal)[1].rows() == [(1.125, 1.125), (2, 2.5), (1e-12, 1200)]


def test_formulas_count_only_with_their_values():
    def calculated(book, sheet):
        sheet.write_formula("C3", "=B3*2", None, 0)
        sheet.write_formula("C4", "=B4*2", None, 2)

    assert read(workbook({"a": [0, 1], "b": []}, calculated))[1]["b"].to_list() == [0, 2]
    path = workbook({"y": [1, 2, 4], "x": [1, 5, 2], "b": ["=B3*2", "=B4*2", "=B5*2"]})
    with zipfile.ZipFile(path) as old, zipfile.ZipFile("empty.xlsx", "w") as new:
        for name in old.namelist():  # as other writers leave them
            new.writestr(name, old.read(name).replace(b"</f><v>0</v>", b"</f><v/>"))
    for name in (path, "empty.xlsx"):
        with pytest.raises(
            ValueError, match=r"row 3: column 'b' has '=B3\*2', a formula that was never"
        ):
            kinlearn.fit(name, "y")
        assert kinlearn.fit(name, "y", drop="b").model.columns == ["x"]


def test_merged_cells_hold_for_all_their_rows():
    def merge(book, sheet):
        sheet.merge_range("B1:D1", "A title")
        sheet.merge_range("B3:B4", "north")
        sheet.merge_range("B5:B6", "south")
        sheet.merge_range("C3:D4", 1.125)

    frame = read(workbook({"region": [], "a": [None, None, 1, 2], "b": [None, None, 3]}, merge))[1]
    assert frame.rows() == [*[("north", 1.125, 1.125)] * 2, ("south", 1, 3), ("south", 2, None)]


def test_durations_are_seconds_and_dates_stay_dates():
    def timed(book, sheet):
        sheet.write_column("B3", [1 / 96, 100.5], book.add_format({"num_format": "[h]:mm"}))
        sheet.write_column("C3", [2, 45292.5], book.add_format({"num_format": "d/m/yy h:mm"}))

    frame = read(workbook({"wait": [], "day": []}, timed))[1]
    assert frame["wait"].to_list() == [900, 100.5 * 86_400]
    assert frame["day"][1] == datetime(2024, 1, 1, 12)


def test_an_early_date_is_no_duration_to_a_model_of_dates():
    def unknown(book, sheet):
        sheet.write("B3", 1, book.add_format({"num_format": "d/m/yyyy"}))

    schema = learned([datetime(1980, 5, 1)], "born")
    assert read(workbook({"born": []}, unknown), schema)[1].item() == datetime(1900, 1, 1)


def test_a_header_merged_over_two_rows_is_one_header():
    def merge(book, sheet):
        sheet.merge_range("B1:B2", "a")
        sheet.merge_range("C1:C2", "b")

    assert read(workbook({"a": [1, 2], "b": ["x", "y"]}, merge))[1].rows() == [(1, "x"), (2, "y")]


def test_a_hidden_sheet_is_passed_over_and_hidden_cells_are_named():
    def hide(book, old):
        (sheet := book.add_worksheet("New")).write_column("A1", ["y", 7, 8, 9])
        sheet.write_column("B1", ["x", 1, 3, 2])
        sheet.set_row(2, options={"hidden": True})
        sheet.set_column("B:B", options={"hidden": True})
        sheet.activate()
        old.hide()

    notes = kinlearn.fit(workbook({"y": [1, 2], "x": [3, 4], "z": [5, 6]}, hide), "y").model.notes
    assert "'New'" in notes[0] and "1 hidden row" in notes[1] and "1 column, 'x'" in notes[2]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([np.int64(1), 1.5, Decimal("2.50"), None], [1, 1.5, 2.5, None]),
        ([np.int64(101), "A7", "B"], ["101", "A7", "B"]),
        ([timedelta(hours=1), timedelta(seconds=1.5)], [3600, 1.5]),
        ([np.timedelta64(1, "h"), np.timedelta64(10**9, "ns")], [3600, 1]),
        ([True, None, False], [True, None, False]),
        ([datetime(2024, 5, 1), "2024-05-02"], [datetime(2024, 5, 1), datetime(2024, 5, 2)]),
    ],
)
def test_columns_of_python_objects(cells, expected):
    assert read(pd.DataFrame({"x": pd.Series(cells, dtype=object)}))[1]["x"].to_list() == expected


def test_a_date_among_numbers_is_not_a_number():
    with pytest.raises(ValueError, match="row 2: column 'x' has '2024-05-01"):
        read(pd.DataFrame({"x": [1.5, datetime(2024, 5, 1), 2.5]}))


def test_pandas_own_types():
    days = pd.date_range("2024-01-01", periods=2, freq="QS")
    frame = pd.DataFrame(
        {
            "band": pd.cut([1, 9], [0, 5, 10]),
            "span": pd.interval_range(0, 2),
            "wait": pd.to_timedelta([90, None], "s"),
            "flag": pd.array([True, None], "boolean"),
            **{unit: days.to_period(unit) for unit in "DWMQ"},
            "named": days.tz_localize("Asia/Tokyo").as_unit("s"),
            "fixed": days.tz_localize(timezone(timedelta(minutes=330))),
        }
    )
    typed = read(frame)[1]
    assert typed[:, :4].rows() == [
        ("(0, 5]", "(0, 1]", 90, True),
        ("(5, 10]", "(1, 2]", None, None),
    ]
    assert all(column.to_list() == list(days) for column in typed[:, 4:])


@pytest.mark.skipif(not hasattr(pl, "Extension"), reason="Older Polars gives the stored counts.")
def test_periods_and_intervals_are_the_same_in_parquet():
    units = ["Q", "Q-MAR", "M", "W", "W-TUE", "D", "h", "min"]
    frame = pd.DataFrame({u: pd.period_range("1969-12-31", periods=3, freq=u) for u in units})
    frame["year"] = pd.period_range("2024", periods=3, freq="Y")
    frame["span"] = pd.interval_range(0.5, 3.5, closed="left")
    frame.to_parquet("a.parquet")
    typed = read("a.parquet")[1]
    assert typed.equals(read(frame)[1])
    assert all(typed[unit].to_list() == list(frame[unit].dt.start_time) for unit in units)


def test_a_duration_can_name_a_task():
    frame = shops(60).with_columns(shop=pl.duration(minutes=1 + pl.int_range(60) % 2))
    assert kinlearn.fit(frame, **ROLES).model.tasks == ["120", "60"]


@pytest.mark.parametrize("dtype", ["Int64", "UInt64", "int64[pyarrow]", object])
@pytest.mark.filterwarnings("ignore:.*were left out")
def test_long_ids_and_labels_do_not_merge(dtype):
    ids = pd.Series([None, *(10**17 + k % 2 for k in range(59))], dtype=dtype)
    frame = pd.DataFrame({"shop": ids, "x": np.arange(60) % 2 + np.arange(60) / 200, "sales": ids})
    model = kinlearn.fit(frame, **ROLES, model="ridge").model
    assert model.tasks == model.classes == [str(10**17), str(10**17 + 1)]


def test_labels_of_columns_need_not_be_text():
    frame = shops().select("shop", "price", "visitors", "sales")
    numbered = pd.DataFrame(frame.rows())
    expected = kinlearn.predict(kinlearn.fit(frame, **ROLES, drop="visitors"), frame)
    assert kinlearn.predict(kinlearn.fit(numbered, 3, 0, drop=2, compare=False), numbered).equals(
        expected
    )
    with pytest.raises(ValueError, match="2 columns named '1'"):
        kinlearn.fit(numbered.set_axis([0, 1, "1", 3], axis=1), 3)


@pytest.mark.parametrize("name", ["__index_level_0__", "__null_dask_index__", "Unnamed: 0", ""])
def test_a_stored_index_is_not_a_feature(name):
    shops().sort("sales").with_row_index(name).sample(190, seed=0).write_parquet("a.parquet")
    for out_of_core in (False, True):
        model = kinlearn.fit("a.parquet", **ROLES, out_of_core=out_of_core).model
        assert name not in model.columns and "stored index" in model.notes[0]


@pytest.mark.parametrize(
    ("log", "kind"),
    [
        ("_delta_log/0.json", "Delta"),
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/a", "Hudi"),
    ],
)
def test_a_table_with_a_log_of_deletions_is_refused(log, kind):
    for path in (Path("t", log), Path("t/year=2024/a.parquet")):
        path.parent.mkdir(parents=True)
        shops().write_parquet(path)
    for folder in (".", "t", "t/year=2024"):
        with pytest.raises(ValueError, match=f"{kind} table, which include deleted rows"):
            kinlearn.fit(folder, **ROLES)


NUMBER, DAY = pl.col("k"), pl.date(2024, pl.col("k"), 1)


@pytest.mark.parametrize(
    "spellings",
    [
        [
            NUMBER,
            NUMBER.cast(pl.Float64),
            NUMBER.cast(pl.Decimal(10, 2)),
            pl.format("{}.00", NUMBER),
        ],
        [NUMBER / 2, (NUMBER / 2).cast(pl.Decimal(10, 3))],
        [
            DAY.cast(pl.String),
            DAY.cast(pl.Datetime("ns")),
            DAY.cast(pl.Datetime("ms")),
            DAY.dt.strftime("%Y-%m"),
            DAY.dt.strftime("%Y-%m-%dT00:00:00"),
        ],
        [
            DAY.cast(pl.Datetime("us", UTC.tzname(None))),
            DAY.cast(pl.Datetime("ns", "UTC")).dt.convert_time_zone("Asia/Tokyo"),
        ],
    ],
)
@pytest.mark.filterwarnings("error")
def test_an_id_or_a_category_matches_itself_across_sources(spellings):
    frame = shops(60).select("price", "sales", k=1 + pl.int_range(60) % 6)
    frames = [frame.with_columns(shop=each, kind=each.reverse()).drop("k") for each in spellings]
    for training in (frames[0], frames[-1]):
        model = kinlearn.fit(training, **ROLES, categorical="kind")
        first, *others = (kinlearn.predict(model, each).drop("task") for each in frames)
        assert all(first.equals(other) for other in others)


def test_codes_that_training_told_apart_stay_apart():
    frame = shops(60).with_columns(shop=pl.Series(["1.1", "1.10", "2.5"] * 20))
    model = kinlearn.fit(frame, **ROLES)
    with pytest.warns(kinlearn.UnseenTaskWarning):
        found = kinlearn.predict(model, frame[:2].with_columns(shop=pl.Series(["1.100", "2.50"])))
    assert len(model.model.tasks) == 3 and found["unseen_task"].to_list() == [True, False]


NAMES = {"shop": "PAR1", "day": "^d.*$", "price": "*", "promo": "count", "aisle": "^a$"}
NAMES |= {"visitors": "shape", "sales": "^.*$"}


@pytest.mark.parametrize("form", ["csv", "parquet", "xlsx", "pandas", "polars"])
@pytest.mark.filterwarnings("ignore:Row .* holds totals")
@pytest.mark.slow
def test_no_name_or_first_cell_is_a_pattern_or_a_signature(form):
    plain = shops().with_columns(pl.col("shop").replace("007", "x^2"))
    frame = pl.DataFrame([column.alias(NAMES[column.name]) for column in plain])
    data = {"polars": frame, "pandas": pd.DataFrame(frame.to_dict(as_series=False))}.get(
        form, f"a.{form}"
    )
    Path("a.csv").write_text(frame.write_csv() + "Total,,,,,,1\n", "utf-8")
    frame.write_parquet("a.parquet")
    if form == "xlsx":
        workbook({c.name: c.alias("").cast(pl.String).to_list() for c in frame})
    expected = kinlearn.predict(kinlearn.fit(plain, **ROLES), plain)["prediction"]
    for out_of_core in (False, True):
        model = kinlearn.fit(data, "^.*$", "PAR1", compare=False, out_of_core=out_of_core)
        found = kinlearn.predict(model, data, out_of_core=out_of_core)["prediction"]
        np.testing.assert_allclose(found, expected)
    assert set(kinlearn.stream(data, "count", drop="^.*$").model.columns) == {*NAMES.values()} - {
        "count",
        "^.*$",
    }


def test_a_sheet_keeps_long_ids_and_refuses_text_that_it_would_cut():
    frame = shops().with_columns(sales=10**17 + (pl.col("sales") > 1850).cast(pl.Int64))
    model = kinlearn.fit(frame, **ROLES, model="ridge")
    expected = kinlearn.predict(model, frame, output="out.xlsx")["prediction"]
    with zipfile.ZipFile("out.xlsx") as book:
        written = re.findall(r"<t>(\d{18})</t>", book.read("xl/worksheets/sheet1.xml").decode())
    assert list(map(int, written)) == expected.to_list()
    with (
        pytest.warns(kinlearn.UnseenTaskWarning),
        pytest.raises(ValueError, match=r"row 2 .*32,767"),
    ):
        kinlearn.predict(model, frame.with_columns(shop=pl.lit("x" * 40_000)), output="long.xlsx")
    assert not Path("long.xlsx").exists()
