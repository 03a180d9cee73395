"""The forms that start, pause and repair runs."""

from datetime import datetime

from orchestrator.actions.paths import fields_from_paths
from orchestrator.batches.configuration.plans import cycle_of
from orchestrator.batches.operations.days import check_day
from orchestrator.config.values import DURATION
from orchestrator.messaging import rejected
from orchestrator.model.message_text import with_plain_line_ends
from orchestrator.model.problems import Refusal, counted
from orchestrator.model.runs import State
from orchestrator.monitoring import attention
from orchestrator.operations import pausing, staleness, starting
from orchestrator.runs import history, repairs
from orchestrator.schedule.local_time import wall_time
from orchestrator.store.audit import record
from orchestrator.timers import backfill
from orchestrator.timers import operations as timers
from orchestrator.web.console.forms import Done, Forms, required, typed_fields
from orchestrator.web.console.pages import BULK, backfill_survey, mark_of_runs, run_filter
from orchestrator.web.console.rendering import address
from orchestrator.web.console.visits import Visit

_FIELD = "field:"
form = Forms()
_RESOLUTIONS = (State.SUCCEEDED, State.FAILED, State.CANCELLED, State.RUNNING)


@form()
def start(v: Visit) -> Done:
    name = v.text("identifier")
    compiled = v.revision.find(name)
    if cycle := cycle_of(compiled):
        check_day(v.store, cycle.batch, v.day("date"))
    staleness.check_not_started(v.store, v.number("last_entry"), compiled.identifier)
    given = [(key.removeprefix(_FIELD), value) for key, value in v.values.multi_items() if key.startswith(_FIELD)]
    fields = fields_from_paths(given) if v.text("as_request") else None
    started = starting.start(v.store, v.catalog, starting.Start(v.actor, name, fields, v.instant("due", compiled.zone)))
    said = "; ".join([f"Started run {started.id}" if started.id else f"Sent to {started.queue}", *started.warnings])
    return Done(said, address("runs", started.id) if started.id else None)


@form()
def pause(v: Visit) -> Done:
    _check_pause(v)
    return Done(
        f"Paused the {pausing.pause(v.store, v.catalog, v.actor, v.text('name'), v.text('kind'), v.instant('until'))}"
    )


@form()
def resume(v: Visit) -> Done:
    _check_pause(v)
    return Done(f"Resumed the {pausing.resume(v.store, v.catalog, v.actor, v.text('name'), v.text('kind'))}")


def _check_pause(v: Visit) -> None:
    v.check_untouched(f"{v.text('kind')} {v.text('name')}", "pause", "resume")


@form()
def skip_firing(v: Visit) -> Done:
    due, _ = timers.skip_next(v.store, v.catalog, v.actor, v.text("identifier"))
    _check_firing(v, due)
    return Done(f"Skipped the firing of {wall_time(due, v.zone)}")


@form()
def defer_firing(v: Visit) -> Done:
    length = required(v.read("by", DURATION.parse), "by how long")
    v.check_untouched(f"timer {v.text('identifier')}", "defer")
    due, until = timers.defer_next(v.store, v.catalog, v.actor, v.text("identifier"), length)
    _check_firing(v, due)
    return Done(f"Deferred it until {wall_time(until, v.zone)}")


def _check_firing(v: Visit, taken: datetime) -> None:
    """Refuses the form, and so rolls it back, if the firing that was taken is not the one that the page showed."""
    if taken.timestamp() != v.number("due"):
        raise Refusal(f"the next firing is now that of {wall_time(taken, v.zone)}; look again")


@form()
def fill_back(v: Visit) -> Done:
    found = backfill_survey(v)
    if len(found.instants) != v.number("count") or not found.instants:
        raise Refusal("the firings of that range have changed meanwhile; look again")
    backfill.backfill(v.store, v.catalog, v.actor, found)
    return Done(f"Started {counted(len(found.instants), 'firing')}", address("runs", identifier=found.identifier))


@form()
def repair(v: Visit) -> Done:
    how = v.text("repair")
    if how not in (*BULK, *_RESOLUTIONS):
        raise Refusal("that is no repair")
    if (outputs := typed_fields(v.text("body"))) and how != State.SUCCEEDED:
        raise Refusal('outputs go only with "It succeeded"; press that, or leave them out')
    chosen = BULK.get(how) or repairs.resolution(State(how), outputs)
    if chosen is not repairs.CANCEL:
        # The page may be stale: what a person knows of one attempt says nothing of the next.
        repairs.check_state(v.store, v.number("run"), v.text("was"))
        if any(run.attempts != v.number("attempts") for run in history.runs_numbered(v.store, [v.number("run")])):
            raise Refusal(f"run {v.number('run')} has had another attempt meanwhile; look at it again")
    v.check_untouched(f"run {v.number('run')}", "retry", "dismiss", "resolve")
    repairs.apply_to_runs(v.store, v.catalog, v.actor, chosen, [v.number("run")])
    return Done(f"Run {v.number('run')}: {chosen.name} done")


@form(is_once=False)
def repair_many(v: Visit) -> Done:
    if v.text("repair") not in BULK:
        raise Refusal("that is no repair")
    seen = repairs.matching(v.store, chosen := BULK[v.text("repair")], run_filter(v))
    if len(seen) > v.number("count"):
        raise Refusal(
            f"{counted(len(seen), 'run')} match by now, which is more than you were shown; nothing was changed"
        )
    if v.text("seen") != mark_of_runs(chosen, seen):
        raise Refusal("these runs have changed since they were counted, perhaps by an earlier press; count them again")
    done = repairs.apply_to_matching(v.store, v.catalog, v.actor, chosen, seen)
    return Done(f"{counted(len(done), 'run')}: {chosen.name} done", address("runs", identifier=v.text("identifier")))


@form()
def replay(v: Visit) -> Done:
    text = with_plain_line_ends(v.values.get("body", ""))  # A browser sends CRLF, whatever it was given.
    correction = rejected.correction_from(v.store, v.number("rejection"), text) if text else None
    result = rejected.replay(v.store, v.catalog, v.actor, v.number("rejection"), correction)
    return (
        Done(f"It is now run {result}", address("runs", result))
        if isinstance(result, int)
        else Done(f"It is now {result}", "/")
    )


@form()
def discard(v: Visit) -> Done:
    rejected.discard(v.store, v.catalog, v.actor, v.number("rejection"))
    return Done(f"Discarded message {v.number('rejection')}", "/")


@form(is_once=False)
def reload(v: Visit) -> Done:
    with v.store.write() as tx:
        record(tx, v.actor, "reload", "this node")
    v.services.reload()
    return Done("This node reads its configuration again, and tries its endpoints at once")


@form()
def forget_node(v: Visit) -> Done:
    attention.forget_node(v.store, v.actor, v.text("node"))
    return Done("Dismissed")
