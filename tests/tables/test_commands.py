"""The command line, as a user meets it."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from sklearn.metrics import log_loss
from synthetic import shops

import kinlearn
from kinlearn.workflows import demonstration

FIT = ["fit", "shops.csv", "--target", "sales", "--task", "shop", "-o", "model.npz"]


@pytest.fixture
def fitted(command):
    shops().write_csv("shops.csv")
    assert command(*FIT, "--no-compare").status == 0
    return command


def test_fit_predict_show(command, few_folds):
    shops().write_csv("shops.csv")
    status, out, err = command(*FIT)
    assert status == 0 and "Sharing " in out and "gradient boosting" in out and "Tuning" in err
    report = json.loads(command(*FIT, "--json").out)
    assert report == json.loads(json.dumps(kinlearn.fit("shops.csv", "sales", "shop").to_dict()))
    expected = kinlearn.predict("model.npz", "shops.csv")
    assert command("predict", "model.npz", "shops.csv", "-o", "out.parquet").status == 0
    assert pl.read_parquet("out.parquet").equals(expected)
    assert command("predict", "model.npz", "shops.csv").out == expected.write_csv()
    assert json.loads(command("predict", "model.npz", "shops.csv", "--json").out)["n_rows"] == 240
    assert "Varies most by task" in command("show", "model.npz").out
    assert "difference" in command("show", "model.npz", "--task", "café").out
    assert json.loads(command("show", "model.npz", "--json").out) == kinlearn.show("model.npz")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([*FIT[:3], "sale", *FIT[4:]], "did you mean 'sales'"),
        ([*FIT[:3], "shop", *FIT[4:]], "must all be different"),
        ([*FIT, "--drop", "price, nothing"], "no column 'nothing'"),
        ([*FIT, "--model", "npsvm"], "is a number"),
        ([*FIT, "--model", "forest"], "--model must be one of"),
        ([*FIT, "--split", "time"], "--split must be"),
        ([*FIT, "--split", "time:aisle"], "row 2: column 'aisle'"),
        ([*FIT, "--target-type", "label"], "different labels"),
        ([*FIT, "--encoding", "klingon"], "not a known text encoding"),
        ([*FIT, "--seed", "-1"], "--seed"),
        ([*FIT[:-1], "shops.csv"], "also an input"),
        ([*FIT[:-1], "other.csv"], "a table's name"),
        ([*FIT[:-1], "nowhere/model.npz"], "does not exist"),
        (["fit", "absent.csv", *FIT[2:]], "absent.csv: No such file"),
        (["fit", "constant.csv", *FIT[2:]], "nothing to learn"),
        (["predict", "model.npz", "shops.csv", "-o", "model.npz"], "also an input"),
        (["predict", "shops.csv", "model.npz"], "not a kinlearn model file"),
        (["show", "model.npz", "--task", "7"], "no task '7'"),
    ],
)
def test_bad_input_gets_one_sentence_and_loses_nothing(fitted, arguments, cause):
    shops().with_columns(sales=1).write_csv("constant.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, out, err = fitted(*arguments)
    assert (status, out) == (1, "")
    assert err.startswith("Error: ") and err.count("\n") == 1 and cause in err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_users_text_stays_text(command):
    names = {"007": "=1+1", "NA": "[red]x[/]", "Café": "\x1b[2J"}
    shops().with_columns(pl.col("shop").replace(names)).write_csv("shops.csv")
    command(*FIT, "--no-compare")
    assert "[red]x[/]" in command("show", "model.npz", "--task", "[red]x[/]").out
    assert "\\x1b[2J" in command("show", "model.npz", "--task", "\x1b[2J").out
    command("predict", "model.npz", "shops.csv", "-o", "out.csv")
    assert pl.read_csv("out.csv")["task"][0] == "'=1+1"


def test_standard_input(fitted):
    arguments = [sys.executable, "-m", "kinlearn", "predict", "model.npz", "-"]
    output = subprocess.check_output(arguments, input=Path("shops.csv").read_bytes())
    assert output.decode() == kinlearn.predict("model.npz", "shops.csv").write_csv()


@pytest.mark.parametrize("name", [[], ["fit"]])
def test_help_loads_no_numerics(name):
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "kinlearn", *name, "--help"],
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0 and "predict" in run.stdout and "typer" in run.stderr
    assert not [name for name in ("numpy", "sklearn", "polars", "numba") if name in run.stderr]


def test_demo_prints_commands_that_repeat_it(command, monkeypatch, few_folds):
    """On a part of the flights, to be quick."""
    some = demonstration.flights().filter(pl.col("dest").is_in(["ATL", "BOS", "LAX", "ORD"]))
    monkeypatch.setattr(demonstration, "flights", lambda: some.gather_every(3))
    monkeypatch.setattr(demonstration, "_CARRIERS", 1)
    status, out, _ = command("demo")
    assert status == 0 and "Validation chose the shape" in out and "Sharing" in out
    assert "held-out rows, the latest in time" in out
    late = pl.read_csv("kinlearn-demo/february.csv")["late"]
    actual = log_loss(late, pl.read_csv("kinlearn-demo/predictions.csv")["probability_yes"])
    assert f"On February its model scored {actual:.3f}" in " ".join(out.split())
    columns = pl.read_csv("kinlearn-demo/january.csv").columns
    assert not {"arr_delay", "arr_time", "air_time"} & set(columns)
    commands = [shlex.split(line)[2:] for line in out.splitlines() if line.startswith("$ kinlearn")]
    assert [arguments[0] for arguments in commands] == [
        "fit",
        "predict",
        "update",
        "fit",
        "forecast",
    ]
    assert pl.read_csv("kinlearn-demo/forecasts.csv")["date"].min() == "2013-05-01"
    assert "auto" in commands[0]
    assert (
        len(kinlearn.diff("kinlearn-demo/flights.npz", "kinlearn-demo/refreshed.npz").changes) <= 10
    )
    written = (path := Path("kinlearn-demo/predictions.csv")).read_bytes()
    path.unlink()
    assert command(*commands[1]).status == 0 and path.read_bytes() == written
