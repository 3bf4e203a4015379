"""Each figure of `evaluate` beside an independent one, with nothing to find, and with something."""

import json
import zipfile
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy import optimize, special, stats
from sklearn import metrics
from synthetic import shops

import kinlearn
from kinlearn.evaluation.null_loss import NullLoss
from kinlearn.evaluation.stability import stability
from kinlearn.tables.bands import even_edges

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
TRUTH = {"Intercept": -0.5, "x": 0.5, "car[van]": 0.3}


def book(seed, n=3000, family="poisson", shock=None, factor=1.0, slope=0.5, spread=0.4):
    """`shock` names the columns in whose combinations the rows share one, of this `spread`."""
    rng = np.random.default_rng(seed)
    codes = {"day": rng.integers(60, size=n), "broker": rng.integers(30, size=n)}
    codes["area"] = rng.integers(max(n // 200, 1), size=n)
    x, car, years = rng.normal(size=n), rng.choice(["saloon", "van"], n), rng.uniform(0.5, 1, n)
    score = -0.5 + slope * x + 0.3 * (car == "van")
    if shock:
        cells = np.unique([codes[name] for name in shock], axis=1, return_inverse=True)[1]
        score += rng.normal(-(spread**2) / 2 * (family == "poisson"), spread, cells.max() + 1)[
            cells
        ]
    mean = factor * years * np.exp(score)
    y = {
        "poisson": lambda: rng.poisson(mean),
        "negative-binomial": lambda: rng.poisson(mean * rng.gamma(2, 0.5, n)),
        "gamma": lambda: mean * rng.gamma(2, 0.5, n),
        "tweedie": lambda: rng.gamma(2 * rng.poisson(mean), 0.5),
        "gaussian": lambda: score + np.log(factor) + rng.normal(size=n),
        "binomial": lambda: rng.binomial(8, special.expit(score + np.log(factor))) / 8,
        "labels": lambda: rng.random(n) < special.expit(score + np.log(factor)),
    }[family]()
    rows = pl.DataFrame(codes | {"x": x, "car": car, "years": years, "trials": 8, "y": y})
    return rows.with_columns(day=np.datetime64("2024-01-01") + codes["day"])


def imported(family="poisson", terms=TRUTH):
    options = {"family": family, "exposure": "years"}
    if family in ("gaussian", "binomial", "labels"):
        options = {"family": family, "weight": "trials"} if family == "binomial" else {}
        options |= {"family": family} if family == "gaussian" else {}
    return kinlearn.import_model(terms, book(0, 1000, family), "y", **options)


@pytest.fixture(scope="module")
def rates():
    return imported()


def covered(table, ratio=1.0):
    return table.select((pl.col("lower") <= ratio) & (ratio <= pl.col("upper"))).to_series().mean()


def test_the_scores_of_counts(rates):
    rows = book(1)
    result, frame = kinlearn.evaluate(rates, rows), rates.predict(rows)
    y, mean, years = (each.to_numpy() for each in (rows["y"], frame["prediction"], rows["years"]))
    deviance = metrics.mean_poisson_deviance(y, mean)
    order = np.argsort(mean / years)
    lorenz = [np.append(0, np.cumsum(each[order]) / each.sum()) for each in (years, y)]
    score = np.log(mean / years)

    def loss(point):
        return (
            years * np.exp(point[0] + point[1] * score) - y * (point[0] + point[1] * score)
        ).sum()

    expected = {
        "deviance": deviance,
        "d2": 1 - deviance / metrics.mean_poisson_deviance(y, years * y.sum() / years.sum()),
        "rmse": metrics.root_mean_squared_error(y, mean),
        "gini": 1 - 2 * metrics.auc(*lorenz),
        "lift": 10 * (1 - np.interp(0.9, *lorenz)),
        "calibration_slope": optimize.minimize(loss, [0, 1], method="Powell").x[1],
        "actual_over_expected": y.sum() / mean.sum(),
        "coverage": ((frame["lower"] <= rows["y"]) & (rows["y"] <= frame["upper"])).mean(),
    }
    assert result.scores == pytest.approx(expected, rel=3e-3)
    van = result.by.filter(column="car", level="van").row(0, named=True)
    is_van = (rows["car"] == "van").to_numpy()
    assert (van["rows"], van["actual"]) == (is_van.sum(), y[is_van].sum())
    assert van["expected"] == pytest.approx(mean[is_van].sum())
    assert result.lift["exposure"].to_numpy() == pytest.approx(years.sum() / 10, rel=0.01)


def test_the_scores_of_labels_with_weights():
    rows = book(1, family="labels").rename({"years": "w"})
    model = kinlearn.import_model(TRUTH, rows, "y", weight="w")
    scores, frame = kinlearn.evaluate(model, rows).scores, model.predict(rows)
    y, said, chance = rows["y"], frame["prediction"], frame["probability_true"]
    for name, metric, values in (
        ("log_loss", metrics.log_loss, chance),
        ("auc", metrics.roc_auc_score, chance),
        ("accuracy", metrics.accuracy_score, said),
        ("precision", metrics.precision_score, said),
        ("recall", metrics.recall_score, said),
    ):
        assert scores[name] == pytest.approx(metric(y, values, sample_weight=rows["w"]), abs=2e-4)
    assert scores["gini"] == pytest.approx(2 * scores["auc"] - 1)


@pytest.mark.parametrize(
    "family", ["poisson", "negative-binomial", "gamma", "tweedie", "gaussian", "binomial", "labels"]
)
def test_every_family_finds_nothing_in_the_true_model_and_finds_a_shift(family):
    model = imported(family)
    rows = book(2, 2400, family).with_columns(lot=pl.format("{}a", pl.int_range(2400) % 150))
    result = kinlearn.evaluate(model, rows, by=["lot", "x"], fail_on="any")
    assert (result.findings, result.status) == ([], 0)
    lots = result.by.filter(column="lot")
    holds = (
        (lots["difference"].abs() <= lots["margin"]).mean()
        if family == "gaussian"
        else covered(lots)
    )
    assert 0.92 < holds < 0.999
    assert result.scores["calibration_slope"] == pytest.approx(1, abs=0.15)
    assert result.scores.get("coverage", 0.9) > 0.88
    shifted = kinlearn.evaluate(model, book(3, 1200, family, factor=1.4), fail_on="bias")
    assert "bias" in shifted.findings and shifted.status == 3 and "too low" in repr(shifted)
    assert ("predictions of y 'true'" in repr(shifted)) == (family == "labels")
    if model.offsets:
        assert covered(shifted.by, 1.4) > 0.85


@pytest.mark.parametrize("shock", ["day", "broker"])
def test_a_shock_that_rows_share_is_no_finding(shock):
    model, aware, blind, found = imported("labels"), [], [], 0
    for seed in range(12):
        rows = book(seed, 9000, "labels", [shock], spread=0.6)
        result = kinlearn.evaluate(model, rows, by="car", cluster="broker")
        aware += [result.overall, *[result.by.filter(column="day")] * (shock == "day")]
        found += bool({"bias", "levels", "calibration"} & set(result.findings))
        if seed < 5:
            blind.append(kinlearn.evaluate(model, rows, by="car", time="none").overall)
    assert covered(pl.concat(aware)) >= 0.9 and found <= 1
    assert covered(pl.concat(blind)) < 0.8  # so the shocks were large enough to matter


def test_one_period_is_judged_by_the_shocks_of_training():
    rows = book(0, 1200, "gaussian", ["day"]).select("day", "x", "car", "y")
    model = kinlearn.fit(rows, "y", family="gaussian", time="day", compare=False).model
    day = book(1, 600, "gaussian").with_columns(day=date(2024, 3, 5))
    for shift, is_found in ((0.5, False), (2.0, True)):  # a day's shock is about 0.4
        result = kinlearn.evaluate(model, day.with_columns(pl.col("y") + shift))
        assert ("bias" in result.findings) == is_found


def test_a_level_has_shocks_of_its_own(rates):
    rows = book(4, 20_000, shock=["area", "broker"]).with_columns(area=pl.format("{}a", "area"))
    areas = kinlearn.evaluate(rates, rows, by="area", cluster="broker").by.filter(column="area")
    assert len(areas) == 100 and covered(areas) > 0.92 and not areas["stands_out"].any()


def test_what_is_wrong_is_named(rates):
    def standing_out(rows):
        result = kinlearn.evaluate(rates, rows)
        return result, result.by.filter("stands_out").select("column", "level").rows()

    rows, doubled = book(5, 5000), book(5, 5000, factor=2)
    is_late = rows["day"] >= date(2024, 2, 26)
    late = standing_out(pl.concat([rows.filter(~is_late), doubled.filter(is_late)]))[1]
    assert late == [("day", "week of 2024-02-26")]
    vans = standing_out(pl.concat([rows.filter(car="saloon"), doubled.filter(car="van")]))[1]
    assert vans == [("car", "van")]
    flat = standing_out(book(5, 8000, slope=0.2))[0]
    assert "calibration" in flat.findings
    assert flat.scores["calibration_slope"] == pytest.approx(0.44, abs=0.09)
    noisy = book(5, 300, "gaussian").with_columns(pl.col("y") * 2)
    assert "coverage" in kinlearn.evaluate(imported("gaussian"), noisy).findings


def test_few_events_get_the_exact_interval(rates):
    rows = book(6, 4000).with_columns(lot=pl.format("{}a", pl.int_range(4000) % 1000))
    lots = kinlearn.evaluate(rates, rows, by="lot", time="none").by
    none = lots.filter(actual=0)
    assert len(none) > 20 and not lots["stands_out"].any() and none["lower"].max() == 0
    exact = stats.gamma.ppf(0.975, 1) / none["expected"].to_numpy()
    np.testing.assert_allclose(none["upper"], exact, rtol=0.1)


def test_against(rates):
    rows, flat = book(7), imported(terms={"Intercept": -0.4, "car[van]": 0.3})
    result = kinlearn.evaluate(rates, rows, against=flat, time="none")
    alone = kinlearn.evaluate(flat, rows, against=rates, fail_on="against")
    gain = result.comparison["gain"]
    assert gain["mean"] == pytest.approx(result.scores["d2"] - alone.scores["d2"], rel=1e-4)
    assert (result.comparison["outcome"], alone.comparison["outcome"], alone.status) == (1, -1, 3)
    losses = [
        rates.predictor.family.deviance(
            rows["y"].to_numpy(), m.predict(rows)["prediction"].to_numpy()
        )
        for m in (flat, rates)
    ]
    low, high = stats.ttest_rel(*losses).confidence_interval()
    assert gain["high"] / gain["low"] == pytest.approx(high / low, rel=1e-3)
    ends = result.double_lift[[0, -1]]
    assert (
        (ends["actual"] - ends["expected"]).abs() < (ends["actual"] - ends["against"]).abs() / 3
    ).all()
    assert kinlearn.evaluate(rates, rows, against=rates).comparison["outcome"] == 0
    with pytest.raises(ValueError, match="same labels"):
        kinlearn.evaluate(rates, rows, against=imported("labels"))


def test_several_labels():
    def graded(seed, shift=0.0):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=1500)
        best = (np.outer(x, [0, 1, -1]) + rng.gumbel([0, 0, shift], size=(1500, 3))).argmax(axis=1)
        return pl.DataFrame({"x": x, "y": np.array(["a", "b", "c"])[best]})

    terms = {"term": ["x"] * 3, "estimate": [0.0, 1, -1], "plane": ["a", "b", "c"]}
    model, rows = kinlearn.import_model(pl.DataFrame(terms), graded(0), "y"), graded(1)
    result = kinlearn.evaluate(model, rows, against=model)
    chances = model.predict(rows).select("^probability.*$").to_numpy()
    assert result.scores["log_loss"] == pytest.approx(metrics.log_loss(rows["y"], chances))
    auc = metrics.roc_auc_score(rows["y"], chances, multi_class="ovr")
    assert result.scores["auc"] == pytest.approx(auc, abs=1e-3) and not result.findings
    overall = kinlearn.evaluate(model, graded(2, 0.7)).overall
    assert overall.filter(label="c")["lower"][0] > 1 and overall["stands_out"].all()
    assert set(kinlearn.plots(result)) >= {"lift", "double_lift", "by"}
    with pytest.raises(ValueError, match="new label"):
        kinlearn.evaluate(model, rows.with_columns(pl.col("y").replace("c", "d")))


def test_drift(rates):
    rows = book(8).drop("y")
    assert not kinlearn.evaluate(rates, rows).findings
    moved = kinlearn.evaluate(rates, rows.with_columns(pl.col("x") + 0.5), fail_on="any")
    assert (moved.findings, moved.status, moved.scores) == (["drift"], 3, {})
    assert moved.drift.select("column", "drifted").rows() == [("x", True), ("car", False)]
    assert moved.drift["psi"][0] == pytest.approx(0.5**2, rel=0.25)  # as for two normals
    assert "given to import" in moved.notes[-1]
    renamed = kinlearn.evaluate(rates, rows.with_columns(pl.col("car").replace("van", "lorry")))
    assert renamed.drift.row(0)[:1] == ("car",) and renamed.drift["drifted"][0]
    with pytest.raises(ValueError, match="only drift"):
        kinlearn.evaluate(rates, rows, fail_on="bias")


def test_small_samples_of_one_population_have_not_drifted():
    rng, shares = np.random.default_rng(0), 1 / np.arange(1, 31) / (1 / np.arange(1, 31)).sum()
    for sizes in ((5000, 10), (5000, 60), (60, 5000), (200, 200)):
        chances = [stability(*(rng.multinomial(n, shares) for n in sizes))[1] for _ in range(200)]
        assert np.mean(np.array(chances) < 0.01) <= 0.02
    psi = stability(np.array([500, 300, 200]), np.array([300, 300, 400]))[0]
    assert psi == pytest.approx(-0.2 * np.log(0.6) + 0.2 * np.log(2))


def test_what_is_kept_for_drift_gives_no_row_away():
    values = np.random.default_rng(0).lognormal(10, 1, 300)
    assert len(edges := even_edges(np.sort(values))) == 9 and not np.isin(edges, values).any()
    (edge,) = even_edges(np.sort([0] * 950 + [*values[:50]]))  # the zeros get their own band
    assert 0 < edge < np.median(values)
    rows = shops().with_columns(
        aisle=pl.when(pl.int_range(240) < 4).then(pl.lit("zqxj")).otherwise("aisle")
    )
    model = kinlearn.fit(rows.drop("day"), "sales", "shop", compare=False).model
    assert model.distributions["aisle"].keys and "zqxj" not in str(model.distributions)
    result = kinlearn.evaluate(model, rows.with_columns(pl.col("aisle").replace("zqxj", "secret")))
    assert "secret" not in str(result.to_dict()) and "(other)" in result.by["level"]
    assert not kinlearn.evaluate(model, shops(seed=0)).findings


def test_an_older_model_says_that_it_cannot_measure_drift():
    paths = sorted((Path(__file__).parents[1] / "fixtures" / "format2").glob("table*.npz"))
    model = next(m for m in map(kinlearn.load, paths) if not m.classes and m.target == "sales")
    result = kinlearn.evaluate(model, shops())
    assert result.scores["rmse"] > 0 and result.drift.is_empty() and "older" in result.notes[-1]
    with pytest.raises(ValueError, match="older kinlearn"):
        kinlearn.evaluate(model, shops().drop("sales"))


def test_batches_give_the_same_as_one_table(rates, tmp_path, monkeypatch):
    monkeypatch.setattr("kinlearn.tables.source.MOST_ROWS", 400)
    rows = book(9, 1000).sort("day")
    rows = rows.with_columns(y=pl.when(pl.int_range(1000) < 700).then("y"))
    rows.with_columns(x=pl.when(pl.int_range(1000) != 5).then("x")).write_csv(
        path := tmp_path / "a.csv"
    )
    whole, batched = (
        kinlearn.evaluate(rates, path, by=["broker", "x"], against=rates, out_of_core=each)
        for each in (False, True)
    )
    assert batched.scores == pytest.approx(whole.scores) and batched.notes == whole.notes
    assert "300 rows have no target yet" in whole.notes[1] and whole.drift.equals(batched.drift)
    assert whole.by["level"].equals(batched.by["level"]) and whole.by["level"][:3].to_list() == [
        *"012"
    ]
    np.testing.assert_allclose(
        *(each.by.select("ratio", "lower", "upper") for each in (whole, batched))
    )


def test_a_sorted_file_still_has_even_tenths(rates, tmp_path, monkeypatch):
    monkeypatch.setattr("kinlearn.tables.source._PROBE_ROWS", 100)
    book(9, 1000).sort("x").write_csv(path := tmp_path / "a.csv")
    whole, batched = (kinlearn.evaluate(rates, path, out_of_core=each) for each in (False, True))
    assert batched.scores == pytest.approx(whole.scores)
    assert batched.lift["rows"].equals(whole.lift["rows"]) and len(whole.lift) == 10


@pytest.mark.parametrize(
    ("family", "size", "tolerance"),
    [
        ("poisson", 1, 1e-8),
        ("gamma", 1e6, 1e-8),
        ("tweedie", 1e3, 1e-8),
        ("gaussian", 1e6, 1e-8),
        ("binomial", 1, 1e-8),
        ("negative-binomial", 1, 5e-3),
    ],
)
def test_the_best_constant_is_found_from_a_poor_start(family, size, tolerance):
    rows, own = book(1, 500, family), imported(family).predictor.family
    y, weights = size * rows["y"].to_numpy().astype(float), np.linspace(1, 2, 500)
    offset = np.log(rows["years"].to_numpy()) * own.link.is_multiplicative
    first = np.argsort(y, kind="stable")[-100:]
    null = NullLoss.of(own, y[first], weights[first], offset[first])
    best = optimize.minimize_scalar(
        lambda each: weights @ own.error(y, own.mean((each + offset)[:, None])),
        null.constants[:2],
    )
    assert null.least(null.sums(y, weights, offset)) == pytest.approx(best.fun, rel=tolerance)
    same = np.full(500, 0.0 if own.allows(np.zeros(1))[0] else 2.0 * size)
    assert null.least(null.sums(same, weights, 0 * offset + null.offset)) == 0


@pytest.mark.parametrize("n_rows", [1, 2, 5])
def test_a_few_rows(rates, n_rows):
    result = kinlearn.evaluate(rates, book(10, n_rows), against=rates, time="day")
    assert result.overall["rows"][0] == n_rows and not result.findings and repr(result)


def test_the_command(command, rates):
    kinlearn.save(rates, "m.npz")
    rows = book(11, 600, factor=1.5).with_columns(
        name=pl.lit("=<b>"), month=pl.col("day").dt.month()
    )
    rows.with_columns(year=2024).drop("day").write_csv("new.csv")
    reports = "--report", "a.html", "--report", "a.xlsx", "--by", "name", "--time", "year"
    status, out, _ = command("evaluate", "m.npz", "new.csv", *reports, "--against", "m.npz")
    assert status == 0 and "predictions of y are too low" in out and "2024-2" in out
    page = Path("a.html").read_text("utf-8")
    assert "=&lt;b&gt;" in page and page.count("<figure") == 6 and "too few periods" in page
    with zipfile.ZipFile("a.xlsx") as book_file:
        assert not any(b"<f>" in book_file.read(name) for name in book_file.namelist())
    status, out, _ = command(
        "evaluate", "m.npz", "new.csv", "--json", "--fail-on", "bias,drift", "--report", "a.xlsx"
    )
    assert status == 3 == json.loads(out)["status"] and "bias" in json.loads(out)["findings"]
    for options, words in (
        (["--by", "nothing"], "no column"),
        (["--by", "y"], "The target"),
        (["--fail-on", "typo"], "must be one of"),
        (["--report", "new.csv"], "must end in"),
    ):
        status, _, errors = command("evaluate", "m.npz", "new.csv", *options)
        assert status == 1 and words in errors
