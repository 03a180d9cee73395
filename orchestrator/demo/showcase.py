"""Gives the demo something to look at: a running batch, sliced loads, workflows, and things to repair."""

import secrets
from datetime import UTC, datetime, timedelta
from pathlib import Path

from orchestrator.accounts import accounts, tokens
from orchestrator.accounts.roles import AccountRole
from orchestrator.batches.configuration.plans import batch_plans
from orchestrator.batches.cycle_request import CycleRequest
from orchestrator.batches.operations.cycles import start_cycle
from orchestrator.compiler.catalog import Catalog
from orchestrator.compiler.revision import Revision
from orchestrator.messaging import publishing
from orchestrator.model.messages import XML, Message
from orchestrator.reloading import operations as planning
from orchestrator.store.audit import Actor
from orchestrator.store.database import Store

_DEMO = Actor("demo", "demo")
_MISSPELT = b"<Request><Identifier>WTIMR</Identifier><StartDate>2027-01-01</StartDate></Request>"
_RETRAININGS = (
    b"<Request><Identifier>RETRAIN</Identifier><Line>press</Line></Request>",
    b"<Request><Identifier>RETRAIN</Identifier><Line>paint shop</Line></Request>",
)


def add_showcase(config: Path) -> None:
    start = f"{datetime.now(UTC) - timedelta(days=3):%Y-%m-%d}T00:00:00Z"
    showcase = Path(__file__).with_suffix(".xml").read_text(encoding="utf-8").replace("THREE DAYS AGO", start)
    config.with_name("showcase.xml").write_text(showcase, encoding="utf-8")
    end = "</BatchOrchestration>"
    config.write_text(
        config.read_text(encoding="utf-8").replace(end, f"  <Include>showcase.xml</Include>\n{end}"), encoding="utf-8"
    )


def set_the_scene(store: Store, revision: Revision) -> str:
    """Returns a token that signs in to the console."""
    if all(account.name != _DEMO.user for account in accounts.list_accounts(store)):
        accounts.add_account(store, _DEMO, _DEMO.user, AccountRole.ADMIN, secrets.token_urlsafe())
        planning.apply(store, catalog := Catalog(), _DEMO, revision)
        requests = [Message(revision.request_queue, body, XML) for body in (_MISSPELT, *_RETRAININGS)]
        publishing.publish_to_store(store, _DEMO, publishing.with_ids(requests))
        if "RETAIL" in batch_plans(revision):
            start_cycle(store, catalog, _DEMO, "RETAIL", None, CycleRequest())
    return tokens.issue_token(store, _DEMO, _DEMO.user, tokens.SIGN_IN_LINK, timedelta(days=1)).token
