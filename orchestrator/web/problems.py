"""HTTP errors in the format of RFC 9457."""

from collections.abc import Mapping
from http import HTTPStatus

from starlette.responses import Response

from orchestrator.model.fields import to_json

PROBLEM_JSON = "application/problem+json"


class HttpProblem(Exception):
    def __init__(self, status: int, detail: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(detail)
        self.status = status
        self.headers = headers

    def response(self) -> Response:
        detail = str(self).encode(errors="backslashreplace").decode()
        body = {"type": "about:blank", "title": HTTPStatus(self.status).phrase, "status": self.status, "detail": detail}
        return Response(to_json(body), self.status, self.headers, PROBLEM_JSON)
