"""A likelihood ratio is of nested models, and says enough to be recomputed."""

import json
import re

import numpy as np
import polars as pl
import pytest

import kinlearn
from kinlearn import MixedRegressor, likelihood_ratio

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

_RNG, (_G, _T) = np.random.default_rng(0), np.divmod(np.arange(120), 4)
_X, _Z, _U, _NOISE = _RNG.normal(size=(4, 120))
_Y = _X + _G % 3 + _RNG.normal(size=30)[_G] + _NOISE
ROWS = pl.DataFrame(
    {"y": _Y, "x": _X, "z": _Z, "u": _U, "g": _G, "t": _T, "dose": _G % 3, "arm": _G % 3}
)


def fit(terms, residual=None):
    return MixedRegressor(f"y ~ {terms}", reml=False, residual=residual).fit(ROWS)


@pytest.mark.parametrize(
    ("small", "large", "lacking"),
    [("x", "z + u", "'x'"), ("x + (1 | g)", "x + z + u", r"'\(1 \| g\)'")],
)
def test_a_larger_model_that_fits_worse_is_refused(small, large, lacking):
    with pytest.raises(ValueError, match=f"does not contain the smaller.*no {lacking}"):
        likelihood_ratio(fit(large), fit(small))


@pytest.mark.parametrize(
    ("small", "large", "lacking"),
    [
        (["z * u"], ["z + u + x + dose"], "'z:u'"),
        (["dose"], ["C(arm)"], "'dose'"),  # these are nested, but no formula shows it
        (["1", "ar1(t | g)"], ["x + dose", "cs(t | g)"], "'ar1"),
    ],
)
def test_a_term_that_the_larger_model_lacks_is_named(small, large, lacking):
    with pytest.warns(UserWarning, match=f"It has no {lacking}"):
        assert likelihood_ratio(fit(*small), fit(*large)).statistic > 0


@pytest.mark.parametrize(
    ("small", "large"),
    [
        (["x + t"], ["poly(x, 2) + C(t)"]),
        (["x + (1 | g)"], ["x + (t | g)"]),
        (["x + (t | g)"], ["x", "us(t | g)"]),
        (["x", "ar1(t | g)"], ["x", "us(t | g)"]),
    ],
)
def test_nested_models_pass_quietly(small, large):
    assert likelihood_ratio(fit(*small), fit(*large)).df > 0


def test_the_command_tells_the_models_apart_and_shows_their_likelihoods(command):
    models = {"a": fit("x", "cs(t | g)"), "b": fit("x", "us(t | g)"), "c": fit("x + (1 | g)")}
    for name, model in (models | {"d": fit("x")}).items():
        kinlearn.save(model, name)
    found = json.loads(command("anova", "a", "b", "--json").out)
    (row,), notes = found["tests"], " ".join(found["notes"])
    assert row["term"] == "y ~ x, us(t | g) against y ~ x, cs(t | g)"
    large, small = map(float, re.findall(r"-\d+\.\d+", notes))
    assert row["statistic"] == pytest.approx(2 * (large - small), abs=0.021)
    assert "12 and 4 parameters" in notes and "cautious" not in notes
    assert "cautious" in command("anova", "c", "d").out
