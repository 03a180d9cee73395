"""PostgreSQL's arrays and ranges, whose parts follow the rules of their own type."""

import re
from dataclasses import dataclass
from typing import Any
from zoneinfo import ZoneInfo

from orchestrator.data.columns.base import ColumnType, Notation
from orchestrator.data.columns.json_values import as_cell, as_json, read_json
from orchestrator.model.problems import quoted

_QUOTED = r'"(?:[^"\\]++|\\.|"")*+"'
_ARRAY_TOKEN = re.compile(rf'\s*+(?:(?P<sign>[{{}},])|(?P<value>{_QUOTED}|[^{{}},"\\]++)|.)', re.DOTALL)
_BOUND = rf'{_QUOTED}|[^,"\\\[\]()]*+'
_RANGE = re.compile(rf"([\[(])\s*+({_BOUND}),\s*+({_BOUND})([\])])", re.DOTALL)


def _unquoted(part: str) -> str:
    return re.sub(r'(?s)\\(.)|"(")', r"\1\2", part[1:-1]) if part.startswith('"') else part.strip()


def _from_literal(kind: ColumnType, part: str, notation: Notation) -> str:
    """Converts one part of a literal. Outside quotes the comma separates parts, so the point is the decimal sign."""
    return _converted(kind, _unquoted(part), notation.zone, notation.decimal if part.startswith('"') else ".")


def _converted(kind: ColumnType, part: str, zone: ZoneInfo, decimal: str | None) -> str:
    value = kind.convert(part, Notation(zone, decimal=decimal, is_surveyed=True))
    return '"' + re.sub(r'["\\]', r"\\\g<0>", value) + '"'


@dataclass(frozen=True)
class Array(ColumnType):
    element: ColumnType

    def convert(self, text: str, notation: Notation) -> str:
        no_list = ValueError(f'{quoted(text)} is no list; write it as ["a", "b"] or as {{a,b}}')

        def rewritten(token: re.Match[str]) -> str:
            if token["sign"] or (token["value"] or "").strip().upper() == "NULL":
                return token[0]
            if not token["value"]:
                raise no_list
            return _from_literal(self.element, token["value"], notation)

        if found := re.fullmatch(r"(?s)((?:\[-?[0-9]+:-?[0-9]+\])+=)?(\{.*\})", text.strip()):
            return (found[1] or "") + _ARRAY_TOKEN.sub(rewritten, found[2])
        try:
            values = read_json(text)
        except ValueError:
            raise no_list from None
        if not isinstance(values, list):
            raise no_list
        return self._literal(values, notation)

    def _literal(self, value: Any, notation: Notation, *, is_inner: bool = False) -> str:
        if value is None:
            return "NULL"
        if isinstance(value, list) and not (is_inner and self.element.holds_json):
            return "{" + ",".join(self._literal(each, notation, is_inner=True) for each in value) + "}"
        text = as_json(value) if self.element.holds_json else as_cell(value) or ""
        return _converted(self.element, text, notation.zone, notation.decimal)


@dataclass(frozen=True)
class RangeType(ColumnType):
    bound: ColumnType

    def convert(self, text: str, notation: Notation) -> str:
        if text.strip().lower() == "empty":
            return "empty"
        if not (found := _RANGE.fullmatch(text.strip())):
            raise ValueError(f"{quoted(text)} is no range such as [1,10)")
        low, high = (part and _from_literal(self.bound, part, notation) for part in found.group(2, 3))
        return f"{found[1]}{low},{high}{found[4]}"
