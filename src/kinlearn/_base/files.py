"""Output files that appear whole or not at all."""

import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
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
    for source in inputs:
        is_file = isinstance(source, str | os.PathLike) and os.path.exists(source)
        if is_file and target.exists() and target.samefile(str(source)):
            raise ValueError(f"Cannot write {path}: it is also an input, which would be lost.")
        if (
            is_file
            and target.suffix.lower() == ".parquet"
            and Path(str(source)).resolve() in target.parents
        ):
            raise ValueError(f"Cannot write {path}: it would become part of the table {source}.")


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
