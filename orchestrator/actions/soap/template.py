"""A rendered envelope with holes in it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from orchestrator.actions.parameters import Binding, Masked
from orchestrator.actions.soap.simple_types import Writer
from orchestrator.model.fields import as_text
from orchestrator.model.xml_text import NEEDS_ESCAPING, escape_attribute, escape_text

_MARKER = re.compile("\ue000(\\w+)\ue001")


class Filling(Enum):
    VALUE = auto()
    NIL = auto()
    NO_ITEMS = auto()
    """An empty list."""
    UNSEEN = auto()
    """A structure or a type that only a Request will supply, so that `check` cannot validate it."""


@dataclass(slots=True)
class Hole:
    number: int
    filling: Filling | str
    """What fills the hole. A string is the name of a type, for `@xsi:type`."""
    is_foreseen: bool = False
    """Whether the hole is a placeholder, during `check`, for a value that only a run will have."""
    write: Writer = str
    is_attribute: bool = False
    is_written: bool = True

    @property
    def marker(self) -> str:
        return f"\ue000{self.number}\ue001"


class EnvelopeTemplate:
    def __init__(self, envelope: str, holes: Sequence[Hole]) -> None:
        self._pieces = _MARKER.split(envelope)
        names = self._pieces[1::2]
        self._holes = [hole for hole in holes if hole.filling is Filling.VALUE]
        self._typed = [(hole.number, hole.write) for hole in self._holes if hole.write is not str]
        self._extras = [name for name in names if not name.isdigit()]
        self._order = [int(name) if name.isdigit() else len(holes) + self._extras.index(name) for name in names]

    def fill(self, bindings: Sequence[Binding], values: Sequence[Any], extras: Mapping[str, str]) -> bytes:
        """Fills each hole with its value. `extras` fills the holes that are not parameters, and is XML already."""
        texts = [value if isinstance(value, str) else as_text(value) or "" for value in values]
        number = 0
        try:
            for number, write in self._typed:
                if not isinstance(texts[number], Masked):
                    texts[number] = write(texts[number])
            for hole in self._holes if NEEDS_ESCAPING("".join(texts)) else ():
                if NEEDS_ESCAPING(texts[number := hole.number]):
                    texts[number] = (escape_attribute if hole.is_attribute else escape_text)(texts[number])
        except ValueError as error:
            raise bindings[number].refusal(str(error)) from None
        texts += [extras[name] for name in self._extras]
        pieces = self._pieces.copy()
        pieces[1::2] = [texts[position] for position in self._order]
        return "".join(pieces).encode()
