"""An orchestration's XSD for its Requests. lxml validates them; xmlschema says what fields they can have."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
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
from orchestrator.model.problems import Position, Problems, Refusal, hint

_XS = "{http://www.w3.org/2001/XMLSchema}"
_REFERRING = [f"{_XS}{name}" for name in ("include", "import", "redefine")]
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
    def __init__(self, path: str, sources: Sources) -> None:
        self.name = os.path.basename(path)
        documents = _Documents(sources)
        main = documents.gather(path)
        self._validator = etree.XMLSchema(etree.fromstring(documents.texts[main], documents.parser(), base_url=main))
        self._root = _model(main, documents.texts).elements.get("Request")
        if self._root is None:
            raise Refusal("it declares no element named Request")

    def validate(self, request: JobRequest, message: Message | None = None) -> None:
        """Fields are first put in the schema's order and namespaces, so JSON passes, and XML as people save it."""
        fields = request.fields
        if "Identifier" in _children(self._root):
            fields = {"Identifier": request.identifier} | fields
        try:
            document = etree.Element(self._root.name)
            _fill(document, self._root, as_text(fields))
        except (ValueError, TypeError) as error:
            raise Refusal(f"the Request does not fit {self.name}: {error}") from None
        complaints = self._complaints_about(document)
        # Putting fields in order breaks up a group that repeats, which the message itself may have right.
        if complaints and (not message or message.is_json or self._complaints_about(parse_xml(message.body))):
            raise Refusal(f"the Request does not fit {self.name}: {complaints}")

    def declared_among(self, fields: Fields) -> Fields:
        known = _children(self._root) | _attributes(self._root)
        return {name: value for name, value in fields.items() if name in known}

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
        needed = (name for name, child in _children(self._root).items() if self._root.type.overall_min_occurs(child))
        return [name for name in needed if name != "Identifier"]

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
            known = _children(declared) | _attributes(declared)
            if step not in known:
                if step not in ("#text", "Identifier") and not _is_open(declared):
                    problems.error(binding.at, f'the field "{field}" is not in {self.name}{hint(step, known)}')
                return
            declared = known[step]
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
            return RequestSchema(path, scope.sources)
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

    opener = OpenerDirector()
    opener.add_handler(Gathered())
    opener.add_handler(FileHandler())  # For the schemas that xmlschema itself ships.
    return xmlschema.XMLSchema(main, opener=opener, defuse="never", use_fallback=False, validation="lax")


def _particles(declared: Any) -> list[Any]:
    kind = declared.type
    return list(kind.content.iter_elements()) if kind.is_complex() and kind.has_complex_content() else []


def _children(declared: Any) -> dict[str, Any]:
    return {each.local_name: each for each in _particles(declared) if each.name}


def _attributes(declared: Any) -> dict[str, Any]:
    return {f"@{local_name(name)}": each for name, each in getattr(declared, "attributes", {}).items() if name}


def _is_open(declared: Any) -> bool:
    return any(not each.name for each in _particles(declared))


def _fill(element: etree._Element, declared: Any, value: Any) -> None:
    if value is None:
        element.set(NIL, "true")
        return
    if not isinstance(value, dict):
        element.text = value or None
        return
    children, attributes = (_children(declared), _attributes(declared)) if declared is not None else ({}, {})
    for name in [*(name for name in children if name in value), *(name for name in value if name not in children)]:
        if name == "#text":
            element.text = value[name]
        elif name.startswith("@"):
            if len(element.attrib) == ATTRIBUTE_LIMIT:
                raise ValueError(f"a field has more than {ATTRIBUTE_LIMIT:,} attributes")
            element.set(attributes[name].name if name in attributes else name[1:], value[name])
        else:
            child = children.get(name)
            for item in value[name] if isinstance(value[name], list) else [value[name]]:
                _fill(etree.SubElement(element, name if child is None else child.name), child, item)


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
