"""Terms with dozens of correlated effects, and tables whose curves are large."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

import kinlearn
from kinlearn import MixedRegressor
from kinlearn.mixed import _layout


def slopes(n_groups, width, n=600, seed=0, is_balanced=False):
    """Rows, their scores, and a formula in which every slope varies."""
    rng, g = np.random.default_rng(seed), np.arange(n) % n_groups
    X = rng.normal(size=(n, width))
    X = X[np.arange(n) // n_groups] if is_balanced else X
    effects = rng.normal(0, 0.5, (n_groups, width + 1))[g]
    frame = pl.DataFrame(X).with_columns(g=g, h=rng.integers(8, size=n))
    terms = " + ".join(frame.columns[:width])
    return frame, effects[:, -1] + (X * effects[:, :-1]).sum(axis=1), f"~ {terms} + ({terms} | g)"


@pytest.mark.parametrize("family", ["gaussian", "negative-binomial"])
def test_the_search_in_the_root_reaches_newtons_optimum(family, monkeypatch):
    (frame, scores, formula), rng = slopes(15, 4), np.random.default_rng(1)
    is_count = family != "gaussian"
    y = rng.poisson(rng.gamma(3, np.exp(scores) / 3)) if is_count else rng.normal(scores)
    newton = MixedRegressor(formula + " + (1 | h)", family).fit(frame, y)
    monkeypatch.setattr(_layout, "MOST_BY_NEWTON", 2)
    found = MixedRegressor(formula + " + (1 | h)", family).fit(frame, y)
    assert found.result_.inference.method == "levels" and found.converged_
    assert found.log_likelihood_ == pytest.approx(newton.log_likelihood_, abs=1e-3)
    np.testing.assert_allclose(found.predict(frame), newton.predict(frame), rtol=5e-3, atol=5e-3)


def test_balanced_groups_get_the_t_test_of_their_own_slopes():
    frame, scores, formula = slopes(40, 21, n=2000, is_balanced=True)
    y = np.random.default_rng(1).normal(scores, 0.1)
    found = MixedRegressor(formula).fit(frame, y).fixed_effects_
    X = np.column_stack([np.ones(50), frame[::40, :21].to_numpy()])
    expected = stats.ttest_1samp(np.linalg.lstsq(X, y.reshape(50, 40))[0], 0, axis=1)
    np.testing.assert_allclose(found["p_value"], expected.pvalue, atol=1e-3)
    assert found["df"].to_list() == pytest.approx([39] * 22)


def test_too_few_levels_or_rows_name_the_cheaper_term():
    frame, scores, formula = slopes(6, 21)
    y = np.random.default_rng(1).normal(scores)
    with pytest.warns(UserWarning, match=r"6 levels, too few for a covariance of 22.*x \|\| g"):
        MixedRegressor(formula).fit(frame, y)
    with pytest.raises(ValueError, match="too many variances for satterthwaite"):
        MixedRegressor(formula, inference="satterthwaite").fit(frame, y)
    with pytest.raises(ValueError, match=r"cannot be identified.*17 more.*x \|\| g"):
        MixedRegressor(formula).fit(frame.with_columns(g=np.arange(600) % 40), y)


def test_a_slope_that_is_constant_within_groups_is_not_identified():
    frame, scores, _ = slopes(30, 1)
    frame = frame.with_columns(arm=pl.col("g") % 2, y=np.random.default_rng(1).normal(scores))
    with pytest.warns(UserWarning, match="arm by g cannot be identified"):
        MixedRegressor("y ~ arm + (arm | g)").fit(frame)


@pytest.mark.parametrize(
    "options",
    [
        {"formula": "y ~ s(column_0) + s(column_1) + s(column_2) + (1 | g)"},
        {"target": "y", "task": "g", "shape": "smooth"},
        {"target": "y", "task": ["g", "h"], "shape": "smooth"},
        {"target": "label", "task": "g", "shape": "smooth"},
    ],
)
def test_large_curves_in_less_memory_give_the_same_model(options, monkeypatch):
    frame, scores, _ = slopes(10, 4)
    y = np.random.default_rng(1).normal(scores + np.sin(2 * frame["column_0"].to_numpy()))
    frame = frame.with_columns(**{"label": y > 0} if "label" in options.values() else {"y": y})
    usual = kinlearn.fit(frame, compare=False, **options).model.predict(frame)
    monkeypatch.setattr("kinlearn.terms.encoding._LARGE_VALUES", 1000)
    monkeypatch.setattr("kinlearn.terms.encoding._BATCH_VALUES", 15_000)
    monkeypatch.setattr("kinlearn.mixed.solver._BATCH_VALUES", 30_000)
    monkeypatch.setattr("kinlearn.mixed._columns._MOST_KEPT", 0)
    lean = kinlearn.fit(frame, compare=False, **options).model.predict(frame)
    name = "score" if "score" in usual.columns else "prediction"
    np.testing.assert_allclose(lean[name], usual[name], atol=1e-3)
