"""Presets in the folder beside the configuration, and in plugins."""

import re

import pytest
from lxml import etree

from orchestrator.compiler.compiler import compile_file, compile_snapshot
from orchestrator.config.sources import Source
from orchestrator.operations.preview import preview
from tests.support.clock import at
from tests.support.site import REPOSITORY, orchestration

PRESET, ACTION = re.findall(r"```xml\n(.*?)```", (REPOSITORY / "docs/presets.md").read_text(), re.DOTALL)[-2:]
JOB = orchestration("JOB", ACTION.replace("https://acme.example.com", "${SERVER}"))
SPSS = orchestration("JOB", '<rest preset="spss"><url>${SERVER}</url><jobLocationURI>a</jobLocationURI></rest>')
FILE = "presets/acme.rest.xml"


def url_in(compilation):
    return preview(compilation.require(), "JOB", {}, at("2027-01-04")).url


@pytest.fixture
def in_a_plugin(packages):
    packages.add("acme", files={"acme.rest.xml": PRESET}, presets="acme = acme")


@pytest.mark.parametrize("name", [FILE, "presets/Acme.REST.XML"])
def test_a_preset_in_the_folder_fills_in_an_action(local, server, name):
    local.put(name, PRESET)
    local.write(JOB)
    assert (local.cli("check").stderr, local.preview()["url"]) == ("", f"{server.url}/queues/nightly/jobs")


def test_a_stored_revision_needs_no_folder(local):
    file = local.put(FILE, PRESET)
    local.write(JOB)
    compilation = compile_file(local.config)
    file.unlink()
    assert url_in(compile_snapshot(compilation.snapshot)) == url_in(compilation)


def test_an_edit_of_a_preset_is_reloaded(local, server):
    server.answer = lambda _: {"id": "J1", "state": "done"}
    local.put(FILE, PRESET)
    local.serve(JOB)
    with local.reloading():
        local.put(FILE, PRESET.replace("/queues/", "/v2/"))
    local.cli("start", "JOB")
    assert local.ended()[0]["state"] == "succeeded"
    assert "/v2/nightly/jobs" in local.show(1)["request"]


def test_a_preset_that_appears_later_is_noticed(local):
    local.write(JOB)
    refused = compile_file(local.config)
    assert f"write {FILE}, or install its plugin" in refused.error_text
    local.put(FILE, PRESET)
    assert refused.snapshot.reread() != refused.snapshot


def test_the_folder_changes_nothing_for_a_configuration_that_does_not_use_it(local):
    local.write(SPSS)
    before = compile_file(local.config)
    local.put("presets/spss.rest.xml", PRESET)
    local.put("presets/broken.rest.xml", "<")
    after = compile_file(local.config)
    assert (after.snapshot, url_in(after)) == (before.snapshot, url_in(before))
    assert {source for source, _ in after.snapshot.answers} <= {Source.FILE, Source.STATE_FOLDER}
    assert "presets/spss.rest.xml is not used, because a built-in preset has that name" in local.cli("check").stderr


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("</Preset>", "", "not well-formed XML"),
        ("rest>", "webservice>", "has to be a <Preset> that holds one <rest>"),
        ("<Preset>", '<Preset selected_by="queue">', "selected_by is only for the built-in presets"),
        ('kind="name"', 'kind="nmae"', "nmae"),
        ('name="priority"', 'name="url"', '"url" already has a meaning in <rest>'),
        ('name="priority"', 'name="1st"', "cannot be the name of an element"),
        ('default=""', 'default="${later}"', "names no earlier <setting>"),
        ("${queue}", "${qeueu}", 'did you mean "queue"?'),
        ('if="priority"', 'if="urgent"', "names no <setting>"),
        ("<name>priority</name>", "", "<parameter> lacks <name>"),
        ("parameter_list", "parameterlist", 'did you mean "parameter_list"?'),
    ],
)
def test_a_mistake_in_a_preset_is_reported_in_its_file(local, old, new, said):
    local.put(FILE, PRESET.replace(old, new))
    local.write(JOB)
    [problem] = compile_file(local.config).problems
    assert (problem.at.file.endswith(FILE), said in problem.text) == (True, True), problem


@pytest.mark.usefixtures("in_a_plugin")
def test_a_plugin_s_preset_is_stored_with_the_revision(local, packages):
    local.write(JOB)
    compilation = compile_file(local.config)
    packages.remove("acme")
    assert url_in(compile_snapshot(compilation.snapshot)) == url_in(compilation)
    assert compilation.snapshot.reread() == compilation.snapshot


@pytest.mark.usefixtures("in_a_plugin")
def test_the_folder_hides_a_plugin_s_preset(local):
    local.put(FILE, PRESET.replace("/queues/", "/own/"))
    local.write(JOB)
    assert f"of the plugin acme is not used, because {FILE} has that name" in local.cli("check").stderr
    assert "/own/" in local.preview()["url"]


@pytest.mark.parametrize(
    ("code", "files", "said"),
    [("1 / 0", {}, "raised ZeroDivisionError"), ("", {"acme.rest.xml": "<"}, "not well-formed XML")],
)
def test_a_broken_plugin_refuses_only_what_uses_its_preset(local, packages, code, files, said):
    packages.add("acme", code, files, presets="acme = acme")
    assert local.problems(SPSS) == []
    local.cli("schema")
    [problem] = local.problems(JOB)
    assert said in problem


@pytest.mark.parametrize("is_in_folder", [True, False])
def test_the_printed_schema_has_a_preset_s_settings(local, request, is_in_folder):
    local.put(FILE, PRESET) if is_in_folder else request.getfixturevalue("in_a_plugin")
    assert etree.XMLSchema(etree.XML(local.cli("schema").stdout_bytes)).validate(etree.XML(local.text_of(JOB)))
