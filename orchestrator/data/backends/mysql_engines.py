"""Finds the tables of MariaDB and MySQL that cannot roll back, also behind views, triggers and routines."""

import re
from typing import Any

from orchestrator.data.backends.base import DataBackend
from orchestrator.model.problems import Refusal

_WITHOUT_ROLLBACK = """
SELECT table_schema, table_name, engine FROM information_schema.tables
WHERE table_schema = :schema AND engine IN (SELECT engine FROM information_schema.engines WHERE transactions <> 'YES')
"""
_DEFINITIONS = """
SELECT table_name, view_definition, 1 FROM information_schema.views WHERE table_schema = :schema
UNION ALL SELECT event_object_table, action_statement, event_manipulation = 'INSERT'
FROM information_schema.triggers WHERE event_object_schema = :schema
UNION ALL SELECT routine_name, routine_definition, 0 FROM information_schema.routines WHERE routine_schema = :schema
"""


def _mentions(sql: str, name: str) -> bool:
    return bool(re.search(rf"(?i)(?<![\w$])(?<!new\.)(?<!old\.){re.escape(name)}(?![\w$])", sql))


class Engines:
    def __init__(self, backend: DataBackend) -> None:
        self._backend = backend
        self._schemas = [name for (name,) in backend.fetch("SHOW SCHEMAS") if name != "information_schema"]

    def _in_schemas(self, query: str, own: str, sql: str) -> list[Any]:
        """Runs the query for the `own` schema and for each schema that the SQL names."""
        named = {own, *re.findall(r"([\w$-]+)[`\"]?\s*\.", sql)}
        return [row for name in self._schemas if name in named for row in self._backend.fetch(query, schema=name)]

    def without_rollback(self, schema: str, sql: str) -> list[Any]:
        return self._in_schemas(_WITHOUT_ROLLBACK, schema, sql)

    def check(self, schema: str, name: str) -> None:
        reached = self._reached_from(schema, name)
        sql, is_hidden = " ".join(filter(None, reached)), not all(reached)
        for its_schema, table, engine in self.without_rollback(schema, sql):
            cause = f"the table {table} has the engine {engine}, which cannot roll back"
            way_out = f"convert it with ALTER TABLE {table} ENGINE=InnoDB"
            if (its_schema, table) == (schema, name) or _mentions(sql, table):
                raise Refusal(f"{cause}, so a bad file would be loaded in part; {way_out}")
            if is_hidden:
                way_out += ", or let this user read the definitions of views, triggers and routines"
                raise Refusal(f"{cause}, and {name} may lead to it; {way_out}")

    def _reached_from(self, schema: str, name: str) -> set[str | None]:
        """The definitions of everything that an insert may trigger. One that this user may not read is empty."""
        rows = self._in_schemas(_DEFINITIONS, schema, "")
        reached = {sql for owner, sql, is_on_insert in rows if owner == name and is_on_insert}
        while known := " ".join(filter(None, reached)):
            rows = self._in_schemas(_DEFINITIONS, schema, known)
            if not (more := {sql for owner, sql, _ in rows if owner != name and _mentions(known, owner)} - reached):
                break
            reached |= more
        return reached
