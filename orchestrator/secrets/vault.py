"""Reads each secret when it is needed, so that a rotated one applies at once."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from orchestrator.model.problems import Refusal
from orchestrator.secrets.scrubber import LONGEST_SECRET, check_length
from orchestrator.secrets.wallet import PASSWORD, PASSWORD_FILE, Wallet, configured_password

Stamp = tuple[int, ...] | None


class Keeper(StrEnum):
    ENVIRONMENT = "environment"
    FILE = "file"
    WALLET = "wallet"


@dataclass(frozen=True)
class Reference:
    """All that a revision knows of a secret."""

    name: str
    keeper: Keeper
    where: str


class Unreadable(Refusal):
    pass


def stamp_of(path: str) -> Stamp:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


class Vault:
    def __init__(self) -> None:
        self.rotations = 0
        self.live: Mapping[str, Reference] = {}
        """Where each secret is kept now. This also applies to the attempts of earlier revisions."""
        self._known: dict[Reference, tuple[Stamp, str]] = {}
        self._files: dict[str, Stamp] = {}

    def read(self, secret: Reference) -> str:
        secret = self.live.get(secret.name, secret)
        stamp = None if secret.keeper is Keeper.ENVIRONMENT else self.watch(secret.where)
        known = self._known.get(secret)
        if known and known[0] == stamp and (stamp or secret.keeper is Keeper.ENVIRONMENT):
            return known[1]
        try:
            if not (value := _fetch(secret)):
                raise Refusal("it is empty")
            check_length(value)
        except Refusal as refusal:
            raise Unreadable(f'the secret "{secret.name}" cannot be read: {refusal}') from None
        self._known[secret] = stamp, value
        return value

    def watch(self, path: str) -> Stamp:
        stamp = stamp_of(path)
        self.rotations += self._files.get(path, stamp) != stamp
        self._files[path] = stamp
        return stamp

    def count_rotations(self) -> int:
        """Checks every watched file for changes, and returns how many changes have been seen so far."""
        for path in self._files:
            self.watch(path)
        return self.rotations


def _fetch(secret: Reference) -> str:
    match secret.keeper:
        case Keeper.ENVIRONMENT:
            if secret.where not in os.environ:
                raise Refusal(f"the environment variable {secret.where} is not set")
            return _as_text(os.environb[os.fsencode(secret.where)])
        case Keeper.FILE:
            try:
                with open(secret.where, "rb") as file:
                    return _as_text(file.read(8 * LONGEST_SECRET))
            except OSError as error:
                raise Refusal(f"{os.path.normpath(secret.where)}: {str(error.strerror).lower()}") from None
        case Keeper.WALLET:
            if (password := configured_password()) is None:
                raise Refusal(f"the wallet's password is not given; set {PASSWORD} or {PASSWORD_FILE}")
            return Wallet(secret.where).get(secret.name, password)


def _as_text(content: bytes) -> str:
    """Decodes a secret, and drops the line break that an editor or `echo` adds."""
    try:
        return content.decode("utf-8-sig").rstrip("\r\n")
    except ValueError:
        raise Refusal("it is not UTF-8 text") from None
