"""The stored form of the index by which runs are found. A change to it needs a migration that builds it again.

An entry is 64 bits: 24 of a value's hash, 8 of its name's hash, and the low 32 of the run's id. It says only that the
run may have that value, so an entry that is out of date does no harm.
"""

from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any
from unicodedata import normalize
from zlib import crc32

from orchestrator.model.fields import as_text, named_values

JOB_ID, MESSAGE_ID, USER = "\0job id", "\0message id", "\0user"
"""The names under which these are entered. No field has such a name."""

ID_BITS = 0xFFFFFFFF
_VALUE_BITS, _VALUE_SHIFT, _NAME_SHIFT, _BUCKET_SHIFT = 0xFFFFFF, 40, 32, 56


def folded(text: str) -> str:
    """Returns the text without what a person would not tell apart: case, outer spaces, and how accents are encoded."""
    return (text.lower() if text.isascii() else normalize("NFC", text.casefold())).strip()


@lru_cache(maxsize=4096)
def _name_bits(name: str) -> int:
    return (crc32(folded(name).lstrip("@").encode(errors="backslashreplace")) & 0xFF) << _NAME_SHIFT


def _value_bits(text: str) -> int:
    return (crc32(folded(text).encode(errors="backslashreplace")) & _VALUE_BITS) << _VALUE_SHIFT


def entries_for(documents: Iterable[tuple[int, Mapping[str, Any]]]) -> "array[int]":
    """Each document comes after the id of its run."""
    entries = array("Q")
    for run_id, document in documents:
        run_id &= ID_BITS
        for name, value in document.items():
            if isinstance(value, str):
                entries.append(_value_bits(value) | _name_bits(name) | run_id)
            elif isinstance(value, dict | list):
                inner = named_values(value, (name,))
                entries.extend({_value_bits(text) | _name_bits(path[-1]) | run_id for path, text in inner})
            elif value is not None:
                entries.append(_value_bits(as_text(value)) | _name_bits(name) | run_id)
    return entries


def range_of(name: str | None, text: str) -> range:
    """Returns the entries that stand for this value under this name, or under any."""
    if name is None:
        return range(low := _value_bits(text), low + (1 << _VALUE_SHIFT))
    return range(low := _value_bits(text) | _name_bits(name), low + (1 << _NAME_SHIFT))


def bucket_of(entry: int) -> int:
    return entry >> _BUCKET_SHIFT


def in_buckets(entries: Iterable[int]) -> Iterator[tuple[int, bytes]]:
    """Sorts the entries, and yields each bucket that has any."""
    ordered, start = array("Q", sorted(entries)), 0
    while start < len(ordered):
        bucket = bucket_of(ordered[start])
        end = bisect_left(ordered, bucket + 1 << _BUCKET_SHIFT, start)
        yield bucket, ordered[start:end].tobytes()
        start = end
