"""The shortcuts for narrow and for large problems reach the general engine's solutions."""

import numpy as np
import pytest

from kinlearn import transfer_path
from kinlearn.transfer import _stack


def problem(n, p, correlation=0.0):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p)) + correlation * rng.normal(size=(n, 1))
    truth = rng.normal(size=p) * (rng.random(p) < 0.7)
    return X, X @ truth + rng.normal(size=n), truth * (rng.random(p) < 0.7)


@pytest.mark.parametrize("transfer", [0.0, 0.75, 1.0])
@pytest.mark.parametrize("shape", [(60, 8), (6, 20), (900, 30)])
def test_a_narrow_path_is_the_engines(shape, transfer, monkeypatch):
    X, y, source = problem(*shape, 2.0)
    options = {"source_coef": source, "transfer": transfer, "n_alphas": 12, "tol": 1e-9}
    with monkeypatch.context() as patch:
        patch.setattr(_stack, "_trace_each", None)
        narrow = transfer_path(X, y, **options)
    monkeypatch.setattr(_stack, "_NARROW", 0)
    general = transfer_path(X, y, **options)
    np.testing.assert_allclose(narrow.alphas, general.alphas, rtol=1e-9)
    np.testing.assert_allclose(narrow.coefs, general.coefs, atol=1e-5)
    np.testing.assert_allclose(narrow.intercepts, general.intercepts, atol=1e-5)


@pytest.mark.parametrize("correlation", [0.0, 5.0])
def test_a_large_set_is_optimal_whether_sweeps_are_quick_or_slow(correlation):
    X, y, _ = problem(1000, 520, correlation)
    path = transfer_path(X, y, n_alphas=6, eps=1e-5, fit_intercept=False, tol=1e-9)
    coef, alpha = path.coefs[-1], path.alphas[-1]
    slopes = (y - X @ coef) @ X / len(y)
    assert np.count_nonzero(coef) > 340 and np.abs(slopes).max() < 1.02 * alpha
    np.testing.assert_allclose(slopes[coef != 0], alpha * np.sign(coef[coef != 0]), rtol=0.02)
