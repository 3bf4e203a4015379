"""`fit --horizon`, `forecast`, and the other commands on such a model."""

import json
from datetime import date, datetime
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from panel_cases import (
    HORIZON,
    PRICE_EFFECT,
    TASKS,
    at_times,
    past_and_later,
    priced,
    quick_fit,
    sales,
)
from polars.testing import assert_frame_equal

import kinlearn
from kinlearn.tables import source

ENDS = ["prediction", "lower", "upper"]
MONTHS = np.arange("2023-07", "2024-08", dtype="M8[M]").astype("M8[D]")


def noise(n_periods, n_series=4, seed=0):
    return np.random.default_rng(seed).normal(size=(n_periods, n_series))


def coverage(frame, actual):
    return ((frame["lower"] <= actual) & (actual <= frame["upper"])).mean()


def test_forecasts_find_the_truth_and_what_is_reported_holds_on_later_rows():
    result, later = priced()
    found = later.join(
        kinlearn.forecast(result, future=later.drop("sales", "mean")), [*TASKS, "month"]
    )
    assert len(found) == len(later) and (found["prediction"] / found["mean"]).log().std() < 0.08
    assert 0.83 < coverage(found, found["sales"]) < 0.98
    assert_frame_equal(result.predict(found)[ENDS], found[ENDS])
    (price,) = kinlearn.show(result)["fixed_effects"]
    assert price["lower"] < PRICE_EFFECT < price["upper"] and price["std_error"] < 0.03
    ours, naive, alone = result.comparison.entries
    assert (
        result.comparison.sharing_helps and naive.outcome == 1 and alone.name == "each series alone"
    )
    rmse = ((found["sales"] - found["prediction"]) ** 2).mean() ** 0.5
    assert rmse == pytest.approx(ours.scores["rmse"], rel=0.3)


def test_held_out_values_cannot_be_forecast_in_noise_and_a_meaningless_column_has_no_effect():
    table = at_times(np.arange(40), noise(40, 30)).with_columns(x=noise(40, 30, 1).ravel())
    result = kinlearn.fit(table, "y", "id", time="t", horizon=3)
    assert (
        result.comparison.entries[0].scores["rmse"]
        > 0.99 * table.filter(pl.col("t") > 30)["y"].std()
    )
    (effect,) = result.to_dict()["fixed_effects"]
    assert (
        abs(effect["estimate"]) < 0.06 and result.model.overview()["settings"]["seasons"] == "none"
    )


def test_totals_add_up_and_their_intervals_allow_for_shared_shocks():
    values = 50 + noise(260, 12) + 2 * noise(260, 1, 1)
    table = at_times(np.arange(260), values).with_columns(half=pl.col("id") % 2)
    past, later = past_and_later(table, 100, "t")
    plain = kinlearn.fit(past, formula="y ~ (1 | id) + ar1(t | 1)", compare=False).model
    for model in (quick_fit(past, task="half/id", time="t", horizon=4), plain):
        each, total = kinlearn.forecast(model, 4), kinlearn.forecast(model, 4, totals="all")
        summed = each.group_by("t").agg(pl.sum("prediction")).sort("t")
        np.testing.assert_allclose(total["prediction"], summed["prediction"])
        widths = (total["upper"] - total["lower"]).to_numpy() / 3.29
        np.testing.assert_allclose(widths, (12 + 4 * 12**2) ** 0.5, rtol=0.2)
        assert 0.8 < coverage(total[-1], later.group_by("t").sum()["y"]) < 0.98
    with pytest.raises(ValueError, match=r"--totals takes 'id'.*'all'"):
        kinlearn.forecast(plain, 1, totals="half")


@pytest.mark.parametrize(
    ("times", "later"),
    [
        (np.arange(2000, 2012), [2012, 2013]),
        (2000 + np.arange(12) / 4, [2003.0, 2003.25]),
        (
            pl.date_range(date(2023, 1, 1), date(2023, 12, 1), "1mo", eager=True).dt.month_end(),
            [date(2024, 1, 31), date(2024, 2, 29)],
        ),
        (
            pl.date_range(date(2020, 2, 15), date(2022, 11, 15), "3mo", eager=True),
            [date(2023, 2, 15), date(2023, 5, 15)],
        ),
        (
            pl.date_range(date(2024, 1, 1), date(2024, 3, 25), "1w", eager=True),
            [date(2024, 4, 1), date(2024, 4, 8)],
        ),
        (
            np.busday_offset(MONTHS[1:] - 1, 0, "backward"),
            [date(2024, 7, 31), date(2024, 8, 30)],
        ),
        (np.busday_offset(MONTHS[:-1], 0, "forward"), [date(2024, 7, 1), date(2024, 8, 1)]),
        (MONTHS[:-1] + 29 - (MONTHS[:-1] == MONTHS[7]), [date(2024, 7, 30), date(2024, 8, 30)]),
        (np.append(MONTHS[:-1] - 1, MONTHS[-1]), [date(2024, 7, 30), date(2024, 8, 30)]),
        (np.busday_offset("2024-01-01", np.arange(19)), [date(2024, 1, 26), date(2024, 1, 29)]),
        (
            pl.datetime_range(datetime(2024, 1, 1, 9), datetime(2024, 1, 1, 22), "1h", eager=True),
            [datetime(2024, 1, 1, 23), datetime(2024, 1, 2)],
        ),
    ],
)
def test_later_rows_keep_the_tables_frequency(times, later):
    table = at_times(times, np.arange(len(times))[:, None] + 0.1 * noise(len(times), 1), "year")
    found = kinlearn.forecast(quick_fit(table.drop("id"), task=None, time="year", horizon=2))
    assert found.columns == ["year", *ENDS] and found["year"].to_list() == later
    np.testing.assert_allclose(found["prediction"], len(times) + np.arange(2), atol=1.2)


def test_series_that_are_late_short_ended_gappy_sparse_or_new():
    past, later = past_and_later(sales(price_effect=0).drop("price"))
    store, item, month = pl.col("store"), pl.col("item"), pl.col("month")
    past = past.remove((store == 0) & (month < date(2018, 11, 1)))  # it has two months
    past = past.remove((store == 1) & (item == "a") & (month > date(2017, 1, 1)))
    past = past.remove((store == 2) & (month.dt.month() % 5 == 0)).remove(
        (store == 3) & (item == "c")
    )
    sparse = pl.when(item == "a").then(0).otherwise(pl.col("sales") % 7 == 0)
    past = past.with_columns(sales=pl.when(store == 4).then(sparse).otherwise("sales"))
    model = kinlearn.fit(past, "sales", TASKS, horizon=HORIZON, shape="linear", compare=False).model
    with pytest.warns(UserWarning, match=r"1 series had no row in the last 12 period.*1:a"):
        found = kinlearn.forecast(model).join(later, [*TASKS, "month"])
    assert len(found) == 19 * HORIZON and found["lower"].min() == 0
    assert found.filter(store == 4, item == "a")["prediction"].max() < 0.05
    assert found.filter(store == 4, item != "a")["prediction"].mean() == pytest.approx(
        1 / 7, abs=0.08
    )
    short = found.filter(store == 0, item == "b")  # it has its siblings' season
    assert np.corrcoef(short["prediction"], short["mean"])[0, 1] > 0.8
    with pytest.warns(kinlearn.UnseenTaskWarning, match="siblings"):
        new = model.predict(rows := later.filter(store == 3, item == "c"))
    assert (
        np.corrcoef(new["prediction"], rows["mean"])[0, 1] > 0.8
        and coverage(new, rows["sales"]) == 1
    )


def test_rows_beyond_the_horizon_or_in_the_past_are_predicted_with_a_warning():
    model = quick_fit(table := at_times(np.arange(60), noise(60).cumsum(axis=0)), time="t")
    with pytest.warns(UserWarning, match="more than the 3 period"):
        far = kinlearn.forecast(model, 20).filter(id=0)
    assert_frame_equal(far[:3], kinlearn.forecast(model).filter(id=0))
    assert (far["upper"] - far["lower"])[-1] > 2 * (far["upper"] - far["lower"])[0]
    with pytest.warns(UserWarning, match=r"240 row.* no later than"):
        assert 0.8 < (model.predict(table)["prediction"] - table["y"]).std() < 1.2
    for time, problem in ((5000, "forecasts up to 60"), (61.5, "falls between")):
        with pytest.raises(ValueError, match=problem):
            model.predict([{"id": 0, "t": time}])


def test_future_is_matched_by_the_keys_that_it_has():
    result, later = priced()
    with pytest.raises(ValueError, match=r"also needs 'price'.*--future"):
        kinlearn.forecast(result)
    by_month = later.group_by("month").agg(pl.first("price"))
    expected = kinlearn.forecast(result, future=later.drop("price").join(by_month, "month"))
    assert_frame_equal(kinlearn.forecast(result, future=by_month), expected, check_row_order=False)
    with pytest.raises(
        ValueError, match="lacks 20 of the later rows, such as that of 0, a, 2019-06-01"
    ):
        kinlearn.forecast(result, future=by_month.sort("month")[:-1])
    with pytest.raises(ValueError, match="for the same series and period"):
        kinlearn.forecast(result, future=later.drop("item"))
    with pytest.warns(UserWarning, match="lacks 1 of the later rows"):
        assert len(kinlearn.forecast(result, 2, future=later.filter(store=1)[1:])) == 7


def test_starts_of_months_are_not_taken_for_the_ends_of_those_before():
    table = at_times(MONTHS - 1, noise(13)).with_columns(x=noise(13, 4, 1).ravel())
    past, later = past_and_later(table, 3, "t")
    model, t = quick_fit(past, time="t"), pl.col("t")
    for moved, problem in (
        (t.dt.month_start(), "starts of months"),
        (t.dt.offset_by("-15d"), "between"),
    ):
        rows = later.with_columns(moved)
        for use in (kinlearn.predict, kinlearn.update, lambda m, r: kinlearn.forecast(m, future=r)):
            with pytest.raises(ValueError, match=problem):
                use(model, rows)
    assert len(kinlearn.forecast(model, future=later.with_columns(t.dt.offset_by("-2d")))) == 12
    with pytest.raises(ValueError, match="add the column 't'"):
        kinlearn.forecast(model, future=later.rename({"t": "when"}))


@pytest.mark.filterwarnings("ignore:.*looks like dates")
def test_times_that_would_give_wrong_later_periods_are_refused_or_warned_of():
    numbered = at_times(np.r_[202330:202353, 202401:202410], noise(32), "week")
    with pytest.raises(ValueError, match=r"a year and a week.*2024-W09"):
        quick_fit(numbered, time="week")
    weekly = at_times(np.datetime64("2024-01-01") + 7 * np.arange(20), noise(20))
    with pytest.raises(ValueError, match="different days of the week"):
        quick_fit(weekly.with_columns(pl.col("t") + pl.duration(days=pl.col("id") % 2)), time="t")
    slip = at_times(np.arange(30), noise(30))
    slip[0, "t"] = 40
    with pytest.warns(UserWarning, match="leaps from 29 to 40, which has 1 row"):
        quick_fit(slip, time="t")


def test_a_few_series_that_report_early_move_the_others_only_as_far_as_they_can_tell():
    values = 100 + noise(41, 1, 1).cumsum(axis=0) + 6 * noise(41, 60)
    past, later = past_and_later(at_times(np.arange(41), values), 1, "t")
    model = quick_fit(past, time="t")
    before = kinlearn.forecast(model, 2).filter(t=41)["prediction"][-1]

    def moved(n_series):
        rows = later[:n_series].with_columns(y=before + 12)
        return kinlearn.forecast(kinlearn.update(model, rows), 1)["prediction"][-1] - before

    assert 0 < moved(1) < 1.5 and moved(30) > 3


def test_an_update_with_a_negative_value_names_no_family():
    result, later = priced()
    with pytest.raises(ValueError, match="a negative sales, and training had none"):
        kinlearn.update(result, later.with_columns(-pl.col("sales")))


def test_an_exposure_multiplies_and_effects_that_add_are_told_from_those_that_multiply():
    size, x = np.exp(noise(40, 6, 1)).ravel(), noise(40, 6, 2).ravel()
    table = at_times(np.arange(40), 100 + noise(40, 6) + 20 * np.arange(6))
    options = {"time": "t", "family": "auto"}
    model = quick_fit(table.with_columns(pl.col("y") * size, size=size), exposure="size", **options)
    found = kinlearn.forecast(model, future=pl.DataFrame({"size": [3.0]}))
    np.testing.assert_allclose(found["prediction"], 3 * (100 + 20 * found["id"]), rtol=0.02)
    model = quick_fit(table.with_columns(pl.col("y") + 8 * x, x=x), **options)
    assert kinlearn.show(model)["fixed_effects"][0]["estimate"] == pytest.approx(8, abs=0.2)


def test_update_takes_periods_into_the_states_in_any_number_of_pieces(tmp_path):
    result, later = priced()
    later = pl.concat(
        [later, later.filter(store=0).with_columns(store=9)], how="vertical_relaxed"
    ).drop("mean")
    kinlearn.save(result, tmp_path / "old.npz")
    whole = kinlearn.update(tmp_path / "old.npz", later)
    first, second = past_and_later(later, 2)
    in_two = kinlearn.update(kinlearn.update(result, first), second)
    future = pl.DataFrame({"price": [2.0]})
    found, expected = (kinlearn.forecast(each, future=future) for each in (in_two, whole))
    assert_frame_equal(found, expected)
    assert len(found) == 24 * HORIZON and found["month"].min() == date(2019, 7, 1)
    assert not whole.diff.changes and whole.to_dict()["advance"]["n_scored"] == 20 * HORIZON
    doubled = kinlearn.update(whole, later.with_columns(pl.col("sales") * 2))
    assert "replaced values" in " ".join(doubled.notes)
    assert (
        kinlearn.forecast(doubled, future=future)["prediction"].sum()
        > 1.2 * found["prediction"].sum()
    )
    for rows, problem in (
        (later, "no row that the model lacks"),
        (later.with_columns(pl.col("month").dt.offset_by("30y")), "leaps by"),
        (pl.concat([later, later]), "more than one row"),
    ):
        with pytest.raises(ValueError, match=problem):
            kinlearn.update(whole, rows)


def test_any_model_with_a_time_forecasts_and_an_update_moves_its_start(few_folds):
    past, later = past_and_later(sales(n_months=30).drop("price"))
    model = kinlearn.fit(past, "sales", TASKS, compare=False).model
    found = kinlearn.forecast(model, HORIZON)
    assert_frame_equal(found[[*TASKS, "month"]], later[[*TASKS, "month"]], check_row_order=False)
    assert_frame_equal(found[ENDS], model.predict(found)[ENDS])
    with pytest.raises(ValueError, match="pass --horizon N"):
        kinlearn.forecast(model)
    updated = kinlearn.update(model, later.drop("mean"), compare=False)
    assert kinlearn.forecast(updated, 1)["month"].unique().to_list() == [date(2017, 7, 1)]
    with pytest.raises(ValueError, match="no column of time"):
        kinlearn.forecast(kinlearn.fit(past.drop("month"), "sales", "store", compare=False), 1)


def test_a_table_in_batches_gives_the_same_forecasts(monkeypatch, tmp_path):
    monkeypatch.setattr(source, "MOST_ROWS", 50)
    table = at_times(np.arange(40), noise(40).cumsum(axis=0)).sample(
        fraction=0.9, shuffle=True, seed=0
    )
    table.write_csv(path := tmp_path / "rows.csv")
    found = (quick_fit(path, time="t", out_of_core=each) for each in (True, False))
    assert_frame_equal(*map(kinlearn.forecast, found), check_exact=False)
    pl.concat([table, table[:1]]).write_csv(path)
    with pytest.raises(ValueError, match="more than one row"):
        quick_fit(path, time="t", out_of_core=True)


@pytest.mark.parametrize(
    ("change", "options", "problem"),
    [
        (
            {},
            {"task": "store"},
            "more than one row for '0' in the period 2015-01-01.*add --task item",
        ),
        ({"month": np.random.default_rng(0).random(240)}, {"time": "month"}, "steady frequency"),
        ({"month": pl.lit("x")}, {}, "--horizon needs a time"),
        (
            {"year": pl.col("month").dt.year(), "month": pl.col("month").dt.month()},
            {"time": "year"},
            "in one column",
        ),
        ({}, {"horizon": 13}, "more than the 12 periods"),
        ({}, {"horizon": 0}, "--horizon must be"),
        ({}, {"weight": "price"}, "--weight cannot go with --horizon"),
        ({}, {"model": "lasso"}, "--model lasso cannot go with --horizon"),
        ({}, {"task": None, "formula": "sales ~ price"}, "give --horizon to kinlearn forecast"),
        ({}, {"task": [*TASKS, "month"], "time": "month"}, "cannot be a --task too"),
    ],
)
def test_what_is_no_panel_gets_a_plain_message(change, options, problem):
    with pytest.raises(ValueError, match=problem):
        kinlearn.fit(
            sales(n_months=12).with_columns(**change),
            "sales",
            **{"task": TASKS, "horizon": 2} | options,
        )


def test_a_backtest_scores_the_fits_that_would_have_been_made():
    table = at_times(np.arange(30), noise(30).cumsum(axis=0))
    options = {"time": "t", "horizon": 2, "family": "gaussian", "shape": "linear"}
    result, errors = kinlearn.backtest(table, "y", "id", **options), []
    for origin in map(int, result.origins):
        found = kinlearn.forecast(quick_fit(table.filter(pl.col("t") <= origin), **options)).join(
            table, ["id", "t"]
        )
        is_held = pl.col("y").is_between("lower", "upper")
        errors.append(
            found.select(
                step=pl.col("t") - origin, error=pl.col("y") - pl.col("prediction"), held=is_held
            )
        )
    expected = (
        pl.concat(errors)
        .group_by("step")
        .agg(rmse=pl.col("error").pow(2).mean().sqrt(), coverage=pl.mean("held"))
    )
    assert result.origins == ["23", "25", "27"] and list(kinlearn.plots(result)) == [
        "baselines",
        "steps",
    ]
    assert_frame_equal(result.steps[expected.columns], expected.sort("step"))


def test_commands(command):
    result, later = priced()
    kinlearn.save(result, "model.npz")
    later.write_csv("later.csv")
    forecast = ["forecast", "model.npz", "--future", "later.csv"]
    expected = kinlearn.forecast(result, future=later)
    assert command(*forecast).out == expected.write_csv()
    assert (
        len(json.loads(command(*forecast, "--totals", "item", "--json").out)["forecasts"])
        == 4 * HORIZON
    )
    assert command(*forecast, "-o", "out.csv").status == 0
    assert command(*forecast, "-o", "out.csv", "--report", "page.html").status == 0
    assert "level, trend and season" in Path("page.html").read_text(encoding="utf-8")
    assert command(*forecast, "-o", "later.csv").status == 1
    assert "each series" in command("show", "model.npz").out
    level, _, season = (row["estimate"] for row in kinlearn.show(result, "1:b")["states"])
    own = kinlearn.forecast(result, 1, future=pl.DataFrame({"price": [2.0]})).filter(
        store=1, item="b"
    )
    assert level + season == pytest.approx(own["prediction"][0], rel=0.08)
    assert (
        "The states took in 120 rows"
        in command("update", "model.npz", "later.csv", "-o", "new.npz").out
    )
    parts = kinlearn.explain(result, later)
    np.testing.assert_allclose(np.exp(parts["score"]), result.predict(later)["prediction"])
    assert np.corrcoef(parts["price"], later["price"])[0, 1] < -0.99
    assert command("evaluate", "model.npz", "later.csv").status == 0


def test_the_hour_that_comes_twice_is_no_repeated_row():
    ends = datetime(2024, 11, 2, 20), datetime(2024, 11, 3, 9)
    hours = pl.datetime_range(*ends, "1h", eager=True, time_zone="America/New_York")
    model = quick_fit(at_times(hours, noise(len(hours), 1)), horizon=1, time="t")
    assert kinlearn.forecast(model)["t"].to_list() == [datetime(2024, 11, 3, 10)]


@pytest.mark.parametrize(("family", "tasks"), [("gaussian", ["id"]), ("poisson", ["a", "b"])])
def test_a_default_fit_of_a_panel_gets_its_series_seasons_as_plain_coefficients(
    family, tasks, few_folds, tmp_path
):
    """The time is a bare number, and each series has its own size and its own season of 5 periods."""
    rng = np.random.default_rng(0)
    means = np.exp(5 + 0.3 * rng.normal(size=9) + 0.2 * np.tile(rng.normal(size=(5, 9)), (9, 1)))
    table = at_times(np.arange(45), rng.poisson(means)).with_columns(mean=means.ravel())
    table = table.with_columns(a=pl.col("id") // 3, b=pl.col("id") % 3)
    table = table[[*tasks, "t", "y", "mean"]]
    past, later = past_and_later(table, 5, "t")
    model = kinlearn.fit(past, "y", tasks, time="t", family=family, compare=False).model
    found = model.predict(later)["prediction"]
    assert (
        ":".join(tasks) in model.overview()["groupings"]
        and (found / later["mean"]).log().std() < 0.07
    )
    imported = kinlearn.import_model(kinlearn.export(model, "table"), past, "y")
    np.testing.assert_allclose(kinlearn.predict(imported, later)["prediction"], found)
    assert model.predict_one(later.row(3, named=True))["prediction"] == pytest.approx(found[3])
    assert "variance_components" in kinlearn.show(model)
    ends = model.predict(later)
    assert coverage(ends, later["y"]) > 0.8
    # The noise is Poisson's. Intervals that took the seasons for noise would be three times as wide.
    assert ((ends["upper"] - ends["lower"]) / later["mean"].sqrt()).median() < 5.5
    updated = kinlearn.update(model, later.drop("mean"), compare=False)
    np.testing.assert_allclose(updated.predict(later)["prediction"], found, rtol=0.1)
    kinlearn.save(updated.model, tmp_path / "model.npz")
    assert kinlearn.predict(tmp_path / "model.npz", later).equals(updated.predict(later))
    flat = past.with_columns(y=rng.poisson(100, len(past)))
    plain = kinlearn.fit(flat, "y", tasks, time="t", family=family, compare=False).model
    assert len(plain.groupings) == len(tasks) and not plain.encoding.bends.any()
