"""The manual's configurations load, its command lines are understood, and its links lead somewhere."""

import re
import shlex
from itertools import takewhile
from urllib.parse import unquote, urlsplit

import click
import pytest
import trustme
from click.testing import CliRunner
from lxml import etree

from orchestrator.cli import main
from tests.support.site import DATA, REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
ROOT = "BatchOrchestration"
TOP_LEVEL = re.compile(
    rf"<({ROOT}|Orchestration|Endpoint|Secret|Variable|Calendar|Schedule|Batch|Database|Storage|Instance|Alert)[\s/>]"
)
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


def xml_blocks(page):
    return [text for language, text in FENCED.findall(page.read_text(encoding="utf-8")) if language == "xml"]


def prose(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def configuration_of(page):
    """A page's blocks may refer to each other, so they are joined under one root."""
    root = etree.Element(ROOT, timezone="UTC")
    for block in filter(TOP_LEVEL.search, xml_blocks(page)):
        for element in etree.fromstring("<block>" + re.sub(r"<\?xml.*?\?>", "", block) + "</block>"):
            if element.tag == ROOT:
                root.attrib.update(element.attrib)
                root.extend(element)
            else:
                root.append(element)
    return root


def function_on(page, name):
    """The page's own block that defines it, since `check` reads whether it returns outputs; or else a stand-in."""
    blocks = (text for language, text in FENCED.findall(page.read_text(encoding="utf-8")) if language == "python")
    return next((text for text in blocks if f"def {name}(" in text), f"def {name}(context): ...\n")


def files_named_by(root, page):
    """A stand-in for each. Every WSDL is the tests' own, so examples use its operations."""
    files = {}
    for flow in root.iter("flow", "before", "after"):
        name, _, function = flow.text.strip().rpartition(":")
        files[name] = files.get(name, "") + function_on(page, function)
    for name in (each.text.strip() for each in root.iter("wsdl")):
        assert not re.search(r"://|\$\{", name), "name the WSDL by a file, or `check` would fetch it"
        files[name] = (DATA / "jobs.wsdl").read_bytes()
        files[re.sub(r"[^/]+$", "jobs.xsd", name)] = (DATA / "jobs.xsd").read_bytes()
    for schema in root.iter("request_schema"):
        files[schema.text.strip()] = (REPOSITORY / "schemas" / "request.xsd").read_bytes()
    for name in root.xpath("//tls/@ca"):
        files[name] = trustme.CA().cert_pem.bytes()
    for include in root.iter("Include"):
        files[include.text.strip().replace("*", "any")] = f"<{ROOT}/>"
    return files


def anchors_of(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    target = page.parent / unquote(link.path) if link.path else page
    return target.exists() and (not link.fragment or link.fragment in anchors_of(target))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(map(TOP_LEVEL.search, xml_blocks(page)))], ids=lambda page: page.name
)
def test_the_configuration_on_a_page_passes_check(local, monkeypatch, page):
    root = configuration_of(page)
    for name in root.xpath("//Variable/@env"):
        monkeypatch.delenv(name, raising=False)
    for name, content in files_named_by(root, page).items():
        local.put(f"config/{name}", content)
    local.config = local.put("config/orchestration.xml", etree.tostring(root))
    local.cli("check")


@pytest.mark.parametrize("page", [*PAGES, REPOSITORY / "CHANGELOG.md"], ids=lambda page: page.name)
def test_every_relative_link_and_anchor_on_a_page_resolves(page):
    outside_code = re.sub(r"`[^`\n]*`", "", prose(page))
    links = [urlsplit(target) for target in re.findall(r"\]\(([^)\s]+)\)", outside_code)]
    assert [link.geturl() for link in links if not link.scheme and not leads_somewhere(page, link)] == []


def command_lines(page):
    for language, text in FENCED.findall(page.read_text(encoding="utf-8")):
        for line in text.replace("\\\n", "").splitlines() if language == "sh" else ():
            if found := re.search(r"(?:^\s*|\$\(|\| |bin/)orchestrator ((?!--version).*)", line):
                words = shlex.shlex(found[1], posix=True, punctuation_chars=True)
                words.wordchars += ":+@,$%[]{}"
                yield list(takewhile(lambda word: word not in ("|", ">", "<", "<<", "&", "&&", ";", ")"), words))


@pytest.mark.parametrize("page", [page for page in PAGES if any(command_lines(page))], ids=lambda page: page.name)
def test_every_command_line_on_a_page_is_understood(page, monkeypatch):
    """They act on runs and servers that only their pages imagine, so they are parsed but not performed."""
    invoke = click.Command.invoke
    monkeypatch.setattr(
        click.Command, "invoke", lambda self, context: isinstance(self, click.Group) and invoke(self, context)
    )
    monkeypatch.setattr(click.Path, "convert", lambda self, value, *_: value)
    results = {shlex.join(line): CliRunner().invoke(main, line) for line in command_lines(page)}
    assert {line: result.output for line, result in results.items() if result.exit_code} == {}
