"""A saved model always opens, and gives the results that it gave.

`python tests/test_released.py` writes the fixtures of the unreleased format anew.
"""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from synthetic import related_labels, shops

import kinlearn
from kinlearn.storage.formats import CLASS_NAMES

FIXTURES = Path(__file__).parent / "fixtures"
EXPECTED = {
    f"{folder}/{name}": results
    for folder in ("format1/multitask", "format2", "older_labels", "format3")
    for name, results in json.loads((FIXTURES / folder / "expected.json").read_text()).items()
}


def outputs(model):
    if isinstance(model, kinlearn.TableModel) and model.predictor.panel:
        return kinlearn.forecast(model, future=shops(1)[["price"]])[:, -3:].to_numpy()
    if hasattr(model, "columns"):
        return kinlearn.predict(model, shops(6)).select("^(score.*|prob.*|lower|upper)$").to_numpy()
    return getattr(model, "decision_function", model.predict)(related_labels(n=6, d=2)[0])


@pytest.mark.parametrize("name", EXPECTED)
def test_saved_files_give_their_results(name):
    np.testing.assert_allclose(outputs(kinlearn.load(FIXTURES / name)), EXPECTED[name], atol=1e-9)


@pytest.mark.parametrize("name", [name for name in EXPECTED if name.startswith("older_labels")])
def test_an_older_model_of_several_labels_is_refreshed(name):
    """Each label was fitted against the rest. In the new rows, the cheap ones all have the last."""
    old, rows = kinlearn.load(FIXTURES / name), shops(600)
    is_cheap = rows["price"] < rows["price"].median()
    labels = np.where(is_cheap, "grade 2", kinlearn.predict(old, rows)["prediction"])
    new = kinlearn.update(old, rows.with_columns(sales=labels), compare=False)
    was, now = (kinlearn.predict(m, rows)["probability_grade 2"].mean() for m in (old, new))
    share = np.mean(labels == "grade 2")
    assert abs(now - share) < abs(was - share) / 3


def test_every_class_that_can_be_saved_is_in_a_fixture():
    headers = b"".join(np.load(path)["kinlearn"].tobytes() for path in FIXTURES.rglob("*.npz"))
    assert not [name for name in CLASS_NAMES if f'"class": "{name}"'.encode() not in headers]


def rising_panel():
    """Each shop's sales grow at its own rate."""
    rng, names = np.random.default_rng(0), shops()["shop"].unique().sort()
    day, shop = np.indices((56, len(names))).reshape(2, -1)
    sales = 50 + (1 + shop) * day**2 / 50 + rng.normal(size=len(day))
    return pl.DataFrame(
        {"shop": names[shop], "day": np.datetime64("2023-11-01") + day, "sales": sales}
    )


def unreleased_models():
    def fit(rows, **options):
        return kinlearn.fit(rows, "sales", "shop", compare=False, **options).model

    rows = shops()
    rows[7, "aisle"], rows[8, "aisle"] = "Flowers", "Toys"
    dated = shops(600).with_columns(pl.col("sales") + (pl.int_range(600) // 60 - 3) ** 2 * 9)
    yield "in_time", fit(dated, model="ridge")
    yield "drifting", fit(dated)
    yield "last_states", fit(rising_panel())
    yield (
        "states",
        kinlearn.fit(dated, formula="sales ~ price + ar1(day | shop)", compare=False).model,
    )
    noise = {"formula": "sales ~ price", "residual": "cs(1 | shop)"}
    yield "correlated", kinlearn.fit(rows, **noise).model
    yield "panel", fit(dated.select("shop", "day", "price", "sales"), horizon=2, shape="linear")
    yield "row_space", (mixed := fit(rows := rows.drop("day"), model="mixed"))
    yield "imported", kinlearn.import_model(kinlearn.export(mixed, "table"), rows, "sales")
    yield "directed", fit(rows, decreasing="price", bands={"visitors": [3000]})
    yield "trees", fit(rows, shape="trees")
    later = rows.with_columns(pl.col("sales") + 9 * pl.col("price"))
    yield "refreshed", kinlearn.update(fit(rows, model="lasso"), later, compare=False).model
    grades = rows[:90].with_columns(
        ("grade " + (pl.col("sales").rank() // 31).cast(pl.String)).alias("sales")
    )
    yield "kernel", fit(grades, model="svm", kernel="rbf")
    yield "landmarks", fit(grades, model="svm", kernel="rbf", landmarks=10)
    yield "labels", (labels := fit(grades))
    yield "labels_refreshed", kinlearn.update(labels, grades.reverse()[:60], compare=False).model
    yield "labels_mixed", fit(grades, family="multinomial")
    yield "ordinal_shrunk", fit(grades, family="ordinal", order=sorted(set(grades["sales"])))
    formula = "sales ~ price + (1 | shop)"
    for name, table, options in [
        ("ordinal", grades, {"family": "ordinal", "order": sorted(set(grades["sales"]))}),
        ("multinomial", grades, {}),
        ("dispersion", rows, {"dispersion": "~ price + (1 | shop)"}),
        ("beta", rows.with_columns(pl.col("sales").rank() / (len(rows) + 1)), {"family": "beta"}),
        (
            "zeros",
            rows.with_columns(pl.col("sales").abs() * (pl.int_range(len(rows)) % 4 > 0)),
            {"family": "gamma", "zero_inflation": "~ price", "dispersion": "~ price"},
        ),
    ]:
        yield name, kinlearn.fit(table, formula=formula, compare=False, **options).model


if __name__ == "__main__":
    expected = {}
    for name, model in unreleased_models():
        kinlearn.save(model, path := FIXTURES / "format3" / f"table_{name}.npz")
        expected[path.name] = outputs(model).tolist()
    (FIXTURES / "format3" / "expected.json").write_text(json.dumps(expected) + "\n")
