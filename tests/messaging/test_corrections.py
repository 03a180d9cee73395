"""Correcting a rejected Request. One daemon is shared, so each test has its own message ids."""

import codecs
import uuid

import pytest

from tests.support.console import Console, serving, simple
from tests.support.site import request
from tests.support.waiting import until

PARTS = [simple("GREET")]
FORMS = {
    "latin-1": ("ISO-8859-1", b"", "latin-1"),
    "windows": ("windows-1252", b"", "cp1252"),
    "utf-8": ("UTF-8", b"", "utf-8"),
    "utf-8 with a BOM": ("UTF-8", codecs.BOM_UTF8, "utf-8"),
    "utf-16le": ("UTF-16", codecs.BOM_UTF16_LE, "utf-16-le"),
    "utf-16be": ("UTF-16", codecs.BOM_UTF16_BE, "utf-16-be"),
    "utf-8 that says utf-16": ("utf-16", b"", "utf-8"),
    "a BOM before another declaration": ("ISO-8859-1", codecs.BOM_UTF8, "utf-8"),
}


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("node"), *PARTS) as (api, _):
        yield api


@pytest.fixture(scope="module")
def console(node):
    return Console(node)


def document(identifier, name="Müller", declared="ISO-8859-1", line_end="\n"):
    lines = f'<?xml version="1.0" encoding="{declared}"?>', request(identifier, Name=name).decode(), ""
    return line_end.join(lines)


def deliver(site, message_id, *bodies):
    """Returns the numbers of the open rejections with that id, once the bodies have been taken in."""
    site.send(*bodies, request("GREET"), ids=[*[message_id] * len(bodies), last := str(uuid.uuid4())])
    until(lambda: runs_of(site, last))
    return [each["id"] for each in site.json("rejected", "list") if each["message_id"] == message_id]


def runs_of(site, message_id):
    return [run["fields"] for run in site.runs() if run["message_id"] == message_id]


def corrected(console, number, *change):
    """As a browser sends it."""
    press = console.button(f"/rejections/{number}", "Replay it as corrected")
    text = dict(press.values)["body"].replace("\r\n", "\n").replace("\n", "\r\n")
    return press.changed(body=text.replace(*change) if change else text)


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("form", FORMS)
def test_a_correction_keeps_its_letters_and_equals_the_publishers_own(node, console, form, line_end):
    (declared, mark, encoding), message_id = FORMS[form], f"{form} {len(line_end)}"
    wrong, right = (mark + document(name, "Müller", declared, line_end).encode(encoding) for name in ("GRET", "GREET"))
    [number] = deliver(node.site, message_id, wrong)
    corrected(console, number, "GRET", "GREET").done()
    assert deliver(node.site, message_id, right, wrong) == []
    assert runs_of(node.site, message_id) == [{"Name": "Müller"}]


@pytest.mark.parametrize("name", ["Müller", "Łukasz €"])
def test_letters_that_are_typed_in_arrive_whatever_the_declared_encoding_has(node, console, name):
    [by_console] = deliver(node.site, name, document("GRET", "Miller").encode())
    corrected(console, by_console, "GRET</Identifier><Name>Miller", f"GREET</Identifier><Name>{name}").done()
    [by_api] = deliver(node.site, f"api {name}", document("GRET", "Miller").encode())
    node.post(f"rejections/{by_api}/replay", {"body": document("GREET", name)})
    node.post("messages", {"body": document("GREET", name), "message_id": f"new {name}"})
    for message_id in (name, f"api {name}", f"new {name}"):
        assert until(lambda: runs_of(node.site, message_id)) == [{"Name": name}]  # noqa: B023


def test_a_correction_that_was_not_edited_is_the_same_message(node, console):
    body = b"<Request>\r\n<Identifier>LATER</Identifier>\n</Request>\r"
    first, second = deliver(node.site, "unedited", body, body)
    node.site.edit(*PARTS, simple("LATER"))
    node.site.cli("rejected", "replay", first)
    corrected(console, second).done()
    assert (deliver(node.site, "unedited", body), len(runs_of(node.site, "unedited"))) == ([], 1)


def test_a_resend_of_a_message_that_was_corrected_is_not_corrected_into_a_second_run(node, console):
    broken = b"<Request><Identifier>GREET</Identifier><Name>A & B</Name></Request>"
    [first] = deliver(node.site, "broken", broken)
    corrected(console, first, "&", "&amp;").done()
    [second] = deliver(node.site, "broken", broken)
    assert "already corrected, and became run" in corrected(console, second, "&", "and").refused()
    node.site.cli("rejected", "replay", second)
    assert runs_of(node.site, "broken") == [{"Name": "A & B"}]


def test_a_correction_is_refused_once_the_publisher_has_sent_its_own(node, console):
    [number] = deliver(node.site, "overtaken", request("GRET"))
    deliver(node.site, "overtaken", request("GREET") + b"\n")
    assert "has since become run" in corrected(console, number, "GRET", "GREET").refused()
    assert len(runs_of(node.site, "overtaken")) == 1


def replay_with(site, number, body, **options):
    (file := site.config.with_name("corrected.xml")).write_bytes(body)
    return site.cli("rejected", "replay", number, "--with", file, **options)


@pytest.mark.parametrize("saved_as", ["as it was", "utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("form", FORMS)
def test_a_corrected_file_keeps_its_letters_however_the_editor_saved_it(node, form, saved_as):
    (declared, mark, encoding), message_id = FORMS[form], f"{form}, saved {saved_as}"
    wrong, right = (mark + document(name, "Müller", declared).encode(encoding) for name in ("GRET", "GREET"))
    [number] = deliver(node.site, message_id, wrong)
    edited = document("GREET", "Müller", declared, "\r\n")
    replay_with(node.site, number, right if saved_as == "as it was" else edited.encode(saved_as))
    assert deliver(node.site, message_id, right) == []
    assert runs_of(node.site, message_id) == [{"Name": "Müller"}]


@pytest.mark.parametrize("saved_as", ["gbk", "utf-8"])
def test_a_corrected_file_is_not_taken_for_utf_8_because_its_bytes_happen_to_fit(node, saved_as):
    [number] = deliver(node.site, f"GBK as {saved_as}", document("GRET", "毛毛", "GBK").encode("gbk"))
    replay_with(node.site, number, document("GREET", "毛毛", "GBK").encode(saved_as))
    assert runs_of(node.site, f"GBK as {saved_as}") == [{"Name": "毛毛"}]


@pytest.mark.parametrize(
    ("declared", "name", "saved_as", "said"),
    [
        ("UTF-8", "Müller", "latin-1", "save it as UTF-8"),
        ("UTF-8", "MÃ¼ller", "utf-8", '"Ã¼"'),
        ("ISO-8859-1", "Jörg MÃ¼ller", "latin-1", '"Ã¼"'),
        ("GBK", "郑伟", "gbk", "both as UTF-8 and"),
        ("ISO-8859-1", "5€", "cp1252", "wrong encoding"),
        ("ISO-8859-1", "M\ufffdller", "utf-8", '"\ufffd"'),
    ],
)
def test_a_corrected_file_that_an_editor_has_garbled_is_refused(node, declared, name, saved_as, said):
    message_id = str(uuid.uuid4())
    [number] = deliver(node.site, message_id, document("GRET", "Müller", declared).encode(declared))
    refusal = replay_with(node.site, number, document("GREET", name, declared).encode(saved_as), exit_code=1)
    assert (said in refusal.stderr, runs_of(node.site, message_id)) == (True, [])
