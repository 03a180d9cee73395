"""What a data action asks a worker to do, as plain values. `tasks.DataTask` carries them out."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from orchestrator.data.addresses import DatabaseAddress, Folder, Statement
from orchestrator.data.layouts import Layout
from orchestrator.model.runs import Thread

THREAD_NUMBER = "{threadNumber}"


@dataclass(frozen=True)
class CleanUp:
    database: DatabaseAddress
    statements: tuple[Statement, ...]
    mark: str


@dataclass(frozen=True)
class RunSql:
    cleanup: CleanUp
    groups: Mapping[str, tuple[Statement, ...]]
    done: Mapping[str, Thread]
    parallel: int
    in_transaction: bool
    is_idempotent: bool


@dataclass(frozen=True)
class RemoveDrafts:
    folder: Folder | None
    mark: str
    sessions: CleanUp | None = None
    """The sessions to end, for a database whose queries outlive a killed worker."""


@dataclass(frozen=True)
class WriteExtract:
    database: DatabaseAddress
    query: Statement
    drafts: RemoveDrafts
    name: str
    layout: Layout
    threads: tuple[int, str] | None
    manifest: str | None
    may_overwrite: bool
    done: Mapping[str, Thread]


@dataclass(frozen=True)
class ImportTarget:
    database: DatabaseAddress
    table: str
    ledger: str
    sheet: str | None
    folder: str
    """The files' folder as the configuration writes it, which stays the same when a deployment moves."""


@dataclass(frozen=True)
class RemoveLoaded:
    folder: Folder | None
    """The folder that loaded files are moved to. If it is None, they are deleted."""
    prefix: str = ""


@dataclass(frozen=True)
class LoadFiles:
    into: ImportTarget
    folder: Folder
    name: str
    is_pattern: bool
    layout: Layout
    needs_manifest: bool
    awaits_manifest_until: datetime | None
    max_size: int | None
    loads_copies: bool
    removal: RemoveLoaded | None
    run_id: int
    is_repeated: bool
    done: Mapping[str, Thread]
    mark: str
