"""Limits under a memory cap, a full disk, and a kill, each in a real process."""

import json
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from synthetic import shops

import kinlearn

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="They use Linux's resource limits.")

# After a fit has loaded the libraries and started their threads, set a limit and run commands.
LIMITED = """
import contextlib, io, json, resource, sys
import kinlearn, psutil
from kinlearn.cli import main

kinlearn.plots(kinlearn.fit("shops.csv", "sales", "shop", compare=False))
kind, room, commands = json.loads(sys.argv[1])
room += psutil.Process().memory_info().vms if kind == "RLIMIT_AS" else 0
resource.setrlimit(getattr(resource, kind), (room, room))
for arguments in commands:
    with contextlib.redirect_stderr(io.StringIO()) as errors, contextlib.suppress(SystemExit):
        main(arguments.split())
    print(json.dumps(errors.getvalue().splitlines()[-1]))
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shops(3000).write_csv("shops.csv")
    kinlearn.fit("shops.csv", "sales", "shop", compare=False, output="model.npz")


def last_lines(kind, room, commands):
    script = [sys.executable, "-c", LIMITED, json.dumps([kind, room, commands])]
    return list(map(json.loads, subprocess.check_output(script, text=True).splitlines()))


def inflated(name, member):
    """A small archive that unpacks to 2 GB."""
    with (
        zipfile.ZipFile(name, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open(member, "w", force_zip64=True) as file,
    ):
        for _ in range(40):
            file.write(bytes(50_000_000))


def test_input_past_a_limit_is_refused_within_a_memory_cap():
    row, rng = pl.int_range(1_100_000), np.random.default_rng(0)
    Path("wide.csv").write_text(
        ",".join(["y", *map("c{}".format, range(10**5))]) + "\n1" + ",1" * 10**5
    )
    pl.DataFrame(np.eye(3, 5002)).rename({"column_0": "y"}).write_csv("plenty.csv")
    many = pl.select(y=row % 7, pair=pl.format("c{}", row // 2))
    many.with_columns(mixed=pl.when(row % 5 > 0).then(row).otherwise(0)).write_parquet(
        "many.parquet"
    )
    levels = pl.DataFrame(rng.integers(100, size=(3000, 300))).cast(pl.String)
    levels.select(pl.all() + "th kind", y=rng.random(3000)).write_parquet("levels.parquet")
    with xlsxwriter.Workbook("stray.xlsx") as book:
        (sheet := book.add_worksheet()).write_column("A1", ["y", 1, 2, 3])
        sheet.write("XFD1048576", "oops")
    inflated("model.npz", "array99.npy")
    Path("packed.xlsx").write_bytes(Path("model.npz").read_bytes())
    fit = "fit --target y -o new.npz {}"
    refusals = {
        fit.format("wide.csv"): "100,001 columns",
        "stream wide.csv --labels y -o new.npz": "100,001 columns",
        fit.format("many.parquet --task pair --drop mixed"): "over 500,000 tasks",
        fit.format("many.parquet --categorical mixed --drop pair"): "limit for a category",
        fit.format("many.parquet --target pair --drop mixed"): "the limit is 100",
        fit.format("levels.parquet --categorical " + ",".join(levels.columns)): "30,000 features",
        fit.format("stray.xlsx"): "reach to XFD1048576",
        fit.format("packed.xlsx"): "Unpacking packed.xlsx needs",
        "show model.npz": "Unpacking model.npz needs 2.0 GB",
        fit.format("plenty.csv"): "the limit is 5,000",
    }
    lines = last_lines("RLIMIT_AS", 1_500_000_000, list(refusals))
    for line, cause in zip(lines, refusals.values(), strict=True):
        assert line.startswith("Error: ") and cause in line


def test_a_full_disk_leaves_the_earlier_files():
    """A limit on a file's size fails a write as a full disk does."""
    writers = {
        "old.npz": "fit shops.csv --target sales --task shop --no-compare -o {}",
        "old.html": "relate shops.csv --report {}",
    }
    for suffix in ("csv", "csv.gz", "parquet", "xlsx"):
        writers[f"old.{suffix}"] = "predict model.npz shops.csv -o {}"
    for name in writers:
        Path(name).write_text("earlier")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    lines = last_lines("RLIMIT_FSIZE", 4000, [line.format(name) for name, line in writers.items()])
    for line, name in zip(lines, writers, strict=True):
        assert line.startswith(f"Error: {name}: ") and "too large" in line
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


# Stop when all is written and nothing is renamed.
STALLED = """
import os, time
from kinlearn.cli import run
os.fsync = lambda _: (print(flush=True), time.sleep(600))
run()
"""


@pytest.mark.parametrize(("name", "n_drafts"), [("SIGKILL", 1), ("SIGTERM", 0)])
def test_a_kill_while_writing_leaves_the_earlier_file(name, n_drafts):
    Path("out.csv").write_text("earlier")
    command = [sys.executable, "-c", STALLED, "predict", "model.npz", "shops.csv", "-o", "out.csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        process.send_signal(getattr(signal, name))
    assert Path("out.csv").read_text() == "earlier"
    assert len(list(Path().glob(".kinlearn-*"))) == n_drafts
