"""What the commands load, since a small job spends most of its time on imports."""

import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from sklearn.base import clone
from synthetic import shops

import kinlearn
from kinlearn._base import optional

SCRIPT = """
import sys
from kinlearn.__main__ import run

def commands(*lines):
    for line in lines:
        sys.argv[1:] = line.split()
        try:
            run()
        except SystemExit as stop:
            assert not stop.code, line

def refuse(names):
    assert not (loaded := set(names.split()) & sys.modules.keys()), loaded

commands("predict ridge.npz b.csv")
refuse("numba scipy.linalg scipy.sparse scipy.special")

from kinlearn.evaluation import comparison
from kinlearn.selection import splits

comparison._AMPLE_ROWS, splits._INNER_FOLDS = 0, (2, 2)
commands("fit a.csv --formula y~x+arm+(1|g) -o formula.npz")
refuse('''
    sklearn joblib pandas scipy.stats scipy.optimize scipy.sparse.linalg narwhals jinja2 matplotlib
    lightgbm rich.syntax rich.markdown numba.np.arrayobj kinlearn.multitask._learner
    kinlearn.transfer._problem
''')
commands(
    "means formula.npz arm", "contrasts formula.npz arm", "anova formula.npz",
    "evaluate formula.npz b.csv",
    "import terms.csv a.csv --target y -o imported.npz",
    "update ridge.npz b.csv --no-shared-changes -o updated.npz",
    "update ridge.npz a.csv -o repeated.npz",
    "backtest a.csv --target y --task g --batch-size 30",
    "fit panel.csv --target y --task g --horizon 1 --shape linear --no-compare -o panel.npz",
    "fit a.csv --target y --task g -o numbers.npz",
    "fit labels.csv --target y --task g -o labels.npz",
)
assert {"lightgbm", "kinlearn.multitask._svm_learners"} <= sys.modules.keys()
refuse("sklearn joblib pandas scipy.stats jinja2 matplotlib")
"""


def rows(slope):
    rng, place = np.random.default_rng(slope), np.arange(120)
    x, g = rng.normal(size=120), place % 4
    y = 2 * g + slope * x + rng.normal(size=120)
    arm = rng.choice(["a", "b"], 120)
    return pl.DataFrame({"g": [f"g{k}" for k in g], "x": x, "arm": arm, "y": y})


def test_the_commands_do_without_scikit_learn(tmp_path):
    first, day = rows(1), pl.date(2024, 1, 1) + pl.duration(days=pl.int_range(120) // 4)
    tables = {
        "a": first,
        "b": rows(3),
        "labels": first.with_columns(pl.col("y") > 3),
        "panel": first.select("g", "y", day=day),
        "terms": pl.DataFrame({"term": ["Intercept", "x"], "estimate": [3.0, 1.0]}),
    }
    for name, table in tables.items():
        table.write_csv(tmp_path / f"{name}.csv")
    kinlearn.fit(first, "y", "g", compare=False, output=tmp_path / "ridge.npz")
    kinlearn.fit(tmp_path / "a.csv", formula="y~x+arm+(1|g)")  # so that its loops are in the cache
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True, text=True
    )
    assert not done.returncode, done.stderr[-1500:]


@pytest.mark.usefixtures("few_folds")
@pytest.mark.parametrize(
    ("model", "kind"), [("ridge", "MultiTaskRidge"), ("lasso", "MultiTaskTransferLasso")]
)
def test_a_learner_becomes_a_true_estimator(model, kind, tmp_path):
    result = kinlearn.fit(shops(120), "sales", "shop", model=model, compare=False)
    kinlearn.save(result, tmp_path / "model.npz")
    saved, own = kinlearn.load(tmp_path / "model.npz").estimator, result.model.estimator
    assert type(saved) is type(own) is type(clone(own)) is getattr(kinlearn, kind)
    X = np.ones((2, own.n_features_in_))
    np.testing.assert_array_equal(saved.predict(X), own.predict(X))


@pytest.mark.parametrize("is_ours", [False, True])
def test_only_the_program_hides_a_package(is_ours, monkeypatch, tmp_path):
    (tmp_path / "extra_package.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(optional, "_is_ours", is_ours)
    with optional.as_if_absent("extra_package", "numpy"):
        assert sys.modules["numpy"] is np
        try:
            is_found = bool(__import__("extra_package"))
        except ImportError:
            is_found = False
    assert is_found != is_ours and __import__("extra_package")
    del sys.modules["extra_package"]
