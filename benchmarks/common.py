"""Timing, data and tables for the benchmarks."""

import os
import statistics
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

ROOT = Path(__file__).resolve().parents[1]
DATA = Path(os.environ.get("KINLEARN_DATA", ROOT.parent / "shared" / "data"))


def read(name):
    return pl.read_csv(DATA / name, infer_schema_length=None)


def timed(run, repeats=7, budget=10.0, clock=time.perf_counter):
    """The median seconds of `run` and its last result, from as many repeats as fit the budget."""
    seconds = []
    while len(seconds) < repeats and sum(seconds) < budget:
        start = clock()
        result = run()
        seconds.append(clock() - start)
    return statistics.median(seconds), result


def in_turns(*runs, turns=7):
    """Each run's median seconds, alternating so that a change in the machine's load falls on all."""
    return np.median([[timed(run, 5, 0.4)[0] for run in runs] for _ in range(turns)], axis=0)


class Timing(NamedTuple):
    first: float
    later: float
    result: object


def first_and_later(*runs, turns):
    """Each long run's first seconds and result, and its median over later `turns`, alternating."""
    first, *later = ([timed(run, 1) for run in runs] for _ in range(1 + turns))
    medians = np.median([[seconds for seconds, _ in turn] for turn in later], axis=0)
    return [Timing(once, rest, result) for (once, result), rest in zip(first, medians, strict=True)]


def duration(seconds):
    if seconds >= 999.5:
        return f"{seconds / 60:.0f} min"
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def times(ratio):
    return f"{ratio:,.0f}x" if ratio >= 20 else f"{ratio:.1f}x" if ratio >= 2 else f"{ratio:.2f}x"


def mean_and_error(values, digits=4, sign=""):
    error = np.std(values, ddof=1) / len(values) ** 0.5
    return f"{np.mean(values):{sign}.{digits}f} ± {error:.{digits}f}"


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def peak_memory():
    """This process's peak resident bytes (Linux). Unlike getrusage's, it is not inherited."""
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.split("VmHWM:")[1].split()[0])


def split_within(tasks, train, seed):
    """A mask of `train` rows of each task, or of that share of it if below 1."""
    draws = pl.DataFrame({"task": tasks, "draw": np.random.default_rng(seed).random(len(tasks))})
    quota = train if train >= 1 else (train * pl.len().over("task")).round()
    return draws.select(pl.col("draw").rank().over("task") <= quota).to_series().to_numpy()
