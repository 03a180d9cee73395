"""A time that is copied from a table is read as the instant that it showed."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from orchestrator.schedule.local_time import UnclearTime, read_instant, wall_time

NEW_YORK = ZoneInfo("America/New_York")


@pytest.mark.parametrize(
    "name", ["America/New_York", "Europe/Dublin", "America/Santiago", "Asia/Kathmandu", "Pacific/Guam", "UTC"]
)
def test_every_hour_of_a_year_comes_back(name):
    zone = ZoneInfo(name)
    instants = [datetime(2027, 1, 1, tzinfo=UTC) + timedelta(hours=hours) for hours in range(365 * 24)]
    assert [read_instant(wall_time(each, zone), zone, is_strict=True).astimezone(UTC) for each in instants] == instants


def test_a_time_that_could_mean_two_instants_or_is_of_another_zone_is_refused():
    with pytest.raises(UnclearTime, match="add EDT or EST"):
        read_instant("2027-11-07 01:30", NEW_YORK, is_strict=True)
    with pytest.raises(UnclearTime, match="which has EST then"):
        read_instant("2027-01-07 01:30:00 CET", NEW_YORK)
