"""Mixed models through `fit`, `predict` and `show`, against the truth and against the estimators."""

import json
from functools import cache

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.linear_model import PoissonRegressor

import kinlearn
from kinlearn.datasets.sample import TableDesign
from kinlearn.evaluation.linear_baselines import DUMMIES, PlainGLM
from kinlearn.families.table import FAMILIES
from kinlearn.tables import source
from kinlearn.terms.terms import Terms


def pupils(seed=0, n=2400):
    """Rooms A to D recur in each school. Only the slope of hours varies, and only by school."""
    rng, truth = np.random.default_rng(seed), np.random.default_rng(99)
    room, hours = rng.integers(96, size=n), rng.uniform(0, 10, n)
    levels = truth.normal(0, 5, 24)[room // 4] + truth.normal(0, 3, 96)[room]
    math = 50 + levels + truth.normal(2, 0.7, 24)[room // 4] * (hours - 5) + rng.normal(0, 4, n)
    names = {"school": [f"S{k}" for k in room // 4], "room": np.array([*"ABCD"])[room % 4]}
    others = {"hours": hours, "placebo": rng.integers(2, size=n), "math": math}
    return pl.DataFrame(names | others).with_columns(meal=rng.choice(["own", "hot", "cold"], n))


def policies(seed=0, n=2000):
    rng, truth = np.random.default_rng(seed), np.random.default_rng(99)
    region, broker, age = rng.integers(20, size=n), rng.integers(8, size=n), rng.uniform(20, 80, n)
    years, levels = rng.uniform(0.1, 3, n), truth.normal(0, 0.5, 28)
    mean = years * np.exp(levels[region] + levels[20 + broker] - 0.02 * (age - 50))
    claims, trials = rng.poisson(mean), rng.integers(1, 30, n)
    return pl.DataFrame(
        {"region": region, "broker": broker, "age": age, "years": years, "trials": trials}
        | {"poisson": claims, "negative-binomial": rng.poisson(mean * rng.gamma(1, 1, n))}
        | {
            "gamma": rng.gamma(2, mean * 50),
            "tweedie": rng.gamma(2 * claims + 1e-9, 99) * (claims > 0),
        }
        | {"gaussian": np.log(mean / years) + rng.normal(20, 1, n)}
        | {"binomial": rng.binomial(trials, mean / (years + mean)) / trials}
    )


@cache
def nested():
    return kinlearn.fit(pupils(), "math", "school/room", compare=False)


def by_term(rows, *keys):
    return {tuple(row[key] for key in keys or ["term"]): row for row in rows}


def test_slopes_are_found_at_their_own_level_and_a_placebo_is_nothing():
    shown = kinlearn.show(nested())
    assert shown["groupings"] == {"school": 24, "school:room": 96} and shown["converged"]
    spreads = {
        k: row["std_dev"]
        for k, row in by_term(shown["variance_components"], "group", "term").items()
    }
    assert spreads.pop(("school", "hours")) == pytest.approx(0.7, rel=0.3)
    assert spreads.pop(("school", "Intercept")) == pytest.approx(5, rel=0.3)
    assert spreads.pop(("school:room", "Intercept")) == pytest.approx(3, rel=0.2)
    assert spreads.pop(("residual", "")) == pytest.approx(4, rel=0.05)
    assert all(spread < 0.7 for spread in spreads.values())
    effects = by_term(shown["fixed_effects"])
    assert -1 < effects["placebo",]["lower"] < effects["placebo",]["upper"] < 1
    assert effects["hours",]["lower"] < 2 < effects["hours",]["upper"]
    assert "shrunk" in shown["caveats"][0] and "--formula" in shown["caveats"][0]


def test_effects_that_are_shrunk_to_nothing_claim_no_certainty():
    twice = pl.concat([pupils(n=200).with_columns(placebo=value) for value in (0, 1)])
    result = kinlearn.fit(
        twice.select("school", "room", "placebo", "math"), "math", "school/room", compare=False
    )
    placebo, intercept = kinlearn.show(result)["fixed_effects"]
    assert placebo["std_error"] is placebo["upper"] is None and intercept["std_error"] > 0.5


def test_an_unseen_level_gets_its_parents_effect_and_a_wider_interval():
    best = kinlearn.show(nested(), rank="school")["ranking"][0]
    rows = pl.DataFrame(
        {"school": [best["level"], best["level"].lower(), "new"], "room": ["A", "Z", "A"]}
    )
    rows = rows.with_columns(hours=pupils()["hours"].mean(), placebo=0, meal=pl.lit("hot"))
    with pytest.warns(kinlearn.UnseenTaskWarning):
        found = kinlearn.predict(nested(), rows)
    widths = (found["upper"] - found["lower"]).to_list()
    assert found["unseen_task"].to_list() == [False, True, True] and widths == sorted(set(widths))
    assert found["prediction"][1] - found["prediction"][2] == pytest.approx(best["estimate"])
    later = kinlearn.predict(nested(), new := pupils(1))
    assert new["math"].is_between(later["lower"], later["upper"]).mean() == pytest.approx(
        0.9, abs=0.02
    )


def test_a_formula_gives_the_estimators_fit_from_an_untidy_file(tmp_path):
    formula = "math ~ hours * meal + C(placebo) + (1 + hours | school) + (1 | school:room)"
    frame = pupils().with_columns(pl.when(pl.int_range(2400) != 5).then("hours"))
    untidy = pl.when(pl.col("hours") > 9).then(pl.col("school", "meal").str.to_uppercase())
    frame.with_columns(untidy.otherwise(pl.col("school", "meal"))).write_csv(
        path := tmp_path / "a.csv", separator=";", decimal_comma=True
    )
    with pytest.warns(UserWarning, match="1 row.* no 'hours'"):
        kinlearn.fit(path, formula=formula, compare=False, output=tmp_path / "m.npz")
    expected, shown = (
        kinlearn.MixedRegressor(formula).fit(frame.drop_nulls()),
        kinlearn.show(tmp_path / "m.npz"),
    )
    assert_frame_equal(
        pl.DataFrame(shown["fixed_effects"]).drop("plane"), expected.fixed_effects_, rel_tol=1e-3
    )
    assert (
        shown["log_likelihood"] == pytest.approx(expected.log_likelihood_) and not shown["caveats"]
    )
    with pytest.warns(UserWarning, match="1 row.* gets no prediction; the first is row 7"):
        found = kinlearn.predict(tmp_path / "m.npz", path)["prediction"]
    assert found.is_null().arg_true().to_list() == [5]
    np.testing.assert_allclose(found.drop_nulls(), expected.predict(frame.drop_nulls()), 1e-5)


@pytest.mark.parametrize(
    "family", ["poisson", "negative-binomial", "gamma", "tweedie", "gaussian", "binomial"]
)
def test_auto_finds_the_family_and_intervals_stay_in_its_range(family):
    role = {"gaussian": {}, "binomial": {"weight": "trials"}}.get(family, {"exposure": "years"})
    frame, new = (
        policies(k).select("region", "broker", "age", *role.values(), y=family) for k in (0, 1)
    )
    model = kinlearn.fit(frame, "y", ["region", "broker"], family="auto", compare=False, **role)
    shown, found = kinlearn.show(model), kinlearn.predict(model, new)
    assert shown["settings"]["family"] == family
    assert by_term(shown["fixed_effects"])["age",]["estimate"] == pytest.approx(-0.02, abs=0.004)
    assert found["lower"].min() >= 0 and (family != "binomial" or found["upper"].max() <= 1)
    assert 0.87 < new["y"].is_between(found["lower"], found["upper"]).mean() < 0.98
    assert found["prediction"].mean() == pytest.approx(new["y"].mean(), rel=0.08)


def test_exposure_multiplies_the_prediction_and_zero_says_nothing():
    frame = policies().select("region", "age", "years", y="poisson")
    idle = frame[:50].with_columns(years=0.0, y=pl.lit(0, pl.Int64))
    first, second = (
        kinlearn.fit(
            each,
            formula="y ~ age + (1 | region)",
            family="poisson",
            exposure="years",
            compare=False,
        )
        for each in (frame, pl.concat([frame, idle]))
    )
    rows = frame[[0, 0, 0]].with_columns(years=pl.Series([1.0, 2.5, 0.0]))
    found = kinlearn.predict(second, rows)
    assert_frame_equal(found, kinlearn.predict(first, rows))
    assert found["prediction"][1] == pytest.approx(2.5 * found["prediction"][0])
    assert found.row(2)[:3] == (0, 0, 0)


@pytest.mark.parametrize("cuts", [[50], [45, 55]])
def test_labels(cuts):
    frame, new = (
        pupils(k, 1200).with_columns(math=sum(pl.col("math") > cut for cut in cuts)) for k in (0, 1)
    )
    model = kinlearn.fit(
        frame.drop("meal"), "math", "school/room", target_type="label", compare=False
    )
    found = kinlearn.predict(model, new)
    assert (found["prediction"] == new["math"]).mean() > 0.7
    np.testing.assert_allclose(found.select("^probability_.*$").sum_horizontal(), 1)
    assert "log odds" in kinlearn.show(model)["caveats"][-1]


@pytest.mark.parametrize(
    "options", [{"task": "school/room"}, {"formula": "math ~ s(hours) + meal + (1 | school/room)"}]
)
def test_batches_give_the_same_model(options, monkeypatch):
    monkeypatch.setattr(source, "MOST_ROWS", 900)
    whole, batched = (
        kinlearn.fit(pupils(), "math", compare=False, out_of_core=k, **options)
        for k in (False, True)
    )
    found = kinlearn.predict(batched, pupils(1), out_of_core=True)
    assert_frame_equal(found, kinlearn.predict(whole, pupils(1)), abs_tol=0.02)


def test_the_plain_glm_is_scikit_learns():
    frame = policies(n=300)
    X, y, years = (
        frame.select("age").to_numpy() / 20,
        frame["poisson"].to_numpy(),
        frame["years"].to_numpy(),
    )
    codes = (frame["region"].to_numpy(), frame["broker"].to_numpy())
    design = TableDesign(X, y, np.ones(300), codes, np.log(years), Terms(n_levels=(20, 8)))
    found = PlainGLM(DUMMIES, 20, 3.0, FAMILIES["poisson"]).fit(design, None).predict(design)
    dummies = np.column_stack([X, np.eye(20)[codes[0]], np.eye(8)[codes[1]]])
    theirs = PoissonRegressor(alpha=3.0 * y.mean() / years.sum(), tol=1e-9, max_iter=1000)
    np.testing.assert_allclose(
        found, years * theirs.fit(dummies, y / years, years).predict(dummies), 2e-3
    )


def test_the_commands_compare_rank_and_report(command, few_folds):
    policies().select("region", "broker", "age", "years", claims="poisson").write_csv("a.csv")
    fit = ["fit", "a.csv", "--target", "claims", "--task", "region", "-o", "m.npz"]
    assert "--family poisson" in command(*fit, "--no-compare").out
    assert "rank" in command("show", "m.npz", "--rank", "region").out
    more = [
        "--task",
        "broker",
        "--family",
        "poisson",
        "--exposure",
        "years",
        "--report",
        "r.html",
        "--json",
    ]
    compared = json.loads(command(*fit, *more).out)["comparison"]
    scores = {entry["name"]: entry["scores"]["d2"] for entry in compared["entries"]}
    assert (
        compared["metric"] == "D²"
        and scores["this model"] > scores["task mean"] + 0.1 > scores["pooled"]
    )
    assert scores["this model"] == pytest.approx(scores["pooled with task dummies"], abs=0.01)
    with open("r.html", encoding="utf-8") as file:
        page = file.read()
    assert all(
        title in page for title in ("The shared effects", "The groups, in order", "Residual checks")
    )
    assert "rate ratio" in command("show", "m.npz").out
    ranked = json.loads(command("show", "m.npz", "--rank", "Broker", "--json").out)["ranking"]
    truth = np.random.default_rng(99).normal(0, 0.5, 28)[20:]
    assert [int(ranked[k]["level"]) for k in (0, -1)] == [truth.argmax(), truth.argmin()]
    assert ranked[0]["lower"] > 0 > ranked[-1]["upper"]


def test_the_ridges_errors_are_near_the_mixed_models():
    frame = pupils().drop("room")
    frame = frame.with_columns(pl.col("math") + 2 * (pl.col("meal") == "hot"))
    ridge, mixed = (
        by_term(
            kinlearn.show(kinlearn.fit(frame, "math", "school", model=name, compare=False))[
                "fixed_effects"
            ]
        )
        for name in ("ridge", "mixed")
    )
    for term in ("hours", "placebo", "meal[hot]"):
        assert ridge[term,]["std_error"] == pytest.approx(mixed[term,]["std_error"], rel=0.35)


@pytest.mark.parametrize("model", ["ridge", "mixed"])
def test_a_category_that_is_shrunk_to_nothing_claims_no_certainty(model):
    rows = pupils(n=200).drop("room")
    thrice = pl.concat([rows.with_columns(meal=pl.lit(each)) for each in ("own", "hot", "cold")])
    shown = kinlearn.show(kinlearn.fit(thrice, "math", "school", model=model, compare=False))
    effects = by_term(shown["fixed_effects"])
    assert effects["meal[hot]",]["std_error"] is None and effects["hours",]["std_error"] > 0.05


def test_a_column_with_a_slash_in_its_name_is_one_task():
    frame = pupils(n=300).rename({"school": "a/b"}).drop("room")
    assert isinstance(
        kinlearn.fit(frame, "math", "a/b", compare=False).model.estimator, kinlearn.MultiTaskRidge
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "pass --target"),
        (
            {"target": "poisson", "family": "gamma"},
            r"row \d+: column 'poisson' has '0.0', but --family gamma",
        ),
        ({"target": "trials", "family": "binomial"}, "shares from 0 to 1"),
        ({"target": "poisson", "family": "normal"}, "--family must be one of"),
        ({"target": "poisson", "power": 1.5}, "--power is for"),
        ({"target": "trials", "exposure": "poisson"}, "its exposure is 0"),
        ({"target": "poisson", "exposure": "below"}, "'below' .* whose log cannot be taken"),
        ({"target": "poisson", "weight": "below"}, "weight cannot be negative"),
        ({"target": "poisson", "exposure": "years", "family": "gaussian"}, "use --weight"),
        (
            {"target": "poisson", "task": ["region", "broker"], "model": "lasso"},
            "--model lasso cannot",
        ),
        ({"target": "poisson", "task": "region/brokr"}, "did you mean 'broker'"),
        ({"target": "gaussian", "task": ["region", "age"]}, "a level for every row"),
        ({"target": "gaussian", "task": ["region", "below"]}, "only one level"),
        ({"formula": "poisson ~ age", "task": "region"}, r"add \(1 \| region\)"),
        ({"formula": "poisson ~ age", "target": "gamma"}, "formula's target"),
        ({"formula": "age ~ log(age)"}, "on both sides"),
        ({"formula": "log(poisson) ~ age"}, "whose log cannot be taken"),
    ],
)
def test_refusals_name_the_cause(options, cause):
    with pytest.raises(ValueError, match=cause):
        kinlearn.fit(policies(n=100).with_columns(below=-1.0), compare=False, **options)
