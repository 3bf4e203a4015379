"""Files as people save them give the clean file's model, or a message that names the cause."""

import csv
import gzip
import io
import unicodedata
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from synthetic import shops

import kinlearn
from kinlearn.tables import source as sources
from kinlearn.tables.table import Dialect

FRAME = shops(120).with_columns(price=pl.when(pl.int_range(120) != 7).then("price"))
HEADER, ROWS = FRAME.columns, FRAME.rows()


def text(separator=",", header=HEADER, **spell):
    out = io.StringIO()
    rows = (
        [spell.get(name, lambda value: value)(cell) for name, cell in zip(HEADER, row, strict=True)]
        for row in ROWS
    )
    csv.writer(out, delimiter=separator, lineterminator="\n").writerows([header, *rows])
    return out.getvalue()


def european(value):
    return "" if value is None else f"{value:,}".translate(str.maketrans(",.", ".,"))


def predictions(source, **options):
    result = kinlearn.fit(source, "sales", "shop", compare=False, **options)
    return kinlearn.predict(result, source, **options)["prediction"].to_numpy()


@pytest.fixture(scope="module")
def expected():
    return predictions(FRAME)


CLEAN = text()
SAME = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "tabs": text("\t"),
    "semicolons": text(";"),
    "european": text(";", price=european, sales=european, visitors=european),
    "thousands": text(sales=lambda v: f"${v:,.2f}", visitors=lambda v: f"{v:,}"),
    "title": '"Sales" by shop, 2024\nExported by:,someone\n\n' + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n  \n,,,,,,\n", 3),
    "totals": CLEAN + "Total,,1,,,2,3\n",
    "totals in German": CLEAN + "Summe,,,,,,3\n",
    "totals with no mark": CLEAN + f"All shops,,,,,{FRAME['visitors'].sum()},9\n",
    "header case": text(header=[f" {name.upper()} " for name in HEADER]),
    "spaces": text(shop=" {} ".format, sales=" {} ".format),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "index column": "".join(f"{k or ''},{line}" for k, line in enumerate(CLEAN.splitlines(True))),
    "letter case": CLEAN.replace("Bakery", "BAKERY", 5).replace("shop 3", "Shop 3", 2),
    "decomposed accents": CLEAN.replace("Café", unicodedata.normalize("NFD", "Café"), 3),
    "missing as text": text(price=lambda v: "n/a" if v is None else v),
    "day first": text(day="{:%d/%m/%Y}".format),
    "month first": text(day=lambda d: f"{d.month}/{d.day}/{d.year} 12:00 AM"),
    "month name": text(day="{:%A, %B %d, %Y}".format),
    "zoned": text(day="{:%Y-%m-%dT02:30:00+02:30}".format),
}


@pytest.mark.parametrize("name", SAME)
def test_same_result(name, tmp_path, expected):
    (path := tmp_path / "data.csv").write_bytes(SAME[name].encode())
    with (
        pytest.warns(UserWarning, match="left out")
        if name.startswith(("totals", "index column"))
        else np.errstate()
    ):
        np.testing.assert_allclose(predictions(path), expected)


def test_other_formats(tmp_path, expected):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    FRAME.write_parquet(tmp_path / "a.parquet")
    frame = pd.DataFrame(FRAME.to_dict(as_series=False))
    typed = frame.astype({"day": "datetime64[ns]", "aisle": "category", "price": "Float64"})
    for source in (tmp_path / "a.csv.gz", tmp_path / "a.parquet", frame, typed):
        np.testing.assert_allclose(predictions(source), expected)
    for encoding in ("cp1252", "utf-16"):
        (tmp_path / "b.csv").write_bytes(CLEAN.encode(encoding))
        np.testing.assert_allclose(predictions(tmp_path / "b.csv", encoding=encoding), expected)


@pytest.mark.filterwarnings("ignore:Read the sheet")
def test_workbook_with_a_cover_sheet_a_title_and_tiny_numbers(tmp_path, expected):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx", {"default_date_format": "d/m/yy"}) as book:
        book.add_worksheet("Cover").write(0, 0, "sales")
        book.add_worksheet("Empty")
        sheet = book.add_worksheet("Data")
        sheet.write(0, 1, "A title")
        tiny = FRAME.with_columns(pl.col("visitors") * 1e-12).rows()
        for number, row in enumerate([HEADER, *tiny], 2):
            sheet.write_row(number, 1, row)
    np.testing.assert_allclose(predictions(tmp_path / "a.xlsx"), expected)


def test_a_workbook_whose_numbers_are_european_text(tmp_path, expected):
    text = pl.col("price", "sales", "visitors").map_elements(european, pl.String)
    FRAME.with_columns(text).write_excel(tmp_path / "a.xlsx")
    for options in ({}, {"decimal": ","}):
        np.testing.assert_allclose(predictions(tmp_path / "a.xlsx", **options), expected)


EARLY = "".join(text(day="{:%d/%m/%Y}".format).splitlines(True)[:60])
GROUPED = text(";", visitors=european, price=lambda v: round(v or 1), sales=round)
REFUSED = {
    "stray word": (
        CLEAN.replace(f",{ROWS[4][2]},", ",about 5,", 1),
        "row 6: column 'price' has 'about 5'",
    ),
    "frequent word": (
        text(price=lambda v: v if v and v < 10 else "unknown"),
        "'price' has 'unknown'",
    ),
    "utf-16 with no mark": (CLEAN.replace("é", "e").encode("utf-16-le"), "--encoding"),
    "infinity": (CLEAN.replace(f",{ROWS[4][2]},", ",inf,", 1), "row 6: .* infinite"),
    "units": (text(price=lambda v: v and f"{v} kg"), "row 2: column 'price' .* not a number"),
    "bad date": (CLEAN.replace("2024-01-02", "2024-02-31", 1), "row 8: column 'day'"),
    "date order": (EARLY, "row 8: .*--date-order"),
    "thousands or decimal": (GROUPED, "'visitors' .*--decimal"),
    "short row": (CLEAN + "007,2024-02-01,3\n", "row 122: it has 3 fields"),
    "long row": (CLEAN.replace('"', ""), "it has 8 fields"),
    "open quote": (CLEAN + '007,2024-02-01,3,True,Fruit,1,"5\n', "row 122: a quotation mark"),
    "repeated name": (CLEAN.replace("visitors", "price"), "2 columns named 'price'"),
    "misspelt name": (CLEAN.replace("sales", "sale"), "no column 'sales'; did you mean 'sale'"),
    "no rows": (CLEAN.splitlines()[0], "no rows"),
    "empty": ("\n", "is empty"),
    "encoding": (CLEAN.encode("cp1252"), "row 4: .*--encoding"),
    "cut gzip": (gzip.compress(CLEAN.encode())[:-20], "damaged gzip"),
    "cut parquet": (b"PAR1" + bytes(50), "damaged Parquet"),
    "not a workbook": (b"PK\x03\x04" + bytes(50), "not a spreadsheet"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refused_with_the_cause(name, tmp_path):
    content, message = REFUSED[name]
    (path := tmp_path / "data.csv").write_bytes(
        content.encode() if isinstance(content, str) else content
    )
    with pytest.raises(ValueError, match=f"data.csv.*{message}"):
        predictions(path)


def test_options_settle_what_is_ambiguous(tmp_path):
    (path := tmp_path / "data.csv").write_text(EARLY, encoding="utf-8")
    np.testing.assert_allclose(predictions(path, date_order="dmy"), predictions(FRAME[:59]))
    path.write_text(GROUPED, encoding="utf-8")
    whole = FRAME.with_columns(pl.col("price").fill_null(1).round(), pl.col("sales").round())
    np.testing.assert_allclose(predictions(path, decimal=","), predictions(whole))


def test_ids_stay_text():
    frame = FRAME.with_columns(
        pl.col("shop").replace({"shop 3": "7", "shop 4": "ab", "shop 5": "AB"})
    )
    merged = kinlearn.fit(frame, "sales", "shop", compare=False).model
    assert merged.tasks == ["007", "7", "AB", "Café", "NA"]
    assert any("letter case were merged" in note for note in merged.notes)
    assert len(kinlearn.fit(frame, "sales", "shop", compare=False, keep_case=True).model.tasks) == 6


@pytest.mark.parametrize("last", [10**6, FRAME["visitors"].max() + FRAME["visitors"].min()])
def test_a_large_last_value_is_not_a_total(last, tmp_path):
    (tmp_path / "a.csv").write_bytes(f"{CLEAN}007,2024-02-01,3,True,Fruit,{last},1900\n".encode())
    assert sources.open_source(tmp_path / "a.csv", [], Dialect()).n_lines == 121


@pytest.mark.parametrize("n_rows", [4, 5, 6, 10])
def test_totals_end_a_stream_wherever_its_batches_end(n_rows, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "STREAM_ROWS", 5)
    (path := tmp_path / "data.csv").write_text("a,b\n" + "x,1\n" * n_rows + "Total,9\n\n")
    with pytest.warns(UserWarning, match=f"Row {n_rows + 2} holds totals"):
        tables = list(sources.stream_batches(path, [], Dialect()))
    assert pl.concat(table.frame for table in tables).rows() == [("x", "1")] * n_rows


ROW = pl.int_range(pl.len())
HIGH = pl.col("sales") > 1850


@pytest.mark.parametrize(
    ("name", "column", "warning"),
    [
        ("cents", pl.when(ROW > 5).then(100 * pl.col("sales") + 3), "copy of the target"),
        ("week", ROW % 9 * 7 + 45_000, "date numbers"),
        ("kind", (ROW % 3).replace_strict({0: "Tea", 1: "Tea.", 2: "Jam"}), "'Tea', 'Tea.'"),
        ("paid", ROW.shuffle(0) ** 2, None),
        ("region_id", ROW % 9, None),
    ],
)
def test_suspect_columns(name, column, warning):
    with warnings.catch_warnings(record=True, action="always") as caught:
        kinlearn.fit(FRAME.with_columns(column.alias(name)), "sales", "shop", compare=False)
    assert [warning in str(each.message) for each in caught] == [True] * bool(warning)


def test_a_label_under_other_names_is_a_copy():
    frame = FRAME.with_columns(grade=HIGH.replace_strict({True: "A", False: "B"}), sales=HIGH)
    with pytest.warns(UserWarning, match="'grade' looks like a copy"):
        kinlearn.fit(frame, "sales", model="ridge", compare=False)


def test_a_target_that_is_a_sum_of_columns_is_suspected(few_folds):
    frame = shops().with_columns(sales=100 * pl.col("price") + pl.col("visitors"))
    comparison = kinlearn.fit(frame, "sales", "shop").comparison
    assert "all but exact" in comparison.verdict[0] and not comparison.sharing_helps
