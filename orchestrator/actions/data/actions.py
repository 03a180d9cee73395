"""Compiles `<sql>`, `<extract>` and `<import>` into actions whose tasks a worker performs."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import timedelta

from orchestrator.actions.data.layouts import extract_layout, import_layout
from orchestrator.actions.data.locations import Location, checked_name, compile_location, fixed_folder
from orchestrator.actions.data.places import database_address, find_database, secrets_of, user_of
from orchestrator.actions.data.settings import Extract, Import, OnDatabase, Sql
from orchestrator.actions.data.statements import WORK_TABLE, CompiledStatement, compile_statement
from orchestrator.actions.ignored_settings import check_parameters
from orchestrator.actions.local import LocalAction, worker_group
from orchestrator.actions.parameters import Binding, Place, Type, Unmappable, compile_parameters, implied
from orchestrator.actions.scope import Scope
from orchestrator.actions.templates import all_of, text_of
from orchestrator.config.elements import by_name
from orchestrator.config.ignored import refuse_ignored, warn_of_ignored
from orchestrator.config.values import truth
from orchestrator.data import orders
from orchestrator.data.addresses import DatabaseAddress, kind_of_database, matches
from orchestrator.data.layouts import is_xml_name
from orchestrator.model.problems import quoted
from orchestrator.model.runs import DATA_GROUP, Job
from orchestrator.model.tasks import Task

_IS_SWITCH_OF_KEYS = re.compile(r"(?i)PRAGMA\s+foreign_keys\s*[=(]\s*(OFF|FALSE|NO|0)")
_WRITING_VERBS = "INSERT", "UPDATE", "DELETE", "MERGE", "REPLACE"
_ANY_NAME = "name"
_MANIFEST_WAIT = timedelta(hours=1)


class _Parts:
    """What the three have in common."""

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
        self._locations: list[Location] = []

    def statements(self, texts: Sequence[str], setting: str) -> list[CompiledStatement]:
        at = self._settings.position(setting)
        found = [compile_statement(each, at, self._known, self._scope, self.kind) for each in texts]
        self._used += [binding for statement in found for binding in statement.bindings]
        return found

    def field(self, name: str, default: str) -> Binding:
        self._used.append(implied(name, name, Type.DYNAMIC, self._settings.at, self._scope, default=default))
        return self._used[-1]

    def location(self, written: str, batch_code: str, setting: str = "file", **more: str) -> Location | None:
        at, scope = self._settings.position(setting), self._scope
        known = {
            name: implied(name, value, Type.STATIC, at, scope)
            for name, value in {"batchCode": batch_code, **more}.items()
        }
        for name, meaning in (("batchNumber", "run_id"), ("rerunNumber", "rerun_number")):
            known[name] = implied(name, meaning, Type.CONTEXT, at, scope)
        if location := compile_location(written, at, known | self._known, scope):
            self._locations.append(location)
            self._used += location.rest.bindings
        return location

    def address(self, job: Job) -> DatabaseAddress:
        assert self.database
        return database_address(self.database, job.secrets, self._scope.zone)

    @property
    def outlives_workers(self) -> bool:
        """Whether the database goes on with a statement whose client is gone, until a cleanup stops it."""
        return self.kind == "mysql"

    def action(
        self, noun: str, task: Callable[[Job], Task], cleaning: Callable[[Job], Task] | None, *outputs: str
    ) -> LocalAction:
        assert self.database
        settings, scope = self._settings, self._scope
        for each in self._declared:
            if each not in self._used:
                scope.problems.warn(each.at, f'nothing uses the parameter "{each.name}"')
        places = (self.database, *(self._locations[0].places if self._locations else ()))
        group = worker_group(DATA_GROUP + scope.identifier, settings, scope, user_of(self.database))
        common = group, all_of(self._used), task, settings.idempotent, scope.inherited_secrets
        return LocalAction(noun, *common, DATA_GROUP, secrets_of(places, scope), outputs, cleaning, places)


def compile_sql(settings: Sql, scope: Scope) -> LocalAction | None:
    parts, problems = _Parts(settings, scope), scope.problems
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


def compile_extract(settings: Extract, scope: Scope) -> LocalAction | None:
    parts, problems, code = _Parts(settings, scope), scope.problems, settings.batch_code or scope.identifier
    [query] = parts.statements([settings.query], "query")
    if query.verb in _WRITING_VERBS:
        problems.error_unless_stored(settings.position("query"), "an extract changes nothing; do that in a <sql> step")
    location = parts.location(settings.file, code, threadNumber=orders.THREAD_NUMBER)
    layout = extract_layout(settings, problems)
    root, manifest = (
        parts.field("xmlRootName", settings.root_name),
        parts.field("manifestOption", str(settings.manifest)),
    )
    if not parts.database or not location:
        return None

    def cleaning(job: Job) -> orders.RemoveDrafts:
        sessions = orders.CleanUp(parts.address(job), (), job.mark) if parts.outlives_workers else None
        return orders.RemoveDrafts(location.folder(job.secrets), job.mark, sessions)

    def task(job: Job) -> orders.WriteExtract:
        root_name = text_of(root, job).strip() or settings.root_name
        if not is_xml_name(root_name):
            raise root.refusal(f"{quoted(root_name)} cannot be a name in XML")
        try:
            has_manifest = truth(text_of(manifest, job).strip() or str(settings.manifest))
        except ValueError:
            raise manifest.refusal("it is neither Y nor N") from None
        manifest_name = f"{code}_{job.run_id}{f'_{job.rerun}' if job.rerun else ''}.manifest.json"
        return orders.WriteExtract(
            parts.address(job),
            query.for_job(job),
            cleaning(job),
            location.name_for(job),
            replace(layout, root_name=None if root_name.lower() == "suppress" else root_name),
            (settings.threads.count, settings.threads.by) if settings.threads else None,
            manifest_name if has_manifest else None,
            settings.overwrite,
            job.done,
        )

    return parts.action("extract", task, cleaning, "File", "Files", "Records")


def compile_import(settings: Import, scope: Scope) -> LocalAction | None:
    parts, layout = _Parts(settings, scope), import_layout(settings, scope.problems)
    location, asked = parts.location(settings.file, scope.identifier), parts.field("File", "")
    if not parts.database or not location:
        return None
    moved = _moved_to(settings, location, parts, scope)

    def cleaning(job: Job) -> orders.RemoveDrafts:
        return orders.RemoveDrafts(None, job.mark)

    def removal(job: Job) -> orders.RemoveLoaded | None:
        if moved:
            return orders.RemoveLoaded(moved.folder(job.secrets), moved.name_for(job).removesuffix(_ANY_NAME))
        return orders.RemoveLoaded(None) if settings.delete else None

    def task(job: Job) -> orders.LoadFiles:
        pattern, named = location.name_for(job), text_of(asked, job).strip()
        name = named.removeprefix(location.shown)
        # An extract before it gives the first of its Files as File, which must not keep this from the others.
        written = files if isinstance(files := job.fields.get("Files"), list) else [files]
        if named in written and (written[1:] or not matches(name, pattern)):
            named = name = ""
        if named and not matches(checked_name(name) if "://" not in name else "", pattern):
            raise Unmappable(f"the File {quoted(named)} is not one of {location.shown}{pattern}")
        return orders.LoadFiles(
            import_target(settings, parts.address(job)),
            location.folder(job.secrets),
            name or pattern,
            not named and bool(re.search(r"[*?]", pattern)),
            layout,
            settings.manifest,
            job.due_at + _MANIFEST_WAIT if "file_name" in job.context else None,
            settings.max_size,
            settings.same_content,
            removal(job),
            job.run_id,
            job.attempt > 1,
            job.done,
            job.mark,
        )

    return parts.action("import", task, cleaning, "Files", "Records")


def import_target(settings: Import, database: DatabaseAddress) -> orders.ImportTarget:
    return orders.ImportTarget(database, settings.table, settings.ledger, settings.sheet, fixed_folder(settings.file))


def _moved_to(settings: Import, source: Location, parts: _Parts, scope: Scope) -> Location | None:
    """A file keeps its path below the pattern's folder, so it cannot match the pattern again in a deeper folder."""
    if not settings.move_to:
        return None
    at, folder = settings.position("move_to"), settings.move_to.rstrip("/\\")
    moved = parts.location(f"{folder}/{_ANY_NAME}", scope.identifier, "move_to")
    if settings.delete:
        scope.problems.error(at, "a file is either moved or deleted; remove <move_to> or <delete>")
    elif moved and moved.storage != source.storage:
        scope.problems.error(at, "<move_to> has to be in the same storage as <file>")
    elif re.search(r"[*?]", folder) or (moved and moved.shown == source.shown and not moved.rest.bindings):
        scope.problems.error(at, "<move_to> has to name one folder, other than that of <file>")
    return moved
