"""The forms that start, pause and repair runs."""

from orchestrator.actions.paths import fields_from_paths
from orchestrator.config.values import DURATION
from orchestrator.model.access import AccountRole
from orchestrator.model.messages import JSON, XML, Message
from orchestrator.model.problems import Refusal, counted
from orchestrator.model.runs import State
from orchestrator.operations import attention, backfill, pausing, rejected, repairs, slices, starting, timers
from orchestrator.operations.audit import record
from orchestrator.web.console.forms import Done, Forms, required
from orchestrator.web.console.pages import BULK, backfill_survey, run_filter
from orchestrator.web.console.rendering import address
from orchestrator.web.console.visits import Visit

_FIELD = "field:"
form = Forms()
_RESOLUTIONS = (State.SUCCEEDED, State.FAILED, State.CANCELLED, State.RUNNING)


@form()
def start(v: Visit) -> Done:
    name = v.text("identifier")
    given = [(key.removeprefix(_FIELD), value) for key, value in v.values.multi_items() if key.startswith(_FIELD)]
    fields = fields_from_paths(given) if v.text("as_request") else None
    started = starting.start(v.store, v.catalog, v.actor, name, fields, v.instant("due", v.revision.find(name).zone))
    said = "; ".join([f"Started run {started.id}" if started.id else f"Sent to {started.queue}", *started.warnings])
    return Done(said, address("runs", started.id) if started.id else None)


@form()
def pause(v: Visit) -> Done:
    return Done(
        f"Paused the {pausing.pause(v.store, v.catalog, v.actor, v.text('name'), v.text('kind'), v.instant('until'))}"
    )


@form()
def resume(v: Visit) -> Done:
    return Done(f"Resumed the {pausing.resume(v.store, v.catalog, v.actor, v.text('name'), v.text('kind'))}")


@form()
def skip_firing(v: Visit) -> Done:
    return Done(
        f"Skipped the firing of "
        f"{timers.skip_next(v.store, v.catalog, v.actor, v.text('identifier'))[0]:%Y-%m-%d %H:%M:%S}"
    )


@form()
def defer_firing(v: Visit) -> Done:
    length = required(v.read("by", DURATION.parse), "by how long")
    return Done(
        f"Deferred it until "
        f"{timers.defer_next(v.store, v.catalog, v.actor, v.text('identifier'), length)[1]:%Y-%m-%d %H:%M:%S}"
    )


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
    chosen = BULK.get(how) or repairs.resolution(State(how))
    if chosen is repairs.RETRY:
        # The page may be stale: a run that was shown as failed may have become unknown since.
        repairs.check_state(v.store, v.number("run"), v.text("was"))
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
    done = repairs.apply_to_matching(v.store, v.catalog, v.actor, chosen, seen)
    return Done(f"{counted(len(done), 'run')}: {chosen.name} done", address("runs", identifier=v.text("identifier")))


@form()
def replay(v: Visit) -> Done:
    body = v.values.get("body")
    correction = Message("", body.encode(), JSON if body.lstrip().startswith("{") else XML) if body else None
    result = rejected.replay(v.store, v.catalog, v.actor, v.number("rejection"), correction)
    return (
        Done(f"It is now run {result}", address("runs", result))
        if isinstance(result, int)
        else Done(f"It is now {result}", "/")
    )


@form()
def discard(v: Visit) -> Done:
    rejected.discard(v.store, v.actor, v.number("rejection"))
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


@form()
def reload_slices(v: Visit) -> Done:
    zone = v.revision.find(name := v.text("identifier")).zone
    first = required(v.instant("start", zone), "where the range starts")
    reloaded = slices.reload_slices(v.store, v.catalog, v.actor, name, first, v.instant("end", zone))
    return Done(f"Reloading {counted(len(reloaded), 'slice')}")


@form(AccountRole.VIEWER, is_once=False)
def prove(v: Visit) -> Done:
    [proof] = slices.prove(v.store, v.catalog, [v.text("identifier")])
    return Done(proof.in_words())
