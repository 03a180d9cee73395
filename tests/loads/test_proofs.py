"""`slices verify` says that a load is whole only if it is."""

from datetime import timedelta

from orchestrator.model.runs import State
from orchestrator.monitoring.attention import attention
from orchestrator.monitoring.schedules import timelines
from tests.support.features import SERVER, THREE_DAYS, calling
from tests.support.site import scheduler


def test_it_names_the_slices_that_are_not_loaded(desk):
    desk.deploy(SERVER, calling("LOAD", THREE_DAYS))
    nothing = desk.cli("slices", "verify", exit_code=1).stdout
    assert "not loaded from 2027-01-01 00:00:00 UTC to 2027-01-04 00:00:00 UTC" in nothing

    desk.cli("start", "LOAD")
    first, second, third = desk.tick()
    desk.finish([first, third])
    desk.finish([second], State.FAILED)
    desk.tick()
    failed = desk.cli("slices", "verify", exit_code=1).stdout
    assert (
        f"not loaded from 2027-01-02 00:00:00 UTC to 2027-01-03 00:00:00 UTC (run {second.run_id} is failed)" in failed
    )

    assert timelines(desk.store, desk.do(lambda _, live: live), ["LOAD"], timedelta(1))[0].stuck_run.id == second.run_id

    desk.cli("retry", second.run_id)
    desk.run_through()
    assert "all loaded" in desk.cli("slices", "verify").stdout
    assert attention(desk.store, desk.catalog).failed == []


def test_a_load_with_a_scheduler_is_whole_between_its_firings(desk):
    slices = '<slices start="2027-01-04T08:00" duration="PT1H"/>'
    desk.deploy(SERVER, calling("LOAD", slices, scheduler(scheduled_time="11:00")))
    desk.run_through(hours=1)
    desk.move(hours=5)
    assert "3 slices" in desk.cli("slices", "verify").stdout


def test_a_range_that_ends_before_it_starts_is_refused_even_within_one_slice(desk):
    desk.deploy(SERVER, calling("LOAD", THREE_DAYS))
    desk.cli("start", "LOAD")
    desk.run_through()
    reversed_range = "--from", "2027-01-02T15:00", "--to", "2027-01-02T09:00"
    assert "does not start before it ends" in desk.cli("slices", "reload", "LOAD", *reversed_range, exit_code=1).stderr
    assert desk.tick() == []
