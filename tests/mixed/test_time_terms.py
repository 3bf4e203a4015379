"""ar1() and rw() in formulas, against dense algebra and against glmmTMB."""

import warnings
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
import time_cases as cases

import kinlearn
from kinlearn import MixedClassifier, MixedRegressor
from kinlearn.terms.periods import Periods

pytestmark = pytest.mark.usefixtures("few_folds")
AR1, RW = "y ~ x + (1 | g) + ar1(t | g)", "y ~ x + (1 | g) + rw(t | g)"
MODELS = {
    "whole gaps": (AR1, {}),
    "negative": (AR1, {"rho": -0.7}),
    "uneven": (AR1, {"is_even": False}),
    "walk": (RW, {"rho": 1, "is_even": False}),
    "alone": ("y ~ x + ar1(0 + t | g)", {"repeats": 2}),
    "with all rows": (RW + " + ar1(t | 1)", {"rho": 1, "n_series": 4, "seed": 3}),
}


def later(rows, levels=("g0", "g1", "g2", "new"), ahead=(1, 2, 9)):
    grid = [(g, float(np.ceil(rows["t"].max())) + h, 0.3 * h) for g in levels for h in ahead]
    return pl.DataFrame(grid, ["g", "t", "x"], orient="row")


@pytest.mark.filterwarnings("ignore::kinlearn._base.notices.UnseenTaskWarning")
@pytest.mark.parametrize("name", MODELS)
def test_a_gaussian_fit_is_the_dense_optimum_and_forecasts_as_kriging_does(name):
    formula, options = MODELS[name]
    rows = cases.series(**options)
    model = MixedRegressor(formula, reml=name != "negative").fit(rows)
    deviance, coef, errors = cases.gaussian_deviance(fit := model.result_, rows)
    assert model.converged_ and -2 * model.log_likelihood_ == pytest.approx(deviance, abs=1e-3)
    for changes in ({"scale": 0.97}, {"scale": 1.03}, {"shift": -0.01}, {"shift": 0.01}):
        assert cases.gaussian_deviance(fit, rows, **changes)[0] > deviance - 1e-4
    np.testing.assert_allclose(model.fixed_effects_["estimate"], coef, atol=1e-5)
    np.testing.assert_allclose(
        model.fixed_effects_["std_error"], errors.diagonal() ** 0.5, rtol=1e-3
    )
    assert (fit.effects.states[0].correlation < 0) == (name == "negative")

    means, variances = cases.kriged(fit, rows, new := later(rows))
    np.testing.assert_allclose(model.predict(new), means, atol=1e-4)
    widths = np.diff(model.predict_interval(new))[:, 0]
    np.testing.assert_allclose(widths, 3.29 * np.sqrt(variances + fit.variance.noise), rtol=0.06)
    assert widths[0] < widths[2] <= widths[-1] * 1.01


def test_counts_have_the_dense_laplace_value():
    rows = cases.series("poisson", is_even=False)
    fit = MixedRegressor(AR1, "poisson").fit(rows).result_
    y, start = rows["y"].to_numpy(), cases.fixed(rows) @ fit.effects.coef[[-1, 0]]
    Z, u = np.linalg.cholesky(cases.covariance(fit, rows, rows)), np.zeros(len(y))
    for _ in range(40):
        means = np.exp(start + Z @ u)
        hessian = Z.T * means @ Z + np.eye(len(y))
        u += 0.5 * np.linalg.solve(hessian, Z.T @ (y - means) - u)
    likelihood = fit.family.log_likelihood(y, np.log(means), np.ones(len(y))).sum()
    deviance = u @ u - 2 * likelihood + np.linalg.slogdet(hessian)[1]
    assert fit.converged and -2 * fit.log_likelihood == pytest.approx(deviance, abs=2e-3)


# From glmmTMB 1.1.5, with ar1(0 + factor(t) | g) and ML: −2 log-likelihood, the estimates, their
# errors, and the states' standard deviation and correlation.
GLMMTMB = {
    "gaussian": (949.728, 0.9404, 0.2754, 0.1242, 0.02967, 0.8303, 0.6887),
    "poisson": (1898.336, 0.8671, 0.3228, 0.1104, 0.03711, 0.7884, 0.6864),
    "negative-binomial": (2159.117, 1.02, 0.3081, 0.123, 0.05885, 0.8052, 0.6492),
    "binomial": (1364.158, 0.8556, 0.3023, 0.1433, 0.06096, 0.9237, 0.7833),
    "gamma": (1885.293, 0.9475, 0.3448, 0.1192, 0.03924, 0.8421, 0.7488),
    "tweedie": (2064.789, 0.8094, 0.3126, 0.1118, 0.05818, 0.7781, 0.678),
}


@pytest.mark.parametrize("family", GLMMTMB)
def test_it_agrees_with_glmmtmb(family):
    rows, (deviance, *figures) = cases.series(family, n_series=20, repeats=2), GLMMTMB[family]
    model = MixedRegressor(AR1, family, power="auto", reml=False)
    model.fit(rows, sample_weight=5 if family == "binomial" else None)
    (states,), effects = model.result_.effects.states, model.fixed_effects_
    found = *effects["estimate"], *effects["std_error"], states.variance**0.5, states.correlation
    assert -2 * model.log_likelihood_ == pytest.approx(deviance, abs=0.01)
    np.testing.assert_allclose(found, figures, rtol=0.01)


def test_with_nothing_in_time_the_likelihood_gains_nothing():
    tests = []
    for seed, formula in enumerate([AR1, RW] * 6):
        rows = cases.series(rho=0, seed=seed)
        fits = (MixedRegressor(each).fit(rows) for each in ("y ~ x + (1 | g)", formula))
        tests.append(kinlearn.likelihood_ratio(*fits))
    assert min(test.statistic for test in tests) > -1e-3
    assert sum(test.p_value < 0.05 for test in tests) <= 2


@pytest.mark.filterwarnings("ignore::kinlearn._base.notices.UnseenTaskWarning")
def test_counts_are_forecast_at_their_mean_and_intervals_hold():
    rows = cases.series("poisson", rho=0.5, n_series=300, n_periods=12)
    model = MixedRegressor(AR1, "poisson").fit(rows.filter(pl.col("t") <= 8, pl.col("g") < "g6"))
    new = rows.filter(pl.col("t") > 8)
    assert model.predict(new).sum() / new["y"].sum() == pytest.approx(1, abs=0.12)
    lower, upper = model.predict_interval(new).T
    assert 0.89 < ((lower <= new["y"].to_numpy()) & (new["y"].to_numpy() <= upper)).mean() < 0.98


def test_months_are_evenly_spaced_and_units_do_not_matter():
    rows = cases.series(rho=-0.6, n_periods=24)
    times = {
        "1": pl.col("t"),
        "1 month": pl.date(2020 + (pl.col("t") // 12), pl.col("t") % 12 + 1, 1).dt.month_end(),
        "1 week": date(2020, 1, 1) + pl.duration(weeks="t"),
        "1 hour": pl.datetime(2020, 1, 1) + pl.duration(hours="t"),
        "0.25": 2000 + pl.col("t") / 4,
    }
    fits = {name: MixedRegressor(AR1).fit(rows.with_columns(t=t)) for name, t in times.items()}
    for name, model in fits.items():
        assert model.log_likelihood_ == pytest.approx(fits["1"].log_likelihood_, abs=1e-4)
        assert model.correlations_["other_term"].to_list() == [f"{name} later"]
        assert model.correlations_["correlation"][0] < -0.3
    assert fits["1 month"].states_["time"].max().date() == date(2022, 1, 1)
    assert len(fits["1"].paths()) == len(rows)


def test_uneven_times_have_no_grid():
    assert not Periods.of(np.array([0.0, 0.37, 1.0, 2.9, 3.14159]), False).whole
    assert Periods.of(np.array([0.0, 1, 2, 3, 4, 7, 8]), True).described(True) == "1 day"


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ ar1(t)", "needs a | and a grouping"),
        ("y ~ ar1(t + x | g)", "takes one column as its time"),
        ("y ~ rw(1 + t | g)", "takes one column as its time"),
        ("y ~ rw(g | 1)", "must hold numbers or dates"),
        ("y ~ ar1(first | g)", "no level has rows at two different times"),
        ("y ~ (1 | g) + ar1(half | g)", "only two periods"),
        ("y ~ ar1(week | g)", "write them as 2020-W07"),
    ],
)
def test_what_is_refused(formula, message):
    week = 201945 + pl.col("t") + 48 * (pl.col("t") > 7)
    rows = cases.series().with_columns(first=pl.col("x").first().over("g"), week=week)
    rows = rows.with_columns(half=pl.col("t") // 8)
    with pytest.raises(ValueError, match=message.replace("|", r"\|")):
        MixedRegressor(formula).fit(rows)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("formula", [AR1, RW + " + ar1(t | 1)", "y ~ x + ar1(t | 1)"])
def test_training_rows_get_their_fitted_values(formula):
    rows = cases.series(repeats=3, seed=3)
    with warnings.catch_warnings(action="ignore"):  # of the terms that the last formula lacks
        model = MixedRegressor(formula).fit(rows)
    both = pl.concat([later(rows, ["g0"]), rows.select("g", "t", "x")])
    means, variances = cases.kriged(model.result_, rows, both)
    np.testing.assert_allclose(model.predict(both), means, atol=1e-4)
    ends = model.predict_interval(both)
    np.testing.assert_allclose(ends.mean(axis=1), means, atol=1e-4)
    expected = 3.29 * np.sqrt(variances + model.result_.variance.noise)
    np.testing.assert_allclose(np.diff(ends)[:, 0], expected, rtol=0.06)


def test_an_earlier_row_is_warned_of_unless_its_state_is_known(tmp_path):
    model = MixedClassifier("~ x + ar1(t | g)").fit(rows := cases.series(repeats=3), rows["y"] > 1)
    with pytest.warns(UserWarning, match="^1 row is earlier than its level's last state"):
        model.predict(rows.with_columns(rows["t"].scatter(0, -3)))
    chances, ends = model.predict_proba(rows)[:, 1], model.predict_interval(rows)
    assert chances.mean() == pytest.approx((rows["y"] > 1).mean(), abs=0.03)
    assert ((ends[:, 0] < chances) & (chances < ends[:, 1])).all()
    np.testing.assert_array_equal(model.predict(rows), chances > 0.5)
    kinlearn.save(model, tmp_path / "model.npz")
    with pytest.warns(UserWarning, match="earlier than their level's last state"):
        saved = kinlearn.load(tmp_path / "model.npz").score(rows, rows["y"] > 1)
    assert saved < model.score(rows, rows["y"] > 1)


@pytest.mark.filterwarnings("error")
def test_an_update_of_few_periods_is_judged_on_the_later_ones():
    rows, t = cases.series(rho=1, n_series=40, n_periods=24, repeats=2), pl.col("t")
    model = MixedRegressor(RW).fit(rows.filter(t <= 20))
    result = kinlearn.update(model, rows.filter(t > 20))
    assert result.comparison.test_rows == len(rows.filter(t=24)) and not result.broken_down
    assert result.comparison.policies[0].gain.mean > 0  # over keeping the old states
    one = kinlearn.update(model, rows.filter(t=21))
    assert one.comparison is None and not one.kept


def test_a_file_in_batches_gives_the_same_model(tmp_path, monkeypatch):
    rows = cases.series("poisson", n_series=12).sort("t")
    for k in range(3):
        rows[k::3].write_parquet(tmp_path / f"{k}.parquet")
    options = {"formula": AR1, "family": "poisson", "compare": False, "split": "random"}
    whole, parts = (
        kinlearn.fit(rows, **options),
        kinlearn.fit(tmp_path, out_of_core=True, **options),
    )
    new = later(rows, ["g0", "g5"])
    found, expected = (kinlearn.predict(each, new)["prediction"] for each in (parts, whole))
    np.testing.assert_allclose(found, expected, rtol=1e-3)


def test_on_dask(cluster):
    import dask.dataframe as dd

    rows = cases.series()
    lazy = MixedRegressor(AR1).fit(dd.from_pandas(rows.to_pandas(), 3))
    assert lazy.log_likelihood_ == pytest.approx(MixedRegressor(AR1).fit(rows).log_likelihood_)


@pytest.mark.parametrize("name", ["whole gaps", "walk", "negative"])
def test_update_takes_later_rows_as_kriging_on_all_of_them_would(name, tmp_path):
    formula, options = MODELS[name]
    rows = cases.series(**options)
    is_old = (pl.col("t") <= 8) & (pl.col("g") != "g2")
    model = MixedRegressor(formula).fit(rows.filter(is_old))
    kinlearn.save(model, path := tmp_path / "model.npz")
    first = kinlearn.update(path, rows.filter(pl.col("t") <= 11), compare=False)
    assert "no later than their level's last state" in " ".join(first.notes)
    second = kinlearn.update(first, rows.filter(pl.col("t") > 11), compare=False).model
    new = later(rows, ["g0", "g1", "g2"])
    expected = cases.kriged(model.result_, rows, new)[0]
    np.testing.assert_allclose(kinlearn.predict(second, new)["prediction"], expected, atol=1e-4)
    assert kinlearn.show(second)["fixed_effects"] == kinlearn.show(model)["fixed_effects"]
    with pytest.raises(ValueError, match="no row that is later"):
        kinlearn.update(second, rows)
    with pytest.raises(ValueError, match="leave out the options"):
        kinlearn.update(model, rows, max_changes=2)


def test_the_commands(command):
    rows = cases.series("poisson", rho=0.9, n_series=10, n_periods=40).with_columns(
        t=pl.lit(date(2024, 1, 1)) + pl.duration(days="t"), kind=pl.col("x").rank().mod(2).cast(str)
    )
    is_old = pl.col("t") < date(2024, 1, 1) + timedelta(25)
    rows.filter(is_old).write_csv("old.csv")
    rows.filter(~is_old).with_columns(pl.col("kind").replace("1.0", "other")).write_csv("new.csv")
    options = ["--formula", AR1 + " + kind", "--categorical", "kind", "--family", "poisson"]
    fitted = command("fit", "old.csv", *options, "-o", "a.npz", "--report", "a.html")
    assert fitted.status == 0 and "holds out later rows" in fitted.out, fitted
    shown = command("show", "a.npz").out
    assert "ar1(t)" in shown and "1 day later" in shown and "Last states" in shown
    updated = command("update", "a.npz", "new.csv", "-o", "b.npz", "--report", "b.html")
    assert updated.status == 0 and "The states took in" in updated.out, updated
    assert "The states in time differ" in command("diff", "a.npz", "b.npz").out
    assert "2024-02-10" in command("show", "b.npz").out
    replayed = command("backtest", "old.csv", *options, "--time", "t", "--batch-size", 50)
    assert replayed.status == 0 and "Refreshing" in replayed.out, replayed


def advice(fit, *arguments, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit(*arguments, **options)
    return [str(each.message).partition(": add ")[2] for each in caught]


@pytest.mark.parametrize(
    ("shocks", "runs", "drift", "terms"),
    [
        (0, 0, 0, []),
        (1, 0, 0, ["(1 | date)"]),
        (0, 1, 0, ["ar1(date | 1)"]),
        (0, 0, 1, ["ar1(date | g)"]),
    ],
)
def test_a_warning_gives_the_missing_term_and_then_falls_silent(shocks, runs, drift, terms):
    rows, formula = cases.days(0, shocks, runs, drift), "y ~ x + (1 | g)"
    expected = [f"{term}." for term in terms]
    assert advice(MixedRegressor(formula).fit, rows.with_columns(rows["x"].scatter(3, None)))[
        -1:
    ] == (expected or [""])
    assert advice(kinlearn.fit, rows, formula=formula, compare=False) == expected
    assert advice(MixedRegressor(" + ".join([formula, *terms])).fit, rows) == []


def test_noise_is_seldom_warned_of():
    tables = (cases.days(seed, n_groups=6, n_days=20) for seed in range(30))
    assert sum(bool(advice(MixedRegressor("y ~ x + (1 | g)").fit, each)) for each in tables) <= 1
