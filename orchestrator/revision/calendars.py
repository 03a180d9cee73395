"""Compiles each `<Calendar>`."""

from collections.abc import Sequence

from orchestrator.config.elements import by_name
from orchestrator.model.problems import Problems, hint
from orchestrator.revision.schedule_settings import Calendar, HolidaySource
from orchestrator.schedule.calendars import BusinessDays, Holidays


def compile_calendars(declared: Sequence[Calendar], problems: Problems) -> dict[str, BusinessDays]:
    calendars: dict[str, BusinessDays] = {}
    for calendar in by_name(declared, "calendar", problems).values():
        sources = tuple(found for each in calendar.holidays if (found := _holidays(each, problems)))
        weekend = calendar.weekend
        if weekend is None:
            weekend = tuple(sorted(sources[0].load().weekend)) if sources else BusinessDays.weekend
        closed, opened = frozenset().union(*calendar.closed), frozenset().union(*calendar.open)
        if len(weekend) == 7:
            problems.error(calendar.position("weekend"), "every day is in the weekend; leave at least one out")
            weekend = ()
        calendars[calendar.name] = BusinessDays(calendar.name, weekend, sources, closed, opened)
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
    categories = tuple(sorted(source.categories.replace(",", " ").lower().split()))
    if source.region and source.region.upper() not in regions:
        problems.error(source.at, f'{code} has no region "{source.region}"{hint(source.region, regions.values())}')
    elif wrong := [each for each in categories if each not in whole.supported_categories]:
        problems.error(source.at, f'{code} has no category "{wrong[0]}"{hint(wrong[0], whole.supported_categories)}')
    else:
        return Holidays(
            code, bool(source.market), regions[source.region.upper()] if source.region else None, categories
        )
    return None
