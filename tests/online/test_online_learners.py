"""The estimators: limiting cases, batching, tallies, saving and awkward input."""

import copy

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import f1_score

import kinlearn
from kinlearn import (
    SharedLossClassifier,
    SharedLossCodeClassifier,
    SharedLossOneClass,
    SharedLossRegressor,
)


def labelled(n=120, d=12, k=9, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, d)) * (random.random((n, d)) < 0.5)
    return X, (X @ random.normal(size=(d, k)) > 0.5) * 1.0


def cases():
    X, Y = labelled()
    gaps = np.where(np.random.default_rng(1).random(Y.shape) < 0.2, np.nan, Y)
    return [
        (SharedLossClassifier(np.inf), X, gaps),
        (SharedLossClassifier(1.5, update="infinite-horizon", average=True), X, gaps),
        (SharedLossClassifier("r-max", r=3, update="perceptron", horizon=120), X, gaps),
        (SharedLossClassifier(2, average=True), X.astype(np.float32), gaps),
        (SharedLossRegressor(3, average=True), X, gaps),
        (SharedLossOneClass(average=True), X, np.zeros(len(X))),
        (SharedLossCodeClassifier(), X, np.array(list("abc"))[np.arange(len(X)) % 3]),
    ]


def test_l1_is_passive_aggressive_for_each_label():
    X, Y = labelled()
    model = SharedLossClassifier(1, C=0.2, fit_intercept=False).fit(X, Y)
    settings = {"fit_intercept": False, "shuffle": False, "max_iter": 1, "tol": None}
    try:
        peer = SGDClassifier(penalty=None, learning_rate="pa1", eta0=0.2, **settings).fit(
            X, Y[:, 0]
        )
    except ValueError:  # before scikit-learn 1.8
        from sklearn.linear_model import PassiveAggressiveClassifier

        peer = PassiveAggressiveClassifier(C=0.2, **settings)
    np.testing.assert_allclose(
        model.coef_, [clone(peer).fit(X, y).coef_[0] for y in Y.T], atol=1e-12
    )


@pytest.mark.parametrize(("model", "X", "y"), cases())
def test_any_batching_with_saving_in_between_gives_the_same_model(model, X, y, tmp_path):
    whole, parts = clone(model).fit(X, y), clone(model)
    for rows in np.split(np.arange(len(X)), [5, 6, 7, 50]):
        kinlearn.save(parts.partial_fit(X[rows], y[rows]), tmp_path / "model.npz")
        parts = kinlearn.load(tmp_path / "model.npz")
    np.testing.assert_array_equal(parts.coef_, whole.coef_)
    np.testing.assert_array_equal(parts.predict(X), whole.predict(X))
    assert parts.metrics_ == whole.metrics_
    assert parts.get_params() == whole.get_params()
    assert whole.coef_.dtype == X.dtype


@pytest.mark.parametrize(("model", "X", "y"), cases())
def test_sparse_and_dense_agree_even_with_duplicate_entries(model, X, y):
    once = sparse.csr_array(X)
    halves = (np.repeat(once.data / 2, 2), np.repeat(once.indices, 2), 2 * once.indptr)
    twice = sparse.csr_array(halves, shape=X.shape)
    expected = clone(model).fit(X, y).coef_
    for matrix in (once, twice, once.tocsc()):
        np.testing.assert_allclose(clone(model).fit(matrix, y).coef_, expected, atol=1e-5)
    assert twice.nnz == 2 * once.nnz


@pytest.mark.parametrize("kind", [SharedLossClassifier, SharedLossRegressor])
def test_a_row_per_task(kind):
    X, Y = labelled(k=3)
    model = kind(2, average=True)
    np.testing.assert_allclose(
        clone(model).fit(np.stack([X] * 3, 1), Y).coef_, model.fit(X, Y).coef_, atol=1e-10
    )
    own = [labelled(seed=seed)[0] for seed in range(3)]
    alone = [kind(1, average=True).fit(x, y[:, None]) for x, y in zip(own, Y.T, strict=True)]
    expected = np.hstack([one.predict(x) for one, x in zip(alone, own, strict=True)])
    for rows in (np.stack(own, 1), [sparse.csr_array(x) for x in own]):
        together = kind(1, average=True).fit(rows, Y)
        np.testing.assert_allclose(together.coef_, [one.coef_[0] for one in alone], atol=1e-10)
        np.testing.assert_allclose(together.predict(rows), expected, atol=1e-10)
    with pytest.raises(ValueError, match="rows for 2 task"):
        kind().fit(np.stack(own[:2], 1), Y)


@pytest.mark.parametrize("update", ["implicit", "perceptron", "infinite-horizon"])
@pytest.mark.parametrize("norm", [1, 1.5, np.inf])
def test_a_task_added_in_mid_stream_was_dormant_until_then(norm, update):
    X, Y = labelled(k=40)
    model = SharedLossClassifier(norm, update=update, average=True)
    grown = clone(model).partial_fit(X[:60], Y[:60, :7]).partial_fit(X[60:], Y[60:])
    Y[:60, 7:] = np.nan
    np.testing.assert_array_equal(grown.coef_, model.fit(X, Y).coef_)
    assert grown.metrics_ == model.metrics_


def test_the_intercept_is_a_constant_feature():
    X, Y = labelled()
    model = SharedLossClassifier(2, intercept_scaling=0.3).fit(X, Y)
    wider = SharedLossClassifier(2, fit_intercept=False).fit(np.c_[X, np.full(len(X), 0.3)], Y)
    np.testing.assert_allclose(np.c_[model.coef_, model.intercept_ / 0.3], wider.coef_, atol=1e-12)


def test_added_features_were_zero_until_then():
    X, Y = labelled()
    X[:60, 8:] = 0
    grown = (
        SharedLossClassifier().fit(X[:60, :8], Y[:60]).add_features(4).partial_fit(X[60:], Y[60:])
    )
    np.testing.assert_allclose(grown.coef_, SharedLossClassifier().fit(X, Y).coef_, atol=1e-12)


@pytest.mark.parametrize("kind", [SharedLossClassifier, SharedLossRegressor, SharedLossOneClass])
def test_averaging_is_the_mean_over_each_tasks_rounds(kind):
    X, Y = labelled(n=40, k=3)
    Y[::3, 1] = np.nan
    awake = ~np.isnan(Y)

    def take(model, rows):
        if kind is SharedLossOneClass:
            return model.partial_fit(X[rows], awake=awake[rows])
        return model.partial_fit(X[rows], Y[rows])

    plain = kind(2)
    history = np.array([take(plain, [t]).coef_.copy() for t in range(len(X))])
    expected = [history[awake[:, j], j].mean(0) for j in range(3)]
    np.testing.assert_allclose(take(kind(2, average=True), slice(None)).coef_, expected, atol=1e-12)


@pytest.mark.parametrize("average", [False, True])
def test_metrics_are_those_of_predicting_and_then_learning(average):
    X, Y = labelled()
    Y[5::4, 2] = np.nan
    model, plain = SharedLossClassifier(3, average=average), SharedLossClassifier(3)
    predicted, scores = np.zeros((2, *Y.shape))
    for t in range(len(X)):
        if t:
            predicted[t], scores[t] = model.predict(X[[t]]), plain.decision_function(X[[t]])
        model.partial_fit(X[[t]], Y[[t]])
        plain.partial_fit(X[[t]], Y[[t]])
    awake = ~np.isnan(Y)
    wrong, losses = (predicted != Y) & awake, np.nan_to_num(np.maximum(1 - (2 * Y - 1) * scores, 0))
    assert model.metrics_ == pytest.approx(
        {
            "n_rounds": len(X),
            "row_error": wrong.any(1).mean(),
            "label_error": wrong[awake].mean(),
            "f1": f1_score(Y[awake], predicted[awake]),
            "shared_loss": np.linalg.norm(losses, 3, axis=1).sum(),
        }
    )
    assert model.score(X, Y) == ((model.predict(X) == Y) | ~awake).all(1).mean()


@pytest.mark.parametrize("update", ["implicit", "perceptron", "infinite-horizon"])
@pytest.mark.parametrize("norm", [1, 2, 3, np.inf])
def test_an_all_zero_row_moves_nothing(norm, update):
    X, Y = labelled()
    X[[0, 30]] = 0
    model, kept = SharedLossClassifier(norm, update=update, fit_intercept=False), X.any(1)
    np.testing.assert_array_equal(clone(model).fit(X, Y).coef_, model.fit(X[kept], Y[kept]).coef_)
    model.fit(np.array([[[0.0], [1.0]]]), [[1, 1]])
    assert model.coef_[0, 0] == 0 < model.coef_[1, 0]


@pytest.mark.parametrize("as_matrix", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("method", ["partial_fit", "fit"])
def test_a_refused_batch_leaves_the_model_as_it_was(method, as_matrix):
    X, Y = labelled()
    model = SharedLossClassifier().fit(X, Y)
    before, x, y = copy.deepcopy(model), X[:1] + 1, Y[:1]
    refusals = [
        (x * np.nan, y, "NaN"),
        (x * np.inf, y, "infinity"),
        (x * 1e200, y, "too large"),
        (x, y - 1, "labels are 0 or 1"),
        (x, Y[:2], "inconsistent"),
        (x[:0], y[:0], "0 sample"),
    ]
    if method == "partial_fit":
        refusals += [
            (x[:, 1:], y, "11 features"),
            (x, y[:, 1:], "has 9 tasks"),
            (x, y[0], "as before"),
        ]
    for rows, labels, cause in refusals:
        with pytest.raises(ValueError, match=cause):
            getattr(model, method)(as_matrix(rows), labels)
    np.testing.assert_array_equal(model.coef_, before.coef_)
    assert model.metrics_ == before.metrics_


@pytest.mark.parametrize(
    "settings",
    [
        {"norm": 0.5},
        {"norm": np.nan},
        {"norm": "r-max"},
        {"r": 2},
        {"C": np.inf},
        {"C": 0},
        {"update": "pa"},
        {"horizon": 9, "update": "infinite-horizon"},
        {"radius": -1},
        {"task_weight": [1, 2]},
        {"task_weight": [np.nan] * 9},
    ],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(ValueError, match=rf"\b{next(iter(settings))}\b"):
        SharedLossClassifier(**settings).fit(*labelled())


def test_too_large_a_model_is_refused():
    with pytest.raises(ValueError, match="GB of memory"):
        SharedLossClassifier().fit(sparse.csr_array((1, 2**30)), np.ones((1, 10_000)))


def test_data_frames_with_missing_labels_and_reordered_columns():
    X, Y = labelled(d=3)
    Y[0, 0] = np.nan
    frame = pd.DataFrame(X, columns=list("abc"))
    model = SharedLossClassifier().fit(frame, pd.DataFrame(Y).astype("boolean"))
    np.testing.assert_array_equal(model.coef_, SharedLossClassifier().fit(X, Y).coef_)
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[list("cba")])


def test_a_users_norm_cannot_be_saved(tmp_path):
    class Sum:
        value, direction, remoteness = staticmethod(np.sum), staticmethod(np.ones_like), np.sqrt

    with pytest.raises(ValueError, match="never code"):
        kinlearn.save(SharedLossClassifier(Sum()).fit(*labelled(n=5)), tmp_path / "model.npz")


@pytest.mark.parametrize(
    ("settings", "n_classes", "distance"),
    [
        ({"code": "hadamard"}, 16, 8),
        ({"code": "hadamard", "n_bits": 15}, 26, 7),
        ({"code": "hadamard", "n_bits": 4}, 16, 1),
        ({"code": "random", "n_bits": 4}, 16, 1),
        ({"code": np.eye(5)}, 5, 2),
    ],
)
def test_codes_have_distinct_words_and_set_r(settings, n_classes, distance):
    X, y = np.tile(np.eye(n_classes), (30, 1)), np.tile(np.arange(n_classes), 30)
    model = SharedLossCodeClassifier(**settings).fit(X, y)
    differences = (model.code_[:, None] != model.code_).sum(2)[np.triu_indices(n_classes, 1)]
    assert differences.min() == model.code_distance_ == distance
    assert model.r_ == max((distance - 1) // 2, 1)
    assert model.score(X, y) == 1
    bits = SharedLossClassifier("r-max", r=model.r_).fit(X, model.code_[y] > 0)
    np.testing.assert_array_equal(model.coef_, bits.coef_)


def test_code_error_is_that_of_predicting_and_then_learning():
    X, Y = labelled()
    y = Y[:, 0] + 2 * Y[:, 1]
    model = SharedLossCodeClassifier(average=True).partial_fit(X[:1], y[:1], classes=range(4))
    mistakes = int(y[0] != 0)
    for t in range(1, len(X)):
        mistakes += model.predict(X[[t]])[0] != y[t]
        model.partial_fit(X[[t]], y[[t]])
    assert model.metrics_["row_error"] == mistakes / len(X)


def test_bad_codes_and_new_classes_are_refused():
    X, y = np.eye(5), np.arange(5)
    for settings, cause in [
        ({"n_bits": 2}, "too short"),
        ({"code": np.eye(5)[[0, 0, 1, 2, 3]]}, "same word"),
        ({"code": np.eye(4)}, "each of 5 classes"),
    ]:
        with pytest.raises(ValueError, match=cause):
            SharedLossCodeClassifier(**settings).fit(X, y)
    with pytest.raises(ValueError, match="new class 4"):
        SharedLossCodeClassifier().partial_fit(X[:4], y[:4]).partial_fit(X, y)
