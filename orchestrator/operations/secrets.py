"""Setting, listing and removing secrets. The audit log gets their names."""

from dataclasses import dataclass
from pathlib import Path

from orchestrator.compiler.secrets import secrets_of_file
from orchestrator.config.values import NAME
from orchestrator.model.problems import Refusal
from orchestrator.secrets.scrubber import check_length
from orchestrator.secrets.vault import Keeper, Reference, Unreadable, Vault
from orchestrator.secrets.wallet import Wallet
from orchestrator.store.audit import Actor, record
from orchestrator.store.database import Store


@dataclass(frozen=True)
class Listed:
    name: str
    keeper: Keeper
    where: str
    remark: str | None


class Secrets:
    def __init__(self, config: Path, store: Store | None) -> None:
        path, self._declared = secrets_of_file(config)
        self.wallet = Wallet(path)
        self._store = store

    def set(self, actor: Actor, name: str, value: str, password: str) -> str | None:
        """Returns a warning if the configuration will not use it."""
        try:
            NAME.parse(name)
            value.encode()
        except ValueError as error:
            raise Refusal(
                "the value is not UTF-8 text" if isinstance(error, UnicodeError) else f"the name {error}"
            ) from None
        if not value:
            raise Refusal("the value is empty; nothing was changed")
        check_length(value)
        self.wallet.set(name, value, password)
        self._record(actor, "set secret", name)
        if name not in self._declared:
            return f'the configuration does not use it until it has <Secret name="{name}"/>'
        keeper = self._declared[name].keeper
        return None if keeper is Keeper.WALLET else f"the configuration reads this secret from the {keeper} instead"

    def remove(self, actor: Actor, name: str, password: str) -> None:
        self.wallet.remove(name, password)
        self._record(actor, "remove secret", name)

    def listed(self) -> list[Listed]:
        kept = self.wallet.names()
        declared = [Listed(each.name, each.keeper, each.where, _lack(each, kept)) for each in self._declared.values()]
        used = {each.name for each in declared if each.keeper is Keeper.WALLET}
        unused = [Listed(name, Keeper.WALLET, str(self.wallet.path), "not in use") for name in kept if name not in used]
        return sorted(declared + unused, key=lambda each: each.name)

    def _record(self, actor: Actor, action: str, name: str) -> None:
        if self._store:
            with self._store.write() as tx:
                record(tx, actor, action, f"secret {name}")


def _lack(secret: Reference, in_wallet: list[str]) -> str | None:
    if secret.keeper is Keeper.WALLET:
        return None if secret.name in in_wallet else "not set"
    try:
        Vault().read(secret)
    except Unreadable as refusal:
        return f"not readable by this command: {str(refusal).partition('cannot be read: ')[2]}"
    return None
