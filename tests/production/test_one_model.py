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


@pytest.mark.parametrize("seed", range(4))
def test_naming_the_usual_family_changes_nothing(seed):
    rng = np.random.default_rng(seed)
    g, c, x = rng.integers(20, size=600), rng.integers(3, size=600), rng.normal(size=600)
    y = 0.5 * x + 0.5 * c + rng.normal(0, 0.8, 20)[g] + rng.normal(size=600)
    rows = pl.DataFrame({"g": g, "x": x, "c": np.array(list("abc"))[c]})
    for target, family, column in [(y, "gaussian", "prediction"), (y > 0.5, "binomial", "score")]:
        table = rows.with_columns(y=target)
        default, named = (
            kinlearn.fit(table, "y", "g", family=each, compare=False).predict(rows)[column]
            for each in (None, family)
        )
        np.testing.assert_allclose(default, named, atol=1e-3)


def test_results_and_estimators_save_predict_one_row_and_name_the_event(tmp_path):
    x = np.random.default_rng(0).normal(size=200)
    rows = pl.DataFrame({"x": x, "y": np.where(x + np.sin(np.arange(200)) > 0, "late", "ontime")})
    result = kinlearn.fit(rows, "y", positive="late", compare=False)
    assert "event is 'late'" in repr(result) and "The event is" in result.model._repr_html_()
    kinlearn.save(result, path := tmp_path / "model.npz")
    assert kinlearn.load(path).predict_one({"x": 1.0}) == result.predict_one({"x": 1.0})
    estimator = kinlearn.MixedClassifier("y ~ x", positive="late").fit(rows)
    found = estimator.predict_one({"x": 1.0})["probability_late"]
    assert found == pytest.approx(estimator.predict_proba({"x": [1.0]})[0, 0])
    boosting = kinlearn.MixedBoostingClassifier(shape="linear").fit(rows[["x"]], rows["y"])
    assert boosting.event_ == "ontime"


def test_a_few_huge_counts_do_not_hide_a_large_drift():
    effects = np.random.default_rng(99).normal(0, 0.8, 20)

    def counts(seed, drift):
        rng = np.random.default_rng(seed)
        g, x, c = rng.integers(20, size=600), rng.normal(size=600), rng.integers(3, size=600)
        y = rng.poisson(np.exp((0.5 + drift) * x + np.array([0, 0.5, 1 + drift])[c] + effects[g]))
        return pl.DataFrame({"g": g, "x": x, "c": np.array(list("abc"))[c], "y": y})

    old = kinlearn.MixedRegressor("y ~ x + c + (1 | g)", "poisson").fit(counts(0, 0.0))
    assert not kinlearn.update(old, counts(1, 0.8), shared_changes=True, compare=False).kept
