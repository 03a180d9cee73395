"""Parameters: where each value comes from, and where it goes. All actions share this mapping."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

from orchestrator.actions import context_values
from orchestrator.actions.conversions import As, convert
from orchestrator.actions.paths import Absent, Path, clashes, find, parse_path, show_path
from orchestrator.actions.scope import Scope
from orchestrator.config.elements import Element, attribute, child, children
from orchestrator.config.ignored import refuse_ignored, warn_of_ignored
from orchestrator.config.nodes import XmlNode
from orchestrator.config.values import OFFSET, TEXT, WORDS, ValueKind, one_of
from orchestrator.model.fields import as_text, to_json
from orchestrator.model.problems import Position, Problems, Refusal, hint, nearest, quoted
from orchestrator.model.runs import Job
from orchestrator.schedule.offsets import Offset
from orchestrator.secrets.vault import Reference


class Unmappable(Refusal):
    """A value is missing, or cannot be carried where it has to go."""


class Type(StrEnum):
    STATIC = "static"
    DYNAMIC = "dynamic"
    CONTEXT = "context"
    SECRET = "secret"


class Place(StrEnum):
    BODY = "body"
    PATH = "path"
    QUERY = "query"
    HEADER = "header"
    SOAP_HEADER = "soap_header"
    ENV = "env"


def strftime_layout(text: str) -> str:
    if "%" not in text or re.search(r"%(?![-_]?[aAbBCdDefFGHIjmMpRSTuUVwWyYzZ%])", text.replace("%%", "")):
        raise ValueError("is not a strftime format such as %Y%m%d or %d/%m/%Y %H:%M")
    return text


def _path(text: str) -> str:
    return show_path(parse_path(text)) if text else ""


_ENTRY = ("name_field", "value_field")
_PATH = ValueKind("path", _path)


@dataclass(frozen=True, kw_only=True)
class Parameter(Element):
    """One value of the outgoing message. See [Mapping values](mapping.md)."""

    name: str = child(WORDS, "Where it goes: a name, or a path such as `options/tags[2]` or `options/@priority`.")
    value: str = child(TEXT, "The value itself, or the name of a Request's field, a context value or a secret.")
    type: Type = child(one_of(Type), "What `value` is.", Type.STATIC)
    default: str | None = child(TEXT, "Stands in for a field that the Request lacks.", None)
    place: Place | None = child(one_of(Place), "By default the body; for GET and HEAD, the query.", None, "in")
    wanted: As = child(one_of(As), "Its type in JSON or in a flow.", As.STRING, "as")
    offset: Offset | None = child(OFFSET, "Shifts a date or time from the context, as in `-P1D`.", None)
    format: str | None = child(
        ValueKind("strftime format", strftime_layout), "How it is written. By default ISO 8601.", None
    )
    namespace: str | None = child(WORDS, "For a SOAP header that the WSDL does not declare.", None)

    @classmethod
    def prepare(cls, node: XmlNode, problems: Problems) -> XmlNode:
        if not any(value.is_nil for value in node.named("value")):
            return node
        others = [each for each in node.children if each.name not in ("value", "as")]
        return replace(node, children=[*others, XmlNode("value", node.at, "null"), XmlNode("as", node.at, "json")])


@dataclass(frozen=True, kw_only=True)
class Parameters(Element):
    """A group of parameters. With `into`, each becomes one entry in a list of names and values."""

    into: str = attribute(_PATH, 'The path of that list. Under a preset, `into=""` opts out of its list.', "")
    name_field: str = attribute(WORDS, "What an entry calls its name.", "name")
    value_field: str = attribute(WORDS, "What an entry calls its value.", "value")
    joined_by: str = attribute(WORDS, "Makes the list one text of `name=value` pairs with this between.", "")
    items: tuple[Parameter, ...] = children(Parameter, "", "parameter")


_ANY_JOB = Job(
    1,
    "",
    datetime(2027, 1, 31, 2, 30, tzinfo=UTC),
    {},
    "",
    context=dict.fromkeys(context_values.OF_SLICE, "2027-01-31T00:00:00Z"),
)


class Masked(str):
    """Stands for a secret in a preview, whatever type the secret would have to be."""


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
    secrets: tuple[Reference, ...] = ()
    sample: str | None = None
    """A value that some run will give: a date in its format, or the default."""
    meaning: str | None = None
    """The context value, or `field` and the path, that it reads."""
    is_iso_time: bool = False
    """Whether it gives a date or a time in ISO 8601 because it has no format."""
    namespace: str | None = None
    parts: tuple["Binding", ...] = ()
    """The parameters that are joined into this one's text."""
    is_parameter: bool = True
    """If it is false, this only records that a field is read, and `name` says in words what reads it."""

    @property
    def label(self) -> str:
        return f'parameter "{self.name}"' if self.is_parameter else self.name

    def read(self, job: Job) -> Any:
        if self.source is None:
            return self.constant
        try:
            value = self.source(job)
            is_ready = (self.wanted is As.STRING and type(value) is str) or isinstance(value, Masked)
            return value if is_ready else convert(value, self.wanted)
        except ValueError as error:
            raise self.refusal(str(error)) from None

    def one_text(self, value: Any) -> str:
        """The value as one text, for a place that takes neither nil nor a list."""
        if self.wanted is As.JSON:
            return to_json(value).decode()
        if value is None or isinstance(value, list):
            raise self.refusal(f"it takes one value here, but the field is {'repeated' if value else 'nil'}")
        return str(as_text(value))

    def refusal(self, text: str) -> Unmappable:
        return Unmappable(f'parameter "{self.name}": {"the secret does not fit there" if self.secrets else text}')


def fields_read_by(bindings: Sequence[Binding]) -> list[Binding]:
    return [each for binding in bindings for each in binding.parts or [binding] if each.field is not None]


def field_read(reader: str, at: Position, field: Path, *, is_optional: bool = False) -> Binding:
    """Lets the checks of fields cover something that is no parameter."""
    return Binding(reader, at, Place.BODY, (), As.STRING, field=field, has_default=is_optional, is_parameter=False)


def compile_parameters(
    groups: Sequence[Parameters],
    scope: Scope,
    places: Collection[Place],
    usual: Place = Place.BODY,
    flat: Collection[Place] = (),
) -> tuple[Binding, ...]:
    """In the places that are `flat`, as in a URL, a name is only a name and not a path."""
    trees = {Place.BODY, Place.SOAP_HEADER} - set(flat)
    entries: dict[str, int] = {}
    joined: dict[tuple[str, str], list[Binding]] = {}
    bindings: list[Binding] = []
    for group in groups:
        for parameter in group.items:
            place = parameter.place or usual
            try:
                if place not in places:
                    raise ValueError(f"cannot go in the {place} here; the choices are: {', '.join(places)}")
                if parameter.namespace and place is not Place.SOAP_HEADER:
                    raise ValueError("has a <namespace>, which is only for <in>soap_header</in>")
                if group.into and group.joined_by and place is Place.BODY:
                    joined.setdefault((group.into, group.joined_by), []).append(_binding(parameter, place, (), scope))
                elif group.into and place is Place.BODY and place in trees:
                    entries[group.into] = entries.get(group.into, 0) + 1
                    bindings += _entry(parameter, group, entries[group.into], scope)
                else:
                    path = parse_path(parameter.name) if place in trees else (parameter.name,)
                    bindings.append(_binding(parameter, place, path, scope))
            except ValueError as error:
                scope.problems.error(parameter.at, f'parameter "{parameter.name}" {error}')
    bindings += [_joined(into, separator, parts, scope) for (into, separator), parts in joined.items()]
    for place in (trees | {Place.PATH, Place.HEADER, Place.ENV}) & set(places):
        here = [binding for binding in bindings if binding.place is place]
        for number, text in clashes([binding.path for binding in here]):
            scope.problems.error(here[number].at, f'parameter "{here[number].name}" {text}')
            bindings.remove(here[number])
    return tuple(bindings)


def implied(name: str, value: str, type: Type, at: Position, scope: Scope, **more: Any) -> Binding:
    """A parameter that an action has without its being written."""
    parameter = Parameter(at=at, written={}, name=name, value=value, type=type, **more)
    return _binding(parameter, Place.PATH, (name,), scope)


def _entry(parameter: Parameter, group: Parameters, number: int, scope: Scope) -> list[Binding]:
    entry = (*parse_path(group.into), number)
    label = (*entry, *parse_path(group.name_field))
    return [
        Binding(parameter.name, parameter.at, Place.BODY, label, As.STRING, constant=parameter.name),
        _binding(parameter, Place.BODY, (*entry, *parse_path(group.value_field)), scope),
    ]


def _joined(into: str, separator: str, parts: list[Binding], scope: Scope) -> Binding:
    def pair(part: Binding, value: Any) -> str:
        text = as_text(value)
        if not isinstance(text, str) or separator in part.name + text or "=" in part.name:
            raise part.refusal(f'it cannot be carried in {into}, which takes single values without "{separator}"')
        return f"{part.name}={text}"

    def read(job: Job) -> str:
        return separator.join(pair(part, part.read(job)) for part in parts)

    for part in parts:
        try:
            pair(part, "" if part.source else part.constant)
        except Unmappable as refusal:
            scope.problems.error(part.at, str(refusal))
    secrets = tuple(secret for part in parts for secret in part.secrets)
    return Binding(
        into, parts[0].at, Place.BODY, parse_path(into), As.STRING, read, secrets=secrets, parts=tuple(parts)
    )


def _binding(parameter: Parameter, place: Place, path: Path, scope: Scope) -> Binding:
    binding = Binding(parameter.name, parameter.at, place, path, parameter.wanted, namespace=parameter.namespace)
    try:
        return _with_source(binding, parameter, scope)
    except ValueError as error:
        scope.problems.error(parameter.position("value"), f'parameter "{parameter.name}": {error}')
        # It stays, so that the checks that follow do not report it as missing.
        return replace(binding, source=lambda _: None)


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
            source = context_values.context_reader(parameter.value, scope, parameter.offset, parameter.format)
            sample = source(_ANY_JOB) if is_time else None
            if sample:
                convert(sample, parameter.wanted)
            is_iso_time = is_time and not parameter.format
            return replace(binding, source=source, sample=sample, meaning=parameter.value, is_iso_time=is_iso_time)
        case Type.SECRET:
            secret = scope.secret(parameter.value, parameter.position("value"))
            return replace(binding, source=lambda job: job.secrets[secret.name], secrets=(secret,))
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
    return replace(
        binding, source=read, field=path, has_default=has_default, sample=default, meaning=f"field {show_path(path)}"
    )


def check_parameters(groups: Sequence[Parameters], usual: Place, problems: Problems, *, is_form: bool = False) -> None:
    """Reports settings of parameters that have no effect. `usual` is where a parameter without `<in>` goes."""
    for group in groups:
        if not group.into:
            refuse_ignored(group, (*_ENTRY, "joined_by"), "these parameters form no list", 'add into="..."', problems)
        elif all((each.place or usual) is not Place.BODY for each in group.items):
            because = "it gathers the parameters of a body, and none of these goes in one"
            report = warn_of_ignored if all(each.place for each in group.items) else refuse_ignored
            report(group, ("into", *_ENTRY, "joined_by"), because, "", problems)
        elif group.joined_by:
            refuse_ignored(group, _ENTRY, "joined_by makes the list one text of name=value pairs", "", problems)
        elif is_form:
            refuse_ignored(group, ("into", *_ENTRY), "a form cannot hold a list", 'add joined_by="..."', problems)
        for parameter in (each for each in group.items if each.value in ("Identifier", ".")):
            warn_of_ignored(parameter, ["default"], f'every run has a value for "{parameter.value}"', "", problems)
