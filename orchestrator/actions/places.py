"""Checks `<Database>` and `<Storage>`, and says how a worker reaches them."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.util import find_spec
from urllib.parse import unquote, urlsplit
from zoneinfo import ZoneInfo

from orchestrator.actions.place_settings import Database, DataPlace, Storage
from orchestrator.actions.scope import Scope
from orchestrator.config.elements import by_name
from orchestrator.config.ignored import no_effect, warn_of_ignored
from orchestrator.config.sources import beside
from orchestrator.data.addresses import (
    DRIVERS,
    OWN_URL_OPTIONS,
    DatabaseAddress,
    Driver,
    StorageAddress,
    kind_of_database,
)
from orchestrator.model.problems import Position
from orchestrator.secrets.vault import Reference

_NO_PASSWORD = 'holds a password, which would be stored; declare a <Secret>, and name it with secret="..."'
_STORAGE_DRIVERS = {"s3": Driver("s3fs", "s3"), "sftp": Driver("sshfs", "sftp")}
_SETTINGS_OF = {
    "s3": {"access_key", "endpoint", "region", "secret"},
    "sftp": {"key", "known_hosts", "secret"},
    "": set[str](),
}


def with_places(databases: Sequence[Database], storages: Sequence[Storage], scope: Scope) -> Scope:
    objections: list[tuple[Database | Storage, str | None]]
    objections = [(each, _against_database(each)) for each in databases if "url" in each.written]
    for place, objection in [*objections, *((each, _against_storage(each)) for each in storages)]:
        secrets_of([place], scope)
        if objection:
            scope.problems.error(place.position("url"), f'the <url> of "{place.name}" {objection}')
        else:
            _check_driver(place, scope)
    return replace(
        scope,
        databases=by_name(databases, "database", scope.problems),
        storages=by_name(storages, "storage", scope.problems),
    )


def _check_driver(place: Database | Storage, scope: Scope) -> None:
    """Warns of a missing driver. That is no error, since the nodes may have what this host lacks."""
    at, scheme = place.position("url"), place.url.partition("://")[0]
    driver = (
        DRIVERS.get(kind_of_database(place.url))
        if isinstance(place, Database)
        else _STORAGE_DRIVERS.get(_scheme(place))
    )
    if driver and scheme.partition("+")[2] not in ("", driver.module):
        scope.problems.warn(
            at, f'"{place.name}" is always reached through {driver.module}; remove the driver from its <url>'
        )
    if kind_of_database(place.url) == "sqlite":
        warn_of_ignored(place, ["secret"], "SQLite has no passwords", "", scope.problems)
    for option in re.findall(rf"(?i)[?&]({'|'.join(OWN_URL_OPTIONS)})=", place.url):
        scope.problems.warn(at, no_effect(f"{option} in the <url>", "data jobs always use transactions and Unicode"))
    if driver and not find_spec(driver.module):
        scope.problems.warn(at, f'"{place.name}" needs this package\'s extra `{driver.extra}`; install it')


def secrets_of(places: Sequence[DataPlace], scope: Scope) -> tuple[Reference, ...]:
    return tuple(scope.secret(place.secret, place.at) for place in places if place.secret)


def find_database(name: str, at: Position, scope: Scope) -> Database | None:
    if name not in scope.databases:
        fix = scope.problems.hint(name, scope.databases) or f'; declare <Database name="{name}">'
        scope.problems.error(at, f'database "{name}" is not declared{fix}')
    return scope.databases.get(name)


def _against_database(database: Database) -> str | None:
    from sqlalchemy import make_url
    from sqlalchemy.exc import ArgumentError

    try:
        url = make_url(database.url)
        if url.password is not None or re.search(r"(?i)(password|pwd)(=|%3d)", database.url):
            return _NO_PASSWORD
        url.get_dialect()
    except (ArgumentError, ValueError):
        return "is none that SQLAlchemy knows; write one such as sqlite:///file.db or postgresql://user@host/database"
    is_in_memory = url.get_backend_name() == "sqlite" and url.database in (None, "", ":memory:")
    return "names no file, so nothing would be kept" if is_in_memory else None


def user_of(database: Database) -> str | None:
    match = re.match(r"[^:]+://([^/:]+)@", database.url)
    return unquote(match[1]) if match else None


def database_address(database: Database, secrets: Mapping[str, str], zone: ZoneInfo) -> DatabaseAddress:
    password = secrets[database.secret] if database.secret else None
    return DatabaseAddress(database.name, database.url, os.path.dirname(database.at.file), zone.key, password)


def _scheme(storage: Storage) -> str:
    return storage.url.partition("://")[0].lower().replace("file", "") if "://" in storage.url else ""


def _against_storage(storage: Storage) -> str | None:
    if (scheme := _scheme(storage)) not in _SETTINGS_OF:
        return "is neither a folder, nor starts with s3:// or sftp://"
    try:
        url = urlsplit(storage.url if scheme else "")
        if url.password is not None:
            return _NO_PASSWORD
        if scheme == "sftp" and not (url.hostname and url.username and url.port != 0):
            raise ValueError
    except ValueError:
        return "must be written as sftp://user@host:22/folder"
    if stray := sorted(storage.written.keys() & set.union(*_SETTINGS_OF.values()) - _SETTINGS_OF[scheme]):
        return f"is not of the kind that {stray[0]} is for; remove that"
    if scheme == "s3" and bool(storage.access_key) != bool(storage.secret):
        return "needs both <access_key> and secret, or neither"
    return None


def storage_address(storage: Storage, secrets: Mapping[str, str]) -> StorageAddress:
    def path(written: str | None) -> str | None:
        return written and beside(storage.at.file, written)

    secret, scheme = secrets[storage.secret] if storage.secret else None, _scheme(storage)
    if not scheme:
        return StorageAddress(storage.name, "", beside(storage.at.file, storage.url.rpartition("://")[2]))
    url = urlsplit(storage.url)
    if scheme == "s3":
        options = {"key": storage.access_key, "endpoint_url": storage.endpoint, "region": storage.region}
        return StorageAddress(storage.name, scheme, (url.netloc + url.path).strip("/"), options, secret)
    login = {"host": url.hostname, "port": url.port or 22, "username": unquote(url.username or "")}
    files = {"key": path(storage.key), "known_hosts": path(storage.known_hosts)}
    return StorageAddress(storage.name, scheme, unquote(url.path) or ".", login | files, secret)
