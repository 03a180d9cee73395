"""A file of secrets under one password. Names are plain text; each value is encrypted with AES-GCM for its name."""

import base64
import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from orchestrator.model.problems import Refusal, hint

PASSWORD = "ORCHESTRATOR_WALLET_PASSWORD"
PASSWORD_FILE = "ORCHESTRATOR_WALLET_PASSWORD_FILE"
_NONCE = 12
_CHECK = ""  # No secret can have this name. Its entry tells a wrong password from a damaged value.


def configured_password() -> str | None:
    if file := os.environ.get(PASSWORD_FILE):
        try:
            return Path(file).read_text(encoding="utf-8-sig").rstrip("\r\n")
        except (OSError, ValueError):
            raise Refusal(f"cannot read the file that {PASSWORD_FILE} names") from None
    return os.environ.get(PASSWORD) or None


class Wallet:
    def __init__(self, path: str) -> None:
        self.path = Path(path)

    def names(self) -> list[str]:
        with suppress(PermissionError):  # `_load` reports the error.
            if not self.path.exists():
                return []
        return sorted(name for name in self._load()["secrets"] if name)

    def get(self, name: str, password: str) -> str:
        content = self._load()
        if name not in content["secrets"]:
            raise Refusal(f"it is not in the wallet; add it with `orchestrator secret set {name}`")
        if (value := _open(self._key(content, password), name, content["secrets"][name])) is None:
            raise Refusal("its entry in the wallet is damaged; set it again")
        return value

    def set(self, name: str, value: str, password: str) -> None:
        with self._changing() as content:
            if not content:
                content.update(format=1, salt=os.urandom(16).hex(), secrets={})
                content["secrets"][_CHECK] = _seal(_derive(password, content["salt"]), _CHECK, "")
            content["secrets"][name] = _seal(self._key(content, password), name, value)

    def remove(self, name: str, password: str) -> None:
        if name not in self.names():
            raise Refusal(f'"{name}" is not in the wallet{hint(name, self.names())}')
        with self._changing() as content:
            self._key(content, password)
            content["secrets"].pop(name, None)

    def _key(self, content: dict[str, Any], password: str) -> bytes:
        key = _derive(password, content["salt"])
        if _open(key, _CHECK, content["secrets"].get(_CHECK, "")) is None:
            raise Refusal(f"that is not the password of the wallet {self.path}")
        return key

    def _load(self) -> dict[str, Any]:
        try:
            content: dict[str, Any] = json.loads(self.path.read_bytes())
            if content["format"] == 1 and bytes.fromhex(content["salt"]) and isinstance(content["secrets"], dict):
                return content
        except FileNotFoundError:
            raise Refusal(f"there is no wallet at {self.path}; `orchestrator secret set` creates it") from None
        except OSError as error:
            raise Refusal(f"cannot read the wallet {self.path}: {error.strerror}") from None
        except (ValueError, LookupError, TypeError):
            pass
        raise Refusal(f"{self.path} is not a wallet that this release can read")

    @contextmanager
    def _changing(self) -> Iterator[dict[str, Any]]:
        """Locks the wallet and replaces it atomically: readers see the old file or the new one."""
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder = os.open(self.path.parent, os.O_RDONLY)
            try:
                fcntl.flock(folder, fcntl.LOCK_EX)
                content = self._load() if self.path.exists() else {}
                yield content
                self._replace(content)
                os.fsync(folder)
            finally:
                os.close(folder)
        except OSError as error:
            raise Refusal(f"cannot write the wallet {self.path}: {error.strerror}") from None

    def _replace(self, content: dict[str, Any]) -> None:
        new = self.path.with_name(f".{self.path.name}.new")
        with open(new, "w", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            if self.path.exists():
                # The mode and owner are kept, so that the daemon's user can still read the wallet whoever changes it.
                old = self.path.stat()
                os.fchmod(file.fileno(), old.st_mode)
                os.fchown(file.fileno(), old.st_uid if os.geteuid() == 0 else -1, old.st_gid)
            json.dump(content, file, indent=1)
            file.flush()
            os.fsync(file.fileno())
        new.replace(self.path)


@lru_cache(maxsize=4)
def _derive(password: str, salt: str) -> bytes:
    from cryptography.hazmat.primitives.kdf.argon2 import Argon2id

    function = Argon2id(salt=bytes.fromhex(salt), length=32, iterations=4, lanes=1, memory_cost=19 * 1024)
    return function.derive(os.fsencode(password))


def _seal(key: bytes, name: str, value: str) -> str:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    nonce = os.urandom(_NONCE)
    return base64.b64encode(nonce + AESGCM(key).encrypt(nonce, value.encode(), name.encode())).decode()


def _open(key: bytes, name: str, sealed: str) -> str | None:
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    try:
        raw = base64.b64decode(sealed)
        return AESGCM(key).decrypt(raw[:_NONCE], raw[_NONCE:], name.encode()).decode()
    except (InvalidTag, ValueError, TypeError):
        return None
