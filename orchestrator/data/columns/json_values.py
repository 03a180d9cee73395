"""JSON that loses no digit and no repeated key on its way through Python."""

import json
import re
from collections import Counter
from typing import Any

import msgspec

from orchestrator.data.columns.base import Number
from orchestrator.model.fields import JSON_DEPTH_LIMIT, is_too_deep
from orchestrator.model.problems import quoted

TOO_DEEP = f"it is nested more than {JSON_DEPTH_LIMIT} deep"
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {quoted(key)} is there twice, so one of its values would be lost")
    return found


DECODER = json.JSONDecoder(parse_float=Number, parse_constant=Number, object_pairs_hook=_without_repeats)
_LENIENT = json.JSONDecoder(parse_float=Number)


def read_json(text: str, *, may_repeat_keys: bool = False) -> Any:
    try:
        value = (_LENIENT if may_repeat_keys else DECODER).decode(text)
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    check_json(text, value)
    return value


def check_json(text: str, value: Any) -> None:
    if len(text) > 2 * JSON_DEPTH_LIMIT and is_too_deep(text, value):
        raise ValueError(TOO_DEEP)
    if _SURROGATE.search(text) and re.search("[\ud800-\udfff]", json.dumps(value, ensure_ascii=False)):
        raise ValueError("it has half of a surrogate pair, which is no character")


def as_json(value: Any) -> str:
    return msgspec.json.encode(value, enc_hook=lambda number: msgspec.Raw(str(number))).decode()


def as_cell(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else (Number if type(value) is int else str)(as_json(value))
