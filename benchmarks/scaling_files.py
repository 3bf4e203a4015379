"""The commands' peak memory on tables of up to 20 million rows. They need 6 GB of disk."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from common import duration, table

N_FEATURES, N_TASKS, FILE_ROWS = 20, 1000, 500_000
SIZES = (1_000_000, 4_000_000, 20_000_000)
N_AT_FULL_SIZE = 2  # only the first commands run at the last size
COMMANDS = [
    ("CSV", "fit {} --target y --task task --model ridge -o model.npz"),
    ("Parquet", "embed {} --drop y,task -o out.parquet"),
    ("Parquet", "fit {} --target y --task task --model lasso --no-compare -o lasso.npz"),
    ("Parquet", "update lasso.npz {} --no-compare -o new.npz"),
    ("Parquet", "update lasso.npz {} --no-compare --out-of-core -o new.npz"),
    ("CSV", "predict model.npz {} -o out.csv"),
    ("Parquet", "relate {} --x x0* --y y --n-features 100"),
]
MEASURED = """
import atexit, sys
from pathlib import Path
from kinlearn.cli import main
atexit.register(lambda: Path("status").write_text(Path("/proc/self/status").read_text()))
main(sys.argv[1:])
"""


def rows(seed, n_rows=FILE_ROWS):
    """Every file has every task, in no order."""
    planes = np.random.default_rng(0).normal(1, 0.5, (N_TASKS, N_FEATURES))
    rng = np.random.default_rng(seed + 1)
    X, tasks = (
        rng.standard_normal((n_rows, N_FEATURES)).round(4),
        rng.integers(N_TASKS, size=n_rows),
    )
    y = (X * planes[tasks]).sum(axis=1) + rng.normal(0, 3, n_rows)
    frame = pl.from_numpy(X, [f"x{j:02}" for j in range(N_FEATURES)], orient="row")
    return frame.with_columns(task=pl.format("t{}", pl.Series(tasks)), y=y.round(4))


def grow(folder, n_rows):
    """Add to the CSV file and to the folder of Parquet until each has `n_rows`."""
    (folder / "Parquet").mkdir(exist_ok=True)
    with open(folder / "CSV", "ab") as text:
        for k in range(len(os.listdir(folder / "Parquet")), n_rows // FILE_ROWS):
            frame = rows(k)
            frame.write_parquet(folder / "Parquet" / f"{k}.parquet")
            frame.write_csv(text, include_header=not k)


def measure(folder, arguments):
    """The processor's seconds, and the peak resident bytes, of a new process."""
    start, command = sum(os.times()[2:4]), [sys.executable, "-c", MEASURED, *arguments]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    peak = (folder / "status").read_text().split("VmHWM:")[1].split()[0]
    return sum(os.times()[2:4]) - start, 1024 * int(peak)


def report():
    lines = [[f"`{line.split(' -o ')[0].format('DATA')}`", form] for form, line in COMMANDS]
    with tempfile.TemporaryDirectory() as name:
        for n_rows in SIZES:
            grow(folder := Path(name), n_rows)
            for k, (form, command) in enumerate(COMMANDS):
                if n_rows == SIZES[-1] and k >= N_AT_FULL_SIZE:
                    lines[k].append("")
                else:
                    seconds, peak = measure(folder, command.format(form).split())
                    lines[k].append(f"{peak / 1e6:.0f} MB, {duration(seconds)}")
        size = (folder / "CSV").stat().st_size
    header = ["command", "reading", *(f"{n_rows:,} rows" for n_rows in SIZES)]
    return f"{table(header, lines)}\n\nThe largest CSV file has {size / 1e9:.1f} GB."
