"""Every SVM, kernel and solver against its primal problem, written out in CVXPY."""

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.svm import LinearSVC
from synthetic import related_labels

from kinlearn import MultiTaskNPSVC, MultiTaskSVC, MultiTaskTwinSVC

SOLVERS = ["interior-point", "coordinate-descent", "admm"]
KERNEL = {"gamma": 0.3, "degree": 2, "coef0": 1.0}


def explicit_rows(model, X):
    """Rows z for which the model is linear."""
    features = X[:, 1:]
    if model.kernel == "linear":
        return np.column_stack([features, np.ones(len(X))])
    K = pairwise_kernels(features, metric=model.kernel, filter_params=True, **KERNEL)
    if isinstance(model, MultiTaskTwinSVC):
        return np.column_stack([K, np.ones(len(X))])
    values, vectors = np.linalg.eigh(K + 1)
    return vectors[:, values > 1e-10] * np.sqrt(values[values > 1e-10])


def for_class(value, label):
    return value[label] if isinstance(value, dict) else value


def reference_plane(model, X, y, weights, label):
    """The optimal objective and scores of the plane of class `label`."""
    Z, tasks = explicit_rows(model, X), X[:, 0].astype(int)
    C = for_class(model.C, label)
    s = np.broadcast_to(for_class(model.sharing, label), Z.shape[1])
    # u = √s·p and v = √(1 − s)·q keep both ends of the range finite.
    p, q = cp.Variable(Z.shape[1]), cp.Variable((tasks.max() + 1, Z.shape[1]))
    rhos = getattr(model, "task_rho", None) or {}
    spreads = np.sqrt([s / rhos[task] if task in rhos else 1 - s for task in tasks])
    f = (Z * np.sqrt(s)) @ p + cp.sum(cp.multiply(Z * spreads, q[tasks]), axis=1)
    hinge, own = cp.pos(1 - cp.multiply(2.0 * y - 1, f)), y == label
    norm = cp.sum_squares(p) + cp.sum_squares(q)
    if isinstance(model, MultiTaskSVC):
        objective = norm / 2 + C * weights @ hinge
    elif isinstance(model, MultiTaskNPSVC):
        band = cp.pos(cp.abs(f) - for_class(model.epsilon, label))
        C_own = C if model.C_own is None else for_class(model.C_own, label)
        objective = norm / 2 + C * (weights * ~own) @ hinge + C_own * (weights * own) @ band
    else:
        A = Z * np.sqrt(weights * own)[:, None]
        near = cp.sum_squares(A @ p) + cp.sum_squares(cp.sum(cp.multiply(A, q[tasks]), axis=1))
        objective = (near + model.delta * norm) / 2 + C * (weights * ~own) @ hinge
    problem = cp.Problem(cp.Minimize(objective))
    return problem.solve(solver="CLARABEL", canon_backend="SCIPY"), f.value


def assert_optimal(model, X, y, weights, as_input=np.asarray, solvers=None):
    labels = [1] if isinstance(model, MultiTaskSVC) else [0, 1]
    objectives, f = zip(*[reference_plane(model, X, y, weights, k) for k in labels], strict=True)
    expected = f[0] if len(f) == 1 else np.abs(f[0]) - np.abs(f[1])
    for solver in solvers or [model.solver]:
        model.set_params(solver=solver).fit(as_input(X), y, sample_weight=weights)
        assert model.dual_gap_ <= model.tol, solver
        rtol = 2 * model.tol + 1e-7
        np.testing.assert_allclose(model.objective_.ravel(), objectives, rtol, 1e-8, err_msg=solver)
        scores = model.decision_function(as_input(X))
        np.testing.assert_allclose(scores, expected, atol=0.02, err_msg=solver)


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly"])
@pytest.mark.parametrize("estimator", [MultiTaskSVC, MultiTaskNPSVC, MultiTaskTwinSVC])
def test_every_solver_reaches_the_optimum(estimator, kernel):
    X, y = related_labels(n=60, d=3)
    weights = np.random.default_rng(1).uniform(0.5, 2, len(y))
    model = estimator(0, C=0.7, sharing=0.6, kernel=kernel, **KERNEL)
    assert_optimal(model.set_params(max_iter=200_000), X, y, weights, solvers=SOLVERS)


@pytest.mark.parametrize("seed", range(24))
def test_random_problems_reach_the_optimum(seed):
    """Tall and wide, tasks smaller than the features, sparse, and sharing at its ends."""
    rng = np.random.default_rng(seed)
    d = int(rng.choice([1, 5, 12, 90]))
    X, y = related_labels(n=70, d=d, n_tasks=int(rng.choice([1, 3, 25])), seed=seed)
    X[:, 1:] *= rng.random((70, d)) < 0.7
    sharing = [0.0, 1.0, rng.random(), rng.random(d + 1).round(1)][rng.integers(4)]
    estimator = [MultiTaskSVC, MultiTaskNPSVC, MultiTaskTwinSVC][seed % 3]
    model = estimator(0, C=10 ** rng.uniform(-2, 1), sharing=sharing, tol=1e-7, max_iter=500_000)
    model.set_params(solver=["auto", *SOLVERS][seed // 3 % 4])
    as_input = sparse.csr_array if seed >= 12 else np.asarray
    assert_optimal(model, X, y, rng.uniform(0.2, 3, 70), as_input)


def test_each_task_takes_its_own_rho():
    X, y = related_labels(n=60, d=3)
    model = MultiTaskTwinSVC(0, C=0.7, sharing=0.6, task_rho={0: 0.05, 1: 1e4})
    assert_optimal(model, X, y, np.ones(60), solvers=["interior-point"])
    apart = np.abs(model.coef_ - model.shared_coef_).max(axis=(1, 2))
    assert apart[1] < 0.01 * apart[0]
    with pytest.raises(ValueError, match="names none of the tasks"):
        model.set_params(task_rho={"0": 1.0}).fit(X, y)


def test_each_plane_takes_its_own_parameters():
    X, y = related_labels()
    model = MultiTaskNPSVC(
        0,
        C={0: 0.3, 1: 2.0},
        C_own={0: 1.5, 1: 0.0},
        epsilon={0: 0.0, 1: 0.4},
        sharing={0: 0.2, 1: 0.9},
    )
    assert_optimal(model, X, y, np.ones(len(y)))


def test_one_task_is_liblinear():
    X, y = related_labels(n=200)
    ours = MultiTaskSVC(C=0.5, tol=1e-10).fit(X[:, 1:], y)
    theirs = LinearSVC(C=0.5, loss="hinge", tol=1e-9, max_iter=10**6).fit(X[:, 1:], y)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-5)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-5)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("max_iter", [2, 5, None])
def test_reported_gap_is_the_true_gap(solver, max_iter):
    """Rebuilt from the public attributes alone, also far from the optimum."""
    X, y = related_labels()
    C, s = 2.0, 0.7
    model = MultiTaskSVC(0, C=C, sharing=s, solver=solver, max_iter=max_iter).fit(X, y)
    signs, Z = 2.0 * y - 1, explicit_rows(model, X)
    u = np.append(model.shared_coef_, model.shared_intercept_)
    v = np.column_stack([model.coef_, model.intercept_]) - u
    primal = u @ u / (2 * s) + (v**2).sum() / (2 * (1 - s))
    primal += C * np.maximum(1 - signs * model.decision_function(X), 0).sum()
    a = np.zeros(len(y))
    a[model.support_] = model.dual_coef_
    assert ((a * signs >= 0) & (a * signs <= C)).all()
    dual = signs @ a - a @ (Z @ Z.T * (s + (1 - s) * (X[:, :1] == X[:, 0]))) @ a / 2
    assert model.objective_ == pytest.approx(primal)
    assert model.dual_gap_ == pytest.approx((primal - dual) / primal, rel=1e-6, abs=1e-11)


@pytest.mark.parametrize("solver", SOLVERS)
def test_support_vectors_are_the_rows_on_or_past_the_margin(solver):
    X, y = related_labels(n=300)
    model = MultiTaskSVC(0, solver=solver, tol=1e-9).fit(X, y)
    margins = (2 * y - 1) * model.decision_function(X)
    np.testing.assert_array_equal(model.support_, np.flatnonzero(margins < 1 + 1e-4))
    np.testing.assert_array_equal(model.support_vectors_, X[model.support_, 1:])
    assert (np.abs(model.dual_coef_[margins[model.support_] < 1 - 1e-3]) == 1).all()


def test_a_small_kernel_cache_gives_the_same_model():
    X, y = related_labels(n=300)
    settings = {"kernel": "rbf", "tol": 1e-8}
    exact = MultiTaskNPSVC(0, solver="interior-point", **settings).fit(X, y)
    forty_rows = 40 * 300 * 8 / 1e6
    cached = MultiTaskNPSVC(0, solver="coordinate-descent", cache_size=forty_rows, **settings)
    np.testing.assert_allclose(
        cached.fit(X, y).decision_function(X), exact.decision_function(X), atol=2e-3
    )


@pytest.mark.parametrize("C", [1e-3, 1.0])
@pytest.mark.parametrize("n_tasks", [2, 40])
@pytest.mark.parametrize("tol", [0.05, 1e-7])
def test_lagging_intercepts_leave_the_objective_and_the_gap_true(C, n_tasks, tol):
    X, y = related_labels(n=200, n_tasks=n_tasks)
    X[:, 1:] = X[:, 1:] / 4 + 0.2
    model = MultiTaskSVC(0, C=C, sharing=0.3, solver="coordinate-descent", tol=tol).fit(X, y)
    shared, own = model.planes_[-1], model.planes_[:-1] - model.planes_[-1]
    norm = (shared**2).sum() / 0.3 + (own**2).sum() / 0.7
    reached = norm / 2 + C * np.maximum(1 - (2 * y - 1) * model.decision_function(X), 0).sum()
    least = reference_plane(model, X, y, np.ones(200), 1)[0]
    assert model.objective_.item() == pytest.approx(reached, rel=1e-10)
    assert 1 - least / reached - 1e-7 <= model.dual_gap_ <= tol


def test_screening_pins_only_multipliers_that_are_optimal():
    from kinlearn.multitask._coordinate import Screening
    from kinlearn.multitask._dual import RowLosses

    X, y = related_labels(n=300)
    multipliers, scores = {}, {}
    for tol in (1e-4, 1e-11):
        solver = "coordinate-descent" if tol > 1e-5 else "interior-point"
        model = MultiTaskNPSVC(0, epsilon=0.3, C=0.2, solver=solver, tol=tol).fit(X, y)
        multipliers[tol] = np.zeros(300)
        multipliers[tol][model.support_] = model.dual_coef_[1]
        tasks = X[:, 0].astype(int)
        scores[tol] = (X[:, 1:] * model.coef_[tasks, 1]).sum(axis=1) + model.intercept_[tasks, 1]
    loss = RowLosses(y - 1.0, 0.3 * y, np.full(300, -0.2), 0.2 * y)
    screening = Screening(loss, (X[:, 1:] ** 2).sum(axis=1) + 1)
    screening.update(multipliers[1e-4], scores[1e-4])
    pinned = screening.box.lo == screening.box.hi
    assert pinned.mean() > 0.4
    np.testing.assert_array_equal(screening.box.lo[pinned], multipliers[1e-11][pinned])


@pytest.mark.parametrize("solver", ["interior-point", "admm"])
def test_thread_counts_agree(solver, monkeypatch, shared_work):
    X, y = related_labels(n=3000, d=10, n_tasks=50)
    monkeypatch.setattr("kinlearn._base.threads._WORK_PER_THREAD", 5000)
    settings = {"solver": solver, "C": 0.1, "tol": 1e-4}
    one, three = (MultiTaskNPSVC(0, n_jobs=n, **settings).fit(X, y) for n in (1, 3))
    np.testing.assert_allclose(three.objective_, one.objective_, rtol=1e-7)
    np.testing.assert_allclose(three.coef_, one.coef_, atol=1e-5)
    assert shared_work


@pytest.mark.parametrize("kernel", ["rbf", "poly"])
@pytest.mark.parametrize("estimator", [MultiTaskSVC, MultiTaskNPSVC, MultiTaskTwinSVC])
def test_random_features_approach_the_exact_kernel(estimator, kernel):
    X, y = related_labels(n=200, d=3)
    model = estimator(0, kernel=kernel, tol=1e-8, random_state=0, **KERNEL)
    exact = model.fit(X, y).decision_function(X)
    errors = [
        np.abs(model.set_params(n_features=count).fit(X, y).decision_function(X) - exact).mean()
        for count in (5, 60, 500)
    ]
    assert errors[0] > errors[1] and errors[2] < 1e-3


def test_random_features_reach_rows_that_no_exact_kernel_could():
    X, _ = related_labels(n=100_000, d=2)
    y = X[:, 1] * X[:, 2] > 0
    model = MultiTaskSVC(0, kernel="rbf", n_features=20, tol=1e-3, random_state=0)
    assert model.fit(X, y).score(X, y) > 0.95
