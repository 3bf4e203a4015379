"""The estimators as a user meets them."""

import json
from pathlib import Path

import mixed_cases as cases
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import kinlearn
from kinlearn import MixedClassifier, MixedRegressor, UnseenTaskWarning, likelihood_ratio
from kinlearn.terms.design import Design

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format2"
RECORDED = json.loads((FIXTURES / "mixed_recorded.json").read_text())
SAVED = json.loads((FIXTURES / "mixed_expected.json").read_text())
FRAME = cases.frame()


@pytest.mark.parametrize("theirs", RECORDED, ids=lambda each: f"{each['family']} {each['peer']}")
def test_figures_recorded_from_r(theirs):
    frame = cases.frame(theirs["family"])
    model = MixedRegressor(theirs["formula"], theirs["family"], power="auto", reml=theirs["reml"])
    model.fit(frame, sample_weight=frame["n"] if theirs["weighted"] else None)
    table, errors = model.fixed_effects_, np.array(theirs["errors"])
    assert -2 * model.log_likelihood_ == pytest.approx(theirs["deviance"], abs=0.005)
    np.testing.assert_allclose(
        (table["estimate"] - pl.Series(theirs["estimates"])).to_numpy() / errors, 0, atol=0.01
    )
    np.testing.assert_allclose(table["std_error"], errors, 0.01)


def test_a_balanced_design_gives_the_analysis_of_variance():
    rng = np.random.default_rng(0)
    y = rng.normal(size=(8, 1)) + rng.normal(size=(8, 5))
    frame = pl.DataFrame({"y": y.ravel(), "g": np.arange(40) // 5, "treated": np.arange(40) >= 20})
    model = MixedRegressor("y ~ treated + (1 | g)").fit(frame)
    test, row = (
        stats.ttest_ind(y[4:].mean(1), y[:4].mean(1)),
        model.fixed_effects_.row(1, named=True),
    )
    assert row["term"] == "treated[true]" and row["df"] == pytest.approx(6, abs=0.01)
    assert row["p_value"] == pytest.approx(test.pvalue, 1e-3)
    assert (row["lower"], row["upper"]) == pytest.approx(test.confidence_interval(), 1e-3)
    noise = y.var(axis=1, ddof=1).mean()
    between = y.mean(1).reshape(2, 4).var(axis=1, ddof=1).mean() - noise / 5
    assert model.variance_components_["group"].to_list() == ["g", "residual"]
    np.testing.assert_allclose(model.variance_components_["std_dev"] ** 2, [between, noise], 1e-3)
    assert model.variance_shares_["share"][0] == pytest.approx(between / (between + noise), 1e-3)
    assert model.group_effects_["level"].to_list() == list("01234567")
    np.testing.assert_allclose(
        model.group_effects_["std_error"] ** -2, 1 / between + 5 / noise, 1e-3
    )
    assert model.aic_ == 8 - 2 * model.log_likelihood_


def test_tables_rebuild_the_predictions():
    frame = cases.frame("poisson")
    model = MixedRegressor("y ~ x + offset(log(t)) + (1 + x | a)", "poisson").fit(frame)
    own = model.group_effects_.pivot("term", index="level", values="estimate")
    own = frame.select(level="a").join(own, "level", maintain_order="left")
    intercept, slope = model.fixed_effects_["estimate"]
    scores = intercept + own["Intercept"] + (slope + own["x"]) * frame["x"]
    np.testing.assert_allclose(model.predict(frame), frame["t"] * scores.exp())
    assert model.fixed_effects_["ratio"][1] == pytest.approx(np.exp(slope))
    assert model.correlations_.row(0)[:3] == ("a", "Intercept", "x")
    assert "rate ratio" in model.summary() and "12 levels of a" in model.summary()


def test_kinds_of_frame_and_of_column_agree():
    formula = "y ~ x + c + (1 | a/b)"
    expected = MixedRegressor(formula).fit(FRAME).predict(FRAME)
    table = pd.DataFrame(FRAME.to_dict(as_series=False), index=np.arange(240)[::-1])
    table = table.astype({"a": "category", "b": object, "x": "Float64"})
    for X in (table, FRAME.cast({"a": pl.Categorical}), FRAME.to_dict(as_series=False)):
        np.testing.assert_allclose(MixedRegressor(formula).fit(X).predict(X), expected)
    model = MixedRegressor(formula[1:]).fit(table.drop(columns="y"), table["y"])
    np.testing.assert_allclose(model.predict(FRAME), expected)
    assert model.predict(FRAME[:0]).shape == (0,)


def test_pipelines_and_searches():
    pipeline = make_pipeline(FunctionTransformer(), MixedRegressor("y ~ x"))
    grid = {"mixedregressor__formula": ["y ~ x", "y ~ x + (1 + x | a)"]}
    search = GridSearchCV(pipeline, grid, cv=3).fit(FRAME.drop("y"), FRAME["y"])
    assert search.best_index_ == 1
    labels, model = np.where(FRAME["y"] > 0, "yes", "no"), MixedClassifier("~ x + (1 | a)")
    assert cross_val_score(model, FRAME, labels, cv=KFold(3), scoring="roc_auc").mean() > 0.6
    chances, (lower, upper) = (
        model.fit(FRAME, labels).predict_proba(FRAME)[:, 1],
        model.predict_interval(FRAME).T,
    )
    assert ((lower < chances) & (chances < upper)).all()
    np.testing.assert_array_equal(model.predict(FRAME) == "yes", chances > 0.5)


@pytest.mark.parametrize("family", ["gaussian", "gamma"])
def test_dask_frames(family):
    import dask.dataframe as dd

    table = pd.DataFrame(cases.frame(family).to_dict(as_series=False))
    spread, formula = dd.from_pandas(table, npartitions=2), "y ~ x + (1 | a)"
    model = MixedRegressor(formula, family).fit(spread, sample_weight=spread["n"])
    expected = MixedRegressor(formula, family).fit(table, sample_weight=table["n"])
    np.testing.assert_allclose(model.predict(spread).compute(), expected.predict(table), 1e-6)
    np.testing.assert_allclose(
        model.predict_interval(spread).compute(), expected.predict_interval(table), 1e-5
    )


def test_unseen_levels_get_their_parents_effects_and_wider_intervals():
    model = MixedRegressor("y ~ 1 + (1 | a/b)").fit(FRAME)
    new = {"a": ["a00", "a00", "new"], "b": ["b00", "new", "b00"]}
    with pytest.warns(UnseenTaskWarning):
        predictions, widths = model.predict(new), np.diff(model.predict_interval(new))[:, 0]
    intercept, school = model.fixed_effects_["estimate"][0], model.group_effects_["estimate"][0]
    np.testing.assert_allclose(predictions[1:], [intercept + school, intercept])
    assert widths[0] < widths[1] < widths[2]


def test_intervals_follow_noise_that_differs_by_group():
    rng, g = np.random.default_rng(0), np.arange(4000) % 10
    y = rng.normal(size=10)[g] + rng.normal(size=4000) * np.where(g < 2, 5, 1)
    frame = pl.DataFrame({"y": y, "g": g})
    lower, upper = MixedRegressor("y ~ (1 | g)").fit(frame[:2000]).predict_interval(frame).T
    covered = np.bincount(g[2000:], ((lower < y) & (y < upper))[2000:]) / 200
    assert covered.min() > 0.8 and covered.max() < 0.97


def test_a_smooth_bends_only_where_the_data_do():
    rng = np.random.default_rng(0)
    x, z = rng.uniform(-3, 3, (2, 1000))
    frame = pl.DataFrame({"x": x, "z": z, "y": np.sin(x) + z + rng.normal(0, 0.2, 1000)})
    model = MixedRegressor("y ~ s(x) + s(z)").fit(frame)
    assert np.std(model.predict(frame) - np.sin(x) - z) < 0.04
    bend, straight, _ = model.variance_components_["std_dev"]
    assert straight < bend / 10


def test_likelihood_ratio():
    small, large = (
        MixedRegressor(f"y ~ {more} + (1 | a)", reml=False).fit(FRAME) for more in ("1", "z + v")
    )
    gain = 2 * (large.log_likelihood_ - small.log_likelihood_)
    assert likelihood_ratio(large, small) == pytest.approx((gain, 2, stats.chi2.sf(gain, 2)))
    with pytest.raises(ValueError, match="reml=False"):
        likelihood_ratio(*(model.set_params(reml=True).fit(FRAME) for model in (small, large)))
    with pytest.raises(NotFittedError):
        small.likelihood_ratio(MixedRegressor("y ~ x"))


AWKWARD = FRAME.with_columns(
    twice=2 * pl.col("x"),
    same=pl.col("a") + "!",
    gaps=pl.when(pl.col("x") < 1).then("x"),
    row=pl.int_range(240),
    one=1,
    sign=pl.col("x") > 0,
    rare=(pl.col("y") > 0) & (pl.col("c") != "c03"),
)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + twice + (1 | a)", "rank deficient.*: twice"),
        ("y ~ a + (1 | a)", "Intercept by a cannot be identified"),
        ("y ~ (1 | a) + (1 | same)", "by a, Intercept by same cannot be identified"),
        ("y ~ gaps + (1 | a)", r"\d+ rows with no 'gaps' were left out"),
        ("twice ~ x + (1 | a)", "almost exactly"),
        ("one ~ x + (1 | a)", "almost exactly"),
    ],
)
def test_warnings(formula, message):
    with pytest.warns(UserWarning, match=message):
        assert MixedRegressor(formula).fit(AWKWARD).fixed_effects_["estimate"].is_finite().all()


@pytest.mark.parametrize(
    ("formula", "term"),
    [("sign ~ x", "x"), ("sign ~ x + (1 | a)", "x"), ("rare ~ c + (1 | a)", "c03")],
)
def test_separation(formula, term):
    with pytest.warns(ConvergenceWarning, match=f"Separation: .*{term}"):
        assert not MixedClassifier(formula).fit(AWKWARD).converged_


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (MixedRegressor("y ~ (1 | row)"), "a level for every row"),
        (MixedRegressor("y ~ (1 | one)"), "only one level"),
        (MixedRegressor("y ~ (x + twice | a)"), "twice is constant, or repeats"),
        (MixedRegressor("y ~ x", "poisson"), "column 'y' has '-.*counts of 0 or more"),
        (MixedRegressor("y ~ x", "normal"), "family must be one of"),
        (MixedRegressor("t ~ x", "tweedie", power=2), "between 1 and 2"),
        (MixedRegressor("a ~ x"), "column 'a' has 'a.*not a number"),
        (MixedRegressor("~ x"), "needs y"),
        (MixedClassifier("a ~ x", "binomial"), "for two labels, and the target has 12"),
    ],
)
def test_refusals(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(AWKWARD)


@pytest.mark.parametrize("name", SAVED)
def test_saved_files_give_their_results(name, tmp_path):
    model = kinlearn.load(FIXTURES / name)
    kinlearn.save(model, tmp_path / name)
    again = kinlearn.load(tmp_path / name)
    found = np.column_stack([again.predict(FRAME[:4]), again.predict_interval(FRAME[:4])])
    np.testing.assert_allclose(found, SAVED[name], atol=1e-9)
    assert again.summary() == model.summary() and again.group_effects_.height


def test_a_saved_estimator_keeps_levels_that_are_spelled_like_gaps():
    model = kinlearn.load(FIXTURES / "mixed_gap_words.npz")
    rows, released = (
        pl.DataFrame({"c": ["EU", "NA", "null"], "g": [0, 1, 2]}),
        [-0.019911, 3.264037, 5.54664],
    )
    np.testing.assert_allclose(model.predict(rows), released, atol=1e-6)
    singly = [model.predict_one(row)["prediction"] for row in rows.to_dicts()]
    np.testing.assert_allclose(singly, released, atol=1e-6)


def test_a_saved_ridge_keeps_each_tasks_noise():
    model = kinlearn.load(FIXTURES / "mixed_uneven_noise.npz")
    variance = model.of(Design.of(np.zeros((3, 1)), np.array([0, 1, -1])))
    np.testing.assert_allclose(variance, [9.0296819, 1.0523569, 4.5492233], 1e-6)
