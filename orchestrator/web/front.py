"""What every request passes first: health checks, authentication and limits. Each app is loaded on first use."""

import asyncio
from collections.abc import Callable
from contextlib import nullcontext
from itertools import chain
from urllib.parse import parse_qsl

import structlog
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from orchestrator.model.messages import BODY_LIMIT
from orchestrator.store.outages import OUTAGES
from orchestrator.web.logins import Logins
from orchestrator.web.problems import HttpProblem
from orchestrator.web.services import Services
from orchestrator.web.sessions import SIGN_IN, cookie_name

_BODY_SECONDS = 30
# Each request takes a thread and a store connection, and one connection must stay free for the node's writer.
_AT_ONCE = 6
_THROUGH_THE_WRITER = {("POST", "/api/v1/runs"), ("POST", "/api/v1/messages")}  # These take neither.
_HEAD_LIMIT = 32 * 1024
_STRANGERS_BODY_LIMIT = 16 * 1024
_FOR_PROGRAMS = ("/api", "/ProcessServices", "/metrics")
_READING = ("GET", "HEAD", "OPTIONS")
_CHALLENGE = {"WWW-Authenticate": 'Basic realm="orchestrator", charset="UTF-8"'}
_HEADERS = [
    (b"cache-control", b"no-store"),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"content-security-policy", b"default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"),
]

log = structlog.get_logger()


class Front:
    def __init__(self, services: Services, is_ready: Callable[[], bool]) -> None:
        self._services = services
        self._is_ready = is_ready
        self._logins = Logins(services.store)
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._apps: dict[object, asyncio.Future[ASGIApp]] = {}

    def close(self) -> None:
        self._logins.close()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        has_begun = False

        async def send_with_headers(message: Message) -> None:
            nonlocal has_begun
            if message["type"] == "http.response.start":
                has_begun, message["headers"] = True, [*message["headers"], *_HEADERS]
            await send(message)

        try:
            await self._answer(Request(scope, receive), send_with_headers)
        except ClientDisconnect:
            return
        except (Exception, asyncio.CancelledError) as error:
            problem = _as_problem(error, scope["path"])
            if not has_begun:
                await problem.response()(scope, receive, send_with_headers)

    async def _answer(self, request: Request, send: Send) -> None:
        scope = request.scope
        if scope["path"] in ("/healthz", "/readyz") and request.method in ("GET", "HEAD"):
            is_well = scope["path"] == "/healthz" or self._is_ready()
            answer = JSONResponse({"status": "ok" if is_well else "not ready"}, 200 if is_well else 503)
            await answer(scope, request.receive, send)
            return
        if sum(map(len, chain([scope["path"], scope["query_string"]], *scope["headers"]))) > _HEAD_LIMIT:
            raise HttpProblem(431, f"the address and the headers may have {_HEAD_LIMIT >> 10} KiB together")
        if request.method not in _READING and _is_cross_site(request):
            raise HttpProblem(403, "a page of another site may change nothing here")
        address = request.client.host if request.client else ""
        identity = await self._logins.by_header(request.headers.get("authorization", ""), address)
        is_api = scope["path"].startswith(_FOR_PROGRAMS)
        if not identity and (is_api or "authorization" in request.headers):
            raise HttpProblem(401, "give an account's name and password, or a token", _CHALLENGE)
        if "\0" in scope["path"] or b"%00" in scope["query_string"]:
            raise HttpProblem(400, "the address holds a NUL character")
        is_signing_in = scope["path"] == SIGN_IN and request.method == "POST"
        session = None if identity or is_signing_in else request.cookies.get(cookie_name(request))
        identity = await self._logins.by_token(session, address) if session else identity
        body = await _body_of(request, BODY_LIMIT if identity else _STRANGERS_BODY_LIMIT)
        if is_signing_in:
            form = dict(parse_qsl(body.decode(errors="replace")))
            identity = await self._logins.by_password(form.get("name", "").strip(), form.get("password", ""), address)
        scope["state"] = {"identity": identity, "address": address, "body": body, "session": session}

        async def replay() -> Message:
            return {"type": "http.request", "body": body}

        build = _build_metrics if scope["path"] == "/metrics" else _build_api if is_api else _build_console
        if build not in self._apps or (self._apps[build].done() and self._apps[build].exception()):
            self._apps[build] = asyncio.ensure_future(asyncio.to_thread(build, self._services))
        app = await asyncio.shield(self._apps[build])
        # The response is buffered until the slot is free again, so that a slow client keeps nobody waiting.
        messages: list[Message] = []

        async def keep(message: Message) -> None:
            messages.append(message)

        async with nullcontext() if (request.method, scope["path"]) in _THROUGH_THE_WRITER else self._slots:
            await app(scope, replay, keep)
        for message in messages:
            await send(message)


def _build_api(services: Services) -> ASGIApp:
    from orchestrator.web.api.app import build_app

    return build_app(services)


def _build_console(services: Services) -> ASGIApp:
    from orchestrator.web.console.app import build_app

    return build_app(services)


def _build_metrics(services: Services) -> ASGIApp:
    from orchestrator.web.metrics import build_app

    return build_app(services)


def _is_cross_site(request: Request) -> bool:
    """Whether another site sent the request. A browser adds a remembered password to any site's form."""
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")


async def _body_of(request: Request, limit: int) -> bytes:
    too_large = HttpProblem(413, f"a body may have {BODY_LIMIT >> 20} MiB, once you have signed in")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > limit:
                    raise too_large
    except TimeoutError:
        raise HttpProblem(408, f"the body did not arrive within {_BODY_SECONDS} s") from None
    return bytes(body)


def _as_problem(error: BaseException, path: str) -> HttpProblem:
    if isinstance(error, HttpProblem):
        return error
    # No Retry-After: a commit whose answer was lost may have gone through.
    way_out = "repeat a change only with the same Idempotency-Key"
    if isinstance(error, OUTAGES):
        return HttpProblem(503, f"the store is away, and the node's log says why; {way_out}")
    if isinstance(error, asyncio.CancelledError):
        return HttpProblem(503, f"the node stopped before the store had answered; {way_out}")
    log.error("http.not_handled", path=path, exc_info=error)
    return HttpProblem(500, "an internal error; the node's log has more")
