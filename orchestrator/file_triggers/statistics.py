"""Keeps PostgreSQL's statistics of the arrived files in step with a large delivery.

Autovacuum takes a minute or so to notice one. Until then, the planner expects an orchestration to have few records, and
reads all of them for each portion of files.
"""

from typing import Any

from sqlalchemy import ClauseElement, Executable
from sqlalchemy.ext.compiler import compiles

from orchestrator.file_triggers.tables import arrived_files
from orchestrator.store.transaction import Transaction


def refresh_statistics(tx: Transaction) -> None:
    tx.change(_Analyze())


class _Analyze(Executable, ClauseElement):
    inherit_cache = True


@compiles(_Analyze)
def _as_nothing(*_: Any, **__: Any) -> str:
    """SQLite picks the right index without statistics."""
    return "SELECT 1"


@compiles(_Analyze, "postgresql")
def _as_analyze(*_: Any, **__: Any) -> str:
    """It does not wait for a vacuum, since every other write waits for this one."""
    return f"ANALYZE (SKIP_LOCKED) {arrived_files.name} (identifier, name_digest, folder_digest, location_digest)"
