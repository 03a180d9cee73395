"""What every request passes first: health checks, accounts and limits. FastAPI is loaded only once someone gets by."""

import asyncio
from collections.abc import Callable

import structlog
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from orchestrator.model.messages import BODY_LIMIT
from orchestrator.store.database import OUTAGES
from orchestrator.web.logins import Logins
from orchestrator.web.problems import HttpProblem
from orchestrator.web.services import Services

_BODY_SECONDS = 30
# Each takes a thread and a connection to the store, of which the node's own writer must always find one.
_AT_ONCE = 6
_READING = ("GET", "HEAD", "OPTIONS")
_CHALLENGE = {"WWW-Authenticate": 'Basic realm="orchestrator", charset="UTF-8"'}
_HEADERS = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]

log = structlog.get_logger()


class Front:
    def __init__(self, services: Services, is_ready: Callable[[], bool]) -> None:
        self._services = services
        self._is_ready = is_ready
        self._logins = Logins(services.store)
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._app: asyncio.Future[ASGIApp] | None = None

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
        except Exception as error:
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
        address = request.client.host if request.client else ""
        if not (identity := await self._logins.by_header(request.headers.get("authorization", ""), address)):
            raise HttpProblem(401, "give an account's name and password, or a token", _CHALLENGE)
        if request.method not in _READING and _is_cross_site(request):
            raise HttpProblem(403, "a page of another site may change nothing here")
        if "\0" in scope["path"] or b"%00" in scope["query_string"]:
            raise HttpProblem(400, "the address holds a NUL character")
        body = await _body_of(request)
        scope["state"] = {"identity": identity, "address": address, "body": body}

        async def replay() -> Message:
            return {"type": "http.request", "body": body}

        self._app = self._app or asyncio.ensure_future(asyncio.to_thread(_build_app, self._services))
        app = await asyncio.shield(self._app)
        # The answer is held back until the slot is free again, so that a slow reader keeps nobody waiting.
        messages: list[Message] = []

        async def keep(message: Message) -> None:
            messages.append(message)

        async with self._slots:
            await app(scope, replay, keep)
        for message in messages:
            await send(message)


def _build_app(services: Services) -> ASGIApp:
    from orchestrator.web.app import build_app

    return build_app(services)


def _is_cross_site(request: Request) -> bool:
    """A browser that has once been given a password sends it along with any site's form."""
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")


async def _body_of(request: Request) -> bytes:
    too_large = HttpProblem(413, f"a body may have {BODY_LIMIT >> 20} MiB")
    if int(request.headers.get("content-length", 0)) > BODY_LIMIT:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > BODY_LIMIT:
                    raise too_large
    except TimeoutError:
        raise HttpProblem(408, f"the body did not arrive within {_BODY_SECONDS} s") from None
    return bytes(body)


def _as_problem(error: Exception, path: str) -> HttpProblem:
    if isinstance(error, HttpProblem):
        return error
    if isinstance(error, OUTAGES):
        # No Retry-After: a commit whose answer was lost may have gone through.
        return HttpProblem(503, "the store is away; repeat a change only with the same Idempotency-Key")
    log.error("http.not_handled", path=path, exc_info=error)
    return HttpProblem(500, "an internal error; the node's log has more")
