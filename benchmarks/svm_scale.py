"""A million rows: time beside one XᵀX, memory beside the data, and growth with rows."""

from common import duration, in_turns, peak_memory, table, times
from svm_data import dense_tasks

from kinlearn import MultiTaskNPSVC


def fit(X, y):
    model = MultiTaskNPSVC(0, tol=1e-4, n_jobs=1).fit(X, y)
    assert model.dual_gap_ <= 1e-4


def report():
    after_imports = peak_memory()
    X, y = dense_tasks(1_000_000, 20, 1000)
    fit(X, y)
    memory = peak_memory() - after_imports
    features, small = X[:, 1:].copy(), dense_tasks(100_000, 20, 100)
    others = {
        "one `X.T @ X`": lambda: features.T @ features,
        "a tenth of the rows in the same tasks": lambda: fit(X[:100_000], y[:100_000]),
        "a tenth of the rows and of the tasks": lambda: fit(*small),
    }
    ours, *theirs = in_turns(lambda: fit(X, y), *others.values(), turns=5)
    rows = [
        [f"time, against {name}", duration(ours), duration(each), times(ours / each)]
        for name, each in zip(others, theirs, strict=True)
    ]
    sizes = [f"{each / 1e6:.0f} MB" for each in (memory, features.nbytes)]
    title = "peak memory, the data included, against the features"
    rows.append([title, *sizes, times(memory / features.nbytes)])
    return table(["measure", "kinlearn", "against", "ratio"], rows)
