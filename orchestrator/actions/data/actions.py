"""Compiles `<sql>`, `<extract>` and `<import>` into actions whose tasks a worker performs."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import timedelta

from orchestrator.actions.data.locations import Location, checked_name, compile_location
from orchestrator.actions.data.places import database_address, find_database, secrets_of, user_of
from orchestrator.actions.data.settings import Extract, Import, OnDatabase, Sql, WithFile
from orchestrator.actions.data.statements import WORK_TABLE, CompiledStatement, compile_statement
from orchestrator.actions.local import LocalAction, worker_lane
from orchestrator.actions.parameters import Binding, Place, Type, Unmappable, compile_parameters, implied
from orchestrator.actions.scope import Scope
from orchestrator.actions.templates import all_of, text_of
from orchestrator.config.elements import by_name
from orchestrator.config.values import truth
from orchestrator.data import orders
from orchestrator.data.addresses import matches
from orchestrator.data.layouts import ColumnLayout, FileFormat, Layout, format_of, is_xml_name
from orchestrator.model.problems import quoted
from orchestrator.model.runs import DATA_LANE, Job
from orchestrator.model.tasks import Task

_MANIFEST_WAIT = timedelta(hours=1)


class _Parts:
    """What the three have in common."""

    def __init__(self, settings: OnDatabase, scope: Scope) -> None:
        self.database = find_database(settings.database, settings.at, scope)
        self._settings, self._scope = settings, scope
        self._declared = compile_parameters(settings.parameters, scope, [Place.BODY, Place.PATH], flat=[Place.BODY])
        self._known = {each.name: each for each in self._declared}
        self._used: list[Binding] = []
        self._location: Location | None = None

    def statements(self, texts: Sequence[str], setting: str) -> list[CompiledStatement]:
        found = [compile_statement(each, self._settings.position(setting), self._known, self._scope) for each in texts]
        self._used += [binding for statement in found for binding in statement.bindings]
        return found

    def field(self, name: str, default: str) -> Binding:
        self._used.append(implied(name, name, Type.DYNAMIC, self._settings.at, self._scope, default=default))
        return self._used[-1]

    def location(self, written: str, batch_code: str, **more: str) -> Location | None:
        at, scope = self._settings.position("file"), self._scope
        known = {
            name: implied(name, value, Type.STATIC, at, scope)
            for name, value in {"batchCode": batch_code, **more}.items()
        }
        for name, meaning in (("batchNumber", "run_id"), ("rerunNumber", "rerun_number")):
            known[name] = implied(name, meaning, Type.CONTEXT, at, scope)
        self._location = compile_location(written, at, known | self._known, scope)
        self._used += self._location.rest.bindings if self._location else ()
        return self._location

    def action(
        self, noun: str, task: Callable[[Job], Task], cleaning: Callable[[Job], Task] | None, *outputs: str
    ) -> LocalAction:
        assert self.database
        settings, scope = self._settings, self._scope
        for each in self._declared:
            if each not in self._used:
                scope.problems.warn(each.at, f'nothing uses the parameter "{each.name}"')
        places = (self.database, *(self._location.places if self._location else ()))
        lane = worker_lane(DATA_LANE + scope.identifier, settings, scope, user_of(self.database))
        common = lane, all_of(self._used), task, settings.idempotent, scope.inherited_secrets
        return LocalAction(noun, *common, DATA_LANE, secrets_of(places, scope), outputs, cleaning, places)


def compile_sql(settings: Sql, scope: Scope) -> LocalAction | None:
    parts, problems = _Parts(settings, scope), scope.problems
    texts = {name: group.statements for name, group in by_name(settings.groups, "group", problems).items()}
    if bool(texts) == bool(settings.statements) or not all(texts.values()):
        problems.error(settings.at, "<sql> holds either <statement>s, or <group>s that each hold some")
    where = "groups" if texts else "statements"
    groups = {name: parts.statements(each, where) for name, each in (texts or {where: settings.statements}).items()}
    cleanup = parts.statements(settings.cleanup, "cleanup")
    if not (database := parts.database):
        return None
    if not cleanup and any(WORK_TABLE in each.text for some in groups.values() for each in some):
        problems.warn(
            settings.at, f"nothing drops {WORK_TABLE}; add <cleanup>DROP TABLE IF EXISTS {WORK_TABLE}</cleanup>"
        )

    def cleaning(job: Job) -> orders.CleanUp:
        return orders.CleanUp(database_address(database, job.secrets), tuple(each.for_job(job) for each in cleanup))

    def task(job: Job) -> orders.RunSql:
        filled = {name: tuple(each.for_job(job) for each in some) for name, some in groups.items()}
        return orders.RunSql(
            cleaning(job), filled, job.done, settings.parallel, settings.transaction, settings.idempotent
        )

    return parts.action("SQL step", task, cleaning if cleanup else None, "Rows")


def _layout(settings: WithFile, scope: Scope) -> Layout:
    columns = tuple(
        ColumnLayout(each.name, each.header or each.name, each.width, each.align, each.format, each.ignore)
        for each in by_name(settings.columns, "column", scope.problems).values()
    )
    chosen = settings.format or (FileFormat.FIXED if any(each.width for each in columns) else None)
    if chosen is FileFormat.FIXED and not (columns and all(each.width for each in columns)):
        scope.problems.error(settings.at, 'fixed width needs every column in order, as <column name="id" width="8"/>')
    return Layout(chosen, settings.encoding, settings.delimiter, settings.header, columns)


def compile_extract(settings: Extract, scope: Scope) -> LocalAction | None:
    parts, problems, code = _Parts(settings, scope), scope.problems, settings.batch_code or scope.identifier
    [query] = parts.statements([re.sub(r";\s*$", "", settings.query)], "query")
    location = parts.location(settings.file, code, threadNumber=orders.THREAD_NUMBER)
    layout = _layout(settings, scope)
    if not (layout.format or format_of(settings.file)) or re.search(r"[*?]", settings.file):
        problems.error(settings.position("file"), "name one file that ends in .csv, .xml or .jsonl, or add <format>")
    for setting in ("root_name", "row_name"):
        if not is_xml_name(getattr(settings, setting)):
            problems.error(settings.position(setting), f"{quoted(getattr(settings, setting))} cannot be a name in XML")
    root, manifest = (
        parts.field("xmlRootName", settings.root_name),
        parts.field("manifestOption", str(settings.manifest)),
    )
    if not (database := parts.database) or not location:
        return None
    layout = replace(layout, format=layout.format or format_of(settings.file), row_name=settings.row_name)
    layout = replace(layout, line_end=settings.line_end, for_spreadsheet=settings.for_spreadsheet)

    def cleaning(job: Job) -> orders.RemoveDrafts:
        return orders.RemoveDrafts(location.folder(job.secrets), job.mark)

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
            database_address(database, job.secrets),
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
    parts, layout = _Parts(settings, scope), _layout(settings, scope)
    location, asked = parts.location(settings.file, scope.identifier), parts.field("File", "")
    if not settings.header and not settings.columns:
        scope.problems.error(settings.position("header"), "without a header, each <column> has to be listed in order")
    if not (database := parts.database) or not location:
        return None
    layout = replace(layout, skip_lines=settings.skip_lines, decimal=settings.decimal)

    def cleaning(job: Job) -> orders.RemoveDrafts:
        return orders.RemoveDrafts(None, job.mark)

    def task(job: Job) -> orders.LoadFiles:
        pattern, named = location.name_for(job), text_of(asked, job).strip()
        name = named.removeprefix(location.shown)
        if named and not matches(checked_name(name) if "://" not in name else "", pattern):
            raise Unmappable(f"the File {quoted(named)} is not one of {location.shown}{pattern}")
        return orders.LoadFiles(
            database_address(database, job.secrets),
            location.folder(job.secrets),
            name or pattern,
            not named and bool(re.search(r"[*?]", pattern)),
            layout,
            settings.table,
            settings.ledger,
            settings.manifest,
            job.due_at + _MANIFEST_WAIT if "file_name" in job.context else None,
            settings.max_size,
            settings.same_content,
            job.mark,
        )

    return parts.action("import", task, cleaning, "Files", "Records")
