"""Correlated noise beside dense algebra, R's recorded figures and simulation."""

import json
import warnings

import numpy as np
import polars as pl
import pytest
from noise_cases import COVARIANCE, MMRM, SPREADS, WEEKS, DenseModel, trial
from scipy import stats
from sklearn.exceptions import ConvergenceWarning

import kinlearn
from kinlearn import MixedRegressor

pytestmark = pytest.mark.filterwarnings("error")
US = "us(visit | subject)"
ROWS = trial()


@pytest.mark.parametrize(
    ("residual", "groups", "reml"),
    [
        (US, "", True),
        ("us(week | subject)", "+ (1 | site)", True),
        ("cs(visit | subject)", "+ (1 | site)", True),
        ("cs(1 | subject)", "", False),
        ("ar1(week | subject)", "", False),
        ("ar1(week | subject)", "+ (1 | site) + (1 | subject)", True),
    ],
)
def test_the_fit_and_its_tests_are_those_of_the_dense_likelihood(residual, groups, reml):
    rows = trial(20, 1, COVARIANCE + 6 * ("subject" in groups), 3.0 * bool(groups))
    weights = rows["weight"].to_numpy() if groups else None
    model = MixedRegressor(DenseModel.formula + groups, residual=residual, reml=reml, tol=1e-9)
    fixed, dense = (
        model.fit(rows, sample_weight=weights).fixed_effects_,
        DenseModel(model, rows, weights),
    )
    deviance, coef, covariance = dense.solved(dense.point)
    assert model.converged_ and -2 * model.log_likelihood_ == pytest.approx(deviance, abs=1e-5)
    assert model.aic_ == pytest.approx(deviance + 2 * (5 + len(dense.point)), abs=1e-5)
    np.testing.assert_allclose(fixed["estimate"], coef, atol=1e-6)
    np.testing.assert_allclose(model.covariance_, covariance, atol=1e-6)
    gradient, hessian = dense.derivatives()
    assert 0 <= gradient @ np.linalg.solve(hessian, gradient) < 1e-5
    errors, freedom = dense.kenward_roger(hessian)
    np.testing.assert_allclose(
        fixed["adjusted_error"], errors if reml else fixed["std_error"], 1e-3
    )
    np.testing.assert_allclose(fixed["df"], freedom, rtol=3e-3)
    # Normalised residuals are the noise's, given the groups' effects, times a root of its precision.
    raw, own = (
        model.residuals(rows, kind, sample_weight=weights) for kind in ("response", "normalized")
    )
    noise = dense.noise(dense.point)
    assert own @ own == pytest.approx(raw @ np.linalg.solve(noise, raw))
    pearson = model.residuals(rows, "pearson", sample_weight=weights)
    np.testing.assert_allclose(pearson, raw / np.sqrt(noise.diagonal()), atol=1e-9)
    draws = model.simulate(rows, 4000, sample_weight=weights, random_state=0)
    whitened = np.linalg.solve(
        np.linalg.cholesky(dense.covariance(dense.point)), draws - (dense.X @ coef)[:, None]
    )
    assert np.abs(whitened @ whitened.T / 4000 - np.eye(len(rows))).max() < 0.1


@pytest.mark.parametrize(
    ("residual", "groups", "expected"),
    [
        (US, "", [-157.7113, 0.8378, 1.1073]),
        ("cs(visit | subject)", "", [-196.2262, 0.8742, 0.7925]),
        ("ar1(week | subject)", "", [-181.3891, 0.8091, 0.8164]),
        ("ar1(week | subject)", "+ (1 | site)", [-181.2796, 0.8277, 0.8121]),
    ],
)
def test_as_nlme(residual, groups, expected):
    """From nlme 3.1-162: the log-likelihood, and the last coefficient with its error."""
    model = MixedRegressor(MMRM + groups, residual=residual).fit(ROWS)
    found = model.log_likelihood_, *model.fixed_effects_.select("estimate", "std_error").row(-1)
    np.testing.assert_allclose(found, expected, atol=2e-4)


@pytest.mark.parametrize(
    ("inference", "errors", "joint"),
    [
        ("auto", [0.3533, 0.5048, 0.6924, 1.1410], [2.7514, 21.641]),
        ("satterthwaite", [0.3483, 0.5003, 0.6833, 1.1301], [3.1343, 22.459]),
    ],
)
def test_the_differences_by_visit_are_those_of_mmrm(inference, errors, joint):
    """From mmrm 0.3.18 and emmeans, with the linear form of Kenward-Roger's covariance."""
    model = MixedRegressor(MMRM, residual=US, inference=inference).fit(ROWS)
    found = kinlearn.contrasts(model, "arm", by="visit").select("estimate", "std_error", "df")
    expected = [-0.6703, -1.3280, -1.9554, -1.5082], errors, [27.788, 29.646, 27.991, 24.844]
    np.testing.assert_allclose(found.to_numpy().T, expected, rtol=5e-4)
    np.testing.assert_allclose(kinlearn.anova(model).select("statistic", "df").row(-1), joint, 5e-4)
    np.testing.assert_allclose(
        kinlearn.means(model, "arm")["estimate"], [-0.9419, 0.4236], atol=2e-4
    )


def test_each_visit_has_its_own_spread_and_interval():
    model, new = MixedRegressor(MMRM, residual=US).fit(trial(600)), trial(1500, 1)
    spreads = model.variance_components_
    assert spreads["term"].to_list() == [f"visit[w{each:02}]" for each in WEEKS]
    assert ((spreads["lower"] < SPREADS) & (spreads["upper"] > SPREADS)).all()
    assert (spreads["upper"] / spreads["lower"]).max() < 1.16
    lower, upper = model.predict_interval(new.drop("subject", "change")).T
    held = new.with_columns(
        held=(lower < new["change"].to_numpy()) & (new["change"].to_numpy() < upper)
    )
    np.testing.assert_allclose(held.group_by("visit").agg(pl.mean("held"))["held"], 0.9, atol=0.035)
    simpler = MixedRegressor(MMRM, residual="cs(visit | subject)").fit(trial(600))
    assert kinlearn.likelihood_ratio(simpler, model)[1:] == (8, pytest.approx(0))


def test_a_known_series_next_row_has_the_right_interval():
    """Its noise is correlated with the error in its level's effect, which narrows the interval."""
    rng, (g, t) = np.random.default_rng(0), np.divmod(np.arange(12_000), 6)
    root = np.linalg.cholesky(1.5 + 0.6 ** np.abs(np.subtract.outer(*[np.arange(6)] * 2)))
    rows = pl.DataFrame({"y": (rng.normal(size=(2000, 6)) @ root.T).ravel(), "g": g, "t": t})
    model = MixedRegressor("y ~ (1 | g)", residual="ar1(t | g)").fit(rows.filter(t < 5))
    lower, upper = model.predict_interval(new := rows.filter(t == 5)).T
    assert np.mean((lower < new["y"].to_numpy()) & (new["y"].to_numpy() < upper)) == pytest.approx(
        0.9, abs=0.02
    )


def test_times_may_be_dates_or_uneven_and_all_rows_may_be_one_series():
    rng, t = np.random.default_rng(0), np.cumsum(np.random.default_rng(1).gamma(2, 0.5, 150))
    covariance = 0.7 ** np.abs(np.subtract.outer(t, t))
    y = np.linalg.cholesky(covariance) @ rng.normal(size=150)
    model = MixedRegressor("y ~ 0 + x", residual="ar1(t | 1)", reml=False).fit(
        {"y": y, "t": t, "x": t**0}
    )
    (coef,), (spread,) = model.fixed_effects_["estimate"], model.variance_components_["std_dev"]
    covariance = spread**2 * model.correlations_["correlation"][0] ** np.abs(
        np.subtract.outer(t, t)
    )
    assert model.log_likelihood_ == pytest.approx(
        stats.multivariate_normal.logpdf(y - coef, cov=covariance)
    )
    dated = ROWS.with_columns(day=pl.date(2024, 1, 1) + pl.duration(weeks="week"))
    for kind, value, name in [
        ("ar1", -181.3891, "2 weeks later"),
        ("us", -157.7113, "day[2024-01-29]"),
    ]:
        model = MixedRegressor(MMRM, residual=f"{kind}(day | subject)").fit(dated)
        assert model.log_likelihood_ == pytest.approx(value, abs=2e-4)
        assert model.correlations_["other_term"][0] == name


def test_a_correlation_within_series_may_be_negative():
    rows = trial(1000, covariance=np.eye(4) * 1.25 - 0.25)
    model = MixedRegressor(MMRM, residual="cs(visit | subject)").fit(rows)
    assert model.correlations_["correlation"][0] == pytest.approx(-0.25, abs=0.02)
    with pytest.raises(ValueError, match="too far below zero"):
        model.simulate(rows.with_columns(subject=1))


@pytest.mark.parametrize(
    ("terms", "residual", "rows", "message"),
    [
        ("", "toep(visit | subject)", ROWS, "one of ar1"),
        ("", "us(visit | subject) + x", ROWS, "one of ar1"),
        ("", "us(visit | arm/subject)", ROWS, "one grouping"),
        ("", "us(visit | 1)", ROWS, "one grouping"),
        ("", "cs(day | subject)", ROWS, "no column 'day'"),
        ("", 5, ROWS, "must be text"),
        ("", "ar1(visit | subject)", ROWS, "number the visits"),
        ("", "us(baseline | subject)", trial(40), "takes up to 30"),
        ("", "us(visit | site)", ROWS, "one row for each site and visit"),
        ("", "ar1(week | site)", ROWS, "one row for each site and week"),
        ("", "cs(1 | subject:visit)", ROWS, "a level for every row"),
        (
            "",
            US,
            ROWS.filter((pl.col("week") > 2) ^ (pl.col("site") > 2)),
            r"both visit\[w02\] and",
        ),
        ("", US, ROWS.with_columns(pl.col("change") * (pl.col("week") > 2)), "target 0 in every"),
        ("+ (0 + week | subject)", US, ROWS, "cannot be told apart"),
        ("+ (1 | subject)", "cs(1 | subject)", ROWS, "cannot be told apart"),
        ("+ (1 | week)", US, ROWS, "must share their level of week"),
        ("+ ar1(week | site)", US, ROWS, "term in time cannot also"),
        (f"+ {US}", None, ROWS, "pass it as residual="),
    ],
)
def test_what_is_refused(terms, residual, rows, message):
    with pytest.raises(ValueError, match=message):
        MixedRegressor(f"change ~ arm {terms}", residual=residual).fit(rows)


def test_other_families_and_too_few_series():
    with pytest.raises(ValueError, match="for the gaussian family"):
        MixedRegressor("week ~ arm", "poisson", residual=US).fit(ROWS)
    with pytest.warns(ConvergenceWarning, match="too few series"):
        MixedRegressor("change ~ visit", residual=US).fit(trial(4))
    for kind in ("cs", "ar1"):  # the target is the same throughout a series
        with pytest.warns(ConvergenceWarning, match="follow exactly from others"):
            MixedRegressor("baseline ~ week", residual=f"{kind}(week | subject)").fit(ROWS)


def test_batches_give_the_same_fit(monkeypatch):
    monkeypatch.setattr("kinlearn.mixed.solver.fits_in_memory", lambda size: size < 3000)
    monkeypatch.setattr("kinlearn.mixed.solver._BATCH_VALUES", 1000)
    model = MixedRegressor(MMRM, residual=US).fit(ROWS)
    assert model.log_likelihood_ == pytest.approx(-157.7113, abs=2e-4)


def test_the_commands(command):
    warnings.filterwarnings("ignore", ".*no 'subject' was left out")
    pl.concat([ROWS, ROWS[:1].with_columns(subject=None)]).write_csv("trial.csv")
    options = "--formula", "change ~ baseline + arm", "--residual", US, "-o", "model.npz"
    found = command("fit", "trial.csv", *options, "--report", "report.html")
    assert not found.status and "visit[w12]" in found.out
    assert f"with the noise {US} in {ROWS['subject'].n_unique()} series" in found.out
    shown = json.loads(command("show", "model.npz", "--json").out)
    assert shown["residual"] == US and len(shown["correlations"]) == 6
    assert [each["term"] for each in shown["fixed_effects"]] == [
        "Intercept",
        "baseline",
        "arm[placebo]",
    ]

    # The file has no subject's id, and no prediction needs one.
    assert b"person-" not in b"".join(each.tobytes() for each in np.load("model.npz").values())
    fitted, new = MixedRegressor(options[1], residual=US).fit(ROWS), ROWS.drop("subject", "change")
    predicted = kinlearn.predict("model.npz", new)
    np.testing.assert_allclose(predicted.select("lower", "upper"), fitted.predict_interval(new))
    exec(kinlearn.export("model.npz", "python"), module := {})
    assert module["predict"](new.row(0, named=True))["prediction"] == pytest.approx(predicted[0, 0])
    assert "visit" not in "".join(kinlearn.export("model.npz", "table")["term"])

    own = kinlearn.residuals("model.npz", "trial.csv", "normalized")["residual"]
    np.testing.assert_allclose(own[:-1], fitted.residuals(ROWS, "normalized"), atol=1e-9)
    assert own[-1] is None and kinlearn.simulate("model.npz", "trial.csv")[-1, 0] is None
    with pytest.raises(ValueError, match="needs the column 'subject'"):
        kinlearn.simulate("model.npz", new)
    assert "cannot be updated" in command("update", "model.npz", "trial.csv", "-o", "new.npz").err
    assert "by their AIC" in command("fit", "trial.csv", *options, "--compare").err
    assert "--formula" in command("fit", "trial.csv", "--target", "change", *options[2:]).err
