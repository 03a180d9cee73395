"""`<retry>`."""

from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum

from orchestrator.config.elements import Element, attribute
from orchestrator.config.values import DURATION, one_of, whole_number


class RetryOn(StrEnum):
    FAILED = "failed"
    SUBMISSION = "submission"
    JOB = "job"


@dataclass(frozen=True, kw_only=True)
class Retry(Element):
    """Gives a failed run further attempts. It never repeats an `unknown` one, or one whose values do not map."""

    attempts: int = attribute(whole_number(1, 1000), "How many in all, the first included.", 3)
    backoff: timedelta = attribute(
        DURATION, "The first wait. Each further one is twice as long.", timedelta(seconds=10)
    )
    max_backoff: timedelta = attribute(DURATION, "The longest wait, unless `backoff` is longer.", timedelta(hours=1))
    on: RetryOn = attribute(
        one_of(RetryOn), "Any failure, or only a refused `submission` or a tracked `job`.", RetryOn.FAILED
    )
