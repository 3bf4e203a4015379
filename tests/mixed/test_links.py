"""The links against SciPy, statsmodels and slow computations of their likelihoods."""

import math

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from scipy import optimize, stats

import kinlearn
from kinlearn._base.expressions import PYTHON
from kinlearn.families.links.table import LINKS, PROBABILITY_LINKS
from kinlearn.families.table import number_family

LATENT = {"probit": stats.norm, "cloglog": stats.gumbel_l}
THEIRS = {"probit": sm.families.links.Probit, "cloglog": sm.families.links.CLogLog}


def shares(link, trials):
    rng = np.random.default_rng(0)
    x, group = rng.normal(size=300), rng.integers(12, size=300)
    chance = LATENT[link].cdf(0.6 * x - 0.5 + rng.normal(0, 0.7, 12)[group])
    return pl.DataFrame({"x": x, "g": group, "y": rng.binomial(trials, chance) / trials})


@pytest.mark.parametrize("link", LINKS.values(), ids=LINKS)
def test_inverse_derivative_and_marginal_score(link):
    x = np.linspace(-5, 2, 15)
    np.testing.assert_allclose(link.score(link.mean(x)), x, atol=1e-9)
    slopes = (link.mean(x + 1e-5) - link.mean(x - 1e-5)) / 2e-5
    np.testing.assert_allclose(link.derivative(x), slopes, rtol=1e-6)
    assert (link.marginal_scores(x, 0 * x) == x).all()
    z, x = np.linspace(-10, 10, 4001), np.append(x, -16)
    for variance in (0.1, 1.0, 4.0):
        exact = link.mean(x[:, None] + variance**0.5 * z) @ stats.norm.pdf(z) * (z[1] - z[0])
        found = link.mean(link.marginal_scores(x, variance + 0 * x))
        np.testing.assert_allclose(found, exact, rtol=0.02, atol=1e-12)


@pytest.mark.parametrize("name", PROBABILITY_LINKS)
def test_losses_have_their_derivatives_and_finite_tails(name):
    link, x = LINKS[name], np.array([-150, -30, -8, -1, 0.1, 1, 3, 8, 30])
    for loss in (link.event_loss, link.other_loss):
        differences = (np.array(loss(x + 1e-4)) - loss(x - 1e-4)) / 2e-4
        np.testing.assert_allclose(loss(x)[1:], differences[:3], rtol=1e-4, atol=1e-7)
        far = np.array(loss(np.array([-1e9, -800, 800, 1e9])))
        assert np.isfinite(far).all() and (far[[0, 2]] >= 0).all()


@pytest.mark.parametrize("name", LATENT)
def test_tails_keep_their_digits_in_a_language_with_few_primitives(name):
    link, x = LINKS[name], np.linspace(-20, 5, 101)
    np.testing.assert_allclose(link.event_loss(x)[0], -LATENT[name].logcdf(x), 1e-9, 1e-15)
    np.testing.assert_allclose(link.complement(x), LATENT[name].sf(x), rtol=1e-12)
    few = {key: each for key, each in PYTHON.items() if key not in ("expm1", "normal_cdf")}
    mean = eval(f"lambda x: {link.mean_formula.write(few, x='x')}", {"math": math})
    np.testing.assert_allclose(list(map(mean, x)), LATENT[name].cdf(x), rtol=1e-5)
    np.testing.assert_allclose(list(map(mean, x)), LATENT[name].cdf(x), rtol=0, atol=1e-12)


@pytest.mark.parametrize("link", LATENT)
def test_a_glm_is_that_of_statsmodels_and_can_be_imported(link):
    data = shares(link, 1)
    ours = kinlearn.MixedClassifier("y ~ x", link=link).fit(data)
    frame, family = data.to_pandas(), sm.families.Binomial(THEIRS[link]())
    theirs = sm.GLM.from_formula("y ~ x", frame, family=family).fit(method="newton")
    np.testing.assert_allclose(ours.fixed_effects_["estimate"], theirs.params, atol=1e-5)
    np.testing.assert_allclose(ours.fixed_effects_["std_error"], theirs.bse, rtol=1e-3)
    assert ours.log_likelihood_ == pytest.approx(theirs.llf, abs=1e-5)
    assert (ours.predict(data) == (ours.predict_proba(data)[:, 1] > 0.5)).all()
    imported = kinlearn.predict(kinlearn.import_model(theirs, data, "y"), data)
    np.testing.assert_allclose(imported[:, -1], theirs.predict(frame))
    with pytest.raises(ValueError, match=f"have the {link} link"):
        kinlearn.import_model(theirs, data, "y", link="logit")


@pytest.mark.parametrize("trials", [1, 6])
@pytest.mark.parametrize("link", LATENT)
def test_the_fit_maximises_laplaces_approximation(link, trials):
    data = shares(link, trials)
    x, group, y = (each.to_numpy() for each in data)

    def laplace(intercept, slope, spread):
        def joint(u):
            chance = LATENT[link].cdf(intercept + slope * x + spread * u[group])
            return (
                np.bincount(group, stats.binom.logpmf((y * trials).round(), trials, chance))
                - u**2 / 2
            )

        u = np.zeros(12)
        for _ in range(8):
            up, here, down = (joint(u + step) for step in (1e-3, 0, -1e-3))
            curvature = (2 * here - up - down) / 1e-6
            u = u + (up - down) / 2e-3 / curvature
        return (here - np.log(curvature) / 2).sum()

    model = kinlearn.MixedRegressor("y ~ x + (1 | g)", "binomial", link=link, quadrature=1)
    model.fit(data, sample_weight=np.full(300, trials))
    point = np.append(model.fixed_effects_["estimate"], model.variance_components_["std_dev"][0])
    assert model.log_likelihood_ == pytest.approx(laplace(*point), abs=1e-4)
    assert np.abs(optimize.approx_fprime(point, lambda p: laplace(*p), 1e-4)).max() < 0.1


@pytest.mark.parametrize("link", PROBABILITY_LINKS)
def test_quantiles_of_a_share_are_those_of_a_simulation(link):
    rng, family = np.random.default_rng(0), number_family("binomial", link=link)
    for score, variance in [(-2, 0.5), (0, 1), (1, 0.2)]:
        chance = family.link.mean(rng.normal(score, variance**0.5, 100_000))
        drawn = rng.binomial(100, chance) / 100
        for level in (0.05, 0.95):
            found = family.quantile(
                level, np.array([[score]], float), np.array([variance], float), 100.0
            )
            assert found[0] == pytest.approx(np.quantile(drawn, level), abs=0.025)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_backtest_and_a_comparison_with_an_offset(few_folds):
    data = shares("cloglog", 6).with_columns(n=6, days=1.0 + pl.int_range(300) % 3 / 4 - 0.5)
    options = {"formula": "y ~ x + offset(log(days))", "link": "cloglog", "weight": "n"}
    assert kinlearn.fit(data, compare=True, **options).comparison.entries[0].scores["d2"] > 0
    assert kinlearn.backtest(data, batch_size=75, **options).n_batches == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"link": "tobit"}, "--link must be"),
        ({"link": "probit", "family": "poisson"}, "takes the link log"),
        ({"link": "probit", "family": "auto"}, "needs a --family"),
        ({"link": "probit"}, "for two labels"),
    ],
)
def test_a_link_that_does_not_suit_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        kinlearn.fit(pl.DataFrame({"x": np.arange(30.0) % 7, "y": [*"abc"] * 10}), "y", **options)
