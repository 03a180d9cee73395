"""Job servers: their addresses and their limits."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property

from yarl import URL

from orchestrator.actions.action import Lane
from orchestrator.actions.http.settings import HttpSettings
from orchestrator.config.elements import Element, attribute, child
from orchestrator.config.values import DURATION, NAME, WORDS, Kind, whole_number
from orchestrator.model.problems import Position, Problems, hint, quoted


def _statuses(text: str) -> frozenset[int]:
    words = text.replace(",", " ").split()
    if not words or not all(word.isdecimal() and 300 <= int(word) <= 599 for word in words):
        raise ValueError("is not a list of HTTP statuses from 300 to 599")
    return frozenset(map(int, words))


@dataclass(frozen=True, kw_only=True)
class Endpoint(Element):
    """A job server. Actions that give a whole URL share one endpoint per scheme, host and port, with these defaults."""

    name: str = attribute(NAME, "What actions call it.")
    url: str = child(WORDS, "An action's `<url>` continues this one. Required.", "")
    concurrency: int = child(whole_number(1, 10_000), "How many submissions may be under way at once.", 16)
    timeout: timedelta = child(DURATION, "How long an answer may take.", timedelta(seconds=60))
    not_started: frozenset[int] | None = child(
        Kind("statuses", _statuses), "Statuses by which this server says that it did not start the job.", None
    )
    probe: str = child(WORDS, "The path, under `url`, to which OPTIONS is sent to see whether it answers again.", "")

    @cached_property
    def lane(self) -> Lane:
        return Lane(self.name, self.concurrency, self.timeout)

    @property
    def probe_url(self) -> str:
        return str(URL(self.under(self.probe)))

    def under(self, path: str) -> str:
        base, _, query = self.url.partition("?")
        if not path:
            return self.url
        url = base + path if path.startswith("?") else f"{base.rstrip('/')}/{path.lstrip('/')}"
        return f"{url}{'&' if '?' in url else '?'}{query}" if query else url


class Endpoints:
    """Those declared, and those that actions imply."""

    def __init__(self, declared: Sequence[Endpoint], problems: Problems) -> None:
        self._problems = problems
        self._declared: dict[str, Endpoint] = {}
        self.all: dict[str, Endpoint] = {}
        for endpoint in declared:
            if (first := self._declared.setdefault(endpoint.name, endpoint)) is not endpoint:
                problems.error(endpoint.at, f'endpoint "{endpoint.name}" is already declared at {first.at}; rename one')
            elif (endpoint.url or "url" not in endpoint.written) and self._origin(
                endpoint.url, endpoint.position("url")
            ):
                self.all[endpoint.name] = endpoint

    def locate_for(self, action: HttpSettings) -> tuple[Endpoint, str] | None:
        """The action's endpoint and its whole URL, in which any `{name}` still stands."""
        name, url, url_at = action.endpoint, action.url, action.position("url")
        if (name is None and "endpoint" in action.written) or (url is None and "url" in action.written):
            return None
        url = url or ""
        if name is None:
            if not (origin := self._origin(url, url_at)):
                return None
            return self.all.setdefault(origin, Endpoint(at=url_at, written={}, name=origin, url=origin)), url
        if name not in self._declared:
            fix = hint(name, self._declared) or f'; declare <Endpoint name="{name}">'
            self._problems.error(action.at, f'endpoint "{name}" is not declared{fix}')
        if not (endpoint := self.all.get(name)):
            return None
        whole = self.resolve(endpoint, url, url_at)
        return None if whole is None else (endpoint, whole)

    def resolve(self, endpoint: Endpoint, url: str, at: Position) -> str | None:
        if not url.lower().startswith(("http://", "https://")):
            return endpoint.under(url)
        origin = self._origin(url, at)
        if origin and origin != self._origin(endpoint.url, at):
            self._problems.error(at, f"this URL is not on {endpoint.url}; give only the part that follows it")
            return None
        return url if origin else None

    def _origin(self, url: str, at: Position) -> str | None:
        try:
            return _origin_of(url)
        except ValueError as error:
            self._problems.error(at, str(error))
            return None


def _origin_of(url: str) -> str:
    if not url:
        raise ValueError("a <url> is missing; add one such as <url>https://jobs.example.com/run</url>")
    authority = url.partition("://")[2].partition("/")[0].partition("?")[0]
    if "@" in authority:
        raise ValueError("the URL holds a user name or password, which would be stored and logged; remove it")
    if "{" in authority:
        raise ValueError("a {name} may stand in the path or the query of a URL, but not in its host; use a ${VARIABLE}")
    try:
        parsed = URL(url)
        if parsed.scheme in ("http", "https") and parsed.host and len(authority.split()) == 1:
            return str(parsed.origin())
    except ValueError:
        pass
    raise ValueError(f'{quoted(url)} is not a URL; start it with http:// or https:// and a host, or add endpoint="..."')
