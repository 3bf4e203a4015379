"""Adaptive quadrature beside plain integration on a grid and beside glmer, and the check of Laplace's."""

import json

import mixed_cases as cases
import numpy as np
import polars as pl
import pytest
import time_cases

import kinlearn
from kinlearn import MixedClassifier, MixedRegressor
from kinlearn.mixed.solver import fit_mixed
from kinlearn.terms.design import Design
from kinlearn.terms.terms import INTERCEPT, GroupTerm, Terms

pytestmark = pytest.mark.filterwarnings("error")
ONE = "y ~ x + (1 | g)"


def levels(family="binomial", n_levels=100, n_rows=3, spread=2.0, centre=-1.0, slopes=0.0):
    rng, g = np.random.default_rng(0), np.repeat(np.arange(n_levels), n_rows)
    x, (own, slope) = rng.normal(size=len(g)), rng.normal(size=(2, n_levels))
    y = cases.draw(rng, family, centre + 0.5 * x + spread * own[g] + slopes * slope[g] * x)
    return pl.DataFrame({"y": y, "x": x, "g": g, "h": np.arange(len(g)) % 7})


def on_a_grid(rows, family, coef, root):
    """The log-likelihood, with each level's effects integrated by the trapezoid rule."""
    y, x, g = (rows[name].to_numpy() for name in "yxg")
    axis = np.linspace(-7, 7, 141 if len(root) == 1 else 31)
    u = np.array(np.meshgrid(*[axis] * len(root))).reshape(len(root), -1)
    columns, masses = np.column_stack([np.ones(len(x)), x]), np.exp(-(u**2).sum(axis=0) / 2)
    scores = (columns @ coef)[:, None] + columns[:, : len(root)] @ root @ u
    losses = family.expansion(y[:, None], scores)[0] / family.dispersion
    logs = family.log_constant(y, np.ones(len(y)))[:, None] - losses
    return np.log(np.exp(np.eye(g.max() + 1)[g].T @ logs) @ masses / masses.sum()).sum()


def test_a_rare_event_in_three_rows_a_level_gets_its_true_spread():
    rng, g, x = np.random.default_rng(0), np.repeat(np.arange(300), 3), np.tile([0, 1, 0], 300)
    rows = {
        "g": g,
        "x": x,
        "y": cases.draw(rng, "binomial", 0.7 * x - 4 + rng.normal(0, 3, 300)[g]),
    }
    model, laplace = (MixedClassifier(ONE, quadrature=k).fit(rows) for k in ("auto", 1))
    assert laplace.variance_components_["std_dev"][0] == pytest.approx(8.45, abs=0.01)
    # The interval is within 0.1 of the profile likelihood's.
    spread = model.variance_components_.select("std_dev", "lower", "upper").row(0)
    assert spread == pytest.approx((3.51, 2.66, 4.69), abs=0.1)
    assert f"adaptive quadrature, {model.quadrature_} points" in model.summary()
    assert "(Laplace)" in laplace.summary()
    with pytest.warns(UserWarning, match="did not have"):
        new = model.predict_proba({"g": [-1] * 3, "x": x[:3]})[:, 1]
    assert new.mean() == pytest.approx(rows["y"].mean(), abs=0.01)


@pytest.mark.parametrize(
    ("family", "link"),
    [("binomial", "cloglog"), ("poisson", None), ("negative-binomial", None), ("tweedie", None)],
)
def test_the_fit_is_the_maximum_of_the_integrated_likelihood(family, link):
    rows = levels(family, 60, spread=1.3)
    model = MixedRegressor(ONE, family, link=link).fit(rows)
    best = np.append(model.fixed_effects_["estimate"], model.variance_components_["std_dev"][0])

    def value(point):
        return on_a_grid(rows, model.family_, point[:2], point[2:, None])

    assert model.log_likelihood_ == pytest.approx(value(best), abs=0.003)
    steps = 1e-3 * np.eye(3)
    slopes = [(value(best + each) - value(best - each)) / 2e-3 for each in steps]
    assert np.abs(slopes).max() < 0.08
    if family in ("binomial", "poisson"):  # they have no other parameter
        hessian = [
            [
                value(best + a + b)
                - value(best + a - b)
                - value(best - a + b)
                + value(best - a - b)
                for a in steps
            ]
            for b in steps
        ]
        errors = np.sqrt(np.linalg.inv(np.divide(hessian, -4e-6)).diagonal())
        np.testing.assert_allclose(model.fixed_effects_["std_error"], errors[:2], rtol=0.005)


@pytest.mark.parametrize("bar", ["|", "||"])
def test_two_effects_for_each_level(bar):
    rows = levels(n_levels=50, n_rows=6, spread=1.5, slopes=1.2)
    model = MixedRegressor(f"y ~ x + (x {bar} g)", "binomial", quadrature=11).fit(rows)
    coef, sigma = model.fixed_effects_["estimate"], model.result_.effects.groups[0].covariance
    found, *others = (
        on_a_grid(rows, model.family_, coef.to_numpy(), np.linalg.cholesky(sigma * scale))
        for scale in (1, [[1.04, 1.02], [1.02, 1]], [[1, 0.98], [0.98, 0.96]], 1.03, 0.97)
    )
    assert model.log_likelihood_ == pytest.approx(found, abs=0.003)
    assert max(others) < found


# From lme4 1.1-31: the log-likelihood with its constant, the fixed effects, their errors and the spread.
GLMER = {
    ("binomial", 3): [-179.1388, -0.9701, 0.3407, 0.2291, 0.1669, 1.5172],
    ("binomial", 25): [-178.7038, -0.9987, 0.3509, 0.2405, 0.1695, 1.6072],
    ("poisson", 3): [-368.8817, -1.1376, 0.4770, 0.2399, 0.0551, 1.8126],
    ("poisson", 25): [-366.5939, -1.1691, 0.4770, 0.2474, 0.0551, 1.8747],
}


@pytest.mark.parametrize(("family", "points"), GLMER)
def test_as_glmer(family, points):
    """With few points the nodes' own moves matter, so this tests the whole gradient."""
    model = MixedRegressor(ONE, family, quadrature=points).fit(levels(family))
    fixed, spread = model.fixed_effects_, model.variance_components_["std_dev"][0]
    found = [model.log_likelihood_, *fixed["estimate"], *fixed["std_error"], spread]
    np.testing.assert_allclose(found, GLMER[family, points], atol=1e-3)
    assert model.quadrature_ == points


def test_where_laplaces_approximation_is_safe_it_takes_no_further_step():
    rows = levels("poisson", 20, 100, 0.5, 1.0)
    model, laplace = (MixedRegressor(ONE, "poisson", quadrature=k).fit(rows) for k in ("auto", 1))
    for column in ("estimate", "std_error"):
        np.testing.assert_allclose(
            *(each.fixed_effects_[column] for each in (model, laplace)), 1e-9
        )
    assert (model.n_iter_, model.quadrature_) == (laplace.n_iter_, 4)
    assert MixedRegressor(ONE, "poisson").fit(levels("poisson", 20, 10, 0.5, 9.0)).quadrature_ == 1


def test_levels_whose_rows_always_agree_get_a_warning():
    """The true optimum is an infinite spread, which no number of points can follow."""
    with pytest.warns(UserWarning, match="has not settled|grows without limit"):
        MixedClassifier("y ~ (1 | g)").fit({"g": np.arange(60) // 3, "y": np.arange(60) < 27})


def test_two_models_are_compared_under_an_approximation_that_they_share(tmp_path):
    rows = levels(spread=1.0, n_rows=7)
    formulas = "y ~ x", "y ~ (1 | g)", ONE, f"{ONE} + (1 | h)"
    plain, small, model, crossed = (MixedClassifier(each).fit(rows) for each in formulas)
    laplace = MixedClassifier(ONE, quadrature=1).fit(rows)
    kinlearn.save(model, path := tmp_path / "model.npz")
    assert model.log_likelihood_ > laplace.log_likelihood_ + 0.2
    for one, other, gain in [
        (plain, path, model.log_likelihood_ - plain.log_likelihood_),
        (small, path, model.log_likelihood_ - small.log_likelihood_),
        (crossed, path, max(crossed.log_likelihood_ - laplace.log_likelihood_, 0)),
    ]:
        assert kinlearn.likelihood_ratio(one, other).statistic == pytest.approx(2 * gain, abs=1e-6)


@pytest.mark.parametrize("terms", ["x + (1 | g) + (1 | h)", "s(x) + (1 | g)"])
def test_a_poor_approximation_is_reported_where_quadrature_cannot_reach(terms):
    for rows in (levels(n_levels=300, spread=3, centre=-4), levels(n_levels=1000, n_rows=2)):
        with pytest.warns(UserWarning, match="approximation is poor for g,"):
            assert "cannot correct" in MixedClassifier(f"y ~ {terms}").fit(rows).summary()
    for family, n_rows in [("binomial", 20), ("poisson", 5), ("gamma", 3)]:
        rows = levels(family, 40, n_rows, 0.8, 0.0)
        assert not MixedRegressor(f"y ~ {terms}", family).fit(rows).result_.cautions


def test_states_with_one_binary_row_each_are_reported_and_counts_are_not():
    formula = "y ~ x + (1 | g) + ar1(t | g)"
    counts = time_cases.series("poisson", n_series=40)
    assert not MixedRegressor(formula, "poisson").fit(counts).result_.cautions
    labels = time_cases.series(n_series=150).with_columns(y=pl.col("y") > 1)
    with pytest.warns(UserWarning, match=r"poor for (g, )?ar1\(t \| g\)"):
        MixedClassifier(formula).fit(labels)


def test_levels_that_span_batches_give_the_same_fit(monkeypatch):
    rows = levels("negative-binomial", 40, spread=1.0).sample(fraction=1, shuffle=True, seed=0)
    design = Design.of(rows.select("x").to_numpy(), rows["g"].to_numpy(), rows["y"].to_numpy())
    family, terms = (
        MixedRegressor(ONE, "negative-binomial").fit(rows).family_,
        Terms((INTERCEPT, 0), groups=(GroupTerm(0),)),
    )
    whole = fit_mixed(design, terms, family, quadrature=7)
    monkeypatch.setattr("kinlearn.mixed.solver.fits_in_memory", lambda size: False)
    monkeypatch.setattr("kinlearn.mixed.solver._BATCH_VALUES", 1000)
    parts = fit_mixed(design, terms, family, quadrature=7)
    assert parts.log_likelihood == pytest.approx(whole.log_likelihood, abs=1e-7)
    np.testing.assert_allclose(parts.effects.std_errors, whole.effects.std_errors, rtol=1e-3)


@pytest.mark.parametrize(
    ("terms", "points", "message"),
    [
        ("(1 | g) + (1 | h)", 5, "this model has 2 groupings"),
        ("s(x) + (1 | g)", 5, "has a curve"),
        ("(1 | g) + ar1(h | g)", 5, "has a term in time"),
        ("(poly(x, 3) || g)", 5, "has 4 effects for each level"),
        ("(x + h || g)", 40, "use 31 or fewer"),
        *(("(1 | g)", each, "from 1 to 200") for each in (0, 201, 2.5, True, "5", None)),
    ],
)
def test_what_is_refused(terms, points, message):
    with pytest.raises(ValueError, match=message):
        MixedClassifier(f"y ~ {terms}", quadrature=points).fit(levels())


def test_the_command(command):
    levels().write_csv("rows.csv")
    found = command("fit", "rows.csv", "--formula", ONE, "--quadrature", 25, "-o", "model.npz")
    assert "log-likelihood (adaptive quadrature, 25 points)" in " ".join(found.out.split())
    shown = json.loads(command("show", "model.npz", "--json").out)
    assert shown["log_likelihood"] == pytest.approx(GLMER["binomial", 25][0], abs=1e-3)
    for options in (
        ["--formula", ONE, "--quadrature", "many"],
        ["--target", "y", "--quadrature", 5],
    ):
        refused = command("fit", "rows.csv", *options, "-o", "other.npz")
        assert refused.status and "--quadrature" in refused.err
