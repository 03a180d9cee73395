"""`secret`: the wallet."""

import sys
from typing import TYPE_CHECKING

import click

from orchestrator.cli.inputs import secret_from_stdin
from orchestrator.cli.options import Site, actor, comment_option, json_option, with_site
from orchestrator.cli.output import print_json, print_table
from orchestrator.model.problems import Refusal

if TYPE_CHECKING:
    from orchestrator.operations.secrets import Secrets


@click.group()
def secret() -> None:
    """Keep secrets in the encrypted wallet.

    Its password comes from ORCHESTRATOR_WALLET_PASSWORD, or the file that ORCHESTRATOR_WALLET_PASSWORD_FILE names.
    """


def _secrets(site: Site) -> "Secrets":
    from orchestrator.operations.secrets import Secrets

    return Secrets(site.existing_config, site.store_if_any)


def _password(secrets: "Secrets") -> str:
    from orchestrator.secrets.wallet import PASSWORD, configured_password

    if password := configured_password():
        return password
    if not sys.stdin.isatty():
        raise Refusal(f"the wallet's password is not given; set {PASSWORD}")
    is_new = not secrets.wallet.path.exists()
    return str(click.prompt("The wallet's password", hide_input=True, confirmation_prompt=is_new, err=True))


@secret.command("set")
@click.argument("name")
@comment_option
@with_site
def set_secret(site: Site, name: str, comment: str | None) -> None:
    """Add or replace a secret. Its value is asked for, or read from stdin. A running daemon uses it at once."""
    secrets = _secrets(site)
    password = _password(secrets)
    if sys.stdin.isatty():
        value = click.prompt(f"The value of {name}", hide_input=True, confirmation_prompt=True, err=True)
    else:
        value = secret_from_stdin()
    warning = secrets.set(actor(comment), name, value, password)
    click.echo(f'"{name}" is set in {secrets.wallet.path}', err=True)
    if warning:
        click.echo(f"warning: {warning}", err=True)


@secret.command("list")
@json_option
@with_site
def list_secrets(site: Site, as_json: bool) -> None:
    """List the names of secrets and where each is kept, never their values."""
    listed = _secrets(site).listed()
    if as_json:
        for entry in listed:
            print_json(entry)
        return
    rows = [(each.name, each.keeper, each.where, each.remark or "fine") for each in listed]
    print_table(("name", "kept in", "where", "state"), rows, "There are no secrets.")


@secret.command()
@click.argument("name")
@comment_option
@with_site
def remove(site: Site, name: str, comment: str | None) -> None:
    """Take a secret out of the wallet."""
    secrets = _secrets(site)
    secrets.remove(actor(comment), name, _password(secrets))
    click.echo(f'"{name}" is removed', err=True)


COMMANDS = (secret,)
