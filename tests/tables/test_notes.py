"""Notes under a table's rows are left out by every command, and rows with gaps are not."""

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
