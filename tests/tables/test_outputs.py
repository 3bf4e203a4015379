"""An output replaces only its own kind, and a command writes all of its outputs or none."""

import csv
import errno
import os
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import xlsxwriter

import kinlearn


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("outputs"), np.random.default_rng(0)
    x, z = rng.normal(size=(2, 80))
    table = pl.DataFrame({"y": x + rng.normal(0, 0.3, 80), "x": x, "=1+1": z})
    table.write_csv(folder / "data.csv")
    table.with_columns(y=pl.col("y") + 2 * x).write_csv(folder / "new.csv")
    table.with_columns(y=(pl.col("y") > 0).cast(int)).write_csv(folder / "labels.csv")
    table.write_excel(folder / "data.xlsx")
    np.savez(folder / "arrays.npz", x=x)
    kinlearn.fit(table, "y", compare=False, output=folder / "model.npz")
    shutil.copy(folder / "data.csv", folder / "data.dat")
    for name in ("other.npz", "model.bin", "model.html", "model.png", "model.sql"):
        shutil.copy(folder / "model.npz", folder / name)
    for ending in ("py", "sql", "onnx", "html", "svg", "pdf", "npz"):
        (folder / f"mine.{ending}").write_text("# My own work\n")
    table.write_parquet(folder / "data.parquet")
    table.select(baseline="x", dose="=1+1", score="y").write_csv(folder / "study.csv")
    predictions = kinlearn.predict(folder / "model.npz", table, output=folder / "predicted.csv")
    predictions.with_columns(table["y"]).write_csv(folder / "annotated.csv")
    with xlsxwriter.Workbook(folder / "sheets.xlsx") as book:
        predictions.write_excel(book)
        table.select("x").write_excel(book)
    kinlearn.embed(table, n_features=20, output=folder / "components.csv")
    return folder


@pytest.fixture
def files(made, command):
    """Copies them to where `command` runs, and gives a function for what is there."""
    shutil.copytree(made, ".", dirs_exist_ok=True)
    return lambda: {path.name: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize(
    "line",
    [
        "export model.npz --to sql -o data.csv",
        "export model.npz --to python -o data.dat",
        "export model.npz --to onnx -o data.xlsx",
        "export model.npz --to sql -o other.npz",
        "export model.npz --to sql -o model.sql",
        "export model.npz --to python -o model.bin",
        "export model.npz --to sql -o absent.csv",
        "update model.npz new.csv -o next.npz --report data.xlsx",
        "fit data.csv --target y -o next.npz --report model.html",
        "explain model.npz data.csv -o why.csv --plot model.png",
        "export model.npz --to table -o data.csv",
        "export model.npz --to table -o predicted.csv",
        "predict model.npz new.csv -o data.csv",
        "predict model.npz new.csv -o data.parquet",
        "predict model.npz new.csv -o data.xlsx",
        "predict model.npz new.csv -o annotated.csv",
        "predict model.npz new.csv -o sheets.xlsx",
        "explain model.npz new.csv -o study.csv",
        "explain model.npz new.csv -o predicted.csv",
        "embed new.csv -o data.csv",
        "export model.npz --to python -o mine.py",
        "export model.npz --to sql -o mine.sql",
        "export model.npz --to onnx -o mine.onnx",
        "fit data.csv --target y -o next.npz --report mine.html",
        "fit data.csv --target y -o mine.npz",
        "explain model.npz data.csv -o why.csv --plot mine.svg",
        "explain model.npz data.csv -o why.csv --plot mine.pdf",
    ],
)
def test_an_output_does_not_replace_another_kind(line, command, files):
    before = files()
    status, _, errors = command(*line.split())
    assert status == 1 and "Cannot write" in errors
    assert files() == before


@pytest.mark.parametrize("to", ["sql", "python", "onnx"])
def test_an_export_replaces_its_own_kind_under_any_name(to, command, files):
    for name in ("exported", "exported", "exported.txt", "exported.txt"):
        assert command("export", "model.npz", "--to", to, "-o", name).status == 0
    other = "sql" if to == "python" else "python"
    assert command("export", "model.npz", "--to", other, "-o", "exported").status == 1


@pytest.mark.parametrize(
    "line",
    [
        "predict model.npz data.csv -o out.csv.gz",
        "predict model.npz data.csv -o out.parquet",
        "explain model.npz data.csv -o out.tsv --plot why.png",
        "explain model.npz data.csv -o out.xlsx --plot why.svg",
        "explain model.npz data.csv -o out.parquet --plot why.pdf",
        "export model.npz --to table -o out.csv",
        "embed data.csv --n-features 20 --components 1 -o out.csv --report page.html",
    ],
)
def test_a_command_replaces_its_earlier_outputs(line, command, files):
    assert [command(*line.split()).status for _ in range(2)] == [0, 0]


def test_predictions_replace_those_of_another_model_and_an_empty_file(files):
    labels = kinlearn.fit("labels.csv", "y", compare=False)
    Path("empty.csv").touch()
    for name in ("predicted.csv", "empty.csv"):
        for model, column in ((labels, "probability_1"), ("model.npz", "lower")):
            kinlearn.write_predictions(model, "data.csv", name)
            assert column in pl.read_csv(name).columns


def test_a_workbook_report_replaces_a_report_and_a_table_does_not(command, files):
    result = kinlearn.update("model.npz", "new.csv", compare=False, report="review.xlsx")
    kinlearn.write_report(result, "review.xlsx")
    with pytest.raises(ValueError, match="holds a table"):
        kinlearn.write_report(result, "data.xlsx")
    assert "holds a report" in command("predict", "model.npz", "new.csv", "-o", "review.xlsx").err


SEVERAL = [
    "fit data.csv --target y --no-compare -o other.npz --report last.html",
    "embed data.csv --n-features 20 -o components.csv --save-model next.npz --report last.html",
    "relate data.csv --x x --y y --n-features 20 --save-model other.npz --report last.html",
    "stream labels.csv --labels y -o other.npz --report last.html",
    "update model.npz new.csv --no-compare -o other.npz --report first.xlsx --report last.html",
]


@pytest.mark.parametrize("line", SEVERAL)
def test_a_failed_report_leaves_every_file_as_it_was(line, command, files, monkeypatch):
    def fail(result):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("kinlearn.workflows.reporting._page_of", fail)
    before = files()
    status, _, errors = command(*line.split())
    assert status == 1 and "No space" in errors
    assert files() == before


def test_a_row_that_cannot_be_plotted_leaves_no_table(command, files):
    before = files()
    line = "explain model.npz data.csv -o why.csv --plot why.png --row 999"
    assert "only 80 rows" in command(*line.split()).err
    assert files() == before


@pytest.mark.parametrize("locked", ["components.csv", "other.npz", "absent.npz"])
def test_a_file_that_cannot_be_replaced_brings_the_others_back(locked, command, files, monkeypatch):
    def replace(source, target, real=os.replace):
        if Path(target).name == locked:
            raise PermissionError(errno.EACCES, "Another program has it open", str(source))
        real(source, target)

    monkeypatch.setattr(os, "replace", replace)
    model, before = "other.npz" if locked == "other.npz" else "absent.npz", files()
    line = f"embed data.csv --n-features 20 -o components.csv --save-model {model}"
    assert f"{locked}: Another program" in command(*line.split()).err
    assert files() == before


def test_a_header_is_no_formula(command, files):
    header, *rows = csv.reader(command("explain", "model.npz", "data.csv").out.splitlines())
    assert header == ["baseline", "x", "'=1+1", "score"] and len(rows) == 80


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("fit data.csv --target x --target=y -o m.npz", "--target takes one value"),
        ("predict model.npz data.csv -o a.csv --output b.csv", "--output takes one value"),
        ("predict model.npz data.csv --in-memory --out-of-core", "--out-of-core or --in-memory"),
        ("stream labels.csv --labels y --bits 8 --bits 9 -o m.npz", "--bits takes one value"),
        ("export model.npz --to sql", "Missing option"),
    ],
)
def test_a_single_value_is_given_exactly_once(line, complaint, command, files):
    before = files()
    status, _, errors = command(*line.split())
    assert status == 2 and complaint in errors
    assert files() == before


def test_lists_and_plain_flags_may_be_repeated(command, files):
    line = "embed data.csv --n-features 20 --drop y --drop x --json --json -o out.csv"
    assert command(*line.split()).status == 0


@pytest.mark.parametrize("name", ["rows.dat", "rows", "rows.csv"])
def test_a_model_does_not_replace_a_table_of_any_name(name, tmp_path):
    (path := tmp_path / name).write_text(text := "x,y\n0,1\n1,3\n2,4\n")
    with pytest.raises(ValueError, match=r"it holds|table's name"):
        kinlearn.fit([{"x": 0, "y": 1}], "y", output=path)
    with pytest.raises(ValueError, match="which a model would replace"):
        kinlearn.save(kinlearn.MultiTaskRidge().fit([[0.0], [1.0], [2.0]], [1.0, 3.0, 4.0]), path)
    assert path.read_text() == text
