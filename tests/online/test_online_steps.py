"""Single steps against CVXPY, and the paper's loss bounds."""

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import brentq

from kinlearn import SharedLossClassifier, SharedLossOneClass, SharedLossRegressor

NORMS = [
    (1, None),
    (1.3, None),
    (2, None),
    (3, None),
    (8, None),
    (np.inf, None),
    ("r-max", 2),
    ("r-max", 5),
]
K, D = 7, 4


def norm_of(losses, norm, r):
    if norm == "r-max":
        return np.sort(losses)[..., -r:].sum(-1)
    return np.linalg.norm(losses, norm, axis=-1)


def convex_norm(losses, norm, r):
    return cp.sum_largest(losses, r) if norm == "r-max" else cp.norm(losses, norm)


def remoteness(norm, r, k=K):
    return r**0.5 if norm == "r-max" else k ** max(1 / norm - 0.5, 0)


def steps_for(losses, squares, **settings):
    """A regressor's first steps, when each task has a single feature and these losses."""
    lengths = np.sqrt(squares)
    model = SharedLossRegressor(epsilon=0, fit_intercept=False, **settings)
    return model.fit(lengths[None, :, None], losses[None]).coef_[:, 0] / lengths


class OwnNorm:
    def __init__(self, norm, r):
        self.norm, self.r = norm, r

    def value(self, losses):
        return norm_of(losses, self.norm, self.r)

    def direction(self, losses):
        if self.norm in ("r-max", np.inf):
            largest = np.argsort(-losses, kind="stable")[: self.r or 1]
            return np.bincount(largest, minlength=len(losses))
        return (losses / self.value(losses)) ** (self.norm - 1)

    def remoteness(self, n_tasks):
        return remoteness(self.norm, self.r, n_tasks)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("norm", "r"), NORMS)
@pytest.mark.parametrize("kind", ["classifier", "regressor", "one class"])
def test_implicit_update_solves_the_primal_problem(kind, norm, r):
    random = np.random.default_rng(0)
    for C in (0.05, 0.7):
        X, c = random.normal(size=(6, K, D)), random.uniform(0.5, 2, K)
        Y = (
            (random.random((6, K)) < 0.5) * 1.0
            if kind == "classifier"
            else random.normal(size=(6, K))
        )
        Y[5, 2], awake = np.nan, np.arange(K) != 2
        settings = {"norm": norm, "r": r, "C": C, "task_weight": c}
        W = cp.Variable((K, D))
        scores = cp.sum(cp.multiply(W, X[5]), axis=1)
        if kind == "one class":
            model = SharedLossOneClass(epsilon=0.3, **settings).fit(X[:5])
            before, losses = model.coef_.copy(), cp.norm(W - X[5], axis=1) - 0.3
            model.partial_fit(X[5:], awake=awake[None])
        else:
            y, is_hinge = np.nan_to_num(Y[5]), kind == "classifier"
            model = (SharedLossClassifier if is_hinge else SharedLossRegressor)(
                fit_intercept=False, **settings
            )
            before = model.fit(X[:5], Y[:5]).coef_.copy()
            losses = 1 - cp.multiply(2 * y - 1, scores) if is_hinge else cp.abs(y - scores) - 0.1
            model.partial_fit(X[5:], Y[5:])
        slack = cp.Variable(K, nonneg=True)
        cost = cp.sum_squares(W - before) / 2 + C * convex_norm(slack, norm, r)
        problem = cp.Problem(cp.Minimize(cost), [slack >= cp.multiply(c * awake, losses)])
        problem.solve(cp.CLARABEL, tol_gap_abs=1e-11, tol_gap_rel=1e-11)
        np.testing.assert_allclose(model.coef_, W.value, atol=5e-5)


@pytest.mark.parametrize(("norm", "r"), NORMS)
def test_perceptron_steps_solve_the_linear_problem(norm, r):
    random = np.random.default_rng(1)
    losses, squares = random.uniform(0.1, 2, K), random.uniform(0.5, 2, K)
    tau = cp.Variable(K, nonneg=True)
    q = np.inf if norm == 1 else 1 if norm in (np.inf, "r-max") else norm / (norm - 1)
    ball = [cp.norm(tau, q) <= (r or 1), tau <= 1]
    cp.Problem(cp.Maximize(tau @ losses), ball).solve(cp.CLARABEL)
    reach = squares.max() * remoteness(norm, r) ** 2
    for settings, C in [
        ({"update": "perceptron", "C": 0.3}, 0.3),
        ({"update": "perceptron", "horizon": 50}, (50 * reach) ** -0.5),
        ({"update": "infinite-horizon", "C": 0.01}, 0.01),
        ({"update": "infinite-horizon", "C": 100}, norm_of(losses, norm, r) / reach),
    ]:
        steps = steps_for(losses, squares, norm=norm, r=r, **settings)
        np.testing.assert_allclose(steps / C, tau.value, atol=3e-4)


@pytest.mark.parametrize("p", [1.001, 1.05, 1.5, 2, 2.5, 10, 1000])
def test_implicit_p_norm_steps_close_the_duality_gap_at_any_scale(p):
    random, q = np.random.default_rng(2), p / (p - 1)

    def length(v, power):
        return v.max() * np.linalg.norm(v / v.max(), power) if v.any() else 0.0

    for _ in range(300):
        k = random.integers(1, 40)
        losses, squares = np.exp(random.normal(size=(2, k)) * random.choice([0, 0.3, 3], (2, 1)))
        C = length(losses / squares, q) * random.choice([1e-6, 0.01, 0.5, 0.999, 2])
        steps = steps_for(losses, squares, norm=p, C=C)
        primal = squares @ steps**2 / 2 + C * length(np.maximum(losses - squares * steps, 0), p)
        assert length(steps, q) <= C * (1 + 1e-8)
        assert primal == pytest.approx(steps @ losses - squares @ steps**2 / 2, rel=1e-6)


def test_implicit_r_max_step_is_exact():
    random = np.random.default_rng(3)
    for _ in range(300):
        k = random.integers(2, 60)
        losses, squares = np.exp(random.normal(size=(2, k)) * random.choice([0, 0.3, 2], (2, 1)))
        r, C = int(random.integers(1, k)), 10 ** random.uniform(-3, 1)

        def at(theta, losses=losses, squares=squares, C=C):
            return np.clip((losses - theta) / squares, 0, C)

        def excess(theta, at=at, budget=r * C):
            return at(theta).sum() - budget

        theta = brentq(excess, 0, losses.max(), xtol=1e-16, maxiter=999) if excess(0) > 0 else 0
        steps = steps_for(losses, squares, norm="r-max", r=r, C=C)
        np.testing.assert_allclose(steps, at(theta), atol=1e-9 * C)


@pytest.mark.parametrize(("norm", "r"), NORMS)
@pytest.mark.parametrize("update", ["implicit", "perceptron", "infinite-horizon"])
def test_loss_bounds(update, norm, r):
    for seed, noise in enumerate([0, 0, 0.3]):
        random, T = np.random.default_rng(seed), 300
        X, best = random.normal(size=(T, K, D)), random.normal(size=(K, D))
        signs = np.sign((X * best).sum(2))
        X += 1.5 * signs[..., None] * best / np.linalg.norm(best, axis=1)[:, None]
        best /= 1.5 * np.linalg.norm(best, axis=1)[:, None]
        signs[random.random(signs.shape) < noise] *= -1
        R = np.linalg.norm(X, axis=2).max()
        reach = (R * remoteness(norm, r)) ** 2
        C = (reach * T) ** -0.5 * (1 + 9 * (seed == 1))
        model = SharedLossClassifier(norm, r=r, update=update, C=C, radius=R, fit_intercept=False)
        totals = [
            model.partial_fit(X[[t]], signs[[t]] > 0).metrics_["shared_loss"] for t in range(T)
        ]
        losses = np.diff(totals, prepend=0)
        rival = norm_of(np.maximum(1 - signs * (X * best).sum(2), 0), norm, r).sum()
        if update != "infinite-horizon":
            assert losses.sum() <= (best**2).sum() / (2 * C) + rival + T * reach * C / 2
        if update != "perceptron":
            mixed = np.where(losses <= reach * C, losses**2 / reach, C * losses).sum()
            assert mixed <= 2 * C * rival + (best**2).sum()


@pytest.mark.parametrize(("norm", "r"), [(1, None), (3, None), (np.inf, None), ("r-max", 3)])
@pytest.mark.parametrize(
    "settings", [{}, {"update": "perceptron", "horizon": 20}, {"update": "infinite-horizon"}]
)
def test_a_users_norm_matches_the_built_in_one(settings, norm, r):
    random = np.random.default_rng(4)
    X, Y = random.normal(size=(15, K, D)), random.normal(size=(15, K))
    Y[3, :2] = np.nan
    settings = settings | {"C": 0.3, "average": True, "task_weight": random.uniform(0.5, 2, K)}
    own = SharedLossRegressor(OwnNorm(norm, r), **settings).fit(X, Y)
    built_in = SharedLossRegressor(norm, r=r, **settings).fit(X, Y)
    np.testing.assert_allclose(own.coef_, built_in.coef_, atol=1e-4)
    assert own.metrics_ == pytest.approx(built_in.metrics_, rel=1e-4)


def test_a_users_norm_with_a_wrong_direction_is_refused():
    norm = OwnNorm(2, None)
    norm.direction = lambda losses: losses * 5
    with pytest.raises(ValueError, match="direction must"):
        SharedLossClassifier(norm).fit(np.eye(2), np.eye(2))
