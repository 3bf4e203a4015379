"""A category of many levels becomes a grouping if that helps, and its rare values stay private."""

import numpy as np
import polars as pl
import pytest
from test_privacy import MARK, leaks

import kinlearn

pytestmark = [pytest.mark.usefixtures("few_folds"), pytest.mark.filterwarnings("error")]
N_COMMON = 230


def sales(seed, spread=2.0, name="p{}", n=2400):
    """A twentieth of the rows have a marked product, each of which occurs four times."""
    rng, effects = np.random.default_rng(seed), np.random.default_rng(9).normal(0, spread, N_COMMON)
    product, x, shop = rng.integers(N_COMMON, size=n), rng.normal(size=n), rng.integers(5, size=n)
    names = [name.format(k) for k in product]
    names[: n // 20] = [f"{MARK}{seed}-{k // 4}" for k in range(n // 20)]
    y = x + effects[product] + shop / 4 + rng.normal(size=n)
    return pl.DataFrame({"x": x, "shop": [f"s{k}" for k in shop], "product": names, "y": y})


def r2(model, rows):
    return (
        1
        - ((kinlearn.predict(model, rows)["prediction"] - rows["y"]) ** 2).mean() / rows["y"].var()
    )


@pytest.mark.parametrize("task", ["shop", None])
@pytest.mark.slow
def test_the_whole_trip(task, tmp_path):
    files = {"output": tmp_path / "m.npz", "report": tmp_path / "r.html"}
    result, later = kinlearn.fit(sales(0), "y", task, **files), sales(1)
    model, scores = (
        kinlearn.load(files["output"]),
        {e.name: e.scores for e in result.comparison.entries},
    )
    assert model.task == task and "product is a grouping" in " ".join(model.notes)
    assert model.groupings[-1].rows.min() >= 5 and "product" not in model.encoding.kinds
    ridge = kinlearn.fit(sales(0), "y", task, model="ridge", compare=False)
    assert r2(model, later) > 0.72 and r2(ridge, later) < 0.5
    assert scores["this model"]["r2"] == pytest.approx(r2(model, later), abs=0.06)
    assert (
        scores["pooled" if task else "plain linear"]["r2"] > 0.65
    )  # so the gain is not credited to sharing
    found = model.predict(later)
    is_covered = later["y"].is_between(found["lower"], found["upper"])
    assert 0.87 < is_covered.mean() < 0.95 and is_covered[:120].mean() > 0.8
    assert ("unseen_task" not in found) if task is None else not found["unseen_task"].any()

    parts = kinlearn.explain(model, later)
    np.testing.assert_allclose(parts["score"], found["prediction"])
    assert parts["product"].std() > 1.5 and not parts["product"][:120].abs().sum()
    assert kinlearn.show(model, rank="product")["ranking"][0]["estimate"] > 3
    for to, ending in {"sql": "sql", "python": "py", "onnx": "onnx", "table": "csv"}.items():
        kinlearn.export(model, to, output=tmp_path / f"m.{ending}")

    drifted = sales(2).with_columns(pl.col("y") + 2 * pl.col("x"))
    for is_shared in (False, True):
        files = {"output": tmp_path / f"{is_shared}.npz", "report": tmp_path / f"{is_shared}.html"}
        new = kinlearn.update(model, drifted, shared_changes=is_shared, **files)
        assert {change.feature for change in new.diff.changes} >= {"x"}
        assert r2(new, later.with_columns(pl.col("y") + 2 * pl.col("x"))) > 0.85
    assert not leaks(tmp_path)


@pytest.mark.parametrize(
    "options",
    [
        {"task": "shop", "family": "poisson"},
        {"shape": "trees"},
        {"task": "shop", "out_of_core": True},
    ],
)
def test_exports_and_imports_agree(options):
    import duckdb
    import onnxruntime

    data, rows = sales(0, 1.0), sales(1)[110:150].drop("y")
    if "shape" not in options:
        counts = np.random.default_rng(0).poisson(np.exp(data["y"].to_numpy() / 2))
        data = data.with_columns(y=counts if "family" in options else data["y"] > 0.5)
    model = kinlearn.fit(data, "y", compare=False, **options).model
    assert model.groupings[-1].is_automatic
    expected = model.predict(rows).select("^(prediction|probability_true)$")[:, -1]
    (connection := duckdb.connect()).register("data", rows.to_arrow())
    session = onnxruntime.InferenceSession(kinlearn.export(model, "onnx"))
    inputs = {each.name: rows[each.name].to_numpy() for each in session.get_inputs()}
    found = [
        [model.predict_one(row)[expected.name] for row in rows.to_dicts()],
        connection.execute(kinlearn.export(model, "sql")).fetchnumpy()[expected.name],
        session.run([expected.name], inputs)[0],
    ]
    if "shape" not in options:
        back = kinlearn.import_model(model.coefficients, data, "y", family=options.get("family"))
        with pytest.warns(kinlearn.UnseenTaskWarning):
            found.append(back.predict(rows)[expected.name])
    np.testing.assert_allclose(found, [expected] * len(found), 1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_a_meaningless_category_stays_one(seed):
    model = kinlearn.fit(sales(seed, spread=0.0), "y", "shop", compare=False).model
    assert len(model.groupings) == 1 and not model.description.is_mixed


@pytest.mark.parametrize("name", ["p{}@example.org", "the box of no {} came late"])
def test_addresses_and_sentences_never_become_one(name):
    model = kinlearn.fit(sales(0, name=name), "y", "shop", keep="product", compare=False).model
    assert len(model.groupings) == 1
