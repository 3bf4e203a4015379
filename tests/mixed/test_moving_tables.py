"""With no formula, a table that has a time gets the shocks and the drift that it shows."""

import numpy as np
import polars as pl
import pytest
from time_cases import days

import kinlearn
from kinlearn.selection.past import _stormy_periods, _swings_back

pytestmark = [
    pytest.mark.usefixtures("few_folds"),
    pytest.mark.filterwarnings("ignore:.*far outside"),
]


def fit(rows, task="g", **options):
    """The date gives no features unless asked, as choosing among them takes most of the time."""
    options = {"time": "date", "drop": "date"} | options
    return kinlearn.fit(rows, "y", task, compare=False, **options).model


def found(model):
    return {(each.group, each.term): each.variance**0.5 for each in model.description.in_time}


def effect(model, term):
    return next(each for each in kinlearn.show(model)["fixed_effects"] if each["term"] == term)


def test_a_still_table_keeps_the_default_model():
    models = [fit(days(seed, n_days=20, n_groups=6)) for seed in range(8)]
    assert sum(model.description.is_mixed for model in models) <= 1


def test_shocks_are_measured_and_errors_and_intervals_allow_for_them(tmp_path):
    rows = days(0, shocks=1, n_days=160)
    kinlearn.save(fit(old := rows[:960]), tmp_path / "model.npz")
    model = kinlearn.load(tmp_path / "model.npz")
    assert model.description.period_shock_variance == pytest.approx(1, rel=0.35)
    assert "Found in time: shocks of all rows" in " ".join(model.notes)
    exact = kinlearn.MixedRegressor("y ~ x + weather + (1 | g) + (1 | date)").fit(old)
    error = exact.fixed_effects_.filter(term="weather")["std_error"].item()
    assert effect(model, "weather")["std_error"] == pytest.approx(error, rel=0.15)
    later, y = kinlearn.predict(model, rows[960:]), rows["y"][960:]
    assert 0.85 < ((later["lower"] <= y) & (y <= later["upper"])).mean() < 0.98
    same = kinlearn.predict(fit(old, family="gaussian"), rows[960:])
    np.testing.assert_allclose(same["prediction"], later["prediction"])
    assert not found(fit(old, model="ridge")) and not found(fit(old, time="none"))


def test_a_meaningless_column_of_the_day_seldom_matters():
    def count(**options):
        tables = (days(seed, shocks=1, n_days=30) for seed in range(10))
        effects = (effect(fit(rows, **options), "weather") for rows in tables)
        return sum(bool(e["std_error"]) and e["lower"] * e["upper"] > 0 for e in effects)

    assert count() <= 1 < count(time="none")


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_level_gets_its_last_state_and_the_model_stays_a_table(family):
    rows = days(1, drift=1, runs=0.3, n_days=70, n_groups=20, family=family)
    old, new = rows[:1200], rows[1200:]
    model, still = (fit(old, family=family, time=time) for time in ("date", "none"))
    assert any(group == "g" for group, _ in found(model)) and len(model.predictor.parts) == 1
    predictions, y = (
        [kinlearn.predict(m, new)["prediction"].to_numpy() for m in (model, still)],
        new["y"],
    )
    errors = [model.predictor.family.deviance(y.to_numpy(), each).mean() for each in predictions]
    assert errors[0] < 0.95 * errors[1]
    back = kinlearn.import_model(kinlearn.export(model, "table"), new, "y")
    np.testing.assert_allclose(kinlearn.predict(back, new)["prediction"], predictions[0])
    assert not kinlearn.update(model, new, compare=False).model.predictor.states


@pytest.mark.parametrize(("start", "is_passing"), [(79, True), (77, True), (70, False)])
def test_a_jump_is_the_new_level_only_once_it_has_lasted(start, is_passing):
    rows = days(4, n_days=100)
    jump = 5 * (np.arange(960) >= 12 * start)
    model = fit(rows[:960].with_columns(y=rows["y"][:960] + jump))
    kept = (kinlearn.predict(model, rows[960:])["prediction"] - rows["y"][960:]).mean()
    assert abs(kept) < 1 if is_passing else kept > 3
    assert (f"The last {80 - start} period" in " ".join(model.notes)) == is_passing


@pytest.mark.parametrize("steps", [0.0, 1.0, np.linspace(0, 2, 60) ** 4])
def test_walks_and_growth_are_no_storms_or_cycles(steps):
    walks = (np.random.default_rng(0).normal(size=(100, 60)) + steps).cumsum(axis=1)
    assert np.count_nonzero([_stormy_periods(walk) for walk in walks]) <= 1
    assert np.count_nonzero([_swings_back(walk) for walk in walks]) <= 3


def test_a_cycle_that_ends_at_its_peak_is_not_held_there():
    rows = days(5, n_days=100)
    rows = rows.with_columns(
        y=rows["y"] + 2 * np.cos(2 * np.pi * (np.arange(1200) // 12 - 79) / 30)
    )
    errors = [
        (
            (kinlearn.predict(fit(rows[:960], **own), rows[960:])["prediction"] - rows["y"][960:])
            ** 2
        ).mean()
        for own in ({}, {"model": "ridge"})
    ]
    assert errors[0] < 1.1 * errors[1]


@pytest.mark.parametrize("task", ["g", None])
def test_a_count_is_the_mean_over_a_new_days_shock(task):
    rows = days(2, shocks=1, n_days=150, n_groups=6, family="poisson")
    model = fit(rows, task, family="poisson")
    predicted = kinlearn.predict(model, rows)["prediction"]
    assert model.predictor.shock_variance > 0.5
    assert predicted.sum() / rows["y"].sum() == pytest.approx(1, abs=0.1)
    assert model.predict_one(rows.row(0, named=True))["prediction"] == pytest.approx(predicted[0])


def test_a_file_in_batches_with_gaps_in_its_time(tmp_path):
    rows = days(3, shocks=1, drift=1)
    rows = rows.with_columns(rows["date"].scatter([5, 700], None))
    for k in range(3):
        rows[k::3].write_parquet(tmp_path / f"{k}.parquet")
    whole, parts = fit(rows), fit(tmp_path, out_of_core=True)
    assert found(whole) == pytest.approx(found(parts), rel=0.1) and len(found(whole)) > 1
    apart = (
        kinlearn.predict(whole, rows)["prediction"] - kinlearn.predict(parts, rows)["prediction"]
    )
    assert apart.abs().max() < 0.05


def test_one_series_that_wanders_with_no_noise():
    rng = np.random.default_rng(0)
    x, walk = rng.normal(size=200), rng.normal(size=200).cumsum()
    rows = pl.DataFrame({"y": x + walk, "x": x, "day": np.arange(200)})
    model = fit(rows, None, time=None, drop=())
    slope = effect(model, "x")
    assert model.description.fits[0].converged and slope["lower"] < 1 < slope["upper"] < 1.3
    assert kinlearn.predict(model, rows[-1:])["prediction"][0] == pytest.approx(
        rows["y"][-1], abs=3
    )
