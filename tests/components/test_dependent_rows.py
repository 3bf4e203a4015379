"""`relate` on rows that are copies, or belong together in tasks or in time."""

from itertools import product

import dask.array as da
import numpy as np
import polars as pl
import pytest
from scipy import sparse
from scipy.signal import lfilter

import kinlearn
from kinlearn.components.dependent_rows import RowOrder, random_sign_tail
from kinlearn.kernels.copies import has_copies
from kinlearn.tables import source

ROWS = 400
STEP = np.arange(ROWS)
GROUP, WEEK = np.divmod(STEP, 10)
DATES = {"date": np.datetime64("2020-01-01") + STEP}
SMALL = {"components": 1, "n_features": 30}


def noise(random):
    return random.normal(size=ROWS)


def walk(random):
    return noise(random).cumsum()


def trend(random):
    return noise(random) + STEP / 50


def grouped(random):
    return 2 * noise(random)[GROUP] + noise(random)


def panel(random):
    return noise(random).reshape(-1, 10).cumsum(axis=1).ravel() + walk(random)[WEEK]


def table(make, others, related=False, seed=0, shuffled=False):
    random = np.random.default_rng(seed)
    x1, x2, y1, y2 = (make(random) for _ in range(4))
    columns = {"x1": x1, "x2": x2, "y1": x1 + y1 / 2 if related else y1, "y2": y2}
    return pl.DataFrame(others | columns).sample(fraction=1, shuffle=shuffled, seed=seed)


def found(result):
    return {(pair["x"], pair["y"]) for pair in result.pairs if pair["q_value"] <= 0.01}


def test_the_law_of_random_signs_is_near_that_of_all_the_patterns():
    sums = np.random.default_rng(0).normal(size=(40, 12, 3)) + 0.3
    signs = np.array(list(product([-1, 1], repeat=12)))
    lengths = ((signs @ sums) ** 2).sum(axis=2)
    exact = (lengths >= lengths[:, -1:]).mean(axis=1)
    small = exact < 0.2
    ratios = random_sign_tail(sums)[small] / exact[small]
    assert small.sum() > 10 and ratios.min() > 0.8 and np.median(ratios) < 1.5


@pytest.mark.parametrize(
    ("make", "times", "tasks"),
    [(walk, STEP, None), (trend, None, None), (grouped, None, GROUP), (panel, WEEK, GROUP)],
)
def test_unrelated_columns_are_found_at_the_stated_rate(make, times, tasks):
    random, order = np.random.default_rng(0), RowOrder(STEP, times, tasks)
    columns = [make(random) for _ in range(24)]
    assert all(map(order.is_dependent, columns))
    p_values = order.pair_p_values([*columns, columns[0] + make(random) / 2])
    assert 0.005 < (p_values[np.triu_indices(24, 1)] <= 0.05).mean() < 0.08
    assert p_values[0, 24] < 0.001
    one_sided = [order.agreement(make(random), make(random), tasks is not None) for _ in range(100)]
    assert 0.35 < np.median([p_value for _, p_value in one_sided]) < 0.65


@pytest.mark.parametrize(
    ("make", "others", "task", "split"),
    [
        (walk, DATES, (), "later"),
        (walk, {}, (), "later"),
        (grouped, {"g": GROUP}, "g", "tasks"),
        (panel, {"g": GROUP, "week": WEEK}, "g", "tasks"),
    ],
)
def test_only_the_real_relation_is_found(make, others, task, split):
    null, real = (table(make, others, each, shuffled=bool(others)) for each in (False, True))
    assert found(kinlearn.relate(real, task=task)) == {("x1", "y1")}
    null, real = (kinlearn.relate(t, "x*", "y*", task=task, **SMALL) for t in (null, real))
    assert null.split == real.split == split
    assert null.components[0]["p_value"] > 0.01 and real.components[0]["p_value"] < 0.01


def test_linear_components_take_over_only_where_they_hold_up_better(tmp_path):
    data = table(walk, DATES, True, seed=4)
    result = kinlearn.relate(data, "x*", "y*", save_model=tmp_path / "m.npz", **SMALL)
    assert result.model.estimator.features == "linear" and "are linear" in result.notes[-1]
    later = kinlearn.predict(tmp_path / "m.npz", data.tail(result.n_held_out))
    assert later.corr()[0, 1] == pytest.approx(result.components[0]["correlation"], abs=1e-5)
    curved = table(lambda r: lfilter([0.6], [1, -0.8], noise(r)), DATES)
    curved = curved.with_columns(y1=pl.col("x1") ** 2 + pl.col("y1") / 3)
    result = kinlearn.relate(curved, "x*", "y*", **SMALL)
    assert result.split == "later" and result.components[0]["p_value"] < 0.01
    assert result.model.estimator.features == "nystroem"


def test_independent_rows_keep_the_test_by_shuffling():
    data = table(noise, {"date": DATES["date"][WEEK], "g": GROUP}, related=True)
    careful, plain = kinlearn.relate(data, task="g"), kinlearn.relate(data.drop("date", "g"))
    assert careful.pairs == plain.pairs and not any(p["dependent_rows"] for p in plain.pairs)
    assert kinlearn.relate(data, "x*", "y*", task="g", **SMALL).split == "rows"


def test_time_none_says_that_the_order_means_nothing():
    assert kinlearn.relate(table(walk, DATES), "x*", "y*", time="none", **SMALL).split == "rows"


def test_a_cycle_that_recurs_is_a_finding():
    data = table(walk, {"hour": STEP % 12}).with_columns(
        y=pl.col("y1") + 3 * (pl.col("hour") / 2).sin()
    )
    assert ("hour", "y") in found(kinlearn.relate(data.select("hour", "y", "x1")))


def test_a_relation_between_tasks_is_found_when_each_row_has_its_own_time():
    random = np.random.default_rng(0)
    age = noise(random)[GROUP]
    columns = {"g": GROUP, "t": random.random(ROWS), "a": age, "b": age + grouped(random) / 5}
    assert found(kinlearn.relate(pl.DataFrame(columns), task="g", time="t")) == {("a", "b")}


@pytest.mark.parametrize("options", [{}, {"out_of_core": True}])
def test_rows_sorted_by_a_label_that_is_not_used_are_no_series(options):
    data = table(lambda r: noise(r) + 3 * r.normal(size=4)[STEP // 100], {})
    data = data.with_columns(label=pl.Series(["c", "a", "d", "b"]).gather(STEP // 100))
    result = kinlearn.relate(data, "x*", "y*", **SMALL, **options)
    assert result.split == "rows" and result.components[0]["correlation"] > 0.7
    assert "label" not in result.model.columns
    pairs = kinlearn.relate(data, drop="label", **options).pairs
    assert len(pairs) == 6 and not any(pair["dependent_rows"] for pair in pairs)


def test_copies_count_once_whatever_their_ids():
    once = table(noise, {})
    thrice = pl.concat([once] * 3).with_columns(id=pl.format("r{}", pl.int_range(3 * ROWS)))
    result = kinlearn.relate(thrice)
    assert result.pairs == kinlearn.relate(once).pairs
    assert "800 of 1,200 rows are copies" in " ".join(result.notes)
    result = kinlearn.relate(thrice.sample(fraction=1, shuffle=True, seed=0), "x*", "y*")
    assert result.n_held_out == 100 and abs(result.components[0]["correlation"]) < 0.3


def test_rows_that_are_equal_by_chance_are_evidence():
    random = np.random.default_rng(0)
    for levels, width in [(2, 3), (2, 8), (5, 4), (40, 2)]:
        columns = random.integers(levels, size=(width, 2000)).astype(float)
        assert not has_copies(list(columns))
        assert not has_copies([*columns, columns[0] + columns[1]])


def test_copies_are_found_whatever_the_columns_hold():
    random = np.random.default_rng(0)
    amount, flag, *codes = (
        random.normal(size=300),
        *random.integers([[2]] + [[5]] * 6, size=(7, 300)),
    )
    for columns in ([amount, flag], [amount, *codes[:2]], codes):
        assert has_copies(list(np.tile(columns, 3).astype(float)))
    assert not has_copies([np.round(10 * amount), flag])


@pytest.mark.parametrize(
    "data",
    [
        table(walk, DATES, True),
        table(grouped, {"g": GROUP}, True),
        pl.concat([table(noise, {}, True)] * 2),
    ],
)
def test_batches_hold_out_the_same_rows(data, monkeypatch):
    monkeypatch.setattr(source, "MOST_ROWS", 150)
    options = SMALL | {"task": [name for name in data.columns if name == "g"]}
    whole, cut = (
        kinlearn.relate(data, "x*", "y*", out_of_core=b, **options) for b in (False, True)
    )
    np.testing.assert_allclose(cut.variates, whole.variates, atol=1e-4)


def test_gaps_in_a_series_and_in_its_time_are_left_out():
    row = pl.int_range(ROWS)
    data = table(walk, DATES, True).with_columns(
        pl.when(row % 11 > 0).then("x1"), pl.when(row % 50 > 0).then("date")
    )
    assert found(kinlearn.relate(data)) == {("x1", "y1")}
    assert kinlearn.relate(data, "x*", "y*", **SMALL).split == "later"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": ["g", "week"]}, "takes one --task"),
        ({"task": "g", "time": "g"}, "both --task and --time"),
        ({"task": "gg"}, "no column"),
        ({"time": "wek"}, "no column"),
    ],
)
def test_mistaken_roles_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        kinlearn.relate(table(noise, {"g": GROUP, "week": WEEK}), **options)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, lambda X: da.from_array(X, 250)])
def test_copies_do_not_mislead_the_choice_of_penalty(form):
    random = np.random.default_rng(0)
    X, Y = random.normal(size=(2, 1150, 5))
    Y[:, 0] += X[:, 0]
    cca = kinlearn.RandomizedKernelCCA(1, n_features=150, random_state=0)
    cca.fit(*(form(np.tile(view[:150], (4, 1))) for view in (X, Y)))
    assert cca.alpha_ >= 0.1 and cca.score(X[150:], Y[150:]) > 0.5


def test_the_permutation_test_counts_copies_once():
    X, Y = np.random.default_rng(0).normal(size=(2, 200, 2))
    cca = kinlearn.RandomizedKernelCCA(3, n_features=20, random_state=0).fit(X[:100], Y[:100])
    once, often = (
        cca.permutation_test(*(np.tile(view[100:], (k, 1)) for view in (X, Y)), random_state=0)
        for k in (1, 20)
    )
    np.testing.assert_allclose(often, once, atol=0.003)


def test_each_view_has_its_own_features_and_penalty(tmp_path):
    X, Y = np.random.default_rng(0).normal(size=(2, 300, 3))
    Y[:, 0] += X[:, 0] ** 2
    alphas = (0.5, 20.0)
    cca = kinlearn.RandomizedKernelCCA(
        2, n_features=(25, 10), features="fourier", alpha=alphas, random_state=0
    ).fit(X, Y)
    Zx, Zy = (
        side.features.values(v) for side, v in [(cca.x_projection_, X), (cca.y_projection_, Y)]
    )
    assert (Zx.shape[1], Zy.shape[1]) == (25, 10)
    Zx, Zy = Zx - Zx.mean(axis=0), Zy - Zy.mean(axis=0)
    to_y = np.linalg.solve(Zx.T @ Zx + alphas[0] * np.eye(25), Zx.T @ Zy)
    values, vectors = np.linalg.eig(
        to_y @ np.linalg.solve(Zy.T @ Zy + alphas[1] * np.eye(10), Zy.T @ Zx)
    )
    expected = Zx @ vectors[:, values.real.argmax()].real
    assert abs(np.corrcoef(cca.transform(X)[:, 0], expected)[0, 1]) == pytest.approx(1, abs=1e-8)
    kinlearn.save(cca, tmp_path / "cca.npz")
    loaded = kinlearn.load(tmp_path / "cca.npz")
    assert loaded.get_params() == cca.get_params() and loaded.alpha_ == alphas
    assert cca.set_params(alpha=("auto", 7.0)).fit(X, Y).partial_fit(X, Y).alpha_[1] == 7


def test_validation_rows_choose_the_penalty():
    X, Y = np.random.default_rng(0).normal(size=(2, 300, 5))
    X, Y = (np.tile(view[:100], (3, 1)) + view / 100 for view in (X, Y))  # near copies
    cca = kinlearn.RandomizedKernelCCA(1, n_features=100, random_state=0)
    rows = np.flatnonzero(np.arange(300) % 100 < 30)
    assert cca.set_params(refine=1).fit(X, Y).held_out_scores_[0] > 0.7
    assert cca.fit(X, Y, validation_rows=rows).held_out_scores_[0] < 0.5
    for wrong in ([0], [0, 300], [-1, 2], [0.5, 1.5], np.arange(300) < 50):
        with pytest.raises(ValueError, match="validation_rows must be positions"):
            cca.fit(X, Y, validation_rows=wrong)


@pytest.mark.parametrize("others", [{}, {"amount": noise(np.random.default_rng(1))}])
@pytest.mark.parametrize("is_survey", [False, True])
def test_copies_count_once_in_columns_of_few_values_and_after_a_join(is_survey, others):
    random = np.random.default_rng(0)
    X = random.integers(1, 6, (80, 4)) if is_survey else random.normal(size=(80, 4))
    data = pl.from_numpy(random.permutation(np.tile(X, (5, 1))), ["x1", "x2", "y1", "y2"])
    data = data.with_columns(**others)
    result = kinlearn.relate(data)
    assert not found(result)
    assert all(p["n_rows"] == (ROWS if p["y"] == "amount" else 80) for p in result.pairs)
    result = kinlearn.relate(data, ["x*", *others], "y*", **SMALL)
    assert result.n_held_out == 20 and result.components[0]["p_value"] > 0.01
    related = data.with_columns(y1=pl.col("y1") + 2 * pl.col("x1"))
    assert found(kinlearn.relate(related)) == {("x1", "y1")}


def test_columns_that_follow_from_another_are_no_join():
    random = np.random.default_rng(0)
    age, town = random.integers(60, size=(2, ROWS))
    spent = np.maximum(noise(random), 0)
    columns = {"age": age, "decade": age // 10, "spent": spent, "buys": spent > 0}
    data = pl.DataFrame(columns | {"town": [f"t{k}" for k in town], "region": town % 4})
    assert {pair["n_rows"] for pair in kinlearn.relate(data).pairs} == {ROWS}


@pytest.mark.parametrize("n_sites", [4, 10])
def test_interleaved_series_are_told_apart_without_a_task(n_sites):
    def walks(random):
        return noise(random).reshape(-1, n_sites).cumsum(axis=0).ravel()

    day, site = np.divmod(STEP, n_sites)
    others = {"date": DATES["date"][day], "site": [f"s{k}" for k in site]}
    data = table(walks, others, related=True, shuffled=True).sort("date")
    assert found(kinlearn.relate(data)) <= {("x1", "y1")}
    named, unnamed = (kinlearn.relate(data, **{key: "site"}).pairs for key in ("task", "drop"))
    assert named == unnamed and (named[0]["x"], named[0]["y"]) == ("x1", "y1")
    assert "until --task" in kinlearn.relate(data.drop("site")).notes[-1]
    assert kinlearn.relate(data, "x2", "y2", **SMALL).components[0]["p_value"] > 0.01


def test_few_scattered_tasks_are_not_called_a_series():
    data = table(
        lambda r: noise(r) + 3 * r.normal(size=4)[STEP % 4], {"g": STEP % 4}, shuffled=True
    )
    notes = " ".join(kinlearn.relate(data, "x*", "y*", task="g", **SMALL).notes)
    assert "too few to hold out" in notes and "last rows" not in notes


def test_the_views_settings_may_be_lists():
    X, Y = np.random.default_rng(0).normal(size=(2, 100, 2))
    cca = kinlearn.RandomizedKernelCCA(1, n_features=[20, 10], alpha=[0.1, 1.0]).fit(X, Y)
    assert cca.alpha_ == (0.1, 1.0) and cca.y_projection_.features.size == 10
