"""A formula's arithmetic in each export, at the edges of its domain; and in other tools' tables."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from engines import SQL, TABLE, assert_same, on_onnx

import kinlearn

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RNG = np.random.default_rng(0)
ROWS = pl.DataFrame(
    {
        "x": RNG.uniform(1, 4, 80),
        "a b": RNG.uniform(0.1, 0.9, 80),
        "g": RNG.choice(["u", 'say "v"\\', "w"], 80),
        "y": RNG.poisson(3, 80),
    }
)
FORMULA = (
    "y ~ I(1/(x - 5)) + I((x - `a b`)^0.5) + I((`a b` - 1)^3) + I(x^`a b`) + log10(x * 2) + exp(x/9)"
    " + I(x * (g == 'say \"v\"\\\\') > 2) + offset(log(`a b`/x))"
)
# The first five can be scored, the next three have a gap, and the rest are outside a domain.
EDGES = pl.DataFrame(
    {
        "x": [2.0, 0.5, 3.0, 3.0, 1.5, None, 2.0, 2.0, 5.0, 0.25, 0.0, 3000.0, 2.0, 1e101],
        "a b": [0.5, 0.5, 1.0, 0.0, 1e-9, 0.5, None, 0.5, 0.5, 0.5, 0.0, 0.5, -1.0, 0.5],
        "g": ["u", "w", 'say "v"\\', "w", "new", "u", "u", None, *"uuuuuu"],
    }
)


@pytest.fixture(scope="module")
def model():
    return kinlearn.fit(ROWS, formula=FORMULA, family="poisson", compare=False).model


@pytest.fixture(scope="module")
def expected(model):
    found = model.predict(EDGES[:8])["prediction"]
    assert found[:5].is_finite().all() and found[3] == 0 and found.null_count() == 3
    return found.extend_constant(None, 6).to_frame()


def test_python_refuses_what_predict_does(model, expected):
    exec(kinlearn.export(model, "python"), module := {})
    assert_same(pl.DataFrame(map(module["predict"], EDGES[:8].to_dicts())), expected[:8])
    for k in range(8, len(EDGES)):
        for predict, row in (
            (model.predict, EDGES[k]),
            (module["predict"], EDGES.row(k, named=True)),
        ):
            with pytest.raises(ValueError, match=r"cannot be taken|too large"):
                predict(row)


def test_onnx_gives_nothing_outside_a_domain(model, expected):
    assert_same(on_onnx(kinlearn.export(model, "onnx"), EDGES), expected)


@pytest.mark.parametrize("dialect", SQL)
def test_sql_gives_null_outside_a_domain(model, expected, dialect, request, tmp_path):
    check = tmp_path / "check.sql"
    query = kinlearn.export(model, "sql", dialect=dialect, table=TABLE, check=check)
    assert_same(SQL[dialect](query, EDGES, request), expected)
    assert SQL[dialect](check.read_text("utf-8"), EDGES, request).is_empty()


def test_the_table_imports_again(model, expected):
    back = kinlearn.import_model(kinlearn.export(model, "table"), ROWS, "y")
    assert_same(back.predict(EDGES[:8]), expected[:8])


def test_a_table_whose_intercept_has_no_finite_ratio_imports_again():
    days = np.arange(40)
    rows = {"day": np.datetime64("2024-01-01") + days, "y": (90 * np.exp(-days / 10)).round()}
    model = kinlearn.fit(rows := pl.DataFrame(rows), formula="y ~ day", family="poisson").model
    table = kinlearn.export(model, "table")
    assert table["estimate"].max() > 1000
    back = kinlearn.import_model(table, rows, "y")
    np.testing.assert_allclose(back.predict(rows)["prediction"], model.predict(rows)["prediction"])


def test_a_fit_of_statsmodels():
    frame = pd.DataFrame(ROWS.to_dict(as_series=False))
    right = "I(x**2) + np.log(x + 1) + I(x > 2) + np.power(x, 3) + C(g, Sum) * I(Q('a b') / x)"
    fit = smf.ols(f"y ~ {right}", frame).fit()
    for source in (fit, fit.params):
        found = kinlearn.import_model(source, frame, "y", family="gaussian").predict(frame)
        np.testing.assert_allclose(found["prediction"], fit.predict(frame), rtol=1e-8)


def test_the_names_that_r_prints():
    x, is_w = ROWS["x"].to_numpy(), ROWS["g"].to_numpy() == "w"
    terms = {
        "poly(x, 2, raw = TRUE)1": x,
        "poly(x, 2, raw = TRUE)2:I(x > 2)TRUE": x**2 * (x > 2),
        "I(x > 3)FALSE": x <= 3,
        'relevel(factor(g), ref = "u")w': is_w,
        'I(g != "w")TRUE:log10(x)': ~is_w * np.log10(x),
        "I(x/`a b`)": x / ROWS["a b"].to_numpy(),
    }
    model = kinlearn.import_model(dict.fromkeys(terms, 1.0), ROWS, "y", family="gaussian")
    np.testing.assert_allclose(model.predict(ROWS)["prediction"], sum(terms.values()))


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        (["poly(x, 2)1"], "raw = TRUE"),
        (["scale(x)"], r"scale\(x, 50, 10\)"),
        (["center(x):g[u]"], r"center\(\) is not taken"),
        (["bs(x, df=4)[0]"], r"bs\(\) is not taken"),
        (["I(xx**2)"], "no column 'xx'; did you mean 'x'"),
        (["x^2"], r"write I\(x\^2\)"),
        (["I(g * 2)"], "holds text"),
        (["C(g, Sum)[S.u]"], "omits one level"),
        (["I(x/`a b`)", "x is missing"], "term for its gaps"),
        (["I(" + "x+" * 900 + "x)"], "over 200 operations"),
    ],
)
def test_import_names_the_cause(terms, message):
    with pytest.raises(ValueError, match=message):
        kinlearn.import_model(dict.fromkeys(terms, 1.0), ROWS, "y", family="gaussian")
