"""What `fit` settled stays settled, unless a new file proves otherwise. And wild cells are named."""

from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from cells import learned, read, values
from synthetic import related_tasks, shops

import kinlearn
from kinlearn._base.outliers import usual_range
from kinlearn.tables import profile, source
from kinlearn.tables.schema import Schema

ROLES = {"target": "sales", "task": "shop", "compare": False}
FRAME = shops(600).select("shop", "day", "visitors", sales=pl.col("sales") + pl.col("visitors"))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def european(frame, name):
    grouped = pl.col("visitors").map_elements(lambda v: f"{v:,}".replace(",", "."), pl.String)
    frame = frame.with_columns(grouped, pl.col("day").dt.strftime("%d/%m/%Y"))
    frame.write_csv(name, separator="\t", decimal_comma=True)
    return name


@pytest.mark.parametrize("out_of_core", [False, True])
def test_any_row_of_the_training_file_is_read_as_it_was(out_of_core):
    kinlearn.fit(european(FRAME, "a.tsv"), **ROLES, output="model.npz", out_of_core=out_of_core)
    row = FRAME.filter(pl.col("visitors") > 1000, pl.col("day").dt.day() == 2)[:1].drop("sales")
    found = kinlearn.predict("model.npz", european(row, "b.tsv"), out_of_core=out_of_core)
    assert found.equals(kinlearn.predict("model.npz", row))


def test_update_embed_and_a_resumed_stream_start_from_the_schema():
    few = FRAME.filter(pl.col("visitors") > 1000, pl.col("day").dt.day() <= 12)
    few = few.with_columns(pl.col("sales").round().cast(int), up=pl.col("visitors") % 2)
    whole = FRAME.with_columns(up=pl.col("visitors") % 2)
    old, new = european(whole, "a.tsv"), european(few, "b.tsv")
    assert kinlearn.update(kinlearn.fit(old, **ROLES), new, compare=False).kept
    kinlearn.embed(old, n_features=10, save_model="embed.npz")
    assert kinlearn.predict("embed.npz", new).equals(kinlearn.predict("embed.npz", few))
    kinlearn.stream(old, "up", output="stream.npz")
    with pytest.warns(UserWarning, match="begins unlike"):
        text, typed = (kinlearn.stream(data, resume="stream.npz").model for data in (new, few))
    np.testing.assert_array_equal(text.estimator.coef_, typed.estimator.coef_)


def test_a_new_file_that_proves_another_convention_is_read_by_its_own():
    schema = read(pl.DataFrame({"a": ["1,5"], "b": ["2,25"], "day": ["13/02/2024"]}))[0]

    def row(a, b, day="01/02/2024", **options):
        return read(pl.DataFrame({"a": [a], "b": [b], "day": [day]}), schema, **options)[1].row(0)

    assert row("1.200", "3") == (1200, 3, datetime(2024, 2, 1))
    assert row("1.200", "0.5", "02/13/2024") == (1.2, 0.5, datetime(2024, 2, 13))
    assert row("1.200", "3", decimal=".", date_order="mdy") == (1.2, 3, datetime(2024, 1, 2))


def test_a_column_that_was_always_written_another_way_proves_nothing():
    table = source.open_source(
        pl.DataFrame({"a": ["1,5"], "b": ["0.5"], "c": ["1.5"]}), [], source.Dialect()
    )
    schema = Schema.of(table.preview).reading({"a": "number", "b": "number"})
    schema = schema.read(table.preview)[0]
    new = pl.DataFrame({"a": ["1,200"], "b": ["0.5"], "c": ["2.5"]})
    assert read(new, schema)[1].row(0) == (1.2, 0.5)
    assert values(["1,200"], schema=learned(["0.5"])) == [1200]


def test_the_point_in_a_month_is_no_decimal_mark():
    frame = pl.DataFrame({"month": ["01.2024", "02.2024"], "sold": ["1.200", "900"]})
    with pytest.raises(ValueError, match="--decimal"):
        read(frame)


def test_an_error_cell_still_finds_the_level_that_an_older_model_made_of_it(tmp_path):
    old = Path(__file__).parents[1] / "fixtures/format1/multitask/table_number.npz"
    rows, arrays = shops().filter(aisle="Fruit"), dict(np.load(old))
    expected = kinlearn.predict(old, rows)
    header = arrays["kinlearn"].tobytes().replace(b'"fruit"', b'"#div/0!"')
    assert b"#div/0!" in header
    np.savez(model := tmp_path / "m.npz", **arrays | {"kinlearn": np.frombuffer(header, np.uint8)})
    assert kinlearn.predict(model, rows.with_columns(aisle=pl.lit("#DIV/0!"))).equals(expected)


def test_a_stream_says_what_to_do_when_its_first_rows_only_looked_like_dates():
    codes = [202401 + k % 12 for k in range(2000)] + [202413]
    with pytest.raises(ValueError, match=r"row 2001: .*--categorical"):
        kinlearn.stream(pl.DataFrame({"lot": codes, "up": np.arange(2001) % 5 > 2}), "up")


def test_currencies_may_not_change_between_batches(monkeypatch):
    monkeypatch.setattr(source, "MOST_ROWS", 100)
    monkeypatch.setattr(source, "_PREVIEW_BATCHES", 1)
    sign = pl.when(pl.int_range(600) < 500).then(pl.lit("$")).otherwise(pl.lit("£"))
    with pytest.raises(ValueError, match=r"row 501: .* one currency"):
        kinlearn.fit(
            FRAME.with_columns(sales=pl.format("{}{}", sign, "sales")), **ROLES, out_of_core=True
        )


@pytest.mark.parametrize("out_of_core", [False, True])
@pytest.mark.parametrize(
    ("name", "wild", "shown"),
    [
        ("visitors", 999999, "999999"),
        ("sales", -1e7, r"-1e\+07"),
        ("day", "9999-12-31", "9999-12-31"),
    ],
)
def test_a_wild_cell_is_named(name, wild, shown, out_of_core, monkeypatch):
    monkeypatch.setattr(source, "MOST_ROWS", 200)
    monkeypatch.setattr(profile, "SAMPLE_ROWS", 50)
    frame = FRAME.with_columns(pl.col("day").cast(pl.String))
    frame[407, name] = wild
    frame.write_csv("a.csv")
    with pytest.warns(
        UserWarning, match=f"a.csv, row 409: column '{name}' has {shown}, which lies far"
    ):
        kinlearn.fit("a.csv", **ROLES, keep_wild=True, out_of_core=out_of_core)


def test_a_stream_names_a_wild_cell_that_would_set_its_scale():
    frame = FRAME.select("visitors", up=pl.col("visitors") > 1000)
    frame[7, "visitors"] = 999999
    with pytest.warns(UserWarning, match="row 8: column 'visitors' has 999999"):
        kinlearn.stream(frame, "up")


def test_long_tails_and_rare_claims_are_not_wild():
    rng = np.random.default_rng(0)
    claims = rng.lognormal(7, 1, 3000) * (rng.random(3000) < 0.005)
    tails = [rng.lognormal(0, 1.5, 3000) for _ in range(20)]
    assert not any(map(usual_range, [claims, *tails, rng.standard_t(3, 3000)]))
    assert usual_range(np.append(np.arange(500.0), [9e4, 8e4, -9e4])) == (0, 499)


@pytest.mark.parametrize("wild", [99999, 1e9])
def test_calibration_withstands_a_wild_cell(wild):
    X, y = related_tasks(n=2000, d=6, noise=0.2)
    frame = pl.DataFrame(X[:, 1:]).with_columns(task=X[:, 0].astype(int), y=y > np.median(y))
    training = frame[:1000]
    training[7, "column_1"] = wild
    with pytest.warns(UserWarning, match="row 8: column 'column_1'"):
        model = kinlearn.fit(training, "y", "task", model="ridge", keep_wild=True, compare=False)
    found = kinlearn.predict(model, frame[1000:])
    assert (found["prediction"] == frame["y"][1000:]).mean() > 0.8
    assert found["probability_true"].std() > 0.3


def test_a_file_that_is_too_wide_is_refused_from_its_header():
    """Its rows are damaged, and would be another error."""
    Path("a.csv").write_text(",".join(["y", *map("x{}".format, range(6000))]) + "\n1,2\n")
    for call in (
        lambda: kinlearn.fit("a.csv", "y"),
        lambda: kinlearn.embed("a.csv", out_of_core=True),
    ):
        with pytest.raises(ValueError, match="6,001 columns; the limit is 5,000"):
            call()
