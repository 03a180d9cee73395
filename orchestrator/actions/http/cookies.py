"""The cookies of one login. The standard library decides which are kept, and which go with a request."""

import re
import time
from email.message import Message
from http.cookiejar import CookieJar, DefaultCookiePolicy
from io import BytesIO
from urllib.parse import urlsplit
from urllib.request import Request
from urllib.response import addinfourl

from orchestrator.actions.http.exchange import HttpRequest, Reply


class Cookies:
    def __init__(self) -> None:
        # Or a cookie without a Domain would also go to the hosts below its own.
        self._jar = CookieJar(DefaultCookiePolicy(strict_ns_domain=DefaultCookiePolicy.DomainStrictNonDomain))

    @property
    def values(self) -> list[str]:
        return [cookie.value or "" for cookie in self._jar]

    @property
    def seconds_left(self) -> float:
        """Until the first of them expires."""
        return min((each.expires - time.time() for each in self._jar if each.expires), default=float("inf"))

    def take_from(self, reply: Reply, url: str) -> None:
        # One at a time, since the jar would apply a reply's deletions before the cookies that precede them.
        for line in (line for name, line in reply.headers.items() if name.lower() == "set-cookie"):
            headers = Message()
            headers["Set-Cookie"] = _as_the_jar_reads_it(line, url)
            self._jar.extract_cookies(addinfourl(BytesIO(), headers, url), Request(url))  # type: ignore[arg-type]

    def add_to(self, request: HttpRequest) -> None:
        """A Cookie header that the configuration gives is left as it is."""
        if len(self._jar) and not has_cookie(request):
            self._jar.add_cookie_header(addressed := Request(request.url))
            if header := addressed.get_header("Cookie"):
                request.headers = request.headers | {"Cookie": header}


def _as_the_jar_reads_it(line: str, url: str) -> str:
    """It would never send a cookie with a Path in quotes (RFC 2109), or with a host without a dot as its Domain."""
    if "." not in (host := urlsplit(url).hostname or ""):
        line = re.sub(rf"(?i);\s*domain=\.?{re.escape(host)}\s*(?=;|$)", "", line)
    return re.sub(r'(?i)(;\s*path=)"([^";]*)"', r"\1\2", line)


def has_cookie(request: HttpRequest) -> bool:
    return any(name.lower() == "cookie" for name in request.headers)
