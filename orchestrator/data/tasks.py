"""The tasks of data actions and file sensors. Each imports its libraries only when a worker performs it."""

from dataclasses import dataclass

from orchestrator.data.addresses import Folder
from orchestrator.data.failures import outcome_of
from orchestrator.data.orders import CleanUp, LoadFiles, RemoveDrafts, RunSql, WriteExtract
from orchestrator.model.outcomes import Outcome
from orchestrator.model.runs import State
from orchestrator.model.tasks import Link

DataOrder = CleanUp | RunSql | RemoveDrafts | WriteExtract | LoadFiles


@dataclass(frozen=True)
class DataTask:
    order: DataOrder

    def perform(self, link: Link) -> Outcome:
        match order := self.order:
            case CleanUp():
                from orchestrator.data.sql import clean_up

                return outcome_of(lambda: clean_up(order))
            case RunSql():
                from orchestrator.data.sql import run_sql

                return outcome_of(lambda: run_sql(order, link))
            case WriteExtract():
                from orchestrator.data.extracting import write_extract

                return outcome_of(lambda: write_extract(order, link))
            case LoadFiles():
                from orchestrator.data.importing import load_files

                return outcome_of(lambda: load_files(order, link))
            case RemoveDrafts():
                from orchestrator.data.storage.connecting import remove_drafts

                removed = outcome_of(lambda: remove_drafts(order.folder, order.mark))
                has_more = removed.state is State.SUCCEEDED
                return DataTask(order.sessions).perform(link) if order.sessions and has_more else removed


@dataclass(frozen=True)
class ListFiles:
    folder: Folder
    pattern: str

    def perform(self, link: Link) -> Outcome:
        from orchestrator.data.watching import list_files

        return outcome_of(lambda: list_files(self.folder, self.pattern))


@dataclass(frozen=True)
class DigestFiles:
    folder: Folder
    names: tuple[str, ...]

    def perform(self, link: Link) -> Outcome:
        from orchestrator.data.watching import digest_files

        return outcome_of(lambda: digest_files(self.folder, self.names))
