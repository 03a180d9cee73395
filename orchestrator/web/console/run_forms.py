"""The forms that start and repair runs."""

from orchestrator.actions.paths import fields_from_paths
from orchestrator.batches.configuration.plans import cycle_of
from orchestrator.batches.operations.days import check_day
from orchestrator.messaging import rejected
from orchestrator.model.message_text import with_plain_line_ends
from orchestrator.model.problems import Refusal, counted
from orchestrator.model.runs import State
from orchestrator.monitoring import attention
from orchestrator.operations import staleness, starting
from orchestrator.runs import history, repairs
from orchestrator.runs.correcting import Correction
from orchestrator.schedule.local_time import wall_time
from orchestrator.store.audit import record
from orchestrator.web.console.forms import Done, Forms, typed_fields, typed_pairs
from orchestrator.web.console.rendering import address
from orchestrator.web.console.run_pages import chosen_repair, inputs_of, mark_of_runs, run_filter
from orchestrator.web.console.visits import Visit

_FIELD = "field:"
form = Forms()


@form()
def start(v: Visit) -> Done:
    name = v.text("identifier")
    compiled = v.revision.find(name)
    if cycle := cycle_of(compiled):
        check_day(v.store, cycle.batch, v.day("date"))
    staleness.check_runs_untouched(v.store, v.number("last_entry"), compiled.identifier, "start")
    given = [(key.removeprefix(_FIELD), value) for key, value in v.values.multi_items() if key.startswith(_FIELD)]
    if given and not v.text("as_request"):
        raise Refusal('its timer gives it no values; press "Start with these values", or leave them out')
    fields, due_at = fields_from_paths(given) if v.text("as_request") else None, v.instant("due")
    started = starting.start(v.store, v.catalog, starting.Start(v.actor, name, fields, due_at))
    said = f"Started run {started.id}" if started.id else f"Sent to {started.queue}"
    said += f" now, for the due time {wall_time(due_at, v.zone)}" if due_at else ""
    said += _if_it_waits(v, started.id) if started.id else ""
    return Done("; ".join([said, *started.warnings]), address("runs", started.id) if started.id else None)


@form()
def repair(v: Visit) -> Done:
    choice, run_id = chosen_repair(v), v.number("run")
    if (outputs := typed_fields(v.text("body"))) and v.text("repair") != State.SUCCEEDED:
        raise Refusal('outputs go only with "It succeeded"; press that, or leave them out')
    _check_run(v, is_cancel=choice.repair is repairs.CANCEL)
    chosen = repairs.resolution(State.SUCCEEDED, outputs) if outputs else choice.repair
    repairs.apply_to_runs(v.store, v.catalog, v.actor, chosen, [run_id])
    [run] = history.runs_numbered(v.store, [run_id])
    said = "Cancelled {}" if chosen is repairs.CANCEL and run.state is State.CANCELLED else choice.done
    return Done(said.format(f"run {run_id}") + _if_it_waits(v, run.id))


@form()
def correct(v: Visit) -> Done:
    _check_run(v, is_cancel=False)
    run = history.story_of(v.store, v.number("run"), most_children=0).run
    typed = ((name, was, v.values.get(_FIELD + name, "")) for name, was in inputs_of(v, run).items())
    edited, others = [(name, text or None) for name, was, text in typed if text != was], v.text("body")
    patch, pairs = (typed_fields(others), []) if others.startswith("{") else ({}, typed_pairs(others))
    if not (changes := Correction(patch, [*edited, *pairs])):
        raise Refusal('no field was changed; change one, or press "Retry"')
    if both := next((name for name, _ in edited if name in patch or name in dict(pairs)), None):
        raise Refusal(f"{both} is changed both in its own line and among the other changes; keep one")
    repairs.retry_with_changes(v.store, v.catalog, v.actor, run.id, changes)
    return Done(f"Retried run {run.id} with corrected fields{_if_it_waits(v, run.id)}")


def _check_run(v: Visit, *, is_cancel: bool) -> None:
    """What a person knows of one attempt says nothing of the next."""
    if not is_cancel:
        repairs.check_state(v.store, v.number("run"), v.text("was"))
        if any(run.attempts != v.number("attempts") for run in history.runs_numbered(v.store, [v.number("run")])):
            raise Refusal(f"run {v.number('run')} has had another attempt meanwhile; look at it again")
    v.check_untouched(f"run {v.number('run')}", "retry", "dismiss", "resolve")


def _if_it_waits(v: Visit, run_id: int) -> str:
    [now] = history.runs_numbered(v.store, [run_id])
    is_held = now.state is State.QUEUED and (now.reason or "").startswith(("paused", "waiting: "))
    return f", but it could not go yet ({now.reason})" if is_held else ""


@form(is_long=True)
def repair_many(v: Visit) -> Done:
    choice = chosen_repair(v)
    seen = repairs.matching(v.store, choice.repair, run_filter(v))
    if len(seen) > v.number("count"):
        raise Refusal(f"{counted(len(seen), 'run')} match by now, which is more than you were shown; count them again")
    if v.text("seen") != mark_of_runs(choice.repair, seen):
        raise Refusal("these runs have changed since they were counted; count them again")
    done = repairs.apply_to_matching(v.store, v.catalog, v.actor, choice.repair, seen)
    said = "; ".join(filter(None, [choice.done.format(counted(len(done.run_ids), "run")), done.about_the_barred()]))
    return Done(said, address("runs", identifier=v.text("identifier")))


@form()
def replay(v: Visit) -> Done:
    text = with_plain_line_ends(v.values.get("body", ""))  # A browser sends CRLF, whatever it was given.
    correction = rejected.correction_from(v.store, v.number("rejection"), text) if text else None
    result = rejected.replay(v.store, v.catalog, v.actor, v.number("rejection"), correction)
    return (
        Done(f"Replayed it as run {result}", address("runs", result))
        if isinstance(result, int)
        else Done(f"Replayed it as {result}")
    )


@form()
def discard(v: Visit) -> Done:
    rejected.discard(v.store, v.catalog, v.actor, [v.number("rejection")])
    return Done(f"Discarded message {v.number('rejection')}")


@form(is_long=True)
def reload(v: Visit) -> Done:
    with v.store.write() as tx:
        record(tx, v.actor, "reload", "this node")
    v.services.reload()
    return Done("Asked this node to read its configuration again, and to try its endpoints at once")


@form()
def forget_node(v: Visit) -> Done:
    attention.forget_node(v.store, v.actor, v.text("node"))
    return Done(f"Dismissed the node {v.text('node')}")
