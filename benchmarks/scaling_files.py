"""The commands' peak memory on tables of 2 and of 20 million rows. They need 6 GB of disk."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from common import duration, table
from run import THREAD_LIMITS

N_FEATURES, N_TASKS, FILE_ROWS = 20, 1000, 500_000
SIZES = (2_000_000, 20_000_000)
COMMANDS = [
    ("CSV", "fit {} --target y --task task --model ridge -o model.npz"),
    ("Parquet", "fit {} --target y --task task --model ridge -o model.npz"),
    ("CSV", "embed {} --drop y,task -o out.parquet"),
    ("Parquet", "fit {} --target y --task task --model lasso --no-compare -o lasso.npz"),
    ("Parquet", "update lasso.npz {} --no-compare -o new.npz"),
    ("Parquet", "predict model.npz {} -o out.parquet"),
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
    """Seconds and peak resident bytes of a new process, which may use every core."""
    environment = {k: v for k, v in os.environ.items() if k not in THREAD_LIMITS}
    start = time.perf_counter()
    command = [sys.executable, "-c", MEASURED, *arguments]
    subprocess.run(command, cwd=folder, env=environment, check=True, stdout=subprocess.DEVNULL)
    peak = (folder / "status").read_text().split("VmHWM:")[1].split()[0]
    return time.perf_counter() - start, 1024 * int(peak)


def report():
    lines = [[f"`{line.split(' -o ')[0].format('DATA')}`", form] for form, line in COMMANDS]
    with tempfile.TemporaryDirectory() as name:
        for n_rows in SIZES:
            grow(folder := Path(name), n_rows)
            for line, (form, command) in zip(lines, COMMANDS, strict=True):
                seconds, peak = measure(folder, command.format(form).split())
                line.append(f"{peak / 1e6:.0f} MB, {duration(seconds)}")
        size = (folder / "CSV").stat().st_size
    header = ["command", "reading", *(f"{n_rows:,} rows" for n_rows in SIZES)]
    return f"{table(header, lines)}\n\nThe larger CSV file has {size / 1e9:.1f} GB."
