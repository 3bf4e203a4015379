"""`embed` and `relate`, run as a user runs them."""

import json

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.datasets import make_circles
from sklearn.metrics import adjusted_rand_score

import kinlearn
from kinlearn.cli import main


@pytest.fixture
def frame():
    a, b, c, d = np.random.default_rng(0).normal(size=(4, 400)).round(3)
    columns = {"in_a": a, "in_b": b, "out_square": (a**2 + 0.1 * c).round(3), "out_noise": d}
    return pl.DataFrame(columns | {"size": np.where(np.abs(b) > 1, "große", "small")})


@pytest.fixture
def run(frame, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    frame.write_csv("data.csv")

    def run(line, status=0):
        with pytest.raises(SystemExit) as ended:
            main(line.split())
        printed = capsys.readouterr()
        assert ended.value.code == status, printed.err
        return printed.err if status else printed.out

    return run


def test_embed_finds_rings_and_predict_repeats_it(run):
    X, ring = make_circles(400, factor=0.3, noise=0.03, random_state=0)
    pl.DataFrame(X).with_columns(id=pl.format("row{}", pl.int_range(400))).write_csv("rings.csv")
    line = "embed rings.csv --components 3 --clusters 2 --width 0.2 -o out.csv --save-model m.npz"
    assert json.loads(run(f"{line} --json"))["cluster_sizes"] == [200, 200]
    assert "different in nearly every row: id" in run(line)
    out = pl.read_csv("out.csv")
    assert out.columns == ["component_1", "component_2", "component_3", "cluster"]
    assert adjusted_rand_score(out["cluster"], ring) == 1
    pl.read_csv("rings.csv").select("column_1", "column_0")[:50].write_csv("new.csv")
    run("predict m.npz new.csv -o new_out.csv")
    assert_frame_equal(pl.read_csv("new_out.csv"), out[:50])


def test_a_spreadsheets_export_gives_the_clean_result(run, frame, tmp_path):
    text = "Report for May\n\n" + frame.write_csv(separator=";", decimal_comma=True)
    (tmp_path / "export.csv").write_bytes(text.replace("\n", "\r\n").encode("cp1252"))
    options = "--encoding cp1252 --decimal ,"
    run("embed data.csv -o clean.csv")
    run(f"embed export.csv -o messy.csv {options}")
    assert_frame_equal(pl.read_csv("messy.csv"), pl.read_csv("clean.csv"))
    clean, messy = run("relate data.csv --json"), run(f"relate export.csv --json {options}")
    assert json.loads(clean)["pairs"] == json.loads(messy)["pairs"]
    assert "--encoding" in run("relate export.csv", 1)


def test_relate_ranks_what_pearson_misses(run, frame):
    pairs = json.loads(run("relate data.csv --json"))["pairs"]
    found = {(pair["x"], pair["y"]): pair for pair in pairs[:2]}
    square = found["in_a", "out_square"]
    assert len(pairs) == 10 and square["rdc"] > 0.95 and square["q_value"] < 0.01
    assert square["pearson"] == pytest.approx(np.corrcoef(frame["in_a"], frame["out_square"])[0, 1])
    assert found["in_b", "size"]["pearson"] is None
    assert "2 of 10 pairs" in run("relate data.csv --top 3")


def test_shared_gaps_are_not_dependence(frame):
    gaps = pl.when(pl.int_range(400) % 3 > 0).then(pl.col("in_a", "out_noise"))
    (pair,) = kinlearn.relate(frame.select(gaps)).pairs
    assert pair["n_rows"] == 266 and pair["p_value"] > 0.01


def test_relate_names_the_columns_that_drive_two_views(run, frame):
    line = "relate data.csv --x in_*,size --y OUT_* --components 1 --save-model m.npz"
    (component,) = json.loads(run(f"{line} --json"))["components"]
    assert component["correlation"] > 0.9 > 0.5 > component["linear_correlation"]
    assert component["x_columns"]["in_a"] > 0.9 and component["y_columns"]["out_square"] > 0.9
    assert "x: in_a (" in run(line)
    both = kinlearn.predict("m.npz", frame)
    assert np.corrcoef(both["x_component_1"], both["y_component_1"])[0, 1] > 0.9
    assert_frame_equal(kinlearn.predict("m.npz", frame.drop("^out_.*$")), both[:, :1])


def test_relate_says_once_that_columns_outnumber_rows():
    wide = pl.DataFrame(np.random.default_rng(0).normal(size=(32, 26)))
    with pytest.warns(UserWarning, match="26 columns and only 24 rows") as said:
        kinlearn.relate(wide, wide.columns[:13], wide.columns[13:], components=1, n_features=10)
    assert len(said) == 1


def test_unrelated_views_are_reported_as_such(run):
    assert "0 of 3 components" in run("relate data.csv --x in_a,in_b --y out_noise")


def test_names_stay_text(run, frame):
    frame.rename({"in_a": "[red]a\x1b[2J"}).write_csv("names.csv")
    assert "[red]a\\x1b[2J" in run("relate names.csv")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("embed data.csv -o data.csv", "also an input"),
        ("embed data.csv -o out.csv --save-model out.csv", "a table's name"),
        ("embed data.csv -o out.csv --clusters 401", "too few for 401 clusters"),
        ("embed data.csv -o out.csv --components 0", "--components must be"),
        ("embed data.csv -o out.csv --drop sise", "did you mean 'size'"),
        ("embed data.csv -o out.csv --drop in_a,in_b,out_square,out_noise,size", "no column"),
        ("relate data.csv --x in_a", "go together"),
        ("relate data.csv --x in_* --y in_b", "both have 'in_b'"),
        ("relate data.csv --x z* --y in_b", "no column like 'z*'"),
        ("relate data.csv --x in_a --y in_b --drop in_a", "both --x and --drop"),
        ("relate data.csv --save-model m.npz", "needs --x and --y"),
        ("relate data.csv --drop in_a,in_b,out_square,out_noise", "has 1 varying column"),
    ],
)
def test_mistakes_get_one_sentence_and_write_nothing(run, tmp_path, line, message):
    error = run(line, 1)
    assert message in error and error.count("\n") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["data.csv"]
