"""Changing a schedule changes only those elements of its file, as an ordinary revision."""

import os

import pytest

from orchestrator.compiler.compiler import compile_file
from orchestrator.model.problems import Refusal
from orchestrator.reloading import operations, rescheduling
from orchestrator.store.audit import Actor
from tests.support.batches import WORK, batch, cycle, job
from tests.support.desk import Desk
from tests.support.features import SERVER, calling
from tests.support.site import orchestration, rest, scheduler

ADMIN = Actor("ana", "cli")
FILE = """<?xml version='1.0' encoding='{encoding}'?>
<!-- Löhne: <scheduler><scheduled_time>02:30</scheduled_time></scheduler> -->
<BatchOrchestration   timezone = 'UTC'>
  <Variable name="AT">02:30</Variable>
  <Orchestration><Identifier>OTHER</Identifier><scheduler><scheduled_time>02:30</scheduled_time></scheduler>
    <rest><url>http://127.0.0.1:9/?a=1&amp;b=&#50;</url></rest></Orchestration>
  <Orchestration tags='a>b' >
    <Identifier> PAY </Identifier>
    <scheduler>
      <scheduled_time> <!-- not before the bank --> ${{AT}} </scheduled_time>  <!-- nightly -->
      <missed>all</missed>
    </scheduler>
    <rest><url><![CDATA[http://127.0.0.1:9/<pay>]]></url><parameters /></rest>
  </Orchestration>
</BatchOrchestration>
"""


@pytest.fixture
def site(folder):
    desk = Desk(folder)
    yield desk
    desk.close()


def live(site, content):
    site.put(site.config.name, content)
    operations.apply(site.store, site.catalog, ADMIN, compile_file(site.config).require())


@pytest.mark.parametrize(
    ("encoding", "codec", "line_end"),
    [
        ("UTF-8", "utf-8", "\n"),
        ("UTF-8", "utf-8-sig", "\r\n"),
        ("UTF-16", "utf-16", "\r\n"),
        ("ISO-8859-1", "latin-1", "\n"),
    ],
)
def test_only_the_elements_change_however_the_file_was_saved(site, encoding, codec, line_end):
    def saved(text):
        return text.replace("\n", line_end).encode(codec)

    live(site, saved(text := FILE.format(encoding=encoding)))
    site.cli("reschedule", "PAY", "scheduled_time=23:15", "missed=", "jitter=PT1M")
    text = text.replace("--> ${AT} <", "--> 23:15 <").replace("<missed>all</missed>", "<jitter>PT1M</jitter>")
    assert site.config.read_bytes() == saved(text)


def test_a_character_that_the_encoding_lacks_becomes_a_reference(site):
    text = FILE.format(encoding="ISO-8859-1").replace("<Variable", '<Calendar name="&#321;odz"/><Variable')
    live(site, text.encode("latin-1"))
    site.cli("reschedule", "PAY", "calendar=Łodz")
    text = text.replace("</missed>", "</missed>\n      <calendar>&#321;odz</calendar>")
    assert site.config.read_bytes() == text.encode("latin-1")


@pytest.mark.parametrize("space", ["\t", "\xa0", "\u202f"])
def test_a_pasted_expression_may_have_other_spaces(site, space):
    site.deploy(SERVER, calling("JOB", scheduler(cron="0 11 * * *")))
    site.cli("reschedule", "JOB", f"cron=0{space}12 * * *")
    assert site.next_due().hour == 12


def test_a_refusal_says_what_a_named_schedule_gives(site):
    named = '<Schedule name="s"><every>PT1H</every></Schedule>'
    site.deploy(SERVER, named, calling("JOB", '<scheduler schedule="s"/>'))
    said = site.cli("reschedule", "JOB", "every=", "cron=0 12 * * *", exit_code=1).stderr
    assert "the named <Schedule> gives <every>" in said
    assert "was not changed" in said
    site.cli("reschedule", "JOB", "schedule=", "cron=0 12 * * *")
    assert site.next_due().hour == 12


def test_a_preview_shows_what_plan_would_and_a_save_is_an_audited_revision(desk):
    desk.deploy(SERVER, calling("JOB", scheduler(scheduled_time="11:00")))
    before = desk.config.read_text()
    [preview] = desk.json("reschedule", "JOB", "scheduled_time=12:00", "--dry-run")
    assert preview["changes"] == desk.json("plan", desk.put("draft.xml", before.replace("11:00", "12:00")))
    assert (desk.config.read_text(), preview["revision"]) == (before, None)

    desk.config.chmod(0o640)
    assert desk.json("reschedule", "JOB", "scheduled_time=12:00", "-m", "the bank moved")[0]["revision"] == 2
    [entry] = desk.json("audit")
    assert (entry["action"], entry["detail"]) == ("reschedule", "scheduled_time: 11:00 -> 12:00")
    assert (desk.next_due().hour, desk.config.stat().st_mode & 0o777) == (12, 0o640)
    assert "the live revision already" in desk.cli("apply").stdout


def test_it_changes_the_kind_of_schedule_and_gives_one_to_a_job_without(site):
    calendar = '<Calendar name="BANK"/>'
    site.deploy(SERVER, calendar, calling("JOB", scheduler(every="PT1H")), calling("ASKED"))
    site.cli("reschedule", "JOB", "every=", "cron=0 9 * * *", "calendar=BANK", "calendar/roll=next")
    site.cli("reschedule", "ASKED", "every=PT1H", "window/from=08:00", "window/to=17:00")
    text = site.config.read_text()
    assert '<scheduler><cron>0 9 * * *</cron><calendar roll="next">BANK</calendar></scheduler>' in text
    assert '<scheduler><every>PT1H</every><window from="08:00" to="17:00"/></scheduler>' in text
    site.cli("reschedule", "ASKED", "window/from=", "window/to=")
    assert "window" not in site.config.read_text()


def test_it_finds_an_included_file_an_instance_and_a_cycle(site):
    instances = '<Instance name="N" product="P"/><Instance name="S" product="P"/>'
    own = site.put("real/job.xml", calling("JOB", scheduler(every="PT1H"), attributes='for_each="P"'))
    (site.folder / "job.xml").symlink_to(own)
    site.deploy(WORK, instances, "<Include>job.xml</Include>", batch(cycle(job("A"), more=scheduler(every="P1D"))))

    [saved] = site.json("reschedule", "JOB.S", "every=PT2H")
    assert {each["identifier"] for each in saved["changes"]} == {"JOB.N", "JOB.S"}
    assert "PT2H" in own.read_text()
    assert (site.folder / "job.xml").is_symlink()
    site.cli("reschedule", "RSP.Nightly", "every=", "scheduled_time=21:00")
    assert site.next_due("RSP.Nightly").hour == 21


def test_definitions_with_one_name_for_two_products_are_kept_apart(site):
    instances = '<Instance name="A" product="C"/><Instance name="Z" product="D"/>'
    jobs = (calling("JOB", scheduler(every="PT1H"), attributes=f'for_each="{product}"') for product in "CD")
    site.deploy(SERVER, instances, *jobs)
    assert {each["identifier"] for each in site.json("reschedule", "JOB.Z", "every=PT2H")[0]["changes"]} == {"JOB.Z"}


def test_emptying_its_last_setting_does_not_remove_the_timer(site):
    named = '<Schedule name="s"><every>PT1H</every></Schedule>'
    site.deploy(SERVER, named, calling("JOB", '<scheduler schedule="s"/>'))
    assert "does not say when" in site.cli("reschedule", "JOB", "schedule=", exit_code=1).stderr


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ("scheduled_time=25:00", "is not a time of day"),
        ("scheduled_time=</scheduled_time><every>PT1S", "is not a time of day"),
        ("every=PT1H", "keep one kind"),
        ("scheduled_tim=1", 'did you mean "scheduled_time"'),
        ("scheduled_time=11:00", "already says that"),
    ],
)
def test_a_bad_setting_changes_nothing(site, setting, said):
    site.deploy(SERVER, calling("JOB", scheduler(scheduled_time="11:00")))
    before = site.config.read_bytes()
    assert said in site.cli("reschedule", "JOB", setting, exit_code=1).stderr
    assert (site.config.read_bytes(), len(site.json("revisions"))) == (before, 1)


@pytest.mark.parametrize("when", ["before the preview", "after the preview", "and applied", "read-only"])
def test_a_file_that_has_changed_or_cannot_be_written_is_refused_with_the_difference(site, when):
    def edit():
        site.config.write_text(site.config.read_text() + "<!-- someone else's -->")

    site.deploy(SERVER, calling("JOB", scheduler(scheduled_time="11:00")))
    seen = rescheduling.written_schedule(site.store, site.catalog, "JOB").file_digest
    if when == "read-only":
        site.config.chmod(0o444)
    elif when != "after the preview":
        edit()
    if when == "and applied":
        site.cli("apply")
    proposal = rescheduling.propose(
        site.store, site.catalog, compile_file(site.config).snapshot, "JOB", {"scheduled_time": "12:00"}, seen
    )
    if when == "after the preview":
        edit()
    before = site.config.read_bytes(), sorted(os.listdir(site.folder))

    with pytest.raises(Refusal, match=r"(?s)(has changed|cannot be written).*\n\+.*12:00"):
        rescheduling.save(site.store, site.catalog, ADMIN, proposal)
    assert (site.config.read_bytes(), sorted(os.listdir(site.folder))) == before
    assert site.next_due().hour == 11


def test_a_running_node_makes_no_second_revision_of_it_and_keeps_it_after_a_restart(local):
    node = local.serve(orchestration("JOB", scheduler(scheduled_time="11:00"), rest()))
    local.cli("reschedule", "JOB", "scheduled_time=12:00")
    node.stop()
    local.serve()
    assert [each["revision"] for each in local.json("revisions")] == [2, 1]
    assert "T12:00" in local.json("next")[0]["due_at"]
