"""The console, as a browser without scripts would use it."""

from contextlib import contextmanager
from dataclasses import dataclass

import requests
import structlog
from aiohttp import web
from lxml import html
from structlog.testing import LogCapture

from tests.support.api import PASSWORD, Api
from tests.support.job_server import DROP, HANG, JobServer
from tests.support.site import Site, endpoint, orchestration, rest

MARKUP = "<script>alert(1)</script><img src=x onerror=alert(2)>\"'"
NOW = "2027-01-04T10:00:00"


def simple(identifier, *parts, path="ok"):
    """The path says how the job server answers. With an endpoint of its own, its troubles slow no other."""
    action = rest(url=f"/{path}", attributes=f'endpoint="of_{identifier}"', more='<track enabled="false"/>')
    return endpoint(name=f"of_{identifier}") + orchestration(identifier, action, *parts)


def answer(received):
    """A batch job whose name starts with BAD fails until it is retried."""
    name, rerun = (received.json["job"], received.json["rerun"]) if received.path == "/jobs" else ("", "")
    if received.path.startswith("/fail") or (name.startswith("BAD") and rerun == "0"):
        return web.Response(status=400, text=f"the disk is full {MARKUP}")
    return DROP if received.path.startswith("/drop") else HANG if name.startswith("SLOW") else None


@contextmanager
def serving(folder, *parts):
    """A node with a job server of its own, which outlives one test."""
    # No test's `log` is in place yet, and lines on standard output would get into those of the command line.
    structlog.configure(processors=[LogCapture()], cache_logger_on_first_use=False)
    with JobServer() as server:
        server.answer, site = answer, Site(folder, server.url)
        try:
            site.clock.set(NOW)
            yield Api(site, *parts), server
        finally:
            server.release()
            site.close()


def words(element):
    return " ".join(" ".join(element.itertext()).split())


@dataclass
class Press:
    """A form as it was when its page was shown. It can be sent later, or twice."""

    console: "Console"
    action: str
    values: list

    def changed(self, **changes):
        kept = [(name, value) for name, value in self.values if name not in changes]
        return Press(self.console, self.action, [*kept, *changes.items()])

    def send(self, **options):
        return self.console.session.post(self.console.url + self.action, self.values, timeout=30, **options)

    def done(self):
        """What the next page says was done."""
        reply = self.send()
        assert reply.status_code == 200, words(html.fromstring(reply.text))
        return words(html.fromstring(reply.text).xpath("/html/body/p[@role='status']")[0])

    def refused(self, status=409):
        reply = self.send()
        assert reply.status_code == status
        return words(html.fromstring(reply.text).xpath("//main//*[@role='alert']")[0])


class Console:
    def __init__(self, api, role="operator"):
        self.url, self.site = api.url, api.site
        self.session = requests.Session()
        self.session.headers["Connection"] = "close"
        if role:
            self.button("/", "Sign in", status=401, name=role, password=PASSWORD).send().raise_for_status()

    def page(self, path, status=200):
        reply = self.session.get(self.url + path, timeout=30)
        assert reply.status_code == status, (path, reply.text)
        return html.fromstring(reply.text)

    def text(self, path, part="main"):
        return " ".join(map(words, self.page(path).xpath(f"//*[@id='{part}']")))

    def link(self, path, label, part="main"):
        return self.page(path).xpath(f"//*[@id='{part}']//a[normalize-space()=$label]/@href", label=label)[0]

    def button(self, path, label, part=None, status=200, **typed):
        """The one with this label, in the part of the page with that id."""
        page = self.page(path, status)
        within = page.get_element_by_id(part) if part else page
        [button] = [each for each in within.iter("button") if each.get("aria-label", words(each)) == label]
        form = next(button.iterancestors("form"))
        assert typed.keys() <= set(form.inputs.keys())
        pressed = [(button.get("name"), button.get("value"))] if button.get("name") else []
        return Press(self, form.action, form.form_values() + pressed).changed(**typed)

    def press(self, *arguments, **typed):
        return self.button(*arguments, **typed).done()
