"""Compiles each statement once. Executing through SQLAlchemy would cost more than most of our statements do."""

import re
from collections import namedtuple
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import repeat
from typing import TYPE_CHECKING, Any, TypeAlias, cast
from weakref import WeakKeyDictionary

from sqlalchemy import BindParameter, Dialect, Executable
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.types import TypeEngine

Processor: TypeAlias = Callable[[Any], Any]

_MOST_KEPT = 2000


class Row(tuple[Any, ...]):
    """The type of the named tuples that queries return."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


@lru_cache(maxsize=1024)
def processor_of(kind: TypeEngine[Any], dialect: Dialect) -> Processor | None:
    """Returns what turns a value of this type into the driver's."""
    return kind.dialect_impl(dialect).bind_processor(dialect)


class Compiled:
    """A statement as SQL, with the conversions of its values and of its rows."""

    def __init__(self, statement: Any, dialect: Dialect, names: Sequence[str], key: Any) -> None:
        self._compiled = compiled = cast(
            SQLCompiler, statement.compile(None, dialect, column_keys=names, cache_key=key)
        )
        assert not compiled.literal_execute_params, "write such values into the SQL with `fixed`"
        self._dialect = dialect
        self._kinds = [each.type for each in getattr(statement, "exported_columns", ())]
        parameters = {name: each for each, name in compiled.bind_names.items()}
        self._processors = {
            name: found for name, each in parameters.items() if (found := processor_of(each.type, dialect))
        }
        self._lists = [name for name, each in parameters.items() if each.expanding]
        self._shapes: dict[tuple[int, ...], tuple[str, list[str]]] = {}
        self._row: tuple[type, list[tuple[int, Processor]]] | None = None
        self.words = frozenset(re.findall(r"\w+", compiled.string))
        """The names of the tables that it reads are among these."""

    def bind(self, values: Mapping[str, Any], literals: Sequence[BindParameter[Any]]) -> tuple[str, list[Any]]:
        """Returns the SQL, with positional parameters, and their values."""
        found = dict(self._compiled.construct_params(values, literals, escape_names=False))
        for name, process in self._processors.items():
            found[name] = list(map(process, found[name])) if name in self._lists else process(found[name])
        if not self._lists:
            return self._compiled.string, [found[name] for name in self._compiled.positiontup or ()]
        for name in self._lists:
            found[name] = _padded(list(found[name]))
        lengths = tuple(len(found[name]) for name in self._lists)
        if lengths not in self._shapes:
            expanded = self._compiled.construct_expanded_state(found, escape_names=False)
            items = [item for name in self._lists for item in expanded.parameter_expansion[name]]
            self._shapes[lengths] = expanded.statement, [*items, *(expanded.positiontup or ())]
        sql, names = self._shapes[lengths]
        found.update(zip(names, [item for name in self._lists for item in found[name]], strict=False))
        return sql, [found[name] for name in names[sum(lengths) :]]

    def rows(self, plain: Sequence[Any], columns: Callable[[], Iterable[tuple[str, object]]]) -> list[Row]:
        """Converts the driver's rows. `columns` gives the name and the driver's type of each column."""
        if not plain:
            return []
        row_type, processors = self._row = self._row or self._describe(list(columns()))
        if processors:
            by_column: list[Any] = list(zip(*plain, strict=True))
            for position, process in processors:
                if by_column[position].count(None) < len(plain):
                    by_column[position] = map(process, by_column[position])
            return list(map(tuple.__new__, repeat(row_type), zip(*by_column, strict=True)))
        return list(map(tuple.__new__, repeat(row_type), plain))

    def _describe(self, columns: Sequence[tuple[str, object]]) -> tuple[type, list[tuple[int, Processor]]]:
        typed = zip(self._kinds, columns, strict=True) if self._kinds else ()
        found = (kind.dialect_impl(self._dialect).result_processor(self._dialect, code) for kind, (_, code) in typed)
        row_type = namedtuple("Row", [name for name, _ in columns], rename=True)  # type: ignore[misc]
        return row_type, [(position, process) for position, process in enumerate(found) if process]


def _padded(items: list[Any]) -> list[Any]:
    """A repeated item changes no IN condition. It keeps the lengths few, so that each has been prepared before."""
    return items and items + items[-1:] * ((1 << (len(items) - 1).bit_length()) - len(items))


class Compiler:
    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self._by_structure: dict[object, Compiled] = {}
        self._by_identity: WeakKeyDictionary[Executable, dict[tuple[str, ...], Any]] = WeakKeyDictionary()

    def bind(self, statement: Executable, values: Mapping[str, Any]) -> tuple[Compiled, str, list[Any]]:
        variants, names = self._by_identity.setdefault(statement, {}), tuple(values)
        if names not in variants:
            variants[names] = self._compile(statement, names)
        compiled, literals = variants[names]
        return compiled, *compiled.bind(values, literals)

    def _compile(self, statement: Any, names: tuple[str, ...]) -> tuple[Compiled, Sequence[BindParameter[Any]]]:
        """Statements that differ only in their literal values share one compilation, as they do in SQLAlchemy."""
        key = statement._generate_cache_key()
        if not (compiled := self._by_structure.get((key.key, names))):
            if len(self._by_structure) >= _MOST_KEPT:
                self._by_structure.clear()
            compiled = self._by_structure[key.key, names] = Compiled(statement, self.dialect, names, key)
        return compiled, key.bindparams
