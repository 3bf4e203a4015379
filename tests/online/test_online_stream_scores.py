"""What `stream` reports holds on fresh rows, and it finds nothing in noise."""

import numpy as np
import polars as pl
import pytest

import kinlearn
from kinlearn.model.held_out import HeldOutRows, are_held_out
from kinlearn.tables import svmlight
from kinlearn.tables.hashing import Entries


def classes(n, seed, signal=1.0, is_sorted=False, shares=(0.1, 0.2, 0.4, 0.2, 0.1)):
    centres = signal * np.random.default_rng(0).normal(size=(5, 10)) + 0.5
    random = np.random.default_rng(seed + 1)
    kinds = random.choice(5, n, p=shares)
    kinds = np.sort(kinds) if is_sorted else kinds
    frame = pl.from_numpy(centres[kinds] + random.normal(size=(n, 10)))
    return frame.with_columns(topic=pl.Series([f"t{kind}" for kind in kinds]))


def labels(n, seed, signal):
    """The rows, and each label's true probability."""
    random = np.random.default_rng(seed + 1)
    X = random.normal(size=(n, 6))
    odds = signal * X @ np.random.default_rng(0).normal(size=(6, 4)) + [-3, -1, 0.5, 1]
    Y = odds + random.logistic(size=odds.shape) > 0
    frame = pl.from_numpy(X).hstack(pl.from_numpy(Y * 1, ["is_a", "is_b", "is_c", "is_d"]))
    return frame, 1 / (1 + np.exp(-odds))


def is_praised(summary):
    return "This model beats" in " ".join(summary["verdict"])


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("signal", [0, 0.7])
def test_the_held_out_score_and_the_probabilities_hold_on_fresh_rows(signal, is_sorted, tmp_path):
    path, fresh = tmp_path / "m.npz", classes(4000, 1, signal)
    summary = kinlearn.stream(classes(6000, 0, signal, is_sorted), "topic", output=path).to_dict()
    predicted = kinlearn.predict(path, fresh)
    error = (predicted["prediction"] != fresh["topic"]).mean()
    assert summary["held_out"]["row_error"] == pytest.approx(error, abs=0.07)
    assert error < 0.63 - 0.4 * signal  # the commonest class is wrong for 60%
    chances = predicted.select("^probability_.*$").to_numpy()
    np.testing.assert_allclose(chances.sum(axis=1), 1, atol=1e-5)
    assert chances.max(axis=1).mean() == pytest.approx(1 - error, abs=0.06)
    assert is_praised(summary) == bool(signal and not is_sorted)
    assert ("shuffle them" in summary["verdict"][-1]) == is_sorted
    assert (summary["last_labels"]["row_error"] < 0.01) == is_sorted


def test_a_run_at_the_very_end_is_noticed():
    rows = pl.concat([classes(6000, 0, 0.7), classes(1500, 1, 0.7, shares=(1, 0, 0, 0, 0))])
    summary = kinlearn.stream(rows, "topic", C=4).to_dict()
    assert "worse than its running scores" in summary["verdict"][0] and not is_praised(summary)


def test_the_interval_and_the_verdict_over_many_streams_of_noise():
    n_covered = 0
    for seed in range(12):
        metric = ["rows", "labels", "f1"][seed % 3]
        summary = kinlearn.stream(
            classes(600, seed, 0, shares=[0.2] * 5), "topic", metric=metric
        ).to_dict()
        low, high = summary["held_out"]["row_error_interval"]
        n_covered += low <= 0.8 <= high and high - low < 0.4
        assert not is_praised(summary) and "shuffle" not in summary["verdict"][-1]
    assert n_covered >= 10


def test_a_label_is_not_predicted_in_the_row_that_brings_it():
    frame = pl.DataFrame({"x": np.sin(np.arange(300)), "topic": [f"t{k}" for k in range(300)]})
    summary = kinlearn.stream(frame, "topic").to_dict()
    assert {each["f1"] for each in [*summary["candidates"], summary["held_out"]]} == {0}


@pytest.mark.parametrize("signal", [0, 0.5])
def test_probabilities_are_near_the_truth_and_answers_are_no_worse_than_the_majority(signal):
    result, (fresh, truth) = (
        kinlearn.stream(labels(8000, 0, signal)[0], "is_*"),
        labels(2000, 1, signal),
    )
    predicted = result.predict(fresh)
    chances = predicted.select("^probability_.*$").to_numpy()
    assert np.abs(chances - truth).mean() < 0.03
    names = np.array(result.model.labels)
    assert predicted["prediction"].to_list() == [",".join(names[row]) for row in chances > 0.5]
    expected_error = np.where(chances > 0.5, 1 - truth, truth).mean()
    assert (
        expected_error < np.minimum(truth.mean(0), 1 - truth.mean(0)).mean() + 0.002 - 0.05 * signal
    )
    assert is_praised(result.to_dict()) == bool(signal)


@pytest.mark.parametrize(
    ("lists", "counts"),
    [
        (["a", "b", "c"], {1}),
        (["a", "b", "c", "a,b"], {1, 2, 3}),
        (["a", "b", "c", ""], {0, 1}),
        (["a", "b", "c", "", "a,b"], {0, 1, 2, 3}),
    ],
)
def test_predictions_have_as_few_and_as_many_labels_as_the_rows_allow(lists, counts):
    random = np.random.default_rng(0)
    topics = random.choice(lists, 600)
    X = np.array([[name in cell for name in "abc"] for cell in topics]) + random.normal(
        0, 0.1, (600, 3)
    )
    model = kinlearn.stream(pl.from_numpy(X).with_columns(topics=topics), "topics").model
    anywhere = pl.from_numpy(random.uniform(-1, 2, (500, 3)))
    given = kinlearn.predict(model, anywhere)["prediction"].str.count_matches("[abc]")
    assert set(given) == counts


def test_rows_that_answer_one_task_each_do_not_limit_the_labels():
    x = np.random.default_rng(0).normal(size=400)
    Y = np.where(np.arange(400)[:, None] % 2 == [0, 1], (x > 0)[:, None], np.nan)
    frame = pl.from_numpy(Y, ["is_a", "is_b"]).with_columns(x=x, is_never=None)
    predicted = kinlearn.stream(frame, "is_*").predict(pl.DataFrame({"x": [2.0, -2.0]}))
    assert predicted["prediction"].to_list() == ["is_a,is_b", ""]


def test_held_out_rows_teach_nothing(tmp_path):
    frame = labels(500, 0, 1)[0]
    is_held = pl.Series(are_held_out(np.arange(1, 501), 0.05))
    answers = pl.col("^is_.*$")
    flipped = frame.with_columns(pl.when(~is_held).then(answers).otherwise(1 - answers))
    one, other = (kinlearn.stream(rows, "is_*") for rows in (frame, flipped))
    assert one.predict(frame).equals(other.predict(frame))
    first, second = (result.to_dict()["held_out"] for result in (one, other))
    assert first["n_rows"] == is_held.sum() and first["label_error"] == pytest.approx(
        1 - second["label_error"]
    )
    assert kinlearn.stream(frame, "is_*", holdout=0).to_dict()["held_out"] is None


def test_the_held_out_rows_stay_few_and_evenly_spread():
    held, size = HeldOutRows(), 50_000
    entries = Entries(np.zeros(size, np.int32), np.ones(size, np.float32), np.arange(size + 1))
    for places in np.arange(1, 20 * size + 1).reshape(20, size):
        rows = np.flatnonzero(are_held_out(places, 0.05))
        held.add(entries, rows, places[rows], np.ones((len(rows), 1), np.int8))
    np.testing.assert_allclose(np.bincount(np.array([*held.rows]) // 100_000), 100, atol=3)
    assert held.entries.n_rows == len(held.signs(1)) == len(held.rows)


def test_steps_are_learned_side_by_side_as_they_would_be_alone():
    frame = labels(3000, 0, 0.5)[0]
    together = kinlearn.stream(frame, "is_*", C=[4, 0.125], norm=[1, 2]).to_dict()
    alone = kinlearn.stream(frame, "is_*", C=0.125).to_dict()
    assert together["candidates"][3] == alone["candidates"][0] and together["C"] == 0.125
    by_default = kinlearn.stream(frame, "is_*").to_dict()
    assert len(by_default["candidates"]) == 4 and by_default["average"]


def test_a_costly_stream_keeps_its_best_step_however_it_is_cut_or_resumed(tmp_path, monkeypatch):
    frame = labels(2600, 0, 0.5)[0].rows()
    lines = [
        ",".join([str(j) for j in range(4) if row[6 + j]] + [str(9 + t // 70)] * (t % 7 == 0))
        + "".join(f" {j}:{value:.3f}" for j, value in enumerate(row[:6]))
        for t, row in enumerate(frame)
    ]
    rows, start, path = tmp_path / "rows", tmp_path / "start", tmp_path / "m.npz"
    rows.write_text("\n".join(lines))
    whole = kinlearn.stream(rows)
    assert [each["average"] for each in whole.to_dict()["candidates"]] == [True]
    assert len(kinlearn.stream(rows, C=[1, 4]).model.candidates) == 2
    monkeypatch.setattr(svmlight, "_BYTES_PER_BATCH", 3001)
    start.write_text("\n".join(lines[:400]))
    assert len(kinlearn.stream(start, output=path).model.candidates) == 4
    resumed = kinlearn.stream(rows, resume=path)
    assert resumed.to_dict() | {"n_rows": 2600, "n_skipped": 0} == whole.to_dict()
    assert resumed.predict(rows).equals(whole.predict(rows))


def test_the_command_gives_both_baselines_and_the_held_out_score(command):
    classes(600, 0, is_sorted=True).write_csv("rows.csv")
    status, out, _ = command("stream", "rows.csv", "--labels", "topic", "-C", "1,4", "-o", "m.npz")
    assert status == 0 and "beats" not in out
    for words in (
        "norm 2, C 1",
        "repeat the last labels",
        "On 30 rows that were held out",
        "shuffle",
    ):
        assert words in " ".join(out.split())


def sentences(n, seed):
    """Their labels are noise, which a model can still learn by heart."""
    random = np.random.default_rng(seed)
    texts = [" ".join(f"w{k}" for k in row) for row in random.integers(3000, size=(n, 12))]
    return pl.DataFrame({"text": texts, "topic": random.choice(list("abc"), n)})


@pytest.mark.parametrize("holdout", [0, 0.05])
def test_copies_flatter_no_score(holdout, tmp_path):
    rows = pl.concat([sentences(800, 0)] * 4).sample(fraction=1, shuffle=True, seed=0)
    summary = kinlearn.stream(rows, "topic", holdout=holdout).to_dict()
    assert not is_praised(summary) and summary["norms"]["2"]["row_error"] > 0.6
    assert not holdout or summary["held_out"]["row_error"] > 0.5
    kinlearn.stream(rows[:2100], "topic", holdout=holdout, output=tmp_path / "m.npz")
    resumed = kinlearn.stream(rows, resume=tmp_path / "m.npz").to_dict()
    assert resumed | {"n_rows": 3200, "n_skipped": 0} == summary


def test_rows_that_are_equal_by_chance_are_all_scored():
    X = np.random.default_rng(0).integers(2, size=(2000, 9))
    result = kinlearn.stream(pl.from_numpy(X), "column_8")
    summary = result.to_dict()
    assert summary["held_out"]["n_rows"] + result.model.majority.n_rounds == 2000


@pytest.mark.filterwarnings("ignore:.*count as new")
def test_the_held_out_score_survives_reshuffled_rows_and_short_streams(tmp_path):
    rows, path = sentences(2000, 0), tmp_path / "m.npz"
    kinlearn.stream(rows, "topic", output=path)
    for seed in (1, 2):
        again = rows.sample(fraction=1, shuffle=True, seed=seed)
        summary = kinlearn.stream(again, resume=path, output=path).to_dict()
        held = summary["held_out"]
        assert held["n_rows"] > 80 and held["row_error"] > 0.5 and not is_praised(summary)
    for count in (10, 100):
        later = kinlearn.stream(sentences(count, 3), resume=path).to_dict()["held_out"]
        assert later == held | {"n_rows_since": count, "chose_model": False}


@pytest.mark.parametrize("slip", [None, "t0,t1"])
@pytest.mark.parametrize("place", [3, 990])
def test_one_slip_leaves_one_label_to_a_row(slip, place):
    rows = classes(1000, 0, 0.5)
    rows[place, "topic"] = slip
    predicted = kinlearn.stream(rows, "topic").predict(classes(500, 1, 0.5))
    assert set(predicted["prediction"].str.count_matches("t")) == {1}
