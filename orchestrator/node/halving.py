"""Finds the item that breaks a group of writes, so that it holds up no other."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


async def write_in_halves(
    items: Sequence[T],
    write: Callable[[Sequence[T]], Awaitable[object]],
    give_up: Callable[[T, Exception], Awaitable[object]],
    unless: tuple[type[Exception], ...] = (),
) -> None:
    """Writes the items together, or else each half of them, in order. The errors in `unless` are no item's fault."""
    try:
        await write(items)
    except unless:
        raise
    except Exception as error:
        if half := len(items) // 2:
            await write_in_halves(items[:half], write, give_up, unless)
            await write_in_halves(items[half:], write, give_up, unless)
        elif items:
            await give_up(items[0], error)
        else:
            raise
