"""Accounts and tokens."""

from typing import Annotated

from pydantic import Field

from orchestrator.accounts import accounts, tokens
from orchestrator.accounts.roles import AccountRole, Identity
from orchestrator.web.api.calls import Call, KeylessAdmin, Viewer, router_for
from orchestrator.web.api.shapes import Commented, Length, Name
from orchestrator.web.problems import HttpProblem

router = router_for("accounts")
AnyRole = Annotated[AccountRole, Field(strict=False)]
Password = Annotated[str, Field(json_schema_extra={"format": "password"})]


class NewAccount(Commented):
    name: Name
    role: AnyRole
    password: Password


class AccountChange(Commented):
    role: AnyRole | None = None
    password: Password | None = None


class TokenOrder(Commented):
    account: Annotated[Name | None, Field(description="By default the caller's. Only an admin may name another.")] = (
        None
    )
    label: Annotated[str, Field(max_length=200)] = ""
    lifetime: Length | None = None


def _owner(call: Call) -> str | None:
    return None if call.identity.may(AccountRole.ADMIN) else call.identity.name


def _need_a_password(call: Call) -> None:
    """Refuses a caller with a token, who could otherwise create credentials that outlast the token's revocation."""
    if not call.request.headers.get("authorization", "").lower().startswith("basic"):
        raise HttpProblem(403, "accounts and tokens are made and changed only for a caller who gives a password")


@router.get("/me")
def get_caller(call: Viewer) -> Identity:
    return call.identity


@router.get("/accounts")
def list_accounts(call: KeylessAdmin) -> list[accounts.Account]:
    return accounts.list_accounts(call.store)


@router.post("/accounts", status_code=201)
def add_account(call: KeylessAdmin, body: NewAccount) -> accounts.Account:
    _need_a_password(call)
    return accounts.add_account(call.store, call.actor(body), body.name, body.role, body.password)


@router.patch("/accounts/{name}")
def change_account(call: KeylessAdmin, name: str, body: AccountChange) -> accounts.Account:
    _need_a_password(call)
    return accounts.change_account(call.store, call.actor(body), name, body.role, body.password)


@router.delete("/accounts/{name}")
def remove_account(call: KeylessAdmin, name: str) -> accounts.Account:
    return accounts.remove_account(call.store, call.actor(), name)


@router.get("/tokens")
def list_tokens(call: Viewer) -> list[tokens.Token]:
    """Lists the caller's own tokens. An admin sees all tokens."""
    return tokens.list_tokens(call.store, _owner(call))


@router.post("/tokens", status_code=201)
def issue_token(call: Viewer, body: TokenOrder) -> tokens.NewToken:
    account = body.account or call.identity.name
    if _owner(call) not in (None, account):
        raise HttpProblem(403, "only an admin may issue a token for another account")
    _need_a_password(call)
    return tokens.issue_token(call.store, call.actor(body), account, body.label, body.lifetime)


@router.delete("/tokens/{token_id}")
def revoke_token(call: Viewer, token_id: str) -> tokens.Token:
    return tokens.revoke_token(call.store, call.actor(), token_id, _owner(call))
