"""`kinlearn export`: a model as SQL, ONNX, Python or a table, to run without kinlearn."""

import warnings
from pathlib import Path
from typing import Any

import kinlearn
from kinlearn._base.file_kinds import EXPORT_MARK, SUFFIXES, FileKind, kind_by_name
from kinlearn._base.files import PathLike, check_output, replacing
from kinlearn._base.validation import check_choice
from kinlearn.exports import sql
from kinlearn.exports.onnx import onnx_model
from kinlearn.exports.python import python_module
from kinlearn.model.coefficient_table import coefficient_table
from kinlearn.model.scorecard_writer import scorecard
from kinlearn.tables.table import listing
from kinlearn.tables.write import check_table_output, write_table
from kinlearn.workflows.predicting import open_fitted

_KINDS: dict[str, FileKind] = {"sql": "SQL", "onnx": "ONNX", "python": "Python", "table": "a table"}
_HOLDS_ROWS = "A kernel model is made of training rows, so this export holds some: guard it well."


def export(
    model: Any,
    to: str,
    *,
    dialect: str | None = None,
    table: str | None = None,
    output: PathLike | None = None,
) -> Any:
    """The model as "sql" or "python" text, "onnx" bytes, or a "table" of coefficients as a data frame.

    It is also written to `output`, if that is given. SQL selects from `table`, by default "data", in
    the `dialect` "duckdb" (the default), "sqlite" or "postgres"; any other of sqlglot's is untested.
    An export takes typed columns, and gives no intervals.
    """
    check_choice("--to", to, list(_KINDS))
    if to != "sql" and (dialect is not None or table is not None):
        raise ValueError("--dialect and --table are for --to sql.")
    if output is not None:
        _check_export_output(output, model, _KINDS[to])
    fitted = open_fitted(model, "exported")
    notes = [f"{EXPORT_MARK} {kinlearn.__version__}."]
    for part in fitted.predictor.parts:
        if refusal := part.refusal(to):
            raise ValueError(refusal)
    if any(part.holds_rows for part in fitted.predictor.parts):
        warnings.warn(_HOLDS_ROWS, stacklevel=2)
        notes.append(_HOLDS_ROWS)
    if to == "table":
        frame = coefficient_table(fitted, is_export=True)
        if output is not None:
            write_table(frame, output)
        return frame
    card, content = scorecard(fitted), b""
    timed = [name for name, each in fitted.schema.columns.items() if each.in_seconds]
    if timed := [name for name in timed if name in fitted.columns]:
        notes.append(
            f"Give {listing(timed, len(timed))} in seconds, from midnight for a clock time."
        )
        if to != "python":  # which also takes typed times
            warnings.warn(notes[-1], stacklevel=2)
    if to == "sql":
        name, source = (
            (dialect or "duckdb").lower().replace("postgresql", "postgres"),
            table or "data",
        )
        if name in sql.DIALECTS:
            text = sql.sql_query(card, name, source, notes)
        else:
            caution = "The query was translated by sqlglot, and is untested in this dialect."
            text = sql.translated(card, name, source, [*notes, caution])
            warnings.warn(caution, stacklevel=2)
    elif to == "python":
        text = python_module(card, notes)
    else:
        text, content = "", onnx_model(card, notes)
    if output is not None:
        with replacing(output, _KINDS[to]) as file:
            file.write(content or text.encode())
    return content or text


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
