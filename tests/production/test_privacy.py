"""Values that are too rare for a coefficient are planted in a table, and looked for in every output."""

import io
import zipfile

import numpy as np
import polars as pl
import pytest

import kinlearn

pytestmark = [
    pytest.mark.usefixtures("few_folds"),
    pytest.mark.filterwarnings("ignore::UserWarning"),
]
MARK = "zqxj"


def people(seed, n=300):
    """Each address occurs once, beside blanks. Each town that is marked does too, in two spellings."""
    rng, rows = np.random.default_rng(seed), np.arange(n)
    x, kind = rng.normal(size=n), rng.integers(2, size=n)
    y = (1 + seed) * x + kind + rng.normal(0, 0.3, n)
    return pl.DataFrame(
        {
            "g": rng.integers(4, size=n),
            "x": x,
            "email": [f"{MARK}{seed}-{k}@example.org" if k % 8 else None for k in rows],
            "town": [["Ayr", "ayr", "Ely"][2 * kind[k] or k % 2] for k in rows],
            "remark": [f"{MARK} remark {seed} {k}" for k in rows],
            "y": y,
        }
    ).with_columns(town=pl.when(pl.int_range(n) % 9 == 0).then(pl.col("remark")).otherwise("town"))


def holds_mark(content):
    """In any letter case, in an archive too, and as NumPy stores text."""
    if zipfile.is_zipfile(io.BytesIO(content)):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return any(holds_mark(archive.read(name)) for name in archive.namelist())
    return MARK.encode() in content.replace(b"\0", b"").lower()


def leaks(folder):
    files = list(folder.iterdir())
    assert files
    return [file.name for file in files if holds_mark(file.read_bytes())]


def test_the_search_finds_a_value_that_has_a_coefficient(tmp_path):
    kinlearn.fit(people(0), "y", "email", compare=False, output=tmp_path / "model.npz")
    assert leaks(tmp_path) == ["model.npz"]


@pytest.mark.parametrize(
    ("options", "exports"),
    [
        ({"task": "g"}, "sql python onnx table"),
        ({"task": "g", "out_of_core": True}, "python"),
        ({"task": "g", "model": "lasso"}, "sql python onnx table"),
        ({"task": "g", "model": "svm"}, "sql python onnx"),
        ({"task": "g", "model": "npsvm", "kernel": "rbf"}, "python onnx"),
        ({"task": "g", "shape": "smooth"}, "sql python onnx table"),
        ({"task": "g", "shape": "trees"}, "sql python onnx"),
        ({"formula": "y ~ x + (1 | g)"}, "sql python onnx table"),
    ],
)
def test_fit_and_its_exports(options, exports, tmp_path):
    rows = people(0)
    if "svm" in options.get("model", ""):
        rows = rows.with_columns(pl.col("y") > 0.5)
    model = kinlearn.fit(rows, "y", compare=False, output=tmp_path / "model.npz", **options).model
    for to in exports.split():
        ending = {"python": "py", "table": "csv"}.get(to, to)
        kinlearn.export(model, to, output=tmp_path / f"model.{ending}")
    if "sql" in exports:
        kinlearn.export(model, "sql", check=tmp_path / "check.sql")
    assert not leaks(tmp_path)

    rare = rows[9]  # its address and its town were each in this one training row
    unseen = rare.with_columns(email=pl.lit("new@example.org"), town=pl.lit("Rye"))
    assert model.predict(rare).equals(model.predict(unseen))
    assert model.predict_one(rare.row(0, named=True)) == model.predict_one(
        unseen.row(0, named=True)
    )


def test_reports_updates_and_imports(tmp_path):
    first = kinlearn.fit(people(0), "y", "g", report=tmp_path / "fit.html").model
    reports = [tmp_path / "update.html", tmp_path / "update.xlsx"]
    result = kinlearn.update(first, people(1), output=tmp_path / "new.npz", report=reports)
    assert not result.kept
    table = kinlearn.export(result.model, "table", output=tmp_path / "table.csv")
    imported = kinlearn.import_model(table, people(0), "y", output=tmp_path / "imported.npz")
    kinlearn.export(imported, "python", output=tmp_path / "imported.py")
    assert not leaks(tmp_path)


def test_the_other_commands(tmp_path):
    rows, files = people(0), lambda name: (tmp_path / f"{name}.npz", tmp_path / f"{name}.html")
    model, report = files("embed")
    kinlearn.embed(rows, n_features=20, clusters=2, save_model=model, report=report)
    model, report = files("relate")
    kinlearn.relate(
        rows,
        ["x", "email", "town"],
        "y",
        components=1,
        n_features=20,
        save_model=model,
        report=report,
    )
    model, report = files("stream")
    rows = rows.with_columns(pl.col("y") > 0.5, letter="Dear sir, about my " + pl.col("remark"))
    assert kinlearn.stream(rows, "y", output=model, report=report).model.recipe.text == ["letter"]
    assert not leaks(tmp_path)


def test_email_addresses_that_recur_are_left_out(tmp_path):
    rng = np.random.default_rng(0)
    x, people = rng.normal(size=300), rng.integers(150, size=300)
    emails = [f"person{k}@example.org" if k < 120 else "none" for k in people]
    table = pl.DataFrame({"x": x, "contact": emails, "y": x + rng.normal(size=300)})
    result = kinlearn.fit(table, "y", compare=False, report=tmp_path / "page.html")
    kinlearn.save(result.model, tmp_path / "model.npz", compress=False)
    for to in ("sql", "table"):
        kinlearn.export(result, to, output=tmp_path / f"{to}.txt")
    for path in tmp_path.iterdir():
        assert b"example.org" not in path.read_bytes().replace(b"\0", b"")
    notes = " ".join(result.model.notes)
    assert "--keep contact" in notes and "--task" not in notes
    assert "contact" in kinlearn.fit(table, "y", keep="contact", compare=False).model.columns
    with pytest.warns(UserWarning, match="'contact' looks like a row number or an id"):
        kinlearn.embed(table, n_features=20)
