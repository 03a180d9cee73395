"""Parameters: where each value comes from, and where it goes. All actions share this mapping."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from orchestrator.actions import context_values
from orchestrator.actions.conversions import As, convert
from orchestrator.actions.paths import Absent, Path, clashes, find, parse_path, show_path
from orchestrator.actions.scope import Scope
from orchestrator.config.elements import Element, attribute, child, children
from orchestrator.config.nodes import Node
from orchestrator.config.values import OFFSET, TEXT, WORDS, Kind, one_of
from orchestrator.model.problems import Position, Problems, Refusal, hint, nearest, quoted
from orchestrator.model.runs import Job
from orchestrator.schedule.offsets import Offset


class Unmappable(Refusal):
    """A value is missing, or cannot be carried where it has to go."""


class Type(StrEnum):
    STATIC = "static"
    DYNAMIC = "dynamic"
    CONTEXT = "context"


class Place(StrEnum):
    BODY = "body"
    PATH = "path"
    QUERY = "query"
    HEADER = "header"
    SOAP_HEADER = "soap_header"


def _layout(text: str) -> str:
    if "%" not in text or re.search(r"%(?![-_]?[aAbBCdDefFGHIjmMpRSTuUVwWyYzZ%])", text.replace("%%", "")):
        raise ValueError("is not a strftime format such as %Y%m%d or %d/%m/%Y %H:%M")
    return text


@dataclass(frozen=True, kw_only=True)
class Parameter(Element):
    """One value of the outgoing message. See [Mapping values](mapping.md)."""

    name: str = child(WORDS, "Where it goes: a name, or a path such as `options/tags[2]` or `options/@priority`.")
    value: str = child(TEXT, "The value itself, or the name of a Request's field or of a context value.")
    type: Type = child(one_of(Type), "What `value` is.", Type.STATIC)
    default: str | None = child(TEXT, "Stands in for a field that the Request lacks.", None)
    place: Place | None = child(one_of(Place), "By default the body; for GET and HEAD, the query.", None, "in")
    wanted: As = child(one_of(As), "Its type in JSON or in a flow.", As.STRING, "as")
    offset: Offset | None = child(OFFSET, "Shifts a date or time from the context, as in `-P1D`.", None)
    format: str | None = child(Kind("strftime format", _layout), "How it is written. By default ISO 8601.", None)

    @classmethod
    def prepare(cls, node: Node, problems: Problems) -> Node:
        if not any(value.is_nil for value in node.named("value")):
            return node
        others = [each for each in node.children if each.name not in ("value", "as")]
        return replace(node, children=[*others, Node("value", node.at, "null"), Node("as", node.at, "json")])


@dataclass(frozen=True, kw_only=True)
class Parameters(Element):
    """A group of parameters. With `into`, each becomes one entry in a list of names and values."""

    into: str = attribute(TEXT, 'The path of that list. Under a preset, `into=""` opts out of its list.', "")
    name_field: str = attribute(WORDS, "What an entry calls its name.", "name")
    value_field: str = attribute(WORDS, "What an entry calls its value.", "value")
    items: tuple[Parameter, ...] = children(Parameter, "", "parameter")


@dataclass(frozen=True, slots=True)
class Binding:
    """A compiled parameter."""

    name: str
    at: Position
    place: Place
    path: Path
    wanted: As
    source: Callable[[Job], Any] | None = None
    constant: Any = None
    field: Path | None = None
    has_default: bool = False

    def read(self, job: Job) -> Any:
        if self.source is None:
            return self.constant
        try:
            value = self.source(job)
            return value if self.wanted is As.STRING and type(value) is str else convert(value, self.wanted)
        except ValueError as error:
            raise self.refusal(str(error)) from None

    def refusal(self, text: str) -> Unmappable:
        return Unmappable(f'parameter "{self.name}": {text}')


def compile_parameters(
    groups: Sequence[Parameters], scope: Scope, places: Collection[Place], usual: Place = Place.BODY
) -> tuple[Binding, ...]:
    entries: dict[str, int] = {}
    bindings: list[Binding] = []
    for group in groups:
        for parameter in group.items:
            place = parameter.place or usual
            try:
                if place not in places:
                    raise ValueError(f"cannot go in the {place} here; the choices are: {', '.join(places)}")
                bindings += _bindings(parameter, group, place, entries, scope)
            except ValueError as error:
                scope.problems.error(parameter.at, f'parameter "{parameter.name}" {error}')
    for place in places:
        here = [binding for binding in bindings if binding.place is place and place is not Place.QUERY]
        for number, text in clashes([binding.path for binding in here]):
            scope.problems.error(here[number].at, f'parameter "{here[number].name}" {text}')
            bindings.remove(here[number])
    return tuple(bindings)


def _bindings(
    parameter: Parameter, group: Parameters, place: Place, entries: dict[str, int], scope: Scope
) -> Iterator[Binding]:
    if place not in (Place.BODY, Place.SOAP_HEADER):
        path: Path = (parameter.name,)
    elif group.into and place is Place.BODY:
        entries[group.into] = entries.get(group.into, 0) + 1
        entry = (*parse_path(group.into), entries[group.into])
        label = (*entry, *parse_path(group.name_field))
        yield Binding(parameter.name, parameter.at, place, label, As.STRING, constant=parameter.name)
        path = (*entry, *parse_path(group.value_field))
    else:
        path = parse_path(parameter.name)
    binding = Binding(parameter.name, parameter.at, place, path, parameter.wanted)
    try:
        yield _with_source(binding, parameter, scope)
    except ValueError as error:
        scope.problems.error(parameter.position("value"), f'parameter "{parameter.name}": {error}')
        # It stays, so that the checks that follow do not report it as missing.
        yield replace(binding, source=lambda _: None)


def _with_source(binding: Binding, parameter: Parameter, scope: Scope) -> Binding:
    is_time = parameter.type is Type.CONTEXT and parameter.value in context_values.TIMES
    if parameter.type is Type.CONTEXT and parameter.value not in context_values.NAMES:
        raise ValueError(f"{quoted(parameter.value)} is no context value{hint(parameter.value, context_values.NAMES)}")
    if (parameter.offset or parameter.format) and not is_time:
        raise ValueError(
            f"<offset> and <format> need <type>context</type> and one of {', '.join(context_values.TIMES)}"
        )
    if parameter.default is not None and parameter.type is not Type.DYNAMIC:
        raise ValueError("<default> stands in for a Request's field; add <type>dynamic</type>, or remove it")
    match parameter.type:
        case Type.STATIC:
            return replace(binding, constant=convert(parameter.value, parameter.wanted))
        case Type.CONTEXT:
            source = context_values.context_reader(parameter.value, scope.zone, parameter.offset, parameter.format)
            return replace(binding, source=source)
        case Type.DYNAMIC:
            return _from_field(binding, parameter)


def _from_field(binding: Binding, parameter: Parameter) -> Binding:
    try:
        path = parse_path(parameter.value)
    except ValueError as error:
        raise ValueError(f"the field {quoted(parameter.value)} {error}") from None
    default = parameter.default
    if default is not None:
        convert(default, parameter.wanted)

    def read(job: Job) -> Any:
        value = find(job.fields, path)
        if value is not Absent:
            return value
        if path == ("Identifier",):
            return job.identifier
        if default is not None:
            return default
        close = nearest(show_path(path), job.fields)
        raise ValueError(f'the Request has no field "{show_path(path)}"{f"; it has {quoted(close)}" if close else ""}')

    has_default = default is not None or path == ("Identifier",)
    return replace(binding, source=read, field=path, has_default=has_default)
