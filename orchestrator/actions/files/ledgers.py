"""Reaches an import's ledger from outside a run, for the commands that list and forget its files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from zoneinfo import ZoneInfo

from orchestrator.actions.files.actions import import_target
from orchestrator.actions.files.locations import fixed_folder
from orchestrator.actions.files.settings import Import
from orchestrator.actions.local import LocalAction
from orchestrator.actions.place_settings import Database
from orchestrator.actions.places import database_address
from orchestrator.actions.protocol import Action
from orchestrator.config.sources import beside
from orchestrator.data.backends import connected
from orchestrator.data.failures import Unreachable, said_by
from orchestrator.data.ledger import Ledger
from orchestrator.model.problems import Refusal
from orchestrator.secrets.vault import Vault


class ImportLedger:
    def __init__(self, identifier: str, action: Action | None, zone: ZoneInfo) -> None:
        if not (isinstance(action, LocalAction) and isinstance(action.settings, Import)):
            raise Refusal(f'"{identifier}" has no <import>')
        self.identifier = identifier
        self._action, self._settings, self._zone = action, action.settings, zone

    @property
    def folder(self) -> str:
        """What stands before a name of the ledger in the file's whole location."""
        folder = fixed_folder(self._settings.file)
        return folder if "://" in folder else os.path.join(os.path.normpath(beside(self._settings.at.file, folder)), "")

    @contextmanager
    def opened(self) -> Iterator[Ledger]:
        database = self._action.places[0]
        assert isinstance(database, Database)
        secrets = {each.name: Vault().read(each) for each in self._action.secrets if each.name == database.secret}
        into = import_target(self._settings, database_address(database, secrets, self._zone))
        try:
            with connected(into.database, autocommit=True) as backend:
                try:
                    yield Ledger(backend, into, backend.find_table(into.table))
                except backend.errors as error:
                    raise Refusal(f"the database refused: {said_by(error)}") from None
        except Unreachable as error:
            raise Refusal(str(error)) from None
