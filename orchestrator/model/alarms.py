"""What an `<Alert>` can be on."""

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
