"""One file to read, which may be inside an archive."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import IO

from orchestrator.data.layouts import FileFormat

LINE_LIMIT = 16 << 20


@dataclass(frozen=True)
class Member:
    label: str
    format: FileFormat
    open: Callable[[], IO[bytes]]
