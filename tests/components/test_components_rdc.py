import numpy as np
import pytest
from scipy import stats

from kinlearn import rdc, rdc_matrix

x, noise = np.random.default_rng(0).uniform(-1, 1, (2, 600))


@pytest.mark.parametrize("y", [x, x**2, np.sin(9 * x), np.sign(noise) * np.sqrt(1 - x**2)])
def test_patterns_are_found(y):
    result = rdc(x, y + 0.02 * noise, random_state=0)
    assert result.statistic > 0.9 and result.pvalue <= 0.001


def test_only_ranks_matter_and_not_the_order_of_rows_or_sides():
    y = (x**2 + noise).round(1)
    expected = rdc(x, y, random_state=0)
    assert rdc(np.exp(y[::-1]), x[::-1] ** 3, random_state=0) == pytest.approx(expected, rel=1e-5)


def test_few_valued_columns_give_the_maximal_correlation_of_their_table():
    a, b = np.digitize(x, [-0.8, 0.5]), np.digitize(x**2 + noise, [-0.3, 0, 1])
    shares = stats.contingency.crosstab(a, b).count / 600
    scaled = shares / np.sqrt(np.outer(shares.sum(axis=1), shares.sum(axis=0)))
    assert rdc(a, b, random_state=0).statistic == pytest.approx(np.linalg.svd(scaled)[1][1])
    exact = stats.pearsonr(1.0 * (x > 0), 1.0 * (noise > 0.3))
    found = rdc(x > 0, noise > 0.3, random_state=0)
    assert found == pytest.approx((abs(exact.statistic), exact.pvalue))


@pytest.mark.parametrize("n_rows", [12, 50, 1000])
@pytest.mark.parametrize("kind", ["continuous", "three values", "mostly zero", "mixed"])
def test_p_values_hold_their_level(n_rows, kind):
    X = np.random.default_rng(1).normal(size=(n_rows, 24))
    X = {
        "continuous": X,
        "three values": X.round().clip(-1, 1),
        "mostly zero": X * (X > 1.9),
        "mixed": np.hstack([X[:, :12], X[:, 12:] > 2]),
    }[kind]
    pvalues = rdc_matrix(X, random_state=0).pvalue[np.triu_indices(24, 1)]
    assert (pvalues <= 0.05).mean() < 0.085 and pvalues.min() > 1e-4
    if kind == "continuous":
        assert (pvalues <= 0.05).mean() > 0.015


def test_one_real_pair_among_many_survives_adjustment():
    X = np.random.default_rng(0).normal(size=(60, 15))
    X[:, 1] = X[:, 0] ** 2
    assert rdc_matrix(X, random_state=0).pvalue[0, 1] < 0.05 / 105


def test_one_shared_rare_value_is_weak_evidence():
    first, second = np.zeros((2, 200))
    first[:3], second[2:6] = 1, 1
    exact = stats.hypergeom.sf(0, 200, 3, 4)
    assert exact / 2 < rdc(first, second, random_state=0).pvalue < 2 * exact


def test_the_matrix_agrees_with_pairs_and_with_shuffling():
    X = np.column_stack([x, 0.55 * x**2 + noise, np.ones(600)])
    matrix, pair = rdc_matrix(X, random_state=0), rdc(x, X[:, 1], random_state=0)
    assert (matrix.statistic[1, 0], matrix.pvalue[1, 0]) == pytest.approx(pair)
    assert not matrix.statistic[2].any() and (matrix.pvalue[2] == 1).all()
    shuffled = rdc(x, noise, n_permutations=999, random_state=0)
    assert shuffled.pvalue == pytest.approx(rdc(x, noise, random_state=0).pvalue, abs=0.08)


def test_sides_may_have_several_columns():
    assert rdc(np.column_stack([x, noise]), x * noise, random_state=0).statistic > 0.7


@pytest.mark.parametrize(
    ("y", "message"), [(x[1:], "inconsistent"), (np.where(x > 0, np.nan, x), "y contains NaN")]
)
def test_bad_input_is_named(y, message):
    with pytest.raises(ValueError, match=message):
        rdc(x, y)
