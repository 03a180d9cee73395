"""`next`, and the commands that act on timers: `replan`, `skip`, `defer`, `move`, `pause` and `resume`."""

from datetime import UTC, datetime, timedelta, tzinfo
from typing import TYPE_CHECKING

import click

from orchestrator.cli.options import (
    Command,
    Site,
    acting,
    actor,
    duration,
    instant,
    json_option,
    with_site,
)
from orchestrator.cli.output import in_own_zone, local, print_json, print_table, report
from orchestrator.model.problems import Refusal

if TYPE_CHECKING:
    from orchestrator.compiler.revision import Revision


@click.command("next")
@click.argument("identifiers", metavar="[ID]...", nargs=-1)
@click.option("--from", "after", metavar="INSTANT", help="Strictly after this. By default now.")
@click.option("--count", type=click.IntRange(1, 100_000), default=1, show_default=True, help="How many of each.")
@click.option("--skipped", "with_skipped", is_flag=True, help="Also list the firings that a person has skipped.")
@json_option
@with_site
def next_firings(
    site: Site, identifiers: tuple[str, ...], after: str | None, count: int, with_skipped: bool, as_json: bool
) -> None:
    """Show the coming firings as the store has planned them or, without a store, as if newly deployed."""
    from orchestrator.timers.coming import coming_firings

    revision = _file_or_live(site)
    start = instant(after, revision.zone, "--from") or site.clock.now()
    coming = coming_firings(revision, site.store_if_any, identifiers, start, count, with_skipped=with_skipped)
    if as_json:
        for firing in coming:
            print_json(firing)
        return
    rows, said = [], set()
    for each in coming:
        notes = each.notes if (each.identifier, each.schedule) in said else [*each.notes, each.schedule]
        said.add((each.identifier, each.schedule))
        at = each.expected_at
        notes = notes if at == each.due_at else [f"it was due at {in_own_zone(each.due_at)}", *notes]
        rows.append((each.identifier, f"{at:%a} {in_own_zone(at)}", local(at, UTC), "; ".join(notes)))
    print_table(("identifier", "due", "in UTC", "schedule and notes"), rows, "No timer has a firing to come.")


def _file_or_live(site: Site) -> "Revision":
    from orchestrator.store.records import live_record

    compilation = site.compile()
    if site.store_if_any:
        with site.store.read() as tx:
            record, live = live_record(tx), None if compilation.revision else site.catalog.live_if_it_compiles(tx)
        if live:
            click.echo(f"{compilation.error_text}\nwarning: this is by the live revision, not by that file", err=True)
            return live
        if record and compilation.revision and record.fingerprint != compilation.snapshot.fingerprint:
            click.echo(f"warning: this is by {site.config}, which is not the live revision", err=True)
    return compilation.require()


@click.command()
@click.argument("identifier")
@acting
def replan(site: Site, identifier: str, comment: str | None, as_json: bool) -> None:
    """Plan a timer afresh, as on deployment."""
    from orchestrator.timers import operations as timers

    was, due_at = timers.replan(site.store, site.catalog, actor(comment), identifier)
    values: dict[str, object] = {"identifier": identifier, "due_at": due_at, "was": was}
    report(as_json, values, f"The next firing of {identifier}: {in_own_zone(due_at)}. It was: {in_own_zone(was)}.")
    site.warn_if_idle("autotrigger")


def _naming_a_firing(command: Command) -> Command:
    about = "Take back the skip or the move of that firing, or of the first that has one."
    command = click.option("--undo", is_flag=True, help=about)(command)
    about = "Which firing, by the time at which its schedule has it. By default the next."
    return click.argument("identifier")(click.option("--due", metavar="INSTANT", help=about)(command))


def _undo(site: Site, identifier: str, due: str | None, is_skip: bool, comment: str | None, as_json: bool) -> None:
    from orchestrator.timers import operations as timers
    from orchestrator.timers.coming import FiringChange, changeable_firings, timer_of

    if not (due_at := instant(due, site.zone_of(identifier), "--due")):
        timer_of(live := site.live, identifier)
        coming = changeable_firings(site.store, live, live.find(identifier).identifier, site.clock.now(), 0)
        changed = [each for each in coming if each.change and (each.change is FiringChange.SKIPPED) == is_skip]
        if not changed:
            raise Refusal(f"no coming firing of {identifier} is {'skipped' if is_skip else 'moved'}")
        due_at = changed[0].due_at
    back = timers.undo_change(site.store, site.catalog, actor(comment), identifier, due_at)
    report(as_json, {"identifier": identifier, "due_at": back}, f"{identifier} fires at {in_own_zone(back)} again.")


@click.command()
@_naming_a_firing
@acting
def skip(site: Site, identifier: str, due: str | None, undo: bool, comment: str | None, as_json: bool) -> None:
    """Skip one coming firing of a timer."""
    from orchestrator.timers import operations as timers

    if undo:
        _undo(site, identifier, due, True, comment, as_json)
        return
    wanted = instant(due, site.zone_of(identifier), "--due")
    due_at, run_id = timers.skip_firing(site.store, site.catalog, actor(comment), identifier, wanted)
    values = {"identifier": identifier, "due_at": due_at, "run_id": run_id}
    report(as_json, values, f"The firing of {identifier} at {in_own_zone(due_at)} is skipped, as run {run_id}.")


def _how_long(length: str | None, until: str | None, zone: tzinfo, option: str) -> datetime | timedelta | None:
    if length is not None and until is not None:
        raise click.UsageError(f"give either {option} or --until")
    return instant(until, zone, "--until") if length is None else duration(length, option)


@click.command()
@_naming_a_firing
@click.option("--by", "length", metavar="DURATION", help="Such as PT2H.")
@click.option("--until", metavar="INSTANT")
@acting
def defer(
    site: Site,
    identifier: str,
    due: str | None,
    undo: bool,
    length: str | None,
    until: str | None,
    comment: str | None,
    as_json: bool,
) -> None:
    """Send one coming firing of a timer later. It keeps its due date, and no other firing moves."""
    from orchestrator.timers import operations as timers

    how_far = _how_long(length, until, zone := site.zone_of(identifier), "--by")
    if undo == bool(how_far):
        raise click.UsageError("say how far, with --by or --until, or else give --undo")
    if how_far:
        about = actor(comment), identifier, how_far, instant(due, zone, "--due")
        _report_move(site, identifier, *timers.defer_firing(site.store, site.catalog, *about), as_json)
    else:
        _undo(site, identifier, due, False, comment, as_json)


@click.command()
@_naming_a_firing
@click.option("--to", metavar="INSTANT", help="When to send it instead.")
@acting
def move(
    site: Site, identifier: str, due: str | None, undo: bool, to: str | None, comment: str | None, as_json: bool
) -> None:
    """Send one coming firing of a timer earlier or later. It keeps its due date, and no other firing moves."""
    from orchestrator.timers import operations as timers

    new_time = instant(to, zone := site.zone_of(identifier), "--to")
    if undo == bool(new_time):
        raise click.UsageError("give either --to or --undo")
    if new_time:
        about = actor(comment), identifier, new_time, instant(due, zone, "--due")
        _report_move(site, identifier, *timers.move_firing(site.store, site.catalog, *about), as_json)
    else:
        _undo(site, identifier, due, False, comment, as_json)


def _report_move(site: Site, identifier: str, due_at: datetime, sends_at: datetime, as_json: bool) -> None:
    values: dict[str, object] = {"identifier": identifier, "due_at": due_at, "sends_at": sends_at}
    said = f"The firing of {identifier} at {in_own_zone(due_at)} will be sent at {in_own_zone(sends_at)}."
    report(as_json, values, said)
    site.warn_if_idle("autotrigger")


def _naming_a_subject(command: Command) -> Command:
    for kind in ("endpoint", "tag", "orchestration"):
        command = click.option(
            f"--{kind}",
            "kind",
            flag_value=kind,
            default=None,
            help=f"NAME is that of {'a' if kind == 'tag' else 'an'} {kind}.",
        )(command)
    return click.argument("name")(command)


@click.command()
@_naming_a_subject
@click.option("--for", "length", metavar="DURATION", help="It resumes by itself after this, such as PT2H.")
@click.option("--until", metavar="INSTANT", help="It resumes by itself then.")
@acting
def pause(
    site: Site, name: str, kind: str | None, length: str | None, until: str | None, comment: str | None, as_json: bool
) -> None:
    """Pause an orchestration, all orchestrations with a tag, or an endpoint.

    Runs wait, and firings pile up as their `missed` says. Work that is already running goes on.
    """
    from orchestrator.operations import pausing

    how_long = _how_long(length, until, site.zone, "--for")
    ends = site.clock.now() + how_long if isinstance(how_long, timedelta) else how_long
    subject = pausing.pause(site.store, site.catalog, actor(comment), name, kind, ends)
    report(
        as_json,
        {"paused": subject, "until": ends},
        f"The {subject} is paused{f' until {local(ends, site.zone)}' if ends else ''}.",
    )


@click.command()
@_naming_a_subject
@click.option(
    "--store", "kind", flag_value="store", default=None, help="NAME is `backup`, the pause of a restored store."
)
@acting
def resume(site: Site, name: str, kind: str | None, comment: str | None, as_json: bool) -> None:
    """End a pause."""
    from orchestrator.operations import pausing

    subject = pausing.resume(site.store, site.catalog, actor(comment), name, kind)
    report(as_json, {"resumed": subject}, f"The {subject} is resumed.")
    site.warn_if_idle()


COMMANDS = (next_firings, replan, skip, defer, move, pause, resume)
