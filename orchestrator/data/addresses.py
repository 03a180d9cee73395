"""How a worker reaches a database or a folder."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, NamedTuple


@dataclass(frozen=True)
class DatabaseAddress:
    name: str
    url: str
    folder: str
    """Where the path of a SQLite file starts."""
    zone: str
    """The orchestration's, which is that of times without an offset."""
    password: str | None = field(default=None, repr=False)


class Driver(NamedTuple):
    module: str
    extra: str


OWN_URL_OPTIONS = "autocommit", "isolation_level", "charset", "client_encoding", "use_unicode"
"""These could turn off rollbacks or change text, so a URL's are not followed."""
DRIVERS = {"postgresql": Driver("psycopg", "postgres"), "mysql": Driver("pymysql", "mysql")}


def kind_of_database(url: str) -> str:
    """MariaDB counts as MySQL."""
    return re.split("[+:]", url)[0].lower().replace("mariadb", "mysql")


@dataclass(frozen=True)
class Statement:
    text: str
    values: Mapping[str, Any] = field(repr=False)
    verb: str
    """Its first word, in capitals."""
    has_several: bool = False
    """A stored configuration may hold several statements in one."""


@dataclass(frozen=True)
class StorageAddress:
    name: str
    scheme: str
    """Empty for a folder of the host."""
    root: str
    options: Mapping[str, Any] = field(default_factory=dict)
    secret: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Folder:
    storage: StorageAddress
    path: str
    shown: str
    """What stands before a file's name in a location."""


@dataclass(frozen=True)
class FileEntry:
    name: str
    """Its path below the folder."""
    size: int
    changed: float
    version: str = ""

    @property
    def stamp(self) -> str:
        return f"{self.size} {self.changed!r} {self.version}"


def is_readable(name: str) -> bool:
    """Whether it is UTF-8 without control characters."""
    return not re.search("[\x00-\x1f\x7f-\x9f\ud800-\udfff]", name)


def matches(name: str, pattern: str) -> bool:
    """Only `*` and `?` are special, and neither takes a slash or a leading dot."""
    parts, wanted = name.split("/"), pattern.replace("[", "[[]").split("/")
    return len(parts) == len(wanted) and all(
        fnmatchcase(part, each) and part[:1] not in ("", ".") for part, each in zip(parts, wanted, strict=True)
    )


def mentions(text: str, name: str) -> bool:
    """Whether the name stands there with no letter or digit beside it."""
    return bool(re.search(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", text))
