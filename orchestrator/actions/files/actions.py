"""Compiles `<extract>` and `<import>` into actions whose tasks a worker performs."""

import re
from dataclasses import replace
from datetime import timedelta

from orchestrator.actions.files.layouts import extract_layout, import_layout
from orchestrator.actions.files.locations import Location, checked_name, compile_location, fixed_folder
from orchestrator.actions.files.settings import Extract, Import
from orchestrator.actions.local import LocalAction
from orchestrator.actions.parameters import (
    Binding,
    Type,
    Unmappable,
    implied,
)
from orchestrator.actions.protocol import ActionType
from orchestrator.actions.scope import Scope
from orchestrator.actions.sql.action import DataActionBuilder
from orchestrator.actions.templates import text_of
from orchestrator.config.values import truth
from orchestrator.data import orders
from orchestrator.data.addresses import DatabaseAddress, matches
from orchestrator.data.layouts import is_xml_name
from orchestrator.model.problems import quoted
from orchestrator.model.runs import Job

_WRITING_VERBS = "INSERT", "UPDATE", "DELETE", "MERGE", "REPLACE"
_ANY_NAME = "name"
_MANIFEST_WAIT = timedelta(hours=1)


class _FileActionBuilder(DataActionBuilder):
    """Adds the locations of files, and the fields by which a Request overrides a setting."""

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
            self._storages = self._storages or location.places
            self._used += location.rest.bindings
        return location


def compile_extract(settings: Extract, scope: Scope) -> LocalAction | None:
    parts, problems, code = _FileActionBuilder(settings, scope), scope.problems, settings.batch_code or scope.identifier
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
    parts, layout = _FileActionBuilder(settings, scope), import_layout(settings, scope.problems)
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


def _moved_to(settings: Import, source: Location, parts: _FileActionBuilder, scope: Scope) -> Location | None:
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


EXTRACT = ActionType("extract", Extract, compile_extract, "The action, if it writes a query to a file.")
IMPORT = ActionType("import", Import, compile_import, "The action, if it loads a file into a table.")
