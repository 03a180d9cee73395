"""The forms that pause work, change one firing, backfill, and change a schedule."""

from orchestrator.accounts.roles import AccountRole
from orchestrator.config.values import DURATION
from orchestrator.model.problems import Refusal, counted
from orchestrator.operations import pausing
from orchestrator.reloading import rescheduling
from orchestrator.schedule.local_time import instant_at, wall_time
from orchestrator.timers import backfill
from orchestrator.timers import operations as timers
from orchestrator.web.console.forms import Done, Forms, required
from orchestrator.web.console.rendering import address
from orchestrator.web.console.schedule_pages import backfill_survey, propose
from orchestrator.web.console.visits import Visit

_LAST_SECOND = 10**10

form = Forms()


@form()
def pause(v: Visit) -> Done:
    _check_pause(v)
    subject = pausing.pause(v.store, v.catalog, v.actor, v.text("name"), v.text("kind"), until := v.instant("until"))
    return Done(f"Paused the {subject}{f' until {wall_time(until, v.zone)}' if until else ''}")


@form()
def resume(v: Visit) -> Done:
    _check_pause(v)
    return Done(f"Resumed the {pausing.resume(v.store, v.catalog, v.actor, v.text('name'), v.text('kind'))}")


def _check_pause(v: Visit) -> None:
    v.check_untouched(f"{v.text('kind')} {v.text('name')}", "pause", "resume")


@form()
def change_firing(v: Visit) -> Done:
    name, due_at = v.text("identifier"), instant_at(min(v.number("due"), _LAST_SECOND))
    v.check_untouched(timers.subject_of_firing(name, due_at), "skip", "defer", "move", "undo")
    firing, about = f"the firing of {wall_time(due_at, v.zone)}", (v.store, v.catalog, v.actor, name)
    if v.text("to") and v.text("action") != "move":
        raise Refusal('a new time goes only with "Move"; press that, or leave the time out')
    match v.text("action"):
        case "skip":
            timers.skip_firing(*about, due_at)
            return Done(f"Skipped {firing}")
        case "undo":
            back = timers.undo_change(*about, due_at)
            edited = (
                "" if back.timestamp() == due_at.timestamp() else f", which now has it at {wall_time(back, v.zone)}"
            )
            return Done(f"Gave {firing} back to its schedule{edited}")
        case "move":
            _, until = timers.move_firing(*about, required(v.instant("to"), "the new time"), due_at)
            return Done(f"Moved {firing} to {wall_time(until, v.zone)}")
    _, until = timers.defer_firing(*about, required(v.read("action", DURATION.parse), "what to do"), due_at)
    return Done(f"Deferred {firing} until {wall_time(until, v.zone)}")


@form()
def fill_back(v: Visit) -> Done:
    found = backfill_survey(v)
    if len(found.instants) != v.number("count") or not found.instants:
        raise Refusal("the firings of that range have changed meanwhile; look again")
    backfill.backfill(v.store, v.catalog, v.actor, found)
    return Done(f"Started {counted(len(found.instants), 'firing')}", address("runs", identifier=found.identifier))


@form(AccountRole.ADMIN, is_long=True)
def reschedule(v: Visit) -> Done:
    required(v.text("seen"), "which file was shown")
    saved = rescheduling.save(v.store, v.catalog, v.actor, proposal := propose(v))
    said = "; ".join(filter(None, [f"Saved the schedule, as revision {saved.revision}", saved.warning]))
    return Done(said, address("orchestrations", proposal.identifier))
