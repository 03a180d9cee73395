"""What an `<Alert>` can be on."""

from dataclasses import dataclass
from enum import StrEnum

ALERT_FIELDS = ("Event", "Subject", "Reason", "Count", "Link")


class Alarm(StrEnum):
    FAILED = "failed"
    UNKNOWN = "unknown"
    OVERDUE = "overdue"
    SKIPPED = "skipped"
    REJECTED = "rejected"
    CONFIG_ERROR = "config_error"
    ENDPOINT_DOWN = "endpoint_down"
    NODE_DEAD = "node_dead"
    UNHEALTHY = "unhealthy"
    APPROVAL = "approval"


@dataclass(frozen=True)
class Incident:
    """Something that has gone wrong, or that needs a person."""

    event: str
    subject: str
    reason: str
    page: str = ""
    """The page of the console that shows it."""
