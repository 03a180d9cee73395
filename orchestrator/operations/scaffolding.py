"""A ready `<Orchestration>` for an operation of a WSDL."""

import os
import tempfile
from zoneinfo import ZoneInfo

from orchestrator.actions.http.addresses import is_whole
from orchestrator.actions.http.settings import SoapSettings
from orchestrator.actions.scope import Scope
from orchestrator.actions.soap.scaffold import scaffold
from orchestrator.actions.soap.wsdl import Wsdl, find_key, load_wsdl
from orchestrator.config.memo import Memo
from orchestrator.config.sources import Sources
from orchestrator.model.problems import Position, Problems, Refusal


def operations_of(location: str) -> list[tuple[str, str, str]]:
    return _load(location).offered


def scaffold_for(location: str, operation: str, service: str | None, port: str | None, url: str | None) -> str:
    wsdl, problems = _load(location), Problems()
    wanted = SoapSettings(at=Position(location, 1), written={}, service=service, port=port, operation=operation)
    if (key := find_key(wsdl, wanted, problems)) is None:
        raise Refusal(next(iter(problems)).text.replace("add <service>", "add --service"))
    return scaffold(wsdl, _absolute(location), key, url)


def _load(location: str) -> Wsdl:
    problems = Problems()
    with tempfile.TemporaryDirectory() as folder:
        sources = Sources("")
        scope = Scope(sources, problems, ZoneInfo("UTC"), folder, Memo(sources))
        wsdl = load_wsdl(_absolute(location), Position("", 1), scope, None)
    if wsdl is None:
        raise Refusal(next(problem.text for problem in problems if problem.is_error))
    return wsdl


def _absolute(location: str) -> str:
    """Makes a path absolute, since it has to hold wherever the element is pasted."""
    return location if is_whole(location) or location.startswith("bundled:") else os.path.abspath(location)
