"""Follows docs/workflows.md block by block, against a daemon and a shop that refuses what the page needs refused."""

import re
import shlex

from aiohttp import web
from lxml import etree

from tests.docs.test_docs import FENCED, configuration_of
from tests.support.site import ENDED, REPOSITORY

PAGE = REPOSITORY / "docs" / "workflows.md"
PRICES = {"A7": 12.5, "B2": 30}


def shop(received):
    if received.path == "/reservations":
        return {"id": f"R-{received.json['order']}"}
    if received.path == "/parcels":
        order = received.json["reservation"].removeprefix("R-")
        return web.Response(status=422, text="no such street") if order == "1005" else {"id": f"P-{order}"}
    if sku := received.query.get("sku"):
        return {"price": PRICES[sku]} if sku in PRICES else web.Response(status=404, text="no such article")
    return {}


def shape(text):
    """Without what differs for each reader: instants, durations and the columns' widths."""
    text = re.sub(r"\d{4}-\d\d-\d\d [\d:]{8}( UTC)?|\b\d+(\.\d+)? s\b", "TIME", text)
    return [" ".join(line.split()) for line in text.splitlines() if line.strip()]


def is_at_rest(run):
    """A reader is slower than the daemon, so each command finds every run ended, or waiting for that reader."""
    return run["state"] in ENDED or bool(re.match(r'step "\w+" waits', run["reason"] or ""))


def test_the_commands_on_the_page_of_workflows_print_what_it_shows(local, server):
    blocks = FENCED.findall(PAGE.read_text(encoding="utf-8"))
    local.put("shop.py", "".join(text for kind, text in blocks if kind == "python"))
    configuration = etree.tostring(configuration_of(PAGE), encoding="unicode")
    local.put(local.config.name, configuration.replace("https://shop.example.com", server.url))
    assert local.json("check") == []
    server.answer = shop
    local.serve()

    printed = ""
    for kind, block in blocks:
        for line in block.splitlines() if kind == "sh" else ():
            _, *arguments = shlex.split(line, comments=True)
            printed = local.cli(*arguments, exit_code=int(line.endswith("# exits with 1"))).stdout
            local.after_commits(lambda: all(map(is_at_rest, local.runs())))
        if kind == "text":
            assert [line for line in shape(block) if line not in shape(printed)] == [], printed

    assert [each.json["amount"] for each in server.received if each.path == "/charges"] == [4.95, 30, 42.5, 900, 20, 30]
    assert [each.path for each in server.received if each.method == "DELETE"] == ["/reservations/R-1005"]
    assert {run["id"]: run["state"] for run in local.runs("PREPAID")} == {19: "cancelled"}
