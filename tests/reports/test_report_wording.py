"""Counts, figures and messages read as they should."""

import numpy as np
import polars as pl
import pytest

import kinlearn
from kinlearn._base.words import counted, ratio_figure
from kinlearn.model.stream_explanation import _words
from kinlearn.report.blocks import Grid, cell_of
from kinlearn.report.changes import experience_sentence


def test_a_sentence_agrees_with_its_count():
    rest = " have no 'they, and count', and form a level of their own. They are kept."
    assert counted(2500, "batch", rest) == f"2,500 batches{rest}"
    one = "1 row has no 'they, and count', and forms a level of its own. It is kept."
    assert counted(1, "row", rest) == one


def test_figures_keep_what_they_have_to_say():
    shown = [ratio_figure(each) for each in (1.00035012, 0.99964988, 1.0, 1.2344)]
    assert shown == ["1.00035", "0.99965", "1", "1.234"]
    row = [7128.2, 20690.0, 2545, cell_of("p_value", 0.0), cell_of("time", 2014)]
    assert list(Grid("abcde", [row]).cells()) == [["7,128", "20,690", "2,545", "<1e-300", "2014"]]
    found = {
        "actual": 5.0,
        "expected": 5 + 2e-15,
        "expected_after": 5.0,
        "lower": 4.0,
        "upper": 6.0,
    }
    found |= {"is_relative": False, "subject": "y"}
    assert "a difference of +0 (" in experience_sentence(found, False)


def test_an_ending_is_not_named_as_a_word():
    names = _words([pl.Series(["The Duck's egg", "size s", None])], 18).select("row", "name").rows()
    assert set(names) == {(0, "the"), (0, "duck"), (0, "…'s"), (0, "egg"), (1, "size"), (1, "s")}


def test_what_can_be_told_from_the_arguments_is(tmp_path):
    table = pl.DataFrame({"car": ["van", "bus"] * 10, "y": np.arange(20) % 2 + np.arange(20) / 50})
    table.write_csv(data := tmp_path / "data.csv")
    model = kinlearn.fit(table, "y", compare=False, output=tmp_path / "m.npz").model
    with pytest.raises(ValueError, match="but a table: give the model first"):
        kinlearn.predict(data, tmp_path / "m.npz")
    with pytest.warns(UserWarning, match="training did not: 'tram'"):
        model.predict_one({"car": "tram"})
    for name, to in [("m.py", "python"), ("m.sql", "sql")]:
        assert kinlearn.export(model, output=tmp_path / name) == kinlearn.export(model, to)
    with pytest.raises(ValueError, match="pass --to"):
        kinlearn.export(model, output=tmp_path / "m.txt")
    kinlearn.save(kinlearn.load(tmp_path / "m.npz"), tmp_path / "again.npz")
    again = kinlearn.load(tmp_path / "again.npz").estimator
    np.testing.assert_array_equal(again.coef_, model.estimator.coef_)


@pytest.mark.parametrize("family", ["gamma", "poisson"])
def test_a_refresh_says_why_it_goes_past_the_total(family):
    """The small rows rise the most. The gamma weighs them as much as the large ones."""
    rng, x = np.random.default_rng(0), np.arange(1000) % 2
    mean = 10 * np.exp(2 * x) * np.where(x, 1.3, 1.5)
    y = rng.gamma(20, mean / 20) if family == "gamma" else rng.poisson(mean)
    rows = pl.DataFrame({"x": x, "y": y})
    model = kinlearn.import_model({"Intercept": np.log(10), "x": 2.0}, rows, "y", family=family)
    result = kinlearn.update(model, rows, freeze="x", compare=False)
    found, is_past = result.experience, family == "gamma"
    assert (found.expected_after > 1.02 * found.actual) == is_past
    assert ("go past the actual total" in " ".join(result.notes)) == is_past
