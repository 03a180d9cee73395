"""`start` and `publish`: starting a run, and sending messages."""

import time
from pathlib import Path

import click

from orchestrator.cli.history import print_runs
from orchestrator.cli.inputs import MESSAGE_FILE, fields_from, message_from
from orchestrator.cli.options import Site, actor, comment_option, instant, json_option, with_site
from orchestrator.cli.output import print_json, print_table
from orchestrator.model.problems import Refusal
from orchestrator.model.runs import State


@click.command()
@click.argument("identifier")
@click.argument("assignments", metavar="[FIELD=VALUE]...", nargs=-1)
@click.option("--due", metavar="INSTANT", help="Its due_at, which context values start from. It still starts now.")
@click.option("--wait", is_flag=True, help="Wait for it and its children, and exit 1 unless all succeed.")
@click.option("--request", "as_request", is_flag=True, help="Act as a Request even without fields.")
@click.option("--overlap", is_flag=True, help="Start even while a firing of its timer is running.")
@comment_option
@json_option
@with_site
def start(
    site: Site,
    identifier: str,
    assignments: tuple[str, ...],
    due: str | None,
    wait: bool,
    as_request: bool,
    overlap: bool,
    comment: str | None,
    as_json: bool,
) -> None:
    """Do now what the timer does or, given fields, what a Request does."""
    from orchestrator.operations import starting
    from orchestrator.runs import history

    fields = fields_from(assignments) if assignments or as_request else None
    zone = site.zone_of(identifier)
    started = starting.start(
        site.store,
        site.catalog,
        starting.Start(actor(comment), identifier, fields, instant(due, zone, "--due"), overlap),
    )
    for warning in started.warnings:
        click.echo(f"warning: {warning}", err=True)
    site.warn_if_idle()
    if started.id is None:
        if as_json:
            print_json({"id": None, "identifier": identifier, "queue": started.queue})
        else:
            click.echo(f"Sent a TimeoutRequest to {started.queue}, which another program reads.")
        if wait:
            click.echo("warning: there is no run to wait for until that program sends a Request", err=True)
        return
    if not wait:
        print_runs(site, [history.story_of(site.store, started.id).run], as_json)
        return
    pause = 0.02
    while (tree := history.ended_tree(site.store, started.id)) is None:
        time.sleep(pause := min(pause * 1.2, 0.5))
    print_runs(site, tree, as_json)
    if any(run.state is not State.SUCCEEDED for run in tree) or history.has_rejected_children(site.store, tree):
        click.get_current_context().exit(1)


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=MESSAGE_FILE)
@click.option("--queue", metavar="NAME", help="By default the configuration's request_queue.")
@click.option("--message-id", metavar="ID", help="For one file. Sent again with the same id, it does not run twice.")
@comment_option
@json_option
@with_site
def publish(
    site: Site, files: tuple[Path, ...], queue: str | None, message_id: str | None, comment: str | None, as_json: bool
) -> None:
    """Send messages as they are: XML, or JSON.

    They go through the store, from which a node relays them. With --broker they go straight to RabbitMQ.
    """
    from orchestrator.config.values import queue_name
    from orchestrator.messaging import publishing
    from orchestrator.monitoring.status import nodes_alive

    if message_id is not None and (len(files) > 1 or not 0 < len(message_id.encode(errors="replace")) < 256):
        raise click.UsageError("--message-id takes up to 255 bytes, and goes with one file")
    try:
        queue = _request_queue(site) if queue is None else queue_name(queue)
    except ValueError as error:
        raise click.BadParameter(f'"{queue}" {error}', param_hint="--queue") from None
    messages = publishing.with_ids([message_from(path, queue, message_id) for path in files])
    if site.broker:
        if site.store_if_any and any(node.transport == "embedded" for node in nodes_alive(site.store)):
            raise Refusal("nothing was sent: the daemon of this store runs without a broker, so leave out --broker")
        refusals = publishing.publish_to_broker(site.broker, site.store_if_any, actor(comment), messages)
    else:
        refusals = [None] * len(messages)
        if not publishing.publish_to_store(site.store, actor(comment), messages):
            click.echo(f'warning: the daemon does not read the queue "{queue}"', err=True)
    if site.store_if_any:
        site.warn_if_idle()
    sent = [(str(path), each) for path, each, why in zip(files, messages, refusals, strict=True) if why is None]
    if as_json:
        for file, message in sent:
            print_json({"file": file, "queue": queue, "message_id": message.message_id})
    else:
        print_table(("file", "queue", "message id"), [(file, queue, message.message_id) for file, message in sent])
    if failures := [f"{path} was not sent: {why}" for path, why in zip(files, refusals, strict=True) if why]:
        raise Refusal("\n".join(failures))


def _request_queue(site: Site) -> str:
    """The request queue of the live revision if there is one, so that a broken edit cannot stop publishers."""
    from orchestrator.messaging.publishing import live_request_queue

    live = live_request_queue(site.store_if_any) if site.store_if_any else None
    return live or site.compile().require().request_queue


COMMANDS = (start, publish)
