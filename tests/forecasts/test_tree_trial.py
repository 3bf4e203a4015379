"""Trees on lags are taken only as far as several horizons support them."""

import re

import numpy as np
import pytest
from panel_cases import at_times, past_and_later, quick_fit

from kinlearn.panels.tree_trial import TreeTrial


def trial(shocks, n_series=500):
    """Each horizon has a shock that all the series share, and the trees always say 1."""
    noise = np.random.default_rng(0).normal(size=(len(shocks), 12, n_series))
    errors = np.reshape(shocks, (-1, 1, 1)) + noise
    return TreeTrial.of(errors, np.ones(errors.shape), np.arange(len(shocks))[:, None, None])


@pytest.mark.parametrize("shocks", [[1], [1, 1], [2, 0, 0], [2, 1, -0.5]])
def test_many_series_do_not_make_one_turn_into_evidence(shocks):
    assert trial(shocks) is None


def test_the_weight_grows_with_the_horizons_that_agree_and_not_with_the_series():
    assert trial([1] * 3).weight == pytest.approx(2 / 3, abs=0.04)
    assert trial([1] * 3, 50).weight == pytest.approx(2 / 3, abs=0.04)
    assert trial([1] * 10).weight == pytest.approx(0.9, abs=0.05)


def fitted(values, horizon):
    """The model of all but the last horizon, and the share of the error there that its trees remove."""
    past, later = past_and_later(at_times(np.arange(len(values)), values), horizon, "t")
    model, plain = (quick_fit(past, horizon=horizon, time="t", shape=s) for s in ("auto", "linear"))
    errors = (each.predict(later)["prediction"] - later["y"] for each in (model, plain))
    ours, theirs = (
        np.sqrt((each.to_numpy().reshape(horizon, -1) ** 2).mean(axis=0)).mean() for each in errors
    )
    return model, 1 - ours / theirs


@pytest.mark.parametrize(("seed", "n_periods"), [(1, 54), (6, 78), (7, 78)])
def test_a_market_that_turns_gets_no_trees(seed, n_periods):
    """The best held-out weight adds 8% to 19% to these panels' later error."""
    rng, growth = np.random.default_rng(seed), np.zeros(n_periods)
    for t in range(1, n_periods):
        growth[t] = 0.9 * growth[t - 1] + rng.normal(0, 0.4)
    model, gain = fitted(100 + growth.cumsum()[:, None] + rng.normal(0, 2, (n_periods, 40)), 6)
    assert gain == pytest.approx(0, abs=1e-9)
    assert not any("trees" in row["model"] for row in model.description.diagnostics["blend"])


def test_trees_learn_when_stocks_are_refilled_and_their_reported_gain_holds():
    rng = np.random.default_rng(0)
    stocks = rng.uniform(2, 10, (50, 200))
    for t in range(1, len(stocks)):
        stocks[t] = np.where(stocks[t - 1] < 3, 10, stocks[t - 1] - rng.uniform(0, 3, 200))
    model, gain = fitted(stocks, 2)
    text = model.description.diagnostics["blend"][-1]["model"]
    reported, margin = (float(each) / 100 for each in re.findall(r"([\d.]+)%", text))
    assert min(gain, reported) > 0.05
    assert gain > reported - margin
