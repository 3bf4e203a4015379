"""Families agree with their own losses, and the solvers honour a design's weights and offset."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import log_loss, mean_squared_error
from synthetic import related_labels, related_tasks

import kinlearn
from kinlearn._base.batches import Batches
from kinlearn._base.partitioned import PartitionedArray
from kinlearn.families.family import Family, by_row
from kinlearn.families.table import FAMILIES, GAUSSIAN, count_equations, usual_family
from kinlearn.model.parts import Linear
from kinlearn.model.predictor import Predictor
from kinlearn.multitask._ridge_solvers import fit_ridge
from kinlearn.multitask._rows import from_design
from kinlearn.terms.design import Design
from kinlearn.terms.planes import Planes


def example(family):
    rng = np.random.default_rng(0)
    n_classes = {"binomial": 2, "multinomial": 4, "ordinal": 4}.get(family.name, 0)
    target = rng.integers(n_classes, size=50) if n_classes else rng.gamma(2, size=50)
    target = target / (1 + target) if family.name in ("proportion", "beta") else target
    return target, rng.normal(size=(50, 1 if family.has_one_score else count_equations(n_classes)))


@pytest.mark.parametrize(
    "family", [f.with_link(link) for f in FAMILIES.values() for link in f.links], ids=repr
)
def test_derivatives_and_deviance_follow_from_the_loss(family):
    if family.name == "ordinal":
        family = replace(family, labels=(*"abcd",), thresholds=(-1.0, -0.2, 0.6))
    target, scores = example(family)
    for equation, step in enumerate(1e-4 * np.eye(scores.shape[1])):
        up, here, down = (family.loss(target, scores + k * step) for k in (1, 0, -1))
        gradient, curvature = family.gradient(target, scores), family.curvature(target, scores)
        np.testing.assert_allclose(gradient[:, equation], (up - down) / 2e-4, atol=1e-6)
        np.testing.assert_allclose(curvature[:, equation], (up - 2 * here + down) / 1e-8, atol=1e-5)
    np.testing.assert_allclose(family.deviance(target, family.mean(scores)), 2 * here)
    stacked = family.loss(target, np.stack([scores, 2 * scores], axis=1))
    np.testing.assert_allclose(stacked[:, 1], family.loss(target, 2 * scores))


@pytest.mark.parametrize("n_classes", [0, 2, 4])
def test_errors_are_scikit_learns(n_classes):
    family = usual_family(n_classes)
    target, scores = example(family)
    predictions = family.mean(scores)
    expected = (log_loss if n_classes else mean_squared_error)(target, predictions)
    assert family.error(target, predictions).mean() == pytest.approx(expected)


def test_gaussian_quantiles():
    quantile = GAUSSIAN.quantile(0.8, np.array([[3.0]]), np.array([4.0]))
    assert quantile == pytest.approx(stats.norm(3, 2).ppf(0.8))


def weighted(X, y):
    """Some rows weigh nothing, and each has an offset."""
    rng = np.random.default_rng(1)
    weights, offset = rng.integers(4, size=len(y)).astype(float), rng.normal(size=len(y))
    return Design(X[:, 1:], y, weights, (X[:, 0].astype(int),), offset)


def optimum(design, family, penalty):
    """The pooled equation by CVXPY, for the summed loss plus penalty(coefficients)."""
    equations = 3 if family.name == "multinomial" else 1
    coef, intercept = cp.Variable((design.shape[1], equations)), cp.Variable((1, equations))
    offset, y = design.offset.reshape(len(design.target), -1), design.target
    scores = design.features @ coef + np.ones((len(y), 1)) @ intercept + offset
    if family.name == "gaussian":
        losses = cp.square(scores[:, 0] - y) / 2
    elif equations == 1:
        losses = cp.logistic(scores[:, 0]) - cp.multiply(y, scores[:, 0])
    else:
        losses = cp.log_sum_exp(scores, axis=1) - cp.sum(cp.multiply(np.eye(3)[y], scores), axis=1)
    cp.Problem(cp.Minimize(design.weights @ losses + penalty(coef))).solve("CLARABEL")
    return family.mean(scores.value)


def predictor_of(equations, family):
    return Predictor((Linear(Planes(equations).coefficients),), family)


@pytest.mark.parametrize("in_batches", [False, True])
@pytest.mark.parametrize("n_classes", [0, 2])
def test_ridges_take_weights_and_an_offset(n_classes, in_batches):
    design = weighted(*(related_labels() if n_classes else related_tasks()))
    rows = design
    if in_batches:
        halves = Batches.of([design.take(slice(50)), design.take(slice(50, None))])
        rows = PartitionedArray(halves, design.take(slice(0)))
    model = kinlearn.MultiTaskRidge(0, sharing=1.0, alpha=3.0)
    if n_classes:
        model = kinlearn.MultiTaskRidgeClassifier(0, sharing=1.0, alpha=3.0, loss="logistic")
    family = usual_family(n_classes)
    predictor = predictor_of(model.fit(rows, None).planes_, family)
    expected = optimum(design, family, lambda coef: 1.5 * cp.sum_squares(coef))
    np.testing.assert_allclose(predictor.predict(design), expected, atol=1e-4)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_the_compiled_losses_take_weights_and_an_offset(n_classes):
    X, y = related_labels(n_tasks=1, n_classes=n_classes) if n_classes else related_tasks(n_tasks=1)
    design, family = weighted(X, y), usual_family(n_classes)
    if n_classes == 3:
        design = replace(design, offset=np.outer(design.offset, [1.0, -1.0, 0.5]))
    kind = kinlearn.MultiTaskTransferLogisticRegression
    model = (kind if n_classes else kinlearn.MultiTaskTransferLasso)(0, alpha=0.03, tol=1e-10)
    predictor = predictor_of(model.fit(design, None).planes_, family)
    expected = optimum(design, family, lambda b: 0.03 * design.weights.sum() * cp.sum(cp.abs(b)))
    np.testing.assert_allclose(predictor.predict(design), expected, atol=1e-3)


@pytest.mark.parametrize("model", [kinlearn.MultiTaskSVC(0), kinlearn.MultiTaskRidgeClassifier(0)])
def test_scores_that_are_not_log_odds_refuse_an_offset(model):
    with pytest.raises(ValueError, match="needs the logistic loss"):
        model.fit(weighted(*related_labels()), None)


class Counts(Family):
    """All that a new family has to say."""

    name = "counts"
    links = ("log",)

    def loss(self, target, scores):
        return self.deviance(target, self.mean(scores)) / 2

    def gradient(self, target, scores):
        return np.exp(scores) - by_row(target, scores)

    def curvature(self, target, scores):
        return np.exp(scores)

    def deviance(self, target, predictions):
        return 2 * (target * np.log(np.maximum(target, 1) / predictions) - target + predictions)


def test_a_new_family_needs_no_change_to_the_ridge_or_the_predictor():
    X, y = related_tasks()
    design = weighted(X, np.random.default_rng(0).poisson(np.exp(y / 4)))
    data = from_design(design, by_label=True)._replace(n_tasks=4)
    fit = fit_ridge(data, data.y[:, None], np.ones(5), 2.0, Counts())
    exposure = np.exp(design.offset)
    rates = PoissonRegressor(alpha=2.0 / (design.weights @ exposure), tol=1e-10)
    rates.fit(design.features, design.target / exposure, design.weights * exposure)
    predictions = predictor_of(fit.planes, Counts()).predict(design)
    np.testing.assert_allclose(predictions, exposure * rates.predict(design.features), 1e-4)
