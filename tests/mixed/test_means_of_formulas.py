"""Means, tests and residuals of what a formula computes, against columns computed beforehand."""

import numpy as np
import polars as pl
import pytest
from test_means import TRIAL, figures

import kinlearn
from kinlearn import MixedRegressor, anova, contrasts, means


def fit(formula, rows=TRIAL, **options):
    return MixedRegressor(formula, **options).fit(rows)


@pytest.mark.parametrize("terms", ["{} * arm", "0 + {} + arm", "{} / arm"])
def test_a_condition_is_a_category(terms):
    model = fit(f"y ~ {terms.format('I(x>5)')} + (1 | g)")
    plain = fit(f"y ~ {terms.format('big')} + (1 | g)", TRIAL.with_columns(big=pl.col("x") > 5))
    assert anova(model)["term"][0] == "I(x > 5)"
    np.testing.assert_allclose(figures(anova(model)), figures(anova(plain)), 1e-6)
    np.testing.assert_allclose(figures(means(model, "arm")), figures(means(plain, "arm")), 1e-6)
    expected = figures(means(plain, "big"))
    for name in ("I(x>5)", "x > 5", "x"):
        found = means(model, name)
        assert found["I(x > 5)"].to_list() == ["false", "true"]
        np.testing.assert_allclose(figures(found), expected, 1e-6)
    np.testing.assert_allclose(figures(means(model, "x", at={"x": [1, 9]}))[:, 1:], expected, 1e-6)


def test_a_condition_beside_its_number_follows_it_unless_it_is_named():
    model = fit("y ~ x + I(x > 4) + arm + (1 | g)")
    rows = {"x": [TRIAL["x"].mean()] * 3, "arm": ["high", "low", "none"]}
    np.testing.assert_allclose(means(model, "arm")["estimate"], model.predict(rows, groups=False))
    jump = contrasts(model, "I(x > 4)", against=False).row(0)
    assert jump[:2] == ("true - false", pytest.approx(model.fixed_effects_["estimate"][2]))


def test_conditions_on_levels_are_terms_of_their_own():
    model = fit("y ~ (I(arm == 'low') + I(arm != 'high')) * visit + (1 | g)")
    rows = TRIAL.with_columns(a=pl.col("arm") == "low", b=pl.col("arm") != "high")
    plain = fit("y ~ (a + b) * visit + (1 | g)", rows)
    np.testing.assert_allclose(figures(anova(model)), figures(anova(plain)), 1e-6)
    whole = fit("y ~ arm * visit + (1 | g)")
    np.testing.assert_allclose(figures(means(model, "arm")), figures(means(whole, "arm")), 1e-5)


@pytest.mark.parametrize("term", ["poly(week, 2)", "poly(week, 2, raw = TRUE)"])
def test_a_polynomial_is_one_term(term):
    model = fit(f"y ~ {term} * C(arm, sum) + (1 | g)")
    plain = fit("y ~ factor(week) * arm + (1 | g)")  # three weeks, so the same model
    assert anova(model)["term"].to_list() == [term, "arm", f"{term}:arm"]
    np.testing.assert_allclose(figures(anova(model))[::2], figures(anova(plain))[::2], 1e-5)
    found = means(model, "week", at={"week": [1, 3, 5]})
    np.testing.assert_allclose(figures(found)[:, 1:], figures(means(plain, "factor(week)")), 1e-5)


def test_an_offset_may_have_two_columns():
    model = fit("y ~ arm + offset(log(t * x))")
    rows = {"arm": ["high", "low", "none"]} | {c: [TRIAL[c].mean()] * 3 for c in "tx"}
    np.testing.assert_allclose(means(model, "arm")["estimate"], model.predict(rows))


@pytest.mark.parametrize(
    "left",
    [
        "log10(log2(t + 1))",
        "log1p(sqrt(t))",
        "scale(exp(-t), 1, 2)",
        "2 * (1 - 1/t)",
        "(1 + t/2)^-0.5 * 3",
        "(t - 3)^3",
        "2^t",
    ],
)
def test_the_response_scale_undoes_the_left_side(left):
    model = fit(f"{left} ~ arm")
    found, scores = means(model, "arm", scale="response"), means(model, "arm")
    assert (found["lower"] < found["estimate"]).all() and (found["estimate"] < found["upper"]).all()

    def left_side(column):
        rows = found.select("arm", t=column)
        return kinlearn.residuals(model, rows)["observed"].to_numpy()

    np.testing.assert_allclose(left_side("estimate"), scores["estimate"])
    ends = np.sort([left_side("lower"), left_side("upper")], axis=0)
    np.testing.assert_allclose(ends.T, scores["lower", "upper"])


def test_the_response_scale_stops_at_a_ratio_and_refuses_what_has_no_inverse():
    ratios = TRIAL.group_by("arm").agg((pl.col("t") / pl.col("x")).log().mean().exp()).sort("arm")
    found = means(fit("log(t/x) ~ arm"), "arm", scale="response")
    np.testing.assert_allclose(found["estimate"], ratios["t"])
    for left in ("abs(y)", "log(y^2)"):
        with pytest.raises(ValueError, match="cannot be undone"):
            means(fit(f"{left} ~ arm"), "arm", scale="response")
    rows = {"y": [0.5, -1, 1, 0.25, -2, 4], "arm": [*"aaabbb"]}  # 1/y may have a mean of zero
    assert means(fit("1/y ~ arm", rows), "arm", scale="response")["upper"].is_infinite().all()


def test_successes_and_failures_are_a_share_with_its_trials():
    n = np.random.default_rng(0).integers(1, 9, len(TRIAL))
    rows = TRIAL.with_columns(k=(k := np.random.default_rng(1).binomial(n, 0.4)), n=n, y=k / n)
    model = fit("cbind(k, n - k) ~ arm + x", rows, family="binomial")
    plain = MixedRegressor("y ~ arm + x", "binomial").fit(rows, sample_weight=n)
    for kind in ("response", "pearson", "deviance"):
        expected = plain.residuals(rows, kind, sample_weight=n)
        np.testing.assert_allclose(model.residuals(rows, kind), expected)
    np.testing.assert_allclose(kinlearn.residuals(model, rows, kind)["residual"], expected)
    draws = plain.simulate(rows, 3, sample_weight=n, random_state=0)
    np.testing.assert_allclose(model.simulate(rows.drop("k"), 3, random_state=0), draws)
    shares = (figures(means(each, "arm", scale="response")) for each in (model, plain))
    np.testing.assert_allclose(*shares)
    some = rows[:3].with_columns(k=pl.Series([0, 1, 1]), n=pl.Series([0, None, 2]))
    assert np.isnan(model.residuals(some)).tolist() == [True, True, False]
    with pytest.raises(ValueError, match="needs the column 'n'"):
        model.simulate(rows.drop("n"))


@pytest.mark.parametrize("log", ["log", "log10"])
def test_contrasts_of_a_logged_target_are_ratios_of_geometric_means(log):
    model = fit(f"{log}(t) ~ arm + (1 | g)")
    geometric = means(model, "arm", scale="response")["estimate"].to_numpy()
    found = contrasts(model, "arm", against="high")
    np.testing.assert_allclose(found["ratio"], geometric[1:] / geometric[0])
    base = 10 if log == "log10" else np.e
    ends = base ** found["lower", "upper"].to_numpy()
    np.testing.assert_allclose(found["ratio_lower", "ratio_upper"], ends)


def test_a_formula_speaks_of_validation_only_if_rows_are_held_out(few_folds):
    for compare in (False, True):
        notes = kinlearn.fit(
            TRIAL["y", "x", "g"], formula="y ~ x + (1 | g)", compare=compare
        ).model.notes
        assert any("Validation holds out" in each for each in notes) == compare
