"""The cookies of one login. The standard library decides which are kept, and which go with a request."""

import re
import time
from email.message import Message
from email.utils import mktime_tz, parsedate_tz
from http.cookiejar import Cookie, CookieJar, DefaultCookiePolicy
from io import BytesIO
from urllib.parse import quote, urlsplit
from urllib.request import Request
from urllib.response import addinfourl

from orchestrator.actions.http.exchange import HttpRequest, Reply
from orchestrator.model.problems import quoted

_LONGEST_LIFE_SECONDS = 400 * 86_400
_MOST_NAMED = 3
# A byte that is not UTF-8 arrives as a surrogate, which the client cannot write.
_UNSENDABLE = re.compile(r"[\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]")


class Cookies:
    def __init__(self) -> None:
        # Without this policy, a cookie without a Domain would also go to the subdomains of its host.
        self._policy = DefaultCookiePolicy(strict_ns_domain=DefaultCookiePolicy.DomainStrictNonDomain)
        self._jar = CookieJar(self._policy)
        self._not_kept: dict[str, str] = {}
        """Why each of the last few rejected cookies was not kept."""

    @property
    def values(self) -> list[str]:
        return [cookie.value or "" for cookie in self._jar]

    @property
    def seconds_left(self) -> float:
        """The seconds until the first cookie expires."""
        return min((each.expires - time.time() for each in self._jar if each.expires), default=float("inf"))

    def take_from(self, reply: Reply, url: str) -> None:
        # Cookies are taken one at a time, since the jar would apply deletions before the cookies that precede them.
        for line in reply.header_values("Set-Cookie"):
            pair, _, attributes = line.partition(";")
            name, has_value, _ = pair.partition("=")
            title = _title(name.strip() if has_value else None)
            self._not_kept.pop(title, None)
            if why := self._take(pair, _attributes_for_the_jar(attributes, reply, url), url):
                self._not_kept = dict([*self._not_kept.items(), (title, why)][-_MOST_NAMED:])

    def _take(self, pair: str, attributes: dict[str, str], url: str) -> str | None:
        """Stores the cookie, or returns why it is not kept."""
        if _UNSENDABLE.search(pair):
            return "cannot be sent back, since it has a control character or bytes that are not UTF-8"
        headers, request = Message(), Request(url)
        headers["Set-Cookie"] = "; ".join([pair, *(f"{name}={value}" for name, value in attributes.items())])
        made = self._jar.make_cookies(addinfourl(BytesIO(), headers, url), request)  # type: ignore[arg-type]
        if not made:
            return "has expired, or was deleted by the server" if "max-age" in attributes else "has no name"
        if not self._policy.set_ok(made[0], request):
            return f"has the Domain {quoted(attributes.get('domain', ''))}, which the host that set it is not in"
        self._jar.set_cookie(made[0])
        return None

    def add_to(self, request: HttpRequest) -> None:
        """Adds the cookies. One that the configuration or the token gives replaces a cookie of the same name."""
        if not len(self._jar):
            return
        self._jar.add_cookie_header(addressed := Request(request.url))
        if header := addressed.get_header("Cookie"):
            given = _cookies_in(request)
            names = {each.partition("=")[0] for each in given}
            own = [each for each in header.split("; ") if each.partition("=")[0] not in names]
            others = {name: value for name, value in request.headers.items() if name.lower() != "cookie"}
            request.headers = others | {"Cookie": "; ".join([*given, *own])}

    def why_not_for(self, url: str | None) -> list[str]:
        """Names some cookies that the server has set, but that are not kept or do not go to this URL."""
        withheld = {
            _title(None if each.value is None else each.name): why
            for each in self._jar
            if url and (why := self._why_withheld(each, Request(url)))
        }
        return [f"{title} {why}" for title, why in (withheld | self._not_kept).items()][:_MOST_NAMED]

    def _why_withheld(self, cookie: Cookie, request: Request) -> str | None:
        if cookie.secure and request.type != "https":
            return "is Secure, so it needs https"
        if not self._policy.path_return_ok(cookie.path, request):
            return f"has the Path {quoted(cookie.path)}{'' if cookie.path_specified else ' by default'}"
        if not self._policy.return_ok_domain(cookie, request):
            return f"is for the host {quoted(cookie.domain)}"
        return None


def _title(name: str | None) -> str:
    """How a message names a cookie. A cookie without "=" has only a value, which must not be shown."""
    return f"the cookie {quoted(name)}" if name else "a cookie"


def _attributes_for_the_jar(written: str, reply: Reply, url: str) -> dict[str, str]:
    """The attributes that count. The jar would drop a cookie for an attribute that RFC 6265 says to ignore."""
    found: dict[str, str] = {}
    for attribute in written.split(";"):
        name, _, value = attribute.partition("=")
        name, value = name.strip().lower(), value.strip().strip('"')
        if name == "secure":
            found[name] = "1"
        elif name in ("path", "domain") and (value or name == "path"):
            found[name] = quote(value, safe="%/:@&=+$,!~*'()[]", errors="surrogateescape")
        elif name == "max-age" and re.fullmatch(r"-?[0-9]+", value):
            found[name] = _max_age(float(value))
        elif name == "expires" and (expires := _seconds_at(value)) is not None:
            # With the server's own Date, the difference between its clock and ours does not matter.
            found[name] = _max_age(expires - (_seconds_at(reply.headers.get("Date", "")) or time.time()))
    if "expires" in found:
        found.setdefault("max-age", found.pop("expires"))
    if not found.get("path", "/").startswith("/"):
        del found["path"]
    # The jar would never send a cookie whose Domain is a host without a dot.
    if "." not in (host := urlsplit(url).hostname or "") and found.get("domain", "").lower().lstrip(".") == host:
        found.pop("domain", None)
    return found


def _max_age(seconds: float) -> str:
    return str(int(max(0, min(seconds, _LONGEST_LIFE_SECONDS))))


def _seconds_at(http_date: str) -> int | None:
    try:
        return mktime_tz(parts) if (parts := parsedate_tz(http_date)) else None
    except (ValueError, OverflowError, IndexError):
        return None


def _cookies_in(request: HttpRequest) -> list[str]:
    headers = (value for name, value in request.headers.items() if name.lower() == "cookie")
    return [each.strip() for header in headers for each in header.split(";") if each.strip()]


def has_cookie(request: HttpRequest) -> bool:
    return bool(_cookies_in(request))
