"""Formulas as R users type them, against what R recorded, and on the rest of a model's trip."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import kinlearn
from kinlearn import MixedClassifier, MixedRegressor
from kinlearn._base.batches import Batches
from kinlearn.datasets.dataset import read_briefly
from kinlearn.datasets.roles import Roles
from kinlearn.tables.frames import from_columns
from kinlearn.tables.source import TableSource
from kinlearn.terms import from_formula
from kinlearn.terms.formula import parse_formula
from kinlearn.terms.polynomials import Powers

FOLDER = Path(__file__).parents[1] / "fixtures" / "r_formulas"
RECORDED = json.loads((FOLDER / "recorded.json").read_text("utf-8"))
ROWS = pl.read_csv(FOLDER / "rows.csv", try_parse_dates=True)
OLD, NEW = ROWS[:120], ROWS[120:]
SHARES = "cbind(k, n - k) ~ factor(w) + scale(x) + (1 | s)"

# The shares depend on columns that some formulas leave out, so those are overdispersed.
pytestmark = pytest.mark.filterwarnings(
    "error", "ignore:The residuals run in day", "ignore:The counts vary"
)


def terms(model):
    return model.fixed_effects_["term"].to_list()


def assert_imports_again(model, target="y"):
    back = kinlearn.import_model(kinlearn.export(model, "table"), OLD, target)
    np.testing.assert_allclose(back.predict(NEW)["prediction"], model.predict(NEW), rtol=1e-9)
    return back


@pytest.mark.parametrize("formula", RECORDED["lm"])
def test_as_lm(formula):
    model, expected = MixedRegressor(formula).fit(OLD), RECORDED["lm"][formula]
    columns = np.append(model._rows(OLD).features, np.ones((120, 1)), axis=1)
    sums = np.sin(np.arange(1, 121)) @ columns[:, model.result_.terms.fixed]
    np.testing.assert_allclose(sums, expected["columns"], rtol=1e-8)
    for name in ("estimate", "std_error"):
        np.testing.assert_allclose(model.fixed_effects_[name], expected[name], rtol=1e-6)
    predicted = expected["prediction"] or model.predict(ROWS)[120:]  # R lacks a nested scale()'s
    np.testing.assert_allclose(model.predict(NEW), predicted, rtol=1e-7)
    found = [model.predict_one(row)["prediction"] for row in NEW.to_dicts()]
    np.testing.assert_allclose(found, predicted, rtol=1e-7)
    assert_imports_again(model, model.model_.target)


@pytest.mark.parametrize("formula", RECORDED["lme4"])
def test_as_lme4(formula):
    """Where an effect is in two terms, only the sum of its variances means anything."""
    family, expected = "binomial" if "cbind" in formula else "gaussian", RECORDED["lme4"][formula]
    model = MixedRegressor(formula, family, quadrature=1).fit(OLD)
    fixed, spreads = model.fixed_effects_, model.variance_components_.filter(group="s")
    assert model.converged_
    assert model.log_likelihood_ == pytest.approx(expected["log_likelihood"][0], abs=1e-3)
    np.testing.assert_allclose(fixed["estimate"], expected["estimate"], atol=2e-3)
    if expected["std_error"]:
        np.testing.assert_allclose(fixed["std_error"], expected["std_error"], rtol=0.02)
    np.testing.assert_allclose(spreads["std_dev"], expected["std_dev"], atol=5e-3)
    predicted = expected["fitted"] + expected["prediction"]
    found = model.predict(pl.concat([OLD[:12], NEW]))
    np.testing.assert_allclose(found[: len(predicted)], predicted, atol=2e-3)


def test_an_effect_in_two_terms_has_one_variance_and_one_value():
    both = MixedRegressor("y ~ x + z + (x | s) + (z | s)").fit(OLD)
    full = MixedRegressor("y ~ x + z + (x + z | s)").fit(OLD)
    assert both.correlations_["other_term"].to_list() == ["x", "z"]
    assert len(both.group_effects_) == len(full.group_effects_)
    assert kinlearn.likelihood_ratio(both, full).df == 1
    assert_imports_again(both)
    # Here one term ends up singular, but the two together are not.
    formula = "cbind(k, n - k) ~ g + poly(x, 2) + z * h + (x | s) + (z | s)"
    shares = MixedRegressor(formula, "binomial").fit(ROWS)
    assert shares.correlations_["correlation"].abs().max() < 0.5 and not shares.result_.notes


@pytest.mark.parametrize(("left", "family"), [("y", "gaussian"), ("cbind(k, n - k)", "binomial")])
def test_a_variance_that_is_split_in_two_changes_no_inference(left, family, monkeypatch):
    """(1 | s) adds nothing to (z | s). It is usually left out, and here the solver is given both."""
    single = MixedRegressor(f"{left} ~ x + z + (z | s)", family).fit(OLD)
    monkeypatch.setattr(from_formula, "_without_repeats", tuple)
    split = MixedRegressor(f"{left} ~ x + z + (1 | s) + (z | s)", family).fit(OLD)
    assert len(split.result_.terms.groups) == 2 and split.aic_ == pytest.approx(single.aic_)
    for name in ("fixed_effects_", "variance_components_", "correlations_", "group_effects_"):
        tables = (getattr(each, name).drop("df", strict=False) for each in (split, single))
        assert_frame_equal(*tables, rel_tol=0.03, abs_tol=1e-3)
    # Degrees of freedom go as the fourth power of an error, so they differ by more.
    np.testing.assert_allclose(split.fixed_effects_["df"], single.fixed_effects_["df"], rtol=0.06)
    np.testing.assert_allclose(split.predict_interval(NEW), single.predict_interval(NEW), atol=1e-3)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("I(x**2) + I(1/x) + I(2*(x-z))", ["I(x^2)", "I(1/x)", "I(2 * (x - z))"]),
        ("log(x+1) + np.exp(z) + log(n, 10)", ["log(x + 1)", "exp(z)", "log10(n)"]),
        ("I(x > 3):z + I(g != 'a')", ['I(g != "a")', "I(x <= 3):z", "I(x > 3):z"]),
        ("poly(x, 2) + poly(z, 2, raw=T)", ["poly(x, 2)[1]", "poly(x, 2)[2]", "z", "I(z^2)"]),
        ("scale(x) + scale(z, scale=F)", ["scale(x)", "scale(z, scale = FALSE)"]),
        ("C(g, Sum) + C(w, ref=6)", ["g[S.a]", "g[S.b]", "w[4]", "w[10]"]),
        ("C(g, Treatment(reference='B')) + g:x + x", ["g[a]", "g[c]", "x", "g[a]:x", "g[c]:x"]),
    ],
)
def test_names(formula, expected):
    assert terms(MixedRegressor(f"y ~ {formula}").fit(OLD))[1:] == expected


def test_batches_learn_the_constants_of_the_whole():
    formula = parse_formula("y ~ poly(year, 6) + scale(I(scale(x/n)^2)) + scale(z * (g == 'a'))")
    ordered = OLD.sort("year").select("y", *formula.columns)
    found = []
    for size in (120, 5):  # a batch has fewer rows than the degree, and a sliver of the range
        batches = Batches.of([from_columns(each.to_dict()) for each in ordered.iter_slices(size)])
        dataset = read_briefly(TableSource.of(batches), Roles("y", formula=formula), None)
        designs = dataset.design(dataset.encoding()).batches.collect()
        found.append(np.vstack([each.features for each in designs]))
    np.testing.assert_allclose(*found, atol=1e-9)
    np.testing.assert_allclose(found[1][:, :6].T @ found[1][:, :6], np.eye(6), atol=1e-9)
    assert found[1][:, 6:].std(axis=0, ddof=1) == pytest.approx(1)


def test_polynomials_of_a_skewed_number_far_from_zero_stay_orthogonal():
    x = 1e6 + np.random.default_rng(0).lognormal(size=5000)
    powers = Powers.of(x, 10, x.mean(), x.std())
    found = (powers.polynomial(degree) for degree in range(1, 11))
    columns = np.array([np.prod((x[:, None] - roots) / scale, axis=1) for roots, scale in found])
    assert powers.has_degree(10)
    np.testing.assert_allclose(columns @ columns.T, np.eye(10), atol=1e-5)


def test_a_dot_leaves_out_the_columns_that_have_a_role():
    frame = OLD.select("y", "x", "g", "s", "n", "w", "k", pl.col("z").alias("a b"))
    options = {"weight": "w", "drop": "k", "compare": False}
    model = kinlearn.fit(frame, formula="y ~ . - G + offset(log(n)) + (1 | s)", **options).model
    assert model.encoding.formula == "y ~ (x + G + `a b`) - G + offset(log(n)) + (1 | s)"
    assert model.encoding.names == ["x", "a b"]
    assert terms(MixedRegressor("~ .").fit(frame["x", "n"], frame["y"])) == ["Intercept", "x", "n"]


def test_a_column_named_pi_comes_before_the_number():
    model = MixedRegressor("y ~ I(pi * z) + log(pi)").fit(OLD.rename({"x": "pi"}))
    expected = MixedRegressor("y ~ I(x * z) + log(x)").fit(OLD)
    assert model.log_likelihood_ == pytest.approx(expected.log_likelihood_)


def test_successes_and_failures_are_a_share_and_its_trials(tmp_path):
    model = MixedRegressor(SHARES, "binomial").fit(OLD)
    right, shares = SHARES.partition("~")[2], OLD["k"] / OLD["n"]
    weighted = MixedRegressor(f"~{right}", "binomial").fit(OLD, shares, OLD["n"])
    assert model.log_likelihood_ == pytest.approx(weighted.log_likelihood_)
    expected = weighted.predict_interval(NEW, sample_weight=NEW["n"])
    np.testing.assert_allclose(model.predict_interval(NEW.drop("k")), expected)

    none = OLD[:1].with_columns(k=0, n=0).cast(OLD.schema)
    result = kinlearn.fit(
        pl.concat([OLD, none]), formula=SHARES, compare=False, output=tmp_path / "m.npz"
    )
    saved = kinlearn.load(tmp_path / "m.npz")
    assert (saved.target, saved.predictor.family.public_name) == ("cbind(k, n - k)", "binomial")
    np.testing.assert_allclose(saved.predict(NEW)["lower", "upper"], expected, atol=1e-6)
    with pytest.warns(UserWarning, match="have no 'n'"):
        saved.predict(NEW.drop("n"))
    scores = kinlearn.evaluate(result, OLD, time="none").scores
    assert scores["actual_over_expected"] == pytest.approx(1, abs=0.005)
    later = OLD.with_columns(k=pl.col("n") - pl.col("k") // 4)
    for each in (saved, assert_imports_again(model, saved.target)):
        updated = kinlearn.update(each, later, compare=False, time="none").model
        assert updated.predict(OLD)["prediction"].mean() == pytest.approx(0.9, abs=0.05)


def test_a_term_with_a_comma_can_be_frozen(command):
    OLD.write_csv("old.csv")
    OLD.with_columns(pl.col("y") + pl.col("x") ** 2).write_csv("later.csv")
    kinlearn.fit("old.csv", formula="y ~ poly(x, 2)", compare=False, time="none", output="old.npz")
    arguments = ["update", "old.npz", "later.csv", "-o", "new.npz", "--no-compare", "--freeze"]
    assert "needs double quotes" in command(*arguments, "poly(x, 2)[2]").err
    assert command(*arguments, '"poly(x, 2)[2]"').status == 0
    assert [each.feature for each in kinlearn.diff("old.npz", "new.npz").changes] == [
        "poly(x, 2)[1]"
    ]


def test_a_test_on_the_left_is_binomial():
    model = kinlearn.fit(OLD, formula="I(y > 7) ~ x", compare=False).model
    expected = MixedClassifier("~ x").fit(OLD, OLD["y"] > 7).predict_proba(NEW)[:, 1]
    np.testing.assert_allclose(model.predict(NEW)["prediction"], expected, rtol=1e-5)


def test_diff_says_when_one_name_has_two_meanings():
    first, second = (MixedRegressor("y ~ scale(x) + I(z^2)").fit(rows) for rows in (OLD, OLD[:60]))
    assert "learned scale(x) from different rows" in kinlearn.diff(first, second).notes[0]
    same = kinlearn.diff(first, assert_imports_again(first))
    assert not (same.changes or same.notes or same.new_features)


def test_a_direction_holds_through_what_rises_and_is_refused_otherwise():
    model = MixedRegressor("y ~ scale(log(x + 1)) + I(x > 3)", decreasing="x").fit(OLD)
    assert (np.diff(model.predict({"x": np.linspace(0, 9, 30)})) <= 1e-12).all()
    for term in (
        "I(1/x)",
        "I(-2 * x)",
        "poly(x, 2)",
        "x + I(z/x)",
        "abs(x - 3)",
        "scale(x, 1, -1)",
    ):
        with pytest.raises(ValueError, match="has no direction"):
            MixedRegressor(f"y ~ {term}", increasing="x").fit(OLD)


def test_bands_take_sum_coding():
    plain, summed = (
        MixedRegressor(f"y ~ {term}", bands={"x": [2, 4]}).fit(OLD) for term in ("x", "C(x, sum)")
    )
    np.testing.assert_allclose(summed.predict(NEW), plain.predict(NEW))
    assert summed.fixed_effects_["estimate"][0] == pytest.approx(
        plain.predict({"x": [1, 3, 5]}).mean()
    )
    assert_imports_again(summed)


def curves(n_rows, seed, bend):
    rng = np.random.default_rng(seed)
    x, g, z = rng.uniform(0, 6, n_rows), rng.choice([*"abc"], n_rows), rng.normal(size=n_rows)
    mean = x / 2 + (g == "c") + bend(x, g, z)
    return pl.DataFrame({"x": x, "g": g, "z": z, "mean": mean, "y": rng.normal(mean, 0.3)})


@pytest.mark.parametrize("others", ["", "x + C(g, sum) +", "relevel(g, 'b') +"])
def test_a_curve_for_each_level(others):
    old, new = (curves(900, seed, lambda x, g, z: np.sin(x) * (g == "b")) for seed in (0, 1))
    model = MixedRegressor(f"y ~ {others} s(x, by = g, k = 12)").fit(old)
    assert np.std(model.predict(new) - new["mean"].to_numpy()) < 0.06
    spreads = dict(model.variance_components_["term", "std_dev"].rows())
    assert max(spreads["s(x):g[a]"], spreads["s(x):g[c]"]) < spreads["s(x):g[b]"] / 5
    drawn = {each["term"]: each for each in kinlearn.show(model)["curves"]}
    for level in "abc":
        x, found = (np.array(drawn[f"x by g[{level}]"][name]) for name in ("x", "estimate"))
        assert len(x) == 12 and np.std(found - x / 2 - np.sin(x) * (level == "b")) < 0.08


def test_a_slope_that_changes_along_a_curve():
    old, new = (curves(900, seed, lambda x, g, z: np.cos(x) * z) for seed in (0, 1))
    model = MixedRegressor("y ~ x + g + s(x, by = z)").fit(old)
    assert np.std(model.predict(new) - new["mean"].to_numpy()) < 0.07
    (drawn,) = kinlearn.show(model)["curves"]
    assert drawn["term"] == "x by z" and np.std(drawn["estimate"] - np.cos(drawn["x"])) < 0.08


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (MixedRegressor(SHARES), {}, "needs the family 'binomial'"),
        (MixedClassifier(SHARES), {}, "use MixedRegressor"),
        (MixedRegressor(SHARES, "binomial"), {"y": OLD["k"]}, "leave y out"),
        (MixedRegressor(SHARES, "binomial"), {"sample_weight": OLD["n"]}, "leave the weights out"),
        (MixedRegressor("cbind(k, w - k) ~ x", "binomial"), {}, "row .* w - k is negative"),
        (MixedRegressor("log(y - 7) ~ x"), {}, r"row .* log\(y - 7\) cannot be taken"),
        (MixedRegressor("I(y - x) ~ x + y"), {}, "on both sides"),
        (MixedRegressor("y ~ C(g, ref='b')", base={"g": "c"}), {}, "two bases"),
        (MixedRegressor("y ~ I(day > 20220101)"), {}, "write one in quotes"),
    ],
)
def test_refusals(model, arguments, message):
    with pytest.raises(ValueError, match=message):
        model.fit(OLD, **arguments)
