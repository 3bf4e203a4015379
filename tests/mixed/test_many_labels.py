"""With no formula, more than two labels get one multinomial model."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from equation_cases import table
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from statsmodels.discrete.discrete_model import MNLogit
from statsmodels.tools import add_constant

import kinlearn
from kinlearn.families.labels import Multinomial
from kinlearn.mixed import solver
from kinlearn.terms.design import Design
from kinlearn.terms.terms import INTERCEPT, GroupTerm, Terms


def test_the_default_is_not_behind_multinomial_regression():
    """On these clusters, a model of each label against the rest is four points behind."""
    rng = np.random.default_rng(0)
    centres, y = 3 * rng.normal(size=(12, 3)), rng.integers(12, size=4000)
    X = centres[y] + rng.normal(size=(4000, 3))
    frame = pl.DataFrame(X).with_columns(y=np.char.add("c", y.astype(str)))
    ours = kinlearn.fit(frame[:1500], "y", compare=False).predict(frame[1500:])["prediction"]
    theirs = LogisticRegression(max_iter=500).fit(X[:1500], y[:1500]).score(X[1500:], y[1500:])
    assert (ours == frame["y"][1500:]).mean() > theirs - 0.005


def test_a_formula_of_many_labels_is_multinomial_regression():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 2))
    y = (X @ rng.normal(size=(2, 7)) + rng.gumbel(size=(400, 7))).argmax(axis=1)
    ours = kinlearn.MixedClassifier("~ .").fit(frame := pl.DataFrame(X), y)
    theirs = MNLogit(y, add_constant(X)).fit(disp=False)
    assert ours.log_likelihood_ == pytest.approx(theirs.llf)
    np.testing.assert_allclose(ours.predict_proba(frame), theirs.predict(), atol=1e-5)
    np.testing.assert_allclose(ours.fixed_effects_["std_error"], theirs.bse.T.ravel(), rtol=1e-3)


def tasks(spread, n=1200):
    """Rows of 20 tasks and four labels, whose intercepts differ by this `spread`; and the truth."""
    rng = np.random.default_rng(0)
    X, task = rng.normal(size=(n, 3)), rng.integers(20, size=n)
    scores = X @ rng.normal(size=(3, 4)) + rng.normal(0, spread, (20, 4))[task]
    y = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    return Design(X, y, np.ones(n), (task,)), softmax(scores, axis=1)


TERMS = Terms((INTERCEPT,), ((0, 1, 2),), (GroupTerm(0, (INTERCEPT,), False),), (20,))


def probabilities(fits, design):
    return softmax(np.hstack([fit.effects.scores(design) for fit in fits]), axis=1)


@pytest.mark.parametrize("spread", [0.0, 1.0])
def test_both_forms_find_the_spread_and_the_mode(spread, monkeypatch):
    design, truth = tasks(spread)
    in_row_space = solver.fit_classes(design, TERMS, 4)
    monkeypatch.setattr(solver, "suits_row_space", lambda *_: False)
    for fits in (in_row_space, solver.fit_classes(design, TERMS, 4)):
        found, variance = probabilities(fits, design), fits[0].effects.groups[0].covariance[0, 0]
        assert fits[0].converged and variance**0.5 == pytest.approx(spread, abs=0.2)
        assert np.abs(found - truth).mean() < 0.02 + 0.03 * spread
        # At the mode, each effect is its variance times the sum of its rows' residuals.
        sums = np.eye(20)[design.groupings[0]].T @ (np.eye(4)[design.target] - found)
        effects = np.hstack([fit.effects.groups[0].values for fit in fits])
        np.testing.assert_allclose(effects, variance * sums, atol=0.02)


def test_a_weight_repeats_its_row():
    design = tasks(1.0, 300)[0]
    counts = np.random.default_rng(0).integers(1, 3, 300)
    weighted = solver.fit_classes(replace(design, weights=1.0 * counts), TERMS, 4)
    repeated = solver.fit_classes(design.take(np.repeat(np.arange(300), counts)), TERMS, 4)
    found, expected = (probabilities(each, design) for each in (weighted, repeated))
    np.testing.assert_allclose(found, expected, atol=0.02)


@pytest.mark.usefixtures("few_folds")
@pytest.mark.parametrize("kind", ["ordinal", "multinomial", "beta"])
def test_auto_finds_the_family(kind):
    order = [*"kmn"] if kind == "multinomial" else None
    frame = table(kind, n=1000)
    if kind == "beta":  # near 0 and 1, where the family matters
        rng = np.random.default_rng(0)
        means = 1 / (1 + np.exp(-frame["x"].to_numpy()))
        frame = frame.with_columns(y=rng.beta(4 * means, 4 - 4 * means).clip(1e-9, 1 - 1e-9))
    result = kinlearn.fit(frame, "y", "shop", family="auto", order=order, compare=False)
    assert result.model.predictor.family.name == kind


def test_a_refresh_changes_nothing_where_nothing_has_changed():
    """The fit leaves tiny slopes for each shop, which must not pass for evidence of large ones."""
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X, shop = rng.normal(size=(1600, 6)), rng.integers(25, size=1600)
        scores = X[:, :1] * [-1, 0, 1, 0] + rng.normal(0, 0.7, (25, 4))[shop]
        y = np.take([*"abcd"], (scores + rng.gumbel(size=scores.shape)).argmax(axis=1))
        rows = pl.DataFrame(X).with_columns(y=y, shop=shop)
        model = kinlearn.fit(rows[:800], "y", "shop", compare=False)
        assert kinlearn.update(model, rows[800:], compare=False).diff.n_changes <= 5


@pytest.mark.parametrize("n_labels", [3, 10])
def test_flattened_scores_give_the_mean_over_effects(n_labels):
    rng, family = np.random.default_rng(0), Multinomial()
    scores = rng.normal(0, 2, (30, n_labels))
    truth = softmax(scores + rng.normal(0, 1.5, (2000, 1, n_labels)), axis=2).mean(axis=0)
    found = family.mean(family.marginal_scores(scores, np.full((30, 1), 1.5**2)))
    assert np.abs(found - truth).max() < 0.06 < 0.12 < np.abs(family.mean(scores) - truth).max()


@pytest.mark.parametrize("options", [{}, {"model": "mixed"}, {"formula": "y ~ x + (1 | shop)"}])
def test_a_new_level_gets_the_mean_over_levels_until_it_has_its_own(options):
    rng = np.random.default_rng(0)
    x, shop, effects = rng.normal(size=1500), np.arange(1500) % 50, rng.normal(0, 1.5, (50, 3))
    scores = np.outer(x, [-1.5, 0, 1.5]) + effects[shop]
    y = np.take([*"abc"], (scores + rng.gumbel(size=scores.shape)).argmax(axis=1))
    rows, task = pl.DataFrame({"x": x, "shop": shop, "y": y}), "formula" not in options
    model = kinlearn.fit(rows, "y", "shop" if task else None, compare=False, **options)
    new = pl.DataFrame({"x": [1.5], "shop": [99]})
    found = model.predict(new)
    truth = softmax(effects + 1.5 * np.array([-1.5, 0, 1.5]), axis=1).mean(axis=0)
    assert found["probability_c"][0] == pytest.approx(truth[2], abs=0.07)  # a typical shop has 0.9
    assert kinlearn.explain(model, new)["score"][0] == pytest.approx(found["score"][0])
    one = model.predict_one(new.row(0, named=True))
    assert one["probability_c"] == pytest.approx(found["probability_c"][0])
    later = rows.filter(shop=int(effects[:, 0].argmax())).with_columns(shop=99)
    refreshed = kinlearn.update(model, pl.concat([later] * 3), compare=False).model
    assert refreshed.predictor.level_variances[0][-2:].astype(bool).tolist() == [False, True]


def test_auto_is_not_misled_by_rounded_shares():
    """A Tweedie whose power is near 1 has a peak of density at each tenth."""
    rows = table("beta", n=900).with_columns((1.3 * pl.col("y") - 0.2).clip(0, 1).round(1))
    model = kinlearn.fit(rows, "y", "shop", family="auto", compare=False).model
    assert model.predictor.family.name == "gaussian"


def test_a_refresh_finds_few_false_jumps_among_many_rare_labels():
    rng = np.random.default_rng(0)
    X, shop = rng.normal(size=(8500, 4)), rng.integers(20, size=8500)
    scores = X @ rng.normal(size=(4, 30)) + rng.normal(-0.1 * np.arange(30), 0.8, (20, 30))[shop]
    y = np.char.add("k", (scores + rng.gumbel(size=scores.shape)).argmax(axis=1).astype(str))
    rows = pl.DataFrame(X).with_columns(y=y, shop=shop)
    model = kinlearn.fit(rows[:2500], "y", "shop", compare=False)
    batches = rows[2500:].iter_slices(1500)
    counts = [kinlearn.update(model, each, compare=False).diff.n_changes for each in batches]
    assert np.median(counts) <= 1  # a batch may instead sharpen the whole fit, by many changes
