"""How often `relate` finds dependence where there is none, and where there is some."""

import warnings

import numpy as np
import polars as pl
from common import table
from scipy.signal import lfilter

import kinlearn

ROWS, GROUPS = 400, 40
PAIR_TABLES, PAIRS, VIEW_TABLES, VIEW_COLUMNS = 10, 10, 200, 2
STEP = np.arange(ROWS)
GROUP, WEEK = np.divmod(STEP, ROWS // GROUPS)
DATES = {"date": np.datetime64("2020-01-01") + STEP}


def noise(rng):
    return rng.normal(size=ROWS)


def walk(rng):
    return noise(rng).cumsum()


def persistent(rng):
    return lfilter([0.44], [1, -0.9], noise(rng))


def trend(rng):
    return rng.uniform(2, 8) * STEP / ROWS + noise(rng)


def cycle(rng):
    """About 20 rows long, with a phase that drifts."""
    return lfilter([0.1], [1, -1.8, 0.9], noise(rng))


def repeated(rng):
    return np.tile(rng.normal(size=300), 3)


def grouped(rng):
    return 2 * rng.normal(size=GROUPS)[GROUP] + noise(rng)


def panel(rng):
    """Each group wanders, and so do all of them together."""
    own = noise(rng).reshape(GROUPS, -1).cumsum(axis=1).ravel()
    return own + rng.normal(size=ROWS // GROUPS).cumsum()[WEEK]


def mixed(share):
    return lambda x, other: share * x + (1 - share**2) ** 0.5 * other


# A title, a maker of columns, the table's other columns, y from x and a column of its own, and
# the options.
TASK, UNORDERED = {"task": "group"}, {"time": "none"}
CASES = [
    ("independent, `--time none`", noise, {}, mixed(0.3), UNORDERED),
    ("independent, dated", noise, DATES, mixed(0.3), {}),
    ("300 rows, each three times", repeated, {}, mixed(0.5), {}),
    ("40 groups, `--task`", grouped, {"group": GROUP}, mixed(0.5), TASK),
    ("40 walks of 10 weeks, `--task`", panel, {"group": GROUP, "week": WEEK}, mixed(0.5), TASK),
    ("random walks, dated", walk, DATES, mixed(0.5), {}),
    ("trends, no time column", trend, {}, mixed(0.5), {}),
    ("drifting cycles, dated", cycle, DATES, mixed(0.5), {}),
    ("autoregressive, y = x² + noise", persistent, {}, lambda x, other: x**2 + other, {}),
    ("random walks, wrongly `--time none`", walk, {}, mixed(0.5), UNORDERED),
]


def frame(seed, make, others, link, width, n_linked):
    """Columns x0, x1, … and y0, y1, …, of which the first `n_linked` pairs are related."""
    rng, columns = np.random.default_rng(seed), {}
    for k in range(width):
        x, y = make(rng), make(rng)
        columns |= {f"x{k}": x, f"y{k}": link(x, y) if k < n_linked else y}
    return pl.DataFrame(others | columns)


def pair_shares(make, others, link, options):
    """The shares of unrelated pairs, and of related ones, that have a p-value of 0.05 or less."""
    false, true = [], []
    for seed in range(PAIR_TABLES):
        data = frame(seed, make, others, link, PAIRS, PAIRS)
        for pair in kinlearn.relate(data, seed=seed, **options).pairs:
            (true if pair["x"][1:] == pair["y"][1:] else false).append(pair["p_value"] <= 0.05)
    return np.mean(false), np.mean(true)


def view_share(make, others, link, options, n_linked, n_tables):
    found = 0
    for seed in range(n_tables):
        data = frame(seed, make, others, link, VIEW_COLUMNS, n_linked)
        result = kinlearn.relate(data, "x*", "y*", components=1, seed=seed, **options)
        found += result.components[0]["p_value"] <= 0.05
    return found / n_tables


def report():
    warnings.simplefilter("ignore")
    rows = []
    for title, *case in CASES:
        views = view_share(*case, 0, VIEW_TABLES), view_share(*case, 1, VIEW_TABLES // 4)
        rows.append([title, *(f"{share:.1%}" for share in (*pair_shares(*case), *views))])
    titles = ["pairs: false", "pairs: found", "two views: false", "two views: found"]
    return table(["rows", *titles], rows)
