"""Errors, degrees of freedom and intervals, against dense algebra and exact results."""

import gc
import json
import pickle
import weakref
from pathlib import Path

import mixed_cases as cases
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import stats

import kinlearn
from kinlearn import MixedRegressor
from kinlearn.mixed import _gaussian

FIXTURES = Path(__file__).parents[1] / "fixtures"
FRAME = cases.frame(n=120)
SLOPES = "y ~ x + z + (1 + x | a) + (1 | c)"


def same(frame, column):
    values = frame[column].to_numpy()
    return 1.0 * (values[:, None] == values)


def dense(model, frame, weights):
    """X, the derivatives of the rows' covariance, and the parameters, for the formula SLOPES."""
    x, a = frame["x"].to_numpy(), same(frame, "a")
    parts = [a, a * np.outer(x, x), same(frame, "c"), np.diag(1 / weights), a * np.add.outer(x, x)]
    spreads = model.variance_components_["std_dev"].to_numpy()
    covariance = model.correlations_["correlation"][0] * spreads[0] * spreads[1]
    X = np.column_stack([np.ones(len(x)), x, frame["z"]])
    return X, np.array(parts), np.append(spreads**2, covariance)


def kenward_roger(X, parts, V):
    """Each coefficient's adjusted error and degrees of freedom, from the paper's formulas."""
    inverse = np.linalg.inv(V)
    weighted = inverse @ X @ (plain := np.linalg.inv(X.T @ inverse @ X))
    projection = inverse - weighted @ X.T @ inverse
    products = projection @ parts
    W = 2 * np.linalg.inv(np.einsum("iab,jba->ij", products, products))
    moved = parts @ weighted
    adjusted = plain + 2 * np.einsum("ij,iap,jaq->pq", W, moved, projection @ moved)
    slopes = np.einsum("ap,iap->ip", weighted, moved)
    freedom = 2 * plain.diagonal() ** 2 / np.einsum("ip,ij,jp->p", slopes, W, slopes)
    return np.sqrt(adjusted.diagonal()), freedom


def test_kenward_roger_with_weights_is_the_dense_formula():
    model = MixedRegressor(SLOPES).fit(FRAME, sample_weight=FRAME["n"])
    X, parts, parameters = dense(model, FRAME, FRAME["n"].to_numpy())
    V = np.tensordot(parameters, parts, 1)
    errors, freedom = kenward_roger(X, parts, V)
    table = model.fixed_effects_
    assert model.inference_ == "Kenward-Roger"
    np.testing.assert_allclose(table["adjusted_error"], errors, 1e-5)
    np.testing.assert_allclose(table["df"], freedom, 1e-4)
    np.testing.assert_allclose(model.covariance_, np.linalg.inv(X.T @ np.linalg.solve(V, X)), 1e-5)


@pytest.mark.parametrize("reml", [True, False])
def test_satterthwaite_is_that_of_the_dense_hessian(reml):
    model = MixedRegressor(SLOPES, reml=reml, inference="satterthwaite", tol=1e-10).fit(FRAME)
    (X, parts, best), y = dense(model, FRAME, np.ones(len(FRAME))), FRAME["y"].to_numpy()
    assert not model.result_.notes

    def fitted(parameters):
        inverse = np.linalg.inv(np.tensordot(parameters, parts, 1))
        covariance = np.linalg.inv(X.T @ inverse @ X)
        left = y - X @ covariance @ X.T @ inverse @ y
        logs = np.linalg.slogdet(inverse)[1] + reml * np.linalg.slogdet(covariance)[1]
        return np.append(left @ inverse @ left - logs, covariance.diagonal())

    def slopes(function, point):
        return (
            np.array([function(point + h) - function(point - h) for h in 1e-4 * np.eye(5)]) / 2e-4
        )

    hessian, changes = slopes(lambda x: slopes(fitted, x)[:, 0], best), slopes(fitted, best)[:, 1:]
    freedom = fitted(best)[1:] ** 2 / (changes * np.linalg.solve(hessian, changes)).sum(axis=0)
    np.testing.assert_allclose(model.fixed_effects_["df"], freedom, 1e-3)
    assert model.fixed_effects_["adjusted_error"].equals(model.fixed_effects_["std_error"])


def test_terms_in_time_come_close_to_the_dense_formula():
    rng, (t, g) = np.random.default_rng(1), np.divmod(np.arange(240), 8)
    gaps, is_same = np.abs(t[:, None] - t), g[:, None] == g
    y = np.linalg.cholesky(is_same * 0.7**gaps + 0.3 * np.eye(240)) @ rng.normal(size=240)
    frame = pl.DataFrame({"y": y, "t": t, "g": g, "x": g % 2})
    model = MixedRegressor("y ~ x + ar1(t | g)", inference="kenward-roger").fit(frame)
    state, noise = model.variance_components_["std_dev"] ** 2
    rho = model.correlations_["correlation"][0]
    parts = np.array([is_same * rho**gaps, np.eye(240), is_same * gaps * rho ** (gaps - 1.0)])
    X = np.column_stack([np.ones(240), g % 2])
    errors, freedom = kenward_roger(X, parts, state * parts[0] + noise * parts[1])
    assert model.inference_ == "Kenward-Roger, from the average information"
    np.testing.assert_allclose(model.fixed_effects_["adjusted_error"], errors, 0.01)
    np.testing.assert_allclose(model.fixed_effects_["df"], freedom, 0.3)


@pytest.mark.parametrize(
    ("family", "options", "name"),
    [
        ("gaussian", {}, "Kenward-Roger."),
        ("gaussian", {"reml": False}, "Satterthwaite."),
        ("gaussian", {"inference": "wald"}, "Wald"),
        ("poisson", {}, "Satterthwaite, with errors widened"),
        ("poisson", {"inference": "satterthwaite"}, "Satterthwaite, from the average"),
        ("gamma", {"inference": "wald"}, "Wald"),
    ],
)
def test_each_row_follows_from_what_it_shows(family, options, name):
    model = MixedRegressor("y ~ z + v + (1 | a)", family, **options).fit(cases.frame(family, 120))
    table = model.fixed_effects_
    values, errors, freedom = table.select("estimate", "adjusted_error", "df").to_numpy().T
    np.testing.assert_allclose(table["p_value"], 2 * stats.t.sf(np.abs(values / errors), freedom))
    np.testing.assert_allclose(table["upper"], values + errors * stats.t.ppf(0.975, freedom))
    assert f"Inference: {name}" in model.summary()
    assert (np.isinf(freedom) | (freedom <= 1e4)).all() and np.isinf(freedom[0]) == (name == "Wald")
    assert (errors > table["std_error"].to_numpy()).any() == (not options)
    count = 4 + (family != "poisson")
    assert model.bic_ == pytest.approx(count * np.log(120) - 2 * model.log_likelihood_)


def test_with_no_random_effect_it_is_least_squares():
    model = MixedRegressor("y ~ c").fit(FRAME)
    expected = stats.f_oneway(*(each["y"] for each in FRAME.partition_by("c")))
    assert model.fixed_effects_["df"].to_list() == pytest.approx([113] * 7)
    assert kinlearn.anova(model).row(0)[1:] == pytest.approx((expected[0], 6, 113, expected[1]))
    noise = model.variance_components_.row(0)[2:]
    ends = noise[0] * np.sqrt(113 / stats.chi2.isf([0.025, 0.975], 113))
    np.testing.assert_allclose(noise[1:], ends)


def test_under_the_null_tests_reject_as_often_as_they_say_and_intervals_hold():
    rng, found = np.random.default_rng(0), []
    g = np.repeat(np.arange(6), [2, 3, 5, 8, 4, 9])
    for _ in range(120):
        frame = {"y": rng.normal(size=6)[g] + rng.normal(size=len(g)), "g": g, "x": g % 2}
        model = MixedRegressor("y ~ x + (1 | g)").fit(frame)
        row, spreads = model.fixed_effects_.row(1, named=True), model.variance_components_
        is_held = (spreads["lower"] <= 1) & (spreads["upper"] >= 1)
        found.append(
            [row["p_value"] < 0.05, abs(row["estimate"]) > 1.96 * row["std_error"], *is_held]
        )
    ours, normal, *covered = np.mean(found, axis=0)
    assert 0.01 < ours < 0.09 < normal and min(covered) > 0.9


def test_a_variances_interval_is_in_the_users_units_and_may_reach_zero():
    first = MixedRegressor(SLOPES).fit(FRAME).variance_components_
    scaled = FRAME.with_columns(x=pl.col("x") / 10, y=3 * pl.col("y"))
    second = (
        MixedRegressor(SLOPES).fit(scaled, sample_weight=np.full(120, 4.0)).variance_components_
    )
    ratios = (
        second.select("std_dev", "upper").to_numpy() / first.select("std_dev", "upper").to_numpy()
    )
    np.testing.assert_allclose(ratios.T, [[3, 30, 3, 6]] * 2, 1e-3)
    flat = FRAME.with_columns(y=pl.col("y") - pl.col("y").mean().over("a"))
    spread, lower, upper = MixedRegressor("y ~ (1 | a)").fit(flat).variance_components_.row(0)[2:]
    assert spread == lower == 0 and 0.1 < upper < 1


def test_a_costly_or_a_wide_model_falls_back_and_says_so(monkeypatch):
    formula = "y ~ x + c + (1 + x | a)"
    exact = MixedRegressor(formula).fit(FRAME)
    monkeypatch.setattr("kinlearn.mixed._gaussian._AFFORDABLE", 0)
    costly = MixedRegressor(formula).fit(FRAME)
    assert costly.inference_ == "Satterthwaite, from the average information"
    np.testing.assert_allclose(costly.fixed_effects_["df"], exact.fixed_effects_["df"], 0.3)
    assert (
        MixedRegressor(formula, inference="kenward-roger").fit(FRAME).inference_ == "Kenward-Roger"
    )

    monkeypatch.setattr("kinlearn.mixed.small_samples._MOST_STORED", 100)
    wide = MixedRegressor(formula).fit(FRAME)
    assert wide.result_.inference.slopes is None and wide.fixed_effects_.equals(
        costly.fixed_effects_
    )
    assert kinlearn.anova(wide)["df"][1] == pytest.approx(wide.fixed_effects_["df"][2:].min())
    with pytest.raises(ValueError, match="too many coefficients for Kenward-Roger"):
        MixedRegressor(formula, inference="kenward-roger").fit(FRAME)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reml": False}, "needs REML"),
        ({"family": "gamma"}, "needs a Gaussian model"),
        ({"solver": "iterative"}, "solved iteratively"),
        ({"inference": "exact"}, "inference must be"),
    ],
)
def test_a_method_that_cannot_be_had_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        MixedRegressor("t ~ (1 | a) + (1 | c)", **{"inference": "kenward-roger"} | options).fit(
            FRAME
        )


def test_effects_are_called_perfectly_correlated_only_if_they_are():
    model = MixedRegressor("y ~ x + (1 + x + v + w | a)").fit(cases.frame())
    assert "linearly dependent (a singular fit)" in model.summary()
    assert "perfectly" not in model.summary()


def test_the_command_names_its_method_and_compares_a_formula_only_on_request(command, few_folds):
    FRAME.write_csv("a.csv")
    fit = "fit", "a.csv", "--formula", "y ~ x + (1 | a)", "-o", "m.npz"
    text = command(*fit).out
    assert "Inference: Kenward-Roger. Tests use the adjusted error" in text
    assert "BIC" in text and "held-out" not in text
    assert "held-out" in command(*fit, "--compare").out
    found = json.loads(command(*fit, "--ml", "--inference", "wald", "--json").out)
    expected = MixedRegressor("y ~ x + (1 | a)", reml=False, inference="wald").fit(FRAME)
    assert found["bic"] == pytest.approx(expected.bic_) and found["comparison"] is None
    assert found["inference"] == expected.inference_ and found["fixed_effects"][0]["df"] is None
    np.testing.assert_allclose(kinlearn.show("m.npz")["covariance"], expected.covariance_)
    refused = command("fit", "a.csv", "--target", "y", "--ml", "-o", "m.npz")
    assert refused.status == 1 and "--ml is for the tests of a --formula" in refused.err


def test_an_older_file_keeps_its_tests_and_names_their_method():
    model = kinlearn.load(FIXTURES / "format2" / "mixed_poisson.npz")
    assert "that an older model file holds" in model.summary()
    table = model.fixed_effects_
    assert (table["adjusted_error"] > table["std_error"]).any() and table["df"].min() < 30
    assert model.variance_components_["upper"].is_null().all()


def test_the_tests_are_prepared_once_and_only_when_they_are_needed(monkeypatch, tmp_path):
    calls, rows, real = [], [], _gaussian.expected_information
    monkeypatch.setattr(_gaussian, "expected_information", lambda *a: calls.append(1) or real(*a))
    products = _gaussian._products
    monkeypatch.setattr(
        _gaussian, "_products", lambda c, own: rows.append(weakref.ref(own)) or products(c, own)
    )
    frame = cases.frame("gaussian")
    first, *others = (MixedRegressor("y ~ x + (1 + x | a)").fit(frame) for _ in range(3))
    first.predict(frame), first.predict_interval(frame)
    gc.collect()
    assert not calls and rows and not any(each() for each in rows)
    expected = first.fixed_effects_, first.variance_components_
    assert len(calls) == 1
    kinlearn.save(others[0], tmp_path / "m.npz")
    for copied in (kinlearn.load(tmp_path / "m.npz"), pickle.loads(pickle.dumps(others[1]))):
        assert_frame_equal(copied.fixed_effects_, expected[0])
        assert_frame_equal(copied.variance_components_, expected[1])
    assert len(calls) == 3


def test_with_few_groups_of_large_counts_the_tests_are_those_of_the_groups_log_means():
    rng, g = np.random.default_rng(0), np.repeat(np.arange(10), 5)
    logs = 11 + rng.normal(0, 0.6, 10) + np.arange(10) % 3 / 2
    rows = {"y": rng.poisson(np.exp(logs[g])), "g": g, "a": g % 3}
    model = MixedRegressor("y ~ C(a) + (1 | g)", "poisson").fit(rows)
    exact = stats.f_oneway(*(arms := [logs[k::3] for k in range(3)]))
    assert kinlearn.anova(model).row(0)[1:] == pytest.approx((exact[0], 2, 7, exact[1]), 0.02)
    squares = sum(len(each) * each.var() for each in arms)
    ends = np.sqrt(squares / stats.chi2.isf([0.025, 0.975], 7))
    np.testing.assert_allclose(model.variance_components_.row(0)[3:], ends, 0.01)
