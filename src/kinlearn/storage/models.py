"""Model files: a NumPy archive of plain arrays, and one JSON entry that says how they fit together."""

import json
import os
import zipfile
import zlib
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np
import scipy

import kinlearn
from kinlearn._base.deferred import computed
from kinlearn._base.file_kinds import kind_by_name
from kinlearn._base.files import PathLike, check_output, replacing
from kinlearn._base.memory import require_memory
from kinlearn._base.validation import is_sparse
from kinlearn.model.table_model import TableModel
from kinlearn.selection.held import learner_in
from kinlearn.storage.formats import (
    DEFERRED_FIELDS,
    OPTIONAL_FIELDS,
    class_named,
    fields_named,
    fields_of,
)
from kinlearn.storage.migrations import FORMAT_VERSION, migrate
from kinlearn.storage.migrations.saved import Saved
from kinlearn.tables.write import TABLE_SUFFIXES

_ENTRY = "kinlearn"
_MEMORY_PER_JSON_BYTE = 20
_DAMAGE = (
    zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, LookupError, TypeError,
    AttributeError, RuntimeError, MemoryError, OverflowError, SyntaxError, TokenError,
)  # fmt: skip


def check_model_output(path: PathLike | None, inputs: Iterable[object]) -> None:
    """Like `check_output`. A table's name is refused too, even if no file has it yet."""
    if path is None:
        return
    if os.fspath(path).lower().endswith(TABLE_SUFFIXES):
        check_output(path, inputs)
        raise ValueError(f"{path} is a table's name: give the model one like model.npz.")
    check_output(path, inputs, "a model")


def save(model: Any, path: PathLike, *, compress: bool = True) -> None:
    """Write an estimator, a `TableModel` or a result's model to `path`, whole or not at all.

    A linear model's file holds no training rows, so a linear SVM comes back without `support_`,
    `support_vectors_`, `support_tasks_` and `dual_coef_`: they are empty.
    """
    model = getattr(model, "model", model)
    if fields_of(type(model)) is None:
        raise ValueError(f"Only kinlearn's own models can be saved, not a {type(model).__name__}.")
    arrays: dict[int, tuple[str, Any]] = {}
    header = {
        "format": FORMAT_VERSION,
        "written_by": kinlearn.__version__,
        "model": _encode(_without_rows(model), arrays),
    }
    entries: dict[str, Any] = dict(arrays.values()) | {
        _ENTRY: np.frombuffer(json.dumps(header).encode(), np.uint8)
    }
    with replacing(path, "a model") as file:
        (np.savez_compressed if compress else np.savez)(file, **entries)


def _without_rows(model: Any) -> Any:
    """A copy that predicts the same, less the training rows that a fitted model keeps in memory."""
    if isinstance(model, TableModel):
        call: Any = model.held_estimator
        if (
            getattr(call, "func", None) is _build
            and call.args[1]
            and "estimator" not in vars(model)
        ):
            return replace(model, held_estimator=call.args[0])  # it lost its rows when it was saved
        # A learner is saved under its estimator's name, so that scikit-learn need not be loaded.
        own = vars(model).get("estimator") or learner_in(model.held_estimator) or model.estimator
        estimator, variance = _without_rows(own), model.predictor.variance
        # An estimator's own variance is the predictor's, and so their arrays are written once.
        variance = variance and ((estimator and estimator._variance()) or variance.without_rows())
        predictor = replace(model.predictor, variance=variance)
        return replace(model, predictor=predictor, held_estimator=estimator)
    if hasattr(model, "_without_rows") and hasattr(model, "planes_"):
        return model._without_rows()
    return model


class _Archive:
    """A model file's arrays. Each can be read only once, so loading needs no more than `memory()`."""

    def __init__(self, file: BinaryIO) -> None:
        self._zip = zipfile.ZipFile(file)
        self._members = {member.filename: member for member in self._zip.infolist()}
        self.taken: dict[str, np.ndarray] = {}

    def memory(self) -> int:
        """The bytes that loading needs."""
        sizes = sum(member.file_size for member in self._members.values())
        return sizes + _MEMORY_PER_JSON_BYTE * self._members[f"{_ENTRY}.npy"].file_size

    def take(self, name: str) -> np.ndarray:
        with self._zip.open(self._members.pop(f"{name}.npy")) as member:
            array = np.lib.format.read_array(member, allow_pickle=False)
            if member.read(1):  # only at its end is a member's checksum compared
                raise ValueError(f"{name} is longer than its shape.")
        return self.taken.setdefault(name, array)


def load(path: PathLike) -> Any:
    """Read a model that `save` or `kinlearn fit` wrote. No code is run, and nothing is unpickled."""
    damaged = f"{path} is not a kinlearn model file, or is damaged."
    with open(path, "rb") as file:
        try:
            size = (archive := _Archive(file)).memory()
        except _DAMAGE as error:
            if kind_by_name(Path(path)) == "a table":
                damaged = f"{path} is not a kinlearn model file, but a table: give the model first."
            raise ValueError(damaged) from error
        require_memory(size / 8, f"Unpacking {path}", "it is damaged, or needs a larger machine")
        try:
            header = json.loads(archive.take(_ENTRY).tobytes())
            if header["format"] <= FORMAT_VERSION:
                if not isinstance(model := _decode(header["model"], archive), Saved):
                    raise ValueError("It holds no object.")
                migrate(model, header["format"])
                return _build(model, header["format"] == FORMAT_VERSION)
        except _DAMAGE as error:
            raise ValueError(damaged) from error
    raise ValueError(
        f"{path} has format version {header['format']}, and this kinlearn reads up to "
        f"{FORMAT_VERSION}: upgrade kinlearn."
    )


def _encode(value: Any, arrays: dict[int, tuple[str, Any]]) -> Any:
    """JSON for `value`, with its arrays moved to `arrays`. Every JSON object names its one type."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        items = [_encode(item, arrays) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, Saved):
        return {"class": value.name, "state": {k: _encode(v, arrays) for k, v in value.items()}}
    if isinstance(value, dict):
        return {"dict": [_encode(list(pair), arrays) for pair in value.items()]}
    if is_sparse(value):
        return {"csr": _encode([value.data, value.indices, value.indptr, value.shape], arrays)}
    if hasattr(value, "__array__"):
        if (value := np.asarray(value)).dtype == object:
            return {"objects": _encode(value.tolist(), arrays)}
        kind = (
            "same" if id(value) in arrays else "array"
        )  # one that two objects hold is written once
        return {kind: arrays.setdefault(id(value), (f"array{len(arrays)}", value))[0]}
    estimator = vars(type(value)).get("_estimator_name")  # which only a learner's own class has
    if (fields := fields_named(estimator) if estimator else fields_of(type(value))) is None:
        raise ValueError(
            f"The model holds {value!r}, and a model file stores data only, never code."
        )
    state = vars(value)
    if not fields <= state.keys():
        raise ValueError(f"This {type(value).__name__} has not been fitted, so it cannot be saved.")
    names = sorted((fields | OPTIONAL_FIELDS) & state.keys())
    saved = {name: _encode(computed(state[name]), arrays) for name in names}
    return {"class": estimator or type(value).__name__, "state": saved}


def _decode(value: Any, archive: _Archive) -> Any:
    """Plain values and arrays, with each object still a `Saved`."""
    match value:
        case list():
            return [_decode(item, archive) for item in value]
        case {"tuple": items}:
            return tuple(_decode(items, archive))
        case {"dict": pairs}:
            return dict(_decode(pairs, archive))
        case {"array": name}:
            return archive.take(name)
        case {"same": name}:
            return archive.taken[name]
        case {"objects": items}:
            return np.array(_decode(items, archive), dtype=object)
        case {"csr": parts}:
            *arrays, shape = _decode(parts, archive)
            matrix = scipy.sparse.csr_array(tuple(arrays), shape=shape)
            matrix.check_format(full_check=True)
            return matrix
        case dict():
            state = {name: _decode(item, archive) for name, item in value["state"].items()}
            return Saved(value["class"], **state)
    return value


def _build(value: Any, is_current: bool) -> Any:
    """`is_current` says that the file is of today's format, and so can be written as it was read."""
    build = partial(_build, is_current=is_current)
    if isinstance(value, list | tuple):
        return type(value)(map(build, value))
    if not isinstance(value, dict):
        return value
    if not isinstance(value, Saved):
        return {name: build(item) for name, item in value.items()}
    if value.keys() - OPTIONAL_FIELDS != fields_named(value.name):
        raise ValueError(f"Wrong fields for {value.name}.")
    model: Any = object.__new__(class_named(value.name))
    for name, item in value.items():
        is_deferred = name in DEFERRED_FIELDS and item is not None
        vars(model)[name] = partial(_build, item, is_current) if is_deferred else build(item)
    return model
