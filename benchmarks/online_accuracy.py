"""`stream` with its defaults, against a tuned Vowpal Wabbit and the majority. Nothing is timed."""

import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from common import DATA, read, table
from online_data import rcv1, write_lines
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import f1_score
from sklearn.preprocessing import MultiLabelBinarizer, StandardScaler, normalize
from vowpalwabbit import Workspace

import kinlearn

GRID = [
    f"--loss_function {loss} -l {rate}"
    for loss in ("hinge", "logistic", "squared")
    for rate in (0.1, 0.5, 2, 8, 32)
]


class Stream(NamedTuple):
    """The first `n_train` rows train. With no `frame`, kinlearn reads X and Y as svmlight."""

    X: sparse.csr_matrix
    Y: np.ndarray
    n_train: int
    frame: pl.DataFrame | None = None
    labels: str | None = None
    names: list[str] | None = None


def reuters(is_usual):
    """In time order. The usual set has the 90 topics of both splits, and the stories that have one."""
    frame = pl.read_parquet(DATA / "reuters21578_modapte.parquet")
    train, test = (frame.filter(split=split) for split in ("train", "test"))
    frame = pl.concat([train, test])
    if is_usual:
        both = set(train["topics"].explode().drop_nulls()) & set(test["topics"].explode())
        topics = pl.col("topics").list.eval(pl.element().filter(pl.element().is_in(sorted(both))))
        frame = frame.with_columns(topics).filter(pl.col("topics").list.len() > 0)
    n_train, binarizer = (frame["split"] == "train").sum(), MultiLabelBinarizer()
    text = (frame["title"].fill_null("") + "\n" + frame["body"].fill_null("")).to_list()
    X = TfidfVectorizer(sublinear_tf=True).fit(text[:n_train]).transform(text)
    Y = binarizer.fit_transform(frame["topics"].to_list())
    frame = frame.select("topics", "title", "body")
    return Stream(X, Y, n_train, frame, "topics", list(binarizer.classes_))


def rcv1_subset():
    X, Y, frame = rcv1()
    parts = [((frame["subset"] == 1) & (frame["split"] == s)).arg_true() for s in ("train", "test")]
    rows = np.concatenate(parts)
    return Stream(X[rows], Y[rows], len(parts[0]))


def standardised(frame, n_train):
    X = frame.to_numpy()
    return sparse.csr_matrix(StandardScaler().fit(X[:n_train]).transform(X))


def multilabel(name):
    frame = read(name).sort("split", descending=True, maintain_order=True)
    n_train, frame = (frame["split"] == "train").sum(), frame.drop("split")
    Y = frame.select("^label_.*$")
    X = standardised(frame.drop(Y.columns), n_train)
    return Stream(X, Y.to_numpy(), n_train, frame, "label_*", Y.columns)


def letter():
    frame = read("letter.csv")
    names = sorted(set(frame["letter"]))
    Y = frame["letter"].to_numpy()[:, None] == np.array(names)
    return Stream(standardised(frame.drop("letter"), 16_000), Y, 16_000, frame, "letter", names)


def mnist(n_train=20_000):
    with np.load(DATA / "mnist.npz") as file:
        X, y = (np.concatenate([file[f"{v}_train"][:n_train], file[f"{v}_test"]]) for v in "Xy")
    X = normalize(sparse.csr_matrix(X.reshape(len(X), -1).astype(float)))
    return Stream(X, y[:, None] == np.arange(10), n_train)


STREAMS = {
    "Reuters, 90 topics": lambda: reuters(True),
    "Reuters, all stories": lambda: reuters(False),
    "RCV1, subset 1": rcv1_subset,
    "yeast": lambda: multilabel("yeast.csv.gz"),
    "emotions": lambda: multilabel("emotions.csv"),
    "letter": letter,
    "MNIST, 20,000 rows": mnist,
}


def as_matrix(lists, names):
    places = {name: place for place, name in enumerate(names)}
    answers = np.zeros((len(lists), len(names)), bool)
    for row, labels in zip(answers, lists, strict=True):
        row[[places[label] for label in labels.strip().split(",") if label]] = True
    return answers


def ours(stream, folder):
    X, Y, n, frame, labels, names = stream
    if frame is None:
        train, test, names = folder / "train.svm", folder / "test.svm", map(str, range(Y.shape[1]))
        write_lines(train, X[:n], Y[:n])
        write_lines(test, X[n:], Y[n:])
    else:
        train, test = frame[:n], frame[n:]
    result = kinlearn.stream(train, labels)
    summary = result.to_dict()
    setting = f"the defaults chose C {summary['C']:g}" + ", averaged" * summary["average"]
    return setting, as_matrix(result.predict(test)["prediction"], list(names))


def wabbit(stream, folder):
    """Its setting is the best on the last quarter of the training rows."""
    X, Y, n = stream[:3]
    is_single, k = (Y.sum(axis=1) == 1).all(), Y.shape[1]
    # --oaa counts classes from 1.
    written = np.pad(Y, [(0, 0), (1, 0)]) if is_single else Y
    options = f"--{'oaa' if is_single else 'multilabel_oaa'} {k} -b {23 if k > 30 else 18}"
    cuts = {"most": (0, 3 * n // 4), "rest": (3 * n // 4, n), "test": (n, len(Y))}
    for name, (first, last) in cuts.items():
        write_lines(folder / name, X[first:last], written[first:last], "| ")
    (folder / "all").write_bytes((folder / "most").read_bytes() + (folder / "rest").read_bytes())

    def answers(setting, train, test):
        model, out = folder / "model", folder / "out"
        Workspace(f"{options} {setting} --quiet -d {folder / train} -f {model}").finish()
        Workspace(f"--quiet -t -i {model} -d {folder / test} -p {out}").finish()
        names = [str(label + is_single) for label in range(k)]
        return as_matrix(out.read_text().splitlines(), names)

    def errors(setting):
        return scores(answers(setting, "most", "rest"), Y[slice(*cuts["rest"])])[:2]

    setting = min(GRID, key=errors)
    return f"`{setting}`", answers(setting, "all", "test")


def majority(stream, _):
    """Where every training row has a label, it gives at least the commonest."""
    Y, n = stream.Y, stream.n_train
    shares = Y[:n].mean(axis=0)
    usual = (shares > 0.5) | ((shares == shares.max()) & Y[:n].any(axis=1).all())
    return "", np.tile(usual, (len(Y) - n, 1))


def scores(answers, Y):
    """Macro-F1 is over the labels that these rows have."""
    Y = Y.astype(bool)
    wrong, present = answers != Y, Y.any(axis=0)
    macro = f1_score(Y[:, present], answers[:, present], average="macro")
    return wrong.any(axis=1).mean(), wrong.mean(), f1_score(Y, answers, average="micro"), macro


LEARNERS = {"kinlearn": ours, "Vowpal Wabbit": wabbit, "the majority": majority}


def report():
    lines = []
    for name, load in STREAMS.items():
        stream = load()
        for title, learner in LEARNERS.items():
            with tempfile.TemporaryDirectory() as folder:
                setting, answers = learner(stream, Path(folder))
            rows, labels, micro, macro = scores(answers, stream.Y[stream.n_train :])
            cells = [f"{rows:.1%}", f"{labels:.3%}", f"{micro:.4f}", f"{macro:.4f}"]
            lines.append([name, title, setting, *cells])
    header = ["stream", "learner", "setting", "rows wrong", "labels wrong", "micro-F1", "macro-F1"]
    return table(header, lines)
