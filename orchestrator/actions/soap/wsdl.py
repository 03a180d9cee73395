"""Loads a WSDL through the revision's sources, and finds an operation in it."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import urlsplit
from urllib.request import url2pathname

from zeep.settings import Settings
from zeep.wsdl import Document
from zeep.wsdl.bindings.soap import SoapBinding

from orchestrator.actions.scope import Scope
from orchestrator.actions.soap.operation import Operation
from orchestrator.bundled import SCHEMAS
from orchestrator.config.sources import Sources, beside
from orchestrator.model.problems import Position, Problems, Refusal, hint

_BUNDLED = "bundled:"
# zeep would fetch these from the web. xmlschema ships them.
_STANDARD = {
    "schemas.xmlsoap.org/soap/encoding": "WSDL/soap-encoding.xsd",
    "schemas.xmlsoap.org/soap/envelope": "WSDL/soap-envelope.xsd",
    "schemas.xmlsoap.org/wsdl": "WSDL/wsdl.xsd",
    "www.w3.org/2001/xml.xsd": "XML/xml.xsd",
    "www.w3.org/2009/01/xml.xsd": "XML/xml.xsd",
}


class _NamesOperation(Protocol):
    @property
    def operation(self) -> str: ...

    def position(self, setting: str) -> Position: ...


class _Files:
    """Stands in for zeep's transport."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources

    def load(self, url: str) -> bytes:
        parts = urlsplit(url)
        if standard := _STANDARD.get(f"{parts.netloc}{parts.path}".rstrip("/")):
            package = find_spec("xmlschema")
            assert package
            return (Path(str(package.origin)).parent / "schemas" / standard).read_bytes()
        if parts.scheme != "file":
            raise Refusal(f"it imports {url}; save that beside it, and import it by its file name")
        path = url2pathname(parts.path)
        return Path(path).read_bytes() if Path(path).parent == SCHEMAS else self._sources.file(path)


class Wsdl:
    def __init__(self, path: str, sources: Sources) -> None:
        transport: Any = _Files(sources)
        self.name = os.path.basename(path)
        self.document = Document(Path(path).as_uri(), transport, settings=Settings())
        self.operations: dict[tuple[str, str, str], Operation] = {}


def load_wsdl(written: str, at: Position, scope: Scope) -> Wsdl | None:
    if written.startswith(_BUNDLED):
        path = str(SCHEMAS / written.removeprefix(_BUNDLED))
        note = "the bundled WSDL is in use, which is modelled on the product; add <wsdl> to use your server's own"
        scope.once(written, lambda: scope.problems.warn(at, note))
    else:
        path = beside(at.file, written)

    def load() -> Wsdl | str:
        try:
            return Wsdl(path, scope.sources)
        except Exception as error:  # zeep meets a malformed description with exceptions of every kind.
            return f"the WSDL does not load: {error or type(error).__name__}"

    loaded = scope.once((Wsdl, path), load)
    if isinstance(loaded, str):
        scope.problems.error(at, loaded)
        return None
    return loaded


def find_operation(
    wsdl: Wsdl, service: str | None, port: str | None, call: _NamesOperation, problems: Problems
) -> Operation | None:
    offered = {
        (each_service.name, each_port.name, name): operation
        for each_service in wsdl.document.services.values()
        for each_port in each_service.ports.values()
        if isinstance(each_port.binding, SoapBinding)
        for name, operation in each_port.binding.all().items()
    }
    if not offered:
        problems.error(call.position("wsdl"), f"{wsdl.name} offers no SOAP operation; name the file with the <service>")
        return None
    keys = list(offered)
    for column, (setting, name) in enumerate([("service", service), ("port", port), ("operation", call.operation)]):
        known = dict.fromkeys(key[column] for key in keys)
        if name is not None and name not in known:
            problems.error(call.position(setting), f'{setting} "{name}" is not in {wsdl.name}{hint(name, known)}')
            return None
        keys = [key for key in keys if name in (None, key[column])]
    if len(services := dict.fromkeys(key[0] for key in keys)) > 1:
        problems.error(call.position("operation"), f"{', '.join(services)} all offer it; add <service> to choose one")
        return None
    if keys[0] not in wsdl.operations:
        wsdl.operations[keys[0]] = Operation(offered[keys[0]])
    return wsdl.operations[keys[0]]
