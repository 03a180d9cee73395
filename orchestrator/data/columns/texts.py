"""Text, and the types that have few spellings: truth values, binary data, labels, identifiers and JSON."""

import ipaddress
import re
from collections.abc import Collection
from dataclasses import dataclass
from decimal import Decimal
from typing import Any
from uuid import UUID

from orchestrator.data.columns.base import ColumnType, Notation, Point, SheetNumber
from orchestrator.data.columns.json_values import read_json
from orchestrator.model.problems import hint, quoted

# Truth values, including the words that spreadsheets write in German, French, Spanish, Italian and Dutch.
TRUTHS = dict.fromkeys(("true", "t", "yes", "y", "on", "1", "wahr", "vrai", "verdadero", "vero", "waar"), "1") | (
    dict.fromkeys(("false", "f", "no", "n", "off", "0", "falsch", "faux", "falso", "onwaar"), "0")
)


def check_sheet_number(text: str) -> None:
    if isinstance(text, SheetNumber) and abs(float(text)) >= 1e15:
        raise ValueError(
            f"{quoted(text)} may have lost its last digits, since a spreadsheet keeps 15; store it as text in the sheet"
        )


@dataclass(frozen=True)
class Text(ColumnType):
    length: int | None = None
    """The maximum length. It is checked here because databases silently cut off spaces beyond it."""
    encoding: str | None = None
    """The column's encoding, if it would store a question mark for any character outside it."""
    is_text = True

    def takes_format(self, layout: str) -> bool:
        return True

    def convert_all(self, texts: list[str], notation: Notation) -> list[str] | None:
        joined = "".join(texts)
        if "\0" in joined or (self.encoding and not joined.isascii()):
            return None
        is_in_sheet = notation.point is Point.UNKNOWN and SheetNumber in set(map(type, texts))
        return None if is_in_sheet or (self.length and max(map(len, texts)) > self.length) else texts

    def convert(self, text: str, notation: Notation) -> str:
        check_sheet_number(text)
        if "\0" in text:
            raise ValueError("the value holds a NUL character; if the file is UTF-16, set <encoding>")
        if self.length and len(text) > self.length:
            raise ValueError(f"{quoted(text)} has {len(text):,} characters, and this column keeps {self.length:,}")
        if self.encoding and text.encode(self.encoding, "replace").decode(self.encoding) != text:
            raise ValueError(f"{quoted(text)} has characters that this column cannot keep; give it a Unicode type")
        return str(text)


class Truth(ColumnType):
    def plain(self, notation: Notation) -> str | None:
        return "true|false|TRUE|FALSE|[01tf]"

    def convert_all(self, texts: list[str], notation: Notation) -> list[str] | None:
        found = {text: text and self.convert(text, notation) for text in set(texts)}
        return list(map(found.__getitem__, texts))

    def convert(self, text: str, notation: Notation) -> str:
        if (found := TRUTHS.get(text.strip().lower())) is None:
            raise ValueError(f"{quoted(text)} is neither true nor false")
        return found

    def in_python(self, text: str) -> Any:
        return text == "1"


@dataclass(frozen=True)
class Binary(ColumnType):
    length: int | None = None
    """The exact length in bytes, for a column that would pad shorter data with zeros."""

    def convert(self, text: str, notation: Notation) -> str:
        if not (found := re.fullmatch(r"\s*(?:\\x|0x)((?:[0-9a-fA-F]{2})*+)\s*", text)):
            raise ValueError(f"{quoted(text)} is not binary data, which is written as \\x and hexadecimal")
        if self.length and len(found[1]) != 2 * self.length:
            raise ValueError(f"{quoted(text)} is not {self.length} bytes long, as every value of this column is")
        return f"\\x{found[1]}"

    def in_python(self, text: str) -> Any:
        return bytes.fromhex(text[2:])


@dataclass(frozen=True)
class Labels(ColumnType):
    """An enumeration. Labels must match exactly, though MySQL would accept another case or a label's position."""

    labels: Collection[str]
    is_set: bool = False

    @property
    def is_text(self) -> bool:  # type: ignore[override]
        return self.is_set or "" in self.labels

    def convert(self, text: str, notation: Notation) -> str:
        written = text if text in self.labels else text.strip()
        parts = written.split(",") if self.is_set else [written]
        for part in parts:
            if part not in self.labels:
                raise ValueError(f"{quoted(part)} is not one of this column's values{hint(part, self.labels)}")
        if len(set(parts)) < len(parts):
            raise ValueError(f"{quoted(text)} names a value twice, and this column would keep it once")
        return str(written)


@dataclass(frozen=True)
class Matching(ColumnType):
    """A type that keeps any value that matches the pattern."""

    pattern: str
    wanted: str

    def plain(self, notation: Notation) -> str | None:
        return self.pattern

    def convert(self, text: str, notation: Notation) -> str:
        if not re.fullmatch(self.pattern, written := text.strip()):
            raise ValueError(f"{quoted(text)} is not {self.wanted}")
        return written


class Uuid(ColumnType):
    def plain(self, notation: Notation) -> str | None:
        return "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"

    def convert(self, text: str, notation: Notation) -> str:
        if not re.fullmatch(r"\{?(-?[0-9a-fA-F]{4}){8}\}?", written := text.strip()):
            raise ValueError(f"{quoted(text)} is not a UUID")
        return str(UUID(written))


class IpAddress(ColumnType):
    def convert(self, text: str, notation: Notation) -> str:
        try:
            ipaddress.ip_interface(written := text.strip())
        except ValueError:
            raise ValueError(f"{quoted(text)} is not an IP address") from None
        return written


@dataclass(frozen=True)
class Json(ColumnType):
    is_parsed: bool = False
    """Whether the database keeps the values, and not the text."""
    has_doubles: bool = False
    holds_json = True

    def convert(self, text: str, notation: Notation) -> str:
        try:
            value = read_json(text, may_repeat_keys=not self.is_parsed)
        except ValueError as error:
            raise ValueError(f"{quoted(text)} is not JSON that this column can keep: {error}") from None
        if self.has_doubles and (rounded := _rounded_number(value)):
            raise ValueError(f"this column would round the number {quoted(rounded)}; write it as a string")
        return str(text)


def _rounded_number(value: Any) -> str | None:
    if isinstance(value, dict | list):
        return next(filter(None, map(_rounded_number, value.values() if isinstance(value, dict) else value)), None)
    if type(value) in (str, bool, type(None)) or (type(value) is int and -(2**63) <= value < 2**64):
        return None
    return None if Decimal(repr(float(str(value)))) == Decimal(value) else str(value)
