"""A model is the same whether a command or an estimator made it, and every function takes either."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from test_every_row import from_each_export

import kinlearn
from kinlearn import MixedBoostingRegressor, MixedClassifier, MixedRegressor

pytestmark = pytest.mark.usefixtures("few_folds")
FORMULA = "y ~ x + (1 | shop)"


def rows(seed=0, n=240, slope=1.0):
    rng = np.random.default_rng(seed)
    x, shop = rng.uniform(0.5, 2, n), rng.integers(6, size=n)
    y = slope * x + np.sin(shop) + rng.normal(0, 0.3, n)
    return pl.DataFrame({"x": x, "shop": [f"s{k}" for k in shop], "y": y})


def test_every_function_takes_every_kind_of_model(tmp_path):
    estimator = MixedRegressor(FORMULA).fit(rows())
    result = kinlearn.fit(rows(), formula=FORMULA, compare=False, output=tmp_path / "fit.npz")
    kinlearn.save(estimator, tmp_path / "estimator.npz")
    smaller, later = MixedRegressor("y ~ x").fit(rows()), rows(1, slope=3.0)
    for model in (estimator, result, result.model, *tmp_path.iterdir()):
        np.testing.assert_allclose(
            kinlearn.predict(model, later)["prediction"], estimator.predict(later)
        )
        assert_frame_equal(kinlearn.explain(model, later), kinlearn.explain(result, later))
        assert_frame_equal(kinlearn.export(model, "table"), kinlearn.export(result, "table"))
        assert_frame_equal(kinlearn.export(model, "table")[:-1], result.model.coefficients)
        assert kinlearn.show(model)["aic"] == pytest.approx(estimator.aic_)
        assert not kinlearn.diff(model, result).changes
        assert kinlearn.likelihood_ratio(smaller, model).p_value < 1e-10
        updated = kinlearn.update(model, later, shared_changes=True, compare=False)
        assert updated.diff.changes[0].new == pytest.approx(3, abs=0.2)


def test_the_exports_of_a_classifier_keep_its_offset():
    data = rows().with_columns(y=pl.col("y") > 1.5)
    model = MixedClassifier("y ~ offset(log(x)) + (1 | shop)", link="cloglog").fit(data)
    new = rows(1, 8).drop("y")
    for found in (*from_each_export(model.model_, new), kinlearn.predict(model, new)):
        np.testing.assert_allclose(found["probability_true"], model.predict_proba(new)[:, 1])
    scores = kinlearn.explain(model, new)["score"]
    np.testing.assert_allclose(kinlearn.predict(model, new)["score"], scores)


def test_a_model_with_only_an_intercept_predicts():
    data = rows()
    result, mean = kinlearn.fit(data, formula="y ~ 1", compare=False), data["y"].mean()
    np.testing.assert_allclose(result.predict(data)["prediction"], [mean] * 240)
    np.testing.assert_allclose(MixedRegressor("y ~ 1").fit(data).predict(data), [mean] * 240)
    assert result.model.predict_one({})["prediction"] == pytest.approx(mean)


@pytest.mark.parametrize("options", [{"formula": "y ~ open"}, {}, {"task": "open"}])
def test_booleans_match_zeros_and_ones(options):
    data = rows().select("x", "y", open=pl.col("y") > 1)
    model = kinlearn.fit(data, "y", compare=False, **options).model
    expected, whole = model.predict(data)["prediction"], data.cast({"open": pl.Int64})
    assert model.predict(whole)["prediction"].equals(expected)
    found = [model.predict_one(row)["prediction"] for row in whole.to_dicts()]
    np.testing.assert_allclose(found, expected)


def test_estimators_and_commands_read_a_frame_alike():
    data = rows().to_pandas()
    data["dose"] = pd.Categorical(np.arange(240) % 3 * 5)
    data["day"] = pd.date_range("2024-01-01", periods=240)
    formula = "y ~ dose + day + (1 | shop)"
    estimator = MixedRegressor(formula).fit(data)
    assert estimator.fixed_effects_["term"].to_list() == ["Intercept", "dose[5]", "dose[10]", "day"]
    result = kinlearn.fit(data, formula=formula, compare=False)
    np.testing.assert_allclose(result.predict(data)["prediction"], estimator.predict(data))


def test_an_array_of_objects_may_hold_text_and_is_matched_by_position():
    data = rows()
    X, array = data.drop("y"), np.array(data.drop("y").rows(), object)
    named = MixedBoostingRegressor("shop", shape="linear").fit(X, data["y"])
    unnamed = MixedBoostingRegressor(1, shape="linear").fit(array, data["y"])
    assert named.feature_names_in_.tolist() == ["x", "shop"]
    assert not hasattr(unnamed, "feature_names_in_")
    np.testing.assert_allclose(unnamed.predict(array), expected := named.predict(X))
    np.testing.assert_allclose(named.predict(X.select("shop", "x")), expected)
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        np.testing.assert_allclose(named.predict(array), expected)
    with pytest.raises(ValueError, match="expecting 2 features"):
        unnamed.predict(array[:, :1])
