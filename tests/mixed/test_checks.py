"""Residuals, simulation, predictions for the population, and the cautions about counts."""

import json
import warnings
from functools import cache
from pathlib import Path

import mixed_cases as cases
import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm

import kinlearn
from kinlearn import MixedClassifier, MixedRegressor

FAMILIES = ["gaussian", "binomial", "poisson", "negative-binomial", "gamma", "tweedie"]


@cache
def fitted(family, terms="x + z + (1 + x | a)"):
    frame = cases.frame(family)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        model = MixedRegressor(f"y ~ {terms}", family).fit(frame, sample_weight=frame["n"])
    return model, frame


@pytest.mark.parametrize("family", ["binomial", "poisson", "gamma"])
def test_residuals_are_statsmodels_with_no_random_effect(family):
    model, frame = fitted(family, "x + z")
    own = {"binomial": sm.families.Binomial(), "poisson": sm.families.Poisson()}
    own["gamma"] = sm.families.Gamma(sm.families.links.Log())
    X = sm.add_constant(frame.select("x", "z").to_numpy())
    theirs = sm.GLM(frame["y"].to_numpy(), X, own[family], var_weights=frame["n"].to_numpy()).fit()
    for kind in ("response", "pearson", "deviance"):
        scale = 1 if kind == "response" else model.family_.dispersion**0.5
        found = scale * model.residuals(frame, kind, sample_weight=frame["n"])
        np.testing.assert_allclose(found, getattr(theirs, f"resid_{kind}"), atol=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_draws_have_the_familys_mean_and_variance(family):
    model, frame = fitted(family)
    draws = model.simulate(frame, 200, groups="fitted", sample_weight=frame["n"], random_state=0)
    many = pl.concat([frame] * 200).with_columns(y=draws.T.ravel())
    is_repeat = family in ("poisson", "negative-binomial")
    residuals = model.residuals(many, "pearson", sample_weight=many["n"] ** (1 - is_repeat))
    assert abs(residuals.mean()) < 0.02 and residuals.var() == pytest.approx(1, abs=0.05)
    np.testing.assert_allclose(
        model.residuals(frame), frame["y"] - model.predict(frame), atol=1e-12
    )


def test_new_effects_have_the_fitted_covariance_in_levels_old_or_new():
    model, _ = fitted("gaussian")
    rows = pl.DataFrame(
        {"a": ["a00", "a00", "new", "new", "other"], "x": [0.0, 2, -1, 1, 1], "z": 2.0}
    )
    with warnings.catch_warnings(action="error"):
        draws = model.simulate(rows, 40_000, sample_weight=np.full(5, 4.0), random_state=0)
    Z, a = np.column_stack([np.ones(5), rows["x"]]), rows["a"].to_numpy()
    expected = Z @ model.result_.effects.groups[0].covariance @ Z.T * (a[:, None] == a)
    expected += np.eye(5) * model.variance_components_["std_dev"][-1] ** 2 / 4
    np.testing.assert_allclose(np.cov(draws), expected, atol=0.04)
    np.testing.assert_allclose(draws.mean(axis=1), model.predict(rows, groups=False), atol=0.03)
    with pytest.raises(ValueError, match="fitted with weights, so this needs sample_weight"):
        model.simulate(rows)


@pytest.mark.parametrize("kind", ["ar1", "rw"])
def test_new_states_run_in_time_and_residuals_use_each_periods_own(kind):
    rng, (t, g) = np.random.default_rng(0), np.divmod(np.arange(120), 6)
    y = rng.normal(size=(20, 6)).cumsum(axis=0).ravel() / 2 + rng.normal(0, 0.5, 120)
    frame = pl.DataFrame({"y": y, "t": t + 1, "g": g})
    model = MixedRegressor(f"y ~ {kind}(t | g)").fit(frame)
    state, noise = model.variance_components_["std_dev"] ** 2
    t, g = np.array([9, 2, 3, 3, 5]), np.array([0, 0, 0, 1, 1])
    shape = np.minimum.outer(t, t)
    if kind == "ar1":
        shape = model.correlations_["correlation"][0] ** np.abs(t[:, None] - t)
    expected = state * shape * (g[:, None] == g) + noise * np.eye(5)
    draws = model.simulate({"t": t, "g": g}, 40_000, random_state=0)
    np.testing.assert_allclose(np.cov(draws), expected, atol=0.03 * expected.max())
    with warnings.catch_warnings(action="error"):
        assert model.residuals(frame).var() < noise


def test_the_populations_prediction_needs_no_grouping_and_has_the_means_interval():
    model, _ = fitted("poisson", "x + c + offset(log(t)) + (1 | a)")
    rows = {"x": [0.0, 1.0], "c": ["c00", "c00"], "t": [1.0, 2.0]}
    intercept, slope = model.fixed_effects_["estimate"][:2]
    expected = np.exp([intercept, intercept + slope]) * [1, 2]
    np.testing.assert_allclose(model.predict(rows, groups=False), expected)
    ends = model.predict_interval(rows, 0.95, groups=False)
    np.testing.assert_allclose(ends[0], model.fixed_effects_["ratio_lower", "ratio_upper"].row(0))
    mean = kinlearn.means(model, "c", scale="response", at={"x": 1, "t": 2})
    np.testing.assert_allclose(ends[1], mean["lower", "upper"].row(0))
    table = kinlearn.predict(model, pl.DataFrame(rows), coverage=0.95, groups=False)
    np.testing.assert_allclose(table, np.column_stack([expected, ends]))


def test_labels_have_residuals_draws_and_a_population():
    frame = cases.frame()
    labels = np.where(frame["y"] > 0.5, "yes", "no")
    model = MixedClassifier("~ x + (1 | a)", positive="no").fit(frame.drop("y"), labels)
    chances = model.predict_proba(frame)[:, 0]
    np.testing.assert_allclose(model.residuals(frame, y=labels), (labels == "no") - chances)
    draws = model.simulate(frame, 300, groups="fitted", random_state=0)
    assert np.abs((draws == "no").mean(axis=1) - chances).max() < 0.12
    rows = frame.select("x")
    typical, ends = (
        model.predict_proba(rows, groups=False),
        model.predict_interval(rows, groups=False),
    )
    assert ((ends[:, 0] < typical[:, 1]) & (typical[:, 1] < ends[:, 1])).all()
    np.testing.assert_array_equal(model.predict(rows, groups=False) == "no", typical[:, 0] > 0.5)
    table = kinlearn.predict(model, rows, groups=False)
    np.testing.assert_allclose(table["lower", "upper"], 1 - ends[:, ::-1])
    assert set(kinlearn.simulate(model, frame)["draw_1"]) == {"yes", "no"}


def test_the_commands_keep_each_row_and_leave_a_blank_for_a_gap(command):
    model, frame = fitted("gaussian")
    frame.write_csv("a.csv")
    gap = pl.when(pl.int_range(240) != 1).then("x")
    frame.with_columns(gap, y=pl.when(pl.int_range(240) != 2).then("y")).write_csv("b.csv")
    command("fit", "a.csv", "--formula", model.formula, "--weight", "n", "-o", "m.npz")
    assert command("residuals", "m.npz", "b.csv", "--kind", "pearson", "-o", "r.csv").status == 0
    expected = model.residuals(frame, "pearson", sample_weight=frame["n"])
    expected[1:3] = np.nan
    np.testing.assert_allclose(pl.read_csv("r.csv")["residual"], expected, atol=1e-6)
    first, again, other = (
        command("simulate", "m.npz", "b.csv", "--draws", 2, "--seed", seed).out
        for seed in (1, 1, 2)
    )
    assert first == again != other and first.splitlines()[:3:2] == ["draw_1,draw_2", ","]
    frame.select("x", "z", "a").write_csv("c.csv")
    assert "needs the column 'n'" in command("simulate", "m.npz", "c.csv").err
    found = json.loads(command("predict", "m.npz", "c.csv", "--no-groups", "--json").out)
    assert found["predictions"][0]["prediction"] == pytest.approx(model.predict(frame, False)[0])


def cautions(family, seed, terms="(1 | g)", spread=0.0, zeros=0.0, level=1.0, n_groups=40):
    """Of a fit to 400 rows, which have a `spread` of their own and a share of forced `zeros`."""
    rng, g = np.random.default_rng(seed), np.arange(400) % n_groups
    x, trials = rng.normal(size=400), np.full(400, 8 if family == "binomial" else 1)
    scores = level + x / 3 + rng.normal(0, 0.7, n_groups)[g] + rng.normal(0, spread, 400)
    y = cases.draw(rng, family, scores, trials) * (rng.random(400) >= zeros)
    frame = {"y": y, "x": x, "g": g, "row": np.arange(400)}
    with warnings.catch_warnings(record=True, action="always") as seen:
        model = MixedRegressor(f"y ~ x + {terms}", family).fit(frame, sample_weight=trials)
    assert [str(each.message) for each in seen] == list(model.result_.cautions)
    return " ".join(model.result_.cautions)


@pytest.mark.parametrize("family", ["poisson", "negative-binomial", "binomial"])
def test_counts_that_follow_their_family_get_no_caution(family):
    for seed, (level, n_groups) in enumerate([(-3, 20), (-1, 200), (0, 40), (1.5, 200), (3, 10)]):
        assert not cautions(family, seed, level=level, n_groups=n_groups)


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_overdispersion_gets_a_caution_until_the_model_allows_for_it(family):
    assert "(overdispersion), so the standard errors are too small" in cautions(
        family, 0, spread=0.8
    )
    assert not cautions(family, 0, "(1 | g) + (1 | row)", spread=0.8, level=1.5)


@pytest.mark.parametrize(("family", "level"), [("poisson", 1.5), ("binomial", 0.5)])
def test_too_many_zeros_get_a_caution(family, level):
    assert "too many zeros" in cautions(family, 0, zeros=0.2, level=level)


def test_the_findings_and_the_page_repeat_a_fits_cautions(command):
    rng, arm = np.random.default_rng(0), np.repeat(["a", "b"], 100)
    pl.DataFrame({"y": rng.negative_binomial(3, 0.1, 200), "arm": arm}).write_csv("counts.csv")
    command(
        "fit",
        "counts.csv",
        "--formula",
        "y ~ arm",
        "--family",
        "poisson",
        "-o",
        "m.npz",
        "--report",
        "m.html",
    )
    assert "overdispersion" in Path("m.html").read_text("utf-8").partition("<figure")[0]
    for asked in (["means", "m.npz", "arm"], ["contrasts", "m.npz", "arm"], ["anova", "m.npz"]):
        assert "overdispersion" in json.loads(command(*asked, "--json").out)["notes"][-1]
