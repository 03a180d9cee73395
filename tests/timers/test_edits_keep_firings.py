"""No edit doubles a firing or loses one without trace, and no backfill after an edit repeats one."""

import pytest

from orchestrator.messaging import outbox
from orchestrator.messaging.intake import accept
from tests.support.clock import at
from tests.support.site import orchestration, rest, scheduler

FORTNIGHTLY = scheduler(scheduled_time="11:00", duration_in_days=14)


def job(settings, name="JOB", was=None):
    text = orchestration(name, settings, rest())
    return text.replace("<Identifier>", f'<Identifier was="{was}">') if was else text


def bank(days=""):
    return f'<Calendar name="bank"><holidays country="US"/>{days}</Calendar>'


def payday(roll, days=""):
    settings = f'<cron>0 6 15,L * *</cron><calendar roll="{roll}">bank</calendar>'
    return bank(days), job(f"<scheduler>{settings}</scheduler>")


def third_business_day(at="11:00", days=""):
    return bank(days), job(scheduler(scheduled_time=at, business_day=3, calendar="bank"))


def live_through(desk, days):
    for _ in range(days):
        desk.run_through(days=1)


def history(desk):
    return [(run["due_at"][5:10], run["state"]) for run in desk.runs()]


def planned(desk, *parts):
    return desk.cli("plan", desk.put("draft.xml", desk.text_of(*parts))).stdout


def timer_message(**fields):
    content = "".join(f"<{name}>{value}</{name}>" for name, value in ({"Action": "SET"} | fields).items())
    return f"<TimeoutRequest><Identifier>JOB</Identifier>{content}</TimeoutRequest>".encode()


@pytest.mark.parametrize(
    ("start", "before", "edits", "ran"),
    [
        ("02-11", payday("previous"), [payday("previous", "<open>2027-02-15</open>")], "02-12"),
        ("05-13", payday("previous"), [payday("next")], "05-14"),
        (
            "05-13",
            payday("previous"),
            [payday("skip"), payday("next"), payday("next", "<open>2027-05-15</open>")],
            "05-14",
        ),
        ("01-05", third_business_day("09:00"), [third_business_day("09:00", "<closed>2027-01-05</closed>")], "01-06"),
    ],
)
def test_a_payday_that_has_run_does_not_come_again_on_another_day(desk, start, before, edits, ran):
    desk.move(f"2027-{start}T10:00")
    desk.deploy(*before)
    live_through(desk, 1)
    for edit in edits:
        desk.deploy(*edit)
    live_through(desk, 6)
    assert history(desk) == [(ran, "succeeded")]
    assert "1 already succeeded" in desk.cli("backfill", "JOB", "--from", f"2027-{start}", "--dry-run").stderr


def test_a_deferred_payday_is_not_also_rolled(desk):
    desk.move("2027-01-13T10:00")
    desk.deploy(*payday("next"))
    desk.cli("defer", "JOB", "--until", "2027-01-19T06:00")
    desk.deploy(*payday("next", "<closed>2027-01-15</closed>"))
    live_through(desk, 8)
    assert history(desk) == [("01-15", "succeeded")]


@pytest.mark.parametrize(
    ("day", "before", "after"),
    [
        ("01-14", payday("previous"), payday("previous", "<closed>2027-01-15</closed>")),
        ("01-06", third_business_day("20:00"), third_business_day("09:00")),
    ],
)
def test_a_firing_that_an_edit_moves_into_the_past_is_recorded_and_can_be_retried(desk, day, before, after):
    desk.move(f"2027-{day}T10:00")
    desk.deploy(*before)
    desk.deploy(*after)
    live_through(desk, 5)
    assert history(desk) == [(day, "skipped")]
    desk.cli("retry", 1)
    assert len(desk.tick()) == 1


def test_an_overdue_firing_survives_a_new_time_and_plan_names_one_that_would_not(desk):
    desk.deploy(job(scheduler(cron="0 6 5 * *")))
    desk.move("2027-01-05T08:00")
    assert "1 firing due and not yet sent" in planned(desk, job(scheduler(cron="0 6 7 * *")))
    desk.deploy(job(scheduler(cron="30 6 5 * *")))
    live_through(desk, 2)
    assert history(desk) == [("01-05", "succeeded")]


def test_a_skip_takes_only_its_own_firing_from_a_new_schedule(desk):
    desk.deploy(job(scheduler(cron="0 6 L * *")))
    desk.cli("skip", "JOB")
    desk.deploy(job(scheduler(cron="0 7 15,L * *")))
    assert [each["due_at"][5:10] for each in desk.json("next", "--count", 2)] == ["01-15", "02-15"]
    live_through(desk, 30)
    assert sorted(history(desk)) == [("01-15", "succeeded"), ("01-31", "skipped")]


@pytest.mark.parametrize("bound", [{"start": "2027-01-04T00:00"}, {"end": "2027-01-10T00:00"}])
def test_removing_a_bound_keeps_the_phase(desk, bound):
    desk.deploy(job(scheduler(scheduled_time="11:00", duration_in_days=14, **bound)))
    live_through(desk, 2)
    desk.deploy(job(scheduler(scheduled_time="11:30", duration_in_days=14)))
    assert desk.next_due() == at("2027-01-18T11:30")


def test_a_rename_can_be_rolled_back_and_made_again(desk):
    desk.deploy(job(FORTNIGHTLY, "OLD"))
    for again in (job(FORTNIGHTLY, "NEW", "OLD"), job(FORTNIGHTLY, "OLD"), job(FORTNIGHTLY, "NEW", "OLD")):
        live_through(desk, 2)
        desk.deploy(again)
    live_through(desk, 10)
    assert [(run["identifier"], run["due_at"][5:10]) for run in desk.runs()] == [("NEW", "01-04"), ("NEW", "01-18")]


def test_a_timer_that_is_merged_into_an_orchestration_without_one_stops(desk):
    desk.deploy(job(FORTNIGHTLY, "OLD"), job("", "NEW"))
    desk.deploy(job("", "NEW", "OLD"))
    live_through(desk, 1)
    assert (desk.runs(), desk.count("is_active", "timers")) == ([], 0)


def test_an_edit_is_seen_even_where_the_words_for_it_are_the_same(desk):
    def in_years(second):
        return job(f'<scheduler><cron dialect="quartz">0 0 6 1 1 ? 2020,2021,{second},2030,2035</cron></scheduler>')

    desk.deploy(in_years(2028))
    desk.deploy(in_years(2029))
    assert desk.tick("2028-01-01T06:00") == []
    assert "every day" in planned(desk, job(scheduler(cron="0 6 1-31 * 1")))


@pytest.mark.parametrize(
    ("before", "after", "days"),
    [
        (scheduler(cron="0 6,18 * * *", missed="all"), scheduler(cron="0 7,19 * * *"), 3),
        (FORTNIGHTLY, scheduler(scheduled_time="11:00", duration_in_days=14, start="2026-12-23T00:00"), 45),
        (
            scheduler(scheduled_time="11:00", queue_name="OUT", missed="all").replace(
                "<queue_name", '<queue_name consumer="external"'
            ),
            scheduler(scheduled_time="11:30", queue_name="OUT", missed="all").replace(
                "<queue_name", '<queue_name consumer="external"'
            ),
            3,
        ),
    ],
)
def test_backfill_knows_what_ran_under_an_earlier_schedule(desk, before, after, days):
    desk.deploy(job(before))
    live_through(desk, days)
    desk.deploy(job(after))
    said = desk.cli("backfill", "JOB", "--from", "2027-01-05", "--dry-run").stderr
    assert said.startswith("0 firings to run; left out: ")


def test_plan_names_deferred_firings_and_message_timers_that_would_be_lost(desk):
    desk.deploy(job(scheduler(cron="0 6 5 * *")))
    desk.cli("defer", "JOB", "--by", "PT2H")
    desk.send(timer_message(StartTime="11:00:00"))
    desk.take_in()
    said = planned(desk, job("", "OTHER"))
    assert ("which is deferred" in said, "TimeoutRequest" in said) == (True, True)


@pytest.mark.parametrize("later", [{"StartTime": "13:00:00"}, {"Action": "CANCEL"}])
def test_an_overdue_firing_that_a_message_replaces_is_recorded(desk, later):
    desk.deploy(job(""))
    for moment, fields in (("10:30", {"StartTime": "11:00:00", "IgnoreMissed": "FALSE"}), ("12:00", later)):
        desk.move(f"2027-01-04T{moment}")
        desk.send(timer_message(**fields))
        desk.take_in()
    assert history(desk) == [("01-04", "skipped")]


def test_the_last_firing_of_a_message_timer_waits_out_a_pause(desk):
    desk.deploy(job(""))
    desk.send(timer_message(StartTime="11:00:00"))
    desk.take_in()
    desk.cli("pause", "JOB")
    assert desk.tick("2027-01-04T11:00") == []
    desk.cli("resume", "JOB")
    assert len(desk.tick()) == 1


def test_overlap_skip_drops_neither_what_is_made_up_for_nor_what_comes_during_a_backfill(desk):
    desk.deploy(job(scheduler(scheduled_time="11:00", overlap="skip", missed="all")))
    desk.cli("backfill", "JOB", "--from", "2027-01-03", "--yes", "--no-wait")
    backfilling = desk.claim()
    desk.tick(days=3)
    desk.finish(backfilling)
    desk.run_through(seconds=10)
    assert desk.states() == ["succeeded"] * 4


def test_a_deferred_firing_does_not_cancel_a_newer_one(desk):
    desk.deploy(job(scheduler(scheduled_time="11:00", overlap="cancel")))
    desk.cli("defer", "JOB", "--until", "2027-01-05T12:00")
    desk.tick("2027-01-05T11:00")
    desk.tick("2027-01-05T12:00")
    assert (desk.states(), desk.count("cancelled_by IS NOT NULL")) == (["sending", "queued"], 0)


@pytest.mark.parametrize("when", [{"cron": "0 6 * * SAT"}, {"scheduled_time": "06:00", "business_day": 25}])
def test_check_warns_of_a_timer_that_no_business_day_fits(local, when):
    local.write(bank(), job(scheduler(**when, calendar="bank")))
    assert "never fires" in local.cli("check").output


def test_firings_that_overtake_each_other_on_their_way_still_run_in_order(desk):
    desk.deploy(job(scheduler(every="PT1M", missed="all")))
    desk.move(minutes=6)
    desk.fire()
    with desk.store.write() as tx:
        outbox.remove(tx, sent := outbox.oldest(tx, bool, 6))
    messages = list(sent.values())
    ran = []
    for portion in (messages[2::3], messages[0::3], messages[1::3]):
        desk.do(accept, portion)
    for _ in range(12):
        desk.finish(claims := desk.tick(seconds=1))
        ran += [claim.run_id for claim in claims]
    assert ran == [run["id"] for run in sorted(desk.runs(), key=lambda run: run["due_at"])]
    assert len(ran) == 6


def test_whole_days_from_a_start_that_the_clocks_skip_keep_the_written_time(local):
    local.write(job(scheduler(every="P1D", start="2027-03-28T02:30", timezone="Europe/Berlin")))
    coming = local.json("next", "--from", "2027-03-01", "--count", 2)
    assert [each["due_at"][8:16] for each in coming] == ["28T03:00", "29T02:30"]
