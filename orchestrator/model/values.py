"""The base of values that every run makes several of. A frozen dataclass costs ten times as much to make or copy."""

from typing import Any, Self

import msgspec


class Value(msgspec.Struct, frozen=True):
    def but(self, **changes: Any) -> Self:
        return msgspec.structs.replace(self, **changes)
