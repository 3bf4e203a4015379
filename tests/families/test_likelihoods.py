"""Each family's likelihood, third derivative, range and quantiles."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from kinlearn.families.gamma import Gamma
from kinlearn.families.negative_binomial import NegativeBinomial
from kinlearn.families.table import BINOMIAL, FAMILIES, number_family
from kinlearn.families.tweedie import Tweedie
from kinlearn.mixed.uneven_noise import noise_ratios

SCORES = np.array([-2.0, 0.0, 0.3, 1.0, 4.0])
COUNTS, TRIALS = np.array([0.0, 1, 2, 7, 40]), np.array([1.0, 3, 2, 9, 41])
MEANS = np.exp(SCORES)


def tweedie_density(y, mean, dispersion, power):
    """A Poisson number of gamma amounts, summed term by term."""
    rate, shape = mean ** (2 - power) / (dispersion * (2 - power)), (2 - power) / (power - 1)
    counts, scale = np.arange(1, 9000)[:, None], mean / (rate * shape)
    terms = stats.poisson.pmf(counts, rate) * stats.gamma.pdf(
        y + (y == 0), counts * shape, 0, scale
    )
    return np.where(y > 0, terms.sum(axis=0), np.exp(-rate))


CASES = {
    "poisson": (FAMILIES["poisson"], COUNTS, TRIALS * stats.poisson.logpmf(COUNTS, MEANS)),
    "negative binomial": (
        NegativeBinomial(2.5),
        COUNTS,
        TRIALS * stats.nbinom.logpmf(COUNTS, 2.5, 2.5 / (2.5 + MEANS)),
    ),
    "nearly poisson": (
        NegativeBinomial(1e13),
        COUNTS,
        TRIALS * stats.poisson.logpmf(COUNTS, MEANS),
    ),
    "gamma": (
        Gamma(0.4),
        COUNTS + 1,
        stats.gamma.logpdf(COUNTS + 1, TRIALS / 0.4, 0, MEANS * 0.4 / TRIALS),
    ),
    "proportion": (
        FAMILIES["proportion"],
        COUNTS / TRIALS,
        stats.binom.logpmf(COUNTS, TRIALS, expit(SCORES)),
    ),
    "labels": (BINOMIAL, COUNTS % 2, TRIALS * stats.bernoulli.logpmf(COUNTS % 2, expit(SCORES))),
    **{
        f"tweedie {p}": (
            Tweedie(d, p),
            COUNTS,
            np.log(tweedie_density(COUNTS, MEANS, d / TRIALS, p)),
        )
        for d, p in [(2.0, 1.1), (0.7, 1.5), (5.0, 1.9)]
    },
}


@pytest.mark.parametrize(("family", "target", "expected"), CASES.values(), ids=CASES)
def test_log_likelihood_and_its_derivatives(family, target, expected):
    np.testing.assert_allclose(family.log_likelihood(target, SCORES, TRIALS), expected, atol=1e-7)
    above, below = (np.array(family.expansion(target, SCORES + step)) for step in (1e-5, -1e-5))
    slopes = [*family.expansion(target, SCORES)[1:], family.curvature_slope(target, SCORES)]
    np.testing.assert_allclose(slopes, (above - below) / 2e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "value"), [("poisson", -1), ("gamma", 0), ("tweedie", -2), ("binomial", 3)]
)
def test_values_out_of_range_are_named(name, value):
    with pytest.raises(ValueError, match=f"cost has the value {value}, but the .* family needs"):
        number_family(name).check(np.array([0.5, value]), "cost")


@pytest.mark.parametrize("variance", [0.0, 0.1, 1.5])
@pytest.mark.parametrize("score", [-1.0, 3.0])
@pytest.mark.parametrize("name", ["poisson", "negative-binomial", "gamma", "tweedie", "binomial"])
def test_quantiles_are_those_of_simulated_observations(name, score, variance):
    rng = np.random.default_rng(0)
    mean = np.exp(rng.normal(score, variance**0.5, 40_000))
    draws = {
        "poisson": lambda: rng.poisson(mean),
        "negative-binomial": lambda: rng.poisson(rng.gamma(1, mean)),
        "gamma": lambda: rng.gamma(20, mean / 20),
        "tweedie": lambda: rng.gamma(rng.poisson(2 * mean**0.5), mean**0.5 / 2),
        "binomial": lambda: rng.binomial(20, mean / (1 + mean)) / 20,
    }[name]()
    weights = 20.0 if name in ("gamma", "binomial") else 1.0
    for level in (0.05, 0.5, 0.95):
        found = number_family(name).quantile(
            level, np.array([[score]]), np.array([variance]), weights
        )
        assert found >= 0
        assert (draws < found).mean() - 0.025 < level < (draws <= found).mean() + 0.025


def test_noise_differs_by_group_only_where_the_data_say_so():
    rng, freedom = np.random.default_rng(0), np.full(40, 200.0)
    assert noise_ratios(3 * rng.chisquare(freedom), freedom)[1] is None
    true = np.tile([0.2, 1.8], 20)
    np.testing.assert_allclose(
        noise_ratios(3 * true * rng.chisquare(freedom), freedom)[1], true, 0.3
    )


@pytest.mark.parametrize("power", [1.1, 1.5, 1.9])
def test_many_tweedie_rows_get_what_a_few_do(power):
    amounts, family = np.geomspace(1e-3, 1e3, 3000), Tweedie(0.8, power)
    found = family.log_constant(amounts, np.ones(3000))[::7]
    np.testing.assert_allclose(found, family.log_constant(amounts[::7], np.ones(429)), atol=1e-5)


@pytest.mark.parametrize("power", [1.1, 1.5, 1.9])
@pytest.mark.parametrize("n_rows", [40, 4000])
def test_the_tweedie_slopes_in_the_dispersion_are_those_of_its_likelihood(power, n_rows):
    rng, step = np.random.default_rng(0), 1e-3
    scores, weights = rng.normal(size=n_rows), rng.uniform(0.2, 3, n_rows)
    rows = Tweedie(0.8, power).draw(np.exp(scores), weights, rng), scores, weights
    low, here, high = (
        -2 * Tweedie(0.6 * np.exp(k * step), power).log_likelihood(*rows).sum() for k in (-1, 0, 1)
    )
    found = Tweedie(0.6, power).shape_slopes(*rows)
    assert found.deviance == pytest.approx(here, rel=1e-9)
    assert found.deviance_slope[0] == pytest.approx((high - low) / (2 * step), rel=1e-3)
    assert found.deviance_curvature[0, 0] == pytest.approx(
        (high - 2 * here + low) / step**2, rel=1e-3
    )
