"""`user` and `token`: who may use the console and the API."""

import sys

import click

from orchestrator.accounts.roles import AccountRole
from orchestrator.cli.inputs import secret_from_stdin
from orchestrator.cli.options import Site, actor, comment_option, duration, json_option, with_site
from orchestrator.cli.output import local, print_json, print_rows

_ROLES = click.Choice([role.value for role in AccountRole], case_sensitive=False)
_from_stdin = click.option("--password-stdin", "from_stdin", is_flag=True, help="Read the password from stdin.")


def _password(from_stdin: bool) -> str:
    if from_stdin:
        return secret_from_stdin()
    if not sys.stdin.isatty():
        raise click.UsageError("there is no terminal to ask for the password at; add --password-stdin")
    return str(click.prompt("Password", hide_input=True, confirmation_prompt=True, err=True))


@click.group()
def user() -> None:
    """Keep the accounts of the console and the API. There are none until you add one."""


@user.command("add")
@click.argument("name")
@click.option("--role", type=_ROLES, required=True, help="A viewer reads, an operator acts, an admin keeps accounts.")
@_from_stdin
@comment_option
@with_site
def add_user(site: Site, name: str, role: str, from_stdin: bool, comment: str | None) -> None:
    """Add an account."""
    from orchestrator.accounts.accounts import add_account

    add_account(site.store, actor(comment), name, AccountRole(role), _password(from_stdin))
    click.echo(f"Added the {role} {name}.", err=True)


@user.command("set")
@click.argument("name")
@click.option("--role", type=_ROLES)
@_from_stdin
@comment_option
@with_site
def set_user(site: Site, name: str, role: str | None, from_stdin: bool, comment: str | None) -> None:
    """Change an account's role or, without --role, its password. It applies at once, and its tokens stay."""
    from orchestrator.accounts.accounts import change_account

    password = _password(from_stdin) if from_stdin or not role else None
    change_account(site.store, actor(comment), name, AccountRole(role) if role else None, password)
    click.echo(f"Changed {name}.", err=True)


@user.command("remove")
@click.argument("name")
@comment_option
@with_site
def remove_user(site: Site, name: str, comment: str | None) -> None:
    """Remove an account, with its tokens."""
    from orchestrator.accounts.accounts import remove_account

    remove_account(site.store, actor(comment), name)
    click.echo(f"Removed {name}.", err=True)


@user.command("list")
@json_option
@with_site
def list_users(site: Site, as_json: bool) -> None:
    """List the accounts."""
    from orchestrator.accounts.accounts import list_accounts

    columns = {"name": "name", "role": "role", "since": "created_at"}
    print_rows(list_accounts(site.store), columns, site.zone, as_json, "There are no accounts.")


@click.group()
def token() -> None:
    """Issue and revoke tokens, which scripts send as `Authorization: Bearer`."""


@token.command("add")
@click.argument("account")
@click.option("--label", default="", help="What it is for.")
@click.option("--for", "length", metavar="DURATION", help="How long it is good, such as P90D. By default for ever.")
@comment_option
@json_option
@with_site
def add_token(site: Site, account: str, label: str, length: str | None, comment: str | None, as_json: bool) -> None:
    """Print a new token, which has the account's role. It is not shown again."""
    from orchestrator.accounts.tokens import issue_token

    lifetime = None if length is None else duration(length, "--for")
    issued = issue_token(site.store, actor(comment), account, label, lifetime)
    if as_json:
        print_json(issued, site.zone)
        return
    click.echo(issued.token)
    until = f", until {local(issued.expires_at, site.zone)}" if issued.expires_at else ""
    click.echo(f"Its id is {issued.id}. It acts as {account}{until}.", err=True)


@token.command("list")
@json_option
@with_site
def list_all_tokens(site: Site, as_json: bool) -> None:
    """List the tokens' ids."""
    from orchestrator.accounts.tokens import list_tokens

    columns = {"id": "id", "account": "account", "since": "created_at", "until": "expires_at", "label": "label"}
    print_rows(list_tokens(site.store), columns, site.zone, as_json, "There are no tokens.")


@token.command()
@click.argument("token_id", metavar="ID")
@comment_option
@with_site
def revoke(site: Site, token_id: str, comment: str | None) -> None:
    """End a token at once, on every node."""
    from orchestrator.accounts.tokens import revoke_token

    revoked = revoke_token(site.store, actor(comment), token_id)
    click.echo(f"Revoked the token {revoked.id} of {revoked.account}.", err=True)


COMMANDS = (user, token)
