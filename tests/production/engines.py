"""Running an export for real. Each function loads typed rows as a user would, and returns a frame."""

import io
import os
import shutil
import sqlite3
import subprocess
import tempfile
from glob import glob
from pathlib import Path

import duckdb
import numpy as np
import onnxruntime
import polars as pl
import pytest

TABLE = 'new "rows"'
_POSTGRES_TYPES = {
    pl.Float64: "float8",
    pl.Float32: "real",
    pl.Int64: "bigint",
    pl.Int32: "integer",
    pl.Boolean: "boolean",
    pl.Decimal: "numeric",
    pl.Date: "date",
    pl.Datetime: "timestamp",
    pl.Duration: "interval",
}


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def fetched(cursor):
    names = [each[0] for each in cursor.description]
    return pl.DataFrame(cursor.fetchall(), names, orient="row", infer_schema_length=None)


def seconds(column):
    return column.dt.total_microseconds() / 1e6 if column.dtype == pl.Duration else column


def duckdb_with(source):
    """Its session is in a zone that no table is in."""
    connection = duckdb.connect(config={"threads": 1})
    connection.execute(
        f"SET TimeZone = 'America/St_Johns'; CREATE TABLE {quoted(TABLE)} AS {source}"
    )
    return connection


def on_duckdb(query, rows, request):
    with tempfile.TemporaryDirectory() as folder:
        rows.write_parquet(path := f"{folder}/rows.parquet")
        spans = [quoted(each.name) for each in rows if each.dtype == pl.Duration]
        changes = ", ".join(
            f"to_microseconds({name}) AS {name}" for name in spans
        )  # Parquet has none
        source = f"SELECT * {f'REPLACE ({changes})' * bool(spans)} FROM '{path}'"
        return fetched(duckdb_with(source).execute(query))


def on_sqlite(query, rows, request):
    """Its text columns ignore letter case."""
    connection = sqlite3.connect(":memory:")
    names = ", ".join(f"{quoted(name)} COLLATE NOCASE" for name in rows.columns)
    connection.execute(f"CREATE TABLE {quoted(TABLE)} ({names})")
    columns = map(seconds, rows)
    cells = (
        c.cast(pl.String) if c.dtype in (pl.Date, pl.Datetime, pl.Decimal) else c for c in columns
    )
    marks = ", ".join("?" * rows.width)
    connection.executemany(
        f"INSERT INTO {quoted(TABLE)} VALUES ({marks})", zip(*cells, strict=True)
    )
    return fetched(connection.execute(query))


def postgres_server():
    """One of its own, on a socket in a temporary folder. It yields the command of its client."""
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
        settings = f"-k {folder} -h '' -c jit=off -c timezone=America/St_Johns"
        control("start", "-w", "-l", f"{folder}/log", "-o", settings)
        client = Path(programs[0]).with_name("psql")
        yield [client, "-qX", "--csv", "-h", folder, "-U", "test", "postgres"]
        control("stop", "-m", "immediate")


class PostgresError(Exception):
    pass


def on_postgres(query, rows, request):
    def kind(column):
        is_zoned = getattr(column.dtype, "time_zone", None)
        return "timestamptz" if is_zoned else _POSTGRES_TYPES.get(column.dtype.base_type(), "text")

    columns = ", ".join(f"{quoted(each.name)} {kind(each)}" for each in rows)
    text = pl.DataFrame(list(map(seconds, rows))).write_csv(include_header=False)
    script = (
        f"\\set ON_ERROR_STOP 1\nCREATE TEMP TABLE {quoted(TABLE)} ({columns});\n"
        f"COPY {quoted(TABLE)} FROM STDIN (FORMAT csv);\n{text}\\.\n{query};"
    )
    environment = os.environ | {"PGCLIENTENCODING": "UTF8"}
    command = request.getfixturevalue("postgres")
    done = subprocess.run(command, input=script.encode(), capture_output=True, env=environment)
    if done.returncode:
        raise PostgresError(done.stderr.decode()[:500])
    cells = pl.read_csv(io.BytesIO(done.stdout), infer_schema_length=None)
    # Polars leaves doubled quotation marks in a header, and does not know PostgreSQL's Booleans.
    cells = cells.rename(lambda name: name.replace('""', '"'))
    return pl.DataFrame(
        [c == "t" if {"t", "f", None} >= set(c) != {None} and len(c) else c for c in cells]
    )


def spark_session():
    sql = pytest.importorskip("pyspark.sql")
    with tempfile.TemporaryDirectory() as folder:
        settings = {
            "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",  # starts sooner
            "spark.driver.memory": "3g",  # it keeps the code of every query
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.sql.session.timeZone": "America/St_Johns",
            "spark.sql.shuffle.partitions": "1",
            "spark.sql.warehouse.dir": folder,
        }
        session = sql.SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
        yield session
        session.stop()


def on_spark(query, rows, request):
    session = request.getfixturevalue("spark")
    with tempfile.TemporaryDirectory() as folder:
        plain = [seconds(column).alias(f"c{k}") for k, column in enumerate(rows)]
        pl.DataFrame(plain).write_parquet(path := f"{folder}/rows.parquet")
        cells = (
            f"make_dt_interval(0, 0, 0, c{k})" if column.dtype == pl.Duration else f"c{k}"
            for k, column in enumerate(rows)
        )
        frame = session.read.parquet(path).selectExpr(*cells).toDF(*rows.columns)
        frame.createOrReplaceTempView(f"`{TABLE}`")
        found = session.sql(query)
        cells = list(map(tuple, found.collect()))
        return pl.DataFrame(cells, found.columns, orient="row", infer_schema_length=None)


def on_onnx(content, rows):
    """Levels go in as Python prints them, and times as local days. An empty label comes out as None."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session, inputs = onnxruntime.InferenceSession(content, options), {}
    for each in session.get_inputs():
        column = rows.get_column(each.name)
        if each.type == "tensor(string)":
            texts = ["" if cell is None else str(cell) for cell in column]
            inputs[each.name] = np.array(texts, object)
        elif column.dtype in (pl.Date, pl.Datetime):
            local = column.cast(pl.Datetime) if column.dtype == pl.Date else column
            inputs[each.name] = (
                local.dt.replace_time_zone(None).dt.epoch("us").to_numpy() / 86_400e6
            )
        else:
            inputs[each.name] = seconds(column).cast(pl.Float64).to_numpy()
    names = [each.name for each in session.get_outputs()]
    found = (
        pl.Series(n, v.tolist()) for n, v in zip(names, session.run(None, inputs), strict=True)
    )
    return pl.DataFrame(
        [c.fill_nan(None) if c.dtype.is_float() else c.replace("", None) for c in found]
    )


def assert_same(found, expected, route=""):
    """Of the prediction and the probabilities."""
    for column in expected.select("^(prediction|probability_.*)$"):
        if column.dtype.is_float():
            values = np.array(list(found[column.name]), float)
            np.testing.assert_allclose(values, column.to_numpy(), 1e-9, 1e-9, err_msg=route)
        else:
            assert list(found[column.name]) == column.to_list(), route


SQL = {"duckdb": on_duckdb, "sqlite": on_sqlite, "postgres": on_postgres, "spark": on_spark}
