"""Reads, checks and compiles a configuration, and reports every problem at once."""

import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from zoneinfo import ZoneInfo

from orchestrator.actions.places import with_places
from orchestrator.actions.remote.authentication import compile_credentials
from orchestrator.actions.remote.endpoints import Endpoints
from orchestrator.actions.scope import Scope
from orchestrator.compiler.chains import add_chains, check_chains
from orchestrator.compiler.extensions import all_extensions
from orchestrator.compiler.ignored_settings import check_ignored_in_root, check_uses
from orchestrator.compiler.instances import Instances
from orchestrator.compiler.loops import Dependencies
from orchestrator.compiler.orchestrations import compile_orchestration
from orchestrator.compiler.revision import Compiled, Revision
from orchestrator.compiler.secrets import secret_references
from orchestrator.compiler.settings import Instance, Root
from orchestrator.compiler.timers import Schedules, check_queues
from orchestrator.config.documents import ConfigDocument, Part, load_document
from orchestrator.config.memo import Memo
from orchestrator.config.places import as_typed
from orchestrator.config.reader import read_element
from orchestrator.config.sources import Question, Snapshot, Sources, beside
from orchestrator.config.values import time_zone
from orchestrator.model.problems import Problem, Problems, Refusal


@dataclass(frozen=True)
class Compilation:
    snapshot: Snapshot
    problems: tuple[Problem, ...]
    revision: Revision | None
    """This is None if any problem is an error."""
    memo: Memo | None = None

    @property
    def error_text(self) -> str:
        return "\n".join(str(problem) for problem in self.problems if problem.is_error)

    def require(self) -> Revision:
        if self.revision is None:
            raise Refusal(self.error_text)
        return self.revision


def compile_file(
    path: str | os.PathLike[str],
    *,
    refetch: bool = False,
    after: Memo | None = None,
    on_read: Callable[[Question], None] | None = None,
) -> Compilation:
    """`after` is the memo of a compilation without errors. What an edit has not touched is taken from it."""
    return _compile_after(partial(Sources, as_typed(path), refetch=refetch, on_read=on_read), after, is_stored=False)


def compile_snapshot(snapshot: Snapshot, after: Memo | None = None) -> Compilation:
    return _compile_after(partial(Sources, snapshot.root, snapshot), after, is_stored=True)


def compile_edited(snapshot: Snapshot) -> Compilation:
    """Compiles files that are not yet saved, as strictly as if they were."""
    return _compile(Sources(snapshot.root, snapshot), None, is_stored=False)


def _compile_after(sources: Callable[[], Sources], after: Memo | None, *, is_stored: bool) -> Compilation:
    if after and (quick := _compile(sources(), after, is_stored=is_stored)).revision:
        return quick
    # Parts that are carried over remember their old lines, so errors are always found afresh.
    return _compile(sources(), None, is_stored=is_stored)


def _compile(sources: Sources, after: Memo | None, *, is_stored: bool) -> Compilation:
    problems, memo = Problems(is_stored=is_stored), Memo(sources, after)
    document = load_document(sources, problems)
    root = read_element(Root, document.root, problems) if document else None
    revision = _revision(root, document, sources, problems, memo) if root and document else None
    memo.finish()
    if problems.errors:
        return Compilation(sources.snapshot(), tuple(problems), None)
    return Compilation(sources.snapshot(), tuple(problems), revision, memo)


@dataclass(frozen=True)
class _Built:
    compiled: Compiled | None
    line: int
    warnings: tuple[Problem, ...]


def _revision(root: Root, document: ConfigDocument, sources: Sources, problems: Problems, memo: Memo) -> Revision:
    zone = root.timezone or _host_zone(root, sources, problems)
    copies = (
        beside(sources.root, root.wsdl_folder) if root.wsdl_folder else os.path.join(sources.state_folder(), "wsdl")
    )
    scope = Scope(sources, problems, zone, copies, memo, secret_references(root, sources, problems))
    scope = with_places(root.databases, root.storages, scope)
    instances = Instances(root.instances, document, sources, problems)
    endpoints = Endpoints(root.endpoints, scope)
    with sources.listening() as for_logins:
        compile_credentials(endpoints, scope)
    schedules = Schedules(root.calendars, root.schedules, zone, problems)
    # All that an orchestration can depend on, but for the files that it names.
    identities = [server.identity for server in endpoints.all.values()]
    login_files = sorted(map(sources.digest_of, for_logins))
    surroundings = repr(
        (
            replace(root, written={}, extensions={}),
            zone,
            copies,
            scope.secrets,
            identities,
            login_files,
            document.variables_text,
            instances,
        )
    )
    # Interned, so that each key compares it by identity.
    surroundings = sys.intern(surroundings)

    def build(part: Part, instance: Instance | None) -> _Built:
        with problems.collecting() as found:
            own = replace(scope, zone=instance.timezone) if instance and instance.timezone else scope
            compiled = compile_orchestration(instances.node_of(part, instance), endpoints, schedules, own)
        return _Built(compiled, part.line, tuple(found))

    orchestrations: dict[str, Compiled] = {}
    shifts: dict[str, int] = {}
    seen = set()
    for part in document.parts:
        # Two that are alike to the letter are still two, so that the second is reported at its own line.
        key = (surroundings, part.file, part.text, part.line if (part.file, part.text) in seen else None)
        seen.add((part.file, part.text))
        for instance in instances.served_by(part):
            built = memo.get((key, instance and instance.name), partial(build, part, instance))
            problems.add_shifted(built.warnings, part.line - built.line)
            if compiled := built.compiled:
                _enrol(compiled, orchestrations, problems)
                shifts[compiled.identifier] = part.line - built.line
                endpoints.adopt(compiled.steps.values())
    plans = {}
    for feature, extension in all_extensions().items():
        plans[feature], added = extension.compile_root(root, endpoints, schedules, scope)
        for compiled in added:
            _enrol(compiled, orchestrations, problems)
    for extension in all_extensions().values():
        orchestrations |= {each.identifier: each for each in extension.link(orchestrations, shifts, scope)}
    revision = Revision(sources.snapshot(), zone, root, endpoints.all, scope.secrets, orchestrations, plans)
    _check(revision, shifts, problems)
    return revision


def _check(revision: Revision, shifts: Mapping[str, int], problems: Problems) -> None:
    _check_former_names(revision, problems)
    check_queues(revision, problems)
    check_chains(revision, problems, shifts)
    dependencies = Dependencies()
    add_chains(revision, dependencies, problems)
    for extension in all_extensions().values():
        extension.check(revision, dependencies, problems)
    dependencies.check()
    # An orchestration with an error may be missing, and what it uses would then look unused.
    if not problems.errors:
        check_uses(revision, problems)
        for extension in all_extensions().values():
            extension.check_ignored(revision, problems)
    check_ignored_in_root(revision, problems)


def _enrol(compiled: Compiled, orchestrations: dict[str, Compiled], problems: Problems) -> None:
    if (first := orchestrations.setdefault(compiled.identifier, compiled)) is not compiled:
        taken = f'Identifier "{compiled.identifier}" is already used at {first.settings.position("name")}'
        problems.error(compiled.settings.position("name"), f"{taken}; rename one")


def _check_former_names(revision: Revision, problems: Problems) -> None:
    for name, compiled in revision.orchestrations.items():
        for former in compiled.settings.former_names:
            if former in revision.orchestrations or revision.renamed[former] != name:
                at = compiled.settings.position("name")
                problems.error(at, f'was="{former}" is claimed twice; a former name belongs to one orchestration alone')


def _host_zone(root: Root, sources: Sources, problems: Problems) -> ZoneInfo:
    try:
        return time_zone(sources.host_zone() or "")
    except ValueError:
        problems.error(root.at, 'the time zone of this host is unclear; name one, as in timezone="Europe/London"')
        return ZoneInfo("UTC")
