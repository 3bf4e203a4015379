"""`stream`, from Python and as a command."""

import gzip
import json
import signal
import subprocess
import sys
import time
import tracemalloc
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

import kinlearn
from kinlearn.cli import main
from kinlearn.online import LabelLearner
from kinlearn.tables import svmlight
from kinlearn.tables.hashing import hash_words

TOPICS = ["café", "machine learning", "sport"]


def stories(n=300):
    random = np.random.default_rng(0)
    Y = random.random((n, 3)) < 0.4
    Y[0] = True
    words = [" ".join([f"w{random.integers(30)}", *np.array(["aa", "bb", "cc"])[y]]) for y in Y]
    return pl.DataFrame(
        {
            "text": words,
            "size": random.normal(size=n).round(2) + 5 * Y[:, 0],
            "shop": random.choice(["north", "south"], n),
            "tags": [list(np.array(TOPICS)[y].tolist()) for y in Y],
        }
    ), Y


def flat(frame, mark=","):
    return frame.with_columns(pl.col("tags").list.join(mark))


def write_svmlight(path, n=400):
    random = np.random.default_rng(0)
    X = random.normal(size=(n, 30)) * (random.random((n, 30)) < 0.2) * 10.0 ** -np.arange(30)
    Y = X[:, :4] > 0
    X[0, 0], Y[0] = 1, True
    dump_svmlight_file(X, Y, str(path), multilabel=True, comment="made up")
    return X, Y


def assert_same(one, other):
    assert (one.labels, one.bookmark) == (other.labels, other.bookmark)
    np.testing.assert_array_equal(one.feature_ids, other.feature_ids)
    for norm, learner in one.learners.items():
        np.testing.assert_array_equal(learner.coef_, other.learners[norm].coef_)
        assert learner.metrics_ == other.learners[norm].metrics_
    for name in ("majority", "repeats"):
        assert getattr(one, name).metrics == getattr(other, name).metrics
    assert [each.counts for each in one.candidates] == [each.counts for each in other.candidates]
    np.testing.assert_array_equal(one.calibration.slopes, other.calibration.slopes)
    assert one.held_out == other.held_out


def test_svmlight_gives_the_estimators_model_and_predictions(tmp_path):
    X, Y = write_svmlight(path := tmp_path / "rows.svm")
    model = kinlearn.stream(path, norm=2, C=4, holdout=0, output=tmp_path / "model.npz").model
    direct = kinlearn.SharedLossClassifier(2, C=4, intercept_scaling=0.1).fit(
        sparse.csr_array(X), Y
    )
    assert model.labels == ["0", "1", "2", "3"]
    unit = 10.0**-model.feature_ids
    np.testing.assert_allclose(
        model.estimator.coef_[:, :30] / unit, direct.coef_[:, model.feature_ids] / unit, atol=1e-4
    )
    scores = kinlearn.predict(tmp_path / "model.npz", path).select("^score_.*$")
    log_odds = model.calibration.slopes * direct.decision_function(X) + model.calibration.biases
    np.testing.assert_allclose(scores.to_numpy(), log_odds, atol=1e-3)


def test_svmlight_as_people_save_it(tmp_path):
    (tmp_path / "plain").write_text("1,2 1:0.5 3:-20\n 2:1\n2 4:0.001\n")
    messy = "\ufeff# note\r\n+1,2.0\tqid:3 1:.5  3:-2E+1 # x:y\r\n\r\n2:1.\r\n2 4:1e-3"
    (tmp_path / "messy.gz").write_bytes(gzip.compress(messy.encode()))
    assert_same(
        kinlearn.stream(tmp_path / "plain").model, kinlearn.stream(tmp_path / "messy.gz").model
    )


@pytest.mark.parametrize(
    "line",
    [
        "1 2:x",
        "1 2:",
        "1 2:nan",
        "1 2:1,5",
        "1 3:1 3:1",
        "1 4:1 3:1",
        "1 2:1e99",
        "1 99999999999:1",
        "a,b",
        "1, 2:1",
        "1.5 2:1",
        "1 2 3:1",
        "q",
        "1 -2:1",
    ],
)
def test_bad_svmlight_names_its_row_and_writes_nothing(line, tmp_path):
    (tmp_path / "rows").write_text(f"1 1:1\n# note\n{line}\n")
    with pytest.raises(ValueError, match="row 3"):
        kinlearn.stream(tmp_path / "rows", output=tmp_path / "model.npz")
    assert not (tmp_path / "model.npz").exists()


def test_new_labels_and_features_do_not_depend_on_how_the_stream_is_cut(tmp_path, monkeypatch):
    lines = [" 1:1"] * 9 + [f"{t % 3},{t // 9 + 3} {t % 7}:1 {t + 7}:0.5" for t in range(300)]
    (path := tmp_path / "rows").write_text("\n".join(lines))
    settings = {"norm": [1, 1.5, "inf", "2-max"], "average": True, "update": "infinite-horizon"}
    whole = kinlearn.stream(path, **settings).model
    monkeypatch.setattr(svmlight, "_BYTES_PER_BATCH", 37)
    assert_same(whole, kinlearn.stream(path, **settings).model)


def test_hashed_words():
    ids, values, starts = hash_words(pl.Series(["a b a", None, "B—A,a!", "É", "e\u0301"]), 20)
    rows = [dict(zip(ids[a:b], values[a:b], strict=True)) for a, b in pairwise(starts)]
    weights = np.array([1 + np.log(2), 1])
    np.testing.assert_allclose(list(rows[0].values()), weights / np.linalg.norm(weights), rtol=1e-6)
    assert (rows[0], rows[1], rows[3]) == (rows[2], {}, rows[4])
    fnv_of_a = 0xE40C292C
    assert ids[0] == (fnv_of_a ^ fnv_of_a >> 20) % 2**20


def test_tables_as_people_save_them(tmp_path):
    frame, Y = stories()
    settings = {"text": "text", "columns": ["size", "shop"]}
    clean = kinlearn.stream(frame, "tags", **settings).model
    assert clean.labels == TOPICS
    assert clean.estimator.metrics_["row_error"] < 0.2

    def spelled(spell):
        return (
            frame.with_columns(tags=pl.Series(map(spell, frame["tags"].to_list())))
            .write_csv()
            .encode()
        )

    european = flat(frame, "|").write_csv(separator=";", decimal_comma=True, line_terminator="\r\n")
    frame.write_parquet(tmp_path / "a[1].parquet")
    flat(frame, "; ").write_excel(tmp_path / "b.xlsx")
    for name, content in {
        "c.csv.gz": gzip.compress(flat(frame).write_csv().encode("utf-8-sig")),
        "d.cp1252": f"Export of stories\r\n\r\n{european};;;\r\n".encode("cp1252"),
        "e.utf-16": flat(frame).write_csv(separator="\t").encode("utf-16"),
        "f.csv": spelled(str),
        "g.csv": spelled(json.dumps),
        "h.csv": spelled(lambda tags: str(np.array(tags))),
    }.items():
        (tmp_path / name).write_bytes(content)
    for path in tmp_path.iterdir():
        encoding = path.suffix[1:] if path.stem in "de" else None
        model = kinlearn.stream(path, "tags", encoding=encoding, **settings).model
        assert model.labels == TOPICS, path
        np.testing.assert_array_equal(model.estimator.coef_, clean.estimator.coef_)
        assert kinlearn.predict(model, path, encoding=encoding).equals(
            kinlearn.predict(clean, frame)
        )
    with pytest.raises(ValueError, match="row 4: the text is not UTF-8"):
        kinlearn.stream(tmp_path / "d.cp1252", "tags")
    columns = frame.with_columns(
        is_a=Y[:, 0], is_b=Y[:, 1] * 1, is_c=np.where(Y[:, 2], "Yes", "no")
    )
    model = kinlearn.stream(columns, "is_*", **settings).model
    np.testing.assert_array_equal(model.estimator.coef_, clean.estimator.coef_)
    reordered = kinlearn.predict(clean, frame.select("shop", "size", "text"))
    assert (reordered["prediction"] == flat(frame)["tags"]).mean() > 0.95


def test_labels_divided_by_spaces():
    frame = pl.DataFrame({"x": [1, 2, 3], "tags": ["a  b", "b\tc", None]})
    model = kinlearn.stream(frame, "tags", label_separator=" ").model
    assert model.labels == ["a", "b", "c"]
    assert model.estimator.task_rounds_.tolist() == [3, 3, 2]


def test_the_first_rows_decimal_mark_holds_for_later_rows_and_predictions(tmp_path):
    (tmp_path / "a").write_text("x;y\n" + "0,5;0\n1,5;1\n" * 1000 + "1,250;1\n")
    (tmp_path / "b").write_text("x;y\n" + "0.5;0\n1.5;1\n" * 1000 + "1.25;1\n")
    (tmp_path / "new").write_text("x;z\n1,250;1\n")
    comma, point = (kinlearn.stream(tmp_path / name, "y").model for name in "ab")
    np.testing.assert_array_equal(comma.estimator.coef_, point.estimator.coef_)
    expected = kinlearn.predict(point, pl.DataFrame({"x": [1.25]}))
    assert kinlearn.predict(comma, tmp_path / "new").equals(expected)


@pytest.mark.parametrize(
    ("content", "settings", "cause"),
    [
        ("x,a,b\n1,0,1\n2,2,1\n", {"labels": ["a", "b"]}, "row 3: column 'a' has '2'"),
        ("x,a\n" + "1,0\n" * 2500 + "oops,1\n", {"labels": "a"}, "row 2502: column 'x' has 'oops'"),
        ("x,a\n1,u v\n2,u\n", {"labels": "a"}, "--label-separator"),
        ("x,a\n1,0\n", {"labels": "aa"}, "did you mean 'a'"),
        ("x,a\n1,0\n", {"labels": "z*"}, "no column like"),
        ("x,a\n1,0\n", {"labels": "a", "text": "a"}, "both a label and a feature"),
        ("x,a\n1,0\n", {"labels": "a", "drop": "x"}, "no columns to learn from"),
        ("x,a\n1,0\n", {}, "pass --labels"),
        ("x,a\n", {"labels": "a"}, "no rows"),
        ("x,a\n1,\n", {"labels": "a"}, "no row with a label"),
        ("", {}, "no rows"),
        ("1 1:1\n", {"norm": "0.5"}, "--norm"),
        ("1 1:1\n", {"bits": 40}, "--bits"),
        ("1 1:1\n", {"C": [1, 0]}, "-C takes numbers above 0"),
        ("1 1:1\n", {"holdout": 5}, "--holdout"),
        (",".join(map(str, range(10_001))) + " 1:1\n", {}, "different labels"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_is_named(content, settings, cause, tmp_path):
    (tmp_path / "data").write_text(content)
    with pytest.raises(ValueError, match=cause):
        kinlearn.stream(tmp_path / "data", **settings)


def test_resuming_tells_the_same_stream_from_a_new_or_changed_one(tmp_path):
    frame, path = stories()[0], tmp_path / "model.npz"
    whole = kinlearn.stream(frame, "tags", text="text").model
    kinlearn.stream(frame[:100], "tags", text="text", output=path)
    longer = kinlearn.stream(frame, resume=path)
    assert (longer.n_skipped, longer.n_rows) == (100, 200)
    assert_same(longer.model, whole)
    with pytest.warns(UserWarning, match="count as new"):
        rest = kinlearn.stream(frame[100:], resume=path).model
    np.testing.assert_array_equal(rest.estimator.coef_, whole.estimator.coef_)
    for data, settings, cause in [
        (pl.concat([frame[:50], frame[51:]]), {}, "not those that were learned"),
        (frame[:50], {}, "only 50 of the 100"),
        (frame, {"norm": 1}, "learned with --norm"),
        (frame, {"C": 1}, "learned without -C"),
    ]:
        with pytest.raises(ValueError, match=cause):
            kinlearn.stream(data, resume=path, **settings)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize(
    ("stop", "kind"), [("SIGKILL", "table"), ("SIGINT", "table"), ("SIGINT", "svmlight")]
)
@pytest.mark.slow
def test_a_stopped_command_resumes_to_the_unbroken_model(stop, kind, tmp_path):
    data, path = tmp_path / "data", tmp_path / "model.npz"
    if kind == "table":
        flat(stories(7000)[0]).write_csv(data)
        flags, settings = (
            ["--labels", "tags", "--text", "text", "--columns", "size"],
            {"labels": "tags", "text": "text", "columns": "size"},
        )
    else:
        write_svmlight(data, 7000)
        flags, settings = [], {}
    whole = kinlearn.stream(data, norm=[1, "inf"], average=True, **settings).model
    every = "1" if stop == "SIGKILL" else "99999"
    flags += [
        "--norm",
        "1,inf",
        "--average",
        "--checkpoint-every",
        every,
        "-o",
        str(path),
        "--json",
    ]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(
        [sys.executable, "-m", "kinlearn", "stream", "-", *flags], **pipes
    ) as process:
        process.stdin.write(data.read_bytes()[: data.stat().st_size // 2])
        process.stdin.flush()
        assert b"of rows" in next(x for x in process.stderr if not x.startswith(b"Compiling"))
        time.sleep(0.2)  # so that it is waiting for input
        process.send_signal(getattr(signal, stop))
        status = process.wait(60)
        if stop == "SIGINT":
            assert (status, json.load(process.stdout)["interrupted"]) == (130, True)
            assert b"Traceback" not in process.stderr.read()
    resumed = kinlearn.stream(data, resume=path, output=path)
    assert 0 < resumed.n_skipped == 7000 - resumed.n_rows < 7000
    assert_same(kinlearn.load(path), whole)


def test_ctrl_c_waits_until_every_learner_has_had_the_rows(monkeypatch, tmp_path):
    frame, path = stories(4500)[0], tmp_path / "model.npz"
    whole = kinlearn.stream(frame, "tags", text="text", norm=[1, 2]).model
    learn, handler = LabelLearner.learn, signal.getsignal(signal.SIGINT)
    with monkeypatch.context() as patch:
        patch.setattr(
            LabelLearner,
            "learn",
            lambda *arguments: (learn(*arguments), signal.raise_signal(signal.SIGINT))[0],
        )
        assert kinlearn.stream(frame, "tags", text="text", norm=[1, 2], output=path).interrupted
    assert signal.getsignal(signal.SIGINT) is handler
    assert_same(kinlearn.stream(frame, resume=path).model, whole)


def test_memory_does_not_grow_with_the_rows(tmp_path):
    peaks = []
    for n in (10, 200_000, 1_000_000):
        (tmp_path / "rows").write_text("1,2 3:0.5 8:1\n" * n)
        tracemalloc.start()
        kinlearn.stream(tmp_path / "rows")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 2e6


def test_the_command_says_which_norm_suits_the_metric(tmp_path, capsys):
    flat(stories()[0]).rename({"text": "[red]\x1b"}).write_csv(tmp_path / "data.csv")
    command = ["stream", str(tmp_path / "data.csv"), "--labels", "tags", "--text", "[red]\x1b"]
    command += ["--norm", "1,2,inf,2-max", "--metric", "f1", "-o", str(tmp_path / "model.npz")]
    outputs = []
    for extra in (["--json"], []):
        with pytest.raises(SystemExit, match="0"):
            main(command + extra)
        outputs.append(capsys.readouterr().out)
    result = json.loads(outputs[0])
    assert result["norms"][result["norm"]]["f1"] == max(m["f1"] for m in result["norms"].values())
    assert f"Norm {result['norm']} has the best F1" in outputs[1]
    assert "[red]" in outputs[1] and "\x1b" not in outputs[1]


def test_the_baselines_are_those_of_a_plain_loop(tmp_path):
    rng = np.random.default_rng(0)
    Y = np.where(rng.random((4500, 3)) < 0.1, np.nan, rng.random((4500, 3)) < [0.1, 0.5, 0.8])
    Y[0] = 1, 0, np.nan  # so that a row may have any number of labels
    frame = pl.DataFrame(Y, ["is_a", "is_b", "is_c"]).with_columns(x=rng.random(4500))
    kinlearn.stream(frame[:2500], "is_*", holdout=0, output=tmp_path / "m.npz")
    result = kinlearn.stream(frame, resume=tmp_path / "m.npz").to_dict()
    lead, last, wrong = np.zeros(3), np.zeros(3), {"majority": [], "last_labels": []}
    for row in Y[~np.isnan(Y).all(axis=1)]:
        wrong["majority"].append(np.where(np.isnan(row), np.nan, (lead > 0) != row))
        wrong["last_labels"].append(np.abs(last - row))
        lead, last = lead + np.nan_to_num(2 * row - 1), np.where(np.isnan(row), last, row)
    for name, cells in wrong.items():
        assert result[name]["label_error"] == pytest.approx(np.nanmean(cells))
        assert result[name]["row_error"] == pytest.approx(np.nanmax(cells, axis=1).mean())
    assert "majority is as good" in result["verdict"][0]


@pytest.mark.parametrize("labels", ["tags", "is_*"])
def test_a_copy_of_a_label_is_named_and_a_good_model_beats_the_majority(labels):
    frame, Y = stories()
    frame = frame.select(
        "tags",
        is_a=Y[:, 0],
        is_b=Y[:, 1],
        leak=np.where(Y[:, 1], "p", "q"),
        c=Y[:, 2] + 2 * Y[:, 0],
    )
    with pytest.warns(UserWarning, match="'leak' looks like a copy of the label") as caught:
        result = kinlearn.stream(frame, labels, columns="leak", categorical="c")
    assert len(caught) == 1 and result.to_dict()["verdict"][0].startswith("This model beats")


def test_a_stream_loads_neither_scikit_learn_nor_the_compiler(tmp_path):
    (tmp_path / "rows").write_text("1 1:1\n2 2:1\n" * 3)
    kinlearn.stream(tmp_path / "rows")  # which fills the cache
    code = (
        "import sys, kinlearn; kinlearn.stream('rows', output='m.npz'); "
        "print(kinlearn.predict('m.npz', 'rows')['prediction'].to_list(), "
        "{'sklearn', 'numba.np.arraymath'} & sys.modules.keys())"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert printed.strip() == f"{['1', '2'] * 3} set()"
