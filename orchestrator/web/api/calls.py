"""What each route is given: who is calling, and a way to perform an operation idempotently."""

from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache
from typing import Annotated, Any, Concatenate, ParamSpec, TypeVar, get_type_hints

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.routing import APIRoute
from pydantic import TypeAdapter

from orchestrator.accounts.roles import AccountRole, Identity
from orchestrator.compiler.catalog import Catalog
from orchestrator.compiler.revision import Revision
from orchestrator.messaging.formats import json_fields
from orchestrator.model.messages import traceparent_in
from orchestrator.model.problems import Refusal, hint, quoted
from orchestrator.runs.idempotency import CallKey, once
from orchestrator.store.audit import Actor
from orchestrator.store.database import Store
from orchestrator.web.api.shapes import Commented
from orchestrator.web.problems import HttpProblem
from orchestrator.web.services import Services

T = TypeVar("T")
P = ParamSpec("P")
_adapter = cache(TypeAdapter)
_KEY, _LONGEST_KEY = "Idempotency-Key", 255
_KEY_PARAMETER = {
    "name": _KEY,
    "in": "header",
    "required": False,
    "schema": {"type": "string", "minLength": 1, "maxLength": _LONGEST_KEY},
    "description": "A repeat with the same key does nothing, and gets the first answer.",
}


@dataclass(frozen=True)
class Call:
    services: Services
    identity: Identity
    request: Request
    key: str | None = None

    @property
    def store(self) -> Store:
        return self.services.store

    @property
    def catalog(self) -> Catalog:
        return self.services.catalog

    @property
    def traceparent(self) -> str | None:
        return traceparent_in(self.request.headers.get("traceparent"))

    @property
    def call_key(self) -> CallKey | None:
        if not self.key:
            return None
        asked = f"{self.request.method} {self.request.scope['raw_path']!r} {self.request.query_params}\n".encode()
        return CallKey.of(self.identity.name, self.key, asked + self.request.state.body)

    @property
    def live(self) -> Revision:
        with self.store.read() as tx:
            return self.catalog.live(tx)

    def instant(self, when: datetime | timedelta | None) -> datetime | None:
        return self.store.clock.now() - when if isinstance(when, timedelta) else when

    def actor(self, body: Commented | None = None) -> Actor:
        return Actor(self.identity.name, "api", body.comment if body else None, self.request.state.address)

    def act(
        self,
        body: Commented | None,
        operation: Callable[Concatenate[Store, Catalog, Actor, P], T],
        *arguments: P.args,
        **options: P.kwargs,
    ) -> T:
        """Performs the operation. A repeat with the same Idempotency-Key gets the stored result of the first call."""

        def perform(store: Store) -> T:
            return operation(store, self.catalog, self.actor(body), *arguments, **options)

        if not (key := self.call_key):
            return perform(self.store)
        self.catalog.load(self.store)
        form: TypeAdapter[T] = _adapter(get_type_hints(operation)["return"])
        return form.validate_json(once(self.store, key, lambda store: form.dump_json(perform(store))))


def _needing(role: AccountRole, *, takes_key: bool = False) -> Callable[[Request], Coroutine[Any, Any, Call]]:
    async def call(request: Request) -> Call:
        identity: Identity = request.state.identity
        if not identity.may(role):
            raise HttpProblem(403, f"this needs the role {role}, and {identity.name} has {identity.role}")
        key = request.headers.get(_KEY) if takes_key else None
        # An empty one, as from a script's unset variable, would let a repeat act twice.
        if key is not None and not 0 < len(key) <= _LONGEST_KEY:
            raise HttpProblem(422, f"header.{_KEY}: String should have 1 to {_LONGEST_KEY} characters")
        return Call(request.app.state.services, identity, request, key)

    return call


# FastAPI could read and describe the header, but that would add a tenth to the cost of a start.
_OPERATING, _ADMINISTERING = (_needing(role, takes_key=True) for role in (AccountRole.OPERATOR, AccountRole.ADMIN))
Viewer = Annotated[Call, Depends(_needing(AccountRole.VIEWER))]
Operator = Annotated[Call, Depends(_OPERATING)]
Admin = Annotated[Call, Depends(_ADMINISTERING)]
KeylessAdmin = Annotated[Call, Depends(_needing(AccountRole.ADMIN))]
"""An admin's call without an Idempotency-Key, which would leave a digest of the request's password in the store."""


class _ExactRequest(Request):
    async def json(self) -> Any:
        """Parses the body as a message is parsed: numbers keep every digit, and nesting is limited."""
        body = await self.body()
        try:
            return None if body.strip() == b"null" else json_fields(body)
        except Refusal as refusal:
            raise HTTPException(400, str(refusal)) from None


class _Route(APIRoute):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        if any(each.call in (_OPERATING, _ADMINISTERING) for each in self.dependant.dependencies):
            self.openapi_extra = (self.openapi_extra or {}) | {"parameters": [_KEY_PARAMETER]}

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_exactly(request: Request) -> Response:
            if request.scope["query_string"]:
                self._check_query(request)
            return await handle(_ExactRequest(request.scope, request.receive))

        return handle_exactly

    def _check_query(self, request: Request) -> None:
        """A misspelt name must not pass for an absent one, which would widen a filter."""
        known = {each.alias: each for each in self.dependant.query_params}
        for name in request.query_params:
            if name not in known:
                raise HttpProblem(422, f"this address has no query parameter {quoted(name)}{hint(name, known)}")
            if request.query_params.getlist(name)[1:] and "list[" not in str(known[name].field_info.annotation):
                raise HttpProblem(422, f"the query parameter {name} may be given only once")


def router_for(tag: str, prefix: str = "") -> APIRouter:
    return APIRouter(prefix=prefix, tags=[tag], route_class=_Route)
