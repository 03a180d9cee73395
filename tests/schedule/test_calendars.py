"""Business days in countries whose holidays are not one plain list, and in years that nobody has listed yet."""

import re

import holidays
import pytest

from orchestrator.compiler.compiler import compile_file, compile_snapshot
from orchestrator.reloading.applying import apply_revision
from orchestrator.schedule.calendars import BusinessDays, Holidays
from orchestrator.timers.tables import timers
from tests.support.clock import at
from tests.support.site import orchestration, rest, scheduler

JOB = orchestration("JOB", scheduler(scheduled_time="6:00", calendar="c"), rest())


def calendar(source, more="", attributes=""):
    return f'<Calendar name="c" {attributes}><holidays {source}/>{more}</Calendar>'


@pytest.mark.parametrize(
    ("source", "more", "start", "expected"),
    [
        ('country="GB" region="ENG"', "", "2027-03-26", "03-30"),
        ('country="GB" region="none"', "", "2027-03-26", "03-29"),
        ('country="CN"', "", "2027-01-30", "01-31"),
        ('country="CN"', "<closed>2027-01-31</closed>", "2027-01-30", "02-01"),
        ('country="CN"', "<weekend>SAT SUN</weekend>", "2027-01-30", "02-01"),
        ('country="CN"', "", "2011-12-31", "12-31"),
        ('market="XSHG"', "", "2027-01-30", "02-01"),
        ('country="MY" region="Kedah"', "", "2027-01-15", "01-17"),
        ('country="MY" region="Selangor"', "", "2027-01-16", "01-18"),
        ('country="AE"', "", "2021-06-04", "06-06"),
        ('country="AE"', "", "2027-01-16", "01-18"),
        ('country="AT" categories="bank"', "", "2027-03-26", "03-30"),
    ],
)
def test_the_next_business_day(local, source, more, start, expected):
    local.write(calendar(source, more), JOB)
    assert local.json("next", "--from", start)[0]["due_at"][5:10] == expected


@pytest.mark.parametrize("country", ["GB", "uk", "CAN", "AU", "CH"])
def test_check_asks_for_the_region_where_the_holidays_depend_on_it(local, country):
    [problem] = local.problems(calendar(f'country="{country}"'), JOB)
    assert 'depend on the region; add region="..."' in problem


def test_a_stored_revision_without_a_region_goes_on_until_a_corrected_file_replaces_it(desk):
    desk.move("2027-03-25T00:00")
    desk.write(calendar('country="GB"'), JOB)
    with desk.store.write() as tx:
        apply_revision(tx, desk.catalog, compile_snapshot(compile_file(desk.config).snapshot).require(), "node")
    assert desk.run_through("2027-03-25T06:00") == [at("2027-03-25T06:00")]
    desk.cli("start", "JOB")
    desk.deploy(calendar('country="GB" region="ENG"'), JOB)
    assert desk.next_due() == at("2027-03-30T06:00")


@pytest.mark.parametrize(
    ("source", "year"),
    [('country="LK"', 2028), ('country="IND"', 2036), ('market="NSE"', 2036), ('country="NZ"', 2053)],
)
def test_next_marks_the_firings_of_a_year_whose_holidays_are_not_known(local, source, year):
    local.write(calendar(source), JOB)
    assert local.json("next", "--from", f"{year - 1}-06-01")[0]["notes"] == []
    [note] = local.json("next", "--from", f"{year}-06-01")[0]["notes"]
    assert re.match(f'will be skipped: calendar "c" does not know the holidays of [A-Z]+ in {year};', note)


def test_check_warns_a_year_ahead_unless_the_calendar_lists_the_holidays(local):
    local.write(calendar('country="LK"'), JOB)
    assert "does not know the holidays of LK" in local.cli("check").output
    local.write(calendar('country="LK"', attributes='complete_through="2999"'), JOB)
    assert "warning" not in local.cli("check").output


def test_a_timer_that_runs_into_an_unknown_year_skips_aloud_and_goes_on_once_it_is_told(desk):
    alert = '<Alert on="skipped" starts="TELL"/>', orchestration("TELL", rest())
    desk.move("2027-12-31T00:00")
    desk.deploy(calendar('country="LK"'), JOB, *alert)
    assert desk.run_through("2027-12-31T06:00") == [at("2027-12-31T06:00")]
    assert [claim.identifier for claim in desk.tick("2028-01-03T06:00")] == ["TELL"]
    [skipped] = desk.runs("--state", "skipped")
    assert "does not know the holidays of LK in 2028" in skipped["reason"]
    desk.cli("retry", skipped["id"])
    assert desk.run_through() == [at("2028-01-03T06:00")]
    desk.deploy(calendar('country="LK"', "<closed>2028-01-04</closed>", 'complete_through="2028"'), JOB, *alert)
    assert desk.run_through("2028-01-04T06:00") + desk.run_through("2028-01-05T06:00") == [at("2028-01-05T06:00")]


def test_a_firing_that_an_earlier_release_planned_on_a_holiday_is_skipped(desk):
    desk.move("2027-03-26T00:00")
    desk.deploy(calendar('country="AT" categories="bank"'), JOB)
    easter_monday = int(at("2027-03-29T06:00").timestamp())
    with desk.store.write() as tx:
        tx.change(timers.update().values(next_due=easter_monday, wake_at=easter_monday))
    assert desk.run_through("2027-03-29T06:00") == []
    assert "has closed that day since it was planned (Easter Monday)" in desk.runs()[0]["reason"]
    assert desk.run_through("2027-03-30T06:00") == [at("2027-03-30T06:00")]


def feasts(source, years):
    found = source.load(years)
    return [
        {name.removesuffix(" (estimated)") for day in found if day.year == year for name in found.get_list(day)}
        for year in years
    ]


def test_every_country_whose_feasts_run_out_in_the_package_is_known_to_end():
    """A new version of the package may bring another. Days off by yearly decree, as in PH, are for <closed>."""
    ending, unknown = set(), set()
    for code in holidays.registry.EntityLoader.get_country_codes(include_aliases=False):
        source = Holidays(code)
        if set.intersection(*feasts(source, range(2027, 2030))) - set.union(*feasts(source, range(2094, 2098))):
            ending.add(code)
        if BusinessDays(holidays=(source,)).why_unknown(2095):
            unknown.add(code)
    assert unknown - ending == {"LK"}
    assert ending <= unknown
