"""Notes under a table's rows are left out by every command, and rows with gaps are not."""

import warnings

import numpy as np
import polars as pl
import pytest
from cells import read

import kinlearn
from kinlearn.tables import source
from kinlearn.tables.table import Dialect

NOTES = [",,,", "Data from database: Indicators,,,", "Revised: 01/31/2024,,,"]


def panel(path, footer, n_rows=120, first=lambda row: 2000 + row // 10):
    rng = np.random.default_rng(0)
    rows = [
        f"{first(row)},Land {row % 10},{rng.uniform(1, 50):.2f},{rng.normal(70, 3):.2f}"
        for row in range(n_rows)
    ]
    path.write_text("\n".join(["first,land,income,life", *rows, *footer]) + "\n")
    return path


def town(row):
    return ["Paris", "New York", "Rio de Janeiro"][row % 3]


@pytest.mark.parametrize("out_of_core", [False, True])
def test_every_command_reads_the_same_rows(out_of_core, tmp_path):
    clean, noted = panel(tmp_path / "clean.csv", []), panel(tmp_path / "noted.csv", NOTES)
    options = {"out_of_core": out_of_core}
    result = kinlearn.fit(noted, "life", "land", compare=False, **options)
    assert any("from row 123 on" in note for note in result.model.notes)
    for function in (kinlearn.predict, kinlearn.explain):
        with pytest.warns(UserWarning, match="notes under the table"):
            assert function(result, noted, **options).equals(function(result, clean, **options))
    updated = kinlearn.update(result, noted, compare=False, **options)
    assert any("notes under the table" in note for note in updated.notes)


@pytest.mark.parametrize(
    "footer",
    [
        NOTES,
        ["Source: a statistics office, 2024,,"],
        ["* provisional,,,", "Paris,,,"],
        ["", "Made by the office,,,"],
        ["Total,,3000,8400", "These figures may yet be revised,,,"],
    ],
    ids=str,
)
def test_notes_under_names_are_left_out(footer, tmp_path):
    assert len(read(panel(tmp_path / "t.csv", footer, first=town))[1]) == 120


@pytest.mark.parametrize(
    ("first", "last"),
    [
        (town, ["Santa Cruz de Tenerife,,,"]),
        (town, ["", "Los Angeles,,,"]),
        (str, ["121,,,", "NA,,,"]),
        (lambda row: f"Note: call {row}", ["Note: call back,,,"]),
        (lambda row: f"It was the best of {row} times", ["", "It was the worst of all times,,,"]),
    ],
)
def test_a_last_row_with_gaps_stays(first, last, tmp_path):
    path = panel(tmp_path / "t.csv", last, first=first)
    assert len(read(path)[1]) == 120 + sum(map(bool, last))


def test_a_workbook_has_notes_too(tmp_path):
    table = pl.read_csv(panel(tmp_path / "t.csv", NOTES, first=town))
    table.write_excel(tmp_path / "t.xlsx")
    assert len(read(tmp_path / "t.xlsx")[1]) == 120


@pytest.mark.parametrize("n_rows", range(36, 42))
def test_a_stream_drops_a_footer_wherever_its_batches_end(n_rows, tmp_path, monkeypatch):
    monkeypatch.setattr(source, "STREAM_ROWS", 20)
    path = panel(tmp_path / "t.csv", ["Total,,1,1", *NOTES], n_rows)
    with pytest.warns(UserWarning, match="left out"):
        assert sum(batch.n_rows for batch in source.stream_batches(path, [], Dialect())) == n_rows


def counts_of_rows(path):
    """Read whole, in batches, and as a stream."""
    batches = source.open_source(path, [], Dialect(), source.Batching()).readers.collect()
    with warnings.catch_warnings(action="ignore"):
        streamed = sum(batch.n_rows for batch in source.stream_batches(path, [], Dialect()))
    return {len(read(path)[1]), sum(each.read(()).n_rows for each in batches), streamed}


@pytest.mark.parametrize(
    "footer",
    [
        ["Source: ONS"],
        ["", "Source: ONS", "* provisional, and rounded"],
        ["Source: ONS, Eurostat, the OECD, the IMF, 2024"],
        ["Total,,3000,8400", "Source: ONS"],
        ["(120 rows)"],
    ],
    ids=str,
)
@pytest.mark.parametrize("batch", [11, 121])
def test_a_note_needs_no_padding(footer, batch, tmp_path, monkeypatch):
    monkeypatch.setattr(source, "STREAM_ROWS", batch)
    assert counts_of_rows(panel(tmp_path / "t.csv", footer, first=town)) == {120}


@pytest.mark.parametrize(
    "rest",
    [["Par"], ["Paris,Land 1"], ["Paris", "Source: ONS"], ["Source: ONS", "Paris,Land 1,2.5,70"]],
    ids=str,
)
def test_a_short_row_that_is_no_note_under_the_table_is_an_error(rest, tmp_path, monkeypatch):
    monkeypatch.setattr(source, "STREAM_ROWS", 121)
    path = panel(tmp_path / "t.csv", rest, first=town)
    for reading in (
        lambda: read(path),
        lambda: source.open_source(path, [], Dialect(), source.Batching()),
        lambda: list(source.stream_batches(path, [], Dialect())),
    ):
        with pytest.raises(ValueError, match=r"row 122: it has \d field"):
            reading()


@pytest.mark.parametrize(
    ("words", "n_rows"),
    [("Average", 120), ("Total Average", 120), ("Min Max Mean Total", 120), ("Average", 2500)],
)
def test_rows_of_statistics_are_left_out(words, n_rows, tmp_path):
    numbers = pl.read_csv(panel(tmp_path / "t.csv", [], n_rows, town))["income", "life"]
    methods = {"Average": "mean", "Total": "sum"}
    footer = [
        "{},,{:.2f},{:.2f}".format(
            word, *getattr(numbers, methods.get(word, word.lower()))().row(0)
        )
        for word in words.split()
    ]
    assert counts_of_rows(panel(tmp_path / "t.csv", footer, n_rows, town)) == {n_rows}


@pytest.mark.parametrize("rest", [["Average,,3.5,66.1"], ["Max,,3.5,66.1", "Total,,3000,8400"]])
def test_a_level_that_is_named_like_a_statistic_stays(rest, tmp_path):
    assert counts_of_rows(panel(tmp_path / "t.csv", rest, first=town)) == {121}
