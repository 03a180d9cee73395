"""Fills every field of an operation twice: as our parameters, and as the values that zeep takes."""

from functools import cache
from pathlib import Path
from zoneinfo import ZoneInfo

import zeep
from lxml import etree
from zeep import xsd
from zeep.xsd.elements.indicators import Group, Indicator
from zeep.xsd.types.collection import ListType

from orchestrator.actions.paths import show_path
from orchestrator.actions.scope import Scope
from orchestrator.actions.soap.structures import child_for
from orchestrator.actions.soap.wsdl import Wsdl, standard_schema
from orchestrator.config.memo import Memo
from orchestrator.config.sources import Sources
from orchestrator.model.problems import Problems

_CANDIDATES = [
    "a&b <c> é",
    "abc",
    "7",
    "1.5",
    "2027-01-31T02:30:00Z",
    "2027-01-31",
    "02:30:00",
    "P1D",
    "QUJD",
    "AB",
    "A",
]
_CANDIDATES += ["12345678-1234-1234-1234-123456789abc"]
_BY_TYPE = {"Boolean": ["true"], "Base64Binary": ["QUJD"], "Float": ["1.5"], "Double": ["1.5"], "QName": ["abc"]}
_DEPTH = 4


class LocalOnly(zeep.Transport):
    def load(self, url):
        return standard_schema(url) or Path(url).read_bytes()


@cache
def loaded(path):
    sources = Sources("")
    scope = Scope(sources, Problems(), ZoneInfo("UTC"), "", Memo(sources))
    return Wsdl(path, scope, None), zeep.Client(path, transport=LocalOnly())


class Filler:
    """Walks zeep's own copy of the types, and finds ours by name. `choose` picks among alternatives."""

    def __init__(self, wsdl, client, choose=lambda options: options[0], text=None):
        self.parameters = []
        self.uses_nil = True
        self._types = wsdl.declarations.simple_types
        self._structures = wsdl.structures
        self._client = client
        self._choose = choose
        self._text = text

    def message(self, ours, theirs):
        if ours is None:
            return [], {}
        if isinstance(theirs.type, xsd.ComplexType):
            return [], self.children(ours.type, theirs.type, (), 0)
        return [self.item(child_for(ours), theirs, (), 0)], {}

    def children(self, ours, theirs, path, depth):
        content, values = self._structures.content_of(ours), {}
        for name, attribute in theirs.attributes:
            if attribute.name and (attribute.required or self._choose([True, False])):
                label = f"@{attribute.name}"
                values[name] = self._simple(content.attributes[label].type, attribute.type, (*path, label))
        for name, particle in theirs.elements_nested:
            if not isinstance(particle, xsd.Element):
                name = name if particle.accepts_multiple else None
                values |= self._particle(name, content.group, particle, path, depth)
            elif isinstance(particle.type, xsd.ComplexType):
                values[name] = particle.type()  # The base, where a type adds nothing to an empty one.
            else:
                values[name] = self._simple(content.text, particle.type, (*path, "#text"))
        return values

    def _group(self, ours, theirs, path, depth):
        theirs = theirs.child if isinstance(theirs, Group) else theirs
        members, is_choice = theirs.elements_nested, isinstance(theirs, xsd.Choice)
        values = {}
        for name, particle in [self._choose(members)] if is_choice else members:
            values |= self._particle(name, ours, particle, path, depth, is_chosen=is_choice)
        return values

    def _particle(self, name, group, theirs, path, depth, is_chosen=False):
        if name is None:
            return self._group(group, theirs, path, depth)
        if isinstance(theirs, xsd.Any):
            return {name: xsd.SkipValue} if theirs.min_occurs else {}
        is_nillable = getattr(theirs, "nillable", False)
        is_needed = is_chosen or (theirs.min_occurs and not is_nillable)
        if not is_needed and (depth >= _DEPTH or not self._choose([True, False])):
            return {}
        if self.uses_nil and is_nillable and not theirs.accepts_multiple and self._choose([False, False, True]):
            self.parameters.append((show_path((*path, name)), None))
            return {name: xsd.Nil}
        return {name: self.element(group.children[name], theirs, (*path, name), depth)}

    def element(self, ours, theirs, path, depth):
        if not theirs.accepts_multiple:
            return self.item(ours, theirs, path, depth)
        count = max(theirs.min_occurs, self._choose([2, 1]) if depth < 2 else 1)
        return [self.item(ours, theirs, (*path, number), depth) for number in range(1, count + 1)]

    def item(self, ours, theirs, path, depth):
        if isinstance(theirs, Indicator):
            return self._group(ours.group, theirs, path, depth + 1)
        kind, other = ours.kind, theirs.restrict if isinstance(theirs, xsd.Any) else theirs.type
        if not isinstance(other, xsd.ComplexType):
            return self._simple(kind, other, path)
        if other._array_type:
            return other(self.element(self._structures.content_of(kind).item, other.elements[0][1], path, depth + 1))
        before = len(self.parameters)
        # zeep takes no subtypes in arrays.
        subtypes = [] if isinstance(theirs, xsd.Any) else self._structures.subtypes_of(kind)
        if len(subtypes) > 1 or (subtypes and self._structures.is_abstract(kind)):
            kind = self._choose(subtypes[::-1])
            other = self._client.get_type(kind.qname)
            self.parameters.append((show_path((*path, "@xsi:type")), kind.qname.localname))
        value = other(**self.children(kind, other, path, depth + 1))
        if len(self.parameters) == before:
            self.parameters.append((show_path(path), ""))
        return value

    def _simple(self, ours, theirs, path):
        write = self._types.writer_for(ours)
        named = next((_BY_TYPE[base.__name__] for base in type(theirs).__mro__ if base.__name__ in _BY_TYPE), [])
        own = [self._text()] if self._text and write is str and isinstance(theirs, xsd.String) else []
        listed = self._types.choices_of(ours)
        text = next(each for each in [*named, *own, *listed, *_CANDIDATES] if _is_taken(write, each))
        self.parameters.append((show_path(path), text))
        if isinstance(theirs, ListType):
            return text.split()
        return text if isinstance(theirs, xsd.String) or type(theirs) is xsd.AnyType else theirs.pythonvalue(text)


def _is_taken(write, text):
    try:
        write(text)
    except ValueError:
        return False
    return True


def canonical(envelope):
    """Without prefixes, and without the id that differs from one message to the next."""

    def plain(element):
        attributes = dict(element.attrib)
        for name, value in attributes.items():
            if name.endswith("XMLSchema-instance}type"):
                prefix, _, local = value.rpartition(":")
                attributes[name] = element.nsmap.get(prefix or None), local
        text = "" if element.tag.endswith("addressing}MessageID") else element.text or ""
        return element.tag, attributes, text, [plain(child) for child in element]

    return plain(etree.XML(envelope if isinstance(envelope, bytes) else etree.tostring(envelope)))
