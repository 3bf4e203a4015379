"""A prediction is a mean, also where little is known of the row's level."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import kinlearn

pytestmark = pytest.mark.filterwarnings("ignore::kinlearn.UnseenTaskWarning")
SIZES = [0, 1, 3, 20]  # of a level's training rows


def levels(family, spread=1.0):
    """Training rows; and one later row of each level, with its true mean."""
    rng = np.random.default_rng(0)
    sizes = np.repeat(SIZES, [3000, 2500, 1500, 400])
    effects = rng.normal(0, spread, len(sizes))

    def rows(level):
        x = rng.normal(size=len(level))
        mean = (expit if family == "binomial" else np.exp)(-1.5 + 0.3 * x + effects[level])
        draws = {"poisson": rng.poisson(mean), "gamma": rng.gamma(1, mean)}
        y = draws.get(family, rng.random(len(level)) < mean)
        return pl.DataFrame({"g": level, "x": x, "y": y, "mean": mean, "size": sizes[level]})

    everyone = np.arange(len(sizes))
    return rows(everyone.repeat(sizes)).select("g", "x", "y"), rows(everyone)


def predicted(model, rows):
    found = kinlearn.predict(model, rows)
    return found["probability_true" if "score" in found else "prediction"]


@pytest.mark.parametrize("family", ["poisson", "gamma", "binomial"])
def test_levels_of_every_size_get_their_mean(family):
    training, later = levels(family)
    model = kinlearn.fit(training, "y", "g", family=family, compare=False)
    sums = later.with_columns(found=predicted(model, later)).group_by("size").sum()
    np.testing.assert_allclose(sums["found"] / sums["mean"], 1, atol=0.08)


def test_the_default_classifier_averages_too():
    training, later = levels("binomial", spread=1.5)
    model = kinlearn.fit(training, "y", "g", compare=False)
    sums = later.with_columns(found=predicted(model, later)).group_by("size").sum()
    np.testing.assert_allclose(sums["found"] / sums["mean"], 1, atol=0.08)


def test_with_no_spread_between_levels_nothing_is_added():
    training, later = levels("poisson", spread=0.0)
    model = kinlearn.fit(training, "y", "g", family="poisson", compare=False).model
    assert max(each.max() for each in model.predictor.level_variances) < 0.05
    assert predicted(model, later).mean() == pytest.approx(later["mean"].mean(), rel=0.04)


def test_under_a_formula_only_a_new_level_is_averaged():
    training, later = levels("poisson")
    model = kinlearn.MixedRegressor("y ~ x + (1 | g)", "poisson").fit(training)
    (intercept, slope), (spread,) = (
        model.fixed_effects_["estimate"],
        model.variance_components_["std_dev"],
    )
    own = model.group_effects_.select(pl.col("level").cast(pl.Int64).alias("g"), "estimate")
    later = later.join(own, "g", "left", maintain_order="left")
    scores = intercept + slope * later["x"] + later["estimate"].fill_null(spread**2 / 2)
    np.testing.assert_allclose(model.predict(later), scores.exp())


def test_a_refresh_that_keeps_the_model_keeps_its_new_levels_means():
    training, later = levels("poisson")
    old = kinlearn.fit(training[-4000:], "y", "g", family="poisson", compare=False)
    rows = later[:300].select("g", "x", "y")
    new = kinlearn.update(old, rows, max_changes=0, hold_intercepts=True, compare=False)
    assert len(new.model.tasks) == len(old.model.tasks) + 300
    np.testing.assert_allclose(predicted(new, later), predicted(old, later))
