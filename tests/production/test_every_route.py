"""Tables drawn with awkward names, levels and types. Each export agrees with `predict`, or is refused.

KINLEARN_TABLES=300 draws more of them.
"""

import os
import re
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import cache
from zoneinfo import ZoneInfo

import duckdb
import numpy as np
import polars as pl
import pytest
from engines import SQL, TABLE, assert_same, duckdb_with, fetched, on_onnx

import kinlearn

pytestmark = [
    pytest.mark.usefixtures("few_folds"),
    pytest.mark.filterwarnings("ignore::UserWarning"),
    pytest.mark.parametrize("seed", range(int(os.environ.get("KINLEARN_TABLES", 12)))),
]
N_OLD, N_NEW = 160, 40
NAMES = [
    *[
        'size "m²"',
        "it's",
        "a.b",
        "a b",
        "select",
        "order",
        "kinlearn_0",
        "kinlearn_order",
        "t",
        "level",
    ],
    *[
        "İl",
        "名前",
        "x[1]",
        "p:q",
        "100%",
        "back\\",
        "-- /*",
        "?1 $1",
        "Intercept",
        "total",
        "log(z)",
        "=1",
    ],
]
CLASHES = ["T", "prediction", "n" * 70]
LEVELS = {
    "unicode": [
        "İzmir",
        "İZMİR",
        "ΒΟΛΟΣ",
        "Βολος",
        "Cafe\u0301",
        "CAFÉ",
        "山田\u3000太郎",
        "a\u202fb",
        "Straße",
    ],
    "spaces": [
        "north",
        "NoRTH",
        " north",
        "a  b",
        "A b",
        "a\tb",
        "x\u00a0",
        "space",
        "line\r\nbreak",
        "N/A",
    ],
    "marks": [
        "O'Neil",
        'say "hi"',
        "50%",
        "a_c",
        "abc",
        "back\\",
        "${x}",
        "=1+1",
        "a:b",
        "T.x",
        "(rare)",
        "]",
    ],
    "answers": ["yes", "no"],
    "letters": ["T", "F"],
    "mixed answers": ["Yes", "true", "no"],
    "booleans": [True, False],
    "bits": [0, 1],
    "codes": ["007", "7", "12", "A1", "01.10", "01.1"],
    "versions": ["1.1", "1.10", "2.50", "3"],
    "whole": [1, 2, 10, -3, 20_000_000, 2**53 + 1],
    "floats": [0.1, 1e-5, 2.5e-8, 3.0, 1e7, 1e15, 1 / 3],
    "singles": pl.Series([0.1, 0.7, 2.0, 1e-5], dtype=pl.Float32),
    "decimals": [Decimal("1.00"), Decimal("2.50"), Decimal("10.00"), Decimal("-0.25")],
    "days": [date(2020, 1, 1), date(2021, 6, 30), date(2022, 2, 28)],
}
SIZES = ["float", "single", "whole", "decimal", "duration", "coded"]
TIMES = ["date", "local", "zoned", "offset", "offsets", "utc", "months", "days"]


def level_column(kind, rng, n):
    """With a rare value among the old rows, and unseen ones among the new."""
    pool = pl.Series(LEVELS[kind])
    codes = rng.integers(len(pool), size=n)
    column = pool.gather(codes)
    if kind in ("unicode", "spaces", "marks"):
        column = column.scatter([5, N_OLD + 1, N_OLD + 2], ["once", "never", "ÜBER"])
    return column, rng.normal(size=len(pool))[codes]


def size_column(kind, rng, n):
    x = rng.gamma(3, 1, n) + 0.1
    columns = {
        "single": pl.Series(x, dtype=pl.Float32),
        "whole": pl.Series(np.ceil(x).astype(int)),
        "decimal": pl.Series([Decimal(f"{each:.2f}") for each in x]),
        "duration": pl.Series([timedelta(seconds=int(1000 * each)) for each in x]),
        "coded": pl.Series(x).scatter([7, 8, 9, N_OLD + 7], 9999.0),
    }
    return columns.get(kind, pl.Series(x)), np.sin(x)


def time_column(kind, rng, n):
    minutes = rng.integers(800 * 1440, size=n)
    times = [datetime(2022, 1, 1) + timedelta(minutes=int(k)) for k in minutes]
    berlin = [
        time.replace(tzinfo=ZoneInfo("UTC")).astimezone(ZoneInfo("Europe/Berlin")) for time in times
    ]
    columns = {
        "date": [time.date() for time in times],
        "local": times,
        "zoned": berlin,
        "offset": [f"{time.isoformat()}+09:00" for time in times],
        "offsets": [time.isoformat() for time in berlin],
        "utc": [f"{time.isoformat()}Z" for time in times],
        "months": [int(time.strftime("%Y%m")) for time in times],
        "days": [int(time.strftime("%Y%m%d")) for time in times],
    }
    return pl.Series(columns[kind]), np.array(
        [(t.hour > 11) + t.weekday() % 2 + t.month % 2 for t in times]
    )


@cache
def drawn(seed):
    """A model, its training rows, and those followed by new ones. Every kind comes round in turn."""
    rng, n, kinds = np.random.default_rng(seed), N_OLD + N_NEW, list(LEVELS)
    names = [str(name) for name in rng.permutation(NAMES)[:6]]
    if seed % 10 == 9:
        names[:2] = "t", CLASHES[seed // 10 % 3]
        names[2:] = [name + "2" for name in names[2:]]
    size, _, first, second, group, years = names
    made = [
        size_column(SIZES[seed % 6], rng, n),
        time_column(TIMES[seed % 8], rng, n),
        level_column(kinds[seed % 15], rng, n),
        level_column(rng.choice(kinds), rng, n),
        level_column(kinds[(seed + seed // 15 + 6) % 15], rng, n),
    ]
    columns = [column.alias(name) for (column, _), name in zip(made, names, strict=False)]
    for column in columns:
        first_gap = 0 if rng.random() < 0.5 else N_OLD  # training may have had none
        column.scatter(np.sort(rng.choice(np.arange(first_gap, n), 4, replace=False)), None)
    score = sum(effect for _, effect in made) / 2 + rng.normal(0, 0.3, n)
    grades = np.digitize(score, np.quantile(score, [0.3, 0.7]))
    exposure = pl.Series(years, rng.uniform(0.5, 2, n)).scatter([N_OLD + 3, N_OLD + 4], [0.0, None])
    counts = rng.poisson(3 * np.exp(np.clip(score, -2, 2)))
    formula = [
        "y ~ log(`{0}`) * `{1}` + C(`{2}`) + (1 + `{5}` | `{4}`)",
        "y ~ poly(`{0}`, 2) + scale(`{1}`) * I(`{5}` > 1) + C(`{2}`, sum) + (exp(-`{5}`) | `{4}`)",
        "y ~ I(`{5}`^1.5/`{0}`) + I(`{1}` > '2023-01-01') + s(log(`{0}` + 1), by = factor(`{2}`), k = 3)",
    ][(seed // 7 + 1) % 3].format(*names)
    styles = [
        (score, {"task": group}),
        (np.array(["it's", "Über", "$z"])[grades], {"task": group}),
        (counts, {"task": [group, second], "family": "poisson", "exposure": years}),
        (grades > 0, {"task": group, "shape": "trees"}),
        (score, {"formula": formula}),
        (
            5 * (grades > 1),
            {"task": group, "family": "binomial", "link": "probit", "shape": "smooth"},
        ),
        (score, {"shape": "trees"}),
    ]
    y, options = styles[seed % 7]
    if "formula" not in options:
        options |= {
            "categorical": [first, second][: 1 + ("exposure" not in options)],
            "time": "none",
        }
    options |= {"missing": {size: 9999}} if SIZES[seed % 6] == "coded" else {}
    rows = pl.DataFrame([*columns, exposure])
    old = rows.with_columns(y=y)[:N_OLD]
    result = kinlearn.fit(old, "y", compare=False, keep_case=bool(rng.random() < 0.3), **options)
    return result.model, old, rows, names


def exported(seed, to, **options):
    """None if it is refused, which it may be only for a name that clashes, and by that name."""
    model, *_, names = drawn(seed)
    try:
        return kinlearn.export(model, to, **options)
    except ValueError as error:
        assert names[1] in CLASHES and repr(names[1]) in str(error)
        return None


def test_python_and_onnx(seed):
    model, _, rows, (_, when, *_) = drawn(seed)
    expected = model.predict(rows)
    assert expected["prediction"].n_unique() > 1
    exec(kinlearn.export(model, "python"), module := {})
    for predict in (model.predict_one, module["predict"]):
        found = pl.DataFrame(list(map(predict, rows.to_dicts())), infer_schema_length=None)
        assert_same(found, expected)
    if rows[when].dtype == pl.String:  # ONNX takes local days
        rows = rows.with_columns(rows[when].str.head(19).str.to_datetime())
    if content := exported(seed, "onnx"):
        assert_same(on_onnx(content, rows), expected)


@pytest.mark.parametrize("dialect", SQL)
@pytest.mark.slow
def test_sql_on_typed_columns(seed, dialect, request, tmp_path):
    model, _, rows, _ = drawn(seed)
    check = tmp_path / "check.sql"
    if query := exported(seed, "sql", dialect=dialect, table=TABLE, check=check):
        assert_same(SQL[dialect](query, rows, request), model.predict(rows))
        assert SQL[dialect](check.read_text("utf-8"), rows, request).is_empty()


def test_duckdb_on_a_csv_file(seed, tmp_path):
    """DuckDB guesses the types. If that loses what the model needs, the query asks for text."""
    model, _, rows, _ = drawn(seed)
    spans = (column for column in rows if column.dtype == pl.Duration)
    clocks = [(each.dt.total_nanoseconds()).cast(pl.Time) for each in spans]
    rows.with_columns(*clocks).write_csv(path := tmp_path / "rows.csv", time_format="%H:%M:%S")
    if not (query := exported(seed, "sql", table=TABLE)):
        return
    expected, source = model.predict(path), f"FROM read_csv('{path}', quote = '\"', header = true"
    try:
        found = fetched(duckdb_with(source + ")").execute(query))
    except duckdb.Error as error:
        name = re.search("Column (.+) must (be loaded|have local times,) as text", str(error))[1]
        assert rows[name].dtype == pl.String or name in drawn(seed)[3][2:5]
        types = ", ".join(
            f"'{n.replace(chr(39), 2 * chr(39))}': 'VARCHAR'" for n in drawn(seed)[3][1:5]
        )
        found = fetched(duckdb_with(f"{source}, types = {{{types}}})").execute(query))
    assert_same(found, expected)


def test_the_table_imports_again(seed, tmp_path):
    model, old, rows, _ = drawn(seed)
    path = tmp_path / f"table.{['csv', 'xlsx', 'parquet'][seed % 3]}"
    if model.predictor.forests:
        with pytest.raises(ValueError, match="cannot hold trees"):
            kinlearn.export(model, "table")
        return
    kinlearn.export(model, "table", output=path)
    assert_same(kinlearn.import_model(path, old, "y").predict(rows), model.predict(rows))
