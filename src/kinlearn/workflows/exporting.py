"""`kinlearn export`: a model as SQL, ONNX, Python or a table, to run without kinlearn."""

import warnings
from pathlib import Path
from typing import Any

import kinlearn
from kinlearn._base.file_kinds import EXPORT_MARK, SUFFIXES, FileKind, kind_by_name
from kinlearn._base.files import PathLike, all_or_none, check_output, replacing
from kinlearn._base.validation import check_choice
from kinlearn.exports.onnx import onnx_model
from kinlearn.exports.python import python_module
from kinlearn.exports.sql import SqlWriter
from kinlearn.exports.sql_check import check_query
from kinlearn.exports.sql_dialects import UNTESTED
from kinlearn.model.coefficient_table import coefficient_table
from kinlearn.model.rate_table import rate_table
from kinlearn.model.scorecard_writer import scorecard
from kinlearn.tables.table import listing
from kinlearn.tables.write import check_table_output, write_table
from kinlearn.workflows.predicting import open_fitted

_KINDS: dict[str, FileKind] = {"sql": "SQL", "onnx": "ONNX", "python": "Python", "table": "a table"}
_DATE_ORDERS = {"mdy": "month", "dmy": "day"}
_HOLDS_ROWS = "A kernel model is made of training rows, so this export holds some: guard it well."


def export(
    model: Any,
    to: str | None = None,
    *,
    dialect: str | None = None,
    table: str | None = None,
    layout: str | None = None,
    prediction_column: str | None = None,
    check: PathLike | None = None,
    output: PathLike | None = None,
) -> Any:
    """The model as "sql" or "python" text, "onnx" bytes, or a "table" of coefficients as a data frame.

    It is also written to any `output`, whose suffix can stand for `to`. SQL selects from `table`, by
    default "data", in the `dialect` "duckdb" (the default), "sqlite", "postgres" or "spark", or an
    untested one such as "bigquery". `check` is a file for a second query, which scores made-up rows and
    returns those that the engine gets wrong. `prediction_column` names the output. An export
    gives no intervals.

    A table's `layout` is "terms" (the default), or "rates" for a factor, a level and a relativity.
    """
    to = told_by_name(output) if to is None else to
    check_choice("--to", to, list(_KINDS))
    if to != "sql" and (dialect, table, check) != (None, None, None):
        raise ValueError("--dialect, --table and --check are for --to sql.")
    if (
        layout is not None
        and check_choice("--layout", layout, ["terms", "rates"])
        and to != "table"
    ):
        raise ValueError("--layout is for --to table.")
    for given in (each for each in (output, check) if each is not None):
        _check_export_output(given, model, _KINDS[to])
    if output is not None and check is not None and Path(output).resolve() == Path(check).resolve():
        raise ValueError("--check and --output need different files.")
    fitted = open_fitted(model, "exported")
    notes = [f"{EXPORT_MARK} {kinlearn.__version__}."]
    for part in fitted.predictor.parts:
        if refusal := part.refusal(to):
            raise ValueError(refusal)
    if any(part.holds_rows for part in fitted.predictor.parts):
        warnings.warn(_HOLDS_ROWS, stacklevel=2)
        notes.append(_HOLDS_ROWS)
    if to == "table":
        if prediction_column is not None:
            raise ValueError("--prediction-column is for --to sql, onnx or python.")
        frame = (
            rate_table(fitted) if layout == "rates" else coefficient_table(fitted, is_export=True)
        )
        if output is not None:
            write_table(frame, output)
        return frame
    if (panel := fitted.predictor.panel) and (times := fitted.timetable):
        first, last = (times.shown(panel.record.last + k) for k in (1, len(panel.means)))
        notes.append(f"It holds forecasts from {first} to {last}, and none for any other time.")
    card = scorecard(fitted, "prediction" if prediction_column is None else prediction_column)
    if not isinstance(name := card.outputs[0], str) or not name.strip():
        raise ValueError(f"--prediction-column needs a name, not {name!r}.")
    if name in (*card.outputs[1:], "unseen_task"):
        raise ValueError(f"--prediction-column cannot be {name!r}, which is another output.")
    timed = [name for name, each in fitted.schema.columns.items() if each.in_seconds]
    if timed := [name for name in timed if name in fitted.columns]:
        notes.append(
            f"Give {listing(timed, len(timed))} in seconds, from midnight for a clock time"
            + (", or in a type for times or intervals." if to != "onnx" else ".")
        )
        if to != "python":
            warnings.warn(notes[-1], stacklevel=2)
    files: list[tuple[PathLike | None, Any]] = []
    if to == "sql":
        dialect = (dialect or "duckdb").lower().replace("postgresql", "postgres")
        writer = SqlWriter(card, dialect, list(fitted.schema.columns))
        if dialect in UNTESTED:
            notes.append("The query is untested in this dialect: try it with --check.")
            warnings.warn(notes[-1], stacklevel=2)
        for name in (name for name in fitted.columns if name in fitted.schema.columns):
            if order := _DATE_ORDERS.get(fitted.schema.columns[name].convention or ""):
                notes.append(
                    f"The dates in {name!r} had the {order} first. Tell the engine so when you load "
                    "them, or it may swap days and months."
                )
                warnings.warn(notes[-1], stacklevel=2)
        content: Any = writer.query(table or "data", notes)
        files += [] if check is None else [(check, check_query(fitted, writer, notes))]
    else:
        content = (python_module if to == "python" else onnx_model)(card, notes)
    with all_or_none():
        for path, each in [(output, content), *files]:
            if path is not None:
                with replacing(path, _KINDS[to]) as file:
                    file.write(each if isinstance(each, bytes) else each.encode())
    return content


def told_by_name(output: PathLike | None) -> str:
    path = Path(output or "")
    for to, kind in _KINDS.items():
        if kind == kind_by_name(path) and path.suffix.lower() != ".txt":
            return to
    raise ValueError(
        "Say what to write: pass --to sql, onnx, python or table, or an --output that ends in "
        ".sql, .onnx, .py or .csv."
    )


def _check_export_output(path: PathLike, model: Any, kind: FileKind) -> None:
    if kind == "a table":
        return check_table_output(path, [model])
    check_output(path, [model], kind)
    named = kind_by_name(Path(path))
    if named not in (None, kind) and Path(path).suffix.lower() != ".txt":  # which may hold any text
        raise ValueError(
            f"Cannot write {path}: that is a name for {named}. For {kind}, give one like "
            f"model{SUFFIXES[kind][0]}."
        )
