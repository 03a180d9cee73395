from datetime import timedelta
from itertools import pairwise
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest
from sqlalchemy import text

from orchestrator.actions.context_values import context_reader
from orchestrator.model.fields import to_json
from orchestrator.model.messages import JSON, Message
from orchestrator.model.runs import Job, State
from orchestrator.runs.retention import age_history
from orchestrator.timers.plans import rewind_timers
from tests.support.batches import batch, cycle, job, statuses
from tests.support.clock import at
from tests.support.site import orchestration, parameter, rest, scheduler
from tests.support.waiting import until

CALL = rest(
    parameter("from", "slice_start", "context"),
    parameter("to", "slice_end", "context"),
    more='<track enabled="false"/>',
)
INSTANCES = (
    '<Instance name="A" product="CCB" timezone="Asia/Tokyo"><Variable name="SOURCE">1</Variable></Instance>'
    '<Instance name="B" product="CCB"><Variable name="SOURCE">2</Variable></Instance>'
)


def sliced(name="JOB", *parts, start="2027-01-01T00:00", duration="P1D", attributes="", **more):
    settings = " ".join(f'{key}="{value}"' for key, value in more.items())
    return orchestration(
        name, f'<slices start="{start}" duration="{duration}" {settings}/>', CALL, *parts, attributes=attributes
    )


def starts(claims):
    return [f"{claim.identifier} {claim.context['slice_start'][8:13]}" for claim in claims]


def drain(desk, **move):
    done, claims = [], desk.tick(**move)
    while claims:
        desk.finish(claims)
        done, claims = done + claims, desk.claim()
    return done


def sync(desk, name="JOB"):
    return desk.json("slices", name)[0]["last_sync"]


def test_it_catches_up_and_then_keeps_pace_after_its_lag(desk):
    desk.deploy(sliced(lag="PT10M"))
    assert starts(drain(desk)) == ["JOB 01T00", "JOB 02T00", "JOB 03T00"]
    assert desk.fire() == at("2027-01-05T00:10")
    assert (drain(desk, to="2027-01-05T00:09"), starts(drain(desk, minutes=1))) == ([], ["JOB 04T00"])
    assert desk.json("slices")[0]["lag_seconds"] == 600


def test_daily_slices_over_both_changes_of_the_clocks_have_no_gap_and_a_manual_run_moves_none(desk):
    desk.move("2026-03-08T15:00")
    desk.deploy(sliced(start="2026-03-07T00:00", parallel=50), attributes='timezone="America/New_York"')
    desk.cli("start", "JOB")
    spans = [
        [at(each.context[end]) for end in ("slice_start", "slice_end")] for each in drain(desk) + drain(desk, days=240)
    ]
    assert all(first[1] == second[0] for first, second in pairwise(spans))
    assert sorted({(end - start) / timedelta(hours=1) for start, end in spans}) == [23, 24, 25]
    assert "no gap, no overlap" in desk.cli("slices", "verify").stdout


def test_months_count_from_the_start_and_an_end_cuts_the_last_slice(desk):
    desk.deploy(sliced(start="2026-01-31T00:00", duration="P1M", end="2026-04-10T00:00"))
    assert [each.context["slice_end"][5:10] for each in drain(desk)] == ["02-28", "03-31", "04-10"]


def test_the_last_sync_stops_at_a_failure_which_keeps_its_place_among_the_parallel(desk):
    desk.deploy(sliced(duration="PT12H", parallel=2))
    desk.finish(desk.tick())
    failing, other = desk.claim()
    desk.finish([failing], State.FAILED, "HTTP 500")
    assert desk.claim() == []
    desk.finish([other])
    assert starts(drain(desk)) == ["JOB 03T00", "JOB 03T12"]
    [load] = desk.json("slices")
    assert (load["last_sync"], load["failed"][0]["reason"]) == ("2027-01-02T00:00:00+00:00", "HTTP 500")
    desk.cli("retry", failing.run_id)
    assert (starts(drain(desk)), sync(desk)) == (["JOB 02T00"], "2027-01-04T00:00:00+00:00")


def test_a_fact_never_passes_its_dimension_nor_a_view_its_fact(desk):
    desk.deploy(sliced("DIM"), sliced("FACT", duration="PT12H", parallel=9, after="DIM"), sliced("VIEW", after="FACT"))
    desk.finish(desk.tick())
    dimension, *facts = desk.claim()
    assert starts(facts) == ["FACT 01T00", "FACT 01T12"]
    desk.finish([dimension], State.FAILED)
    desk.finish(facts[1:])
    assert desk.claim() == []
    desk.finish(facts[:1])
    assert starts(drain(desk)) == ["VIEW 01T00"]
    assert "waiting for DIM to load through 2027-01-02 12:00" in desk.json("slices", "FACT")[0]["reason"]


def test_a_reload_takes_whole_slices_in_order_and_the_old_run_cannot_be_retried_beside_it(desk):
    desk.deploy(sliced())
    desk.finish(desk.tick())
    desk.finish(desk.claim())
    [third] = desk.claim()
    assert "is sending" in desk.cli("slices", "reload", "JOB", "--from", "2027-01-03", exit_code=1).stderr
    desk.finish([third], State.FAILED)
    assert desk.json("slices", "reload", "JOB", "--from", "2027-01-02T13:00")[0]["slices"] == 2
    assert sync(desk) == "2027-01-02T00:00:00+00:00"
    assert "another run does" in desk.cli("retry", third.run_id, exit_code=1).stderr
    assert starts(drain(desk)) == ["JOB 02T00", "JOB 03T00"]


def test_an_earlier_start_is_loaded_before_those_that_follow_may_pass(desk):
    desk.deploy(sliced("DIM", start="2027-01-03T00:00"))
    drain(desk)
    desk.deploy(sliced("DIM"), sliced("FACT", after="DIM"))
    claims = desk.claim() or desk.tick()
    assert starts(claims) == ["DIM 01T00"]
    desk.finish(claims)
    assert sorted(starts(drain(desk))) == ["DIM 02T00", "FACT 01T00", "FACT 02T00", "FACT 03T00"]


def test_slices_that_a_later_start_passed_over_are_loaded_once_they_are_wanted_again(desk):
    desk.deploy(sliced(start="2026-12-29T00:00", end="2026-12-30T00:00"))
    drain(desk)
    desk.deploy(sliced(start="2027-01-03T00:00"))
    assert starts(drain(desk)) == ["JOB 03T00"]
    desk.deploy(sliced(start="2027-01-01T00:00", parallel=3))
    assert starts(drain(desk)) == ["JOB 01T00", "JOB 02T00"]
    desk.cli("slices", "verify")


def test_bounds_never_go_back_on_the_wall_in_an_hour_that_is_repeated(desk):
    load = sliced(start="2026-11-01T00:00", end="2026-11-01T03:00", duration="PT30M", parallel=20)
    desk.deploy(load, attributes='timezone="America/New_York"')
    read = context_reader("slice_start", SimpleNamespace(zone=ZoneInfo("America/New_York")))
    bounds = [read(Job(1, "JOB", each.due_at, {}, "key", context=each.context)) for each in drain(desk)]
    assert [each[11:16] for each in bounds] == ["00:00", "00:30", "01:00", "01:00", "01:00", "01:30", "02:00", "02:30"]
    assert {at(second) - at(first) for first, second in pairwise(bounds)} == {timedelta(minutes=30)}


def test_verify_finds_a_gap_which_a_reload_fills_and_an_overlap(desk):
    desk.deploy(sliced(start="2027-01-02T00:00"))
    drain(desk)
    desk.deploy(sliced(start="2027-01-01T00:00", duration="PT7H"))
    assert [each.context["slice_end"][8:13] for each in drain(desk)] == ["01T07", "01T14", "01T21", "02T00", "04T05"]
    with desk.store.write() as tx:
        tx.change(text("DELETE FROM slices WHERE run_id BETWEEN 3 AND 6"))
    assert "a gap from 2027-01-01 00:00:00 UTC to 2027-01-02" in desk.cli("slices", "verify", exit_code=1).stdout
    desk.cli("slices", "reload", "JOB", "--from", "2027-01-01", "--to", "2027-01-02")
    assert len(drain(desk)) == 4
    desk.cli("slices", "verify")
    with desk.store.write() as tx:
        tx.change(text("UPDATE slices SET ends_at = ends_at + 1000000 WHERE run_id = 1"))
    assert "an overlap" in desk.cli("slices", "verify", exit_code=1).stdout


def test_on_a_scheduler_it_loads_only_what_was_due_at_each_firing(desk):
    desk.deploy(sliced("JOB", scheduler(scheduled_time="12:00"), start="2027-01-04T00:00", duration="PT6H"))
    assert (drain(desk), starts(drain(desk, to="2027-01-04T19:00"))) == ([], ["JOB 04T00", "JOB 04T06"])
    assert (desk.runs()[0]["state"], drain(desk, hours=10)) == ("succeeded", [])


def test_a_batch_job_catches_a_load_up_and_its_retry_retries_the_failed_slice(desk):
    loads = sliced("DIM", keep_pace="false"), sliced("FACT", duration="PT5H", after="DIM", keep_pace="false")
    desk.deploy(*loads, batch(cycle(job("D", starts="DIM"), job("F", "D", starts="FACT"))))
    desk.cli("batch", "start", "RSP")
    desk.finish(desk.claim(), State.FAILED)
    assert (desk.claim(), statuses(desk)) == ([], {"D": "Failed", "F": "Pending"})
    desk.cli("batch", "retry", "RSP", "D")
    assert (len(drain(desk)), desk.runs("RSP.Nightly")[0]["state"]) == (3 + 14, "succeeded")


def test_a_slice_with_a_flow_is_loaded_once_its_action_is(desk):
    desk.put("flows.py", "def go(context): ...")
    desk.deploy(sliced("JOB", "<flow>flows.py:go</flow>"))
    desk.finish(desk.tick(), requests=(Message("", to_json({"Identifier": "JOB"}), JSON),))
    [action] = desk.claim()
    assert (action.step, starts([action]), sync(desk)) == ("action", ["JOB 01T00"], None)


def test_slices_that_a_clock_far_ahead_has_loaded_are_loaded_again_in_their_time(desk):
    desk.deploy(sliced())
    desk.do(lambda tx, _: age_history(tx, timedelta()))
    drain(desk, days=3)
    desk.move(days=-3)
    desk.do(lambda tx, _: rewind_timers(tx))
    assert (sync(desk), starts(drain(desk, days=1))) == ("2027-01-04T00:00:00+00:00", ["JOB 04T00"])


def test_each_instance_has_its_own_variables_zone_history_and_tags(desk):
    each = 'for_each="CCB" tags="{}"'
    source = orchestration("SOURCE", rest(parameter("n", "${SOURCE} ${INSTANCE}")), attributes=each.format("other"))
    dimension = sliced("DIM", start="2027-01-03T00:00", attributes=each.format("dimension"))
    fact = sliced("FACT", start="2027-01-03T00:00", after="DIM", attributes=each.format("fact"))
    desk.deploy(
        INSTANCES, source, dimension, fact, sliced("ALL", start="2027-01-03T12:00", duration="PT1H", after="FACT")
    )
    assert desk.preview("SOURCE.B")["body"] == '{"n":"2 B"}'
    desk.cli("pause", "dimension.B")
    loaded = drain(desk)
    assert (starts(loaded), loaded[0].context["slice_start"][-6:]) == (["DIM.A 03T00", "FACT.A 03T00"], "+09:00")
    desk.cli("resume", "dimension.B")
    assert starts(drain(desk)) == ["DIM.B 03T00", "FACT.B 03T00", "ALL 03T12", "ALL 03T13", "ALL 03T14"]


@pytest.mark.parametrize(
    ("parts", "said"),
    [
        (sliced("A", after="B") + sliced("B", after="A"), "wait for each other"),
        (sliced("A", after="B") + orchestration("B", rest()), '"B", which has no <slices>'),
        (sliced(duration="P1DT1H"), "must be whole days or months"),
        (sliced(attributes='for_each="CBC"') + INSTANCES, 'no <Instance> has the product "CBC"'),
        (orchestration("A", scheduler(every="PT1H"), rest(parameter("a", "slice_end", "context"))), "add <slices>"),
    ],
)
def test_check_names_what_is_wrong_with_a_load(local, parts, said):
    [problem] = local.problems(parts)
    assert said in problem


def test_the_public_example_loads(local, shared):
    local.put("orchestration.xml", (shared / "examples" / "7-data-jobs.xml").read_bytes())
    assert local.cli("check").stderr == ""
    assert local.preview("FACT_BILLS.CCB2", "--due", "2026-12-01T07:00")["body"].startswith(
        '{"from":"2026-12-01T06:00:00-05:00"'
    )


def test_a_real_node_keeps_pace(local, server):
    local.serve(sliced(start=f"{local.clock.now() - timedelta(seconds=2):%Y-%m-%dT%H:%M:%S}", duration="PT1S"))
    until(lambda: len(server.received) >= 4)
    assert all(first.json["to"] == second.json["from"] for first, second in pairwise(list(server.received)))


def test_a_timer_goes_on_when_its_slices_are_removed_while_it_catches_up(desk):
    hourly, call = scheduler(every="PT1H"), rest(more='<track enabled="false"/>')
    desk.deploy(orchestration("JOB", '<slices start="2027-01-01T00:00" duration="P1D"/>', hourly, call))
    at_work = desk.tick(hours=1)
    desk.deploy(orchestration("JOB", hourly, call))
    desk.finish(at_work)
    assert [len(desk.run_through(hours=1)) for _ in range(2)] == [1, 1]
    assert desk.show(1)["reason"] == "its orchestration is no longer sliced"
