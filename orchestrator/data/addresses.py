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
    """The folder that the path of a SQLite file is relative to."""
    zone: str
    """The orchestration's time zone, which applies to times without an offset."""
    password: str | None = field(default=None, repr=False)


class Driver(NamedTuple):
    module: str
    extra: str


OWN_URL_OPTIONS = "autocommit", "isolation_level", "charset", "client_encoding", "use_unicode"
"""These options are ignored in a URL, because they could turn off rollbacks or change text."""
DRIVERS = {"postgresql": Driver("psycopg", "postgres"), "mysql": Driver("pymysql", "mysql")}


def kind_of_database(url: str) -> str:
    """The kind of database that a URL names, such as "postgresql". MariaDB counts as MySQL."""
    return re.split("[+:]", url)[0].lower().replace("mariadb", "mysql")


@dataclass(frozen=True)
class Statement:
    text: str
    values: Mapping[str, Any] = field(repr=False)
    verb: str
    """The statement's first word, in capitals."""
    has_several: bool = False
    """Whether the text holds several statements, as it may in a stored configuration."""


@dataclass(frozen=True)
class StorageAddress:
    name: str
    scheme: str
    """The storage's URL scheme. It is empty for a folder of the host."""
    root: str
    options: Mapping[str, Any] = field(default_factory=dict)
    secret: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Folder:
    storage: StorageAddress
    path: str
    shown: str
    """The prefix that is shown before a file's name to give its location."""


@dataclass(frozen=True)
class FileEntry:
    name: str
    """The file's path, relative to the folder."""
    size: int
    changed: float
    version: str = ""

    @property
    def stamp(self) -> str:
        return f"{self.size} {self.changed!r} {self.version}"


def is_readable(name: str) -> bool:
    """Whether the name is UTF-8 without control characters."""
    return not re.search("[\x00-\x1f\x7f-\x9f\ud800-\udfff]", name)


def matches(name: str, pattern: str) -> bool:
    """Matches a name to a pattern. Only `*` and `?` are special, and neither matches a slash or a leading dot."""
    parts, wanted = name.split("/"), pattern.replace("[", "[[]").split("/")
    return len(parts) == len(wanted) and all(
        fnmatchcase(part, each) and part[:1] not in ("", ".") for part, each in zip(parts, wanted, strict=True)
    )


def mentions(text: str, name: str) -> bool:
    """Whether the text contains the name with no letter or digit beside it."""
    return bool(re.search(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", text))
