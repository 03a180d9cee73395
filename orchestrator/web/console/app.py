"""Serves the pages, takes the forms, and signs people in and out."""

import hmac
from collections.abc import Callable
from datetime import UTC
from functools import partial
from pathlib import Path
from urllib.parse import quote, unquote

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route, Router

from orchestrator.accounts import tokens
from orchestrator.accounts.accounts import SESSION
from orchestrator.features import faces_in
from orchestrator.model.fields import from_json, to_json
from orchestrator.model.problems import NotFound, Refusal
from orchestrator.monitoring.status import home_zone
from orchestrator.operations import staleness
from orchestrator.runs.idempotency import CallKey, StillAtWork, once, once_in_steps
from orchestrator.store.database import Store
from orchestrator.store.outages import CommitInDoubt
from orchestrator.web.console import (
    batch_forms,
    batch_pages,
    pages,
    report_pages,
    run_forms,
    run_pages,
    schedule_forms,
    schedule_pages,
)
from orchestrator.web.console.forms import Done, Form, required
from orchestrator.web.console.rendering import render
from orchestrator.web.console.visits import Visit
from orchestrator.web.console.wording import for_the_console
from orchestrator.web.services import Services
from orchestrator.web.sessions import SESSION_LENGTH, SIGN_IN, cookie_name, form_token

_STATIC = Path(__file__).with_name("static")


def build_app(services: Services) -> Router:
    def route(path: str, answer: Callable[[Visit], Response], *methods: str, is_public: bool = False) -> Route:
        def endpoint(request: Request) -> Response:
            visit = Visit(request, services)
            if not visit.identity and not is_public:
                if request.method == "POST":
                    return _sign_in_page(visit, visit.text("back"), "You were signed out, so nothing was changed.")
                return _sign_in_page(visit, visit.here())
            try:
                return answer(visit)
            except (CommitInDoubt, StillAtWork) as doubt:
                return _refused(visit, 409, str(doubt), "This may have been done")
            except Refusal as refusal:
                return _refused(visit, 404 if isinstance(refusal, NotFound) else 409, str(refusal))

        return Route(path, endpoint, methods=methods or ["GET"])

    files = [route(f"/static/{file.name}", partial(_file, file), is_public=True) for file in _STATIC.iterdir()]
    features = faces_in("orchestrator.web.console")
    with_pages = pages, run_pages, schedule_pages, report_pages, batch_pages, *features
    with_forms = run_forms, schedule_forms, batch_forms, *features
    shown = [route(path, partial(_show, gather)) for module in with_pages for path, gather in module.PAGES.items()]
    forms = [
        route(f"/do/{name}", partial(_submit, form), "POST")
        for module in with_forms
        for name, form in module.form.items()
    ]
    entrance = route(SIGN_IN, _sign_in, "GET", "POST", is_public=True), route("/sign-out", _sign_out, "POST")
    nothing = route("/{rest:path}", lambda visit: _refused(visit, 404, "there is no such page"), "GET", "POST")
    return Router([*files, *shown, *forms, *entrance, nothing], redirect_slashes=False)


def _file(path: Path, _: Visit) -> Response:
    kinds = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
    return Response(path.read_bytes(), media_type=kinds.get(path.suffix, "text/plain"))


def _show(gather: pages.Gather, visit: Visit) -> Response:
    name = cookie_name(visit.request, "notice")
    notice = unquote(visit.request.cookies.get(name, ""))
    # The last audit entry is read first, so that a form never claims to have seen an action that its page lacks.
    shared = {"notice": notice, "last_entry": staleness.last_entry(visit.store)}
    if isinstance(values := gather(visit), Response):
        return values
    response = HTMLResponse(render(visit, gather.__name__.removesuffix("_page"), **shared, **values))
    if notice:
        response.delete_cookie(name)
    return response


def _refused(visit: Visit, status: int, text: str, heading: str | None = None) -> Response:
    heading = heading or ("Nothing was changed" if visit.request.method == "POST" else "This cannot be shown")
    before = visit.text("back") or visit.request.headers.get("referer", "").removeprefix(
        str(visit.request.base_url)[:-1]
    )
    visit.zone = home_zone(visit.store) if visit.identity else UTC  # The one that was sent may be what is refused.
    return HTMLResponse(render(visit, "refused", notice="", heading=heading, text=text, back=_own_page(before)), status)


def _own_page(address: str) -> str:
    """Returns the address if it is on this site, or else "/", so that a form cannot redirect to another site."""
    is_own = address.startswith("/") and address[1:2] not in ("/", "\\") and address.isprintable()
    return address if is_own else "/"


def _is_from_our_form(visit: Visit) -> bool:
    return hmac.compare_digest(visit.text("form_token").encode(), form_token(visit.request).encode())


def _submit(form: Form, visit: Visit) -> Response:
    if not visit.may(form.role):
        return _refused(visit, 403, f"this needs the role {form.role}")
    if not _is_from_our_form(visit):
        return _refused(visit, 403, "this form is not from this session; go back, load the page again, and repeat it")

    def perform(store: Store) -> bytes:
        kept, visit.store = visit.store, store
        try:
            return to_json(form.perform(visit))
        finally:
            visit.store = kept

    key = CallKey.of(visit.actor.user, required(visit.text("key"), "the form's key"), visit.request.state.body)
    visit.catalog.load(visit.store)
    if form.is_long:
        answer = once_in_steps(visit.store, key, partial(perform, visit.store))
    else:
        answer = once(visit.store, key, perform)
    done = Done(**from_json(answer))
    response = RedirectResponse(done.page or _own_page(visit.text("back")), 303)
    _set_cookie(response, visit, "notice", quote(f"{for_the_console(done.said)[:400]}."), 60)
    return response


def _set_cookie(response: Response, visit: Visit, purpose: str, value: str, seconds: float) -> None:
    is_secure = visit.request.scope["scheme"] == "https" or visit.request.headers.get("origin", "").startswith("https:")
    name = cookie_name(visit.request, purpose)
    response.set_cookie(name, value, int(seconds), secure=is_secure, httponly=True, samesite="lax")


def _sign_in_page(visit: Visit, back: str, notice: str = "") -> Response:
    return HTMLResponse(render(visit, "sign_in", notice="", problem=notice, back=_own_page(back)), 401)


def _sign_in(visit: Visit) -> Response:
    if visit.request.method == "POST":
        if not visit.identity:
            return _sign_in_page(visit, visit.text("back"), "That name and password do not fit an account.")
    elif linked := tokens.bearer_of(visit.store, visit.text("token"), tokens.SIGN_IN_LINK):
        visit.identity = linked
    else:
        return RedirectResponse("/", 303) if visit.identity else _sign_in_page(visit, "/")
    assert visit.identity
    session = tokens.issue_token(visit.store, visit.actor, visit.identity.name, SESSION, SESSION_LENGTH)
    response = RedirectResponse(_own_page(visit.text("back")), 303)
    _set_cookie(response, visit, "session", session.token, SESSION_LENGTH.total_seconds())
    return response


def _sign_out(visit: Visit) -> Response:
    """Signs out without a form token, since an older tab has an outdated one. `Front` blocks other sites."""
    response: Response = RedirectResponse("/", 303)
    if "authorization" in visit.request.headers:
        text = "this browser sends your password with every request, so you are still signed in; close the browser"
        response = _refused(visit, 409, text)
    session = visit.request.cookies.get(cookie_name(visit.request), "")
    if tokens.bearer_of(visit.store, session):
        tokens.revoke_token(visit.store, visit.actor, tokens.id_of(session))
        response.delete_cookie(cookie_name(visit.request))
    return response
