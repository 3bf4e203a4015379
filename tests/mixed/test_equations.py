"""Zero inflation, dispersion models, and the beta, ordinal and multinomial formulas."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from equation_cases import (
    FORMULA,
    GRADES,
    N_SHOPS,
    OPTIONS,
    dense_laplace,
    estimator,
    fitted,
    parameters,
    shop_likelihoods,
    table,
)
from scipy.special import expit, logsumexp

import kinlearn
from kinlearn import MixedClassifier, MixedRegressor

# By `theirs` in benchmarks/equations_common.py, with glmmTMB 1.1.5 and ordinal 2022.11.16.
RECORDED = json.loads((Path(__file__).parents[1] / "fixtures" / "r_equations.json").read_text())
NUMBERS = [kind for kind in OPTIONS if kind not in ("ordinal", "multinomial")]


@pytest.mark.parametrize("kind", OPTIONS)
def test_figures_recorded_from_r(kind):
    model, (deviance, estimates, errors) = fitted(kind)[0], RECORDED[kind]
    assert model.converged_ and -2 * model.log_likelihood_ == pytest.approx(deviance, abs=0.01)
    np.testing.assert_allclose(model.fixed_effects_["std_error"], errors, rtol=0.02)
    assert np.abs((model.fixed_effects_["estimate"].to_numpy() - estimates) / errors).max() < 0.02
    np.testing.assert_allclose(model.covariance_.diagonal() ** 0.5, errors, rtol=0.02)


@pytest.mark.parametrize("kind", OPTIONS)
def test_the_fit_is_the_optimum_of_the_dense_approximation(kind):
    model, frame = fitted(kind)
    values = parameters(model)
    assert dense_laplace(kind, frame, values) == pytest.approx(model.log_likelihood_, abs=1e-3)
    assert model.aic_ == pytest.approx(2 * len(values) - 2 * model.log_likelihood_)
    step = np.random.default_rng(0).normal(0, 0.01, len(values))
    up, down = (
        dense_laplace(kind, frame, dict(zip(values, [*values.values()] + sign * step, strict=True)))
        for sign in (1, -1)
    )
    assert abs(up - down) < 0.1 * (2 * model.log_likelihood_ - up - down)


@pytest.mark.parametrize("kind", ["beta", "ordinal"])
def test_quadrature_gives_the_integral(kind):
    model = estimator(kind, quadrature=15).fit(frame := table(kind, n=60))
    grid, values = np.linspace(-6, 6, 121), parameters(model)

    def integral(values):
        logs = shop_likelihoods(kind, frame, values)[0](np.tile(grid[:, None, None], N_SHOPS))
        return logsumexp(logs - grid[:, None] ** 2 / 2, 0, 0.1 / np.sqrt(2 * np.pi)).sum()

    assert integral(values) == pytest.approx(model.log_likelihood_, abs=1e-4)
    moved = (values | {name: values[name] + step} for name in values for step in (-0.003, 0.003))
    assert max(map(integral, moved)) < integral(values)


@pytest.mark.parametrize("kind", NUMBERS)
def test_means_intervals_residuals_and_draws_hold_on_fresh_rows(kind):
    model, fresh = fitted(kind)[0], table(kind, 1, 3000)
    y, (lower, upper) = fresh["y"].to_numpy(), model.predict_interval(fresh[:1500], 0.8).T
    means, residuals = model.predict(fresh), model.residuals(fresh, "pearson")
    draws = model.simulate(fresh, 10, groups="fitted", random_state=0)
    for half in (fresh["x"].to_numpy() > 0, fresh["x"].to_numpy() <= 0):
        assert means[half].mean() == pytest.approx(y[half].mean(), rel=0.2)
        assert draws[half].mean() == pytest.approx(means[half].mean(), rel=0.03)
        assert (draws[half] == 0).mean() == pytest.approx((y[half] == 0).mean(), abs=0.06)
        assert (y[:1500] > upper)[half[:1500]].mean() == pytest.approx(0.1, abs=0.05)
        assert (y[:1500] < lower)[half[:1500]].mean() < 0.15
        assert residuals[half].std() == pytest.approx(1, abs=0.2)


@pytest.mark.filterwarnings("ignore:.*no finite estimate")
def test_with_nothing_to_find_the_further_equations_find_nothing():
    frame = table("noise").with_columns(y=np.random.default_rng(0).poisson(3, 360))
    for family, option in [("poisson", "zero_inflation"), ("gaussian", "dispersion")]:
        plain = MixedRegressor("y ~ x", family, reml=False).fit(frame)
        wider = MixedRegressor("y ~ x", family, **{option: "~ x"}).fit(frame)
        assert wider.log_likelihood_ > plain.log_likelihood_ - 1e-3
        assert kinlearn.likelihood_ratio(plain, wider).p_value > 0.05
        np.testing.assert_allclose(wider.predict(frame), plain.predict(frame), rtol=0.1)


def test_a_new_level_gets_the_mean_over_levels():
    for kind in ("zeros", "ordinal"):
        model, rows = fitted(kind)[0], {"x": [0.0] * 1500, "a": ["p"] * 1500}
        draws = model.simulate(
            rows | {"shop": [f"new {k}" for k in range(1500)]}, 20, random_state=0
        )
        with pytest.warns(kinlearn.UnseenTaskWarning):
            found = kinlearn.predict(model, pl.DataFrame({"x": [0.0], "a": "p", "shop": "new"}))
        if kind == "zeros":
            assert found["prediction"][0] == pytest.approx(draws.mean(), rel=0.03)
        for grade in GRADES * (kind == "ordinal"):
            assert found[f"probability_{grade}"][0] == pytest.approx(
                (draws == grade).mean(), abs=0.01
            )


def test_means_and_tests_of_each_equation():
    model = fitted("hurdle")[0]
    b, p_values = parameters(model), dict(model.fixed_effects_.select("term", "p_value").rows())
    scores = b["Intercept"] + b["x"] + np.array([0, b["a[q]"], b["a[r]"]])
    link, overall = (kinlearn.means(model, "a", None, s, at={"x": 1}) for s in ("link", "response"))
    np.testing.assert_allclose(link["estimate"], scores)
    kept = expit(-b["zero:Intercept"] - b["zero:x"])
    np.testing.assert_allclose(overall["estimate"], np.exp(scores) * kept)
    tests = dict(kinlearn.anova(model).select("term", "p_value").rows())
    assert [*tests] == ["x", "a", "zero:x"] and tests["zero:x"] == pytest.approx(p_values["zero:x"])

    model = fitted("multinomial")[0]
    b, found = parameters(model), kinlearn.contrasts(model, "a", against="p")
    assert found["label"].to_list() == [*"mmnn"]
    expected = [b[f"{label}:a[{level}]"] for label in "mn" for level in "qr"]
    np.testing.assert_allclose(found["estimate"], expected)
    places = [k for k, term in enumerate(model.fixed_effects_["term"]) if "a[" in term]
    wald = expected @ np.linalg.solve(model.covariance_[np.ix_(places, places)], expected)
    test = kinlearn.anova(model).row(1, named=True)
    assert test["df_term"] == 4 and test["statistic"] == pytest.approx(wald / 4, rel=0.05)

    model = fitted("ordinal")[0]
    found = kinlearn.contrasts(model, "a", against="p")["estimate"]
    np.testing.assert_allclose(found, [parameters(model)[f"a[{level}]"] for level in "qr"])


def test_the_base_label_changes_no_probability():
    model, frame = fitted("multinomial")
    other = estimator("multinomial", order=[*"nkm"]).fit(frame)
    assert other.fixed_effects_["term"][0] == "k:Intercept"
    np.testing.assert_allclose(other.predict_proba(frame), model.predict_proba(frame), atol=1e-3)


def test_the_order_of_labels_is_given_or_evident():
    words, frame = ["poor", "fair", "good", "best"], table("ordinal")
    expected = MixedClassifier("y ~ x", "ordinal").fit(frame).fixed_effects_["estimate"]
    text, x = frame["y"].str.slice(2), frame.select("x")
    ordered = pd.Series(pd.Categorical(text, words, ordered=True))
    numbers = 4 * frame["y"].str.head(1).cast(int)  # as text, 12 would come before 4
    for y, order in [
        (text, words),
        (text.cast(pl.Enum(words)), None),
        (ordered, None),
        (numbers, None),
    ]:
        model = MixedClassifier("~ x", "ordinal", order=order).fit(x, y)
        np.testing.assert_allclose(model.fixed_effects_["estimate"], expected)
        assert (model.predict(x) == model.classes_[model.predict_proba(x).argmax(axis=1)]).all()
    for y, order in [(text, None), (pd.Series(pd.Categorical(text)), None), (text, words[:3])]:
        with pytest.raises(ValueError, match="order of the labels"):
            MixedClassifier("~ x", "ordinal", order=order).fit(x, y)
    with pytest.raises(ValueError, match="order of the labels"):
        kinlearn.fit(x.with_columns(y=text), "y", family="ordinal")


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("noise", {"zero_inflation": "~ 1"}, "for counts and amounts"),
        ("noise", {"residual": "cs(1 | a)"}, "cannot also have the residual"),
        ("zeros", {"dispersion": "~ x"}, "no dispersion to model"),
        ("zeros", {"zero_inflation": "x"}, "must be text such as"),
        ("zeros", {"zero_inflation": "~ s(x)"}, "takes columns and group terms"),
        ("zeros", {"quadrature": 5}, "a model with one equation"),
        ("hurdle", {"family": "beta", "zero_inflation": None}, "above 0 and below 1"),
        ("multinomial", {"link": "probit"}, "link"),
        ("ordinal", {"formula": "y ~ 0 + x"}, "thresholds"),
    ],
)
def test_what_is_refused(kind, options, message):
    with pytest.raises(ValueError, match=message):
        estimator(kind, **options).fit(table(kind))


def test_the_commands(command):
    table("size").write_csv("counts.csv")
    options = "--family negative-binomial --zero-inflation ~1 --dispersion ~x -o m.npz"
    status, out, _ = command("fit", "counts.csv", "--formula", FORMULA, *options.split())
    assert not status and "zero:Intercept" in out and "dispersion:x" in out
    model, frame = fitted("size")
    np.testing.assert_allclose(kinlearn.predict("m.npz", frame)["prediction"], model.predict(frame))
    status, _, err = command("update", "m.npz", "counts.csv", "-o", "new.npz")
    assert status and "cannot be updated" in err and not Path("new.npz").exists()


def test_separated_ordered_labels_do_not_converge():
    x = np.random.default_rng(0).normal(size=300)
    with pytest.warns(UserWarning, match="Separation"):
        model = kinlearn.MixedClassifier("~ x", "ordinal").fit({"x": x}, np.digitize(x, [-1, 1]))
    assert not model.converged_


@pytest.mark.filterwarnings("ignore:The counts vary")
@pytest.mark.parametrize(("kind", "is_wide"), [("zeros", False), ("size", True)])
def test_extra_zeros_do_not_hide_overdispersion(kind, is_wide):
    model = estimator("zeros", zero_inflation="~ x").fit(table(kind))
    assert ("(overdispersion)" in " ".join(model.result_.cautions)) == is_wide


def test_the_output_says_what_each_equation_shows(command):
    table("multinomial").write_csv("t.csv")
    result = kinlearn.fit("t.csv", formula="y ~ x + (1 | shop)", order=[*"kmno"])
    notes = " ".join(result.to_dict()["notes"])
    assert "No row has 'o'" in notes and "pass --family ordinal" in notes
    kinlearn.save(result.model, "m.npz")
    assert "Random effects: how much" in command("show", "m.npz").out
    plots = kinlearn.plots(result)
    assert "forest" in plots
    assert plots["caterpillar"].axes[-1].get_xlabel() == "effect of each shop on the score for n"
