"""Marginal means, contrasts and type III tests, against figures recorded from R and direct sums."""

import json
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy import stats

import kinlearn
from kinlearn import MixedClassifier, MixedRegressor, anova, contrasts, means
from kinlearn.mixed.hypotheses import Estimates
from kinlearn.mixed.multiplicity import adjusted

FIXTURES = Path(__file__).parents[1] / "fixtures"
# From lmerTest 3.1-3, pbkrtest 0.5.2 and emmeans 1.8.4, by benchmarks/means_peers.R.
RECORDED = json.loads((FIXTURES / "means_recorded.json").read_text())
FORMULA = "y ~ arm * visit + x + (1 | g)"


def trial(seed=0):
    """Twelve groups in three arms, with about a fifth of their rows lost."""
    rng, (g, visit) = np.random.default_rng(seed), np.divmod(np.arange(144) // 4, 3)
    x, t = rng.normal(5, 1, 144), rng.uniform(1, 3, 144)
    y = g % 3 * visit / 2 + x / 4 + rng.normal(0, 0.6, 12)[g] + rng.normal(size=144)
    columns = {"y": y, "arm": np.array(["high", "low", "none"])[g % 3], "x": x, "t": t, "g": g}
    more = {"visit": np.array(["v1", "v2", "v3"])[visit], "week": 2 * visit + 1, "male": g % 4 // 3}
    return pl.DataFrame(columns | more).filter(rng.random(144) > 0.2)


TRIAL = trial()


@pytest.fixture(scope="module")
def model():
    return MixedRegressor(FORMULA).fit(TRIAL)


def figures(table):
    return table.select(pl.selectors.numeric()).to_numpy()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("method", ["kenward-roger", "satterthwaite"])
@pytest.mark.parametrize("theirs", RECORDED, ids=lambda each: each["formula"])
def test_figures_recorded_from_r(theirs, method):
    fitted = MixedRegressor(theirs["formula"], inference=method).fit(theirs["rows"])
    asked = fitted, theirs["factor"], theirs["by"]
    tables = {"means": means(*asked), "contrasts": contrasts(*asked), "anova": anova(fitted)}
    assert len(theirs[method]) >= 9
    for name, values in theirs[method].items():
        table, column = name.split(".")
        np.testing.assert_allclose(
            tables[table][column], np.array(values, float), 2e-3, 2e-4, err_msg=name
        )


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "formula",
    [
        "y ~ arm * visit * male + arm * log(x) + (1 + week | g)",
        "y ~ arm / visit + s(x) + (1 | g)",
        "y ~ 0 + C(week) * arm + week:x + offset(log(t)) + (1 | g)",
    ],
)
def test_a_mean_is_the_average_prediction_over_the_whole_grid(formula):
    fitted = MixedRegressor(formula).fit(TRIAL)
    names = ["arm", "visit", "week", "male"]
    grid = pl.DataFrame(product(*(TRIAL[name].unique() for name in names)), names, orient="row")
    grid = grid.with_columns(x=TRIAL["x"].mean(), t=TRIAL["t"].mean())
    grid = grid.with_columns(y=fitted.predict(grid, groups=False))
    expected = grid.group_by("arm").agg(pl.col("y").mean()).sort("arm")["y"].to_numpy()
    np.testing.assert_allclose(means(fitted, "arm")["estimate"], expected)
    differences = expected[[0, 0, 1]] - expected[[1, 2, 2]]
    np.testing.assert_allclose(contrasts(fitted, "arm")["estimate"], differences)


def test_the_tables_have_their_columns_and_follow_from_them(model):
    table = means(model, "arm", "visit", coverage=0.9)
    assert table.columns == ["arm", "visit", "estimate", "std_error", "df", "lower", "upper"]
    assert table.row(1)[:2] == ("low", "v1")
    values, errors, freedom, lower, _ = figures(table).T
    np.testing.assert_allclose(lower, values - errors * stats.t.isf(0.05, freedom))
    found = contrasts(model, "arm", "visit", "None", "none")
    assert found.row(1)[:2] == ("low - none", "v1") and len(found) == 6
    values, errors, freedom, *_, p_values = figures(found).T
    np.testing.assert_allclose(p_values, 2 * stats.t.sf(np.abs(values / errors), freedom))
    holm = contrasts(model, "arm", "visit", "none", "holm")["p_value"].to_numpy().reshape(3, 2)
    low, high = np.sort(p_values.reshape(3, 2)).T
    np.testing.assert_allclose(np.sort(holm).T, np.minimum([2 * low, np.maximum(2 * low, high)], 1))
    cell = contrasts(model, ["arm", "visit"], against=["none", "v1"], adjust="none")
    assert cell.row(0)[0] == "high v1 - none v1" and cell.row(0)[1:] == pytest.approx(
        found.row(0)[2:]
    )
    _, statistic, rank, freedom, p_value = anova(model).row(-1)
    assert p_value == pytest.approx(stats.f.sf(statistic, rank, freedom)) and rank == 4


@pytest.mark.parametrize(("n_means", "freedom"), [(3, 2.0), (4, 9.5), (12, 40.0), (5, np.inf)])
def test_tukeys_method_is_the_studentised_range(n_means, freedom):
    count = n_means * (n_means - 1) // 2
    found = Estimates(np.linspace(0.5, 5, count), np.ones(count), np.full(count, freedom))
    p_values, margins = adjusted("tukey", found, count, 0.95)
    points = np.append(found.values[[0, count // 2, -1]], margins[0]) * np.sqrt(2)
    expected = stats.studentized_range.sf(points, n_means, freedom)
    np.testing.assert_allclose([*p_values[[0, count // 2, -1]], 0.05], expected, 2e-3)


def test_dunnetts_method_is_scipys_for_independent_means():
    rng, arm = np.random.default_rng(0), np.repeat(list("abcd"), [4, 9, 6, 12])
    y = rng.normal(size=31) + (arm == "c") * 1.5
    found = contrasts(MixedRegressor("y ~ arm").fit({"y": y, "arm": arm}), "arm", against="a")
    expected = stats.dunnett(*(y[arm == k] for k in "bcd"), control=y[arm == "a"], random_state=0)
    np.testing.assert_allclose(found["p_value"], expected.pvalue, atol=2e-3)


@pytest.mark.parametrize("method", ["kenward-roger", "satterthwaite"])
def test_no_result_depends_on_the_base_levels_or_the_order_of_terms(method):
    first = MixedRegressor("y ~ arm * visit + arm * x + (1 | g)", inference=method).fit(TRIAL)
    bases, formula = {"arm": "none", "visit": "v2"}, "y ~ x * arm + visit * arm + (1 | g)"
    second = MixedRegressor(formula, inference=method, base=bases).fit(TRIAL)
    assert anova(first)["term"].to_list() == ["arm", "visit", "x", "arm:visit", "arm:x"]
    np.testing.assert_allclose(figures(anova(first)), figures(anova(second))[[1, 2, 0, 4, 3]], 1e-5)
    ours, other = (means(each, "arm").sort("arm") for each in (first, second))
    np.testing.assert_allclose(figures(ours), figures(other), 1e-5)


def test_a_balanced_split_plot_gives_the_exact_tests():
    rng, (g, b) = np.random.default_rng(0), np.divmod(np.arange(36), 3)
    y = 2 * rng.normal(size=(12, 1)) + rng.normal(size=(12, 3))
    rows = {"y": y.ravel(), "g": g, "a": g % 3, "b": b}
    tests = anova(MixedRegressor("y ~ C(a) * C(b) + (1 | g)").fit(rows))
    whole = stats.f_oneway(*y.mean(axis=1).reshape(4, 3).T)
    assert tests.row(0)[1:] == pytest.approx((whole.statistic, 2, 9, whole.pvalue), 1e-3)
    assert tests["df"][1:].to_list() == pytest.approx([18, 18], 1e-4)


@pytest.mark.parametrize("lost", [("high", "v1"), ("low", "v3")])
def test_a_mean_that_needs_an_empty_cell_cannot_be_estimated(lost):
    rows = TRIAL.filter((pl.col("arm") != lost[0]) | (pl.col("visit") != lost[1]))
    with pytest.warns(UserWarning, match="rank deficient"):
        fitted = MixedRegressor(FORMULA).fit(rows)
    with pytest.warns(UserWarning, match=f"1 mean cannot be estimated.*'{' '.join(lost)}'"):
        cells = means(fitted, "arm", "visit")
    assert cells.filter(pl.col("estimate").is_null()).rows() == [(*lost, *[None] * 5)]
    whole = MixedRegressor("y ~ cell + x + (1 | g)").fit(
        rows.with_columns(cell=pl.col("visit") + pl.col("arm"))
    )
    np.testing.assert_allclose(figures(cells.drop_nulls()), figures(means(whole, "cell")), 1e-4)
    with pytest.warns(UserWarning, match="2 contrasts cannot be estimated"):
        known = contrasts(fitted, "arm").drop_nulls()
    assert len(known) == 1 and lost[0] not in known["contrast"][0]
    assert anova(fitted)["df_term"].to_list() == [2, 2, 1, 3]


def test_a_term_that_others_hold_cannot_be_tested():
    rows = TRIAL.with_columns(
        dose=pl.col("arm").replace_strict({"high": 7.3, "low": 2.1, "none": 1.0})
    )
    with pytest.warns(UserWarning, match="rank deficient"):
        fitted = MixedRegressor("y ~ arm + dose + x + (1 | g)").fit(rows)
    with pytest.warns(UserWarning, match="'dose' cannot be tested"):
        assert anova(fitted)["df_term"].to_list() == [1, 0, 1]
    with pytest.warns(UserWarning, match="3 means cannot be estimated"):
        means(fitted, "arm")
    assert (
        means(fitted, "x", at={"x": 4, "arm": "low", "dose": 2.1})["estimate"].is_not_null().all()
    )


def test_the_response_scale_undoes_the_link_and_the_offset_is_at_its_mean():
    counts = TRIAL.with_columns(
        y=np.random.default_rng(0).poisson(np.exp(TRIAL["x"] / 4) * TRIAL["t"])
    )
    fitted = MixedRegressor("y ~ arm + x + offset(log(t)) + (1 | g)", "poisson").fit(counts)
    logs, rates = (means(fitted, "arm", scale=each, at={"t": 1}) for each in ("link", "response"))
    np.testing.assert_allclose(
        rates["estimate", "lower"], np.exp(logs["estimate", "lower"].to_numpy())
    )
    np.testing.assert_allclose(rates["std_error"], logs["std_error"] * rates["estimate"], 1e-6)
    usual = means(fitted, "arm", scale="response")["estimate"]
    np.testing.assert_allclose(usual, rates["estimate"] * TRIAL["t"].mean())
    row = contrasts(fitted, "arm", against="high", adjust="none").row(0, named=True)
    own = fitted.fixed_effects_.row(1, named=True)
    for name in ("ratio", "ratio_lower", "p_value", "df"):
        assert row[name] == pytest.approx(own[name])
    logged = MixedRegressor("log(t) ~ arm").fit(TRIAL)
    geometric = TRIAL.group_by("arm").agg(pl.col("t").log().mean().exp()).sort("arm")["t"]
    np.testing.assert_allclose(means(logged, "arm", scale="response")["estimate"], geometric)
    labels = MixedClassifier("~ arm", positive="no").fit(
        TRIAL, np.where(TRIAL["y"] > 2, "yes", "no")
    )
    shares = TRIAL.group_by("arm").agg((pl.col("y") <= 2).mean()).sort("arm")["y"]
    np.testing.assert_allclose(means(labels, "arm", scale="response")["estimate"], shares, 1e-4)


def test_numbers_dates_and_awkward_names_as_factors():
    day = pl.date(2024, 1, 1) + pl.duration(days=pl.col("week"))
    rows = TRIAL.with_columns(day=day, df=pl.col("arm"), far=pl.col("x") + 1e8)
    fitted = MixedRegressor("y ~ male + day + df + far + (1 | g)").fit(rows)
    slopes = fitted.fixed_effects_
    assert contrasts(fitted, "male", against=0).row(0)[:3] == pytest.approx(
        ("1 - 0", slopes["estimate"][1], slopes["adjusted_error"][1])
    )
    found = contrasts(fitted, "day", at={"day": ["2024-01-04", "2024-01-02"]})
    assert found.row(0)[:2] == pytest.approx(("2024-01-04 - 2024-01-02", 2 * slopes["estimate"][2]))
    near = MixedRegressor("y ~ male + week + arm + x + (1 | g)").fit(rows)
    assert means(fitted, "DF").columns[0] == "df (level)"
    np.testing.assert_allclose(figures(means(fitted, "df")), figures(means(near, "arm")), 1e-4)


def test_bands_are_levels_and_a_held_direction_is_refused():
    banded = MixedRegressor("y ~ x * arm + (1 | g)", bands={"x": [4.5, 5.5]}).fit(TRIAL)
    rows = TRIAL.with_columns(band=(pl.col("x") >= 4.5).cast(int) + (pl.col("x") >= 5.5))
    plain = MixedRegressor("y ~ C(band) * arm + (1 | g)").fit(rows)
    np.testing.assert_allclose(figures(means(banded, "x")), figures(means(plain, "band")), 1e-6)
    np.testing.assert_allclose(figures(anova(banded)), figures(anova(plain)), 1e-6)
    assert contrasts(banded, "x", against=9, at={"x": ["<4.5", 6]})["contrast"][0] == "<4.5 - 5.5+"
    with pytest.raises(ValueError, match="held to a direction"):
        means(MixedRegressor("y ~ week + arm", decreasing="week").fit(TRIAL), "arm")


def test_rows_in_batches_give_the_same_means(model):
    import dask.dataframe as dd
    import pandas as pd

    spread = dd.from_pandas(pd.DataFrame(TRIAL.to_dict(as_series=False)), npartitions=3)
    found = means(MixedRegressor(FORMULA).fit(spread), "visit")
    np.testing.assert_allclose(figures(found), figures(means(model, "visit")), 1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"factor": "age"}, "no column 'age'; they use 'arm', 'visit', 'x'"),
        ({"factor": "g"}, "'g' is a grouping"),
        ({"factor": "x"}, "'x' is a number in this model"),
        ({"factor": []}, "Name a factor"),
        ({"by": "arm"}, "named twice"),
        ({"against": "placebo"}, "no level 'placebo'; it has 'high', 'low', 'none'"),
        ({"against": ["low", "none"]}, "one level for each factor"),
        ({"against": "low", "at": {"arm": ["high", "none"]}}, "'low' is not among"),
        ({"at": {"arm": "low"}}, "needs two values"),
        ({"at": {"x": "nan"}}, "takes finite numbers"),
        ({"at": {"x": []}}, "no value"),
        ({"adjust": "dunnett"}, "name it with --against"),
        ({"adjust": "scheffe"}, "--adjust must be"),
        ({"factor": "x", "at": {"x": range(400)}}, "79,800 contrasts"),
    ],
)
def test_refusals(model, options, message):
    with pytest.raises(ValueError, match=message):
        contrasts(model, **{"factor": "arm"} | options)


def test_a_model_whose_effects_are_shrunk_or_refreshed_is_refused(model):
    with pytest.raises(ValueError, match="fit the model with a formula"):
        means(kinlearn.load(FIXTURES / "format3" / "table_row_space.npz"), "aisle")
    later = TRIAL.with_columns(y=pl.col("y") + 9 * pl.col("x"))
    with pytest.raises(ValueError, match="This one was refreshed"):
        anova(kinlearn.update(model, later, compare=False))


def test_the_commands_give_the_same_tables_from_a_file(command, model):
    TRIAL.write_csv("trial.csv")
    command("fit", "trial.csv", "--formula", FORMULA, "-o", "m.npz")
    asked = "m.npz", "arm", "--by", "visit", "--at", "x=4"
    found = json.loads(command("means", *asked, "--json").out)
    expected = means(model, "arm", "visit", at={"x": 4})
    np.testing.assert_allclose(figures(pl.DataFrame(found["means"])), figures(expected), 1e-6)
    assert found["inference"] == "Kenward-Roger" and found["notes"] == ["At x = 4."]
    for _ in range(2):  # it may replace its own table
        text = command("contrasts", *asked, "--against", "none", "-o", "out.csv").out
    assert "within each visit by Dunnett's method" in text and "high - none" in text
    written = figures(pl.read_csv("out.csv"))
    np.testing.assert_allclose(written, figures(contrasts(model, "arm", "visit", "none")), 1e-6)
    assert command("means", *asked, "-o", "trial.csv").status == 1
    assert "arm:visit" in command("anova", "m.npz").out
    assert "--at takes COLUMN=VALUE" in command("means", "m.npz", "arm", "--at", "x").err

    for name, terms in (("small", "x"), ("large", "x + arm")):
        command("fit", "trial.csv", "--formula", f"y ~ {terms} + (1 | g)", "--ml", "-o", name)
    (row,) = json.loads(command("anova", "small", "large", "--json").out)["tests"]
    assert (row["statistic"], row["df_term"], row["p_value"]) == kinlearn.likelihood_ratio(
        "small", "large"
    )


def test_the_report_draws_the_means_of_categories_that_interact(model):
    result = kinlearn.fit(TRIAL, formula="y ~ arm * visit + male + x + (1 | g)")
    crossed, alone = kinlearn.plots(result)["means"].axes
    expected = means(result, "arm", "visit")["estimate"].to_numpy().reshape(3, 3)
    np.testing.assert_allclose([line.get_ydata() for line in crossed.lines], expected)
    assert [each.get_text() for each in crossed.get_legend().get_texts()] == ["v1", "v2", "v3"]
    assert [each.get_text() for each in alone.get_xticklabels()] == ["0", "1"]
    ratio = kinlearn.fit(TRIAL, formula="log(t/x) ~ arm")
    assert kinlearn.plots(ratio)["means"].axes[0].get_ylabel() == "I(t/x)"


def test_levels_that_are_merely_sorted_follow_their_numbers(model):
    weeks = ["Week 2", "Week 8", "Week 12"]
    rows = TRIAL.with_columns(pl.col("visit").replace(["v1", "v2", "v3"], weeks))
    fitted = MixedRegressor(FORMULA).fit(rows)
    assert means(fitted, "visit")["visit"].to_list() == weeks
    for ask in (lambda each: contrasts(each, "visit", "arm"), anova):
        np.testing.assert_allclose(figures(ask(fitted)), figures(ask(model)), 1e-5)
    declared = MixedRegressor(FORMULA).fit(rows.cast({"visit": pl.Enum(weeks[::-1])}))
    assert means(declared, "visit")["visit"].to_list() == weeks[::-1]


def test_names_and_notes_say_which_levels_were_used(command):
    rows = TRIAL.with_columns(pl.col("arm").replace("low", "low, daily"), male=pl.col("male") - 0.5)
    kinlearn.save(fitted := MixedRegressor("y ~ arm + male + x").fit(rows), "m.npz")
    assert contrasts(fitted, "male")["contrast"].to_list() == ["(-0.5) - 0.5"]
    asked = "means", "m.npz", "male", "--at"
    assert """write arm='"low, daily"'""" in command(*asked, "arm=none,low, daily").err
    assert "values of arm (none, low, daily)." in command(*asked, 'arm=none,"low, daily"').out


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_column_that_is_a_number_and_a_category_has_two_tests():
    found = anova(MixedRegressor("y ~ week + C(week)").fit(TRIAL))
    assert found.select("term", "df_term").rows() == [("week", 0), ("C(week)", 1)]


def test_the_tests_of_a_fit_that_did_not_converge_warn():
    rows = TRIAL.with_columns(y=(pl.col("y") > 2) & (pl.col("arm") != "none"))
    with pytest.warns(UserWarning, match="Separation"):
        fitted = MixedClassifier("y ~ arm").fit(rows)
    with pytest.warns(UserWarning, match="Separation.*cannot be trusted"):
        contrasts(fitted, "arm")


def test_an_older_file_gives_what_it_can_and_names_the_method(command):
    old = kinlearn.load(path := FIXTURES / "format2" / "mixed_gaussian.npz")
    found = json.loads(command("contrasts", path, "c", "--against", "c00", "--json").out)
    assert "fewest degrees of freedom" in found["inference"]
    own = old.fixed_effects_[2:]
    found = pl.DataFrame(found["contrasts"])["estimate", "std_error", "df"]
    np.testing.assert_allclose(found, own["estimate", "adjusted_error", "df"])
    assert anova(old)["df"][1] == pytest.approx(own["df"].min())
    with pytest.raises(ValueError, match="older model file lacks the mean of 'x', 't'"):
        means(old, "c")
    rows = {"c": ["c00"], "x": [0.5], "t": [2.0]}
    assert means(old, "c", at=rows)["estimate"][0] == pytest.approx(old.predict(rows, False)[0])
