"""A table that has a time is judged on later rows, and so are its intervals and its date's features."""

import json
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

import kinlearn
from kinlearn.model.drift import Drift
from kinlearn.tables.times import time_unit

START = date(2020, 1, 6)


def panel(n_periods=40, n_shops=12, seed=0, walk=0.0):
    """Each shop's level takes a random step of size `walk` in each period."""
    rng = np.random.default_rng(seed)
    levels = rng.normal(size=n_shops) + walk * rng.normal(size=(n_periods, n_shops)).cumsum(axis=0)
    period, shop = np.divmod(np.arange(levels.size), n_shops)
    x = rng.normal(size=levels.size)
    y = levels.ravel() + x + 0.5 * rng.normal(size=levels.size)
    return pl.DataFrame({"shop": shop, "period": period, "x": x, "y": y})


def dated(frame, name="date", days=1):
    dates = [START + timedelta(days=days * k) for k in frame["period"]]
    return frame.with_columns(pl.Series(name, dates)).drop("period")


def quick(frame, **options):
    return kinlearn.fit(frame, "y", "shop", compare=False, **options).model


def said(model):
    return " ".join(model.notes)


@pytest.mark.parametrize(
    ("name", "unit"),
    [
        ("Fiscal_Year", "year"),
        ("weekNo", "week"),
        ("test_time", "step"),
        ("year built", None),
        ("lead time", None),
        ("visit", "step"),
        ("visit_year", "year"),
        ("years insured", None),
        ("age", None),
    ],
)
def test_names_of_times(name, unit):
    assert time_unit(name) == unit


@pytest.mark.parametrize(
    ("frame", "time"),
    [
        (dated(panel()), "date"),
        (dated(panel(), "sold on").sample(fraction=1.0, shuffle=True, seed=0), "sold on"),
        (dated(panel()).with_columns(pl.col("date").dt.strftime("%d %b %Y")), "date"),
        (panel().rename({"period": "Week"}), "Week"),
        (panel(60).sort("shop", "period")[9:].rename({"period": "week"}), "week"),
        (dated(panel(12).sort("shop", "period")[3:], "Month", days=30), "Month"),
        (panel().rename({"period": "Days"}).sample(fraction=1.0, shuffle=True, seed=0), "Days"),
        (panel().rename({"period": "visit"}).sort("shop", "visit"), "visit"),
        (panel(8).with_columns(year=pl.col("period") + 2010).drop("period"), "year"),
        (
            panel(24)
            .with_columns(month=pl.col("period") % 12 + 1, year=pl.col("period") // 12 + 2020)
            .drop("period"),
            "year",
        ),
    ],
)
def test_a_time_is_found(frame, time):
    model = quick(frame)
    assert model.time == time and "holds out later rows, as " + repr(time) in said(model)


@pytest.mark.parametrize(
    ("frame", "reason"),
    [
        (panel().drop("period"), "no column is a time"),
        (dated(panel(), "date_of_birth"), "no column is a time"),
        (dated(panel(), "ExpiryDate"), "no column is a time"),
        (panel().rename({"period": "year built"}), "no column is a time"),
        (panel().drop("period").with_columns(time=pl.col("x").abs() * 99), "to be an amount"),
        (
            panel().drop("period").with_columns(time=12 * (pl.col("x") * 4).round()),
            "to be an amount",
        ),
        (
            panel().rename({"period": "time"}).with_columns(status=pl.col("x") > 0),
            "to be an amount",
        ),
        (
            panel(20).with_columns(time=pl.format("{}:30", "period")).drop("period"),
            "no column",
        ),
        (
            panel(12).with_columns(month=(pl.col("period") + 6) % 12 + 1).drop("period"),
            "goes round",
        ),
        (
            panel(24)
            .with_columns(month=(pl.col("period") + 6) % 12 + 1, fiscal_year=pl.col("period") // 12)
            .drop("period"),
            "'fiscal_year' has only 2 periods",
        ),
        (dated(panel(5)), "'date' has only 5 periods"),
        (dated(panel().with_columns(shop=pl.col("period") // 2)), "over which the tasks recur"),
    ],
)
def test_other_tables_are_split_at_random(frame, reason):
    model = quick(frame)
    assert model.time is None and model.predictor.drift is None
    assert "holds out random rows" in said(model) and reason in said(model)


def test_a_time_can_be_named_or_denied(command, few_folds):
    panel().rename({"period": "round"}).write_csv("rounds.csv")
    dated(panel()).write_csv("dated.csv")

    def split(name, *options):
        out = command(
            "fit", name, "--target", "y", "--task", "shop", "--json", "-o", "m.npz", *options
        ).out
        return json.loads(out)["comparison"]["split"]

    assert split("rounds.csv", "--time", "Round") == split("dated.csv") == "time"
    assert split("rounds.csv") == split("dated.csv", "--time", "none") == "random"
    for options, cause in [
        ({"time": "y"}, "cannot also be the time"),
        ({"time": "absent"}, "no column 'absent'"),
        ({"time": "none", "split": "time:date"}, "cannot go with"),
    ]:
        with pytest.raises(ValueError, match=cause):
            quick("dated.csv", **options)


def test_batches_find_the_time_that_the_whole_table_has(tmp_path, monkeypatch):
    monkeypatch.setattr("kinlearn.tables.source.MOST_ROWS", 30)
    dated(panel(walk=0.3)).write_csv(path := tmp_path / "sorted.csv")
    whole, batched = quick(path), quick(path, out_of_core=True)
    assert batched.time == "date" and batched.columns == whole.columns
    np.testing.assert_allclose(
        batched.predictor.drift.amounts, whole.predictor.drift.amounts, rtol=0.05
    )


def test_rows_with_no_time_are_only_learned_from():
    frame = dated(panel())
    model = quick(frame.with_columns(frame["date"].clone().scatter([3, 470], None)))
    assert model.time == "date" and "are never held out" in said(model)
    assert model.task_rows.sum() == len(frame)


def test_the_reported_error_is_that_of_later_rows(few_folds):
    frame = panel(50, 30, walk=0.4)
    past, later = frame.filter(pl.col("period") < 40), frame.filter(pl.col("period") >= 40)
    results = [kinlearn.fit(past, "y", "shop", split=split) for split in ("auto", "random")]
    actual = [
        ((each.predict(later)["prediction"] - later["y"]) ** 2).mean() ** 0.5 for each in results
    ]
    honest, flattering = (each.comparison.entries[0].scores["rmse"] for each in results)
    assert 0.7 < actual[0] / honest < 1.3 and actual[1] / flattering > 1.5


@pytest.mark.parametrize("walk", [0.0, 0.4])
@pytest.mark.parametrize(
    "options", [{}, {"model": "lasso"}, {"formula": "y ~ x + (1 | shop)", "task": None}]
)
def test_intervals_hold_on_the_next_periods(options, walk):
    frame = panel(46, 100, walk=walk)
    past, later = frame.filter(pl.col("period") < 40), frame.filter(pl.col("period") >= 40)
    result = kinlearn.fit(past, **{"target": "y", "task": "shop", "compare": False} | options)
    found = result.predict(later)
    assert 0.83 < later["y"].is_between(found["lower"], found["upper"]).mean() < 0.96


@pytest.mark.parametrize("options", [{}, {"formula": "y ~ x + (1 | shop)", "task": None}])
def test_intervals_hold_after_an_update(options):
    frame = panel(80, 60, walk=0.5)

    def periods(start, stop):
        return frame.filter(pl.col("period").is_between(start, stop, closed="left"))

    old = kinlearn.fit(
        periods(0, 40), **{"target": "y", "task": "shop", "compare": False} | options
    )
    # Four periods are too few to validate in time, and three changes leave most shops stale.
    for end, controls in [(44, {}), (70, {}), (70, {"max_changes": 3})]:
        new = kinlearn.update(old, periods(40, end), compare=False, **controls)
        found = new.predict(later := periods(end, end + 8))
        assert not new.kept and new.model.predictor.drift.end == end - 1
        assert 0.83 < later["y"].is_between(found["lower"], found["upper"]).mean() < 0.97


def test_intervals_widen_with_the_horizon_and_are_saved(tmp_path):
    frame = dated(panel(40, 60, walk=0.4))
    kinlearn.save(quick(frame), tmp_path / "model.npz")
    model, row = kinlearn.load(tmp_path / "model.npz"), frame.head(1)

    def width(rows):
        return model.predict(rows).select(pl.col("upper") - pl.col("lower")).item()

    past, near, far = (width(row.with_columns(date=START + timedelta(k))) for k in (20, 40, 55))
    assert past < near < far
    if "date" not in model.columns:
        assert near <= width(row.drop("date")) <= far


def test_drift_is_nothing_within_training_and_stops_growing():
    drift = Drift(10.0, np.array([1.0, 3.0, 12.0]), np.array([1.0, 2.0, 6.5]))
    times = np.array([5.0, 10.0, 10.5, 12.0, 1000.0, -np.inf])
    np.testing.assert_allclose(drift.at(times), [0, 0, 1, 1.5, 6.5, 2])


def parts_of(model):
    return {each.part for each in model.encoding.inputs if each.column == "date"}


def test_a_dates_features_must_help_on_later_rows():
    frame = panel(140, 6)
    period, shocks = frame["period"].to_numpy(), np.random.default_rng(1).normal(size=140)

    def kept(effect):
        return parts_of(quick(dated(frame.with_columns(y=pl.col("y") + effect))))

    assert kept(np.zeros(len(frame))) == kept(shocks[period]) == set()
    assert kept(1.5 * (period % 7 == 5)) == {"weekday"}
    assert kept(0.02 * period) == {"days"}
    assert parts_of(quick(dated(frame), keep="date")) == {"days", "weekday"}


@pytest.mark.parametrize("split", ["auto", "random"])
def test_monthly_rows_have_no_weekday(split):
    frame = panel(72, 6)
    months = pl.date(2015 + pl.col("period") // 12, pl.col("period") % 12 + 1, 1)
    frame = frame.with_columns(date=months, y=pl.col("y") + 2 * (pl.col("period") % 12 == 11))
    parts = parts_of(quick(frame.drop("period"), split=split))
    assert "month" in parts and "weekday" not in parts


@pytest.mark.parametrize("slip", [date(9999, 12, 31), date(2023, 1, 1), date(2017, 1, 1)])
def test_one_stray_date_neither_hides_a_trend_nor_ends_it(slip):
    frame = dated(panel(60).with_columns(y=pl.col("y") + 0.2 * pl.col("period")), days=7)
    past, later = frame.head(12 * 48), frame.tail(12 * 12)
    model = quick(past.with_columns(past["date"].clone().scatter(5, slip)))
    assert f"{slip} in 1 row" in said(model)
    assert abs((model.predict(later)["prediction"] - later["y"]).mean()) < 0.2


def test_a_last_wave_long_after_the_others_is_no_slip():
    frame = panel(10).with_columns(pl.col("period").replace(9, 40))
    assert "counts as a gap" not in said(quick(frame))


def test_the_months_of_one_year_are_no_trend_into_the_next():
    frame = panel(15, 40).with_columns(y=pl.col("y") + 0.3 * pl.col("period"))
    frame = frame.with_columns(year=2021 + pl.col("period") // 12, month=pl.col("period") % 12 + 1)
    past, later = frame.drop("period").partition_by("year")
    model = quick(past)
    found = model.predict(later)
    assert "month" not in model.columns and "will start again: month" in said(model)
    assert later["y"].is_between(found["lower"], found["upper"]).mean() > 0.75


def test_a_season_that_goes_round_is_no_trend():
    frame = panel(48).with_columns(season=pl.col("period") // 3 % 4)
    assert "season" in quick(frame).columns


def test_an_update_is_judged_on_the_models_own_time():
    frame = panel(60).rename({"period": "round"})
    past, later = frame.filter(pl.col("round") < 40), frame.filter(pl.col("round") >= 40)
    named, denied = quick(past, time="round"), quick(dated(panel()), time="none")
    assert "later rows, as 'round'" in " ".join(
        kinlearn.update(named, later, shared_changes=False, compare=False).notes
    )
    assert "random rows" in " ".join(
        kinlearn.update(denied, dated(panel(50)), shared_changes=False, compare=False).notes
    )


def test_the_default_classifier_can_be_refreshed_and_exported(few_folds):
    frame = panel().drop("period").with_columns(pl.col("y") > 0)
    result = kinlearn.fit(frame, "y", "shop")
    assert result.model.estimator.loss == "logistic"
    assert "MTNPSVM" in [entry.name for entry in result.comparison.entries]
    assert kinlearn.update(result, frame, compare=False).kept
    assert "x" in kinlearn.export(result, "table")["term"]


def test_one_heavy_weight_does_not_decide_the_shape():
    frame = panel(100).drop("period").with_columns(y=pl.col("y") + 2 * pl.col("x").abs(), w=1.0)
    frame[5, "w"] = 1e9
    assert quick(frame, weight="w", shape="auto").description.shape != "linear"


def test_rows_that_lack_the_weight_get_the_usual_ones_intervals():
    frame = panel().drop("period").with_columns(w=1e6)
    model = quick(frame, weight="w")
    with pytest.warns(UserWarning, match="have no 'w'"):
        found = model.predict(frame.drop("w"))
    assert found.equals(model.predict(frame))
