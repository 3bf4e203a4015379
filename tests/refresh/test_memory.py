"""A refresh finds nothing where nothing has changed, and its evidence adds up over the batches."""

import subprocess
import sys
from datetime import date

import numpy as np
import polars as pl
import pytest
from refresh_rows import book, listed, predicted, rate_table, sales, true_sales_model, update

import kinlearn


@pytest.mark.parametrize("shock", [0.0, 5.0])
def test_the_true_model_is_left_alone(shock):
    results = [update(true_sales_model(), sales(seed, 30, shock=shock)) for seed in range(12)]
    assert sum(not each.kept for each in results) <= 1
    found = [each.experience for each in results]
    assert sum(each.lower < each.expected < each.upper for each in found) >= 10
    error = np.sqrt(25 / 360 + shock**2 / 30)
    assert np.mean([each.upper - each.lower for each in found]) == pytest.approx(4.1 * error, 0.25)


def test_a_lasting_shift_is_told_from_shocks():
    result = update(true_sales_model(), sales(1, 30, shift=7.0))
    assert listed(result) == [(None, "Intercept")]
    (change,) = result.review.to_dicts()
    assert change["lower"] < 107 < change["upper"] and 3 < change["upper"] - change["lower"] < 5


def test_a_base_rate_that_is_five_errors_off_is_corrected():
    for seed in range(6):
        rows = book(seed, base=1 + 5 / np.sqrt(book(seed)["mean"].sum()))
        found = update(rate_table(), rows).experience
        assert found.actual == rows["claims"].sum()
        assert found.expected == pytest.approx(predicted(rate_table(), rows).sum())
        assert abs(found.actual - found.expected_after) < 2.5 * found.actual**0.5


def test_a_small_drift_is_found_as_batches_add_up(tmp_path):
    """Each batch alone shows too little. The model goes through a file each time."""
    batches = [book(seed, van=1.1) for seed in range(20, 30)]
    weak = [rows for rows in batches if update(rate_table(), rows).kept]
    model, paths = rate_table(), iter(tmp_path / f"{k}.npz" for k in range(10))
    for rows in weak:
        if not (result := update(model, rows, output=(model := next(paths)))).kept:
            break
    assert len(weak) >= 6 and listed(result) == [(None, "car[van]")]
    assert result.review["lower_ratio"].item() < 1.2 * 1.1 < result.review["upper_ratio"].item()


def test_what_is_pending_is_what_a_refit_would_give():
    """With no change allowed, the evidence of three batches leads to least squares on all the rows."""

    def rows(seed):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(400, 3)) @ [[1, 0.6, 0], [0, 1, 0.5], [0, 0, 1]] + 3
        return pl.DataFrame(X, list("abc")).with_columns(y=X @ [1, -1, 0.5] + rng.normal(size=400))

    model = first = kinlearn.fit(rows(0), formula="y ~ a + b + c", compare=False).model
    for seed in (1, 2, 3):
        result = update(model, rows(seed), max_changes=0)
        model = result.model
    whole, later = (
        pl.concat(map(rows, range(4))).with_columns(one=1.0),
        rows(3).with_columns(one=1.0),
    )
    refit = later.drop("y").to_numpy() @ np.linalg.lstsq(whole.drop("y"), whole["y"])[0]
    done = result._sources[1]
    pending = done.candidates.scores(done.learned.belief.pending)[:, 0]
    gap = refit - predicted(first, later)
    assert np.linalg.norm(pending - gap) < 0.2 * np.linalg.norm(gap)


def test_one_period_far_outside_the_earlier_ones_is_a_change():
    levels = np.random.default_rng(0).uniform(200, 2000, 20)

    def months(first, count, factor):
        month, city = np.divmod(np.arange(20 * first, 20 * (first + count)), 20)
        rng = np.random.default_rng(first)
        shocks = np.exp(rng.normal(0, 0.03, first + count))[month]
        dates = [date(2020 + int(k) // 12, 1 + int(k) % 12, 1) for k in month]
        counts = rng.poisson(factor * shocks * levels[city])
        return pl.DataFrame({"date": dates, "city": city, "sales": counts})

    model = kinlearn.fit(months(0, 20, 1), "sales", "city", family="poisson", compare=False)
    for split in ("auto", "random"):
        result = update(model, rows := months(20, 1, 0.7), split=split)
        assert listed(result) == [("(shared)", "Intercept")]
        assert predicted(result, rows).sum() == pytest.approx(rows["sales"].sum(), 0.02)
    usual = update(model, months(20, 1, 1))  # its shock is over seven times the counts' own noise
    assert usual.kept and usual.experience.actual < 0.955 * usual.experience.expected


def test_the_verdict_says_when_the_rows_cannot_decide():
    few, many = (update(rate_table(), book(2, n)) for n in (60, 4000))
    assert (few.decision, many.decision) == ("undecided", "kept")
    assert "cannot decide" in repr(few) and "Nothing needs to change" in repr(many)
    held = update(rate_table(), book(2, base=1.5), max_changes=0)
    assert held.decision == "held back" and "a ratio of 1.5" in repr(held)
    assert all("expected" in repr(each) for each in (few, many))


def test_a_model_is_said_to_fit_only_if_the_whole_interval_is_near():
    results = [update(rate_table(), book(seed, 1200, base=1.04)) for seed in range(8)]
    for result in results:
        found = result.experience
        is_near = max(found.upper - found.expected, found.expected - found.lower)
        assert result.decision != "kept" or is_near <= 0.1 * found.expected
    assert {"kept", "undecided"} <= {result.decision for result in results}


def test_a_column_that_hardly_varies_in_a_group_gets_no_steep_slope_there():
    def rows(seed, bend=0.0, moved=0.0):
        rng, town = np.random.default_rng(seed), np.arange(840) % 21
        wobble, is_middle = rng.normal(0, 0.05, 840), town == 10
        size = (town - 10) / 5 + wobble + moved * is_middle
        y = size + bend * wobble * is_middle + rng.normal(0, 0.1, 840)
        return pl.DataFrame({"town": town, "size": size, "y": y})

    old = kinlearn.fit(rows(0), "y", "town", compare=False)
    new, later = update(old, rows(1, bend=4.0)), rows(2, moved=1.0).filter(town=10)
    assert np.abs(predicted(new, later) - later["y"].to_numpy()).mean() < 0.5


def test_a_repeated_batch_is_not_counted_twice():
    first = update(rate_table(), rows := book(3, sport=1.05))
    again = update(first, rows.sample(fraction=1.0, shuffle=True, seed=0))
    assert again.decision == "repeated" and again.model is first.model
    assert "not counted again" in again.notes[0] and again.experience.actual == rows["claims"].sum()
    assert update(first, book(4)).decision != "repeated"


def test_repeated_periods_are_left_out():
    may, june = sales(1, 30), sales(1, 60)
    first = update(true_sales_model(), may)
    alone, together = (update(first, rows) for rows in (june, pl.concat([may, june])))
    assert "360 rows are no later" in together.notes[0]
    assert vars(together.experience) == pytest.approx(vars(alone.experience))
    assert together.model.n_rows == alone.model.n_rows
    pairs = zip(*(each.model.memory.evidence.tables for each in (alone, together)), strict=True)
    for one, other in pairs:
        np.testing.assert_allclose(one, other, atol=1e-9)
    assert update(first, sales(2, 30)).decision == "repeated"
    assert update(first, sales(2, 30), time="none").decision != "repeated"


def test_the_file_does_not_grow(tmp_path, monkeypatch):
    monkeypatch.setattr("kinlearn.tracking.memory._MOST_CHECKSUMS", 2)
    model, sizes = rate_table(), []
    for seed in range(5):
        model = update(model, book(seed, 300 * (1 + seed))).model
        kinlearn.save(model, path := tmp_path / f"{seed}.npz", compress=False)
        sizes.append(path.stat().st_size)
    assert len(model.memory.checksums) == 2 and np.ptp(sizes[1:]) < 100


def test_the_memory_gives_no_row_away():
    """One row is alone in its shop, and one in its category. Neither's number can be read back."""

    def rows(seed, secret=None):
        rng = np.random.default_rng(seed)
        shop, kind, x = (
            rng.integers(6, size=600),
            rng.choice(list("abc"), 600),
            rng.normal(size=600),
        )
        if secret is not None:
            shop[shop == 5], kind[kind == "c"] = 0, "a"
            shop[0], kind[1], x[:2] = 5, "c", secret
        y = x * (1 + shop / 3) + rng.normal(size=600)
        return pl.DataFrame({"shop": shop, "kind": kind, "x": x, "y": y})

    old = kinlearn.fit(rows(0), "y", "shop", compare=False).model
    one, other = (update(old, rows(1, secret)).model.memory.evidence for secret in (0.5, -0.5))
    x, rare = old.terms.names.index("x"), old.terms.names.index("kind[c]")
    np.testing.assert_allclose(one.precision[0, x, rare], other.precision[0, x, rare], atol=0.02)
    for evidence in (one, other):
        pending, _, _, *runs = evidence.tables[1][:, 5, 0, :-1]
        assert not pending.any() and not np.any(runs)
    assert update(old, rows(2)[:3]).model.memory.evidence is None


def test_one_wild_row_changes_nothing():
    rows = sales(3, 30, shock=0.0)
    rows[7, "sales"] += 60
    assert update(true_sales_model(), rows).kept


def test_a_drift_in_every_group_is_followed():
    def rows(seed, walk):
        rng, shop = np.random.default_rng(seed), np.arange(8000) % 400
        x = rng.normal(size=8000)
        return pl.DataFrame(
            {"shop": shop, "x": x, "y": walk[shop] + x + 0.5 * rng.normal(size=8000)}
        )

    start, step = np.random.default_rng(0).normal(size=(2, 400))
    old = kinlearn.fit(rows(1, start), "y", "shop", compare=False)
    result, later = update(old, rows(2, start + step)), rows(3, start + step)
    assert (predicted(result, later) - later["y"].to_numpy()).std() < 0.53
    assert len(result.diff.intercepts) > 300 and len(result.diff.changes) < 20


def test_rows_in_the_order_of_their_tasks_give_the_same_refresh(monkeypatch):
    old = kinlearn.fit(sales(0, 0), "sales", "store", compare=False)
    rows = sales(1, 30, shift=8).with_columns(pl.col("sales") + 9 * (pl.col("store") == 3))
    monkeypatch.setattr("kinlearn.refresh.evidence.RESAMPLES", 3)
    plain = update(old, rows).review
    monkeypatch.setattr("kinlearn.refresh.refresher._MANY_TASKS", 1)
    ordered = update(old, rows).review
    assert len(plain) > 1 and ordered["term"].equals(plain["term"])
    figures = ["new", "lower", "upper", "rows", "chosen"]
    np.testing.assert_allclose(ordered[figures], plain[figures], rtol=1e-6)


def test_it_needs_neither_scikit_learn_nor_numba(tmp_path):
    kinlearn.save(rate_table(), tmp_path / "old.npz")
    book(1, 500, sport=3.0).write_csv(tmp_path / "new.csv")
    script = (
        "import sys, kinlearn;"
        "assert not kinlearn.update('old.npz', 'new.csv', compare=False, output='new.npz').kept;"
        "assert not {'sklearn', 'numba'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
