"""A million rows: time beside one XᵀX, memory beside the data, and growth with rows."""

from common import duration, in_turns, peak_memory, table, times
from svm_data import dense_tasks
from threadpoolctl import ThreadpoolController

from kinlearn import MultiTaskNPSVC

BLAS = ThreadpoolController()


def fit(X, y, n_jobs=1):
    model = MultiTaskNPSVC(0, tol=1e-4, n_jobs=n_jobs).fit(X, y)
    assert model.dual_gap_ <= 1e-4


def on_two_threads(run):
    with BLAS.limit(limits=2):
        run()


def report():
    after_imports = peak_memory()
    X, y = dense_tasks(1_000_000, 20, 1000)
    fit(X, y)
    memory = peak_memory() - after_imports
    features = X[:, 1:].copy()
    small = dense_tasks(100_000, 20, 100)
    seconds, product, two_threads, two_thread_product, tenth, few_tasks = in_turns(
        lambda: fit(X, y),
        lambda: features.T @ features,
        lambda: fit(X, y, 2),
        lambda: on_two_threads(lambda: features.T @ features),
        lambda: fit(X[:100_000], y[:100_000]),
        lambda: fit(*small),
    )
    return table(
        ["measure", "kinlearn", "against", "ratio", "target"],
        [
            [
                "time, against one `X.T @ X`",
                duration(seconds),
                duration(product),
                times(seconds / product),
                "at most 100x",
            ],
            [
                "the same, both on two threads",
                duration(two_threads),
                duration(two_thread_product),
                times(two_threads / two_thread_product),
                "at most 100x",
            ],
            [
                "peak memory, the data included, against the features",
                f"{memory / 1e6:.0f} MB",
                f"{features.nbytes / 1e6:.0f} MB",
                times(memory / features.nbytes),
                "at most 4x",
            ],
            [
                "time, against a tenth of the rows in the same tasks",
                duration(seconds),
                duration(tenth),
                times(seconds / tenth),
                "at most 13x",
            ],
            [
                "time, against a tenth of the rows and of the tasks",
                duration(seconds),
                duration(few_tasks),
                times(seconds / few_tasks),
                "at most 13x",
            ],
            [
                "time on one thread, against two",
                duration(seconds),
                duration(two_threads),
                times(seconds / two_threads),
                "",
            ],
        ],
    )
