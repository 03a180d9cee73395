"""The tasks of data actions. Each imports its libraries only when a worker performs it."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from orchestrator.data.addresses import DatabaseAddress, Folder, Statement
from orchestrator.data.failures import outcome_of
from orchestrator.data.layouts import Layout
from orchestrator.model.outcomes import Outcome
from orchestrator.model.runs import State, Thread
from orchestrator.model.tasks import Link

THREAD_NUMBER = "{threadNumber}"


@dataclass(frozen=True)
class CleanUp:
    database: DatabaseAddress
    statements: tuple[Statement, ...]
    mark: str

    def perform(self, link: Link) -> Outcome:
        from orchestrator.data.sql import clean_up

        return outcome_of(lambda: clean_up(self))


@dataclass(frozen=True)
class RunSql:
    cleanup: CleanUp
    groups: Mapping[str, tuple[Statement, ...]]
    done: Mapping[str, Thread]
    parallel: int
    in_transaction: bool
    is_idempotent: bool

    def perform(self, link: Link) -> Outcome:
        from orchestrator.data.sql import run_sql

        return outcome_of(lambda: run_sql(self, link))


@dataclass(frozen=True)
class RemoveDrafts:
    folder: Folder | None
    mark: str
    sessions: CleanUp | None = None
    """For a database whose queries outlive a killed worker."""

    def perform(self, link: Link) -> Outcome:
        from orchestrator.data.storage.connecting import remove_drafts

        removed = outcome_of(lambda: remove_drafts(self.folder, self.mark))
        return self.sessions.perform(link) if self.sessions and removed.state is State.SUCCEEDED else removed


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

    def perform(self, link: Link) -> Outcome:
        from orchestrator.data.extracting import write_extract

        return outcome_of(lambda: write_extract(self, link))


@dataclass(frozen=True)
class ImportTarget:
    database: DatabaseAddress
    table: str
    ledger: str
    sheet: str | None
    folder: str
    """Of its files, as the configuration writes it, which stays the same when a deployment moves."""


@dataclass(frozen=True)
class RemoveLoaded:
    folder: Folder | None
    """Where they are moved to. Without one they are deleted."""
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

    def perform(self, link: Link) -> Outcome:
        from orchestrator.data.importing import load_files

        return outcome_of(lambda: load_files(self, link))


@dataclass(frozen=True)
class ListFiles:
    folder: Folder
    pattern: str

    def perform(self, link: Link) -> Outcome:
        from orchestrator.data.watching import list_files

        return outcome_of(lambda: list_files(self.folder, self.pattern))


@dataclass(frozen=True)
class DigestFiles:
    folder: Folder
    names: tuple[str, ...]

    def perform(self, link: Link) -> Outcome:
        from orchestrator.data.watching import digest_files

        return outcome_of(lambda: digest_files(self.folder, self.names))
