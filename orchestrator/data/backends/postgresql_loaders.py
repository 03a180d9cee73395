"""Makes psycopg give an extract each value exactly as PostgreSQL has it."""

import re
from collections.abc import Callable
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

import msgspec
from psycopg.adapt import Loader
from psycopg.types.string import TextLoader

from orchestrator.data.backends.postgresql_types import TypeCatalog
from orchestrator.data.layouts import FileFormat, Layout

# Only these types convert exactly. In Python a month would become 30 days, and a number in JSON would lose digits.
_EXACT_IN_PYTHON = {"bool", "int2", "int4", "int8", "oid", "float4", "float8", "numeric", "bytea"}


def _loader(convert: Callable[[str], Any]) -> type[Loader]:
    class Converting(Loader):
        def load(self, data: Any) -> Any:
            text = str(data, "utf-8")
            try:
                return convert(text)
            except ValueError:
                return text  # Python has no value for infinity, 24:00:00 or a year BC.

    return Converting


def _with_whole_minutes(parse: Callable[[str], Any]) -> Callable[[str], Any]:
    """Keeps a time as text if its offset has seconds, as those before 1900 do. The JSON encoder would round it."""
    return lambda text: parse(text).isoformat() if text[-9:-8] in ("+", "-") else parse(text)


_TIMES = {
    "date": _loader(date.fromisoformat),
    "timestamp": _loader(datetime.fromisoformat),
    "time": _loader(time.fromisoformat),
    "timestamptz": _loader(_with_whole_minutes(datetime.fromisoformat)),
    "timetz": _loader(_with_whole_minutes(time.fromisoformat)),
}
_JSON_ON_ONE_LINE = _loader(lambda text: msgspec.Raw(re.sub("[\r\n]", " ", text)))


def read_exactly(cursor: Any, layout: Layout, catalog: TypeCatalog) -> None:
    is_json = layout.format in (FileFormat.JSON, FileFormat.JSONL)
    loaders = _TIMES | dict.fromkeys(("json", "jsonb") if is_json else (), _JSON_ON_ONE_LINE)
    if layout.decimal == "," or layout.for_spreadsheet or layout.format is FileFormat.XLSX:
        scale = catalog.money.scale or 0
        loaders["money"] = _loader(lambda text: Decimal(f"{_amount(text)}E-{scale}"))
    for kind in list(cursor.adapters.types):
        if kind.name not in _EXACT_IN_PYTHON:
            cursor.adapters.register_loader(kind.oid, loaders.get(kind.name, TextLoader))
        if kind.array_oid and (not is_json or kind.delimiter != ","):
            cursor.adapters.register_loader(kind.array_oid, TextLoader)


def _amount(money: str) -> str:
    return "-" * bool(re.search("[-(]", money)) + re.sub("[^0-9]", "", money)
