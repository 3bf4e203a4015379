"""The solver under a prior that links levels, against dense algebra."""

from dataclasses import replace

import mixed_cases as cases
import numpy as np
import pytest
from scipy import linalg

from kinlearn._base.batches import Batches
from kinlearn.families.table import number_family
from kinlearn.mixed._cholesky import Pattern
from kinlearn.mixed._gaussian import GaussianModel
from kinlearn.mixed._laplace import LaplaceModel
from kinlearn.mixed._layout import plan
from kinlearn.mixed._rows import SolverBatch
from kinlearn.mixed.priors import Prior
from kinlearn.mixed.solver import fit_mixed
from kinlearn.mixed.survey import survey
from kinlearn.terms.terms import INTERCEPT, GroupTerm, Terms, pair_keys, take_columns


class Autoregressive(Prior):
    def __init__(self, n_levels, rho):
        self.correlations = linalg.toeplitz(rho ** np.arange(n_levels))
        self.matrix = np.linalg.inv(self.correlations)
        self.links = pair_keys(np.arange(1, n_levels), np.arange(n_levels - 1))
        self.log_det, self.unseen_variance = np.linalg.slogdet(self.matrix)[1], 1.0

    def precision(self):
        return self.matrix.diagonal(), self.matrix.diagonal(-1)

    def times(self, effects):
        return np.tensordot(self.matrix, effects, 1)

    def times_covariance(self, own, linked):
        diagonal, beside = (each[:, None, None] for each in self.precision())
        out = diagonal * own
        out[1:] += beside * linked.mT
        out[:-1] += beside * linked
        return out


# The first grouping has two more levels than the rows use, as a forecast would.
GROUPS = (GroupTerm(0, (INTERCEPT, 0)), GroupTerm(1), GroupTerm(2))
TERMS = Terms((INTERCEPT, 0, 1), ((2, 3),), GROUPS, (14, 36, 7))
PRIORS = {0: Autoregressive(14, 0.6), 1: Autoregressive(36, -0.3)}


def random_columns(fit, rows):
    """Z times a square root of its effects' covariance, with the shrunk columns last."""
    blocks = []
    for group in fit.effects.groups:
        sizes, axes = np.linalg.eigh(group.covariance)
        columns = take_columns(rows.features, group.columns) @ (axes * np.sqrt(np.abs(sizes)))
        prior = PRIORS.get(group.grouping)
        root = np.linalg.cholesky(prior.correlations) if prior else np.eye(len(group.values))
        blocks.append(linalg.khatri_rao(root[rows.groupings[group.grouping]].T, columns.T).T)
    return np.hstack([*blocks, rows.features[:, 2:] * fit.shrunk_variances**0.5])


def model_of(kind, rows, family, *more):
    layout = plan(TERMS, survey(TERMS, family, rows), priors=PRIORS)
    return kind(Batches.of([SolverBatch(layout, rows)]), Pattern(layout).prepare(), *more)


def test_a_gaussian_fit_has_the_dense_likelihood_and_posterior():
    rows = cases.design()
    fit = fit_mixed(rows, TERMS, reml=False, priors=PRIORS)
    X, Z = take_columns(rows.features, np.array(TERMS.fixed)), random_columns(fit, rows)
    noise, y = fit.variance.noise / rows.weights, rows.target - rows.offset
    covariance, residuals = Z @ Z.T + np.diag(noise), y - X @ fit.effects.coef[[-1, 0, 1]]
    deviance = np.linalg.slogdet(2 * np.pi * covariance)[1]
    deviance += residuals @ np.linalg.solve(covariance, residuals)
    assert fit.converged and -2 * fit.log_likelihood == pytest.approx(deviance, abs=1e-5)
    assert abs(fit.log_likelihood - fit_mixed(rows, TERMS, reml=False).log_likelihood) > 0.1

    both = np.hstack([X, Z])
    posterior = np.linalg.inv(both.T / noise @ both + np.diag([0] * 3 + [1] * Z.shape[1]))
    mean = posterior @ (both.T / noise @ y)
    expected = (both @ posterior * both).sum(axis=1)
    np.testing.assert_allclose(fit.variance.of_scores(rows), expected, atol=1e-6)
    later = replace(rows, groupings=(12 + rows.tasks % 2, *rows.groupings[1:]))
    expected = np.hstack([X, random_columns(fit, later)]) @ mean + rows.offset
    np.testing.assert_allclose(fit.predict(later), expected, atol=1e-5)
    values = fit.effects.groups[0].values
    np.testing.assert_allclose(values[12:], [0.6 * values[11], 0.36 * values[11]], atol=1e-8)


def test_laplace_has_the_dense_value():
    rows, family = cases.design("poisson", 150), number_family("poisson")
    fit = fit_mixed(rows, TERMS, family, priors=PRIORS)
    Z, scores = random_columns(fit, rows), rows.add_offset(fit.effects.scores(rows))[:, 0]
    _, gradient, curvature = np.array(family.expansion(rows.target, scores)) * rows.weights
    mode = -Z.T @ gradient
    deviance = mode @ mode - 2 * family.log_likelihood(rows.target, scores, rows.weights).sum()
    deviance += np.linalg.slogdet(Z.T * curvature @ Z + np.eye(len(mode)))[1]
    assert fit.converged and -2 * fit.log_likelihood == pytest.approx(deviance, abs=1e-3)


@pytest.mark.parametrize("name", ["gaussian", "negative-binomial"])
def test_the_gradient_is_that_of_finite_differences(name):
    rows, family = cases.design(name, 150), number_family(name)
    if family.is_quadratic:
        evaluate = model_of(GaussianModel, rows, family, True).evaluate
        x = np.array([0.5, 0.1, 0.3, 0.2, 0.4, 0.1])
    else:
        model = model_of(LaplaceModel, rows, family, family)
        x = model._start()[0] + 0.03

        def evaluate(x):
            return model.evaluate(x, None, 1e-3)

    slopes = [(evaluate(x + h).value - evaluate(x - h).value) / 2e-4 for h in 1e-4 * np.eye(len(x))]
    np.testing.assert_allclose(evaluate(x).derivatives()[0], slopes, atol=2e-3)
