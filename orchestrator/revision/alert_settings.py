"""`<Alert>`."""

from dataclasses import dataclass
from datetime import timedelta

from orchestrator.config.elements import Element, attribute
from orchestrator.config.values import DURATION, NAME, NAMES, Kind, listed, one_of
from orchestrator.model.alarms import Alarm
from orchestrator.model.problems import hint

_ALARM = one_of(Alarm)


def _alarms(text: str) -> tuple[Alarm, ...]:
    for word in listed(text.lower()) or [""]:
        if word not in _ALARM.choices:
            raise ValueError(f'names "{word}", which is no event{hint(word, _ALARM.choices)}')
    return tuple(sorted(map(Alarm, listed(text.lower()))))


@dataclass(frozen=True, kw_only=True)
class Alert(Element):
    """Starts an orchestration when something goes wrong. See [Alerts](alerts.md)."""

    on: tuple[Alarm, ...] = attribute(Kind(f"some of {_ALARM.label}", _alarms), "")
    starts: str = attribute(NAME, "It gets the fields `Event`, `Subject`, `Reason`, `Count` and `Link`.")
    about: tuple[str, ...] = attribute(NAMES, "Only for these orchestrations, tags or endpoints.", (), "for")
    at_most_every: timedelta = attribute(DURATION, "Events within this time become one alert.", timedelta(minutes=5))

    @property
    def name(self) -> str:
        return " ".join([self.starts, *self.on, *self.about])
