"""What an import's ledger remembers. It is in the import's own database, which this process has to reach."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from orchestrator.actions.files.ledgers import ImportLedger
from orchestrator.compiler.catalog import Catalog
from orchestrator.model.problems import NotFound, Refusal, hint, quoted
from orchestrator.model.runs import Step
from orchestrator.store.audit import Actor, BulkEntry, Subject
from orchestrator.store.database import Store


@dataclass(frozen=True)
class ImportedFile:
    identifier: str
    file: str
    loaded_at: datetime
    run_id: int | None
    records: int | None


def _ledger_of(store: Store, catalog: Catalog, identifier: str) -> ImportLedger:
    with store.read() as tx:
        compiled = catalog.live(tx).find(identifier)
    return ImportLedger(compiled.identifier, compiled.steps.get(Step.ACTION), compiled.zone)


def list_imported(store: Store, catalog: Catalog, identifier: str, limit: int) -> list[ImportedFile]:
    """The files that were loaded into its table, by whichever import, the newest first."""
    source = _ledger_of(store, catalog, identifier)
    with source.opened() as ledger:
        entries = ledger.entries()[: limit or None]
    return [ImportedFile(source.identifier, each.file, each.loaded_at, each.run_id, each.records) for each in entries]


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
    source = _ledger_of(store, catalog, identifier)
    with source.opened() as ledger:
        entries = ledger.entries(run_id)
        known = {each.file for each in entries}
        names = list(dict.fromkeys(_name_of(file, known, source) for file in files))
        loads = Counter(each.file for each in entries if each.has_rows)
        for name in (name for name in names if not loads[name]):
            raise Refusal(f"{quoted(name)} gave no rows there, being empty or a copy; forget the load that gave them")
        for name in (name for name in names if loads[name] > 1 and not every_load):
            raise Refusal(
                f"{loads[name]:,} files named {quoted(name)} were loaded; choose one with --run, or give --all"
            )
        with store.write() as tx:
            BulkEntry(actor, "forget import", "file").add(
                tx, [Subject(f"{source.identifier}, file {name}") for name in names]
            )
        ledger.forget(names, run_id)
    return names


def _name_of(file: str, known: set[str], source: ImportLedger) -> str:
    if (name := file if file in known else file.removeprefix(source.folder)) not in known:
        raise NotFound(f"the ledger of {source.identifier} has no file {quoted(file)}{hint(name, sorted(known))}")
    return name
