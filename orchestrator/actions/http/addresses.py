"""Checks and joins the URLs that a configuration gives."""

from yarl import URL

from orchestrator.model.problems import quoted


def is_whole(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


def under(base: str, path: str) -> str:
    if not path:
        return base
    stem, _, query = base.partition("?")
    url = stem + path if path.startswith("?") else f"{stem.rstrip('/')}/{path.lstrip('/')}"
    return f"{url}{'&' if '?' in url else '?'}{query}" if query else url


def folder_of(url: str) -> str:
    """The URL up to the last segment of its path, and before any `{name}`. Empty if that leaves only the host."""
    path = url.partition("?")[0].partition("{")[0].rstrip("/").rpartition("/")[0]
    return str(URL(f"{path}/")) if path.count("/") > 2 else ""


def origin_of(url: str) -> str:
    """The URL's scheme, host and port. Raises a ValueError that says what is wrong with the URL."""
    if not url:
        raise ValueError("a <url> is missing; add one such as <url>https://jobs.example.com/run</url>")
    authority = url.partition("://")[2].partition("/")[0].partition("?")[0]
    if "@" in authority:
        raise ValueError("the URL holds a user name or password, which would be stored and logged; use <auth> instead")
    if "{" in authority:
        raise ValueError("a {name} may stand in the path or the query of a URL, but not in its host; use a ${VARIABLE}")
    if authority.endswith(":"):
        raise ValueError("the URL has a colon but no port; give the port, or remove the colon")
    try:
        parsed = URL(url)
        host = (parsed.raw_host or "").encode("idna")
        if parsed.scheme in ("http", "https") and host and len(authority.split()) == 1:
            return str(parsed.origin())
    except ValueError:
        pass
    shown = "this" if "@" in url else quoted(url)
    raise ValueError(f'{shown} is not a URL; start it with http:// or https:// and a host, or add endpoint="..."')
