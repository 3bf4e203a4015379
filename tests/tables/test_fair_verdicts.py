"""The baselines are fair ones, and the verdict says only what they show."""

import numpy as np
import polars as pl
import pytest

import kinlearn
from kinlearn.evaluation import comparison


@pytest.fixture(autouse=True)
def one_fold(monkeypatch):
    monkeypatch.setattr(comparison, "_AMPLE_ROWS", 0)


def stores(n_stores, size, spread=8):
    rng, store = np.random.default_rng(0), np.arange(n_stores * size) % n_stores
    price, noise = rng.uniform(2, 8, len(store)), rng.normal(0, 5, len(store))
    sales = rng.normal(80, spread, n_stores)[store] - 5 * price + noise
    return pl.DataFrame({"store": store, "price": price, "sales": sales})


@pytest.mark.parametrize(("n_stores", "size", "spread"), [(200, 3, 8), (60, 10, 8), (200, 3, 1)])
def test_boosting_learns_from_small_groups_where_they_differ(n_stores, size, spread):
    entries = kinlearn.fit(stores(n_stores, size, spread), "sales", "store").comparison.entries
    r2 = {each.name: each.scores["r2"] for each in entries}
    assert r2["gradient boosting"] > r2["pooled with task dummies"] - 0.2  # blind, it is 0.4 short


def test_task_dummies_count_as_sharing():
    found = kinlearn.fit(stores(100, 8), "sales", "store").comparison
    outcomes = {each.name: each.outcome for each in found.entries}
    assert outcomes["pooled"] == outcomes["separate"] == 1 and not found.sharing_helps
    assert found.verdict[0].startswith("Simpler sharing is enough")
    assert "'pooled with task dummies'" in found.verdict[0]


@pytest.mark.parametrize(("model", "others"), [("auto", []), ("lasso", ["plain linear"])])
def test_with_no_task_nothing_is_pooled_or_shared(model, others):
    result = kinlearn.fit(stores(20, 10).drop("store"), "sales", model=model)
    names = [each.name for each in result.comparison.entries]
    assert names == ["this model", "overall mean", *others, "gradient boosting"]
    assert "sharing" not in " ".join(result.comparison.verdict).lower()
