"""Prepares each document of a WSDL for zeep, and notes what zeep's model leaves out.

Two rules hold for every edit here. No node is moved, because lxml then drops prefixes that only attribute values use.
And no attribute is set to an `etree.QName`: lxml crashes the process if that name's namespace is the default one.
"""

import re
from urllib.parse import urljoin

from lxml import etree

from orchestrator.actions.soap.simple_types import XS, SimpleTypes, builtin_name, qualified
from orchestrator.model.markup import BadXml, local_name, parse_xml
from orchestrator.model.problems import Refusal

BASE_ATTRIBUTES = {"extension": "extension.base", "restriction": "restriction.base"}
"""A derived type names its base as the type of one of these made-up attributes."""

_XS = f"{{{XS}}}"
_CONTENT = ("sequence", "choice", "all", "group", "attribute", "attributeGroup", "anyAttribute")
_DRAFT_OF_XS = re.compile(rb"""(xmlns[\w:.-]*\s*=\s*["'])http://www.w3.org/(?:1999|2000/10)/XMLSchema(?=["'])""")
_MIME = "{http://schemas.xmlsoap.org/wsdl/mime/}"


class Declarations:
    """What the documents declare beyond zeep's model."""

    def __init__(self) -> None:
        self.simple_types = SimpleTypes()
        self.abstract: set[str] = set()
        self.names: set[str] = set()
        """The names of all elements, attributes, parts, messages and operations."""
        self.with_attachments: set[tuple[str, str]] = set()
        """The binding and the name of each operation that takes an attachment."""
        self._adopted_by: dict[str, str] = {}

    def prepare(self, document: bytes, url: str) -> bytes:
        try:
            root = parse_xml(_DRAFT_OF_XS.sub(rb"\1" + XS.encode(), document), allow_doctype=True)
        except BadXml as error:
            raise Refusal(f"{url.rpartition('/')[2]}:{error.line}: {error}") from None
        # zeep accepts an annotation only as a first child.
        etree.strip_elements(root, f"{_XS}annotation")
        named = root.iter("{*}element", "{*}attribute", "{*}part", "{*}message", "{*}operation")
        self.names.update(each.get("name", "") for each in named)
        self.names.update(f"{each.get('name')}Response" for each in root.iter("{*}operation"))
        for schema in list(root.iter(f"{_XS}schema")):
            self._prepare_schema(schema, url)
        for holder in root.iterchildren("{*}portType", "{*}binding"):
            for operation in holder.iterfind("{*}operation"):
                self._prepare_operation(holder.get("name", ""), operation)
        return etree.tostring(root)

    def _prepare_schema(self, schema: etree._Element, url: str) -> None:
        namespace = schema.get("targetNamespace") or self._adopted_by.get(url, "")
        for include in schema.iterchildren(f"{_XS}include"):
            self._adopted_by[urljoin(url, include.get("schemaLocation", ""))] = namespace
        for kind in schema.iterchildren(f"{_XS}complexType"):
            if kind.get("abstract") in ("true", "1"):
                self.abstract.add(qualified(namespace, kind.get("name", "")))
        for choice in schema.iter(f"{_XS}choice"):
            # zeep treats every branch as optional, so a branch that really is optional is recorded on the choice.
            if any(branch.get("minOccurs") == "0" for branch in choice):
                choice.set("minOccurs", "0")
        for declaration in schema.iter(f"{_XS}element", f"{_XS}attribute"):
            _default_to_fixed(declaration)
        for content in list(schema.iter(f"{_XS}complexContent", f"{_XS}simpleContent")):
            _detach_from_base(content)
        self.simple_types.take_from(schema, namespace)

    def _prepare_operation(self, holder: str, operation: etree._Element) -> None:
        # Replies are read without their description, which is removed so that a flaw in it cannot break loading.
        for reply in list(operation.iterchildren("{*}output", "{*}fault")):
            operation.remove(reply)
        for message in operation.iterfind("{*}input"):
            # zeep overlooks a body and headers that are inside a MIME part, and would send an empty message.
            for part in message.findall(f"{_MIME}multipartRelated/{_MIME}part/*"):
                if local_name(part.tag) in ("body", "header"):
                    etree.SubElement(message, part.tag, dict(part.attrib), part.nsmap)
                elif str(part.tag).startswith(_MIME):
                    self.with_attachments.add((holder, operation.get("name", "")))
            for body in message.iterfind("{*}body[@namespace='']"):
                del body.attrib["namespace"]


def _default_to_fixed(declaration: etree._Element) -> None:
    """Turns a required fixed value into a default, so that it is sent without being given. zeep knows only defaults."""
    if (fixed := declaration.get("fixed")) is None or declaration.get("ref"):
        return
    if local_name(declaration.tag) == "element" or declaration.get("use") == "required":
        declaration.set("default", fixed)
        declaration.attrib.pop("use", None)


def _detach_from_base(content: etree._Element) -> None:
    """Leaves inheritance to `Structures`. zeep loses inherited groups, and more where types refer to each other."""
    for derivation in content.iterchildren(f"{_XS}extension", f"{_XS}restriction"):
        # A restriction of text can only restate attributes of its base.
        is_of_text = (content.tag, derivation.tag) == (f"{_XS}simpleContent", f"{_XS}restriction")
        for child in list(derivation):
            if local_name(child.tag) not in _CONTENT or (is_of_text and child.get("ref")):
                derivation.remove(child)
        if base := derivation.get("base"):
            name = BASE_ATTRIBUTES[local_name(derivation.tag)]
            etree.SubElement(derivation, f"{_XS}attribute", name=name, type=base)
        content.tag, derivation.tag = f"{_XS}complexContent", f"{_XS}restriction"
        derivation.set("base", builtin_name(derivation, "anyType"))
