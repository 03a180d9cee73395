"""Compiles each `<Calendar>`."""

from collections.abc import Sequence

from orchestrator.compiler.schedule_settings import Calendar, HolidaySource
from orchestrator.config.elements import by_name
from orchestrator.model.clock import Clock
from orchestrator.model.problems import Problems, hint
from orchestrator.schedule.calendars import BusinessDays, Holidays

_NO_REGION = "NONE"
# The package has only what all their regions share, which leaves out days that most of the country keeps.
_REGIONAL = ("AU", "BA", "BQ", "CA", "CH", "ES", "FM", "GB", "MY", "SH")


def compile_calendars(declared: Sequence[Calendar], problems: Problems) -> dict[str, BusinessDays]:
    calendars: dict[str, BusinessDays] = {}
    for calendar in by_name(declared, "calendar", problems).values():
        sources = tuple(found for each in calendar.holidays if (found := _holidays(each, problems)))
        weekend = BusinessDays.weekend if calendar.weekend is None and not sources else calendar.weekend
        closed, opened = frozenset().union(*calendar.closed), frozenset().union(*calendar.open)
        if weekend and len(weekend) == 7:
            problems.error(calendar.position("weekend"), "every day is in the weekend; leave at least one out")
            weekend = ()
        days = BusinessDays(calendar.name, weekend, sources, closed, opened, calendar.complete_through or 0)
        calendars[calendar.name] = days
        # Only a warning may depend on the date, since a revision has to compile on any day.
        year = Clock().now().year
        if lack := days.why_unknown(year) or days.why_unknown(year + 1):
            problems.warn(calendar.at, f"firings will be skipped, because {lack}")
    return calendars


def _holidays(source: HolidaySource, problems: Problems) -> Holidays | None:
    import holidays

    if bool(source.country) == bool(source.market):
        problems.error(source.at, '<holidays> needs either country="..." or market="..."')
        return None
    known = holidays.registry.EntityLoader
    kind, codes = ("country", known.get_country_codes()) if source.country else ("market", known.get_financial_codes())
    code, names = (source.country or source.market or "").upper(), sorted(codes)
    if code not in names:
        fix = hint(code, names) if source.market else "; write its ISO 3166 code, such as US, GB or DE"
        problems.error(source.at, f'there are no holidays for the {kind} "{code}"{fix}')
        return None
    whole = Holidays(code, bool(source.market)).load()
    regions = {name.upper(): name for name in (*whole.subdivisions, *whole.subdivisions_aliases)}
    region = (source.region or _NO_REGION).upper()
    categories = source.categories.replace(",", " ").lower().split()
    if source.country and not source.region and whole.country in _REGIONAL:
        choices = f'add region="..." with one of {", ".join(whole.subdivisions)}, or "none" for only the shared days'
        problems.error_unless_stored(source.at, f"the holidays of {code} depend on the region; {choices}")
    if region not in (*regions, _NO_REGION):
        problems.error(source.at, f'{code} has no region "{source.region}"{hint(region, regions.values())}')
    elif wrong := [each for each in categories if each not in whole.supported_categories]:
        problems.error(source.at, f'{code} has no category "{wrong[0]}"{hint(wrong[0], whole.supported_categories)}')
    else:
        with_public = tuple(sorted({*categories, whole.default_category})) if categories else ()
        return Holidays(code, bool(source.market), regions.get(region), with_public)
    return None
