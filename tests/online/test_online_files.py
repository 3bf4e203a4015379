"""Model files of every format still load, predict the same, and resume."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from synthetic import shops

import kinlearn

FOLDER = Path(__file__).parents[1] / "fixtures" / "format1" / "online"


@pytest.mark.parametrize(
    ("name", "method", "expected"),
    [
        ("classifier", "decision_function", [0.459826, -2.150832, 4.630666]),
        ("regressor", "predict", [1.911706, -0.929329]),
        ("one_class", "decision_function", [-1.810817]),
        ("codes", "decision_function", [3.937874, -9.581203, 9.972439]),
    ],
)
def test_estimators(name, method, expected):
    model = kinlearn.load(FOLDER / f"{name}.npz")
    np.testing.assert_allclose(
        getattr(model, method)([[0.5, -1.0, 2.0]]).ravel(), expected, atol=1e-6
    )
    assert model.metrics_["n_rounds"] == 60


def test_a_stream_of_tables():
    rows = pl.DataFrame(
        {
            "text": ["red apple", "green pear", "Red pear!"] * 5,
            "size": [1.5, 2.5, 4.0] * 5,
            "shop": ["north", "south"] * 7 + ["east"],
            "tags": ["red,apple", "pear", "red,pear"] * 5,
        }
    )
    prediction, *scores = kinlearn.predict(FOLDER / "stream_table.npz", rows).row(2)
    assert prediction == "red,pear"
    np.testing.assert_allclose(scores, [1.05639, -1.21895, 1.2147], atol=1e-4)
    assert kinlearn.stream(rows, resume=FOLDER / "stream_table.npz").n_skipped == 12


def test_a_stream_of_svmlight(tmp_path):
    (rows := tmp_path / "rows").write_text("1,2 1:0.5 7:1\n2 3:1\n" * 4)
    prediction, *scores = kinlearn.predict(FOLDER / "stream_svmlight.npz", rows).row(1)
    assert prediction == "2"
    np.testing.assert_allclose(scores, [-1.0, 1.0], atol=1e-4)
    assert kinlearn.stream(rows, resume=FOLDER / "stream_svmlight.npz").n_skipped == 6


def test_a_stream_of_format_2_resumes_as_it_began():
    path = FOLDER.parents[1] / "format2" / "stream.npz"
    saved, rows = kinlearn.load(path), shops(60)
    result = kinlearn.stream(pl.concat([rows, rows]), resume=path, C=4, average=False)
    assert result.n_skipped == 60 and result.to_dict()["held_out"] is None
    assert [each.step for each in result.model.candidates] == [{"C": 4, "average": False}]
    assert result.model.estimator.metrics_["n_rounds"] == saved.estimator.metrics_["n_rounds"] + 60
    assert not result.predict(rows).select("^probability_.*$").width


def test_a_sorted_stream_of_format_3():
    path = FOLDER.parents[1] / "format3_stream" / "sorted_text.npz"
    prediction, *numbers = kinlearn.predict(
        path, pl.DataFrame({"text": ["one pear"], "size": [1.0]})
    ).row(0)
    assert prediction == "pear"
    np.testing.assert_allclose(
        numbers, [-2.87371, -0.49324, -4.34336, 0.11026, 0.85869, 0.03105], atol=1e-4
    )
