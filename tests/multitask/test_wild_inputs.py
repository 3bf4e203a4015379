"""The estimators use wild values as they are, and say so once."""

import warnings

import numpy as np
import polars as pl
import pytest

import kinlearn

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

MODELS = {
    "ridge": kinlearn.MultiTaskRidge("g"),
    "lasso": kinlearn.TransferLassoCV(n_alphas=3, cv=2),
    "task lasso": kinlearn.MultiTaskTransferLasso("g", cv=2),
    "mixed": kinlearn.MixedRegressor("~ a + b + (1 | g)"),
}


def rows(n=300):
    rng = np.random.default_rng(0)
    a, b = rng.normal(50, 5, (2, n))
    return {"g": np.arange(n) % 6, "a": a, "b": b}, a - b + rng.normal(size=n)


def said_by(fit, *arguments, **options):
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        fit(*arguments, **options)
    return [str(each.message) for each in said if "far from the rest" in str(each.message)]


@pytest.mark.parametrize(
    "model",
    [*MODELS.values(), kinlearn.TransferLasso(), kinlearn.RandomFeatureRidge(n_features=20)],
    ids=lambda model: type(model).__name__,
)
def test_a_wild_target_is_used_and_named(model):
    columns, y = rows()
    X = pl.DataFrame(columns)
    assert not said_by(model.fit, X, y)
    y[7] = 9999
    (message,) = said_by(model.fit, X, y)
    assert "y has 1 row" in message and "9999" in message
    assert model.predict(X).mean() == pytest.approx(y.mean(), rel=0.05)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("n", "places"), [(300, [7]), (300, [1, 5, 50]), (9000, [4001])])
def test_a_wild_feature_is_named(name, n, places):
    columns, y = rows(n)
    columns["b"][places] = -999
    (message,) = said_by(MODELS[name].fit, pl.DataFrame(columns), y)
    assert (
        message.replace("'", "").removeprefix("The column ").startswith(f"b has {len(places)} row")
    )


def test_an_arrays_column_is_counted_with_the_task():
    columns, y = rows()
    columns["b"][7] = 1e6
    X = np.column_stack(list(columns.values()))
    (message,) = said_by(kinlearn.MultiTaskRidgeClassifier(0).fit, X, y > 0)
    assert message.startswith("Column 2 of X")


@pytest.mark.parametrize("n", [300, 9000])
def test_rare_flags_and_skewed_amounts_are_not_wild(n):
    (columns, y), rng = rows(n), np.random.default_rng(1)
    claims = rng.lognormal(7, 1.5, n) * (rng.random(n) < 0.2)
    others = {"flag": np.arange(n) == 7, "amount": rng.lognormal(0, 1, n), "claims": claims}
    assert not said_by(MODELS["ridge"].fit, pl.DataFrame(columns | others), y)


def test_a_formula_judges_values_after_their_log():
    columns, y = rows()
    columns["b"][7] = 1e-9
    frame = pl.DataFrame(columns | {"a": np.exp(columns["a"])})
    (message,) = said_by(kinlearn.MixedRegressor("~ log(a) + log(b) + (1 | g)").fit, frame, y)
    assert message.startswith("log(b) has 1 row")


@pytest.mark.parametrize(
    "options", [{"task": "g"}, {"task": "g", "model": "lasso"}, {"formula": "y ~ a + b + (1 | g)"}]
)
def test_the_commands_inner_fits_do_not_warn_again(options, monkeypatch, few_folds):
    screened = []
    monkeypatch.setattr("kinlearn._base.screening._ends", screened.append)
    columns, y = rows()
    frame = pl.DataFrame(columns | {"y": y})
    kinlearn.update(kinlearn.fit(frame, "y", **options).model, frame.with_columns(y=y + 3))
    assert not screened
