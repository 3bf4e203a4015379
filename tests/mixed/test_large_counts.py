"""Counts so large that a likelihood, as usually written, is lost in rounding."""

from decimal import Decimal, localcontext

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from kinlearn import MixedRegressor, MultiTaskRidge
from kinlearn.families.table import FAMILIES

RNG, COUNTRY = np.random.default_rng(3), np.arange(480) // 16
X, LEVELS = RNG.normal(size=480), RNG.normal(size=30)
FLOWS = pl.DataFrame({"x": X, "member": COUNTRY % 2, "country": COUNTRY})
SCORES = 0.3 * X + LEVELS[COUNTRY]
FORMULA = "~ x + member + (1 | country)"
# Huge counts give each country's level exactly. Members then differ as two samples of 15 levels do.
MEMBER_ERROR = np.sqrt(LEVELS.reshape(15, 2).var(axis=0).mean() * 2 / 15)


@pytest.mark.parametrize("size", [1e6, 1e9, 1e11])
@pytest.mark.parametrize(
    ("family", "noise"),
    [
        ("poisson", 0.0),
        ("poisson", 0.02),
        ("binomial", 0.0),
        ("negative-binomial", 0.0),
        ("negative-binomial", 0.02),
        ("gamma", 0.02),
        ("tweedie", 0.02),
    ],
)
def test_a_group_level_effect_keeps_its_standard_error(family, noise, size):
    rng, trials = np.random.default_rng(0), None
    y = rng.poisson(size * np.exp(SCORES + noise * rng.normal(size=480)))
    if family == "binomial":
        trials = np.full(480, int(size))
        y = rng.binomial(trials, expit(SCORES)) / trials
    model = MixedRegressor(FORMULA, family).fit(FLOWS, y, trials)
    is_overdispersed = family == "poisson" and noise > 0
    assert model.converged_
    assert ["overdispersion" in each for each in model.result_.cautions] == [
        True
    ] * is_overdispersed
    assert model.fixed_effects_["std_error"][2] == pytest.approx(MEMBER_ERROR, rel=0.02)


@pytest.mark.filterwarnings("ignore:The mixed model did not converge")
def test_counts_past_the_reach_of_doubles_get_a_caution():
    y = np.round(1e13 * np.exp(SCORES + 0.05 * np.random.default_rng(0).normal(size=480)))
    with pytest.warns(UserWarning, match="rounding spoils the standard errors"):
        MixedRegressor(FORMULA, "poisson").fit(FLOWS, y)


@pytest.mark.parametrize("count", [1e6, 1e9, 1e12])
def test_the_poisson_likelihood_keeps_its_digits(count):
    score = np.log(count + 2 * np.sqrt(count))
    with localcontext(prec=50):
        k, log_mean = Decimal(count), Decimal(score)
        log_factorial = k * k.ln() - k + (2 * Decimal(np.pi) * k).ln() / 2 + 1 / (12 * k)
        exact = float(k * log_mean - log_mean.exp() - log_factorial)
    found = FAMILIES["poisson"].log_likelihood(np.array([count]), np.array([score]), np.ones(1))
    assert found[0] == pytest.approx(exact, abs=1e-7)


def test_a_target_too_small_to_square_is_refused():
    with pytest.raises(ValueError, match="too little to square"):
        MixedRegressor(FORMULA).fit(FLOWS, 1e-170 * SCORES)
    with pytest.raises(ValueError, match="too little to square"):
        MultiTaskRidge("country").fit(FLOWS, 1e-170 * SCORES)
