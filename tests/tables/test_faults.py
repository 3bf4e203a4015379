"""Limits under a memory cap, a full disk, and a kill, each in a real process."""

import io
import json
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

kind, room, commands = json.loads(sys.argv[1])
result = kinlearn.fit("shops.csv", "sales", "shop", compare=False)
if kind == "RLIMIT_FSIZE":  # Matplotlib writes a cache of fonts
    kinlearn.plots(result)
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
    # A limit on file size would leave half-written bytecode behind, so -B writes none.
    script = [sys.executable, "-B", "-c", LIMITED, json.dumps([kind, room, commands])]
    return list(map(json.loads, subprocess.check_output(script, text=True).splitlines()))


def inflated(name, member):
    """A small archive that says that it unpacks to 2 GB."""
    with zipfile.ZipFile(name, "a") as archive:
        archive.writestr(member, b"")
        archive.getinfo(member).file_size = 2 * 10**9


@pytest.mark.slow
def test_input_past_a_limit_is_refused_within_a_memory_cap():
    row, rng = pl.int_range(570_000), np.random.default_rng(0)
    Path("wide.csv").write_text(
        ",".join(["y", *map("c{}".format, range(10**5))]) + "\n1" + ",1" * 10**5
    )
    pl.DataFrame(np.eye(3, 5002)).rename({"column_0": "y"}).write_csv("plenty.csv")
    many = pl.select(y=row % 7, each=row, mixed=pl.when(row % 9 > 0).then(row).otherwise(0))
    many.write_parquet("many.parquet")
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
        fit.format("many.parquet --task each --drop mixed"): "over 500,000 tasks",
        fit.format("many.parquet --categorical mixed --drop each"): "limit for a category",
        "fit shops.csv --target sales --target-type label -o new.npz": "the limit is 100",
        fit.format("levels.parquet --categorical " + ",".join(levels.columns)): "not 30,000",
        fit.format("stray.xlsx"): "reach to XFD1048576",
        fit.format("packed.xlsx"): "Unpacking packed.xlsx needs",
        "show model.npz": "Unpacking model.npz needs 2.0 GB",
        fit.format("plenty.csv"): "the limit is 5,000",
    }
    lines = last_lines("RLIMIT_AS", 1_500_000_000, list(refusals))
    for line, cause in zip(lines, refusals.values(), strict=True):
        assert line.startswith("Error: ") and cause in line


@pytest.mark.slow
def test_a_full_disk_leaves_the_earlier_files(command):
    """A limit on a file's size fails a write as a full disk does."""
    writers = {
        "old.npz": "fit shops.csv --target sales --task shop --no-compare -o {}",
        "old.html": "relate shops.csv --report {}",
    }
    for suffix in ("csv", "csv.gz", "parquet", "xlsx"):
        writers[f"old.{suffix}"] = "predict model.npz shops.csv -o {}"
    for name, line in writers.items():
        assert command(*line.format(name).split()).status == 0
    before = {path: path.read_bytes() for path in Path().iterdir()}
    lines = last_lines("RLIMIT_FSIZE", 4000, [line.format(name) for name, line in writers.items()])
    for line, name in zip(lines, writers, strict=True):
        assert line.startswith(f"Error: {name}: ") and "too large" in line
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


# Stop when all is written and nothing is renamed. The slow imports are done once, before forking.
STALLED = """
import os, signal, sys, time
import kinlearn.cli, kinlearn.multitask, kinlearn.workflows.predicting
from kinlearn.__main__ import run

ready, tell = os.pipe()
os.fsync = lambda _: (os.write(tell, b"x"), time.sleep(600))
names, sys.argv[1:] = sys.argv[1:], ["predict", "model.npz", "shops.csv", "-o", "out.csv"]
for name in names:
    if not (child := os.fork()):
        for each in (signal.SIGINT, signal.SIGHUP):  # the tests may have been started ignoring them
            signal.signal(each, signal.SIG_DFL)
        run()
    os.read(ready, 1)
    os.kill(child, getattr(signal, name))
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    print(status, sum(name.startswith(".kinlearn-") for name in os.listdir()), flush=True)
"""


@pytest.mark.slow
def test_a_signal_while_writing_leaves_the_earlier_file_and_no_traceback():
    Path("out.csv").write_text(earlier := "prediction,lower,upper\n1,0,2\n")
    command = [sys.executable, "-c", STALLED, "SIGINT", "SIGHUP", "SIGTERM", "SIGKILL"]
    run = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert run.stdout.splitlines() == ["130 0", "129 0", "143 0", "-9 1"] and not run.stderr
    assert Path("out.csv").read_text() == earlier


EARLY = """
import os, signal, sys
from kinlearn.__main__ import run
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(lambda e, a: e == "import" and a[0] == "typer" and os.kill(os.getpid(), signal.SIGINT))
run()
"""


def test_a_signal_while_the_program_loads_gives_no_traceback():
    run = subprocess.run([sys.executable, "-c", EARLY], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (130, "")


def test_a_short_write_to_unbuffered_output_is_an_error():
    line = f"ulimit -f 1; {sys.executable} -Bu -m kinlearn fit --help > out.txt"
    run = subprocess.run(["bash", "-c", line], capture_output=True, text=True)
    assert run.returncode == 1 and run.stderr.count("\n") == 1 and "too large" in run.stderr


def test_a_file_that_takes_a_little_at_a_time_gets_everything():
    class Slow(io.BytesIO):
        def write(self, content):
            return super().write(content[:1000])

    kinlearn.write_predictions("model.npz", "shops.csv", file := Slow())
    assert file.getvalue().decode() == kinlearn.predict("model.npz", "shops.csv").write_csv()


def test_no_input_is_overwritten_however_it_was_passed(monkeypatch):
    before = Path("shops.csv").read_bytes()
    Path("link.csv").symlink_to("shops.csv")
    Path("table").mkdir()
    shops().write_parquet("rows.parquet")
    Path("table/a.parquet").symlink_to("../rows.parquet")
    with open("shops.csv") as redirected, open("shops.csv", "ab") as appended:
        monkeypatch.setattr(sys, "stdin", redirected)
        pairs = [("-", "shops.csv"), ("shops.csv", appended), ("shops.csv", "link.csv")]
        for data, output in [*pairs, ("table", "rows.parquet")]:
            with pytest.raises(ValueError, match="also an input"):
                kinlearn.write_predictions("model.npz", data, output)
    assert Path("shops.csv").read_bytes() == before
