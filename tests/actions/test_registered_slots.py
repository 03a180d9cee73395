"""An element takes further children from the functions that are registered for it."""

from dataclasses import dataclass

from lxml import etree

from orchestrator.config.describe import as_markdown, as_xsd
from orchestrator.config.elements import Element, Extensible, attribute, optional_child, register_slots, repeated_child
from orchestrator.config.ignored import warn_of_ignored
from orchestrator.config.nodes import node_of
from orchestrator.config.reader import read_element
from orchestrator.config.values import whole_number
from orchestrator.model.problems import Problems


@dataclass(frozen=True, kw_only=True)
class Box(Extensible):
    """A box."""


@dataclass(frozen=True, kw_only=True)
class Thing(Element):
    size: int = attribute(whole_number(1, 9), "")


LID, TOYS = optional_child("lid", Thing), repeated_child("toy", Thing)
register_slots(Box, lambda: [LID, TOYS])


def read(inside):
    problems = Problems()
    box = read_element(Box, node_of(etree.XML(f"<box>{inside}</box>"), "box.xml", problems), problems)
    return box, [each.text for each in problems]


def test_their_values_are_read_back_by_their_keys():
    box, _ = read('<toy size="1"/><lid size="2"/><toy size="3"/>')
    assert (LID.of(box).size, [each.size for each in TOYS.of(box)]) == (2, [1, 3])


def test_one_that_is_not_written_has_its_default():
    box, _ = read("")
    assert (LID.of(box), TOYS.of(box)) == (None, ())


def test_they_count_when_elements_are_compared():
    assert read('<lid size="1"/>')[0] == read('\n<lid size="1"/>')[0] != read('<lid size="2"/>')[0]


def test_a_misspelt_one_gets_a_hint():
    assert read("<lidd/>")[1] == ['<box> has no element <lidd>; did you mean "lid"?']


def test_one_can_be_reported_as_having_no_effect():
    warn_of_ignored(read('<lid size="1"/>')[0], ["lid", "toy"], "it is open", "", problems := Problems())
    assert [each.text for each in problems] == ["<lid> has no effect, because it is open; remove it"]


def test_the_schema_and_the_reference_have_them():
    assert etree.XMLSchema(etree.XML(as_xsd("box", Box).encode())).validate(etree.XML('<box><lid size="1"/></box>'))
    assert "`<toy>`" in as_markdown("box", Box)
