"""The default commands, comparison included, on tables with many labels, many columns or a kernel."""

import time
import warnings

from common import duration, read, table, timed

import kinlearn

CASES = {
    "`fit` on letter: 20,000 x 16, 26 labels": lambda: kinlearn.fit(read("letter.csv"), "letter"),
    "`fit` on Isolet: 4,197 x 617, 14 labels, 5 tasks": lambda: kinlearn.fit(
        read("isolet_a_to_n.csv.gz"), "letter", "task"
    ),
    "`fit --kernel rbf` on Monks: 1,711 x 6, 3 tasks": lambda: kinlearn.fit(
        read("monks.csv"), "label", "task", drop="split", kernel="rbf"
    ),
    "`backtest` on the e-mail list: 30 batches of 50 x 913": lambda: kinlearn.backtest(
        read("email_list.csv.gz"), "interesting", batch_size=50
    ),
}


def row(name):
    seconds, result = timed(CASES[name], 1, clock=time.process_time)
    comparison = result.comparison
    entries = getattr(comparison, "entries", None) or comparison.policies[1:]
    losses = {each.name: f"{each.scores['log_loss']:.4f}" for each in entries}
    return [name, duration(seconds), losses[entries[0].name], losses.get("gradient boosting", "")]


def report():
    warnings.simplefilter("ignore")
    few = read("monks.csv")[::9].drop("split")
    for kernel in ("linear", "rbf"):  # compile first
        kinlearn.fit(few, "label", "task", kernel=kernel, compare=False)
    kinlearn.backtest(few, "label", batch_size=40)
    return table(["command", "processor time", "held-out log loss", "boosting's"], map(row, CASES))
