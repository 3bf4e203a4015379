"""Each row of the tables of families, links and transforms, on the whole trip that a model makes."""

import pickle
import sqlite3

import duckdb
import numpy as np
import onnxruntime
import polars as pl
import pytest

import kinlearn
from kinlearn.families.links.table import LINKS
from kinlearn.families.table import FAMILIES
from kinlearn.terms.formula import parse_formula
from kinlearn.terms.spelling import spelled_out
from kinlearn.terms.transforms import ARITHMETIC, TRANSFORMS

pytestmark = [
    pytest.mark.usefixtures("few_folds"),
    pytest.mark.filterwarnings("ignore::UserWarning"),
]
PAIRS = [(family, link) for family in FAMILIES for link in FAMILIES[family].links]


def table(family, seed, slope):
    """A label, a share of five trials, a count or an amount: the first that the family allows."""
    rng = np.random.default_rng(seed)
    x, shop = rng.integers(1, 9, 240) / 4, rng.integers(4, size=240)
    scores = slope * (x - 1) + shop / 4 - 0.5
    frame = pl.DataFrame({"x": x, "shop": [f"s{k}" for k in shop], "trials": np.full(240, 5)})
    if family.has_classes:
        edges = [0] if family.name == "binomial" else [-0.5, 0.5]
        labels = np.digitize(scores + rng.normal(size=240), edges)
        return frame.with_columns(y=np.array([*"abc"])[labels])
    means = family.link.mean(scores)
    if family.name == "beta":
        return frame.with_columns(y=rng.beta(1 + 9 * means, 10 - 9 * means))
    if family.link.is_probability:
        return frame.with_columns(y=rng.binomial(5, means) / 5)
    choices = means + rng.normal(0, 0.5, 240), rng.poisson(abs(means)), rng.gamma(4, abs(means) / 4)
    return frame.with_columns(y=next(y for y in choices if family.allows(y).all()))


def from_each_export(model, rows):
    module, dicts = {}, rows.to_dicts()
    exec(kinlearn.export(model, "python"), module)
    yield pl.DataFrame(map(module["predict"], dicts))
    yield pl.DataFrame(map(model.predict_one, dicts))
    yield pl.DataFrame(map(pickle.loads(pickle.dumps(model)).predict_one, dicts))
    for dialect, engine in {"duckdb": duckdb, "sqlite": sqlite3}.items():
        connection = engine.connect(":memory:")
        connection.execute("CREATE TABLE data (x DOUBLE, shop TEXT)")
        connection.executemany("INSERT INTO data VALUES (?, ?)", rows.rows())
        cursor = connection.execute(kinlearn.export(model, "sql", dialect=dialect))
        names = [each[0] for each in cursor.description]
        yield pl.DataFrame(cursor.fetchall(), names, orient="row")
    rows = rows.with_columns(pl.col("shop").fill_null(""))  # ONNX's text has no null
    session = onnxruntime.InferenceSession(kinlearn.export(model, "onnx"))
    found = session.run(
        None, {each.name: rows[each.name].to_numpy() for each in session.get_inputs()}
    )
    yield dict(zip((each.name for each in session.get_outputs()), found, strict=True))


def assert_compared(entries):
    scores = [value for entry in entries for value in entry.scores.values()]
    assert len(entries) > 1 and np.isfinite([s for s in scores if s is not None]).all()


def walk(model, data, later, path, has_gap=False):
    """Returns the rows that it predicted, and their scores."""
    kinlearn.save(model, path)
    saved, family = kinlearn.load(path), model.predictor.family
    x = [0.25, 0.5, 0.6, 1.0, 1.3, 1.9, 2.0, None if has_gap else 6.0]
    rows = pl.DataFrame({"x": x, "shop": ["s0", "s1", "s2", "s3", "new", "s1", "s2", "s3"]})
    predicted = kinlearn.predict(saved, rows)
    assert predicted.equals(kinlearn.predict(model, rows))
    if not family.has_classes:
        assert (predicted["lower"] <= predicted["upper"]).all()
        assert (predicted["lower"] < predicted["upper"]).any()

    coefficients = kinlearn.export(saved, "table")
    name = None if family.has_classes else family.public_name
    back = kinlearn.import_model(coefficients, data, "y", family=name, weight=model.weight)
    for found in (*from_each_export(saved, rows), kinlearn.predict(back, rows)):
        for column in predicted.select("^(prediction|probability_.*)$"):
            if column.dtype.is_float():
                np.testing.assert_allclose(found[column.name], column, rtol=1e-9, atol=1e-12)
            else:
                assert list(found[column.name]) == column.to_list()

    explained = kinlearn.explain(saved, rows)
    scores = explained.drop("score", "label", strict=False).sum_horizontal().to_numpy()
    np.testing.assert_allclose(scores, explained["score"], atol=1e-9)
    if family.name == "ordinal":  # no one score gives the probabilities of a new level
        is_known = (rows["shop"] != "new").to_numpy()
        probabilities = predicted.select("^probability_.*$").to_numpy()[is_known]
        np.testing.assert_allclose(family.mean(scores[is_known, None]), probabilities, rtol=1e-9)
    elif family.has_one_score:
        means = predicted["probability_b" if family.has_classes else "prediction"]
        np.testing.assert_allclose(family.link.mean(scores), means, rtol=1e-9)

    updated = kinlearn.update(saved, later)
    assert_compared(updated.comparison.policies)
    assert updated.model.predictor.family.link is family.link

    def error(each):
        found = kinlearn.predict(each, later)
        if family.has_classes:
            return (found["prediction"] != later["y"]).mean()
        return ((found["prediction"] - later["y"]) ** 2).mean()

    assert error(updated.model) < 0.9 * error(saved)
    return rows, scores


def test_every_link_has_a_family():
    assert {link for _, link in PAIRS} == set(LINKS)


@pytest.mark.parametrize(("name", "link"), PAIRS)
def test_a_family_and_its_link(name, link, tmp_path):
    family = FAMILIES[name].with_link(link)
    data, later = table(family, 0, 1.0), table(family, 1, -1.0)
    result = kinlearn.fit(
        data,
        formula="y ~ x + (1 | shop)",
        family=None if name in ("binomial", "multinomial") else family.public_name,
        link=link,
        weight="trials" if name == "proportion" else None,
        order=[*"abc"] if name == "ordinal" else None,
        compare=True,
    )
    fitted = result.model.predictor.family
    assert (fitted.name, fitted.link.name) == (name, link)
    assert_compared(result.comparison.entries)
    walk(result.model, data, later, tmp_path / "model.npz")


def test_extra_zeros_and_a_dispersion(tmp_path):
    """A refresh and an import refuse this model. All else takes it."""
    data = table(FAMILIES["poisson"], 0, 1.0)
    is_kept = data["x"] - (data["shop"] == "s1") < 3 * np.random.default_rng(5).random(240)
    data = data.with_columns((pl.col("y") + 0.5) * is_kept)
    others = {"zero_inflation": "~ log(x) + (1 | shop)", "dispersion": "~ sqrt(x)"}
    model = kinlearn.fit(data, formula="y ~ x + (1 | shop)", family="gamma", **others).model
    kinlearn.save(model, tmp_path / "model.npz")
    saved = kinlearn.load(tmp_path / "model.npz")
    rows = pl.DataFrame({"x": [0.25, 1.0, 1.3, 2.0], "shop": ["s0", "s1", "new", "s3"]})
    predicted = kinlearn.predict(saved, rows)
    assert predicted.equals(kinlearn.predict(model, rows))
    for found in from_each_export(saved, rows):
        np.testing.assert_allclose(found["prediction"], predicted["prediction"], rtol=1e-9)
    parts = kinlearn.explain(saved, rows).drop("score").sum_horizontal()
    np.testing.assert_allclose(parts.exp(), predicted["prediction"], rtol=1e-9)
    with pytest.raises(ValueError, match="zero inflation cannot be imported"):
        kinlearn.import_model(kinlearn.export(saved, "table"), data, "y")
    with pytest.raises(ValueError, match="cannot be updated"):
        kinlearn.update(saved, data)


def gaussian_tables():
    """A refresh holds curves as they are, so the later rows differ in their level too."""
    data, later = table(FAMILIES["gaussian"], 0, 1.0), table(FAMILIES["gaussian"], 1, -1.0)
    return data, later.with_columns(pl.col("y") + 6)


# Formulas have many transforms, so those make the trip together.
@pytest.mark.parametrize(
    "names",
    [*([name] for name in TRANSFORMS if name not in ARITHMETIC), list(ARITHMETIC)],
    ids=lambda names: names[0],
)
def test_a_transform(names, tmp_path):
    """Every transform can be imported."""
    sizes = {name: 2 / (1 + k) for k, name in enumerate(names)}
    terms = {spelled_out("x", ((name, 0.5, 1.25),)): size for name, size in sizes.items()}
    data, later = gaussian_tables()
    coefficients = {"x": 0.5, "x is missing": -1.0} | terms
    model = kinlearn.import_model(coefficients, data, "y", family="gaussian")
    rows, scores = walk(model, data, later, tmp_path / "model.npz", has_gap=True)
    x = rows["x"].to_numpy()[:-1]
    added = sum(size * TRANSFORMS[name].compute(x, 0.5, 1.25) for name, size in sizes.items())
    np.testing.assert_allclose(scores[:-1], 0.5 * x + added)


def test_every_operator_between_two_values(tmp_path):
    names = [name for name, each in ARITHMETIC.items() if each.has_operand and " " not in name]
    texts = [
        ARITHMETIC[name].spelling.format(x="(x - 0.25)", a="abs(2.25 - 2 * x)") for name in names
    ]
    (data, later), sizes = gaussian_tables(), 1 / np.arange(1, len(names) + 1)
    terms = dict(zip((f"I({text})" for text in texts), sizes, strict=True))
    model = kinlearn.import_model(terms, data, "y", family="gaussian")
    rows, scores = walk(model, data, later, tmp_path / "model.npz")
    x = rows["x"].to_numpy()
    values = [ARITHMETIC[name].compute(x - 0.25, abs(2.25 - 2 * x)) for name in names]
    np.testing.assert_allclose(scores, sizes @ values)


def test_a_formula_names_every_transform_that_is_for_it():
    for name in ARITHMETIC:
        ((variable,),) = parse_formula(f"~ {spelled_out('x', ((name, 0.5, 1.25),))}").terms
        assert variable.outer == name


@pytest.mark.parametrize(
    "right",
    [
        "log(x + 1) + I(x > 1) + (1 | shop) + offset(x/10 * sqrt(x))",
        "poly(x, 3) + I(x * (shop != 's1')) + (poly(x, 1) | shop)",
        "scale(x) * C(shop, sum)",
        "s(x, by = shop, k = 4)",
        "x + I(x^2) + (x | shop) + (I(x^2) | shop)",
    ],
)
def test_a_formula(right, tmp_path):
    data, later = gaussian_tables()
    result = kinlearn.fit(data, formula=f"y ~ {right}", compare=True)
    assert_compared(result.comparison.entries)
    walk(result.model, data, later, tmp_path / "model.npz")
