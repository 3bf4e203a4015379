"""The row-space form of a mixed model, against dense algebra and the sparse form."""

from dataclasses import replace

import mixed_cases as cases
import numpy as np
import polars as pl
import pytest
from scipy import sparse

import kinlearn
from kinlearn._base.batches import Batches
from kinlearn._base.partitioned import PartitionedArray
from kinlearn.families.table import NUMBER_FAMILIES, number_family
from kinlearn.mixed import inference
from kinlearn.mixed.fit import MixedVariance, RowSpaceVariance
from kinlearn.mixed.solver import fit_mixed
from kinlearn.terms.design import Design
from kinlearn.terms.terms import INTERCEPT, GroupTerm, Terms, TiedTerm

# The second block has no deviations, as a curve's ramps have none.
SHRUNK = ((0, 1, 2), (3, 4, 5, 6))
TERMS = Terms(shrunk=SHRUNK, groups=(GroupTerm(1, (INTERCEPT, 0, 1, 2), False),), n_levels=(1, 31))


def design(name="gaussian", n=900):
    """Levels have from four rows to over a hundred, and the last has none."""
    rng = np.random.default_rng(0)
    levels = np.where(np.arange(n) < 120, np.arange(n) % 30, rng.geometric(0.15, n) % 30)
    X = rng.normal([0, 0.5, 0, 0, 0, 0, 1], [1, 1, 1, 2, 2, 2, 2], (n, 7))
    own = rng.normal(0, [0.4, 0.3, 0.3, 0.5], (30, 4))[levels]
    scores = X @ [0.4, -0.3, 0.3, 0.1, -0.1, 0.05, 0.1] + (X[:, :3] * own[:, :3]).sum(1) + own[:, 3]
    weights, offset = rng.integers(1, 4, n) * 1.0, rng.normal(0, 0.3, n)
    weights = weights if name in ("gaussian", "binomial") else np.ones(n)
    target = cases.draw(rng, name, scores + offset, weights)
    return Design(X, target, weights, (0 * levels, levels), offset)


def test_the_terms_choose_the_form():
    rows, (slopes,) = design(n=300), TERMS.groups
    for terms in (TERMS, replace(TERMS, groups=())):
        assert isinstance(fit_mixed(rows, terms).variance, RowSpaceVariance)
    for terms in (
        replace(TERMS, groups=(replace(slopes, correlated=True),)),
        replace(TERMS, groups=(GroupTerm(1),)),
        replace(TERMS, groups=(slopes, GroupTerm(0))),
        replace(TERMS, fixed=(INTERCEPT, *SHRUNK[0]), shrunk=SHRUNK[1:]),
    ):
        assert isinstance(fit_mixed(rows, terms).variance, MixedVariance)


@pytest.mark.parametrize("reml", [True, False])
def test_a_gaussian_fit_is_the_dense_posterior(reml):
    rows = design()
    fit = fit_mixed(rows, TERMS, reml=reml)
    (group,), scores = fit.effects.groups, fit.variance.scores
    levels = np.eye(31)[rows.groupings[1]]
    own = np.column_stack([np.ones(900), rows.features[:, :3]]) * group.covariance.diagonal() ** 0.5
    # A feature's shared variance may exceed its block's, so find each from the posterior.
    Z = (levels[:, :, None] * own[:, None]).reshape(900, -1)
    X, noise = np.column_stack([rows.features, np.ones(900)]), fit.variance.noise / rows.weights
    covariance = Z @ Z.T + np.diag(noise)
    prior = np.linalg.inv(fit.effects.covariance) - X.T @ np.linalg.solve(covariance, X)
    np.testing.assert_allclose(prior, np.diag(precisions := prior.diagonal()), atol=1e-6)
    np.testing.assert_allclose(1 / precisions[3:7], fit.shrunk_variances[1], 1e-6)

    both, y = np.hstack([X, Z]), rows.target - rows.offset
    information = both.T / noise @ both + np.diag([*precisions, *np.ones(124)])
    mean = (posterior := np.linalg.inv(information)) @ (both.T / noise @ y)
    np.testing.assert_allclose(fit.predict(rows), both @ mean + rows.offset, atol=1e-7)
    found = fit.variance.of_scores(rows) / scores.noise_ratios[rows.groupings[1]]
    np.testing.assert_allclose(found, (both @ posterior * both).sum(axis=1), 1e-6)
    given_shared = np.linalg.inv(information[8:, 8:]).diagonal().reshape(31, 4)
    np.testing.assert_allclose(
        group.std_errors**2, given_shared * group.covariance.diagonal(), 1e-6
    )

    covariance += rows.features / precisions[:7] @ rows.features.T
    residuals = y - mean[7]
    deviance = np.linalg.slogdet(2 * np.pi * covariance)[1]
    deviance += residuals @ np.linalg.solve(covariance, residuals)
    deviance += reml * np.log(np.linalg.inv(covariance).sum() / (2 * np.pi))
    assert -2 * fit.log_likelihood == pytest.approx(deviance, abs=1e-4)


@pytest.mark.parametrize("groups", [TERMS.groups, ()], ids=["slopes", "no groups"])
@pytest.mark.parametrize("name", NUMBER_FAMILIES)
def test_each_family_gives_nearly_the_sparse_forms_fit(name, groups):
    rows, family, terms = design(name), number_family(name, "auto"), replace(TERMS, groups=groups)
    fit, exact = (fit_mixed(rows, terms, family, solver=each) for each in ("auto", "exact"))
    assert fit.converged and fit.n_parameters == exact.n_parameters
    assert fit.log_likelihood == pytest.approx(exact.log_likelihood, abs=0.7)
    np.testing.assert_allclose(fit.effects.scores(rows), exact.effects.scores(rows), atol=0.2)
    np.testing.assert_allclose(fit.effects.std_errors, exact.effects.std_errors, 0.1)
    np.testing.assert_allclose(fit.shares, exact.shares, atol=0.03)
    for name, value in vars(exact.family).items():
        expected = pytest.approx(value, rel=0.06) if isinstance(value, float) else value
        assert getattr(fit.family, name) == expected
    unseen = replace(rows, groupings=(rows.tasks, rows.tasks - 1))
    for each in (rows, unseen):
        np.testing.assert_allclose(fit.variance.of(each), exact.variance.of(each), 0.2)
    tables = (inference.variance_components(each) for each in (fit, exact))
    np.testing.assert_allclose(*(table["std_dev"] for table in tables), 0.2)
    assert fit.checksum["groupings"] == exact.checksum["groupings"]


@pytest.mark.parametrize("name", ["gaussian", "negative-binomial"])
def test_batches_sparse_features_and_zero_weights_change_nothing(name):
    rows, family = design(name), number_family(name)
    rows.groupings[1][200:220] = -1
    whole = fit_mixed(rows.take(slice(800)), TERMS, family)
    weights = rows.weights * (np.arange(900) < 800)
    rows = replace(rows, features=sparse.csr_array(rows.features), weights=weights)
    parts = Batches.of(rows.take(slice(*span)) for span in [(0, 5), (5, 5), (5, 810), (810, 900)])
    for each in (rows, PartitionedArray(parts, rows.take(slice(0)))):
        fit = fit_mixed(each, TERMS, family)
        assert fit.log_likelihood == pytest.approx(whole.log_likelihood, abs=1e-4)
        np.testing.assert_allclose(fit.predict(rows), whole.predict(rows), 1e-4, 1e-6)
        np.testing.assert_allclose(fit.variance.of(rows), whole.variance.of(rows), 1e-4)


def test_logistic_variances_and_probabilities_are_right_with_few_rows_a_level():
    rng, levels = np.random.default_rng(0), np.arange(24_000) % 200
    X, own = rng.normal(size=(24_000, 5)), rng.normal(size=(200, 6))[levels]
    scores = X @ [2, -2, 1, 1, 0] + (X * own[:, :5]).sum(axis=1) + own[:, 5]
    rows = Design.of(X, levels, cases.draw(rng, "binomial", scores))
    terms = Terms(shrunk=(tuple(range(5)),), groups=(GroupTerm(0, (INTERCEPT, *range(5)), False),))
    fit = fit_mixed(rows.take(slice(4000)), terms, family := number_family("binomial"))
    assert fit.effects.groups[0].covariance.diagonal().mean() > 0.45  # 0.3 without the skew
    new = rows.take(slice(4000, None))
    recalibrated = Design(fit.effects.scores(new), new.target, new.weights)
    slope = fit_mixed(recalibrated, Terms((INTERCEPT, 0)), family).effects.coef[0]
    assert slope == pytest.approx(1, abs=0.07)


def test_only_the_weights_ratios_matter_to_a_gaussian_fit():
    rows = design()
    scaled = replace(rows, weights=1e3 * rows.weights)
    fit, other = (fit_mixed(each, TERMS) for each in (rows, scaled))
    np.testing.assert_allclose(other.interval(scaled, 0.9), fit.interval(rows, 0.9), atol=1e-7)


def test_variances_that_the_rows_do_not_need_are_exactly_zero():
    rng, levels = np.random.default_rng(0), np.arange(3000) % 30
    X = rng.normal(size=(3000, 40))
    y = X[:, 1] + rng.normal(size=30)[levels] * X[:, 0] + rng.normal(size=3000)
    blocks = (tuple(range(20)), *((k, k + 1) for k in range(20, 40, 2)))
    terms = Terms(shrunk=blocks, groups=(GroupTerm(0, (INTERCEPT, *range(20)), False),))
    fit = fit_mixed(Design.of(X, levels, y), terms)
    variances = fit.effects.groups[0].covariance.diagonal()
    assert variances[1] > 0.4 and (variances == 0).sum() >= 5
    assert fit.shrunk_variances[0] > 0 and (fit.shrunk_variances == 0).sum() >= 3


def test_a_tied_term_learns_one_variance_and_reports_it_once():
    rng, levels = np.random.default_rng(0), np.arange(4000) % 40
    kinds = rng.integers(8, size=4000)
    y = rng.normal(0, 0.7, (40, 8))[levels, kinds] + rng.normal(size=4000)
    columns = tuple(range(8))
    terms = Terms(shrunk=(columns,), groups=(GroupTerm(0), TiedTerm(0, columns, name="kind")))
    fit = fit_mixed(Design.of(np.eye(8)[kinds], levels, y), terms)
    assert np.ptp(fit.effects.groups[0].covariance.diagonal()[1:]) < 1e-12
    (found,) = inference.variance_components(fit).filter(term="kind")["std_dev"]
    assert found == pytest.approx(0.7, abs=0.07) and fit.n_parameters == 5


def test_the_variance_holds_no_training_row():
    rng, levels = np.random.default_rng(0), np.append(np.arange(240) % 60, np.arange(60, 80))
    X = rng.normal(size=(260, 7))
    y = (X[:, :3] * rng.normal(size=(80, 3))[levels]).sum(axis=1) + X[:, 3] + rng.normal(size=260)
    terms = replace(TERMS, groups=(replace(TERMS.groups[0], grouping=0),), n_levels=())
    scores = fit_mixed(Design.of(X, levels, y), terms).variance.scores
    kept = scores.whitened[:, :-1] / scores.whitened[:, -1:] * scores.scale
    assert np.abs(kept[:, None, 3:] - X[:, 3:]).max(axis=2).min() > 1e-3


@pytest.mark.parametrize("options", [{}, {"model": "ridge"}])
def test_meaningless_categories_cost_neither_accuracy_nor_coverage(options):
    rng = np.random.default_rng(1)
    store, price = rng.integers(30, size=2400), rng.normal(size=2400)
    sales = price + rng.normal(size=30)[store] + rng.normal(size=2400)
    noise = {name: [f"k{k}" for k in rng.integers(100, size=2400)] for name in ("clerk", "product")}
    table = pl.DataFrame({"store": store, "price": price, "sales": sales, **noise})
    model = kinlearn.fit(table[:400], "sales", "store", compare=False, **options)
    new, truth = model.predict(table[400:]), sales[400:]
    assert ((new["lower"] <= truth) & (new["upper"] >= truth)).mean() > 0.85
    assert ((new["prediction"] - truth) ** 2).mean() < 1.1**2


def test_the_default_family_or_weights_of_one_change_nothing():
    rng = np.random.default_rng(0)
    shop, X = rng.integers(20, size=2000), rng.normal(size=(2000, 16))
    y = (X * rng.normal(size=(20, 16))[shop]).sum(axis=1) + rng.normal(size=2000)
    table = pl.DataFrame(X).with_columns(shop=shop, w=1.0, y=y)
    default, *others = (
        kinlearn.fit(table[:1400], "y", "shop", compare=False, **each).predict(table[1400:])
        for each in ({"drop": "w"}, {"drop": "w", "family": "gaussian"}, {"weight": "w"})
    )
    assert (default["prediction"] - y[1400:]).std() < 1.25  # so all 16 slopes vary
    for found in others:
        np.testing.assert_allclose(found[:, :3], default[:, :3], atol=0.01)
