"""`serve`, `demo` and `status`: running the daemon, and showing its health."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from orchestrator.cli.options import Site, json_option, with_site
from orchestrator.cli.output import local, print_facts, print_further_tables, print_json

if TYPE_CHECKING:
    from orchestrator.monitoring.status import NodeStatus, Status

_PEM = click.Path(exists=True, dir_okay=False)


@click.command()
@click.option(
    "--only", type=click.Choice(["autotrigger", "flows"]), help="Run one half; another process runs the other."
)
@click.option(
    "--drain",
    type=click.FloatRange(0),
    default=60,
    show_default=True,
    metavar="SECONDS",
    help="How long a stop waits for work in flight, which then becomes unknown.",
)
@click.option("--replace", is_flag=True, help="Make its configuration the live one, even if superseded.")
@click.option(
    "--http",
    metavar="HOST:PORT|off",
    envvar="ORCHESTRATOR_HTTP",
    show_envvar=True,
    help="Where to serve the console and the API. By default 127.0.0.1:8080, if that is free.",
)
@click.option("--tls-cert", type=_PEM, envvar="ORCHESTRATOR_TLS_CERT", show_envvar=True, help="Serve HTTPS with this.")
@click.option("--tls-key", type=_PEM, envvar="ORCHESTRATOR_TLS_KEY", show_envvar=True, help="Its key, if kept apart.")
@click.option(
    "--log-format",
    type=click.Choice(["text", "json"]),
    default="text",
    envvar="ORCHESTRATOR_LOG_FORMAT",
    show_envvar=True,
    help="With json, each line of the log is one object.",
)
@with_site
def serve(
    site: Site,
    only: str | None,
    drain: float,
    replace: bool,
    http: str | None,
    tls_cert: str | None,
    tls_key: str | None,
    log_format: str,
) -> None:
    """Run the daemon. TERM drains, and HUP reloads."""
    import signal

    # A reload that is asked for during start-up must not end the process.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    import uvloop

    from orchestrator.cli.logs import configure_logs
    from orchestrator.daemon import Daemon
    from orchestrator.messaging.rabbitmq.address import Broker
    from orchestrator.node.open_files import raise_limit
    from orchestrator.store.nodes import Role
    from orchestrator.web.listener import listen

    raise_limit()
    configure_logs(as_json=log_format == "json")
    compilation = site.compile()
    compilation.require()
    broker = Broker(site.broker) if site.broker else None
    listener = listen(http, tls_cert, tls_key)
    roles = [Role(only)] if only else list(Role)
    daemon = Daemon(
        site.open_store(create=True, in_the_log=log_format == "json"),
        compilation,
        broker,
        roles,
        drain,
        replace,
        listener,
    )
    uvloop.run(daemon.run(handle_signals=True))


@click.command()
@click.option("--seconds", type=click.FloatRange(0), help="Stop after this long. By default it runs until Ctrl-C.")
@click.option("--folder", type=click.Path(file_okay=False, path_type=Path), help="Keep the example and its store here.")
@click.option("--broker", metavar="URL", help="Use this RabbitMQ, whose queues no real node may share.")
def demo(seconds: float | None, folder: Path | None, broker: str | None) -> None:
    """Run a copy of the example against a simulated job server."""
    import uvloop

    from orchestrator.cli.logs import configure_logs
    from orchestrator.demo.tour import run_demo
    from orchestrator.messaging.rabbitmq.address import Broker

    configure_logs()
    uvloop.run(run_demo(folder, Broker(broker) if broker else None, seconds, click.echo))


@click.command()
@json_option
@with_site
def status(site: Site, as_json: bool) -> None:
    """Show the nodes, the revision, the backlog and the endpoints."""
    from orchestrator.monitoring import status as seeing

    found = seeing.status(site.store)
    if as_json:
        print_json(found, site.zone)
    else:
        _print_status(site, found)
    if not found.nodes:
        click.echo("warning: no node is alive; start `orchestrator serve`", err=True)


def _print_status(site: Site, found: "Status") -> None:
    print_facts(
        {
            "ready": ("yes, but some work is held up" if found.problems else "yes") if found.ready else "no",
            "revision": f"{found.revision}, loaded {local(found.loaded_at, site.zone)}" if found.revision else "none",
            "file": found.file,
            "refused edit": found.config_error,
            "backlog": ", ".join(f"{count:,} {state}" for state, count in found.backlog.items()),
            "former queues": ", ".join(found.former_queues) or None,
        }
    )
    nodes = [
        (
            node.id,
            " ".join(node.roles),
            node.transport,
            node.report.url,
            local(node.started_at, site.zone),
            _problems(node),
        )
        for node in found.nodes
    ]
    endpoints = [
        (each.name, f"{each.sending} of {each.concurrency}", each.queued, each.running, each.trouble or "none")
        for each in found.endpoints
    ]
    queues = [
        (each.name, each.waiting, "the daemon" if each.is_consumed else "another program") for each in found.queues
    ]
    pauses = [
        (", ".join([each.subject, *each.also]), local(each.since, site.zone), local(each.until, site.zone), each.by)
        for each in found.pauses
    ]
    print_further_tables(
        (("problem", "what is wrong"), [(each.subject, each.reason) for each in found.problems if found.nodes]),
        (("paused", "since", "until", "by"), pauses),
        (("node", "runs", "transport", "serves", "since", "trouble"), nodes),
        (("endpoint", "sending", "queued", "running", "trouble"), endpoints),
        (("queue", "still in the store", "for"), queues),
    )


def _problems(node: "NodeStatus") -> str:
    superseded = {} if node.has_live_file else {"configuration": "its file is not the live revision; see `apply`"}
    problems = superseded | node.report.troubles
    return "; ".join(f"{subject}: {cause}" for subject, cause in problems.items()) or "none"


COMMANDS = (serve, demo, status)
