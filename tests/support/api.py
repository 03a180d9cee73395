"""A node's API, as a script would use it."""

import requests
from prometheus_client.parser import text_string_to_metric_families

from orchestrator.web.listener import listen

PASSWORD = "correct horse ünd battery"
POM = "/ProcessServices/services/private"


class Api:
    def __init__(self, site, *parts, listener=None):
        self.site = site
        listener = listener or listen("127.0.0.1:0")
        self.url = listener.url
        self.daemon = site.serve(*parts, http=listener)
        for role in ("viewer", "operator", "admin"):
            site.cli("user", "add", role, "--role", role, "--password-stdin", input=f"{PASSWORD}\n")

    def request(self, method, path, json=None, user="operator", password=PASSWORD, **options):
        address = self.url + (path if path.startswith("/") else f"/api/v1/{path}")
        auth = (user.encode(), password.encode()) if user else None
        return requests.request(method, address, json=json, auth=auth, timeout=30, **options)

    def __call__(self, method, path, json=None, status=None, **options):
        reply = self.request(method, path, json, **options)
        assert reply.status_code == status if status else reply.ok, (reply.status_code, reply.text)
        if not reply.ok:
            assert reply.headers["Content-Type"] == "application/problem+json"
            return reply.json()["detail"]
        return reply.json()

    def get(self, path, **options):
        return self("GET", path, **options)

    def post(self, path, json=None, **options):
        return self("POST", path, json, **options)


def scrape(api):
    reply = api.request("GET", "/metrics", user="viewer")
    assert reply.status_code == 200, reply.text
    families = text_string_to_metric_families(reply.text)
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}
