"""What the daemon and a worker say to each other: pickled tuples, each behind its length."""

import pickle
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

LENGTH = struct.Struct(">I")

END_OF_LOG = b"\0end of log\0"

REQUEST = "request"
SUCCEEDED = "succeeded"
FAILED = "failed"


@dataclass(frozen=True)
class Order:
    path: str
    sources: Mapping[str, str]
    function: str
    identifier: str
    run_id: int
    due_at: datetime
    parameters: dict[str, Any]
    fields: dict[str, Any]


def framed(value: object) -> bytes:
    content = pickle.dumps(value)
    return LENGTH.pack(len(content)) + content
