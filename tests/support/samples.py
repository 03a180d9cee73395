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
    """Walks our copy of the types and zeep's own side by side. `choose` picks among alternatives."""

    def __init__(self, wsdl, key, client, choose=lambda options: options[0], text=None):
        self.parameters = []
        self.uses_nil = True
        self._types = wsdl.types
        self._arguments = wsdl.operation(key).arguments()
        self._client = client
        self._choose = choose
        self._text = text

    def message(self, ours, theirs):
        if ours is None:
            return [], {}
        if isinstance(theirs.type, xsd.ComplexType):
            return [], self.children(ours.type, theirs.type, (), 0)
        return [self.item(ours, theirs, (), 0)], {}

    def children(self, ours, theirs, path, depth):
        values = {}
        for (name, attribute), (_, other) in zip(
            getattr(ours, "attributes", ()), getattr(theirs, "attributes", ()), strict=True
        ):
            if attribute.name and (attribute.required or self._choose([True, False])):
                values[name] = self._simple(attribute.type, other.type, (*path, f"@{attribute.name}"))
        if isinstance(ours, Indicator):
            return self._group(ours, theirs, path, depth)
        for (name, particle), (_, other) in zip(ours.elements_nested, theirs.elements_nested, strict=True):
            is_named = isinstance(particle, xsd.Element) or particle.accepts_multiple
            values |= self._particle(name if is_named else None, particle, other, path, depth)
        return values

    def _group(self, ours, theirs, path, depth):
        ours, theirs = (each.child if isinstance(each, Group) else each for each in (ours, theirs))
        members = list(zip(ours.elements_nested, theirs.elements_nested, strict=True))
        values = {}
        for (name, particle), (_, other) in [self._choose(members)] if isinstance(ours, xsd.Choice) else members:
            values |= self._particle(name, particle, other, path, depth, is_chosen=isinstance(ours, xsd.Choice))
        return values

    def _particle(self, name, ours, theirs, path, depth, is_chosen=False):
        if name is None:
            return self._group(ours, theirs, path, depth)
        if isinstance(ours, xsd.Any):
            return {name: xsd.SkipValue} if ours.min_occurs else {}
        is_needed = is_chosen or (ours.min_occurs and not getattr(ours, "nillable", False))
        if not is_needed and (depth >= _DEPTH or not self._choose([True, False])):
            return {}
        if (
            self.uses_nil
            and getattr(ours, "nillable", False)
            and not ours.accepts_multiple
            and self._choose([False, False, True])
        ):
            self.parameters.append((show_path((*path, name)), None))
            return {name: xsd.Nil}
        return {name: self.element(ours, theirs, (*path, name), depth)}

    def element(self, ours, theirs, path, depth):
        if not ours.accepts_multiple:
            return self.item(ours, theirs, path, depth)
        count = max(ours.min_occurs, self._choose([2, 1]) if depth < 2 else 1)
        return [self.item(ours, theirs, (*path, number), depth) for number in range(1, count + 1)]

    def item(self, ours, theirs, path, depth):
        if isinstance(ours, Indicator):
            return self.children(ours, theirs, path, depth + 1)
        kind, other = (each.restrict if isinstance(each, xsd.Any) else each.type for each in (ours, theirs))
        if not isinstance(other, xsd.ComplexType):
            return self._simple(kind, other, path)
        if other._array_type:
            return other(self.element(kind.elements[0][1], other.elements[0][1], path, depth + 1))
        before = len(self.parameters)
        subtypes = (
            [] if isinstance(ours, xsd.Any) else list(self._arguments.subtypes_of(kind))
        )  # zeep takes none in arrays.
        if len(subtypes) > 1 or (subtypes and str(kind.qname) in self._types.abstract):
            kind = self._choose(subtypes[::-1])
            other = self._client.get_type(kind.qname)
            self.parameters.append((show_path((*path, "@xsi:type")), kind.qname.localname))
        value = other(**self.children(kind, other, path, depth + 1))
        if len(self.parameters) == before:
            self.parameters.append((show_path(path), ""))
        return value

    def _simple(self, ours, theirs, path):
        ours = getattr(ours, "original", ours)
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
