"""Properties of the time arithmetic, over zones with awkward clocks, and cron against others' expectations."""

import csv
from datetime import datetime, time, timedelta
from itertools import islice, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.schedule.calendars import BusinessDays, Holidays
from orchestrator.schedule.cron import Dialect
from orchestrator.schedule.plans import deploy, edit
from orchestrator.schedule.schedules import Roll, Schedule
from tests.support.clock import at
from tests.support.site import orchestration, rest, scheduler

ZONES = st.sampled_from(
    [
        *("UTC", "America/New_York", "Europe/London", "Australia/Lord_Howe", "America/Nuuk", "America/Santiago"),
        *(
            "America/Havana",
            "Africa/Cairo",
            "Africa/Casablanca",
            "Asia/Kathmandu",
            "Pacific/Chatham",
            "Antarctica/Troll",
        ),
    ]
)
INSTANTS = st.integers(1_767_000_000, 1_900_000_000)
TIMES = st.builds(time, st.sampled_from([0, 1, 2, 3, 12, 23]), st.sampled_from([0, 15, 30]))
CALENDAR = BusinessDays("bank", holidays=(Holidays("US"),))
CALENDARS = {"calendar": st.sampled_from([None, CALENDAR]), "roll": st.sampled_from(Roll)}
EXPRESSIONS = [
    "30 2 * * *",
    "0 0 * * *",
    "0 * * * *",
    "*/20 0-3 * * *",
    "15 0,30 1-3 * * *",
    "0 6 15,L * *",
    "0 23 * * 6",
]
SCHEDULES = st.one_of(
    st.builds(Schedule, ZONES, st.sampled_from([1, 1, 2, 30]).map((86400).__mul__), TIMES, **CALENDARS),
    st.builds(Schedule, ZONES, st.sampled_from([7, 3600, 86400, 129600]), calendar=CALENDARS["calendar"]),
    st.builds(Schedule, ZONES, st.just(5400), window=st.tuples(TIMES, TIMES).filter(lambda pair: pair[0] != pair[1])),
    st.builds(Schedule, ZONES, cron=st.tuples(st.sampled_from(EXPRESSIONS), st.just(Dialect.CRON)), **CALENDARS),
    st.builds(Schedule, ZONES, at=TIMES, business_day=st.sampled_from([1, 3, -1]), calendar=st.just(CALENDAR)),
)


@given(SCHEDULES, INSTANTS, st.integers(0, 198), st.floats(0, 0.99))
def test_firings_increase_and_are_the_same_wherever_a_restart_falls(schedule, now, index, part):
    plan = deploy(schedule, now)
    firings = list(islice(plan.firings_after(now), 200))
    assert all(earlier < later for earlier, later in pairwise([now, *firings]))
    restart = firings[index] + int((firings[index + 1] - firings[index]) * part)
    assert plan.moved_past(restart).next_due == firings[index + 1]
    assert plan.overdue(restart, 3) == (index + 1, firings[: index + 1][-3:])
    assert Schedule.from_stored(schedule.stored()) == schedule


@given(TIMES, ZONES, INSTANTS, st.booleans())
def test_a_fixed_time_fires_once_for_each_day(wall, zone, now, as_cron):
    expression = f"0 {wall.minute} {wall.hour} * * *", Dialect.CRON
    schedule = Schedule(zone, cron=expression) if as_cron else Schedule(zone, at=wall)
    firings = [
        datetime.fromtimestamp(each, schedule.zone) for each in islice(deploy(schedule, now).firings_after(now), 366)
    ]
    first_day = (firings[0].replace(tzinfo=None) - timedelta(hours=wall.hour, minutes=wall.minute)).date()
    for number, firing in enumerate(firings):
        late = firing.replace(tzinfo=None) - datetime.combine(first_day + timedelta(number), wall)
        # Only a time that does not exist is moved, and then to the instant at which the clocks change.
        just_before = datetime.fromtimestamp(firing.timestamp() - 1, schedule.zone)
        assert late == timedelta() or (
            just_before.utcoffset() < firing.utcoffset() and timedelta() < late <= timedelta(hours=2)
        )


@given(ZONES, INSTANTS)
def test_an_hourly_cron_follows_real_time(zone, now):
    firings = list(
        islice(deploy(Schedule(zone, cron=("*/15 * * * *", Dialect.CRON)), now).firings_after(now), 4 * 24 * 200)
    )
    assert {later - earlier for earlier, later in pairwise(firings)} == {900}


@given(SCHEDULES, SCHEDULES, INSTANTS, st.integers(0, 200 * 86400))
def test_no_edit_fires_by_itself(old, new, deployed, seconds):
    now = deployed + seconds
    assert edit(deploy(old, deployed).moved_past(now), new, now).next_due > now


def test_every_row_of_the_cron_corpus(local, shared):
    rows = list(csv.DictReader((shared / "corpus" / "cron.tsv").read_text().splitlines(), delimiter="\t"))
    assert len(rows) > 500
    wrong = []
    for row in rows:
        local.write(orchestration("JOB", scheduler(cron=row["expression"], timezone=row["zone"]), rest()))
        if local.problems() or at(local.json("next", "--from", row["after"])[0]["due_at"]) != at(row["next"]):
            wrong.append((row["expression"], row["zone"], row["after"], local.problems()))
    assert wrong == []


def coming(site, settings, start, count, *before):
    site.write(
        *before,
        orchestration("JOB", f"<scheduler>{settings}</scheduler>", rest()),
        attributes='timezone="America/New_York"',
    )
    return site.json("next", "--from", start, "--count", count)


def local_times(*arguments):
    return " ".join(each["due_at"][5:16] for each in coming(*arguments))


@pytest.mark.parametrize(
    ("cron", "start", "expected"),
    [
        ("4 16 * * *", "2027-03-13", ["2027-03-13T21:04", "2027-03-14T20:04"]),
        ("0 * * * *", "2026-11-01T00:30", ["2026-11-01T05:00", "2026-11-01T06:00", "2026-11-01T07:00"]),
        ("30 2 * * *", "2027-03-13T12:00", ["2027-03-14T07:00", "2027-03-15T06:30"]),
        ("0 30 2 * * *", "2027-03-13T12:00", ["2027-03-14T07:00", "2027-03-15T06:30"]),
        ("0 30 1 * * *", "2027-11-06T12:00", ["2027-11-07T05:30", "2027-11-08T06:30"]),
        ("30 1 * * *", "2027-11-07T06:10Z", ["2027-11-08T06:30"]),
    ],
)
def test_cron_across_changes_of_the_clocks(local, cron, start, expected):
    firings = coming(local, f"<cron>{cron}</cron>", start, len(expected))
    assert [at(each["due_at"]) for each in firings] == [at(each) for each in expected]


@pytest.mark.parametrize(
    ("cron", "expected"),
    [
        ("0 15 10 ? * 6L", "01-29T10:15 02-26T10:15"),
        ("0 15 10 ? * fril", "01-29T10:15 02-26T10:15"),
        ("0 0 9 ? * 2#1", "01-04T09:00 02-01T09:00"),
        ("0 0 9 ? * 1", "01-03T09:00 01-10T09:00"),
        ("0 0 9 ? * L", "01-02T09:00 01-09T09:00"),
        ("0 0 9 ? * 7-2", "01-02T09:00 01-03T09:00 01-04T09:00 01-09T09:00"),
        ("0 0 9 ? * 2/3", "01-04T09:00 01-07T09:00 01-11T09:00"),
        ("0 0 9 1W 5,8 ?", "05-03T09:00 08-02T09:00"),
        ("0 0 9 31W * ?", "01-29T09:00 03-31T09:00"),
        ("0 0 9 LW * ?", "01-29T09:00 02-26T09:00"),
        ("0 0 9 L-2 * ?", "01-29T09:00 02-26T09:00"),
        ("0 0/30 23-0 1 * ?", "01-01T00:30 01-01T23:00 01-01T23:30 02-01T00:00"),
    ],
)
def test_quartz(local, cron, expected):
    assert local_times(local, f'<cron dialect="quartz">{cron}</cron>', "2027-01-01", len(expected.split())) == expected


def test_weekdays_macros_and_years(local):
    assert local_times(local, "<cron>0 9 * * SAT-SUN</cron>", "2027-01-01", 3) == "01-02T09:00 01-03T09:00 01-09T09:00"
    assert local_times(local, "<cron>0 9 * * 7-1</cron>", "2027-01-01", 3) == "01-03T09:00 01-04T09:00 01-10T09:00"
    assert local_times(local, "<cron>0 0 9 * * 1</cron>", "2027-01-01", 1) == "01-04T09:00"
    assert local_times(local, "<cron>@Weekly</cron>", "2027-01-01", 1) == "01-03T00:00"
    firings = coming(local, '<cron dialect="quartz">0 0 9 1 1 ? 2029,2031</cron>', "2027-01-01", 5)
    assert [each["due_at"][:4] for each in firings] == ["2029", "2031"]


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ("<cron>0 15 10 ? * 6</cron>", 'add dialect="quartz"'),
        ("<cron>0 9 15W * *</cron>", "only Quartz has"),
        ("<cron>@reboot</cron>", "not a supported macro"),
        ("<cron>H 9 * * *</cron>", 'has "H" as its minute, which is not supported'),
        ("<cron>0 9 * * sundays</cron>", 'has "sundays" as its weekday'),
        ("<cron>0 9 * * mon-Fridays</cron>", 'has "Fridays" as its weekday'),
        ("<cron>0 9 * * APRIL</cron>", 'has "APRIL" as its weekday'),
        ("<cron>0 9 * * monday#6</cron>", 'has "monday#6" as its weekday'),
        ("<cron>0 9 * monday *</cron>", 'has "monday" as its month'),
        ("<cron>0 9 june * *</cron>", 'has "june" as its day of the month'),
        ("<cron>0 9 * */march *</cron>", 'has the step "march"'),
        ("<cron>0 9 L/2 * *</cron>", "not supported"),
        ("<cron>*/90 * * * *</cron>", "for an interval use <every>"),
        ("<cron>0 24 * * *</cron>", "goes from 0 to 23"),
        ("<cron>0 9 30 2 *</cron>", "never"),
        ("<cron>0 9 * *</cron>", "has 4 fields"),
        ("<cron>0 9 * * * /bin/job</cron>", "has"),
        ("<cron>CRON_TZ=UTC 0 9 * * *</cron>", "use <timezone>"),
        ('<cron dialect="quartz">0 0 9 1 * 2</cron>', "make one ?"),
        ('<cron dialect="quartz">0 0 9 ? * 0</cron>', "goes from 1 to 7"),
        ('<cron dialect="quartz">0 0 9 5C * ?</cron>', "not supported"),
        ('<cron>@daily</cron><window from="8:00" to="9:00"/>', "<window> goes with <every>"),
        ("<every>PT1H</every><end>2030-01-01</end>", "with that day or without it"),
        ("<every>PT1H</every><calendar>bnak</calendar>", 'did you mean "bank"'),
        ('<every>PT1H</every><calendar roll="next">bank</calendar>', "can only skip"),
        ("<every>PT1H</every><start>2030-01-01</start><end>2029-01-01T00:00</end>", "would never fire"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(local, settings, said):
    [problem] = local.problems(BANK, orchestration("JOB", f"<scheduler>{settings}</scheduler>", rest()))
    assert said in problem


BANK = '<Calendar name="bank"><holidays country="us"/><closed>2027-11-26</closed><open>2027-10-11</open></Calendar>'


@pytest.mark.parametrize(
    ("settings", "start", "expected"),
    [
        ("<scheduled_time>9:00</scheduled_time><calendar>bank</calendar>", "2027-11-24", "11-24T09:00 11-29T09:00"),
        ("<scheduled_time>9:00</scheduled_time><calendar>bank</calendar>", "2027-10-09", "10-11T09:00"),
        ('<cron>0 6 25 * *</cron><calendar roll="next">bank</calendar>', "2027-11-26", "11-29T06:00 12-27T06:00"),
        ('<cron>0 6 15,L * *</cron><calendar roll="previous">bank</calendar>', "2027-05-01", "05-14T06:00 05-28T06:00"),
        (
            "<scheduled_time>20:00</scheduled_time><business_day>3</business_day><calendar>bank</calendar>",
            "2027-01-01",
            "01-06T20:00",
        ),
        (
            "<scheduled_time>20:00</scheduled_time><business_day>-1</business_day><calendar>bank</calendar>",
            "2027-12-01",
            "12-30T20:00",
        ),
        ('<every>PT4H</every><window from="22:00" to="06:00"/>', "2027-01-04T01:00", "01-04T02:00 01-04T22:00"),
        (
            "<every>PT7H</every><start>2027-01-01T01:00</start><end>2027-01-02T05:00</end>",
            "2027-01-01T09:00",
            "01-01T15:00 01-01T22:00",
        ),
        (
            "<scheduled_time>9:00</scheduled_time><duration_in_days>14</duration_in_days><start>2026-12-25</start>",
            "2027-01-01",
            "01-08T09:00",
        ),
    ],
)
def test_calendars_windows_and_bounds(local, settings, start, expected):
    count = 5 if "<end>" in settings else len(expected.split())
    assert local_times(local, settings, start, count, BANK) == expected


@pytest.mark.parametrize(
    ("cron", "expected"),
    [
        ("<cron>0 3 * * sunday</cron>", "01-03 01-10"),
        ("<cron>0 3 * * Friday-monday,WEDNESDAY</cron>", "01-02 01-03 01-04 01-06 01-08"),
        ("<cron>0 3 1 february,April-june/2,september *</cron>", "02-01 04-01 06-01 09-01"),
        ("<cron>0 3 * * tuesday#2,thursdayL</cron>", "01-12 01-28"),
        ("<cron>0 3 * * fril,1l</cron>", "01-25 01-29"),
        ("<cron>0 3 lw jan,feb *</cron>", "01-29 02-26"),
        ('<cron dialect="quartz">0 0 3 l-3w * ?</cron>', "01-28 02-25"),
        ('<cron dialect="quartz">0 0 3 ? * l</cron>', "01-02 01-09"),
        ('<cron dialect="quartz">0 0 3 ? July Saturday</cron>', "07-03 07-10"),
    ],
)
def test_cron_takes_the_whole_names_of_days_and_months(local, cron, expected):
    assert local_times(local, cron, "2027-01-02", len(expected.split())).replace("T03:00", "") == expected


def test_regions_markets_and_their_own_weekends(local):
    def first(holidays, start):
        calendar = f'<Calendar name="c"><holidays {holidays}/></Calendar>'
        return local_times(local, "<cron>@daily</cron><calendar>c</calendar>", start, 1, calendar)[:5]

    assert (first('market="NYSE"', "2027-03-25"), first('country="US"', "2027-03-25")) == ("03-29", "03-26")
    assert (first('country="GB" region="SCT"', "2027-11-29"), first('country="GB" region="ENG"', "2027-11-29")) == (
        "12-01",
        "11-30",
    )
    assert first('country="IL"', "2027-01-07") == "01-10"
    assert (
        'has no region "XX"' in local.problems('<Calendar name="c"><holidays country="US" region="XX"/></Calendar>')[0]
    )


def test_next_says_the_schedule_in_words_and_what_moved_a_firing(local):
    [rolled] = coming(local, '<cron>0 6 25 * *</cron><calendar roll="previous">bank</calendar>', "2027-11-01", 1, BANK)
    assert rolled["notes"] == ["moved from Thu 2027-11-25 (Thanksgiving Day)"]
    assert rolled["schedule"].startswith(
        "at 06:00 on the 25th day of every month, or the previous business day of bank"
    )
    coming(local, "<scheduled_time>2:30</scheduled_time>", "2027-03-14", 1)
    line = local.cli("next", "--from", "2027-03-14").stdout.splitlines()[1]
    assert "Sun 2027-03-14 03:00:00 EDT  2027-03-14 07:00:00 UTC  moved from 02:30" in line
    assert "at 02:30 every day (America/New_York)" in line


def test_the_example_of_schedules(local, shared):
    local.config = shared / "examples" / "4-schedules.xml"
    firsts = {each["identifier"]: each["due_at"] for each in local.json("next", "--from", "2027-01-01")}
    assert firsts == {
        "SYNC": "2027-01-04T08:00:00-05:00",
        "MONTH_CLOSE": "2027-01-06T20:00:00-06:00",
        "PAYROLL": "2027-01-15T06:00:00-05:00",
        "STATEMENTS": "2027-01-29T10:15:00-05:00",
    }
