"""`init`, `check`, `preview`, `schema` and `scaffold`: the commands for writing a configuration."""

import os
from pathlib import Path

import click

from orchestrator.cli.inputs import MESSAGE_FILE, fields_from, message_from
from orchestrator.cli.options import Site, instant, json_option, with_site
from orchestrator.cli.output import print_json, print_table
from orchestrator.model.problems import Refusal, counted


@click.command()
@with_site
def init(site: Site) -> None:
    """Write a starter configuration, and create its store."""
    from orchestrator.demo.starter import write_starter

    for path in write_starter(site.config):
        click.echo(f"Wrote {path}", err=True)
    site.open_store(create=True)
    click.echo("Next: `orchestrator check`, `orchestrator next`, then `orchestrator serve`.", err=True)


@click.command()
@click.option("--refetch", is_flag=True, help="Fetch each WSDL that is named by a URL again. A daemon then reloads it.")
@json_option
@with_site
def check(site: Site, refetch: bool, as_json: bool) -> None:
    """Find every problem in the configuration.

    It works offline and without secrets. Only a WSDL from a URL, of which there is no copy yet, is fetched.
    """
    from orchestrator.compiler.host_checks import check_host

    compilation = site.compile(refetch=refetch)
    for problem in (*compilation.problems, *check_host(compilation.revision)):
        if as_json:
            severity = "error" if problem.is_error else "warning"
            print_json(
                {"file": problem.at.short_file, "line": problem.at.line, "severity": severity, "text": problem.text}
            )
        else:
            click.echo(problem, err=True)
    if compilation.revision is None:
        raise Refusal(f"{counted(sum(problem.is_error for problem in compilation.problems), 'problem')} found")
    revision = compilation.revision
    parts = f"{counted(len(revision.orchestrations), 'orchestration')}, {counted(len(revision.timers), 'timer')}"
    click.echo(f"{site.config} is fine: {parts}", err=as_json)


@click.command()
@click.argument("identifier")
@click.argument("assignments", metavar="[FIELD=VALUE]...", nargs=-1)
@click.option("--request", type=MESSAGE_FILE, help="A Request, in XML or JSON, that gives the fields.")
@click.option("--due", metavar="INSTANT", help="The instant that context values start from. By default now.")
@json_option
@with_site
def preview(
    site: Site, identifier: str, assignments: tuple[str, ...], request: Path | None, due: str | None, as_json: bool
) -> None:
    """Show the exact body that would be sent, offline.

    Secrets are shown as ***. The body goes to stdout; the method, the URL and the headers go to stderr.
    """
    from orchestrator.operations import preview as previewing

    revision = site.compile().require()
    due_at = instant(due, revision.find(identifier).zone, "--due") or site.clock.now()
    try:
        fields = previewing.fields_for(revision, identifier, message_from(request)) if request else {}
    except Refusal as refusal:
        raise Refusal(f"{request}: {refusal}") from None
    shown = previewing.preview(revision, identifier, fields | fields_from(assignments), due_at)
    body = (shown.body or b"").decode()
    if as_json:
        print_json({"method": shown.method, "url": shown.url, "headers": shown.headers, "body": body})
        return
    head = [f"{shown.method} {shown.url}", *(f"{name}: {value}" for name, value in shown.headers.items()), ""]
    click.echo("\n".join(head), err=True)
    click.echo(body.encode())


@click.command()
@click.argument("wsdl")
@click.argument("operation", required=False)
@click.option("--service", help="Needed only where several offer the operation.")
@click.option("--port", help="By default the first SOAP port that offers it.")
@click.option("--url", help="The server's address. By default the WSDL's own.")
@with_site
def scaffold(_: Site, wsdl: str, operation: str | None, service: str | None, port: str | None, url: str | None) -> None:
    """Print an <Orchestration> with an operation's paths and types, or without one, list the operations."""
    from orchestrator.operations import scaffolding

    if operation:
        click.echo(scaffolding.scaffold_for(wsdl, operation, service, port, url))
    else:
        print_table(("service", "port", "operation"), scaffolding.operations_of(wsdl), "It offers no SOAP operation.")


@click.command()
@with_site
def schema(site: Site) -> None:
    """Print the configuration's XSD, with the elements of the installed plugins and of the presets beside it."""
    from orchestrator.compiler.reference import installed_schema

    click.echo(installed_schema(os.path.abspath(site.config)).encode(), nl=False)


COMMANDS = (init, check, preview, schema, scaffold)
