"""Explanations, scoring in process, warnings of unusual rows, notebooks, and a light start."""

import pickle
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from production_cases import KIND, MODELS, SHOP, SIZE, fitted, table
from synthetic import shops

import kinlearn
from kinlearn._base import progress
from kinlearn.trees.forest import Forest, TreeSplit

pytestmark = [
    pytest.mark.usefixtures("few_folds"),
    pytest.mark.filterwarnings("ignore::UserWarning"),
]


@pytest.mark.parametrize("case", MODELS)
def test_the_parts_add_up_to_the_score(case):
    model, rows = fitted(case), table(case, 100, 2, is_new=True)
    found, predicted = kinlearn.explain(model, rows), kinlearn.predict(model, rows)
    if model.classes:
        expected = predicted["score"].to_numpy()
        assert len(model.classes) == 2 or found["label"].equals(predicted["prediction"])
    else:
        expected = model.predictor.family.link.score(predicted["prediction"].to_numpy())
    parts = found.drop("score", "label", strict=False)
    assert set(parts.columns) == {
        "baseline",
        *model.encoding.kinds,
        *model.overview()["groupings"],
        *["years"],
    }
    np.testing.assert_allclose(parts.to_numpy().sum(axis=1), expected, atol=1e-9)
    np.testing.assert_allclose(found["score"].to_numpy(), expected, atol=1e-9)


def test_each_part_goes_to_its_own_column():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(rng.normal(size=(2000, 3)), ["a", "b", "score"]).with_columns(
        g=rng.integers(4, size=2000)
    )
    frame = frame.with_columns(y=3 * pl.col("a") + 2 * (pl.col("b") > 0) + pl.col("g"))
    found = kinlearn.explain(kinlearn.fit(frame, "y", "g", shape="trees", compare=False), frame)
    truth = {"a": 3 * frame["a"], "b": 2.0 * (frame["b"] > 0), "g": frame["g"], "score (column)": 0}
    assert max((found[name] - values).std() for name, values in truth.items()) < 0.15


def test_a_split_is_credited_with_the_change_in_the_mean():
    splits = [TreeSplit(0, 1, 0.0, [], 0b001), TreeSplit(0, 0, 0.0, [], 0b011)]
    means, credits = Forest.of([np.array([0.0, 4, 8])], [np.array([1, 1, 2])], [0], splits).credits(
        2
    )
    assert means.tolist() == [5] and credits[0].tolist() == [[-3, -2], [-3, 2], [3, 0]]


def test_commands(command):
    kinlearn.save(fitted("poisson"), "model.npz")
    table("poisson", 20, 3).write_csv("rows.csv")
    assert not command("explain", "model.npz", "rows.csv", "-o", "why.csv").status
    assert (
        command("explain", "model.npz", "rows.csv", "--plot", "why.svg").out
        == Path("why.csv").read_text()
    )
    assert pl.read_csv("why.csv").height == 20 and "<svg" in Path("why.svg").read_text()
    assert (
        "only 20 rows"
        in command("explain", "model.npz", "rows.csv", "--plot", "a.png", "--row", 21).err
    )
    assert command("export", "model.npz", "--to", "table", "-o", "t.xlsx").out == "Saved t.xlsx.\n"
    assert (
        "Imported unchanged"
        in command("import", "t.xlsx", "rows.csv", "--target", "y", "-o", "m.npz").out
    )
    for arguments in (["export", "model.npz", "--to", "sql"], ["explain", "model.npz", "rows.csv"]):
        assert command(*arguments, "-o", "model.npz").status == 1
    assert kinlearn.load("model.npz").target == "y"


def test_the_waterfall_runs_from_the_baseline_to_the_score():
    found = kinlearn.explain(fitted("ridge"), table("ridge", 3, 3))
    bars = kinlearn.waterfall(found, 2).axes[0].patches
    assert bars[0].get_x() == pytest.approx(found["baseline"][2])
    assert bars[-1].get_x() + bars[-1].get_width() == pytest.approx(found["score"][2])


def test_dicts_and_threads(tmp_path):
    kinlearn.save(fitted("ridge"), tmp_path / "model.npz")
    model, rows = kinlearn.load(tmp_path / "model.npz"), table("ridge", 40, 4)
    expected = kinlearn.predict(fitted("ridge"), rows)
    found = kinlearn.predict(model, rows.to_pandas().to_dict("records"))
    assert_frame_equal(found, expected, rel_tol=1e-12)
    with ThreadPoolExecutor(4) as pool:
        ones = [each["prediction"] for each in pool.map(model.predict_one, rows.to_dicts())]
        tables = pl.concat(pool.map(model.predict, ([row] for row in rows.to_dicts())))
    np.testing.assert_allclose([ones, tables["prediction"]], [expected["prediction"]] * 2)
    copy = pickle.loads(pickle.dumps(model))
    assert isinstance(copy.estimator, kinlearn.MultiTaskRidge) and copy.predict(rows).equals(found)


@pytest.mark.parametrize("out_of_core", [False, True])
def test_rows_unlike_the_training_rows_get_a_warning(out_of_core, monkeypatch):
    monkeypatch.setattr("kinlearn.tables.source.MOST_ROWS", 30)
    rows = table("ridge", 90, 0)

    def said(**changes):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            kinlearn.predict(fitted("ridge"), rows.with_columns(**changes), out_of_core=out_of_core)
        return " ".join(str(each.message) for each in caught)

    def gaps(name, count):
        return {name: pl.when(pl.int_range(pl.len()) >= count).then(pl.col(name))}

    assert said() == said(**gaps(SIZE, 20)) == said(years=pl.col("years") + 1) == ""
    assert "'years' is far outside its range" in said(years=pl.col("years").exp() * 10)
    assert "its trend may have run away" in said(when=pl.col("when").dt.offset_by("9y"))
    assert "is missing in 63 rows, against 9%" in said(**gaps(SIZE, 60))
    assert "is missing in 90 rows" in said(**gaps(KIND, 90))
    assert "90 rows belong to tasks" in said(**{SHOP: pl.lit("new")})
    with pytest.warns(UserWarning, match="far outside"):
        fitted("ridge").predict_one(rows.row(0, named=True) | {"years": 250_000})


def test_results_display_briefly():
    frame = shops(120).rename({"price": "<b>$price$"})
    result = kinlearn.fit(frame, "sales", "shop")
    updated = kinlearn.update(
        result,
        frame.with_columns(pl.col("sales") + 9 * pl.col("<b>$price$")),
        time="none",
        compare=False,
    )
    assert result.comparison.verdict[0] in repr(result) and "task mean</td>" in result._repr_html_()
    for each in (result, updated, updated.diff, result.model):
        assert (
            len(repr(each)) < 700
            and "<table>" in each._repr_html_()
            and "<b>$" not in each._repr_html_()
        )
    assert "&lt;b&gt;$price$" in result.model._repr_html_()
    assert result.predict(frame).equals(kinlearn.predict(result, frame))
    shared = dict(
        result.coefficients.filter(pl.col("group").is_null()).select("term", "estimate").rows()
    )
    assert shared["<b>$price$"] == pytest.approx(
        kinlearn.show(result)["planes"][0]["shared"]["<b>$price$"]
    )


def test_a_notebook_gets_a_bar(monkeypatch, capsys):
    clock = iter(range(0, 10**6, 2))
    monkeypatch.setattr(progress.time, "monotonic", lambda: next(clock))
    monkeypatch.setitem(sys.modules, "ipykernel", object())
    progress.Progress(False, 2).begin("Silent")
    progress.Progress(None, 2).begin("Fitting")
    assert capsys.readouterr().err.split() == ["░" * 20, "0%", "Fitting"]


def test_applying_a_model_loads_no_solver_and_no_plots(tmp_path):
    for case in ("ridge", "two planes", "refreshed trees", "formula"):
        kinlearn.save(fitted(case), tmp_path / f"{case}.npz")
    table("ridge", 5, 0).write_csv(tmp_path / "rows.csv")
    code = """
import glob, sys
from kinlearn.cli import app
for model in glob.glob("*.npz"):
    for arguments in (
        ["predict", model, "rows.csv"], ["explain", model, "rows.csv"], ["show", model],
        ["diff", model, model], ["export", model, "--to", "sql", "-o", "query.sql"],
    ):
        app(arguments, standalone_mode=False)
print(sorted({"sklearn", "numba", "matplotlib", "lightgbm", "kinlearn"} & sys.modules.keys()))
"""
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout.splitlines()[-1] == "['kinlearn']", done.stderr[-1500:]
