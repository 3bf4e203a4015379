"""The solver against dense likelihoods and finite differences."""

from dataclasses import replace

import mixed_cases as cases
import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import TweedieRegressor

from kinlearn._base import memory
from kinlearn._base.batches import Batches
from kinlearn._base.partitioned import PartitionedArray
from kinlearn.families.table import NUMBER_FAMILIES, number_family
from kinlearn.mixed._block_diagonal import BlockDiagonal
from kinlearn.mixed._cholesky import Pattern
from kinlearn.mixed._gaussian import GaussianModel
from kinlearn.mixed._gaussian_points import GaussianPoint, OneGroupingPoint
from kinlearn.mixed._laplace import LaplaceModel
from kinlearn.mixed._layout import plan
from kinlearn.mixed._rows import SolverBatch
from kinlearn.mixed.evidence import posterior
from kinlearn.mixed.row_space import measure_units, task_rows
from kinlearn.mixed.solver import fit_mixed
from kinlearn.mixed.survey import survey
from kinlearn.terms.design import Design
from kinlearn.terms.terms import INTERCEPT, GroupTerm, Terms

FIXED, SLOPES = (INTERCEPT, 0, 1), GroupTerm(0, (INTERCEPT, 0))
FULL = Terms(FIXED, ((2, 3),), (SLOPES, GroupTerm(1), GroupTerm(2)))
MODELS = {
    "none": Terms(FIXED),
    "crossed, nested and shrunk": FULL,
    "singular": Terms(FIXED, (), (GroupTerm(0, (INTERCEPT, 0, 1, 2)),)),
    "independent": Terms(
        FIXED, (), tuple(GroupTerm(g, (INTERCEPT, 0, 2, 3), False) for g in (0, 1))
    ),
    "no fixed effects": Terms((), (), (GroupTerm(0), GroupTerm(0, (0, 1)))),
}


@pytest.mark.parametrize("reml", [True, False])
@pytest.mark.parametrize("terms", MODELS.values(), ids=MODELS)
def test_gaussian_fits_maximise_the_dense_likelihood(terms, reml):
    rows, rng = cases.design(n=150), np.random.default_rng(0)
    fit = fit_mixed(rows, terms, reml=reml)
    deviance, coef, covariance = cases.gaussian_deviance(fit, rows)
    assert fit.converged and -2 * fit.log_likelihood == pytest.approx(deviance, abs=1e-5)
    slopes = [k for k, column in enumerate(terms.fixed) if column >= 0 or not terms.shrunk]
    columns = [terms.fixed[k] for k in slopes]
    np.testing.assert_allclose(fit.effects.coef[columns], coef[slopes], atol=1e-6)
    np.testing.assert_allclose(
        fit.effects.std_errors[columns] ** 2, covariance.diagonal()[slopes], 1e-5
    )
    for _ in range(12):  # no nearby covariance is better, whether it turns or gains a direction
        nearby = []
        for group in fit.effects.groups:
            own = [term for term in terms.groups if term.grouping == group.grouping]
            part = np.concatenate([np.full(len(t.columns), k) for k, t in enumerate(own)])
            free = (part == part[:, None]) if own[0].correlated else np.eye(len(part))
            turn, extra = (
                np.eye(len(part)) + rng.normal(0, 0.01, free.shape) * free,
                rng.normal(0, 0.01, len(part)),
            )
            nearby.append(
                turn @ group.covariance @ turn.T + np.outer(extra, extra) * free * rng.integers(2)
            )
        noise = fit.variance.noise * rng.normal(1, 0.003)
        assert cases.gaussian_deviance(fit, rows, nearby, noise)[0] > deviance - 1e-5


def test_predictions_and_their_variances_are_the_dense_posteriors():
    rows = cases.design()
    fit, (a, b, c) = fit_mixed(rows, FULL), rows.groupings
    depth = np.arange(len(a)) % 4  # new classes in known schools, and new schools
    new = replace(rows, groupings=(np.where(depth > 2, -1, a), np.where(depth > 1, -1, b), c))
    (X, Z), columns = cases.matrices(fit, rows), np.hstack(cases.matrices(fit, new))
    weighted = np.hstack([X, Z]).T * rows.weights / fit.variance.noise
    covariance = np.linalg.inv(weighted @ np.hstack([X, Z]) + np.diag([0] * 3 + [1] * Z.shape[1]))
    mean = columns @ covariance @ weighted @ (rows.target - rows.offset) + rows.offset
    np.testing.assert_allclose(fit.predict(new), mean, atol=1e-6)
    expected = (columns @ covariance * columns).sum(axis=1)
    np.testing.assert_allclose(fit.variance.of_scores(new), expected, atol=1e-6)


def nearly_nested(n=700):
    rng = np.random.default_rng(0)
    pupils = np.arange(n) // 2
    classes = (pupils // 2 + rng.integers(3, size=n)) % (n // 4)
    codes = (pupils, classes, classes // 25)
    y = sum(rng.normal(size=n)[each] for each in codes) + rng.normal(size=n)
    return Design(rng.normal(size=(n, 1)), y, np.ones(n), codes)


def test_the_sparse_factor_solves_and_inverts():
    rows, terms = nearly_nested(), Terms(groups=(GroupTerm(2), SLOPES, GroupTerm(1)))
    layout = plan(terms, survey(terms, number_family("gaussian"), rows))
    pattern, batch = Pattern(layout).prepare(), SolverBatch(layout, rows)
    assert pattern.n_sparse > 800  # so the classes were ordered, and mostly stay sparse
    blocks = batch.products(rows.weights, rows.target).blocks
    for own in blocks[:3]:
        own += np.eye(own.shape[1])
    factor = pattern.factorise(blocks)
    Z = batch.times(np.eye(layout.size)[:, :-1])
    inverse = np.linalg.inv(Z.T @ Z + np.eye(layout.n_grouped))
    assert factor.log_det == pytest.approx(-np.linalg.slogdet(inverse)[1])
    np.testing.assert_allclose(factor.solve(Z.T[:, :3].copy()), inverse @ Z.T[:, :3], atol=1e-10)
    for k, (first, second, keys) in enumerate(layout.pairs):
        places = [layout.segments[g].of(np.arange(layout.size)) for g in (first, second)]
        expected = inverse[places[0][keys >> 32, :, None], places[1][keys & 0xFFFFFFFF, None]]
        np.testing.assert_allclose(factor.inverse(k), expected, atol=1e-10)


@pytest.mark.parametrize("reml", [True, False])
@pytest.mark.parametrize("variance", [0.0, 0.7, 1e7])
@pytest.mark.parametrize(
    "groups",
    [
        (GroupTerm(0),),
        (GroupTerm(0, (INTERCEPT, 0, 1)),),
        (GroupTerm(0, (2,)), GroupTerm(0, (INTERCEPT, 0))),
    ],
)
def test_one_groupings_shortcuts_match_the_sparse_factor(groups, variance, reml):
    rng, terms = np.random.default_rng(0), Terms(FIXED, (), groups)
    codes = rng.integers(600, size=3000)  # three runs of levels, of which some have no rows
    y = rng.normal(size=600)[codes] + rng.normal(size=3000)
    rows = Design(rng.normal(1, 1, (3000, 3)), y, rng.uniform(1, 2, 3000), (codes,))
    layout = plan(terms, survey(terms, number_family("gaussian"), rows))
    batches = Batches.of([SolverBatch(layout, rows)])
    sparse = GaussianModel(batches, Pattern(layout).prepare(), reml)
    blocks = GaussianModel(batches, BlockDiagonal(layout), reml)
    x = sparse.covariances.start(variance) + 0.1 * variance
    expected, quick = GaussianPoint(sparse, x, sparse.products), blocks.evaluate(x)
    assert isinstance(quick, OneGroupingPoint)
    for found in (quick, GaussianPoint(blocks, x, blocks.products)):
        assert found.value == pytest.approx(expected.value, abs=1e-4)
        for one, other in zip(found.derivatives(), expected.derivatives(), strict=True):
            np.testing.assert_allclose(one, other, atol=1e-5 * np.abs(other).max())


@pytest.mark.parametrize("name", NUMBER_FAMILIES[1:])
def test_laplace_is_the_dense_approximation_and_has_the_full_gradient(name):
    rows, family = cases.design(name, 150), number_family(name, "auto")
    fit = fit_mixed(rows, FULL, family)
    Z, scores = cases.matrices(fit, rows)[1], rows.add_offset(fit.effects.scores(rows))[:, 0]
    _, gradient, curvature = (
        np.array(fit.family.expansion(rows.target, scores)) * rows.weights / fit.family.dispersion
    )
    mode = -Z.T @ gradient
    volume = np.linalg.slogdet(Z.T * curvature @ Z + np.eye(len(mode)))[1]
    deviance = -2 * fit.family.log_likelihood(rows.target, scores, rows.weights).sum()
    assert fit.converged
    assert -2 * fit.log_likelihood == pytest.approx(deviance + mode @ mode + volume, abs=1e-4)

    layout = plan(FULL, survey(FULL, family, rows))
    model = LaplaceModel(Batches.of([SolverBatch(layout, rows)]), Pattern(layout).prepare(), family)
    x = model._start()[0] + 0.03
    point = model.evaluate(x, None, 1e-3)
    values = [
        [model.evaluate(x + s * h, point, 1e-3).value for s in (1, -1)]
        for h in 1e-4 * np.eye(len(x))
    ]
    np.testing.assert_allclose(point.gradient, np.subtract(*np.transpose(values)) / 2e-4, atol=2e-3)


@pytest.mark.parametrize(("name", "power"), [("poisson", 1), ("tweedie", 1.5), ("gamma", 2)])
def test_no_groups_is_a_generalised_linear_model(name, power):
    rows = replace(cases.design(name), offset=None)
    fit = fit_mixed(rows, Terms((INTERCEPT, 0, 1, 2, 3)), number_family(name))
    theirs = TweedieRegressor(power=power, alpha=0, solver="newton-cholesky", tol=1e-10)
    theirs.fit(rows.features, rows.target, rows.weights)
    np.testing.assert_allclose(fit.effects.coef, [*theirs.coef_, theirs.intercept_], atol=1e-6)


@pytest.mark.parametrize("name", ["gaussian", "negative-binomial"])
def test_batches_sparse_features_and_zero_weights_change_nothing(name):
    rows, family = cases.design(name), number_family(name)
    whole = fit_mixed(rows.take(slice(200)), FULL, family)
    rows = replace(
        rows,
        features=sparse.csr_array(rows.features),
        weights=rows.weights * (np.arange(240) < 200),
    )
    parts = Batches.of(rows.take(slice(*span)) for span in [(0, 5), (5, 5), (5, 210), (210, 240)])
    fit = fit_mixed(PartitionedArray(parts, rows.take(slice(0))), FULL, family)
    assert fit.log_likelihood == pytest.approx(whole.log_likelihood, abs=1e-6)
    np.testing.assert_allclose(fit.interval(rows, 0.9), whole.interval(rows, 0.9), atol=1e-5)


def test_origins_and_units_do_not_matter():
    rows, terms = cases.design(), Terms(FIXED, (), (SLOPES,))
    features = rows.features * [1e-3, 1e6, 1, 1] + [2024, 0, 0, 0]
    moved = replace(rows, features=features, target=rows.target + 1e8)
    expected = fit_mixed(rows, terms).predict(rows)
    np.testing.assert_allclose(fit_mixed(moved, terms).predict(moved) - 1e8, expected, atol=1e-5)


@pytest.mark.parametrize(("between", "levels"), [(10, 20), (0, 1e4)])
def test_the_slope_within_groups_survives_large_group_levels(between, levels):
    rng, shop = np.random.default_rng(0), np.arange(500) % 50
    level, within = rng.normal(size=50)[shop], rng.normal(size=500)
    y = levels * level + rng.normal(size=50)[shop] - 2 * within + rng.normal(size=500)
    rows = Design.of((between * level + within)[:, None], shop, y)
    for terms in (Terms((INTERCEPT, 0)), Terms(shrunk=((0,),))):
        fit = fit_mixed(rows, replace(terms, groups=(GroupTerm(0),)))
        assert fit.effects.coef[0] == pytest.approx(-2, abs=0.15)


def test_slopes_that_do_not_vary_get_exactly_no_variance():
    rng, pupils = np.random.default_rng(0), np.arange(1500) % 60
    features = rng.normal(size=(1500, 12))
    y = rng.normal(size=60)[pupils] * features[:, 0] + rng.normal(size=1500)
    columns = tuple(range(12))
    terms = Terms(shrunk=(columns,), groups=tuple(GroupTerm(g, columns, False) for g in (0, 1)))
    fit = fit_mixed(Design(features, y, np.ones(1500), (pupils, pupils // 6)), terms)
    variances = np.concatenate([group.covariance.diagonal() for group in fit.effects.groups])
    assert variances[0] > 0.5 and np.sort(variances[1:])[-2] < 0.05 and (variances == 0).sum() > 6
    assert "estimated as zero" in fit.notes[0] and fit.n_iter < 20


def test_a_fit_that_stops_early_says_so():
    with pytest.warns(ConvergenceWarning, match="did not converge in 2 iterations"):
        assert not fit_mixed(cases.design(), FULL, max_iter=2).converged


def test_memory_is_checked_before_it_is_taken(monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 10**8)
    with pytest.raises(ValueError, match=r"group effects needs .* GB"):
        fit_mixed(cases.design(), Terms(groups=(SLOPES,), n_levels=(500_000,)))


@pytest.mark.parametrize("name", ["gaussian", "poisson"])
def test_the_iterative_solver_is_near_the_exact_one(name):
    rng = np.random.default_rng(0)
    x, codes = rng.normal(size=(3000, 1)), tuple(rng.integers(n, size=3000) for n in (100, 300, 40))
    effects = rng.normal(0, 0.4, (3, 300))
    scores = effects[0, codes[0]] + effects[1, codes[1]] + effects[2, codes[0]] * x[:, 0]
    rows = Design(x, cases.draw(rng, name, scores), np.ones(3000), codes)
    terms, family = (
        Terms((INTERCEPT, 0), (), (SLOPES, GroupTerm(1), GroupTerm(2))),
        number_family(name),
    )
    exact, fit = (fit_mixed(rows, terms, family, solver=each) for each in ("exact", "iterative"))
    assert exact.is_exact and not fit.is_exact and "estimates" in fit.notes[-1]
    assert fit.log_likelihood == pytest.approx(exact.log_likelihood, abs=1.0)
    np.testing.assert_allclose(fit.effects.coef, exact.effects.coef, atol=0.005)
    np.testing.assert_allclose(fit.shares, exact.shares, atol=0.005)
    np.testing.assert_allclose(fit.variance.of_scores(rows), exact.variance.of_scores(rows), 0.2)


@pytest.mark.parametrize("name", ["gaussian", "tweedie"])
def test_sparse_indicators_give_what_dense_ones_do(name):
    rows = cases.design(name, 1500)
    indicators = [np.eye(12)[np.arange(1500) // step % 12, 1:] for step in (5, 71)]
    rows = replace(rows, features=np.hstack([rows.features, *indicators]))
    terms = Terms((INTERCEPT, *range(15)), (tuple(range(15, 26)),), (SLOPES,))
    packed = replace(rows, features=sparse.csr_array(rows.features))
    fit, expected = (fit_mixed(each, terms, number_family(name)) for each in (packed, rows))
    np.testing.assert_allclose(fit.effects.coef, expected.effects.coef, atol=1e-6)
    np.testing.assert_allclose(fit.effects.std_errors, expected.effects.std_errors, 1e-5)


def test_errors_at_a_singular_fit_are_those_of_the_hessian_in_the_factor():
    rows, family = cases.design("poisson", 150, seed=3), number_family("poisson")
    rows = replace(rows, weights=np.ones(150))
    terms = Terms((INTERCEPT, 3), (), (GroupTerm(0, (INTERCEPT, 3)),))
    fit = fit_mixed(rows, terms, family)
    sizes, axes = np.linalg.eigh(fit.effects.groups[0].covariance)
    assert "singular" in fit.notes[0]
    columns, levels = np.column_stack([np.ones(150), rows.features[:, 3]]), np.eye(12)[rows.tasks]

    def deviance(x):  # of the covariance's one column, and the fixed effects
        Z, mode = levels * (columns @ x[:2])[:, None], np.zeros(12)
        for _ in range(12):
            mean = np.exp(scores := rows.offset + columns @ x[2:] + Z @ mode)
            curvature = Z.T * mean @ Z + np.eye(12)
            mode += np.linalg.solve(curvature, Z.T @ (rows.target - mean) - mode)
        return (
            2 * (mean - rows.target * scores).sum() + mode @ mode + np.linalg.slogdet(curvature)[1]
        )

    x, steps = np.append(axes[:, 1] * sizes[1] ** 0.5, fit.effects.coef[[-1, 3]]), 1e-3 * np.eye(4)
    hessian = [
        [sum(s * t * deviance(x + s * a + t * b) for s in (1, -1) for t in (1, -1)) for a in steps]
        for b in steps
    ]
    errors = np.sqrt(8e-6 * np.linalg.inv(hessian).diagonal()[2:])
    np.testing.assert_allclose(fit.effects.std_errors[[-1, 3]], errors, 2e-3)


@pytest.mark.parametrize("rows_per_task", [3, 20, 4000])
def test_the_row_space_form_has_the_same_likelihood_and_effects(rows_per_task):
    rng, n_tasks = np.random.default_rng(0), 8 if rows_per_task > 100 else 60
    tasks = np.arange(n_tasks * rows_per_task) % n_tasks
    X, slopes = rng.normal(size=(len(tasks), 3)), 1 + rng.normal(size=(n_tasks, 4))
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    y = (X * slopes[tasks, :3]).sum(axis=1) + slopes[tasks, 3] + rng.normal(size=len(X))
    rows = Design.of(X, tasks, y)
    fit = fit_mixed(
        rows,
        Terms(shrunk=((0, 1, 2),), groups=(GroupTerm(0, (0, 1, 2, INTERCEPT), False),)),
        solver="exact",
    )
    (group,), noise = fit.effects.groups, fit.variance.noise
    moments = task_rows(rows, n_tasks, y[:, None], measure_units(rows))
    found = posterior(
        moments, np.full(4, fit.shrunk_variances[0] / noise), group.covariance.diagonal() / noise
    )
    constant = (len(y) - 1) * (1 + np.log(2 * np.pi)) / 2
    assert found.log_evidence - constant == pytest.approx(fit.log_likelihood, abs=1e-4)
    np.testing.assert_allclose(found.deviations[..., 0], group.values, atol=1e-5)
