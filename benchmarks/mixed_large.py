"""Two large designs, beside lme4 and GPBoost. Each fit has a process of its own.

A peer is stopped after KINLEARN_PEER_SECONDS of processor time, by default 600.
"""

import os
import resource
import subprocess
import sys

import numpy as np
import polars as pl
from common import duration, peak_memory, table, times
from mixed_common import Case, ours, processor_time, random_case, theirs

LIMIT = int(os.environ.get("KINLEARN_PEER_SECONDS", 600))
DESIGNS = {
    "250,000 rows in 125,000 groups": (250_000, 125_000),
    "1,000,000 rows, 50,000 x 10,000 crossed": (1_000_000, 50_000, 10_000),
}


def design(n, *sizes):
    rng = np.random.default_rng(0)
    x, codes = (
        rng.normal(size=n),
        {f"g{k}": rng.permutation(n) % size for k, size in enumerate(sizes)},
    )
    y = x + rng.normal(size=n) + sum(rng.normal(0, 0.7, n)[each] for each in codes.values())
    formula = "y ~ x" + "".join(f" + (1 | {name})" for name in codes)
    return Case("", pl.DataFrame({"y": y, "x": x, **codes}), formula, reml=False)


def gpboost_fit(frame):
    import gpboost

    model = gpboost.GPModel(group_data=frame.drop("y", "x").to_numpy())
    model.fit(frame["y"].to_numpy(), np.column_stack([np.ones(frame.height), frame["x"]]))
    return 2 * model.get_current_neg_log_likelihood()


def measure(who, *shape):
    resource.setrlimit(resource.RLIMIT_CPU, (LIMIT, LIMIT))
    case = design(*shape)
    if who == "kinlearn":
        ours(random_case(0))  # loads the compiled loops
        seconds, deviance, *_ = ours(case, repeats=3)[0]
    elif who == "GPBoost":
        import gpboost  # noqa: F401  (so that the import is not timed)

        seconds, deviance = processor_time(lambda: gpboost_fit(case.frame), 1)
    else:
        seconds, deviance, *_ = theirs([(case, "lme4")])[0]
    print(seconds, deviance, peak_memory())


def in_a_process(who, shape):
    code = f"import mixed_large; mixed_large.measure({who!r}, *{shape})"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    if done.returncode == -9 or "SIGKILL" in done.stderr:
        return None
    assert not done.returncode, done.stderr
    return [float(word) for word in done.stdout.split()[-3:]]


def report():
    rows = []
    for name, shape in DESIGNS.items():
        found, *peers = (in_a_process(who, shape) for who in ("kinlearn", "lme4", "GPBoost"))
        ended = [peer for peer in peers if peer]
        lead = (
            times(min(peer[0] for peer in ended) / found[0])
            if ended
            else f"over {times(LIMIT / found[0])}"
        )
        seconds = [
            duration(each[0]) if each else f"stopped at {LIMIT} s" for each in (found, *peers)
        ]
        excess = f"{found[1] - min(peer[1] for peer in ended):+.2f}" if ended else ""
        rows.append([name, *seconds, lead, f"{found[2] / 1e9:.2f} GB", excess])
    header = ["design", "kinlearn", "lme4", "GPBoost", "lead", "kinlearn's peak memory"]
    return table([*header, "−2 log-likelihood, over theirs"], rows)
