"""Compiles `<sql>`, and the parts that it shares with `<extract>` and `<import>`."""

import re
from collections.abc import Callable, Sequence

from orchestrator.actions.local import LocalAction, worker_group
from orchestrator.actions.parameters import Binding, Place, check_parameters, compile_parameters
from orchestrator.actions.place_settings import DataPlace
from orchestrator.actions.places import database_address, find_database, secrets_of, user_of
from orchestrator.actions.protocol import ActionType
from orchestrator.actions.scope import Scope
from orchestrator.actions.sql.settings import OnDatabase, Sql
from orchestrator.actions.sql.statements import WORK_TABLE, CompiledStatement, compile_statement
from orchestrator.actions.templates import all_of
from orchestrator.config.elements import by_name
from orchestrator.config.ignored import refuse_ignored, warn_of_ignored
from orchestrator.data import orders
from orchestrator.data.addresses import DatabaseAddress, kind_of_database
from orchestrator.data.tasks import DataOrder, DataTask
from orchestrator.model.runs import ActionKind, Job

_IS_SWITCH_OF_KEYS = re.compile(r"(?i)PRAGMA\s+foreign_keys\s*[=(]\s*(OFF|FALSE|NO|0)")


class DataActionBuilder:
    """Gathers the database, the parameters and the statements of a data action, and then builds the action."""

    def __init__(self, settings: OnDatabase, scope: Scope) -> None:
        self.database = find_database(settings.database, settings.at, scope)
        self.kind = kind_of_database(self.database.url) if self.database else ""
        self._settings, self._scope = settings, scope
        self._declared = compile_parameters(settings.parameters, scope, [Place.BODY, Place.PATH], flat=[Place.BODY])
        check_parameters(settings.parameters, Place.BODY, scope.problems)
        for group in (each for each in settings.parameters if each.into and not each.joined_by):
            refuse_ignored(group, ["into"], "SQL takes each parameter by its own name", "", scope.problems)
        self._known = {each.name: each for each in self._declared}
        self._used: list[Binding] = []
        self._storages: Sequence[DataPlace] = ()

    def statements(self, texts: Sequence[str], setting: str) -> list[CompiledStatement]:
        at = self._settings.position(setting)
        found = [compile_statement(each, at, self._known, self._scope, self.kind) for each in texts]
        self._used += [binding for statement in found for binding in statement.bindings]
        return found

    def address(self, job: Job) -> DatabaseAddress:
        assert self.database
        return database_address(self.database, job.secrets, self._scope.zone)

    @property
    def outlives_workers(self) -> bool:
        """Whether the database goes on with a statement whose client is gone, until a cleanup stops it."""
        return self.kind == "mysql"

    def action(
        self, noun: str, order: Callable[[Job], DataOrder], cleaning: Callable[[Job], DataOrder] | None, *outputs: str
    ) -> LocalAction:
        assert self.database
        settings, scope = self._settings, self._scope
        for each in self._declared:
            if each not in self._used:
                scope.problems.warn(each.at, f'nothing uses the parameter "{each.name}"')
        places = (self.database, *self._storages)
        return LocalAction(
            noun=noun,
            settings=settings,
            group=worker_group(
                f"job {scope.identifier}", ActionKind.TRANSACTION, settings, scope, user_of(self.database)
            ),
            bindings=all_of(self._used),
            task=lambda job: DataTask(order(job)),
            inherited_secrets=scope.inherited_secrets,
            reuse_key=DataTask,
            secrets=secrets_of(places, scope),
            output_names=outputs,
            cleaning=(lambda job: DataTask(cleaning(job))) if cleaning else None,
            places=places,
        )


def compile_sql(settings: Sql, scope: Scope) -> LocalAction | None:
    parts, problems = DataActionBuilder(settings, scope), scope.problems
    texts = {name: group.statements for name, group in by_name(settings.groups, "group", problems).items()}
    if bool(texts) == bool(settings.statements) or not all(texts.values()):
        problems.error(settings.at, "<sql> holds either <statement>s, or <group>s that each hold some")
    where = "groups" if texts else "statements"
    groups = {name: parts.statements(each, where) for name, each in (texts or {where: settings.statements}).items()}
    cleanup = parts.statements(settings.cleanup, "cleanup")
    if not texts:
        warn_of_ignored(settings, ["parallel"], "there are no <group>s", "", problems)
    if settings.transaction and any(_IS_SWITCH_OF_KEYS.match(each.text) for some in groups.values() for each in some):
        way_out = "add ?foreign_keys=off to the <url> of a <Database> for this step"
        problems.error_unless_stored(settings.at, f"SQLite ignores PRAGMA foreign_keys in a transaction; {way_out}")
    if not parts.database:
        return None
    if not cleanup and any(WORK_TABLE in each.text for some in groups.values() for each in some):
        problems.warn(
            settings.at, f"nothing drops {WORK_TABLE}; add <cleanup>DROP TABLE IF EXISTS {WORK_TABLE}</cleanup>"
        )

    def cleaning(job: Job) -> orders.CleanUp:
        return orders.CleanUp(parts.address(job), tuple(each.for_job(job) for each in cleanup), job.mark)

    def task(job: Job) -> orders.RunSql:
        filled = {name: tuple(each.for_job(job) for each in some) for name, some in groups.items()}
        return orders.RunSql(
            cleaning(job), filled, job.done, settings.parallel, settings.transaction, settings.idempotent
        )

    return parts.action("SQL step", task, cleaning if cleanup or parts.outlives_workers else None, "Rows")


SQL = ActionType("sql", Sql, compile_sql, "The action, if it is SQL.")
