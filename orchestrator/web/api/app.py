"""Puts the routes together, with their errors and their OpenAPI document."""

from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import Response
from starlette.exceptions import HTTPException
from starlette.routing import compile_path

from orchestrator.features import faces_in
from orchestrator.model.problems import NotFound, Refusal
from orchestrator.store.outages import Unavailable
from orchestrator.web.api import messages, pom, reports, runs, system, threads
from orchestrator.web.problems import PROBLEM_JSON, HttpProblem
from orchestrator.web.services import Services

PREFIX = "/api/v1"
_PROBLEM = {
    "type": "object",
    "required": ["title", "status", "detail"],
    "properties": {name: {"type": "string"} for name in ("type", "title", "detail")} | {"status": {"type": "integer"}},
}
_ERRORS = {
    "400": "The address or the JSON cannot be read",
    "401": "No account, or wrong credentials",
    "403": "The account's role does not allow this",
    "404": "Something that was named does not exist",
    "409": "It cannot be done as things stand, and `detail` says why",
    "413": "The body is too large",
    "422": "A value is missing, unknown or of the wrong form",
    "429": "Too many failed logins",
    "503": "The store is away",
}


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        if self.openapi_schema:
            return self.openapi_schema
        document = super().openapi()
        components = document["components"]
        for unused in ("HTTPValidationError", "ValidationError"):
            del components["schemas"][unused]
        components["schemas"]["Problem"] = _PROBLEM
        components["securitySchemes"] = {name: {"type": "http", "scheme": name} for name in ("basic", "bearer")}
        document["security"] = [{"basic": []}, {"bearer": []}]
        content = {PROBLEM_JSON: {"schema": {"$ref": "#/components/schemas/Problem"}}}
        for operation in (each for path in document["paths"].values() for each in path.values()):
            operation["responses"] |= {
                code: {"description": text, "content": content} for code, text in _ERRORS.items()
            }
        return document


def build_app(services: Services) -> FastAPI:
    app = _App(
        title="orchestrator",
        version=version("orchestrator"),
        openapi_url=f"{PREFIX}/openapi.json",
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=dict.fromkeys((Refusal, HttpProblem, HTTPException, RequestValidationError), _refuse),
    )
    app.state.services = services
    for module in (runs, reports, system, messages, threads, *faces_in("orchestrator.web.api")):
        app.include_router(module.router, prefix=PREFIX)
    app.include_router(pom.router)
    return app


async def _refuse(request: Request, error: Exception) -> Response:
    match error:
        case Unavailable():
            raise error  # It is answered as any outage is.
        case HttpProblem():
            problem = error
        case RequestValidationError():
            problem = HttpProblem(422, "; ".join(map(_in_words, error.errors()[:10])))
        case HTTPException(status_code=405):
            problem = HttpProblem(405, f"this address takes no {request.method}", {"Allow": _allowed(request)})
        case HTTPException(status_code=404):
            problem = HttpProblem(404, f"there is nothing at this address; {PREFIX}/openapi.json lists what there is")
        case HTTPException():
            problem = HttpProblem(error.status_code, error.detail)
        case _:
            problem = HttpProblem(404 if isinstance(error, NotFound) else 409, str(error))
    return problem.response()


def _in_words(error: dict[str, Any]) -> str:
    """Describes a validation error without the value, which may be a password."""
    if isinstance(error.get("input"), bytes):
        return "the body must be JSON, sent with Content-Type: application/json"
    return f"{'.'.join(map(str, error['loc']))[:200]}: {error['msg'].removeprefix('Value error, ')}"


def _allowed(request: Request) -> str:
    paths = request.app.openapi()["paths"].items()
    found = (methods for path, methods in paths if compile_path(path)[0].match(request.scope["path"]))
    return ", ".join(method.upper() for method in next(found, ["get"]))
