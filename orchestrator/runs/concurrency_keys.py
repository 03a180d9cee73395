"""`<concurrency per>`: the key that a run has, and the release of the runs that were held for it."""

from collections import Counter
from collections.abc import Sequence

from sqlalchemy import bindparam, select, update

from orchestrator.actions.paths import Absent, find, show_path
from orchestrator.compiler.revision import Compiled, Revision
from orchestrator.model.fields import from_json, single_text, to_json
from orchestrator.model.portions import in_portions
from orchestrator.model.problems import Refusal, nearest, quoted
from orchestrator.model.runs import ACTIVE_STATES, Hold, State, Step
from orchestrator.runs.conditions import HELD_FOR_KEY
from orchestrator.runs.idempotency import digest_of
from orchestrator.runs.key_turns import first_with_key
from orchestrator.runs.records import RUNS, as_runs, fields_of
from orchestrator.runs.run import Run
from orchestrator.runs.tables import runs
from orchestrator.store.queries import among, fixed
from orchestrator.store.transaction import Transaction

_PORTION = 2000
_ended = runs.alias("ended")
_OLDEST_HELD = first_with_key(_ended, HELD_FOR_KEY).limit(1)
_RELEASE = update(runs).values(hold=None, wake_at=None)
_RELEASE_NEXT = _RELEASE.where(runs.c.id.in_(select(_OLDEST_HELD.scalar_subquery()).where(among(_ended.c.id))))
_RELEASE_ALL = _RELEASE.where(runs.c.hold == fixed(Hold.KEY), among(runs.c.identifier + ""))
_UNENDED = RUNS.where(runs.c.state.in_([*ACTIVE_STATES, State.UNKNOWN]), among(runs.c.identifier + ""))
_SET_KEY = update(runs).where(runs.c.id == bindparam("run"))


def key_of(revision: Revision, identifier: str, step: Step, fields_json: str) -> str | None:
    """Raises a Refusal if the run needs a key and lacks it. A firing's flow, which leads up to the action, has none."""
    if not (limit := revision.keyed.get(identifier)) or step not in revision.orchestrations[identifier].keyed_steps:
        return None
    assert limit.per
    fields, name = from_json(fields_json), show_path(limit.per)
    if (value := find(fields, limit.per)) is Absent:
        close = nearest(name, fields)
        lack = f"is missing{f'; there is {quoted(close)}' if close else ''}"
    elif not (text := single_text(value)):
        lack = "is not a single value" if value and not isinstance(value, str) else "is empty"
    else:
        return _key(identifier, name, text)
    raise Refusal(f'the runs of "{identifier}" take turns by the field "{name}", which {lack}')


def _key(identifier: str, field: str, value: str) -> str:
    return f"{field} {digest_of(to_json([identifier, value])).hex()}"


def release_keys(tx: Transaction, revision: Revision, ended: Sequence[Run]) -> None:
    """Lets the oldest held run go for each that has ended. The claim holds it again if it is not yet its turn."""
    counts: Counter[int] = Counter()
    firsts: dict[str | None, int] = {}
    for run in ended:
        first = firsts.setdefault(run.concurrency_key, run.id)
        # A place that a run in doubt has given up by its timeout was freed by no ending, so one more is tried.
        limit = revision.keyed.get(run.identifier)
        counts[first] = min(counts[first] + 2, limit.most if limit else 1)
    while further := Counter({run_id: count - 1 for run_id, count in counts.items() if count > 1}):
        if not tx.count_changed_among(_RELEASE_NEXT, counts):
            return
        counts = further
    tx.change_among(_RELEASE_NEXT, counts)


def release_all_keys(tx: Transaction) -> None:
    """Is for when runs have stopped holding their keys without ending."""
    tx.change(_RELEASE.where(runs.c.hold == fixed(Hold.KEY)))


def renew_keys(tx: Transaction, revision: Revision, chosen: Sequence[Run]) -> None:
    """Gives runs the keys of the live revision. Those that were accepted without the field share one key."""
    concerned = [run for run in chosen if run.concurrency_key or run.identifier in revision.keyed]
    for some in in_portions(concerned, _PORTION):
        fields, changes = fields_of(tx, [run.id for run in some]), []
        for run in some:
            try:
                key = key_of(revision, run.identifier, run.step, fields[run.id])
            except Refusal:
                key = _key(run.identifier, "key", "")
            if key != run.concurrency_key:
                changes.append({"run": run.id, "concurrency_key": key, "turn": run.turn or run.id})
        tx.change_each(_SET_KEY, changes)


def follow_edited_keys(tx: Transaction, previous: Revision | None, revision: Revision) -> None:
    """Has the claim look again at the runs of each orchestration that is renamed, disabled or limited anew."""
    before = previous.orchestrations if previous else {}

    def limit_in(compiled: Compiled | None) -> object:
        return compiled and (compiled.settings.concurrency, compiled.settings.enabled, compiled.keyed_steps)

    edited = [
        name
        for name, compiled in revision.orchestrations.items()
        if (name in revision.keyed or not previous or name not in before or name in previous.keyed)
        and limit_in(before.get(name)) != limit_in(compiled)
    ]
    renew_keys(tx, revision, as_runs(tx.rows_among(_UNENDED, edited)))
    tx.change_among(_RELEASE_ALL, edited)
