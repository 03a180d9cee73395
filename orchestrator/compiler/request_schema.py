"""An orchestration's XSD for its Requests. lxml validates them; xmlschema says what fields they can have."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import cache, partial
from itertools import groupby
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from lxml import etree

from orchestrator.actions.conversions import convert
from orchestrator.actions.parameters import Binding, Unmappable
from orchestrator.actions.paths import show_path
from orchestrator.actions.protocol import Action
from orchestrator.actions.scope import Scope
from orchestrator.config.sources import Sources, beside
from orchestrator.model.fields import Fields, as_text
from orchestrator.model.markup import ATTRIBUTE_LIMIT, NIL, BadXml, local_name, parse_xml
from orchestrator.model.messages import JobRequest, Message
from orchestrator.model.problems import Position, Problems, Refusal

_XS = "{http://www.w3.org/2001/XMLSchema}"
_REFERRING = [f"{_XS}{name}" for name in ("include", "import", "redefine")]
_PARTICLES = [f"{_XS}{name}" for name in ("element", "any", "group")]
_MOST_OPTIONAL = 1000
_NODES_IN = etree.XPath("count(//*) + count(//@*)")
_MANY_NODES, _LONG_TEXT, _ERRORS_OF_A_CUT = 2000, 4000, 8
# One value of each primitive type that only some other types can take.
_SAMPLES = {
    "date": "2027-01-31",
    "dateTime": "2027-01-31T02:30:00Z",
    "time": "02:30:00",
    "boolean": "true",
    "duration": "P1D",
}


class RequestSchema:
    def __init__(self, path: str, sources: Sources, *, is_stored: bool) -> None:
        """A stored revision is not held to the limit of size, since it has to compile whatever that takes."""
        self.name = os.path.basename(path)
        documents = _Documents(sources)
        main = documents.gather(path)
        model = cache(partial(_model, main, documents.texts))
        if documents.particles > _MOST_OPTIONAL and not is_stored:
            _refuse_long_sequences(model())
        self._validator = etree.XMLSchema(etree.fromstring(documents.texts[main], documents.parser(), base_url=main))
        self._root = model().elements.get("Request")
        if self._root is None:
            raise Refusal("it declares no element named Request")
        self._content_of = cache(_Content)

    def validate(self, request: JobRequest, message: Message | None = None) -> None:
        """Fields are first put in the schema's order and namespaces, so JSON passes, and XML as people save it."""
        fields = request.fields
        if "Identifier" in self._content_of(self._root).children:
            fields = {"Identifier": request.identifier} | fields
        try:
            document = etree.Element(self._root.name)
            self._fill(document, self._root, as_text(fields))
        except (ValueError, TypeError) as error:
            raise Refusal(f"the Request does not fit {self.name}: {error}") from None
        complaints = self._complaints_about(document)
        # Putting fields in order breaks up a group that repeats, which the message itself may have right.
        if complaints and (not message or message.is_json or self._complaints_about(parse_xml(message.body))):
            raise Refusal(f"the Request does not fit {self.name}: {complaints}")

    def declared_among(self, fields: Fields) -> Fields:
        known = self._content_of(self._root).fields
        return {name: value for name, value in fields.items() if name in known}

    def _fill(self, element: etree._Element, declared: Any, value: Any) -> None:
        if value is None:
            element.set(NIL, "true")
            return
        if not isinstance(value, dict):
            element.text = value or None
            return
        content = self._content_of(declared)
        for name in sorted(value, key=lambda name: content.positions.get(name, len(content.positions))):
            field = content.fields.get(name)
            if name == "#text":
                element.text = value[name]
            elif name.startswith("@"):
                if len(element.attrib) == ATTRIBUTE_LIMIT:
                    raise ValueError(f"a field has more than {ATTRIBUTE_LIMIT:,} attributes")
                element.set(name[1:] if field is None else field.name, value[name])
            else:
                for item in value[name] if isinstance(value[name], list) else [value[name]]:
                    self._fill(etree.SubElement(element, name if field is None else field.name), field, item)

    def _complaints_about(self, document: etree._Element) -> str:
        errors = self._certain_errors(document) if _NODES_IN(document) > _MANY_NODES else []
        if not errors and not self._validator.validate(document):
            errors = list(self._validator.error_log)
        return " ".join(entry.message for entry in errors[:3])[:1000]

    def _certain_errors(self, document: etree._Element) -> list[Any]:
        """A first look while parsing, since for a tree lxml works out each error's path, in quadratic time.

        That way is as slow for a long text, so those are cut, and no more errors than that may cause prove nothing.
        """
        abridged, parser = deepcopy(document), etree.XMLParser(schema=self._validator)
        long = [each for each in abridged.iter() if len(each.text or "") > _LONG_TEXT]
        for each in long:
            each.text = (each.text or "")[:_LONG_TEXT]
        with suppress(etree.XMLSyntaxError):
            etree.fromstring(etree.tostring(abridged, encoding="utf-8"), parser)
        return list(parser.error_log) if len(parser.error_log) > _ERRORS_OF_A_CUT * len(long) else []

    def required_fields(self) -> list[str]:
        return [name for name in self._content_of(self._root).required if name != "Identifier"]

    def check(self, read: Sequence[Binding], action: Action, problems: Problems) -> None:
        for binding in read:
            try:
                self._check_field(binding, action, problems)
            except Unmappable as refusal:
                problems.error(binding.at, f"{refusal}, and {self.name} allows that")

    def _check_field(self, binding: Binding, action: Action, problems: Problems) -> None:
        field, declared, is_optional = show_path(binding.field or ()), self._root, False
        for step in binding.field or ():
            if isinstance(step, int):
                is_optional |= step > declared.min_occurs
                continue
            content = self._content_of(declared)
            if step not in content.fields:
                if step not in ("#text", "Identifier") and not content.is_open:
                    fix = problems.hint(step, content.fields)
                    problems.error(binding.at, f'the field "{field}" is not in {self.name}{fix}')
                return
            declared = content.fields[step]
            is_optional |= declared.use != "required" if step.startswith("@") else not declared.effective_min_occurs
        if is_optional and not binding.has_default:
            way_out = "; add a <default>" if binding.is_parameter else f", since {binding.name} needs it"
            problems.warn(binding.at, f'{self.name} lets "{field}" be absent, and then the run fails{way_out}')
        if not binding.is_parameter:
            return
        for sample in _samples(declared.type):
            try:
                convert(sample, binding.wanted)
            except ValueError as error:
                raise binding.refusal(str(error)) from None
            action.try_value(binding, sample)


def load_request_schema(written: str, at: Position, scope: Scope) -> RequestSchema | None:
    path = beside(at.file, written)

    def load() -> RequestSchema | str:
        try:
            return RequestSchema(path, scope.sources, is_stored=scope.problems.is_stored)
        except Exception as error:  # Two libraries read it, each with exceptions of its own.
            return f"the schema {written} does not load: {(str(error).strip() or repr(error)).splitlines()[0]}"

    loaded = scope.once((RequestSchema, path), load)
    if isinstance(loaded, str):
        scope.problems.error(at, loaded)
        return None
    return loaded


class _Documents(etree.Resolver):
    """A schema and those that it names, read through the revision's sources and given short addresses."""

    def __init__(self, sources: Sources) -> None:
        super().__init__()
        self.texts: dict[str, bytes] = {}
        self.particles = 0
        self._sources = sources
        self._addresses: dict[str, str] = {}

    def gather(self, path: str) -> str:
        if (known := os.path.normpath(path)) in self._addresses:
            return self._addresses[known]
        address = self._addresses[known] = f"http://revision.invalid/{len(self._addresses)}.xsd"
        try:
            root = parse_xml(self._sources.file(path))
        except BadXml as error:
            raise Refusal(f"{os.path.basename(path)}:{error.line}: {error}") from None
        for reference in root.iterchildren(*_REFERRING):
            if location := reference.get("schemaLocation"):
                if urlsplit(location).scheme:
                    raise Refusal(f"it names {location}; save that beside it, and name it by its file")
                reference.set("schemaLocation", self.gather(beside(path, url2pathname(location))))
        self.particles += sum(1 for _ in root.iter(*_PARTICLES))
        self.texts[address] = etree.tostring(root)
        return address

    def parser(self) -> etree.XMLParser:
        parser = etree.XMLParser(resolve_entities=False, no_network=True)
        parser.resolvers.add(self)
        return parser

    def resolve(self, url: Any, _public_id: Any, context: Any, /) -> Any:
        return self.resolve_string(self.texts.get(url, b""), context, base_url=url)


def _model(main: str, texts: dict[str, bytes]) -> Any:
    import io
    from urllib.request import BaseHandler, FileHandler, OpenerDirector, Request

    import xmlschema

    class Gathered(BaseHandler):
        def http_open(self, request: Request) -> Any:
            return io.BytesIO(texts.get(request.full_url, b""))

    class Unchecked(xmlschema.XsdGlobals):
        __slots__ = ()

        def check(self, schemas: Any = None) -> None:
            """lxml checks the schema. xmlschema would do so again, by comparing every two elements of a type."""

    opener = OpenerDirector()
    opener.add_handler(Gathered())
    opener.add_handler(FileHandler())  # For the schemas that xmlschema itself ships.
    model = xmlschema.XMLSchema(main, opener=opener, defuse="never", use_fallback=False, validation="lax", build=False)
    object.__setattr__(model.maps, "__class__", Unchecked)  # No option turns that check off.
    model.build()
    return model


def _refuse_long_sequences(model: Any) -> None:
    """libxml2 links each optional element to all that may follow it, and compares those links, in cubic time."""
    from xmlschema.validators import XsdGroup

    for group in model.maps.iter_components(XsdGroup):
        for is_optional, members in groupby(_in_sequence(group), lambda each: each.is_emptiable()):
            if is_optional and (count := len(list(members))) > _MOST_OPTIONAL:
                raise Refusal(
                    f"a sequence has {count:,} optional elements in a row, and the limit is {_MOST_OPTIONAL:,}; "
                    "use <all> in place of <sequence>, or nest some of them in an element of their own"
                )


def _in_sequence(group: Any) -> Iterator[Any]:
    """The members of a sequence, with those of the sequences, named groups and base types in it."""
    for member in group if group.model == "sequence" else ():
        is_sequence = getattr(member, "model", None) == "sequence"
        # An optional group with a required member is left out as a whole, and so counts as one.
        if is_sequence and (member.min_occurs or all(each.is_emptiable() for each in member.content)):
            yield from _in_sequence(member)
        else:
            yield member


def _required_in(particle: Any) -> Iterator[Any]:
    if not particle.min_occurs:
        return
    if not hasattr(particle, "model"):
        yield particle
    elif particle.model != "choice" or len(particle) == 1:
        for member in particle.content:
            yield from _required_in(member)


class _Content:
    """The fields that a declared element can hold. An element that is not declared, None, has none."""

    def __init__(self, declared: Any) -> None:
        kind = None if declared is None else declared.type
        group = kind.content if kind is not None and kind.is_complex() and kind.has_complex_content() else None
        particles = [] if group is None else list(group.iter_elements())
        self.is_open = any(not each.name for each in particles)
        self.children = {each.local_name: each for each in particles if each.name}
        self.positions = {name: position for position, name in enumerate(self.children)}
        attributes = getattr(declared, "attributes", {})
        self.fields = self.children | {f"@{local_name(name)}": each for name, each in attributes.items() if name}
        required = set() if group is None else set(_required_in(group))
        self.required = [name for name, child in self.children.items() if child in required]


def _samples(kind: Any) -> Iterator[str]:
    """Values that the type certainly allows."""
    if not kind.is_simple():
        return
    if choices := kind.get_facet(f"{_XS}enumeration"):
        yield from (each.get("value") for each in choices)
        return
    primitive = local_name(getattr(getattr(kind, "primitive_type", None), "name", ""))
    candidates = ["1.5", "2"] if primitive in ("decimal", "float", "double") else [_SAMPLES.get(primitive, "")]
    yield from [each for each in candidates if each and kind.is_valid(each)][:1]
