"""A linear model's file is searched for values that were planted in its training rows."""

import numpy as np
import polars as pl
import pytest

import kinlearn

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
N_ROWS = 600
PLANTED = np.arange(0, N_ROWS, 7)


def table(seed=0):
    """The planted rows lie inside each column's range, since a file holds its ends and its median."""
    rng, g = np.random.default_rng(seed), np.arange(N_ROWS) % 5
    X = rng.normal(size=(N_ROWS, 3))
    X[PLANTED] = rng.uniform(0.5, 1.5, (len(PLANTED), 3))
    y = X @ [1 + seed, -1, 0.2] + g * X[:, 2] / 4 + rng.normal(size=N_ROWS)
    y[PLANTED] = rng.uniform(0.6, 1.6, len(PLANTED))
    return pl.DataFrame(X, list("abc")).with_columns(g=g, y=y)


def n_planted(path, *frames):
    """As they are, centred, or standardised; in the arrays, or in the JSON."""
    with np.load(path) as file:
        text, arrays = bytes(file["kinlearn"]).decode(), [file[name] for name in file.files]
    stored = np.concatenate([each.ravel() for each in arrays if each.dtype.kind == "f"])
    found = 0
    for column in (frame[name].to_numpy() for frame in frames for name in "abcy"):
        centred = column - column.mean()
        for values in (column, centred, centred / column.std()):
            found += (np.abs(values[PLANTED, None] - stored) < 1e-10).any(axis=1).sum()
        found += sum(repr(value)[:12] in text for value in column[PLANTED].tolist())
    return found


def with_labels(frame):
    return frame.with_columns(y=pl.col("y") > 1)


def test_the_search_finds_a_kernel_models_rows(tmp_path):
    frame = table()
    model = kinlearn.MultiTaskSVC("g", kernel="rbf").fit(frame.drop("y"), frame["y"] > 1)
    kinlearn.save(model, tmp_path / "m.npz")
    assert n_planted(tmp_path / "m.npz", frame) > 50


@pytest.mark.parametrize(
    "model",
    [
        kinlearn.MultiTaskSVC("g"),
        kinlearn.MultiTaskNPSVC("g"),
        kinlearn.MultiTaskTwinSVC("g"),
        kinlearn.MultiTaskRidge("g"),
        kinlearn.MultiTaskRidgeClassifier("g"),
        kinlearn.MultiTaskTransferLasso("g", cv=2),
        kinlearn.TransferLassoCV(n_alphas=3, cv=2),
        kinlearn.TransferLogisticRegression(),
        kinlearn.MixedRegressor("~ a + b + c + (c | g)"),
        kinlearn.MixedClassifier("~ a + b + c + (1 | g)"),
        kinlearn.MixedBoostingRegressor("g", shape="linear"),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_saved_estimator(model, tmp_path):
    frame, path = table(), tmp_path / "m.npz"
    X, is_classifier = frame.drop("y"), model.__sklearn_tags__().estimator_type == "classifier"
    kinlearn.save(model.fit(X, frame["y"] > 1 if is_classifier else frame["y"]), path)
    assert n_planted(path, frame) == 0
    np.testing.assert_array_equal(kinlearn.load(path).predict(X), model.predict(X))


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        (False, {"task": "g"}),
        (False, {"task": "g", "model": "lasso"}),
        (False, {"task": "g", "model": "mixed"}),
        (False, {"formula": "y ~ a + b + c + (1 | g)"}),
        (True, {"task": "g"}),
        (True, {"task": "g", "model": "npsvm"}),
        (True, {"task": "g", "model": "svm"}),
        (True, {"task": "g", "model": "twin"}),
    ],
)
def test_fit_and_update(labels, options, tmp_path, few_folds):
    frames, first, second = (table(0), table(1)), tmp_path / "1.npz", tmp_path / "2.npz"
    old, new = map(with_labels, frames) if labels else frames
    kinlearn.fit(old, "y", compare=False, output=first, **options)
    assert n_planted(first, *frames) == 0
    if options.get("model") not in ("npsvm", "svm", "twin"):  # an SVM cannot be refreshed
        kinlearn.update(first, new, compare=False, output=second)
        assert n_planted(second, *frames) == 0


def test_import_and_stream(tmp_path):
    frame, path = table(), tmp_path / "m.npz"
    kinlearn.import_model({"Intercept": 0.0, "a": 1.0, "b": -1.0}, frame, "y", output=path)
    assert n_planted(path, frame) == 0
    with_labels(frame).write_csv(tmp_path / "a.csv")
    kinlearn.stream(tmp_path / "a.csv", labels="y", output=path)
    assert n_planted(path, frame) == 0


def test_a_ridges_saved_axes_give_the_same_intervals_and_no_row(tmp_path):
    """With fewer rows in a task than features, the fit in memory holds the task's first row, scaled."""
    rng = np.random.default_rng(0)
    X = np.column_stack([np.arange(80) % 20, rng.normal(size=(80, 6))])
    y = (X[:, 1:] * rng.normal(size=(20, 6))[np.arange(80) % 20]).sum(axis=1) + rng.normal(size=80)
    kinlearn.save(model := kinlearn.MultiTaskRidge(0).fit(X, y), tmp_path / "m.npz")
    loaded = kinlearn.load(tmp_path / "m.npz")
    np.testing.assert_allclose(loaded.predict_interval(X), model.predict_interval(X), atol=1e-8)

    def n_rows_held(posterior):
        rows, axes = (X[:, 1:] - posterior["origin"]) / posterior["scale"], posterior["whitened"]
        ratios = axes[:, :-1] / axes[:, -1:]
        return (np.abs(ratios[:, None] - rows).max(axis=2) < 1e-8).sum()

    assert n_rows_held(model.posterior_) >= 20 and n_rows_held(loaded.posterior_) == 0


def test_a_mixed_model_does_not_hold_the_row_of_a_group_of_one():
    frame = table().with_columns(g=(pl.int_range(N_ROWS) - 590).clip(0))
    frame = frame.with_columns(y=pl.col("y") + 3 * pl.col("g"))
    variance = kinlearn.MixedRegressor("y ~ a + b + c + (1 | g)").fit(frame).result_.variance
    couplings = variance.groups[0].coupling[1:10]  # nine different rows, each in a level of its own
    assert couplings.any() and np.ptp(couplings, axis=0).max() < 1e-12
