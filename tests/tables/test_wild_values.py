"""Wild values, codes for a gap, and row numbers: what is found, and what is done about it."""

import numpy as np
import polars as pl
import pytest

import kinlearn
from kinlearn._base.outliers import Extremes, usual_range
from kinlearn.tables import source

pytestmark = pytest.mark.usefixtures("few_folds")
N = 400


def houses(seed=0, **cells):
    """Each keyword gives a column's first cells."""
    rng = np.random.default_rng(seed)
    area, g = rng.normal(2000, 300, N).round(), rng.integers(5, size=N)
    frame = pl.DataFrame({"g": g, "area": area, "y": area / 100 + g + rng.normal(size=N)})
    for name, values in cells.items():
        column = frame[name].cast(pl.String) if isinstance(values[0], str) else frame[name]
        frame = frame.with_columns(column.scatter(range(len(values)), values))
    return frame


def fit(rows, **options):
    return kinlearn.fit(rows, "y", "g", compare=False, **options).model


def predictions(model, rows):
    return model.predict(rows)["prediction"].to_numpy()


def assert_same(model, other):
    rows = houses(1)
    np.testing.assert_allclose(predictions(model, rows), predictions(other, rows), rtol=1e-6)


def test_flags_counts_and_skewed_amounts_are_not_wild():
    rng = np.random.default_rng(0)
    for n in (50, 3000):
        rare = np.arange(n) < 2
        columns = [
            rare * 1.0,
            rare * 9999.0,
            rng.poisson(0.05, n),
            rng.negative_binomial(0.3, 0.05, n),
            rng.lognormal(7, 2, n) * (rng.random(n) < 0.1),
            rng.pareto(1.0, n),
            rng.choice([9.99, 19.99, 99.99], n),
            np.minimum(rng.lognormal(9, 2, n), 99999),
        ]
        assert [usual_range(column.astype(float)) for column in columns] == [None] * len(columns)


def test_codes_are_wild_in_any_share_of_the_rows():
    rng = np.random.default_rng(0)
    for usual, code in [(rng.integers(1, 6, 1000), 99), (rng.normal(10, 8, 1000), -999)]:
        for n_coded in (1, 20, 300):
            found = Extremes.of(np.append(usual, [code] * n_coded).astype(float))
            assert found.usual_range() == (usual.min(), usual.max())
            assert found.wild_nines() == [code]


def test_a_slip_in_a_year_is_wild_as_a_time():
    years = Extremes.of(np.append(np.repeat(np.arange(2010.0, 2025), 9), 2204))
    assert years.usual_times() == (2010, 2024)


@pytest.mark.filterwarnings("ignore:.*were left out")
@pytest.mark.parametrize("family", [None, "gamma"])
@pytest.mark.parametrize("name", ["area", "y"])
def test_a_wild_run_of_nines_is_a_gap(name, family):
    model = fit(houses(**{name: [999999.0] * 8}), family=family)
    assert any(f"In {name}, 999999 in 8 rows" in note for note in model.notes)
    assert_same(model, fit(houses(**{name: [None] * 8}), family=family))


def test_another_wild_feature_is_held_to_the_range_of_the_rest():
    largest = houses()["area"][1:].max()
    model = fit(houses(area=[123456.0]))
    assert any("row 1. The column is held to their range" in note for note in model.notes)
    plain, inside = fit(houses(area=[largest])), houses()[1:]
    np.testing.assert_allclose(predictions(model, inside), predictions(plain, inside))
    with pytest.warns(UserWarning, match="far outside its range"):
        assert (
            predictions(model, houses(area=[5e5]))[0]
            == predictions(model, houses(area=[largest]))[0]
        )


def test_another_wild_target_stops_only_an_automatic_gaussian_fit():
    rows = houses(y=[20.0, 123456.0]).with_columns(years=1.0)
    ways = "row 2: column 'y' has 123456.*--missing y=123456.*--keep-wild.*--family gamma"
    for options in ({}, {"family": "gaussian"}, {"model": "lasso"}, {"shape": "smooth"}):
        with pytest.raises(ValueError, match=ways):
            fit(rows, **options)
    for options in (
        {"keep_wild": True},
        {"family": "gamma"},
        {"family": "auto"},
        {"exposure": "years"},
    ):
        with pytest.warns(UserWarning, match="row 2: column 'y' has 123456"):
            assert fit(rows, **options).task_rows.sum() == N
    with pytest.warns(UserWarning, match="1 row.* with no 'y'"):
        assert fit(rows, missing="y=123456").task_rows.sum() == N - 1
    with pytest.raises(ValueError, match="row 2: column 'y' has 123456"):
        kinlearn.update(fit(houses()), rows)


def test_a_formula_uses_wild_values_as_they_are():
    rows = houses(area=[999999.0])
    with pytest.warns(UserWarning, match="row 1: column 'area' has 999999"):
        model = kinlearn.fit(rows, formula="y ~ area", compare=False).model
    slope = model.coefficients.filter(term="area")["estimate"].item()
    assert slope == pytest.approx(np.polyfit(rows["area"], rows["y"], 1)[0], rel=1e-4)


@pytest.mark.parametrize(
    ("cell", "missing"),
    [(-1.0, -1), (-1.0, {"AREA": -1}), ("Unknown", "area=unknown"), ("-1.00", "-1")],
)
def test_a_code_is_a_gap_in_fit_and_in_the_saved_model(cell, missing, tmp_path):
    coded, empty = houses(area=[cell] * 30), houses(area=[None] * 30)
    fit(coded, missing=missing, output=tmp_path / "model.npz")
    model, expected = kinlearn.load(tmp_path / "model.npz"), fit(empty)
    np.testing.assert_allclose(predictions(model, coded), predictions(expected, empty))
    assert kinlearn.explain(model, coded).equals(kinlearn.explain(model, empty))
    assert model.predict_one(coded.row(0, named=True)) == model.predict_one(
        empty.row(0, named=True)
    )
    later = (each.with_columns(pl.col("y") + 3) for each in (coded, empty))
    assert_same(*(kinlearn.update(model, each, compare=False).model for each in later))


@pytest.mark.filterwarnings("ignore:'area' is missing")
@pytest.mark.parametrize("shift", [0, 3])
def test_an_update_saves_its_codes_even_if_no_coefficient_changes(shift):
    rows = houses(area=[-1.0, 999999.0]).with_columns(pl.col("y") + shift)
    result = kinlearn.update(fit(houses()), rows, missing="area=-1", compare=False)
    assert any("In area, 999999" in note for note in result.notes)
    found = [predictions(result.model, each) for each in (rows, houses(area=[None] * 2))]
    np.testing.assert_array_equal(*found)


@pytest.mark.filterwarnings("ignore:.*were left out")
def test_a_table_of_coefficients_carries_the_codes_of_its_target_too():
    rows = houses(area=[-1.0] * 30, y=["unknown"])
    model = fit(rows, missing=["unknown", "area=-1"])
    table = kinlearn.export(model, "table")
    for data, target in [(rows, "y"), (houses().rename({"y": "price"}), "price")]:
        back = kinlearn.import_model(table, data, target)
        np.testing.assert_allclose(predictions(back, rows), predictions(model, rows))


def test_a_backtest_reads_codes():
    steps = [
        kinlearn.backtest(houses(area=[cell] * 30), "y", "g", batch_size=100, missing=-1).steps
        for cell in (-1.0, None)
    ]
    assert steps[0].equals(steps[1])


def test_a_code_does_not_hide_the_time():
    weeks = pl.Series(np.arange(N) // 20).cast(pl.String).scatter([5], "unknown")
    assert fit(houses().with_columns(week=weeks), missing="unknown").time == "week"


def test_a_code_needs_a_column_that_exists():
    with pytest.raises(ValueError, match="no column 'aera'"):
        fit(houses(), missing="aera=-1")


@pytest.mark.filterwarnings("ignore:.*were left out")
def test_batches_agree_with_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "MOST_ROWS", 100)
    rows = houses(area=[999999.0, 123456.0, -1.0], y=[20.0] * 5 + [9999.0])
    rows.reverse().with_row_index("id").write_csv(path := tmp_path / "houses.csv")
    whole, batched = (fit(path, missing=-1, out_of_core=flag) for flag in (False, True))
    assert_same(whole, batched)
    assert set(whole.notes) <= set(batched.notes)
    assert sum(word in note for note in whole.notes for word in ("lay far", "row number")) == 4


@pytest.mark.parametrize(
    ("name", "values", "is_used"),
    [
        ("id", np.arange(N), False),
        ("Unnamed_thing", np.arange(N)[::-1] + 1, False),
        ("n", np.random.default_rng(0).permutation(N), False),
        ("CustomerID", np.arange(N) ** 2 + 10_000, False),
        ("week", np.arange(N), True),
        ("period_id", np.arange(N), True),
        ("dose", np.arange(N), True),
        ("counter", np.arange(N) // 5, True),
    ],
)
def test_row_numbers_and_ids_are_left_out(name, values, is_used):
    model = fit(houses().with_columns(pl.Series(name, values)), split="random")
    assert (name in model.columns) == is_used
    assert any(f"--keep {name}" in note for note in model.notes) != is_used


@pytest.mark.parametrize("options", [{"keep": "N"}, {"time": "n"}, {"split": "time:n"}])
def test_a_row_number_that_is_named_is_used(options):
    rising = houses().with_row_index("n").with_columns(pl.col("y") + pl.col("n") / 20)
    assert "n" in fit(rising, **options).columns


def test_a_doubtful_row_number_or_one_in_a_formula_is_used_with_a_warning():
    rows = houses().with_row_index("n")
    with pytest.warns(UserWarning, match="'n' looks like a row number.*--drop n"):
        assert "n" in fit(rows[:50]).columns
    with pytest.warns(UserWarning, match="'n' looks like a row number.*out of the formula"):
        assert "n" in kinlearn.fit(rows, formula="y ~ n", compare=False).model.columns


def test_na_is_a_gap_only_among_whole_numbers():
    rows = houses(g=["NA"] * 30)
    model = fit(rows)
    assert model.tasks == ["(missing)", *"01234"] and model.task_rows[0] == 30
    assert "NA" in fit(rows.with_columns(pl.col("g").replace("0", "ZA"))).tasks


def test_import_takes_codes_for_a_gap():
    x = np.arange(30.0) % 7
    y = ["unknown", *map(str, (1 + 2 * x + np.sin(np.arange(30)))[1:])]
    table, coefficients = pl.DataFrame({"x": x, "y": y}), {"Intercept": 1.0, "x": 2.0}
    with pytest.raises(ValueError, match="--missing"):
        kinlearn.import_model(coefficients, table, "y")
    with pytest.warns(UserWarning, match="with no 'y' was left out"):
        model = kinlearn.import_model(coefficients, table, "y", missing={"y": "unknown"})
    assert model.task_rows.sum() == 29 and model.schema.codes["y"] == ("unknown",)


def with_first_values(first, low, high):
    rng = np.random.default_rng(0)
    v = rng.integers(low, high, 200)
    y = v / high + rng.normal(0, 0.1, 200)
    return pl.DataFrame({"v": [*first, *v[len(first) :].tolist()], "y": y})


@pytest.mark.parametrize(
    ("codes", "low", "high"),
    [([-99], 18, 90), ([-9999], 15_000, 90_000), ([-9], 1, 6), ([-9], 0, 2), ([-99, -9], 0, 50)],
)
def test_a_run_of_nines_that_alone_is_negative_is_a_gap(codes, low, high):
    table = with_first_values(codes * 5, low, high)
    model = kinlearn.fit(table, "y", compare=False).model
    assert model.schema.codes["v"] == tuple(map(str, codes))
    assert model.ranges["v"][0] >= low
    with pytest.warns(UserWarning, match=f"'v' has {codes[0]}"):
        assert not kinlearn.fit(table, "y", keep_wild=True, compare=False).model.schema.codes


def test_minus_nine_is_a_value_in_a_column_that_can_be_negative():
    assert not kinlearn.fit(
        with_first_values([-9, -4], 0, 30), "y", compare=False
    ).model.schema.codes
    old = kinlearn.fit(with_first_values([-4], 0, 30), "y", compare=False)
    new = kinlearn.update(old, with_first_values([-9], 0, 30), compare=False)
    assert not new.model.schema.codes
