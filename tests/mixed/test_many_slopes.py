"""Terms with dozens of correlated effects, and tables whose curves are large."""

import numpy as np
import polars as pl
import pytest
from scipy import stats
from statsmodels.regression.linear_model import OLS
from statsmodels.tools import add_constant

import kinlearn
from kinlearn import MixedRegressor, anova
from kinlearn.cli import main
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


def test_slopes_with_no_fixed_effect_act_as_covariates_of_the_groups():
    frame, scores, formula = slopes(40, 21, n=2000, is_balanced=True)
    y = np.random.default_rng(1).normal(scores, 0.1)
    found = MixedRegressor("~ (" + formula.split("(")[1]).fit(frame, y).fixed_effects_
    X = np.column_stack([np.ones(50), frame[::40, :21].to_numpy()])
    level, *own = np.linalg.lstsq(X, y.reshape(50, 40))[0]
    expected = OLS(level, add_constant(np.transpose(own))).fit()
    assert found["estimate"][0] == pytest.approx(expected.params[0], abs=0.01)
    assert found["df"][0] == pytest.approx(expected.df_resid)
    assert found["adjusted_error"][0] == pytest.approx(expected.bse[0], rel=0.25)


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


def repeated(n_groups, n_levels=22):
    """Two rows in each cell of a group and a level, with no true effect. Also the cells' means."""
    rng = np.random.default_rng(0)
    g, c, _ = np.indices((n_groups, n_levels, 2))
    y = rng.normal(0, 10, (n_groups, n_levels, 1)) + rng.normal(size=g.shape)
    other = rng.integers(4, size=y.size)
    return {"g": g.ravel(), "c": c.ravel(), "other": other, "y": y.ravel()}, y.mean(axis=2)


def test_a_term_that_varies_has_hotellings_test():
    rows, cells = repeated(50)
    model = MixedRegressor("y ~ C(c) + (C(c) | g)").fit(rows)
    found = anova(model).row(0, named=True)
    changes = cells[:, 1:] - cells[:, :1]
    mean = changes.mean(axis=0)
    t_squared = 50 * mean @ np.linalg.solve(np.cov(changes.T), mean)
    assert (found["df_term"], found["df"]) == (21, 29)
    assert found["statistic"] == pytest.approx(t_squared * 29 / (21 * 49), rel=0.01)


def test_the_command_prints_only_the_strongest_correlations(tmp_path, capsys):
    pl.DataFrame(repeated(30)[0]).write_csv(path := tmp_path / "rows.csv")
    options = ["--formula", "y ~ C(c) + (C(c) | g)", "-o", str(tmp_path / "model.npz")]
    with pytest.raises(SystemExit, match="0"):
        main(["fit", str(path), *options])
    printed = capsys.readouterr().out
    assert "The 40 strongest of 231" in printed and len(printed.splitlines()) < 120


def test_a_term_with_more_effects_than_groups_has_no_test():
    with pytest.warns(UserWarning, match="too few for a covariance"):
        model = MixedRegressor("y ~ C(c) + C(other) + (C(c) | g)").fit(repeated(12)[0])
    with pytest.warns(UserWarning, match="groups do not outnumber its effects"):
        varying, shared = anova(model).rows(named=True)
    assert (varying["df_term"], varying["p_value"]) == (21, None)
    assert (shared["df_term"], shared["df"]) == (3, 11)
