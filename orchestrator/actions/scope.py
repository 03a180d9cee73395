"""What an action may consult while it is compiled."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar
from zoneinfo import ZoneInfo

from orchestrator.actions.place_settings import Database, Storage
from orchestrator.config.memo import Memo
from orchestrator.config.sources import Sources
from orchestrator.model.problems import Position, Problems
from orchestrator.secrets.vault import Keeper, Reference

T = TypeVar("T")


@dataclass(frozen=True)
class Scope:
    sources: Sources
    problems: Problems
    zone: ZoneInfo
    wsdl_folder: str
    memo: Memo
    secrets: Mapping[str, Reference] = field(default_factory=dict)
    identifier: str = ""
    has_job_id: bool = False
    has_token: bool = False
    databases: Mapping[str, Database] = field(default_factory=dict)
    storages: Mapping[str, Storage] = field(default_factory=dict)
    runs_at_once: int = 1
    shared: tuple[object, ...] = ()
    """What the actions of a revision build together, such as its endpoints."""

    @property
    def inherited_secrets(self) -> tuple[Reference, ...]:
        """The secrets in the environment, which a worker process has whether it asks for them or not."""
        return tuple(each for each in self.secrets.values() if each.keeper is Keeper.ENVIRONMENT)

    def once(self, key: Hashable, build: Callable[[], T]) -> T:
        """Builds a thing, such as a loaded WSDL, once for all the orchestrations of a revision."""
        return self.memo.get(key, build)

    def find_shared(self, kind: type[T]) -> T:
        return next(each for each in self.shared if isinstance(each, kind))

    def secret(self, name: str, at: Position) -> Reference:
        if name in self.secrets:
            return self.secrets[name]
        # The name is not repeated, since a password may have been written in its place.
        fix = self.problems.hint(name, self.secrets)
        fix = fix or '; declare one, as in <Secret name="..." env="..."/>, and give its name here'
        self.problems.error(at, f"no <Secret> has this name{fix}")
        return Reference(name, Keeper.WALLET, "")
