"""Curves and trees: against LightGBM's own predictions, and against simulated truths."""

import sys
from functools import cache

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.model_selection import GridSearchCV

import kinlearn
from kinlearn.families.table import FAMILIES
from kinlearn.selection import splits
from kinlearn.tables import source
from kinlearn.trees.boosting import Booster, Cases

A, B = pl.col("a"), pl.col("b")
TRUTHS = {"linear": A - B, "smooth": 2 * (2 * A).sin() - B, "trees": 1.5 * A.sign() * B.sign()}


def stores(truth, seed=0, n=1000):
    """`mean` has a level for each store, and `y` adds noise of 0.5."""
    rng, levels = np.random.default_rng(seed), np.random.default_rng(9).normal(0, 0.7, 20)
    frame = pl.DataFrame(
        {"store": rng.integers(20, size=n)} | {k: rng.uniform(-2, 2, n) for k in "ab"}
    )
    mean = frame.select(TRUTHS[truth]).to_series().to_numpy() + levels[frame["store"]]
    return frame.with_columns(y=mean + rng.normal(0, 0.5, n)), mean


@cache
def fitted(truth):
    return kinlearn.fit(stores(truth)[0], "y", "store", shape="auto", compare=False)


@pytest.mark.parametrize("n_equations", [1, 3])
def test_saved_trees_score_as_lightgbm_does(n_equations):
    """With categories, unseen levels, values on a threshold, and more trees than are scored at once."""
    rng = np.random.default_rng(0)
    X = np.column_stack(
        [rng.normal(size=900).round(1), rng.integers(-1, 40, 900), rng.integers(5, size=900)]
    )
    y = (X[:, 0] * (X[:, 1] % 3 - 1) + X[:, 2] % 2 + rng.normal(size=900)).round().astype(int) % 3
    family, sizes = (
        FAMILIES["gaussian" if n_equations == 1 else "multinomial"],
        np.array([0, 45, 0]),
    )
    booster = Booster(family, sizes, 0, leaves=63, rounds=270 // n_equations)
    cases = Cases(X, y, np.ones(900), np.zeros((900, n_equations)))
    model, objective = booster._begin(cases)
    for _ in range(booster.rounds):
        model.update(fobj=objective)
    forest = booster.forest(cases, 0.5)
    edges = forest.thresholds[forest.columns == 0]
    new = np.vstack([X, [[9, 44, -1]], [[edge, 3, 2] for edge in edges[np.abs(edges) > 1e-9][:50]]])
    expected = model.predict(new, raw_score=True).reshape(len(new), -1)
    assert len(forest.levels) and forest.leaves.shape[1] > 24
    np.testing.assert_allclose(forest.scores(new, sizes, n_equations), expected / 2, atol=1e-12)


@pytest.mark.parametrize("truth", TRUTHS)
def test_auto_takes_the_simplest_shape_that_does_and_its_intervals_hold(truth):
    result, (new, mean) = fitted(truth), stores(truth, 1, 3000)
    found = kinlearn.predict(result, new)
    assert result.model.description.shape == truth and f"shape {truth}" in result.model.notes[-1]
    assert np.sqrt(np.mean((found["prediction"].to_numpy() - mean) ** 2)) < (
        0.5 if truth == "trees" else 0.17
    )
    assert new["y"].is_between(found["lower"], found["upper"]).mean() == pytest.approx(
        0.9, abs=0.04
    )


@pytest.mark.parametrize("truth", TRUTHS)
def test_nothing_runs_away_past_the_range(truth):
    rows = pl.DataFrame({"store": 3, "a": [2.0, 50.0, 1e6], "b": 1.0})
    assert np.ptp(kinlearn.predict(fitted(truth), rows)["prediction"].to_numpy()) < 1e-12


def test_a_curve_is_shown_in_the_users_units_with_its_band():
    shown = kinlearn.show(fitted("smooth"))
    curve = next(each for each in shown["curves"] if each["term"] == "a")
    truth = (
        2 * np.sin(2 * np.array(curve["x"]))
        - (2 * np.sin(2 * stores("smooth")[0]["a"].to_numpy())).mean()
    )
    assert np.mean((truth > curve["lower"]) & (truth < curve["upper"])) > 0.75
    assert np.median(np.subtract(curve["upper"], curve["lower"])) < 0.4
    assert "a" not in [row["term"] for row in shown["fixed_effects"]] and not shown["planes"]
    assert "curves" in kinlearn.plots(fitted("smooth"))


def test_a_model_with_trees_is_shown_and_predicts_without_lightgbm(command, monkeypatch):
    kinlearn.save(fitted("trees").model, "m.npz")
    new = stores("trees", 1, 20)[0]
    expected = kinlearn.predict(fitted("trees"), new)
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    assert kinlearn.predict("m.npz", new).equals(expected)
    assert "trees cut the loss" in command("show", "m.npz").out
    assert kinlearn.show("m.npz")["trees"]["gain"] > 0.5


def test_trees_are_refused_with_the_cure_where_lightgbm_cannot_load(monkeypatch):
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    with pytest.raises(ValueError, match="libgomp1"):
        kinlearn.fit(stores("linear")[0], "y", shape="trees")


@pytest.mark.parametrize("kind", ["counts", "two labels", "three labels"])
def test_trees_for_other_families_are_calibrated(kind, monkeypatch):
    monkeypatch.setattr(splits, "_AMPLE_HELD_OUT", 150)  # two folds, to be quick

    def table(seed, n):
        frame, mean = stores("trees", seed, n)
        years = (rng := np.random.default_rng(100 + seed)).uniform(0.5, 2, n)
        counts = rng.poisson(years * np.exp(mean / 2))
        if kind == "counts":
            return frame.with_columns(y=counts, years=years)
        cuts = [0] if kind == "two labels" else [-1, 1]
        return frame.with_columns(y=pl.format("c{}", sum(pl.col("y") > cut for cut in cuts)))

    options = {"family": "poisson", "exposure": "years"} if kind == "counts" else {}
    model, new = (
        kinlearn.fit(table(0, 500), "y", "store", shape="trees", compare=False, **options),
        table(1, 3000),
    )
    found = kinlearn.predict(model, new)
    label = new["y"][0]
    predicted, seen = (
        (found["prediction"], new["y"])
        if options
        else (found[f"probability_{label}"], new["y"] == label)
    )
    assert kinlearn.show(model)["trees"]["gain"] > 0.1
    for rows in np.array_split(predicted.arg_sort().to_numpy(), 3):
        assert predicted[rows].mean() == pytest.approx(seen[rows].mean(), rel=0.15, abs=0.08)


def test_batches_give_the_same_curves(monkeypatch):
    monkeypatch.setattr(source, "MOST_ROWS", 400)
    frame = stores("smooth")[0]
    models = (
        kinlearn.fit(frame, "y", "store", shape="smooth", compare=False, out_of_core=k)
        for k in (False, True)
    )
    assert_frame_equal(*(kinlearn.predict(model, frame) for model in models), abs_tol=1e-3)


@pytest.mark.parametrize("n", [3, 35])
def test_very_few_rows_and_no_task(n):
    frame = stores("linear", n=n)[0].drop("store")
    assert (
        kinlearn.predict(kinlearn.fit(frame, "y", shape="auto", compare=False), frame)["prediction"]
        .is_finite()
        .all()
    )


def test_hours_and_seasons_go_round():
    rng = np.random.default_rng(0)
    days, hour = rng.integers(4 * 365, size=1500), rng.uniform(0, 24, 1500)
    y = np.cos(2 * np.pi * days / 365.25) + np.sin(2 * np.pi * hour / 24) + rng.normal(0, 0.2, 1500)
    frame = pl.DataFrame({"day": np.datetime64("2020-01-01") + days, "hour": hour, "y": y})
    model = kinlearn.fit(frame.filter(days < 3 * 365), "y", shape="smooth", compare=False)
    later = frame.filter(days >= 3 * 365)
    assert (kinlearn.predict(model, later)["prediction"] - later["y"]).std() < 0.23
    curves = {curve["term"]: curve for curve in kinlearn.show(model)["curves"]}
    for term, peak in (("hour", 6), ("day (day of year)", 1)):
        x, values = curves[term]["x"], curves[term]["estimate"]
        assert values[0] == pytest.approx(values[-1], abs=1e-6)
        assert values[x.index(peak)] == pytest.approx(1, abs=0.15)


def test_a_surface_is_learned_drawn_and_held_level():
    rng = np.random.default_rng(0)
    x, z = rng.uniform(0, 1, 1500), rng.uniform(2000, 2050, 1500)
    truth = np.sin(6 * x * (z - 2000) / 50)
    frame = pl.DataFrame({"x": x, "z": z, "y": truth + 0.2 * rng.normal(size=1500)})
    result = kinlearn.fit(frame, formula="y ~ s(x, z)", compare=False)
    assert (result.predict(frame)["prediction"].to_numpy() - truth).std() < 0.05
    (surface,) = kinlearn.show(result)["surfaces"]
    drawn = np.sin(6 * np.array(surface["x"]) * (np.array(surface["z"]) - 2000) / 50)
    assert (surface["estimate"] - drawn).std() < 0.08 and "surfaces" in kinlearn.plots(result)
    with pytest.warns(UserWarning, match="far outside"):
        edge, far = result.predict([{"x": x.max(), "z": 2025}, {"x": 99, "z": 2025}])["prediction"]
    assert far == pytest.approx(edge)
    with pytest.raises(ValueError, match=r"s\(\) is a term of its own"):
        kinlearn.fit(frame, formula="y ~ log(s(x, z))")


@pytest.mark.slow
def test_the_boosting_estimators_work_in_a_search_and_are_saved(tmp_path, few_folds):
    rng = np.random.default_rng(0)
    X = pl.DataFrame(
        {"a": rng.normal(size=600), "b": rng.normal(size=600), "g": rng.choice([*"pqr"], 600)}
    )
    y = (X["a"] * X["b"] + (X["g"] == "p")).to_numpy()
    search = GridSearchCV(
        kinlearn.MixedBoostingRegressor("g"), {"shape": ["smooth", "trees"]}, cv=2
    )
    assert (
        search.fit(X.to_pandas(), y).best_params_ == {"shape": "trees"} and search.best_score_ > 0.6
    )
    labels = np.array([30, 20, 10])[np.digitize(y, [0, 0.7])]
    model = kinlearn.MixedBoostingClassifier("g").fit(X, labels)
    kinlearn.save(model, tmp_path / "model.npz")
    assert kinlearn.load(tmp_path / "model.npz").score(X, labels) > 0.85


@pytest.mark.parametrize("shape", ["smooth", "trees"])
@pytest.mark.parametrize("has_trend", [False, True])
@pytest.mark.parametrize("time", [None, "none"])
def test_later_dates_follow_a_steady_trend_but_not_the_last_days_storm(shape, has_trend, time):
    frame, _ = stores("linear")
    day, start = np.arange(len(frame)) % 25, np.datetime64("2024-03-01")
    effect = 0.2 * day if has_trend else 4.0 * np.isin(day, [5, 6, 14, 15, 23, 24])
    frame = frame.with_columns(date=start + day, y=pl.col("y") + effect)
    result = kinlearn.fit(frame, "y", "store", shape=shape, time=time, compare=False)
    later = result.predict(frame.with_columns(date=start + 25 + day % 6))["prediction"]
    level = (later - (frame["y"] - effect)).mean()
    assert (4.2 < level < 5.0) if has_trend else (-0.3 < level < 1.5)
    # Storms tell nothing of later days, so validation in time leaves the date out.
    assert ("date" in result.model.columns) == (has_trend or time == "none")
    if "date" in result.model.columns:
        last = frame.filter(day == 24)
        assert abs((result.predict(last)["prediction"] - last["y"]).mean()) < 0.6


@pytest.mark.parametrize(
    ("n_varying", "spread", "least", "most"), [(0, 0.0, 0, 5), (20, 0.6, 20, 24), (60, 0.1, 55, 60)]
)
def test_a_wide_table_with_curves_keeps_the_slopes_that_vary(n_varying, spread, least, most):
    """In the last case, most slopes vary too little to show one at a time."""
    rng = np.random.default_rng(0)
    X, store = rng.integers(2, size=(3000, 60)) * 2.0, rng.integers(100, size=3000)
    slopes = 0.3 + rng.normal(0, spread, (100, 60)) * (np.arange(60) < n_varying)
    bent = rng.uniform(-2, 2, 3000)
    y = ((X - 1) * slopes[store]).sum(axis=1) + np.sin(2 * bent) + rng.normal(0, 0.5, 3000)
    frame = pl.DataFrame(X - 1).with_columns(bent=bent, store=store, y=y)
    model = kinlearn.fit(frame, "y", "store", shape="smooth", compare=False).model
    (varying,) = model.description.fits[0].terms.groups
    assert least <= len(varying.columns) - 1 <= most + 1
