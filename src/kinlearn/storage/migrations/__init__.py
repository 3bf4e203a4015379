"""Bringing an older model file up to today's format, one version at a time.

A migration edits one `Saved` object in place, after the objects inside it have had theirs. It uses
none of the classes that a file holds, so that it keeps working however those change.
"""

from kinlearn.storage.migrations import format1, format2
from kinlearn.storage.migrations.saved import Migration, Saved, objects

# MIGRATIONS[version][class name] turns an object of that version into one of the next.
MIGRATIONS: dict[int, dict[str, Migration]] = {1: format1.MIGRATIONS, 2: format2.MIGRATIONS}
FORMAT_VERSION = max(MIGRATIONS) + 1


def migrate(model: Saved, version: int) -> None:
    """Upgrade `model`, and every object inside it, from format `version`."""
    for step in range(version, FORMAT_VERSION):
        for saved in list(objects(model)):
            if migration := MIGRATIONS[step].get(saved.name):
                migration(saved)
