"""Every export, run for real, against `predict`."""

import io
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from datetime import datetime
from glob import glob
from pathlib import Path

import duckdb
import numpy as np
import onnx
import onnxruntime
import polars as pl
import pytest
from production_cases import KIND, MODELS, SHOP, fitted, table

import kinlearn

pytestmark = [
    pytest.mark.usefixtures("few_folds"),
    pytest.mark.filterwarnings("ignore::UserWarning"),
]
NOT_KERNELS = [case for case in MODELS if case != "kernel"]
TABLE = 'new "rows"'


def new_rows(case):
    rows = table(case, 150, 1, is_new=True).drop("y")
    idle = pl.when(pl.int_range(pl.len()) != 7).then("years").otherwise(0.0)
    return rows.with_columns(idle) if case == "poisson" else rows


def assert_agrees(found, case, rows):
    expected = kinlearn.predict(fitted(case), rows).select("^(prediction|probability_.*)$")
    assert expected["prediction"].n_unique() > 1
    for column in expected:
        if column.dtype.is_float():
            values = np.array(list(found[column.name]), float)
            np.testing.assert_allclose(values, column.to_numpy(), rtol=1e-9, atol=1e-9)
        else:
            assert list(found[column.name]) == column.to_list()


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def fetched(cursor):
    names = [each[0] for each in cursor.description]
    return pl.DataFrame(cursor.fetchall(), names, orient="row", infer_schema_length=None)


def on_duckdb(query, rows, request):
    connection = duckdb.connect()
    connection.register(TABLE, rows.to_arrow())
    return fetched(connection.execute(query))


def on_sqlite(query, rows, request):
    connection = sqlite3.connect(":memory:")
    connection.execute(f"CREATE TABLE {quoted(TABLE)} ({', '.join(map(quoted, rows.columns))})")
    cells = rows.with_columns(pl.col("when").cast(pl.String)).rows()
    connection.executemany(
        f"INSERT INTO {quoted(TABLE)} VALUES ({', '.join('?' * rows.width)})", cells
    )
    return fetched(connection.execute(query))


@pytest.fixture(scope="module")
def postgres():
    """A server of its own, on a socket in a temporary folder."""
    programs = [*sorted(glob("/usr/lib/postgresql/*/bin/pg_ctl")), shutil.which("pg_ctl")]
    if not programs[0]:
        pytest.skip("PostgreSQL is not installed")
    user = {"user": "nobody"} if os.geteuid() == 0 else {}  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)

        def control(*arguments):
            command = [programs[0], "-s", "-D", f"{folder}/data", *arguments]
            subprocess.run(command, check=True, cwd=folder, **user)

        control("initdb", "-o", "-U test -A trust -E UTF8 --locale=C --no-sync")
        control("start", "-w", "-l", f"{folder}/log", "-o", f"-k {folder} -h '' -c jit=off")
        yield [
            Path(programs[0]).with_name("psql"),
            "-qX",
            "--csv",
            "-h",
            folder,
            "-U",
            "test",
            "postgres",
        ]
        control("stop", "-m", "immediate")


def on_postgres(query, rows, request):
    types = {pl.Float64: "float8", pl.Int64: "bigint", pl.Boolean: "boolean", pl.String: "text"}
    types[pl.Int32] = "integer"
    columns = ", ".join(f"{quoted(c.name)} {types.get(c.dtype, 'timestamp')}" for c in rows)
    script = (
        f"\\set ON_ERROR_STOP 1\nCREATE TEMP TABLE {quoted(TABLE)} ({columns});\n"
        f"COPY {quoted(TABLE)} FROM STDIN (FORMAT csv, HEADER);\n{rows.write_csv()}\\.\n{query};"
    )
    environment = os.environ | {"PGCLIENTENCODING": "UTF8"}
    command = request.getfixturevalue("postgres")
    done = subprocess.run(command, input=script.encode(), capture_output=True, env=environment)
    assert not done.returncode, done.stderr.decode()[:500]
    cells = pl.read_csv(io.BytesIO(done.stdout), infer_schema_length=None)
    # Polars leaves doubled quotation marks in a header.
    return cells.rename(lambda name: name.replace('""', '"'))


@pytest.mark.parametrize("run", [on_duckdb, on_sqlite, on_postgres])
@pytest.mark.parametrize("case", NOT_KERNELS)
def test_sql(case, run, request):
    dialect, rows = run.__name__.removeprefix("on_"), new_rows(case)
    found = run(kinlearn.export(fitted(case), "sql", dialect=dialect, table=TABLE), rows, request)
    assert found.columns[: rows.width + 1] == [*rows.columns, "prediction"]
    assert_agrees(found, case, rows)


def test_splits_on_many_levels_use_no_in_which_duckdb_would_plan_as_a_join():
    rng = np.random.default_rng(0)
    kind, x = rng.integers(30, size=3000), rng.normal(size=3000)
    y = np.where(kind % 2, x, -x) + rng.normal(0, 0.1, 3000)
    rows = pl.DataFrame({"kind": [f"k{k}" for k in kind], "x": x, "y": y})
    model = kinlearn.fit(rows, "y", shape="trees", compare=False).model
    connection, query = duckdb.connect(), kinlearn.export(model, "sql", table="new")
    connection.register("new", rows.to_arrow())
    assert query.count(" IN (") <= 31  # one for each level, and none in the trees
    found = fetched(connection.execute(query))["prediction"]
    np.testing.assert_allclose(found, model.predict(rows)["prediction"], atol=1e-9)
    assert np.std(found.to_numpy() - y) < 0.5  # which takes such splits


def test_another_dialect_is_marked_as_untested():
    with pytest.warns(UserWarning, match="untested"):
        query = kinlearn.export(fitted("poisson"), "sql", dialect="snowflake")
    assert "untested" in query.splitlines()[1] and "EXCLUDE" not in query
    with pytest.raises(ValueError, match=r"must be one of .*bigquery"):
        kinlearn.export(fitted("poisson"), "sql", dialect="nosuch")


@pytest.mark.parametrize("case", MODELS)
def test_onnx(case):
    content, rows = kinlearn.export(fitted(case), "onnx"), new_rows(case)
    onnx.checker.check_model(content, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session, inputs = onnxruntime.InferenceSession(content, options), {}
    for each in session.get_inputs():
        column = rows[each.name]
        if each.type == "tensor(string)":
            inputs[each.name] = (
                column.cast(pl.String).fill_null("").str.replace_all(" +", " ").to_numpy()
            )
        elif column.dtype == pl.Datetime:
            inputs[each.name] = column.dt.epoch("us").to_numpy() / 86_400e6
        else:
            inputs[each.name] = column.cast(pl.Float64).to_numpy()
    names = [each.name for each in session.get_outputs()]
    assert_agrees(dict(zip(names, session.run(None, inputs), strict=True)), case, rows)


@pytest.mark.parametrize("case", MODELS)
def test_python_and_predict_one(case):
    module, rows = {}, new_rows(case)
    exec(kinlearn.export(fitted(case), "python"), module)
    found = [module["predict"](row) for row in rows.to_dicts()]
    assert found == [fitted(case).predict_one(row) for row in rows.to_dicts()]
    assert_agrees({name: [each[name] for each in found] for name in found[0]}, case, rows)


def test_the_module_needs_only_the_standard_library(tmp_path):
    kinlearn.export(fitted("trees"), "python", output=tmp_path / "scorer.py")
    row = new_rows("trees").row(0, named=True)
    text = row | {"when": row["when"].isoformat()}
    code = f"import scorer; print(scorer.predict({text!r})['prediction'])"
    done = subprocess.run(
        [sys.executable, "-S", "-c", code], cwd=tmp_path, capture_output=True, check=True
    )
    assert float(done.stdout) == fitted("trees").predict_one(row)["prediction"]


@pytest.mark.parametrize("case", [c for c in NOT_KERNELS if "trees" not in c and c != "two planes"])
def test_a_table_is_read_back(case, tmp_path):
    model, path = fitted(case), tmp_path / "coefficients.csv"
    kinlearn.export(model, "table", output=path)
    back, rows = (
        kinlearn.import_model(path, table(case, 500, 0), "y", weight=model.weight),
        new_rows(case),
    )
    assert_agrees(kinlearn.predict(back, rows), case, rows)
    if case == "poisson":  # and what was imported can be exported
        assert_agrees(pl.DataFrame([back.predict_one(row) for row in rows.to_dicts()]), case, rows)


def test_only_a_kernel_model_holds_training_rows():
    with pytest.warns(UserWarning, match="made of training rows"):
        assert "made of training rows" in kinlearn.export(fitted("kernel"), "python")[:300]
    text = kinlearn.export(fitted("ridge"), "python")
    assert not [years for years in table("ridge", 500, 0)["years"] if repr(years) in text]


@pytest.mark.parametrize(
    ("case", "options", "message"),
    [
        ("kernel", {"to": "sql"}, "only --to python or --to onnx"),
        ("trees", {"to": "table"}, "cannot hold trees"),
        ("two planes", {"to": "table"}, "two planes"),
        ("ridge", {"to": "pmml"}, "--to must be"),
        ("ridge", {"to": "onnx", "dialect": "sqlite"}, "are for --to sql"),
    ],
)
def test_refusals(case, options, message):
    with pytest.raises(ValueError, match=message):
        kinlearn.export(fitted(case), **options)


def test_one_row_is_tidied_or_refused():
    model, row = fitted("ridge"), new_rows("ridge").row(0, named=True) | {KIND: "a b", SHOP: "12"}
    same = row | {KIND: " A  B ", SHOP: 12.0, "years": str(row["years"])}
    assert model.predict_one(same) == model.predict_one(row)
    assert model.predict_one(row | {SHOP: 7})["unseen_task"]  # it is not "007"
    for change, message in [
        ({"years": "1,5"}, "'years' must be a number"),
        ({"when": "01/02/2023"}, "'when' must be a date"),
        ({"years": float("inf")}, "infinite"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict_one(row | change)
    with pytest.raises(ValueError, match="The row has no"):
        model.predict_one({"when": datetime(2023, 1, 1)})


def test_the_case_with_trees_scores_later_dates_as_a_typical_one():
    steps = (step for (factor,) in fitted("trees").encoding.features for step in factor.steps)
    assert "after" in {name for name, *_ in steps}
