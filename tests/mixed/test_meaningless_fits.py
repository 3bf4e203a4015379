"""Estimators and commands refuse fits that would mean nothing, and take the sound ones like them."""

import warnings

import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import kinlearn
from kinlearn import MixedBoostingRegressor, MixedRegressor, likelihood_ratio

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def by_estimator(frame, formula, family="gaussian", weight=None):
    return (
        MixedRegressor(formula, family).fit(frame, sample_weight=weight and frame[weight]).result_
    )


def by_partitions(frame, formula, family="gaussian", weight=None):
    lazy = dd.from_pandas(frame.to_pandas(), 3)
    return MixedRegressor(formula, family).fit(lazy, sample_weight=weight and lazy[weight]).result_


def by_command(frame, formula, family="gaussian", weight=None):
    result = kinlearn.fit(frame, formula=formula, family=family, weight=weight, compare=False)
    return result.model.description.fits[0]


every_way = pytest.mark.parametrize("fit", [by_estimator, by_partitions, by_command])


def herds(n=400):
    rng, herd = np.random.default_rng(0), np.arange(n) % 20
    x, size, days = rng.normal(size=n), rng.integers(2, 30, n), rng.integers(30, 800, n)
    score = 0.5 * x + rng.normal(0, 0.5, 20)[herd]
    return pl.DataFrame(
        {"herd": herd, "x": x, "size": size, "days": days, "years": days / 365}
        | {"log_days": np.log(days), "share": rng.binomial(size, expit(score)) / size}
        | {"cases": rng.poisson(days / 100 * np.exp(score))}
    )


def visits(n_visits, n_subjects=40):
    rng, subject = np.random.default_rng(0), np.arange(n_visits * n_subjects) // n_visits
    dose = np.arange(len(subject)) % n_visits * 3.0
    y = rng.normal(0, 2, n_subjects)[subject] + rng.normal(1, 1, n_subjects)[subject] * dose
    return pl.DataFrame({"y": y + rng.normal(size=len(y)), "dose": dose, "subject": subject})


@every_way
def test_shares_need_their_trials(fit):
    formula = "share ~ x + (1 | herd)"
    with pytest.raises(ValueError, match="number of trials as its weight"):
        fit(herds(), formula, "binomial")
    rounded = herds().with_columns(pl.col("share").round(1))
    assert fit(rounded, formula, "binomial", "size").effects.coef[0] == pytest.approx(0.5, abs=0.1)


def test_automatic_models_of_shares_need_trials_too():
    frame = herds().select("herd", "x", "share")
    with pytest.raises(ValueError, match="number of trials"):
        kinlearn.fit(frame, "share", "herd", family="binomial")
    with pytest.raises(ValueError, match="number of trials"):
        MixedBoostingRegressor("herd", "binomial").fit(frame.drop("share"), frame["share"])


def test_a_few_rows_of_many_trials_pass_though_validation_caps_their_weight():
    frame = herds().select("herd", "x", "share", size=pl.lit(1))
    many = frame[:8].with_columns(share=1 / 3, size=300)
    frame = pl.concat([many, frame.with_columns(pl.col("share").round())])
    model = MixedBoostingRegressor("herd", "binomial", shape="auto")
    assert model.fit(frame.select("herd", "x"), frame["share"], frame["size"]).converged_


@every_way
@pytest.mark.parametrize("family", ["poisson", "negative-binomial", "tweedie"])
def test_an_exposure_without_its_log_is_refused(fit, family):
    with pytest.raises(ValueError, match=r"write offset\(log\(days\)\)"):
        fit(herds(), "cases ~ x + offset(days) + (1 | herd)", family)


@every_way
def test_a_small_exposure_without_its_log_gets_a_caution(fit):
    """It could be a log, so it is not refused."""
    with pytest.warns(UserWarning, match=r"offset\(years\) seems to lack its log"):
        fit(herds(2000), "cases ~ x + offset(years) + (1 | herd)", "poisson")


@every_way
def test_a_log_that_was_taken_beforehand_is_an_offset_like_any_other(fit):
    taken, written = (
        fit(herds(), f"cases ~ x + offset({each}) + (1 | herd)", "poisson")
        for each in ("log_days", "log(days)")
    )
    assert taken.log_likelihood == pytest.approx(written.log_likelihood) and not taken.cautions


@pytest.mark.parametrize(("low", "high"), [(0, 3), (0, 0.5), (10, 20), (-8, -2), (60, 64)])
@pytest.mark.parametrize("is_whole", [False, True])
def test_true_offsets_of_any_range_pass(low, high, is_whole):
    rng = np.random.default_rng(0)
    offset = rng.uniform(low, high, 2000)
    offset = np.ceil(offset) if is_whole else offset
    frame = herds(2000).with_columns(t=offset, y=rng.poisson(30 * np.exp(offset - high)))
    assert not by_estimator(frame, "y ~ x + offset(t) + (1 | herd)", "poisson").cautions


@every_way
def test_noise_that_the_effects_could_absorb_is_refused(fit):
    with pytest.raises(ValueError, match="noise cannot be identified: no level of subject"):
        fit(visits(2), "y ~ dose + (dose | subject)")
    for n_visits, effects in [(3, "dose | subject"), (2, "dose || subject"), (2, "1 | subject")]:
        assert fit(visits(n_visits), f"y ~ dose + ({effects})").converged


@pytest.mark.parametrize("split", ["random", "time:dose"])
def test_folds_with_too_few_visits_do_not_stop_a_table_that_has_enough(split):
    result = kinlearn.fit(
        visits(3), formula="y ~ dose + (dose | subject)", split=split, compare=True
    )
    assert result.comparison is not None
    assert result.model.description.fits[0].variance.noise == pytest.approx(1, rel=0.5)


def test_a_slope_that_starts_late_does_not_stop_the_earlier_folds(few_folds):
    frame = visits(12).with_columns(week=pl.col("dose") / 3, treated=(pl.col("dose") > 28) * 1.0)
    options = {"formula": "y ~ treated + (treated | subject)", "split": "time:week"}
    with pytest.warns(UserWarning, match="residuals"):  # the formula leaves out the dose
        (fit,) = kinlearn.fit(frame, compare=True, **options).model.description.fits
    assert len(fit.terms.groups[0].columns) == 2
    with pytest.raises(ValueError, match="treated is constant"):
        kinlearn.fit(frame.filter(pl.col("treated") == 0), **options)


def test_an_automatic_model_takes_no_slope_that_would_absorb_the_noise():
    frame = visits(2, 200).with_columns(site=pl.int_range(400) // 40)
    fit = kinlearn.fit(frame, "y", ["subject", "site"], compare=False).model.description.fits[0]
    assert len(fit.terms.groups[0].columns) == 1 and fit.variance.noise > 1
    # Under one grouping every slope is taken, but the evidence gives this one little of the noise.
    result = kinlearn.fit(visits(2, 200), "y", "subject", model="mixed", compare=False)
    assert result.model.description.fits[0].variance.noise > 0.8 * fit.variance.noise


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_automatic_model_of_one_row_in_each_task_is_fitted():
    frame = herds(100).select("x", "cases", herd=pl.int_range(100))
    model = kinlearn.MultiTaskRidge("herd").fit(frame.drop("cases"), frame["cases"])
    assert model.shared_coef_[0] > 1


def likelihood(frame, terms, weight=None):
    model = MixedRegressor(f"cases ~ {terms} + (1 | herd)", "poisson")
    with warnings.catch_warnings():  # the counts are overdispersed without x
        warnings.filterwarnings("ignore", "The counts vary|There are too many zeros")
        return model.fit(frame, sample_weight=weight and frame[weight])


def test_a_likelihood_ratio_needs_the_same_rows():
    frame, offset = herds(), "offset(log_days)"
    small = likelihood(frame[:-5], offset)
    regrouped = frame[:-5].with_columns(pl.col("herd").shuffle(0))
    for large, cause in [
        (likelihood(frame[5:], f"x + {offset}"), "different rows"),
        (likelihood(regrouped, f"x + {offset}"), "herd differs"),
        (likelihood(frame[:-5], f"x + {offset}", "size"), "different weights"),
        (likelihood(frame[:-5], "x"), "different offsets"),
    ]:
        with pytest.raises(ValueError, match=cause):
            likelihood_ratio(small, large)


def test_a_likelihood_ratio_allows_another_order_other_units_and_a_freed_offset(tmp_path):
    frame, offset = herds(), "offset(log_days)"
    kinlearn.save(likelihood(frame, f"x + {offset}"), tmp_path / "small.npz")
    small = kinlearn.load(tmp_path / "small.npz")
    other = frame.sample(fraction=1, shuffle=True, seed=0).with_columns(pl.col("x") * 1000 + 7)
    expected = likelihood_ratio(small, likelihood(frame, f"x + log_days + {offset}")).statistic
    found = likelihood_ratio(small, likelihood(other, "x + log_days")).statistic
    assert found == pytest.approx(expected, abs=1e-3)


def claims_by_days():
    rng = np.random.default_rng(0)
    days = rng.integers(30, 365, 200)
    return pl.DataFrame({"days": days, "x": rng.normal(size=200), "n": rng.poisson(days / 100)})


def test_an_exposure_is_not_counted_twice():
    with pytest.raises(ValueError, match="would count twice"):
        kinlearn.fit(claims_by_days(), formula="n ~ x + offset(log(days))", exposure="Days")


@pytest.mark.parametrize("family", [None, "gaussian"])
def test_a_log_offset_with_no_family_gets_a_hint(family):
    formula = "n ~ x + offset(log(days))"
    result = kinlearn.fit(claims_by_days(), formula=formula, family=family, compare=False)
    assert any("--family poisson" in note for note in result.model.notes) == (family is None)
