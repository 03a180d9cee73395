"""One request to the console, with what its page or its action needs."""

from collections.abc import Callable
from datetime import UTC, date, datetime, tzinfo
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import parse_qsl, urlencode

from starlette.datastructures import ImmutableMultiDict
from starlette.requests import Request

from orchestrator.accounts.roles import LONGEST_COMMENT, AccountRole, Identity
from orchestrator.compiler.revision import Revision
from orchestrator.config.values import DATE, DURATION, time_zone
from orchestrator.model.problems import Refusal, quoted
from orchestrator.monitoring.status import home_zone
from orchestrator.operations import staleness
from orchestrator.schedule.local_time import UnclearTime, read_instant
from orchestrator.store.audit import Actor
from orchestrator.web.services import Services

T = TypeVar("T")
# What every form carries, and the names of buttons.
_NOT_TYPED = ("form_token", "key", "last_entry", "back", "zone", "fixed", "action", "answer", "as_request", "repair")


class Visit:
    def __init__(self, request: Request, services: Services) -> None:
        self.request, self.services = request, services
        self.store, self.catalog = services.store, services.catalog
        self.identity: Identity | None = request.state.identity
        written = request.state.body if request.method == "POST" else request.scope["query_string"]
        self.values = ImmutableMultiDict[str, str](parse_qsl(written.decode(errors="replace").replace("%00", "")))

    @cached_property
    def revision(self) -> Revision:
        with self.store.read() as tx:
            return self.catalog.live(tx)

    @cached_property
    def zone(self) -> tzinfo:
        """The zone of all times on the page. A page may set another, which its forms then send back."""
        return (self.read("zone", time_zone) or home_zone(self.store)) if self.identity else UTC

    @property
    def actor(self) -> Actor:
        assert self.identity
        return Actor(
            self.identity.name, "console", self.text("comment")[:LONGEST_COMMENT] or None, self.request.state.address
        )

    def may(self, role: str) -> bool:
        return bool(self.identity and self.identity.may(AccountRole(role)))

    def text(self, name: str) -> str:
        return str(self.request.path_params.get(name) or self.values.get(name, "")).strip()

    def read(self, name: str, parse: Callable[[str], T]) -> T | None:
        try:
            return parse(text) if (text := self.text(name)) else None
        except UnclearTime as error:
            raise Refusal(f"{quoted(self.text(name))} {error}") from None
        except ValueError:
            raise Refusal(f"{quoted(self.text(name))} is no value for {name}") from None

    def each(self, name: str, parse: Callable[[str], T]) -> list[T]:
        try:
            return [parse(text) for text in self.values.getlist(name)]
        except ValueError:
            raise Refusal(f"that is no value for {name}") from None

    def number(self, name: str) -> int:
        """The named value as a whole number, or 0 if it is missing."""
        return self.read(name, whole) or 0

    def instant(self, name: str) -> datetime | None:
        def parse(text: str) -> datetime:
            try:
                return read_instant(text, self.zone, is_strict=True)
            except UnclearTime:
                raise
            except ValueError:
                raise UnclearTime("is not a time such as 2027-01-31 23:00") from None

        return self.read(name, parse)

    def instant_or_age(self, name: str) -> datetime | None:
        """A duration such as P30D stands for that long ago."""
        age = self.read(name, DURATION.parse) if self.text(name).upper().startswith("P") else None
        return self.store.clock.now() - age if age else self.instant(name)

    def typed(self) -> list[tuple[str, str]]:
        """What a person has typed into the form that was sent."""
        fixed = {*self.text("fixed").split(), *_NOT_TYPED}
        given = self.values.multi_items() if "fixed" in self.values else ()
        return [(name.removeprefix("field:"), value) for name, value in given if name not in fixed]

    def day(self, name: str) -> date | None:
        return self.read(name, DATE.parse)

    def check_untouched(self, subject: str, *actions: str) -> None:
        """Refuses the form if someone has done one of these actions to the subject since the page was shown."""
        staleness.check_untouched(self.store, self.number("last_entry"), subject, *actions)

    def here(self, **changes: Any) -> str:
        """This page's address, with some of its query changed."""
        kept = [(name, value) for name, value in self.request.query_params.multi_items() if name not in changes]
        query = urlencode([*kept, *((name, value) for name, value in changes.items() if value not in (None, ""))])
        return f"{self.request.scope['raw_path'].decode()}{'?' if query else ''}{query}"


def whole(text: str) -> int:
    if not 0 <= (number := int(text)) < 2**53:
        raise ValueError
    return number
