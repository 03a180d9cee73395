"""A WSDL from a URL is fetched once and kept, so that a server which is down does not block a start."""

import hashlib
import os
import re
import time
import urllib.request
from http.client import HTTPException
from pathlib import Path
from urllib.parse import urlsplit

from orchestrator.actions.http.addresses import origin_of
from orchestrator.actions.http.credentials import basic, header_for, tls_context
from orchestrator.actions.http.servers import Server
from orchestrator.actions.scope import Scope
from orchestrator.config.sources import FILE_LIMIT
from orchestrator.model.markup import BadXml, local_name, parse_xml
from orchestrator.model.problems import Refusal
from orchestrator.secrets.vault import Unreadable, Vault

_SECONDS = 20


def local_copy(url: str, scope: Scope, server: Server | None) -> bytes:
    """Reads the URL's local copy, fetching it if needed. The copy is part of the revision, so a refetch is an edit."""
    try:
        origin = origin_of(url)
    except ValueError as error:
        raise Refusal(str(error)) from None
    label = re.sub(r"[^A-Za-z0-9.]+", "-", url.partition("://")[2])[-80:].strip("-.")
    path = Path(scope.wsdl_folder, f"{label}.{hashlib.sha256(url.encode()).hexdigest()[:12]}.xml")
    if scope.sources.should_fetch(str(path)):
        is_its_own = server is not None and origin == server.origin
        _keep(path, _fetch(url, server, with_credentials=is_its_own))
    return scope.sources.file(str(path))


def _fetch(url: str, server: Server | None, *, with_credentials: bool) -> bytes:
    request, vault = urllib.request.Request(url, headers={"User-Agent": "orchestrator"}), Vault()
    proxy = server.settings.proxy if server else None
    try:
        context = (
            tls_context(server.certificates, vault) if server and server.certificates and with_credentials else None
        )
        if proxy and server and server.proxy_secret:
            request.add_header("Proxy-Authorization", basic(proxy.user or "", vault.read(server.proxy_secret)))
        if server and with_credentials:
            _add_credentials(request, server, vault)
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({urlsplit(url).scheme: proxy.url} if proxy and proxy.url else {}),
            urllib.request.HTTPSHandler(context=context),
        )
        content = _read(opener, request)
        if local_name(parse_xml(content, allow_doctype=True).tag) not in ("definitions", "schema"):
            raise Refusal("what came is neither a WSDL nor a schema")
    except urllib.error.HTTPError as error:
        error.close()
        raise Refusal(f"cannot fetch {url}, and there is no copy yet: HTTP {error.code}") from None
    except (OSError, HTTPException, BadXml, Refusal, ValueError) as error:
        raise Refusal(f"cannot fetch {url}: {getattr(error, 'reason', error)}") from None
    return content


def _add_credentials(request: urllib.request.Request, server: Server, vault: Vault) -> None:
    for credential in server.credentials:
        try:
            if credential.secret and not credential.login:
                for name, value in header_for(credential.settings, vault.read(credential.secret)).items():
                    request.add_unredirected_header(name, value)
        except Unreadable:
            continue  # Most servers show their WSDL to anyone, and `check` works without secrets.


def _read(opener: urllib.request.OpenerDirector, request: urllib.request.Request) -> bytes:
    content, deadline = bytearray(), time.monotonic() + _SECONDS
    with opener.open(request, timeout=_SECONDS) as response:
        while chunk := response.read1(1 << 16):
            content += chunk
            if len(content) > FILE_LIMIT or time.monotonic() > deadline:
                raise Refusal(f"it is larger than {FILE_LIMIT >> 20} MiB, or takes more than {_SECONDS} s")
    return bytes(content)


def _keep(path: Path, content: bytes) -> None:
    try:
        path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.parent.mkdir(exist_ok=True)
        new = path.with_name(f".{path.name}.{os.getpid()}")
        new.write_bytes(content)
        new.replace(path)
    except OSError as error:
        raise Refusal(f"cannot keep a copy in {path.parent}: {error.strerror}; set wsdl_folder on the root") from None
