"""Output files that appear whole or not at all."""

import os
import shutil
import stat
import sys
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

PathLike = str | os.PathLike[str]
DRAFT_PREFIX = ".kinlearn-"


def check_output(path: PathLike, inputs: Iterable[object] = ()) -> None:
    """Refuse, before any long work, a path that cannot be written or that is one of the inputs."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise ValueError(f"Cannot write {path}: it is a folder or a device, not a file.")
    if not target.parent.is_dir():
        raise ValueError(f"Cannot write {path}: the folder {Path(path).parent} does not exist.")
    if not os.access(target.parent, os.W_OK):
        raise ValueError(f"Cannot write {path}: its folder is read-only.")
    inputs = list(inputs)
    if target.exists():
        check_not_input(path, target.stat(), inputs)
    for source in inputs:
        is_folder = isinstance(source, str | os.PathLike) and os.path.isdir(source)
        is_inside = is_folder and Path(str(source)).resolve() in target.parents
        if is_inside and target.suffix.lower() == ".parquet":
            raise ValueError(f"Cannot write {path}: it would become part of the table {source}.")


def check_not_input(name: object, output: os.stat_result, inputs: Iterable[object]) -> None:
    """Files are compared by identity, so a link, a redirection or a folder hides none."""
    for source in inputs if stat.S_ISREG(output.st_mode) else ():
        if any(os.path.samestat(output, each) for each in _files_of(source)):
            raise ValueError(f"Cannot write {name}: it is also an input, which would be lost.")


def _files_of(source: object) -> Iterator[os.stat_result]:
    with suppress(OSError, ValueError):  # it is missing, or standard input is not a file
        if isinstance(source, str) and source == "-":
            yield os.fstat(sys.stdin.fileno())
        elif isinstance(source, str | os.PathLike):
            yield os.stat(source)
            yield from (path.stat() for path in Path(source).rglob("*.parquet*") if path.exists())


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """Write beside `path`, and take its place only once everything is on disk."""
    check_output(path)
    target = Path(path).resolve()
    draft = target.with_name(f"{DRAFT_PREFIX}{uuid.uuid4().hex[:12]}.part")
    try:
        with open(draft, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        os.replace(draft, target)
    except OSError as error:
        if isinstance(error, ConnectionError) or DRAFT_PREFIX not in str(error.filename or draft):
            raise  # it came from making the contents
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        draft.unlink(missing_ok=True)
