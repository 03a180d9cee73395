"""Paths such as `options/tags[2]`, into an outgoing message or into a Request's fields."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from orchestrator.model.lists import as_list
from orchestrator.model.problems import Refusal, quoted

Path = tuple[str | int, ...]
"""Names, and positions in lists counted from 1. The empty path is the whole message."""

_PART = re.compile(r"([^\[\]/]*)((?:\[\s*[1-9]\d{0,5}\s*\])*)")
_DEPTH_LIMIT = 64


class Absent:
    """No such field, which is neither nil nor empty."""


def parse_path(text: str) -> Path:
    if text.strip() == ".":
        return ()
    path: list[str | int] = []
    for part in text.split("/"):
        match = _PART.fullmatch(part.strip())
        if not match or not (match[1] or (match[2] and not path)):
            raise ValueError("is not a path such as options/tags[2]; positions count from 1")
        path += [match[1].strip()] if match[1] else []
        path += map(int, re.findall(r"\d+", match[2]))
    if len(path) > _DEPTH_LIMIT:
        raise ValueError(f"is more than {_DEPTH_LIMIT} steps deep")
    return tuple(path)


def show_path(path: Path) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f"/{step}" for step in path).lstrip("/") or "."


def find(tree: Any, path: Path) -> Any:
    """A single value counts as a list of one, since XML cannot tell them apart."""
    for taken, step in enumerate(path):
        if isinstance(step, int):
            items = as_list(tree)
            tree = items[step - 1] if step <= len(items) else Absent
        elif isinstance(tree, list):
            found = [find(item, path[taken:]) for item in tree]
            return Absent if any(each is Absent for each in found) else found
        else:
            tree = tree.get(step, Absent) if isinstance(tree, dict) else Absent
    return tree


def nest(values: Iterable[tuple[Path, Any]]) -> Any:
    """Builds the tree. The paths have passed `clashes`."""
    top: dict[str, Any] = {}
    for path, value in values:
        holder: Any = top
        key: str | int = ""
        for step in path:
            if isinstance(holder, dict):
                holder = holder.setdefault(key, [] if isinstance(step, int) else {})
            else:
                if holder[key] is Absent:
                    holder[key] = [] if isinstance(step, int) else {}
                holder = holder[key]
            if isinstance(step, int):
                holder.extend([Absent] * (step - len(holder)))
            key = step - 1 if isinstance(step, int) else step
        holder[key] = value
    return top.get("", {})


def leaves(path: Path, tree: Any) -> Iterator[tuple[Path, Any]]:
    """The reverse of `nest`. An empty list is a leaf too, and an empty structure is an empty text, as in XML."""
    if tree == {} and path:
        yield path, ""
    elif isinstance(tree, dict):
        for name, value in tree.items():
            yield from leaves((*path, name), value)
    elif isinstance(tree, list) and tree:
        for position, value in enumerate(tree, 1):
            yield from leaves((*path, position), value)
    else:
        yield path, tree


def clashes(paths: Sequence[Path]) -> Iterator[tuple[int, str]]:
    """The paths, by number, that cannot stand in one tree with the others, and why."""
    prefixes = {path[:length] for path in paths for length in range(len(path) + 1)}
    roles: dict[Path, str] = {}
    for number, path in enumerate(paths):
        for length in range(len(path) + 1):
            prefix = path[:length]
            step = path[length] if length < len(path) else None
            role = "a value" if step is None else "a list" if isinstance(step, int) else "a structure"
            if step is None and roles.get(prefix) == role:
                yield number, f"is given twice; keep one, or number them: {show_path((*path, 1))}"
            elif roles.setdefault(prefix, role) != role:
                yield number, f'makes "{show_path(prefix)}" {role}, but another parameter makes it {roles[prefix]}'
            elif isinstance(step, int) and step > 1 and (*prefix, step - 1) not in prefixes:
                yield number, f'leaves a gap in its list; add "{show_path((*prefix, step - 1))}", or renumber'
            else:
                continue
            break


def fields_from_paths(given: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """Builds fields from a person's input: `a/b` nests, and a name that is given twice makes a list."""
    values: dict[Path, list[str]] = {}
    for name, value in given:
        try:
            if not (path := parse_path(name)) or isinstance(path[0], int):
                raise ValueError
        except ValueError:
            raise Refusal(f"{quoted(name)} cannot be the FIELD of FIELD=VALUE, as in StartDate=2027-01-31") from None
        values.setdefault(path, []).append(value)
    for number, text in clashes(list(values)):
        raise Refusal(f'the field "{show_path(list(values)[number])}" {text}')
    fields: dict[str, Any] = nest((path, some if some[1:] else some[0]) for path, some in values.items())
    return fields
