"""The names that files get while and after they are removed."""

import hashlib
import re
from collections.abc import Iterator

HIDDEN = ".removing_"
_SUFFIX = re.compile(r"(?i)(\.[^./]+)?(\.gz|\.zip)?\Z")
_MOST_NAMES = 1000


def names_for(name: str, run_id: int) -> Iterator[str]:
    """Yields names to try in turn: a.csv.gz, a.812.csv.gz, a.812-2.csv.gz and so on."""
    yield name
    for count in range(1, _MOST_NAMES):
        yield _SUFFIX.sub(rf".{run_id}{f'-{count}' if count > 1 else ''}\g<0>", name, count=1)


def no_free_name(name: str) -> FileExistsError:
    return FileExistsError(f"{name} cannot be moved: {_MOST_NAMES:,} names for it are taken")


def fingerprint(*facts: str) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
