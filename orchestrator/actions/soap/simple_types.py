"""Checks each value against its XSD type and facets. zeep drops facets, sends `no` as true, and `abc` as an int.

The simple types are taken out of a WSDL's schemas and compiled by themselves. That works for rpc/encoded services,
and for the many real schemas whose complex types a validator refuses.
"""

import copy
import re
from collections.abc import Callable
from typing import Any

from lxml import etree
from zeep.xsd.types import builtins

from orchestrator.config.values import truth
from orchestrator.model.problems import quoted
from orchestrator.model.xml_text import escape_text

Writer = Callable[[str], str]
"""Gives a value as its type writes it, or raises a ValueError that shows the value."""

XS = "http://www.w3.org/2001/XMLSchema"
_SIMPLE_TYPE = f"{{{XS}}}simpleType"
_RESTRICTION = f"{{{XS}}}restriction"
_ANONYMOUS = "anonymous."
_EXAMPLES = {"date": "2027-01-31", "dateTime": "2027-01-31T02:30:00Z", "time": "02:30:00", "decimal": "1234.5"}
_TEXTS = ("string", "normalizedString", "anySimpleType")
_PLAINLY_VALID = dict.fromkeys(("int", "long", "integer"), re.compile("-?[0-9]{1,9}")) | dict.fromkeys(
    ("decimal", "double", "float"), re.compile(r"-?[0-9]{1,12}(\.[0-9]{1,6})?")
)
# These types are not checked, because their validity depends on the document around them.
_UNCHECKED = ("QName", "NOTATION", "IDREF", "IDREFS", "ENTITY", "ENTITIES", "ID")


class SimpleTypes:
    def __init__(self) -> None:
        self._definitions: dict[str, etree._Element] = {}
        self._writers: dict[tuple[str, str], Writer] = {}

    def take_from(self, schema: etree._Element, namespace: str) -> None:
        """Notes the schema's simple types, and leaves of each only what zeep needs: a name and a base."""
        holders = schema.iter(f"{{{XS}}}element", f"{{{XS}}}attribute")
        for definition in [each for holder in holders for each in holder.iterchildren(_SIMPLE_TYPE)]:
            name = f"{_ANONYMOUS}{len(self._definitions)}"
            self._definitions[name] = _with_full_names(definition, namespace)
            # zeep names an inner type after the restriction around it, and keeps that name in its classes.
            outer, base = _emptied(definition)
            outer.set("name", name)
            etree.SubElement(etree.SubElement(outer, _SIMPLE_TYPE), _RESTRICTION, base=base)
        for definition in schema.iterchildren(_SIMPLE_TYPE):
            self._definitions[qualified(namespace, definition.get("name", ""))] = _with_full_names(
                definition, namespace
            )
            restriction, base = _emptied(definition)
            restriction.set("base", base)

    def writer_for(self, zeep_type: Any) -> Writer:
        is_builtin = isinstance(zeep_type, builtins.BuiltinType)
        builtin = etree.QName(zeep_type._default_qname).localname if is_builtin else "string"
        name = _name_of(zeep_type) if _name_of(zeep_type) in self._definitions else f"{{{XS}}}{builtin}"
        if (name, builtin) not in self._writers:
            self._writers[name, builtin] = self._writer(name, builtin)
        return self._writers[name, builtin]

    def _writer(self, name: str, builtin: str) -> Writer:
        if builtin == "boolean":
            return _boolean
        if builtin in _UNCHECKED or (builtin in _TEXTS and name not in self._definitions):
            return str
        try:
            schema = etree.XMLSchema(self._schema_for(name))
        except etree.XMLSchemaParseError:
            return self._writer(f"{{{XS}}}{builtin}", builtin) if name in self._definitions else str
        example = f", such as {_EXAMPLES[builtin]}" if builtin in _EXAMPLES else ""

        def is_valid(text: str) -> bool:
            element = etree.Element("v")
            element.text = text
            return schema.validate(element)

        # The commonest values are known to be good without asking the validator.
        listed = frozenset(filter(is_valid, self._choices(name)))
        plain = None if name in self._definitions else _PLAINLY_VALID.get(builtin)

        def write(text: str) -> str:
            if text in listed or (plain and plain.fullmatch(text)):
                return text
            escape_text(written := text if builtin in _TEXTS else text.strip())
            if is_valid(written):
                return written
            facet = re.search(
                r"\[facet '(\w+)'\] (?:The value '.*' |The value )(.*)", schema.error_log[0].message, re.S
            )
            why = (
                f"is refused by the WSDL: it {facet[2].rstrip('.')}" if facet else f"is not a valid {builtin}{example}"
            )
            raise ValueError(f"{quoted(text)} {why}")

        return write

    def allows_empty(self, zeep_type: Any) -> bool:
        try:
            self.writer_for(zeep_type)("")
        except ValueError:
            return False
        return True

    def choices_of(self, zeep_type: Any) -> list[str]:
        return self._choices(_name_of(zeep_type))

    def _choices(self, name: str) -> list[str]:
        definition = self._definitions.get(name)
        return [] if definition is None else [each.get("value", "") for each in definition.iter(f"{{{XS}}}enumeration")]

    def _schema_for(self, name: str) -> etree._Element:
        """A schema with the type and the types that it is derived from, renamed into one namespace."""
        schema = etree.Element(f"{{{XS}}}schema", nsmap={"xs": XS})
        local: dict[str, str] = {}

        def include(full: str) -> str:
            if full.startswith(f"{{{XS}}}"):
                return f"xs:{etree.QName(full).localname}"
            if full not in self._definitions:
                return "xs:string"
            if full not in local:
                local[full] = f"t{len(local)}"
                schema.append(definition := copy.deepcopy(self._definitions[full]))
                definition.set("name", local[full])
                _map_references(definition, lambda _, reference: include(reference))
            return local[full]

        etree.SubElement(schema, f"{{{XS}}}element", name="v", type=include(name))
        return etree.XML(etree.tostring(schema))


def qualified(namespace: str, name: str) -> str:
    return f"{{{namespace}}}{name}" if namespace else name


def builtin_name(node: etree._Element, name: str) -> str:
    """The name of a built-in type, with the prefix that is valid at this node of a schema."""
    return f"{node.prefix}:{name}" if node.prefix else name


def _map_references(definition: etree._Element, change: Callable[[etree._Element, str], str]) -> None:
    for node in list(definition.iter(etree.Element)):
        for attribute in ("base", "itemType", "memberTypes"):
            if written := node.get(attribute):
                node.set(attribute, " ".join(change(node, each) for each in written.split()))


def _with_full_names(definition: etree._Element, namespace: str) -> etree._Element:
    """A copy of the definition with fully qualified references, which does not depend on the prefixes around it."""
    own = etree.XML(etree.tostring(definition, with_tail=False))

    def in_full(node: etree._Element, reference: str) -> str:
        prefix, _, name = reference.rpartition(":")
        return qualified(node.nsmap.get(prefix or None) or namespace, name)

    _map_references(own, in_full)
    return own


def _emptied(definition: etree._Element) -> tuple[etree._Element, str]:
    """Makes the type's only child a bare restriction, and gives its base. A list or a union counts as a string."""
    restriction = definition[0] if len(definition) else etree.SubElement(definition, _RESTRICTION)
    restriction.tag = _RESTRICTION
    base = restriction.get("base") or builtin_name(restriction, "string")
    restriction.clear()
    return restriction, base


def _name_of(zeep_type: Any) -> str:
    parent: str = type(zeep_type).__mro__[1].__name__
    return parent if parent.startswith(_ANONYMOUS) else str(zeep_type.qname)


def _boolean(text: str) -> str:
    try:
        return "true" if truth(text) else "false"
    except ValueError as error:
        raise ValueError(f"{quoted(text)} {error}") from None
