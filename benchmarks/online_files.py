"""From a file to a saved model, against Vowpal Wabbit."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import duration, table, timed, times
from online_data import rcv1, reuters, write_lines
from vowpalwabbit import Workspace

import kinlearn

REPEATS = 10  # of the file, for the run that shows little of the start-up
BUDGET = 3


class Ours:
    name, bar = "kinlearn", ""

    def __init__(self, C):
        self.grid = [C]

    def learn(self, path, C):
        kinlearn.stream(path, C=C, output=f"{path}.model")

    def command(self, path, C):
        return [
            "-m",
            "kinlearn",
            "stream",
            path,
            *(["-C", str(C)] if C else []),
            "-o",
            f"{path}.model",
        ]

    def predict(self, trained, path):
        return kinlearn.predict(f"{trained}.model", path)["prediction"].to_list()


class Wabbit:
    bar = "| "
    grid = tuple(
        f"--loss_function {loss} -l {rate}"
        for loss in ("hinge", "logistic")
        for rate in (0.5, 2, 8)
    )

    def __init__(self, n_labels, bits):
        self.name, self.options = (
            f"Vowpal Wabbit, -b {bits}",
            f"--multilabel_oaa {n_labels} -b {bits}",
        )

    def arguments(self, path, setting):
        return f"{self.options} {setting} --quiet -d {path} -f {path}.model"

    def learn(self, path, setting):
        Workspace(self.arguments(path, setting)).finish()

    def command(self, path, setting):
        return [
            "-c",
            f"import vowpalwabbit as v; v.Workspace({self.arguments(path, setting)!r}).finish()",
        ]

    def predict(self, trained, path):
        Workspace(f"--quiet -t -i {trained}.model -d {path} -p {path}.out").finish()
        return Path(f"{path}.out").read_text().splitlines()


def held_out_errors(learner, setting, folder, X, Y, train, test):
    paths = [f"{folder}/train", f"{folder}/test"]
    for path, rows in zip(paths, (train, test), strict=True):
        write_lines(path, X[rows], Y[rows], learner.bar)
    learner.learn(paths[0], setting)
    predicted = np.zeros_like(Y[test])
    for row, labels in zip(predicted, learner.predict(*paths), strict=True):
        row[[int(label) for label in labels.strip().split(",") if label]] = 1
    wrong = predicted != Y[test]
    return wrong.any(1).mean(), wrong.mean()


def measure(learner, folder, X, Y, train, test):
    """The setting is chosen on the last quarter of the training rows."""
    inner = np.split(train, [3 * len(train) // 4])
    setting = min(learner.grid, key=lambda s: held_out_errors(learner, s, folder, X, Y, *inner))
    errors = held_out_errors(learner, setting, folder, X, Y, train, test)
    once, long = f"{folder}/once", f"{folder}/long"
    write_lines(once, X, Y, learner.bar)
    with open(long, "wb") as target:
        for _ in range(REPEATS):
            with open(once, "rb") as source:
                shutil.copyfileobj(source, target)

    def command(path):
        subprocess.run(
            [sys.executable, *learner.command(path, setting)], check=True, capture_output=True
        )

    runs = [lambda: learner.learn(once, setting), lambda: command(once), lambda: command(long)]
    return setting, errors, [timed(run, budget=BUDGET)[0] for run in runs]


def report():
    lines = []
    for name, load in (("RCV1", rcv1), ("Reuters", reuters)):
        X, Y, frame = load()
        first = (frame["subset"] == 1).to_numpy() if name == "RCV1" else True
        parts = [
            np.flatnonzero(first & (frame["split"] == s).to_numpy()) for s in ("train", "test")
        ]
        own = None
        for learner in (Ours(None), Ours(4), Wabbit(Y.shape[1], 18), Wabbit(Y.shape[1], 23)):
            with tempfile.TemporaryDirectory() as folder:
                setting, errors, seconds = measure(learner, folder, X, Y, *parts)
            cells = [
                duration(s) + (f", {times(s / own[i])}" if own else "")
                for i, s in enumerate(seconds)
            ]
            own = own or seconds
            flags = f"-C {setting}" if isinstance(learner, Ours) else setting
            shown = f"`{flags}`" if setting else "the defaults"
            lines.append(
                [name, learner.name, shown, f"{errors[0]:.1%}", f"{errors[1]:.3%}", *cells]
            )
    header = [
        "stream",
        "learner",
        "setting",
        "rows wrong",
        "labels wrong",
        "in a running process",
    ]
    return table([*header, "as a command", f"as a command, {REPEATS} times the rows"], lines)
