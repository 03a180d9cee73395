"""Loads a WSDL through the revision's sources, and finds an operation in it."""

import os
import warnings
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from zeep.exceptions import Error as ZeepError
from zeep.settings import Settings
from zeep.wsdl import Document
from zeep.wsdl.bindings.soap import SoapBinding

from orchestrator.actions.http.addresses import is_whole
from orchestrator.actions.http.servers import Server
from orchestrator.actions.http.settings import SoapSettings
from orchestrator.actions.scope import Scope
from orchestrator.actions.soap.downloads import local_copy
from orchestrator.actions.soap.operation import Operation
from orchestrator.actions.soap.preparing import Declarations
from orchestrator.actions.soap.structures import Structures
from orchestrator.bundled import SCHEMAS
from orchestrator.config.sources import beside
from orchestrator.model.problems import Position, Problems, Refusal

_BUNDLED = "bundled:"
# zeep would fetch these standard schemas from the web, so the copies in the xmlschema package are used.
_STANDARD = {
    "schemas.xmlsoap.org/soap/encoding": "WSDL/soap-encoding.xsd",
    "schemas.xmlsoap.org/soap/envelope": "WSDL/soap-envelope.xsd",
    "schemas.xmlsoap.org/wsdl": "WSDL/wsdl.xsd",
    "www.w3.org/2001/xml.xsd": "XML/xml.xsd",
    "www.w3.org/2009/01/xml.xsd": "XML/xml.xsd",
}
_MOST_DOCUMENTS = 1000


def standard_schema(url: str) -> bytes | None:
    parts = urlsplit(url)
    standard, package = _STANDARD.get(f"{parts.netloc}{parts.path}".rstrip("/")), find_spec("xmlschema")
    return (Path(str(package.origin)).parent / "schemas" / standard).read_bytes() if standard and package else None


class _WsdlDocuments:
    """Stands in for zeep's transport."""

    def __init__(self, root: str, scope: Scope, server: Server | None, declarations: Declarations) -> None:
        self._is_remote = is_whole(root)
        self._scope = scope
        self._server = server
        self._declarations = declarations
        self._loaded: dict[str, bytes] = {}

    def load(self, url: str) -> bytes:
        if url not in self._loaded:
            if len(self._loaded) == _MOST_DOCUMENTS:
                raise Refusal(f"it imports more than {_MOST_DOCUMENTS:,} documents")
            self._loaded[url] = self._declarations.prepare(standard_schema(url) or self._read(url), url)
        return self._loaded[url]

    def _read(self, url: str) -> bytes:
        if is_whole(url):
            return local_copy(url, self._scope, self._server)
        if self._is_remote or urlsplit(url).scheme != "file":
            raise Refusal(f"it may not import {url}")
        path = url2pathname(urlsplit(url).path)
        return Path(path).read_bytes() if Path(path).parent == SCHEMAS else self._scope.sources.file(path)


@dataclass(frozen=True)
class Port:
    binding: Any
    address: str = ""


def _ports_of(document: Any) -> dict[tuple[str, str], Port]:
    """The SOAP ports by service and port name. A WSDL without a service offers its bindings: no address is needed."""
    definitions = document._definitions.values()
    for services in document.services.values(), [each for part in definitions for each in part.services.values()]:
        if ports := {
            (service.name, port.name): Port(port.binding, (port.binding_options or {}).get("address") or "")
            for service in services
            for port in service.ports.values()
            if isinstance(port.binding, SoapBinding)
        }:
            return ports
    bindings = (each for part in definitions for each in part.bindings.values() if isinstance(each, SoapBinding))
    return {(each.port_name.localname, each.name.localname): Port(each) for each in bindings}


class Wsdl:
    def __init__(self, location: str, scope: Scope, server: Server | None) -> None:
        self.name = location if is_whole(location) else os.path.basename(location)
        self.declarations = Declarations()
        transport: Any = _WsdlDocuments(location, scope, server, self.declarations)
        url = location if is_whole(location) else Path(location).as_uri()
        with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
            document = Document(url, transport, settings=Settings(force_https=False))
        self.faults = [str(each.message) for each in caught]
        """Why zeep left out a message or an operation."""
        self.structures = Structures(document.types, self.declarations.abstract)
        self.operations: dict[tuple[str, str, str], Operation] = {}
        self.ports = _ports_of(document)
        # An operation without an input is one that the server starts.
        self.offered = [
            (*key, name) for key, port in self.ports.items() for name, each in port.binding.all().items() if each.input
        ]

    def operation(self, key: tuple[str, str, str]) -> Operation:
        if key not in self.operations:
            binding = self.ports[key[:2]].binding
            if (binding.name.localname, key[2]) in self.declarations.with_attachments:
                raise Refusal(f'operation "{key[2]}" takes a MIME attachment, and attachments cannot be sent')
            self.operations[key] = Operation(binding.get(key[2]), self.structures, self.declarations)
        return self.operations[key]


def load_wsdl(written: str, at: Position, scope: Scope, server: Server | None) -> Wsdl | None:
    if written.startswith(_BUNDLED):
        location = str(SCHEMAS / written.removeprefix(_BUNDLED))
        note = "the bundled WSDL is in use, which is modelled on the product; add <wsdl> to use your server's own"
        scope.once(written, lambda: scope.problems.warn(at, note))
    else:
        location = written if is_whole(written) else beside(at.file, written)

    def load() -> Wsdl | str:
        try:
            return Wsdl(location, scope, server)
        except (Refusal, ZeepError) as error:
            return f"the WSDL does not load: {error}"
        except Exception as error:  # zeep raises exceptions of every kind for a malformed WSDL.
            return f"the WSDL does not load: it is not valid WSDL 1.1 and XSD 1.0 ({type(error).__name__}: {error})"

    loaded = scope.once((Wsdl, location, scope.wsdl_folder), load)
    if isinstance(loaded, str):
        scope.problems.error(at, loaded)
        return None
    return loaded


def find_key(wsdl: Wsdl, call: SoapSettings, problems: Problems) -> tuple[str, str, str] | None:
    """Finds the service, the port and the operation that the call names, or reports why it cannot."""
    keys = wsdl.offered
    fault = f" (faulty parts of it were left out, such as: {wsdl.faults[0]})" if wsdl.faults else ""
    if not keys:
        way_out = fault or "; name the file whose <binding> has operations with an <input>"
        problems.error(call.position("wsdl"), f"{wsdl.name} offers no SOAP operation over HTTP{way_out}")
        return None
    for column, setting in enumerate(("service", "port", "operation")):
        name, known = getattr(call, setting), dict.fromkeys(key[column] for key in keys)
        if name is not None and name not in known:
            text = f'{setting} "{name}" is not in {wsdl.name}{problems.hint(name, known)}{fault}'
            problems.error(call.position(setting), text)
            return None
        keys = [key for key in keys if name in (None, key[column])]
    if len(services := dict.fromkeys(key[0] for key in keys)) > 1:
        problems.error(call.position("operation"), f"{', '.join(services)} all offer it; add <service> to choose one")
        return None
    return keys[0]


def find_operation(wsdl: Wsdl, call: SoapSettings, problems: Problems) -> Operation | None:
    key = find_key(wsdl, call, problems)
    try:
        return wsdl.operation(key) if key else None
    except Refusal as refusal:
        problems.error(call.position("operation"), str(refusal))
        return None
