"""`<retry>`."""

from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum

from orchestrator.config.elements import Element, attribute
from orchestrator.config.values import DURATION, ValueKind, listed, one_of, whole_number


class RetryOn(StrEnum):
    FAILED = "failed"
    SUBMISSION = "submission"
    JOB = "job"
    TIMEOUT = "timeout"


def _failures(text: str) -> tuple[RetryOn, ...]:
    return tuple(map(one_of(RetryOn).parse, listed(text) or [text]))


@dataclass(frozen=True, kw_only=True)
class Retry(Element):
    """Gives a failed run further attempts. It never repeats an `unknown` one, or one whose values do not map."""

    attempts: int = attribute(whole_number(1, 1000), "How many in all, the first included.", 3)
    backoff: timedelta = attribute(
        DURATION, "The first wait. Each further one is twice as long.", timedelta(seconds=10)
    )
    max_backoff: timedelta = attribute(DURATION, "The longest wait, unless `backoff` is longer.", timedelta(hours=1))
    on: tuple[RetryOn, ...] = attribute(
        ValueKind(f"any of {one_of(RetryOn).label}", _failures),
        "Any failure, a refused `submission`, or a `job` that failed. A command or a flow that was stopped at its "
        "`timeout` counts as none of those unless it is idempotent. By default `failed`.",
        (),
    )
