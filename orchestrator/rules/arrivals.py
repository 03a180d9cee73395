"""A file that has arrived starts one run, whichever nodes see it and however often."""

import posixpath
from collections.abc import Mapping

from orchestrator.data.addresses import Folder
from orchestrator.model.fields import to_json
from orchestrator.model.runs import Origin
from orchestrator.revision.revision import Revision
from orchestrator.rules.keys import INSERT_KEY, digest_of, find_keys
from orchestrator.rules.runs import NewRun, create_runs
from orchestrator.store.transaction import Transaction


def admit_files(
    tx: Transaction, revision: Revision, identifier: str, folder: Folder, stamps: Mapping[str, str]
) -> None:
    """A file is known by its name, size and time, so one that is replaced has arrived again."""
    compiled = revision.find_enabled(identifier)
    identifier = compiled.identifier
    names = {f"{identifier} file {digest_of(f'{name} {stamp}'.encode()).hex()}": name for name, stamp in stamps.items()}
    seen, new = find_keys(tx, names), {}
    for key, name in names.items():
        if key not in seen:
            fields = to_json({"File": folder.shown + name}).decode()
            new[key] = run = NewRun(
                tx.next_run_id(), identifier, compiled.step_of_request, Origin.MESSAGE, tx.now, fields
            )
            run.context = {"file_name": posixpath.basename(name), "file_path": posixpath.join(folder.path, name)}
            tx.note("file.arrived", identifier=identifier, file=folder.shown + name, run=run.id)
    create_runs(tx, revision, list(new.values()))
    tx.change_each(INSERT_KEY, [{"key": key, "run_id": run.id} for key, run in new.items()])
