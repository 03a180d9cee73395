"""The base of values that every run makes several of. A frozen dataclass costs ten times as much to make or copy."""

from typing import Any, Self

import msgspec
from msgspec.structs import replace


class Value(msgspec.Struct, frozen=True):
    def but(self, **changes: Any) -> Self:
        return replace(self, **changes)
