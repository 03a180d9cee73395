"""What an import's ledger remembers. It is in the import's own database, which this process has to reach."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime

from orchestrator.actions.data.actions import import_target
from orchestrator.actions.data.locations import fixed_folder
from orchestrator.actions.data.places import database_address
from orchestrator.actions.data.settings import Database
from orchestrator.actions.local import LocalAction
from orchestrator.compiler.catalog import Catalog
from orchestrator.compiler.revision import Compiled
from orchestrator.config.sources import beside
from orchestrator.data.backends import connected
from orchestrator.data.failures import Unreachable, said_by
from orchestrator.data.ledger import Ledger
from orchestrator.model.problems import NotFound, Refusal, hint, quoted
from orchestrator.model.runs import Step
from orchestrator.secrets.vault import Vault
from orchestrator.store.audit import Actor, record
from orchestrator.store.database import Store


@dataclass(frozen=True)
class ImportedFile:
    identifier: str
    file: str
    loaded_at: datetime
    run_id: int | None
    records: int | None


def _import(store: Store, catalog: Catalog, identifier: str) -> Compiled:
    with store.read() as tx:
        compiled = catalog.live(tx).find(identifier)
    if not compiled.settings.import_:
        raise Refusal(f'"{identifier}" has no <import>')
    return compiled


@contextmanager
def _ledger_of(compiled: Compiled) -> Iterator[Ledger]:
    settings, action = compiled.settings.import_, compiled.steps[Step.ACTION]
    assert settings
    assert isinstance(action, LocalAction)
    database = action.places[0]
    assert isinstance(database, Database)
    secrets = {each.name: Vault().read(each) for each in action.secrets if each.name == database.secret}
    into = import_target(settings, database_address(database, secrets, compiled.zone))
    try:
        with connected(into.database, autocommit=True) as backend:
            try:
                yield Ledger(backend, into, backend.find_table(into.table))
            except backend.errors as error:
                raise Refusal(f"the database refused: {said_by(error)}") from None
    except Unreachable as error:
        raise Refusal(str(error)) from None


def list_imported(store: Store, catalog: Catalog, identifier: str, limit: int) -> list[ImportedFile]:
    """The files that were loaded into its table, by whichever import, the newest first."""
    with _ledger_of(compiled := _import(store, catalog, identifier)) as ledger:
        entries = ledger.entries()[: limit or None]
    return [ImportedFile(compiled.identifier, each.file, each.loaded_at, each.run_id, each.records) for each in entries]


def forget_imported(
    store: Store,
    catalog: Catalog,
    actor: Actor,
    identifier: str,
    files: Sequence[str],
    run_id: int | None,
    *,
    every_load: bool,
) -> list[str]:
    """A file is named as the ledger lists it, or by its whole location. None is forgotten if any is unclear."""
    compiled = _import(store, catalog, identifier)
    with _ledger_of(compiled) as ledger:
        entries = ledger.entries(run_id)
        known = {each.file for each in entries}
        names = list(dict.fromkeys(_name_of(file, known, compiled) for file in files))
        loads = Counter(each.file for each in entries if each.has_rows)
        for name in (name for name in names if not loads[name]):
            raise Refusal(f"{quoted(name)} gave no rows there, being empty or a copy; forget the load that gave them")
        for name in (name for name in names if loads[name] > 1 and not every_load):
            raise Refusal(
                f"{loads[name]:,} files named {quoted(name)} were loaded; choose one with --run, or give --all"
            )
        with store.write() as tx:
            record(tx, actor, "forget import", *(f"{compiled.identifier}, file {name}" for name in names))
        ledger.forget(names, run_id)
    return names


def _name_of(file: str, known: set[str], compiled: Compiled) -> str:
    settings = compiled.settings.import_
    assert settings
    folder = fixed_folder(settings.file)
    folder = folder if "://" in folder else os.path.join(os.path.normpath(beside(settings.at.file, folder)), "")
    if (name := file if file in known else file.removeprefix(folder)) not in known:
        raise NotFound(f"the ledger of {compiled.identifier} has no file {quoted(file)}{hint(name, sorted(known))}")
    return name
