"""Which level is the base, which label is the event, and that every output says the same."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from test_every_row import from_each_export

import kinlearn
from kinlearn import MixedBoostingClassifier, MixedClassifier, MixedRegressor

pytestmark = pytest.mark.usefixtures("few_folds")
ARMS, OUTCOMES = ["placebo", "low", "high"], ["not improved", "improved"]


def trial(seed=0, n=600):
    """Each step in the dose adds 1 to y."""
    rng, clinic, dose = np.random.default_rng(seed), np.arange(n) // 30, np.arange(n) % 3
    y = dose + np.sin(clinic) + rng.normal(size=n)
    outcome = np.array(OUTCOMES)[1 * (y + rng.normal(size=n) > 1)]
    return pl.DataFrame({"clinic": clinic, "arm": np.array(ARMS)[dose], "y": y, "end": outcome})


def declared(frame, library):
    orders = {name: own for name, own in {"arm": ARMS, "end": OUTCOMES}.items() if name in frame}
    if library == "pandas":
        return frame.to_pandas().astype({k: pd.CategoricalDtype(v) for k, v in orders.items()})
    return frame.cast({name: pl.Enum(own) for name, own in orders.items()})


def effects(rows):
    return {row["term"]: row["estimate"] for row in rows if row["term"].startswith("arm")}


@pytest.mark.parametrize("options", [{"task": "clinic"}, {"formula": "y ~ arm + (1 | clinic)"}])
@pytest.mark.parametrize("how", ["pandas", "polars", "base", "batches"])
def test_one_base_and_one_naming_in_every_output(how, options, tmp_path):
    plain, given = trial().drop("end"), {"base": {"Arm": "Placebo"}} if how == "base" else {}
    data, given["out_of_core"] = plain if given else declared(plain, how), how == "batches"
    result = kinlearn.fit(data, "y", compare=False, report=tmp_path / "a.html", **options, **given)
    shown = kinlearn.show(result)
    found = effects(shown["fixed_effects"])
    assert found == pytest.approx({"arm[low]": 1, "arm[high]": 2}, abs=0.25)
    assert how == "base" or list(found) == ["arm[low]", "arm[high]"]
    table = effects(kinlearn.export(result, "table").filter(pl.col("group").is_null()).to_dicts())
    for others in (table, shown["planes"][0]["shared"]):
        assert {name: others[name] for name in found} == pytest.approx(found)
    assert "arm[high]" in (tmp_path / "a.html").read_text()
    sorted_base = kinlearn.fit(plain, "y", compare=False, **options)
    assert "arm[placebo]" in effects(kinlearn.show(sorted_base)["fixed_effects"])
    predictions = (each.predict(plain)["prediction"] for each in (result, sorted_base))
    np.testing.assert_allclose(*predictions, atol=1e-4)
    assert all(abs(c.new - c.old) < 1e-3 for c in kinlearn.diff(sorted_base, result).changes)


def test_an_estimator_takes_a_base_of_a_number():
    data = trial().with_columns(dose=pl.int_range(600) % 3 * 5)
    model = MixedRegressor("y ~ C(dose) + (1 | clinic)", base={"dose": 5}).fit(data)
    assert model.fixed_effects_["term"].to_list() == ["Intercept", "dose[0]", "dose[10]"]


def test_batches_that_declare_different_levels_still_hold_a_category():
    import dask.dataframe as dd

    data = trial().sort("arm").with_columns(pl.col("arm").str.len_chars()).to_pandas()
    spread = dd.from_pandas(data, npartitions=3).astype({"arm": "category"})
    terms = MixedRegressor("y ~ arm + (1 | clinic)").fit(spread).fixed_effects_["term"]
    assert terms.to_list() == ["Intercept", "arm[4]", "arm[7]"]


@pytest.mark.parametrize("how", ["pandas", "polars", "positive"])
def test_a_classifier_keeps_its_classes_sorted_whichever_is_the_event(how):
    formula, plain = "end ~ arm + (1 | clinic)", trial()
    given = {"positive": "improved", "base": {"arm": "placebo"}} if how == "positive" else {}
    model = MixedClassifier(formula, **given).fit(plain if given else declared(plain, how))
    usual = MixedClassifier(formula).fit(plain)
    assert (model.event_, usual.event_) == ("improved", "not improved")
    assert model.classes_.tolist() == usual.classes_.tolist() == sorted(OUTCOMES)
    assert (model.fixed_effects_["ratio"][1:] > 1.5).all()
    assert "The event is 'improved'" in model.summary()
    for method in ("predict_proba", "decision_function", "predict_interval"):
        found, expected = (getattr(each, method)(plain) for each in (model, usual))
        np.testing.assert_allclose(found, expected, atol=1e-3)
    assert (model.predict(plain) == usual.predict(plain)).all()


def test_boosting_keeps_its_classes_sorted_too():
    data = declared(trial(), "polars")
    X, model = data.select("clinic", "arm"), MixedBoostingClassifier("clinic", shape="linear")
    assert model.fit(X, data["end"]).model_.event == model.classes_[0] == "improved"
    expected = kinlearn.predict(model, X)["probability_improved"]
    np.testing.assert_allclose(model.predict_proba(X)[:, 0], expected)
    assert expected.filter(data["arm"] == "high").mean() > 0.6


def test_every_output_names_the_event(command):
    trial().drop("y").write_csv("a.csv")
    fit = ["fit", "a.csv", "--target", "end", "--task", "clinic", "--family", "binomial"]
    chosen = ["--positive", "Improved", "--base", "arm=placebo", "--no-compare"]
    outcomes = [
        command(*fit, *chosen, "-o", "m.npz", "--report", "r.html"),
        command("show", "m.npz"),
        command("diff", "m.npz", "m.npz"),
        command("update", "m.npz", "a.csv", "--no-compare", "-o", "n.npz"),
    ]
    assert all("The event is 'improved'" in each.out for each in outcomes)
    with open("r.html", encoding="utf-8") as page:
        assert "The event is" in page.read()
    shown = json.loads(command("show", "m.npz", "--json").out)
    assert shown["event"] == "improved" and effects(shown["fixed_effects"])["arm[high]"] > 1
    assert kinlearn.explain("m.npz", "a.csv")["label"].unique().to_list() == ["improved"]

    table = kinlearn.export("m.npz", "table")
    assert table.filter(term="event(end)")["level"].to_list() == ["improved"]
    back, expected = (
        kinlearn.import_model(table, "a.csv", "end"),
        kinlearn.predict("m.npz", "a.csv"),
    )
    np.testing.assert_allclose(
        back.predict("a.csv")["probability_improved"], expected["probability_improved"]
    )
    with pytest.raises(ValueError, match="for the label 'improved', and not"):
        kinlearn.import_model(table, "a.csv", "end", positive="not improved")


@pytest.mark.parametrize("positive", [False, 0])
def test_the_event_may_be_false_or_zero(positive):
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    rows = pl.DataFrame({"x": x, "shop": rng.choice([*"ab"], 200)})
    y = pl.Series(x + rng.normal(size=200) > 0).cast(type(positive))
    model = kinlearn.fit(
        rows.with_columns(y=y), "y", "shop", positive=positive, compare=False
    ).model
    assert kinlearn.show(model)["planes"][0]["shared"]["x"] < -0.5
    expected = model.predict(rows)["prediction"]
    assert expected.dtype == y.dtype and (expected == y).mean() > 0.65
    for found in from_each_export(model, rows[:9]):
        assert list(found["prediction"]) == expected[:9].to_list()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "y", "base": "arm"}, "COLUMN=LEVEL"),
        ({"target": "y", "base": ["arm=low", "arm=high"]}, "twice"),
        ({"target": "y", "base": "arm=none"}, "no level 'none'; it has 'high'"),
        ({"target": "y", "base": "amr=low"}, "did you mean 'arm'"),
        ({"target": "y", "base": "clinic=1"}, "'clinic' has no base level"),
        ({"formula": "y ~ 0 + arm", "base": "arm=low"}, "needs an intercept"),
        ({"target": "end", "base": "end=improved"}, "is the target.*--order.*--positive"),
        ({"formula": "factor(clinic) ~ y"}, r"drop factor\(\), and name the family"),
        ({"formula": "I(clinic + 7) ~ y", "family": "beta"}, r"so I\(clinic \+ 7\) is 7, but"),
        ({"target": "y", "positive": 1}, "this is a number"),
        ({"target": "arm", "positive": "low"}, "this has 3"),
        ({"target": "end", "positive": "cured"}, "one of 'improved', 'not improved'"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        kinlearn.fit(trial(n=90), compare=False, **options)


@pytest.mark.parametrize("options", [{}, {"model": "mixed"}, {"out_of_core": True}])
def test_rows_with_no_task_are_a_level_of_their_own(options):
    def walk_ins(seed, extra=2.0):
        rng = np.random.default_rng(seed)
        x, is_missing = rng.normal(size=800), rng.random(800) < 0.3
        shops = pl.Series([f"s{k}" for k in rng.integers(20, size=800)]).set(
            pl.Series(is_missing), None
        )
        return pl.DataFrame(
            {"x": x, "shop": shops, "y": x + extra * is_missing + rng.normal(size=800)}
        )

    def bias(model, rows):
        rows = rows.filter(pl.col("shop").is_null())
        found = kinlearn.predict(model, rows)
        assert not found["unseen_task"].any()
        return (found["prediction"] - rows["y"]).mean()

    model = kinlearn.fit(data := walk_ins(0), "y", "shop", compare=False, **options).model
    assert model.n_rows == 800 and "form a level of their own" in " ".join(model.notes)
    assert abs(bias(model, walk_ins(1))) < 0.3
    rows = walk_ins(1)[:12].drop("y")
    back = kinlearn.import_model(model.coefficients, data.drop_nulls(), "y")
    for found in (*from_each_export(model, rows), back.predict(rows)):
        np.testing.assert_allclose(found["prediction"], model.predict(rows)["prediction"])
    assert (
        abs(bias(kinlearn.update(model, walk_ins(2, 5.0), compare=False), walk_ins(3, 5.0))) < 0.4
    )
    with pytest.warns(UserWarning, match="with no 'shop' were left out"):
        kinlearn.fit(data, formula="y ~ x + (1 | shop)", compare=False)
