"""Reading a column through a model, as `fit` and `predict` do."""

import polars as pl

from kinlearn.tables.schema import Schema, infer_kinds
from kinlearn.tables.source import open_source
from kinlearn.tables.table import Dialect


def read(data, schema=None, **options):
    """The schema and the typed frame: with kinds inferred, or those of an earlier `schema`."""
    table = open_source(data, [], Dialect(**options)).preview
    schema = schema or Schema.of(table).reading(infer_kinds(table, table.others([]), []))
    schema, typed = schema.read(table)
    return schema, typed.frame.fill_nan(None)


def values(cells, name="x", schema=None):
    return read(pl.DataFrame([pl.Series(name, cells)]), schema)[1].to_series().to_list()


def learned(cells, name="x"):
    return read(pl.DataFrame([pl.Series(name, cells)]))[0]
