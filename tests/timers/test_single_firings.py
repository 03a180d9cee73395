"""Any coming firing can be skipped or moved, and that can be undone. Each other firing still happens once."""

import random
from datetime import timedelta
from zoneinfo import ZoneInfo

import pytest

from orchestrator.runs.retention import prune_runs
from orchestrator.store.audit import entries_about_batch
from tests.support.batches import WORK, Floor, batch, cycle, hourly, job, overview
from tests.support.clock import at
from tests.support.features import SERVER, calling
from tests.support.site import scheduler


def daily(desk, time="23:00"):
    desk.deploy(SERVER, calling("JOB", scheduler(scheduled_time=time)))


def sent_within(desk, hours):
    """Each firing's due time, with the time at which it went."""
    return [
        (f"{due:%d %H:%M}", f"{desk.clock.now():%d %H:%M}") for _ in range(hours) for due in desk.run_through(hours=1)
    ]


def test_a_later_firing_is_skipped_and_another_is_brought_forward(desk):
    daily(desk)
    desk.cli("skip", "JOB", "--due", "2027-01-05T23:00")
    desk.cli("move", "JOB", "--due", "2027-01-06T23:00", "--to", "2027-01-04T12:00")

    coming = desk.json("next", "JOB", "--count", 3, "--skipped")
    assert [(each["sends_at"][8:16], each["change"]) for each in coming] == [
        ("04T12:00", "brought forward"),
        ("04T23:00", None),
        ("05T23:00", "skipped"),
        ("07T23:00", None),
    ]
    assert sent_within(desk, 90) == [("06 23:00", "04 12:00"), ("04 23:00", "04 23:00"), ("07 23:00", "07 23:00")]
    assert desk.states() == ["skipped", "succeeded", "succeeded", "succeeded"]


@pytest.mark.parametrize("due", ["2027-01-04T23:00", "2027-01-05T23:00"])
@pytest.mark.parametrize("change", [["skip"], ["defer", "--by", "PT3H"], ["move", "--to", "2027-01-04T15:00"]])
def test_an_undone_change_leaves_no_trace_but_the_audit_log(desk, change, due):
    daily(desk)
    desk.cli(change[0], "JOB", "--due", due, *change[1:])
    desk.cli(change[0], "JOB", "--undo")
    assert sent_within(desk, 48) == [("04 23:00", "04 23:00"), ("05 23:00", "05 23:00")]
    assert desk.states() == ["succeeded"] * 2
    assert [each["action"] for each in desk.json("audit")] == ["undo", change[0]]


def test_a_skip_holds_for_its_day_across_an_edit_and_its_undoing_gives_the_new_time(desk):
    daily(desk)
    for day in ("05", "06"):
        desk.cli("skip", "JOB", "--due", f"2027-01-{day}T23:00")
    daily(desk, "22:00")
    assert (
        "fires at 2027-01-06 22:00:00 UTC again"
        in desk.cli("skip", "JOB", "--undo", "--due", "2027-01-06T23:00").stdout
    )
    assert [due for due, _ in sent_within(desk, 72)] == ["04 22:00", "06 22:00"]


def test_what_has_gone_or_never_was_cannot_be_changed(desk):
    def refusal(*line):
        return desk.cli(line[0], "JOB", *line[1:], exit_code=1).stderr

    daily(desk)
    assert "has no coming firing at" in refusal("skip", "--due", "2027-01-05T22:00")
    assert "is in the past" in refusal("move", "--to", "2027-01-04T09:00")
    assert "nobody has skipped or moved" in refusal("skip", "--undo", "--due", "2027-01-05T23:00")
    desk.cli("move", "JOB", "--due", "2027-01-06T23:00", "--to", "2027-01-04T11:00")
    desk.cli("defer", "JOB", "--due", "2027-01-04T23:00", "--by", "PT5H")
    assert len(sent_within(desk, 14)) == 1
    assert "has already been sent" in refusal("move", "--undo", "--due", "2027-01-06T23:00")
    assert "its own time has passed" in refusal("defer", "--undo")
    assert sent_within(desk, 6) == [("04 23:00", "05 04:00")]


def test_a_deferred_night_is_not_called_behind_and_no_night_overtakes_another(desk):
    desk.deploy(WORK, batch(cycle(job("A"), more=scheduler(scheduled_time="23:00"))))
    ahead = desk.cli("move", "RSP.Nightly", "--due", "2027-01-05T23:00", "--to", "2027-01-04T20:00", exit_code=1)
    assert "cannot go ahead of its firing of 2027-01-04 23:00" in ahead.stderr
    desk.cli("defer", "RSP.Nightly", "--by", "PT2H")
    assert overview(desk)["advice"] is None
    desk.tick("2027-01-05T00:00")
    assert overview(desk)["advice"] is None


@pytest.mark.parametrize("when", [{"scheduled_time": "02:00"}, {"every": "PT7H"}, {"cron": "0 1,13 * * *"}])
def test_random_changes_send_each_firing_once_at_its_time_across_a_change_of_the_clocks(desk, when):
    desk.move("2027-03-24T10:00")
    desk.deploy(SERVER, calling("JOB", scheduler(**when, overlap="allow")), attributes='timezone="Europe/Berlin"')
    planned = [at(each["due_at"]) for each in desk.json("next", "JOB", "--count", 60)]
    expected, sent, chance = dict(zip(planned, planned, strict=True)), {}, random.Random(str(when))
    for _ in range(150):
        now = desk.clock.now()
        if chance.random() < 0.25:
            due = chance.choice([each for each in planned if each > now and each not in sent][:4])
            if expected[due] != due and chance.random() < 0.7:
                desk.cli("skip", "JOB", "--undo", "--due", due.isoformat())
                expected[due] = due
            elif expected[due] and chance.random() < 0.5:
                desk.cli("skip", "JOB", "--due", due.isoformat())
                expected[due] = None
            elif expected[due]:
                expected[due] = now + timedelta(hours=chance.randint(1, 40))
                desk.cli("move", "JOB", "--due", due.isoformat(), "--to", expected[due].isoformat())
        for due in desk.run_through(hours=1):
            assert due not in sent
            sent[due] = desk.clock.now()
    assert sent == {due: when for due, when in expected.items() if when and when <= desk.clock.now()}


def test_an_undo_after_an_edit_of_the_zone_takes_back_only_its_own_day(desk):
    daily(desk)
    desk.cli("skip", "JOB", "--due", "2027-01-06T23:00")
    desk.cli("move", "JOB", "--due", "2027-01-07T23:00", "--to", "2027-01-07T12:00")
    desk.cli("reschedule", "JOB", "timezone=Europe/Berlin")
    desk.cli("skip", "JOB", "--undo")
    assert [due for due, _ in sent_within(desk, 110)] == ["04 22:00", "05 22:00", "06 22:00", "07 23:00", "08 22:00"]


def test_a_skip_whose_day_has_no_firing_left_keeps_its_run(desk):
    daily(desk)
    desk.cli("skip", "JOB")
    daily(desk, "12:00")
    desk.move(hours=3)
    assert "retry run 1 to start the job now" in desk.cli("skip", "JOB", "--undo", exit_code=1).stderr
    assert desk.states() == ["skipped"]


def test_plan_names_a_skip_that_the_new_schedule_does_not_honour(desk):
    desk.deploy(SERVER, calling("JOB", scheduler(cron="0 9,21 * * *")))
    desk.cli("skip", "JOB", "--due", "2027-01-05T09:00")

    def by_hand(cron):
        [preview] = desk.json("reschedule", "JOB", f"cron={cron}", "--dry-run")
        return [each["due_at"] for each in preview["changes"] if each["change"] == "by_hand"]

    assert (by_hand("30 9,21 * * *"), by_hand("0 9,22 * * *")) == (["2027-01-05T09:00:00+00:00"], [])


@pytest.mark.parametrize(
    "lines",
    [
        ["defer --by PT30H"],
        ["move --due 2027-01-05T22:00 --to 2027-01-04T23:00", "defer --by PT2H"],
        ["skip", "move --to 2027-01-04T14:00", "skip --undo"],
        ["skip", "move --to 2027-01-04T10:00", "skip --undo"],
    ],
)
def test_no_series_of_changes_puts_the_nights_of_a_batch_out_of_order(desk, lines):
    desk.deploy(WORK, batch(cycle(job("A"), more=scheduler(scheduled_time="22:00"))))
    for line in lines:
        result = desk.cli(*line.split(), "RSP.Nightly", exit_code=int(line is lines[-1]))
        desk.run_through()
    assert "since each runs for the open day" in result.stderr


def test_a_skip_far_ahead_outlasts_the_history(desk):
    daily(desk)
    desk.cli("skip", "JOB", "--due", "2027-06-06T23:00")
    desk.move("2027-05-20T00:00")
    desk.do(lambda tx, _: prune_runs(tx, tx.now - timedelta(days=90), 0))
    assert "fires at 2027-06-06 23:00:00 UTC again" in desk.cli("skip", "JOB", "--undo").stdout


def test_a_firing_that_jitter_still_holds_back_is_the_next(desk):
    desk.deploy(SERVER, calling("JOB", scheduler(scheduled_time="23:00", jitter="PT1H")))
    assert desk.tick("2027-01-04T23:00:05") == []
    assert desk.next_due() == at("2027-01-04T23:00")


def test_a_pause_with_an_end_marks_only_the_firings_before_that(desk):
    daily(desk)
    desk.cli("pause", "server", "--until", "2027-01-05T12:00")
    assert [each["is_paused"] for each in desk.json("next", "JOB", "--count", 2)] == [True, False]


@pytest.mark.parametrize("change", [("skip",), ("move", "--to", "2027-01-08T05:00")])
def test_a_changed_firing_stands_for_no_other_after_a_change_of_zone(desk, change):
    daily(desk, "03:00")
    desk.cli(*change, "JOB", "--due", "2027-01-08T03:00")
    desk.deploy(SERVER, calling("JOB", scheduler(scheduled_time="22:00", timezone="America/New_York")))
    days = [due[:2] for due, _ in sent_within(desk, 6 * 24)]
    assert days == ["05", "06", "07", *(["08"] if change[1:] else []), "09", "10"]


def test_a_moved_firing_keeps_its_day_through_a_change_of_zone_and_back(desk):
    daily(desk, "03:00")
    desk.cli("move", "JOB", "--due", "2027-01-08T03:00", "--to", "2027-01-08T05:00")
    desk.deploy(SERVER, calling("JOB", scheduler(scheduled_time="22:00", timezone="America/New_York")))
    daily(desk, "03:30")
    assert [due for due, _ in sent_within(desk, 5 * 24)] == ["05 03:30", "06 03:30", "07 03:30", "08 03:00", "09 03:30"]


def test_a_retry_by_filter_takes_a_firing_that_was_brought_forward_and_then_missed(desk):
    desk.deploy(SERVER, calling("JOB", scheduler(scheduled_time="23:00"), "<start_within>PT10M</start_within>"))
    desk.cli("move", "JOB", "--to", "2027-01-04T11:00")
    desk.cli("pause", "JOB")
    desk.tick("2027-01-04T11:00")
    desk.tick(hours=1)
    desk.cli("resume", "JOB")
    assert (desk.tick(), desk.states()) == ([], ["skipped"])
    desk.cli("retry", "--state", "skipped", "--yes")
    assert desk.states() == ["queued"]


def test_a_retry_by_filter_leaves_a_firing_that_is_skipped_ahead_of_its_time(desk):
    daily(desk)
    desk.cli("skip", "JOB")
    desk.cli("skip", "JOB", "--due", "2027-01-20T23:00")
    desk.move("2027-01-05T09:00")
    assert "is not due yet" in desk.cli("retry", "--state", "skipped", "--since", "P7D", "--yes").output
    assert desk.states() == ["queued", "skipped"]


def test_a_night_does_not_overtake_one_that_jitter_holds_back(desk):
    desk.deploy(WORK, batch(cycle(job("A"), more=scheduler(scheduled_time="22:00", jitter="PT2H"))))
    assert at(desk.json("next", "RSP.Nightly")[0]["sends_at"]) > at("2027-01-04T22:01")
    desk.cli("move", "RSP.Nightly", "--due", "2027-01-05T22:00", "--to", "2027-01-04T22:01", exit_code=1)


def test_a_batch_says_when_its_moved_night_begins_and_who_has_moved_it(desk):
    desk.deploy(WORK, batch(cycle(job("A"), more=scheduler(scheduled_time="23:00"))))
    desk.tick()
    desk.cli("defer", "RSP.Nightly", "--by", "PT1H")
    assert "next fires at 2027-01-05 00:00:00 UTC (deferred)" in desk.json("batch", "jobs", "RSP")[0]["reason"]
    assert [each.action for each in entries_about_batch(desk.store, "RSP", desk.clock.now(), None, 9)] == ["defer"]


def test_the_plan_says_if_an_edit_lets_a_moved_night_pass_another(desk):
    desk.deploy(WORK, batch(cycle(job("A"), more=scheduler(scheduled_time="22:00"))))
    desk.cli("move", "RSP.Nightly", "--due", "2027-01-05T22:00", "--to", "2027-01-04T23:00")
    assert "by_hand" not in desk.cli("reschedule", "RSP.Nightly", "scheduled_time=22:30", "--dry-run").output
    later = desk.cli("reschedule", "RSP.Nightly", "scheduled_time=23:30", "--dry-run").output
    assert "would go ahead of its firing of 2027-01-04 23:30" in later


def test_a_night_that_was_skipped_ahead_of_its_time_is_not_retried_before_the_nights_ahead_of_it(desk):
    desk.deploy(WORK, batch(cycle(job("A"), more=scheduler(scheduled_time="23:00"))))
    desk.cli("skip", "RSP.Nightly", "--due", "2027-01-05T23:00")
    assert "would go ahead of its firing of 2027-01-04 23:00" in desk.cli("retry", 1, exit_code=1).stderr
    floor = Floor(desk)
    floor.step(to="2027-01-04T23:00")
    assert (floor.run_through(), overview(desk)["business_date"]) == (["A"], "2027-01-05")
    desk.cli("retry", 1)
    floor.step()
    assert (floor.run_through(), overview(desk)["business_date"]) == (["A"], "2027-01-06")


@pytest.mark.parametrize("delay", ["paused", "down", "moved", "hourly"])
def test_a_skipped_night_is_not_retried_while_an_earlier_one_is_due_and_has_not_begun(desk, delay):
    desk.deploy(WORK, batch(cycle(job("A"), more=scheduler(scheduled_time="23:00")), hourly(job("H"))))
    desk.cli("skip", "RSP.Nightly", "--due", "2027-01-05T23:00")
    floor = Floor(desk)
    if delay == "paused":
        desk.cli("pause", "RSP.Nightly")
    elif delay == "moved":
        desk.cli("defer", "RSP.Nightly", "--by", "PT10M")
    elif delay == "hourly":
        floor.do("start", "Hourly")
    if delay in ("down", "moved"):
        desk.move("2027-01-04T23:30")
    else:
        floor.step(to="2027-01-04T23:30")
    assert "would go ahead of its firing of 2027-01-04 23:00" in desk.cli("retry", 1, exit_code=1).stderr


@pytest.mark.parametrize("times", [["22:00", "23:00"], ["23:00"], ["03:00", "22:00"], ["22:00", "06:00"]])
@pytest.mark.parametrize("change", [("skip",), ("move", "--to", "2027-01-08T05:00")])
def test_a_changed_firing_keeps_the_date_that_a_new_zone_gave_it(desk, change, times):
    daily(desk, "03:00")
    desk.cli(*change, "JOB", "--due", "2027-01-08T03:00")
    for time in times:
        desk.deploy(SERVER, calling("JOB", scheduler(scheduled_time=time, timezone="America/New_York")))
    days = [due.astimezone(ZoneInfo("America/New_York")).day for _ in range(6) for due in desk.run_through(hours=24)]
    assert [day for day in days if 6 <= day <= 9] == [6, *([7] if change[1:] else []), 8, 9]


def test_skipped_nights_that_are_retried_together_go_by_their_dates(desk):
    desk.deploy(WORK, batch(cycle(job("A"), more=scheduler(scheduled_time="23:00"))))
    for day in ("05", "04"):
        desk.cli("skip", "RSP.Nightly", "--due", f"2027-01-{day}T23:00")
    desk.cli("retry", 1, 2)
    floor = Floor(desk)
    floor.step()
    assert (floor.run_through(), overview(desk)["business_date"]) == (["A", "A"], "2027-01-06")


@pytest.mark.parametrize("hour", [21, 22])
def test_moved_firings_in_a_row_keep_a_day_each_in_a_new_zone(desk, hour):
    desk.deploy(SERVER, calling("JOB", scheduler(cron="0 3 * * *")))
    assert len(sent_within(desk, 26)) == 1
    for day in ("06", "07"):
        desk.cli("move", "JOB", "--due", f"2027-01-{day}T03:00", "--to", f"2027-01-{day}T03:30")
    desk.deploy(SERVER, calling("JOB", scheduler(cron=f"0 {hour} * * *", timezone="America/New_York")))
    assert [due[:2] for due, _ in sent_within(desk, 5 * 24)] == ["06", "07", "09", "10"]


def test_a_new_time_alone_leaves_a_skip_on_its_day_after_a_change_of_zone(desk):
    daily(desk, "03:00")
    desk.cli("skip", "JOB", "--due", "2027-01-08T03:00")
    for time in ("03:00", "18:00"):
        desk.deploy(SERVER, calling("JOB", scheduler(scheduled_time=time, timezone="America/New_York")))
    assert [due[:2] for due, _ in sent_within(desk, 6 * 24)] == ["04", "05", "06", "07", "09"]
