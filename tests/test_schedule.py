"""Properties of the time arithmetic, over zones with awkward clocks."""

from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise
from zoneinfo import ZoneInfo

from hypothesis import given
from hypothesis import strategies as st

from orchestrator.schedule.plans import Schedule, deploy, edit

ZONES = st.sampled_from(
    [
        "UTC",
        "America/New_York",
        "Europe/London",
        "Australia/Lord_Howe",
        "America/Nuuk",
        "America/Santiago",
        "America/Havana",
        "Africa/Cairo",
        "Africa/Casablanca",
        "Asia/Kathmandu",
        "Pacific/Chatham",
        "Antarctica/Troll",
    ]
).map(ZoneInfo)
INSTANTS = st.integers(1_767_000_000, 1_900_000_000).map(lambda seconds: datetime.fromtimestamp(seconds, UTC))
TIMES = st.builds(
    lambda hour, minute: datetime.min.time().replace(hour=hour, minute=minute),
    st.sampled_from([0, 1, 2, 3, 12, 23]),
    st.sampled_from([0, 15, 30]),
)
DAILY = st.builds(Schedule, st.sampled_from([1, 1, 2, 90]).map(lambda days: timedelta(days)), TIMES, ZONES)
INTERVALS = st.builds(
    Schedule, st.sampled_from([7, 3600, 86400, 129600]).map(lambda s: timedelta(0, s)), st.none(), ZONES
)


@given(DAILY | INTERVALS, INSTANTS, st.integers(0, 398), st.floats(0, 0.99))
def test_firings_increase_and_are_the_same_wherever_a_restart_falls(schedule, now, index, part):
    plan = deploy(schedule, now)
    firings = list(islice(plan.firings_after(now), 400))
    assert all(earlier < later for earlier, later in pairwise([now, *firings]))
    restart = firings[index] + (firings[index + 1] - firings[index]) * part
    assert plan.moved_past(restart).next_due == firings[index + 1]
    assert plan.moved_past(firings[-1]).rewound_to(restart).next_due == firings[index + 1]


@given(TIMES, ZONES, INSTANTS)
def test_a_fixed_time_fires_once_for_each_day(time, zone, now):
    firings = list(islice(deploy(Schedule(timedelta(1), time, zone), now).firings_after(now), 366))
    first = firings[0].astimezone(zone).replace(tzinfo=None)
    first_day = (first - timedelta(hours=time.hour, minutes=time.minute)).date()
    for number, firing in enumerate(firings):
        meant = datetime.combine(first_day + timedelta(number), time)
        assert timedelta() <= firing.astimezone(zone).replace(tzinfo=None) - meant <= timedelta(hours=2)


@given(DAILY | INTERVALS, DAILY | INTERVALS, INSTANTS, st.integers(0, 200 * 86400))
def test_no_edit_fires_by_itself(old, new, deployed, seconds):
    now = deployed + timedelta(0, seconds)
    assert edit(deploy(old, deployed).moved_past(now), new, now).next_due > now
