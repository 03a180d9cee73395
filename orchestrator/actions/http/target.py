"""Fills in the URL and the headers of a request."""

import re
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import quote

from orchestrator.actions import context_values
from orchestrator.actions.conversions import As
from orchestrator.actions.http.addresses import origin_of
from orchestrator.actions.parameters import Binding, Place, Unmappable
from orchestrator.actions.scope import Scope
from orchestrator.model.problems import Position, quoted
from orchestrator.model.runs import Job

_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_MANAGED_HEADERS = ("content-length", "transfer-encoding", "connection")
_CREDENTIAL_HEADERS = ("authorization", "x-api-key", "cookie")
_URL_LIMIT = 64 * 1024


class Target:
    def __init__(self, url: str, at: Position, bindings: Sequence[Binding], scope: Scope) -> None:
        self._query = [binding for binding in bindings if binding.place is Place.QUERY]
        self._headers = [binding for binding in bindings if binding.place is Place.HEADER]
        self._pieces = _pieces(url, at, {each.name: each for each in bindings if each.place is Place.PATH}, scope)
        self.origin = origin_of(url)
        self.template = url
        self.placeholders = {name.strip() for name in _PLACEHOLDER.findall(url)}
        self._joiner = "&" if "?" in url else "?"
        for header in self._headers:
            if not HEADER_NAME.fullmatch(header.name) or header.name.lower() in _MANAGED_HEADERS:
                scope.problems.error(header.at, f"{quoted(header.name)} cannot be sent as a header; rename it")
            elif header.source is None:
                if header.name.lower() in _CREDENTIAL_HEADERS:
                    stored = f"the value of {header.name} is stored with the configuration"
                    scope.problems.warn(header.at, f"{stored}; use <auth> or <type>secret</type>")
                _check_constant(header, _header_value, scope)

    def url(self, job: Job) -> str:
        url = "".join([piece if isinstance(piece, str) else piece(job) for piece in self._pieces])
        if self._query and (query := form_encoded(self._query, job)):
            url += self._joiner + query
        if len(url) > _URL_LIMIT:
            raise Unmappable(f"the URL would be {len(url):,} characters long; the limit is {_URL_LIMIT:,}")
        return url

    def headers(self, job: Job, usual: dict[str, str]) -> dict[str, str]:
        if not self._headers:
            return usual
        given = {header.name: _header_value(header, header.read(job)) for header in self._headers}
        replaced = {name.lower() for name in given}
        return {name: value for name, value in usual.items() if name.lower() not in replaced} | given


def form_encoded(bindings: Sequence[Binding], job: Job) -> str:
    """Encodes the bindings as a form. A repeated field repeats its name, and a nil field is left out."""
    pairs = []
    for binding in bindings:
        value = binding.read(job)
        for item in value if isinstance(value, list) and binding.wanted is not As.JSON else [value]:
            if item is not None:
                pairs.append(f"{quote(binding.name, safe='')}={quote(binding.one_text(item), safe='')}")
    return "&".join(pairs)


def _pieces(url: str, at: Position, by_name: dict[str, Binding], scope: Scope) -> list[str | Callable[[Job], str]]:
    head, origin_end, rest = re.split(r"(?<![:/])(/|\?|$)", url, maxsplit=1)
    parts = _PLACEHOLDER.split(origin_end + rest)
    pieces: list[str | Callable[[Job], str]] = [origin_of(head)]
    for number, part in enumerate(parts):
        name = part.strip()
        if number % 2 == 0:
            if stray := re.search(r"[{}#\r\n]", part):
                scope.problems.error(at, f"the URL holds a stray {quoted(stray[0])}; remove it, or percent-encode it")
            pieces.append(quote(re.sub(r"%(?![0-9A-Fa-f]{2})", "%25", part), safe="/?:@!$&'()*+,;=%"))
        elif name in by_name or name in context_values.NAMES:
            try:
                binding = by_name.get(name) or _from_context(name, at, scope)
                pieces.append(_filler(binding, scope, in_query="?" in "".join(parts[:number:2])))
            except ValueError as error:
                scope.problems.error(at, str(error))
        else:
            fix = scope.problems.hint(name, by_name) or f"; add a parameter named {name} with <in>path</in>"
            scope.problems.error(at, f"{{{name}}} in the URL is neither a path parameter nor a context value{fix}")
    for name in by_name.keys() - {part.strip() for part in parts[1::2]}:
        scope.problems.error(by_name[name].at, f'parameter "{name}" goes in the path, but the URL has no {{{name}}}')
    return pieces


def _from_context(name: str, at: Position, scope: Scope) -> Binding:
    return Binding(name, at, Place.PATH, (name,), As.STRING, context_values.context_reader(name, scope))


def _filler(binding: Binding, scope: Scope, *, in_query: bool) -> Callable[[Job], str]:
    encode = Binding.one_text if in_query else _segment
    if binding.source is None:
        _check_constant(binding, encode, scope)
    return lambda job: quote(encode(binding, binding.read(job)), safe="")


def _check_constant(binding: Binding, encode: Callable[[Binding, Any], str], scope: Scope) -> None:
    try:
        encode(binding, binding.constant)
    except Unmappable as refusal:
        scope.problems.error(binding.at, str(refusal))


def _segment(binding: Binding, value: Any) -> str:
    text = binding.one_text(value)
    if text in ("", ".", ".."):
        raise binding.refusal(f'"{text}" cannot be carried in a path: the server would read it as another address')
    return text


def _header_value(binding: Binding, value: Any) -> str:
    text = binding.one_text(value)
    if not (text.isascii() and text.isprintable()):
        raise binding.refusal("the value cannot be carried in a header, which takes one line of ASCII")
    return text
