"""`<Alert>`."""

from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from hashlib import blake2b

from orchestrator.config.elements import Element, attribute, repeated_child
from orchestrator.config.values import DURATION, NAME, NAMES, ValueKind, listed, one_of
from orchestrator.model.alarms import Alarm
from orchestrator.model.problems import hint

_ALARM = one_of(Alarm)


def _alarms(text: str) -> tuple[Alarm, ...]:
    for word in listed(text.lower()) or [""]:
        if word not in _ALARM.choices:
            raise ValueError(f'names "{word}", which is no event{hint(word, _ALARM.choices)}')
    return tuple(sorted(set(map(Alarm, listed(text.lower())))))


@dataclass(frozen=True, kw_only=True)
class Alert(Element):
    """Starts an orchestration when something goes wrong. See [Alerts](alerts.md)."""

    on: tuple[Alarm, ...] = attribute(ValueKind(f"some of {_ALARM.label}", _alarms), "")
    starts: str = attribute(NAME, "It gets the fields `Event`, `Subject`, `Reason`, `Count` and `Link`.")
    about: tuple[str, ...] = attribute(NAMES, "Only for these orchestrations, tags or endpoints.", (), "for")
    at_most_every: timedelta = attribute(DURATION, "Events within this time become one alert.", timedelta(minutes=5))

    @cached_property
    def concern(self) -> str:
        """A digest, since PostgreSQL indexes no long text."""
        return blake2b(repr([*map(str, self.on), sorted(self.about)]).encode(), digest_size=8).hexdigest()

    @property
    def name(self) -> str:
        return f"{self.starts} {self.concern}"


ALERTS = repeated_child("Alert", Alert)
