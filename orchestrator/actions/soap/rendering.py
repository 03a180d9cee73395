"""Writes a tree of paths as XML, with a marker in the place of each value.

Each hole is either written or named in a mistake. zeep's own rendering silently drops what it cannot place.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from lxml import etree
from zeep import ns, xsd

from orchestrator.actions.paths import Path, show_path
from orchestrator.actions.soap.particles import Child, Group, lay_out
from orchestrator.actions.soap.simple_types import SimpleTypes, Writer
from orchestrator.actions.soap.structures import ContentModel, Structures, is_any_type
from orchestrator.actions.soap.template import Filling, Hole
from orchestrator.model.markup import NIL
from orchestrator.model.problems import Hints

XSI_TYPE = "@xsi:type"
TEXT = "#text"
_TEXT_OF_ZEEP = "_value_1"


class Renderer:
    """Writes what it can, and lists the rest in `mistakes`, each with the number of its hole, if any."""

    def __init__(self, structures: Structures, types: SimpleTypes, operation: str) -> None:
        self.mistakes: list[tuple[int | None, str]] = []
        self._structures = structures
        self._types = types
        self._operation = operation
        self._hints = Hints()

    def body(self, parent: etree._Element, root: Child, tree: Any) -> None:
        """Writes the message's body. The path `.` means the only child of a message that has just one."""
        if isinstance(root.kind, xsd.ComplexType):
            children = self._structures.content_of(root.kind).group.children
            if len(children) == 1 and not isinstance(tree, dict) and not _is(tree, Filling.UNSEEN):
                tree = dict.fromkeys(children, tree)
        elif tree == {}:
            self.mistakes.append((None, f'{self._operation} takes one simple value; add a parameter named "."'))
            return
        self._child(parent, root, tree, ())

    def headers(self, parent: etree._Element, kind: Any, tree: Any) -> None:
        declared = self._structures.content_of(kind).group.children.values()
        optional = Group(tuple(replace(each, min_occurs=0) for each in declared))
        parts = tree if isinstance(tree, dict) else {".": tree}
        self._content(parent, ContentModel(optional), parts, (), f"the headers of {self._operation}")

    def _child(self, parent: etree._Element, child: Child, tree: Any, path: Path) -> None:
        if not child.repeats:
            if not isinstance(tree, list) or self._array_item(child.kind):
                self._item(parent, child, tree, path)
            elif len(tree) > 1:
                self._mistake(tree[1], f"has several values, but {show_path(path)} takes one")
            else:
                self._item(parent, child, tree[0], path)
            return
        items = tree if isinstance(tree, list) else [tree]
        if child.max_occurs is not None and len(items) > child.max_occurs:
            self._mistake(items[-1], f"passes the {child.max_occurs} that {show_path(path)} may have")
            return
        # A Request's repeated field may bring the rest, which `check` cannot count.
        if len(items) < child.min_occurs and not any(hole.is_foreseen for hole in _holes(tree)):
            self._mistake(tree, f"gives {len(items)} of the {child.min_occurs} that {show_path(path)} must have")
        for number, item in enumerate(items, 1):
            self._item(parent, child, item, (*path, number))

    def _item(self, parent: etree._Element, child: Child, tree: Any, path: Path) -> None:
        if _is(tree, Filling.UNSEEN):
            return
        if child.group is not None:
            if isinstance(tree, dict):
                self._content(parent, ContentModel(child.group), tree, path, "this group")
            else:
                self._mistake(tree, f"is a group; name one of {', '.join(child.group.children)}")
            return
        assert child.tag
        # The items of an encoded array have no declaration, so a simple item names its own type.
        named = child.kind if not child.name and isinstance(child.kind, xsd.AnySimpleType) else None
        if isinstance(tree, dict) and XSI_TYPE in tree:
            hole, tree = tree[XSI_TYPE], {name: each for name, each in tree.items() if name != XSI_TYPE}
            if not _is(hole, Filling.NIL) and (named := self._named_type(child.kind, hole, path)) is None:
                return
        kind = child.kind if named is None else named
        is_implied = kind is child.kind and isinstance(kind, xsd.ComplexType)
        node = _element(parent, child.tag, None if named is None or is_implied else named.qname)
        if _is(text := tree.get(TEXT) if isinstance(tree, dict) else tree, Filling.NIL):
            if not child.is_nillable:
                self._mistake(text, f"is nil, which {show_path(path)} may not be")
                return
            node.set(NIL, "true")
        if _is(tree, Filling.NIL):
            return
        if isinstance(kind, xsd.ComplexType):
            self._structure(node, kind, tree, path)
        elif tree == {}:
            self.mistakes.append((None, f'"{show_path(path)}" needs its value; add "{show_path((*path, TEXT))}"'))
        else:
            node.text = self._simple(
                kind, tree[TEXT] if isinstance(tree, dict) and len(tree) == 1 and text else tree, path
            )

    def _named_type(self, declared: Any, hole: Any, path: Path) -> Any:
        if _is(hole, Filling.UNSEEN):
            return None
        if not isinstance(hole, Hole) or not isinstance(hole.filling, str):
            self._mistake(hole, f"must give {show_path((*path, XSI_TYPE))} the name of one type")
            return None
        subtypes = self._structures.subtypes_of(declared)
        known = {each.qname.localname: each for each in subtypes}
        kind = next((each for each in subtypes if each.qname.text == hole.filling), None)
        if (kind := kind or known.get(hole.filling.rpartition("}")[2].rpartition(":")[2])) is None:
            fix = self._hints.hint(hole.filling, known)
            self._mistake(hole, f"names a type that {show_path(path)} cannot have{fix}")
        return kind

    def _structure(self, node: etree._Element, kind: Any, tree: Any, path: Path) -> None:
        name = next((step for step in reversed(path) if isinstance(step, str)), self._operation)
        content = self._structures.content_of(kind)
        if content.item:
            if not _is(tree, Filling.NO_ITEMS) and tree != {}:
                self._child(node, content.item, tree, path)
        elif path and self._structures.is_abstract(kind):
            choices = ", ".join(each.qname.localname for each in self._structures.subtypes_of(kind))
            wanted = f'needs "{show_path((*path, XSI_TYPE))}" beside it, with one of: {choices}'
            self._mistake(tree, wanted if choices else f"is of the abstract type {kind.name}, which has no subtype")
        else:
            self._content(node, content, tree if isinstance(tree, dict) else {TEXT: tree}, path, name)

    def _content(
        self, node: etree._Element, content: ContentModel, tree: dict[str, Any], path: Path, name: str
    ) -> None:
        children, given, meant = content.group.children, {}, set()
        for written, subtree in _gathered(tree, content).items():
            key = _key_for(written, content)
            if key is None:
                meant.add(self._hints.nearest(written, children) or "")
                fix = self._hints.hint(written, children, content.attributes)
                self._mistake(subtree, f'has "{written}", which is not in {name}{fix}')
            elif key in given:
                self._mistake(subtree, f'gives "{show_path((*path, key))}" a second value')
            elif key in children and children[key].is_wildcard:
                self._mistake(subtree, "goes where the WSDL allows any element, and so describes none")
            elif key not in children or not self._is_empty_list(children[key], subtree):
                given[key] = subtree
        self._attributes(node, content, given, path)
        if TEXT in given:
            node.text = self._text(content, given[TEXT], path, name)
        elif content.text is not None and not self._types.allows_empty(content.text):
            self._require([TEXT], path)
        layout = lay_out(content.group, given.keys() | meant)
        for child in layout.children:
            if child.name in given:
                self._child(node, child, given[child.name], (*path, child.name))
            elif child.name not in meant:
                _stand_in(node, child)
        if NIL not in node.attrib:
            for names in layout.lacking:
                self._require(names, path)
        if not meant:
            for key in sorted((given.keys() & children.keys()) - layout.names):
                rivals = [each for each in children if each in given and _exclude(content.group, key, each)]
                text = f"is one of several in {name} that exclude each other: {', '.join([*rivals, key])}"
                self._mistake(given[key], text)

    def _attributes(self, node: etree._Element, content: ContentModel, given: dict[str, Any], path: Path) -> None:
        for key, attribute in content.attributes.items():
            if key not in given:
                if attribute.required:
                    self._require([key], path)
                elif attribute.default is not None:
                    node.set(attribute.qname.text, attribute.default)
            elif _is(given[key], Filling.NIL) or _is(given[key], Filling.NO_ITEMS):
                if attribute.required:
                    self._mistake(given[key], f"has no value, but the WSDL requires {show_path((*path, key))}")
            else:
                node.set(attribute.qname.text, self._simple(attribute.type, given[key], (*path, key)) or "")
                for hole in _holes(given[key]):
                    hole.is_attribute = True

    def _text(self, content: ContentModel, tree: Any, path: Path, name: str) -> str | None:
        if content.text is not None:
            return self._simple(content.text, tree, path)
        if isinstance(tree, Hole):
            # An empty value asks for the element with nothing in it.
            tree.write, tree.is_written = _only_empty(name, content), False
        else:
            self._mistake(tree, f"gives {show_path(path)} a list or fields as its text, but it is a structure")
        return None

    def _simple(self, kind: Any, tree: Any, path: Path) -> str | None:
        if not isinstance(tree, Hole) or tree.filling is Filling.NO_ITEMS:
            way_out = f'; choose its type with "{show_path((*path, XSI_TYPE))}"' if is_any_type(kind) else ""
            self._mistake(tree, f"goes inside {show_path(path)}, which takes one simple value{way_out}")
            return None
        tree.write = self._types.writer_for(kind)
        return None if tree.filling is Filling.NIL else tree.marker

    def _array_item(self, kind: Any) -> Child | None:
        return self._structures.content_of(kind).item if isinstance(kind, xsd.ComplexType) else None

    def _is_empty_list(self, child: Child, tree: Any) -> bool:
        """Whether there are only empty lists in the tree, and the child is no wrapper that could be sent empty."""
        if any(hole.filling is not Filling.NO_ITEMS for hole in _holes(tree)):
            return False
        if child.repeats or not isinstance(child.kind, xsd.ComplexType):
            return isinstance(tree, Hole)
        return not self._structures.content_of(child.kind).group.may_be_empty

    def _require(self, names: list[str], path: Path) -> None:
        wanted = " or ".join(f'"{show_path((*path, each))}"' for each in names)
        self.mistakes.append((None, f"the WSDL requires {wanted}; add a parameter of that name"))

    def _mistake(self, tree: Any, text: str) -> None:
        self.mistakes.append((next((hole.number for hole in _holes(tree)), None), text))


def _key_for(written: str, content: ContentModel) -> str | None:
    if written in content.group.children or written in content.attributes:
        return written
    if written in (TEXT, _TEXT_OF_ZEEP):
        return TEXT
    return f"@{written}" if f"@{written}" in content.attributes else None


def _gathered(tree: dict[str, Any], content: ContentModel) -> dict[str, Any]:
    """Moves members of a repeated group that were named without the group into one occurrence of the group."""
    gathered = dict(tree)
    for name, child in content.group.children.items():
        if child.group and name not in tree:
            members = [each for each in gathered if each in child.group.children and not _key_for(each, content)]
            if members:
                gathered[name] = {each: gathered.pop(each) for each in members}
    return gathered


def _exclude(group: Group, one: str, other: str) -> bool:
    return not {one, other} <= lay_out(group, {one, other}).names


def _element(parent: etree._Element, tag: str, kind: etree.QName | None) -> etree._Element:
    """Adds a child element, with an `xsi:type` attribute if a type is given."""
    if kind is None:
        return etree.SubElement(parent, tag)
    prefixes = {namespace: prefix for prefix, namespace in parent.nsmap.items()}
    prefix = prefixes.get(kind.namespace or "", f"t{len(prefixes)}")
    node = etree.SubElement(parent, tag, nsmap={prefix: kind.namespace} if kind.namespace else {})
    node.set(f"{{{ns.XSI}}}type", f"{prefix}:{kind.localname}" if kind.namespace else kind.localname)
    return node


def _stand_in(parent: etree._Element, child: Child) -> None:
    assert child.tag
    etree.SubElement(parent, child.tag, {NIL: "true"} if child.default is None else {}).text = child.default


def _is(tree: Any, filling: Filling) -> bool:
    return isinstance(tree, Hole) and tree.filling is filling


def _holes(tree: Any) -> Iterator[Hole]:
    if isinstance(tree, Hole):
        yield tree
    else:
        for each in tree.values() if isinstance(tree, dict) else tree:
            yield from _holes(each)


def _only_empty(name: str, content: ContentModel) -> Writer:
    def write(text: str) -> str:
        if not text:
            return text
        if parts := [*content.group.children, *content.attributes]:
            raise ValueError(f"{name} is a structure and takes no value; name its parts: {', '.join(parts)}")
        raise ValueError(f"{name} is always empty; give it an empty static value")

    return write
