"""One id matches itself however it is stored, and two ids never become one."""

from datetime import date, datetime
from decimal import Decimal
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pytest

from kinlearn import MultiTaskRidge, UnseenTaskWarning
from kinlearn.storage.migrations import migrate
from kinlearn.storage.migrations.saved import Saved

pytestmark = pytest.mark.filterwarnings("error::kinlearn.UnseenTaskWarning")
DAYS = pd.Series(pd.to_datetime(["2024-01-01", "2024-02-01", "2024-10-10"]))
TIMES = DAYS + pd.to_timedelta(["0s", "10h", "1500ms"])
LONG = [10**17 + 1, 10**17 + 2, 10**17 + 3]
SPELLINGS = {
    "numbers": [
        pd.Series([7, 10, 100]),
        pd.Series([7.0, 10.0, 100.0]),
        pd.Series(["7", "10", "100"]),
        pd.Series([7, 10.0, Decimal("1E+2")], dtype=object),
        pl.Series([7, 10, 100]).cast(pl.Decimal(10, 2)),
    ],
    "mixed": [pd.Series(["a", 7, Decimal("2.50")]), pd.Series(["a", 7.0, Decimal("2.5")])],
    "days": [
        *(DAYS.dt.as_unit(unit) for unit in ("s", "us", "ns")),
        DAYS.dt.date,
        pl.Series([date(2024, 1, 1), date(2024, 2, 1), date(2024, 10, 10)]),
        pd.Series(["2024-01-01", "2024-02-01", "2024-10-10"]),
    ],
    "times": [
        *(TIMES.dt.as_unit(unit) for unit in ("ms", "us", "ns")),
        pd.Series([datetime.fromisoformat(str(each)) for each in TIMES], dtype=object),
    ],
    "durations": [(TIMES - DAYS).dt.as_unit(unit) for unit in ("ms", "us", "ns")],
    "long": [
        *(pd.Series(LONG, dtype=dtype) for dtype in ("int64", "uint64", "Int64", object, str)),
        pd.Series(map(Decimal, LONG)),
        pl.Series(LONG, dtype=pl.UInt64),
        pl.Series(LONG, dtype=pl.Int128),
    ],
    "past 64 bits": [pd.Series([2**63 + k for k in range(3)], dtype=t) for t in ("uint64", object)],
    "long beside a float": [pd.Series([*LONG[:2], last], dtype=object) for last in (7, 7.0)],
}


def table(ids):
    frame = pl.DataFrame if isinstance(ids, pl.Series) else pd.DataFrame
    return frame({"task": ids, "x": np.zeros(3)})


def fitted(ids):
    return MultiTaskRidge("task", sharing=0.5, alpha=1e-6).fit(table(ids), [1.0, 2.0, 3.0])


@pytest.mark.parametrize("kind", SPELLINGS)
def test_every_spelling_matches_every_other(kind):
    for model, ids in product(map(fitted, SPELLINGS[kind]), SPELLINGS[kind]):
        np.testing.assert_allclose(model.predict(table(ids)), [1, 2, 3], atol=1e-4)


def test_ids_as_the_first_release_saved_them_still_match():
    nanoseconds = TIMES.dt.as_unit("ns").to_numpy()
    for saved, ids in [
        (nanoseconds.astype(str), TIMES.dt.as_unit("us")),
        (np.array(["1.00", "10.00", "7.50"]), pd.Series(map(Decimal, ["1.00", "10.00", "7.50"]))),
        (np.array(LONG, np.uint64), pd.Series(LONG)),
    ]:
        model = fitted(pd.Series(["a", "b", "c"]))
        migrate(old := Saved("MultiTaskRidge", tasks_=saved), 1)
        model.tasks_ = old["tasks_"]
        np.testing.assert_allclose(model.predict(table(ids)), [1, 2, 3], atol=1e-4)


def test_text_that_only_looks_alike_stays_apart():
    model = fitted(pd.Series(["7", "7.0", "007"]))
    np.testing.assert_allclose(
        model.predict(table(pd.Series(["007", "7.0", "7"]))), [3, 2, 1], 1e-4
    )
    with pytest.warns(UnseenTaskWarning, match="'07'"):
        model.predict(table(pd.Series(["07", "7", "7"])))


@pytest.mark.parametrize("gap", [None, np.nan, pd.NA, pd.NaT])
def test_long_ids_with_a_gap_are_refused_and_not_rounded(gap):
    with pytest.raises(ValueError, match="missing values"):
        MultiTaskRidge(0).fit([[LONG[0], 0.0], [LONG[1], 1.0], [gap, 2.0]], [1, 2, 3])
    for ids in pd.Series([*LONG[:2], None], dtype="Int64"), pl.Series([*LONG[:2], None]):
        with pytest.raises(ValueError, match="missing values"):
            fitted(ids)
    with pytest.raises(ValueError, match="not an exact whole number"):
        fitted(pd.Series(LONG, dtype=float))
