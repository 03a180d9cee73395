"""The options that commands share, and the `Site` that is built from them."""

import os
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from functools import cached_property, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from orchestrator.accounts.roles import LONGEST_COMMENT
from orchestrator.config.places import as_typed, check_new_store, default_store, point_to_state_folder
from orchestrator.model.clock import Clock
from orchestrator.model.host import system_user
from orchestrator.model.problems import Refusal

if TYPE_CHECKING:
    from orchestrator.compiler.catalog import Catalog
    from orchestrator.compiler.compiler import Compilation
    from orchestrator.compiler.revision import Revision
    from orchestrator.store.audit import Actor
    from orchestrator.store.database import Store

Command = Callable[..., None]

RUN_ID = click.IntRange(1, 2**63 - 1)

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object per line.")


def _within_limit(_context: click.Context, _option: click.Parameter, comment: str | None) -> str | None:
    if len(comment or "") > LONGEST_COMMENT:
        raise click.BadParameter(f"it may have {LONGEST_COMMENT:,} characters")
    return comment


comment_option = click.option("--comment", "-m", callback=_within_limit, help="Why; it is kept in the audit log.")


@dataclass
class Site:
    """Where the configuration, the store and the broker are."""

    config: Path
    db: str | None
    broker: str | None
    clock: Clock

    @property
    def store_location(self) -> str:
        return self.db or default_store(as_typed(self.config))

    @property
    def existing_config(self) -> Path:
        if not os.path.lexists(self.config):
            raise Refusal(f"there is no {self.config}; `orchestrator init` writes one, and --config names another")
        return self.config

    def open_store(self, *, create: bool = False, in_the_log: bool = False) -> "Store":
        from orchestrator.store.database import Store

        if create and "://" not in (path := self.store_location.removeprefix("sqlite:///")):
            check_new_store(path, self.config, is_default=not self.db)
        store = Store(self.store_location, self.clock, create=create)
        click.get_current_context().call_on_close(store.close)
        if create and not self.db:
            point_to_state_folder(as_typed(self.config))
        if store.was_created and in_the_log:
            import structlog

            structlog.get_logger().info("store.created", store=store.name)
        elif store.was_created:
            with suppress(OSError):  # The reader of stderr may have gone.
                click.echo(f"Created the store {store.name}", err=True)
        return store

    @cached_property
    def store(self) -> "Store":
        return self.open_store()

    @cached_property
    def store_if_any(self) -> "Store | None":
        from orchestrator.store.opening import NoStore

        try:
            return self.store
        except NoStore:
            return None

    @cached_property
    def catalog(self) -> "Catalog":
        from orchestrator.compiler.catalog import Catalog

        return Catalog()

    @cached_property
    def zone(self) -> tzinfo:
        from orchestrator.monitoring.status import home_zone

        return home_zone(self.store)

    @property
    def live(self) -> "Revision":
        with self.store.read() as tx:
            return self.catalog.live(tx)

    def zone_of(self, identifier: str) -> tzinfo:
        return self.live.find(identifier).zone

    def period(self, since: str | None, until: str | None) -> tuple[datetime | None, datetime | None]:
        """Reads --since and --until. A duration stands for that long ago."""

        def read(text: str | None, option: str) -> datetime | None:
            if text and text.strip().upper().startswith("P"):
                return self.clock.now() - duration(text, option)
            return instant(text, self.zone, option)

        return read(since, "--since"), read(until, "--until")

    def compile(self, *, refetch: bool = False) -> "Compilation":
        from orchestrator.compiler.compiler import compile_file

        return compile_file(self.existing_config, refetch=refetch)

    def warn_if_idle(self, role: str = "flows") -> None:
        from orchestrator.monitoring.status import nodes_alive

        if not any(role in node.roles for node in nodes_alive(self.store)):
            click.echo(f"warning: no node that runs {role} is alive, so this waits for `orchestrator serve`", err=True)


def with_site(command: Command) -> Command:
    """Adds --config, --db and --broker. Every command takes all three, so a script can pass the same ones to each."""

    @click.option(
        "--config",
        type=click.Path(dir_okay=False, path_type=Path),
        default="config/orchestration.xml",
        envvar="ORCHESTRATOR_CONFIG",
        show_default=True,
        show_envvar=True,
        help="The configuration file.",
    )
    @click.option(
        "--db",
        metavar="URL",
        envvar="ORCHESTRATOR_DB",
        show_envvar=True,
        help="The store: a file, or postgresql://user@host/database. "
        "By default a file under .orchestrator/ beside the configuration.",
    )
    @click.option(
        "--broker",
        metavar="URL",
        envvar="ORCHESTRATOR_BROKER",
        show_envvar=True,
        help="RabbitMQ, as amqp://user:password@host[,host]/vhost. By default the store is the queue.",
    )
    @wraps(command)
    def with_options(config: Path, db: str | None, broker: str | None, **options: Any) -> None:
        clock = click.get_current_context().find_object(Clock) or Clock()
        command(Site(config, db, None if broker == "embedded" else broker, clock), **options)

    return with_options


def acting(command: Command) -> Command:
    return comment_option(json_option(with_site(command)))


def date_option(help: str) -> Callable[[Command], Command]:
    def read(_context: click.Context, _option: click.Parameter, text: str | None) -> Any:
        from orchestrator.config.values import DATE

        try:
            return None if text is None else DATE.parse(text)
        except ValueError as error:
            raise click.BadParameter(f'"{text}" {error}') from None

    return click.option("--date", "on", metavar="DATE", callback=read, help=help)


def actor(comment: str | None = None) -> "Actor":
    from orchestrator.store.audit import Actor

    return Actor(system_user(), "cli", comment, socket.gethostname())


def duration(text: str, option: str) -> timedelta:
    from orchestrator.config.values import DURATION

    try:
        length: timedelta = DURATION.parse(text)
    except ValueError as error:
        raise click.BadParameter(f'"{text}" {error}', param_hint=option) from None
    return length


def instant(text: str | None, zone: tzinfo, option: str) -> datetime | None:
    """Parses an option's instant. An instant without an offset is local to the zone."""
    from orchestrator.schedule.local_time import UnclearTime, read_instant

    try:
        return None if text is None else read_instant(text, zone)
    except UnclearTime as error:
        raise click.BadParameter(f'"{text}" {error}', param_hint=option) from None
    except ValueError:
        example = "2027-01-31, 2027-01-31T02:30 or 2027-01-31T02:30:00Z"
        raise click.BadParameter(f'"{text}" is not an instant such as {example}', param_hint=option) from None
