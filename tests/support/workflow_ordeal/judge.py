"""Holds the job server's log against what each order should have done. The store gives only the order of acceptance."""

from collections import defaultdict
from itertools import pairwise, product

from tests.support.workflow_ordeal.orders import (
    STAMPS,
    UNDOABLE,
    Fate,
    customer_of,
    fate_of,
    has_audit,
    is_gift,
    is_paid,
    lines_of,
)

_AFTER = {
    **dict.fromkeys(("lines", "stamps", "box", "wrap"), ("reserve",)),
    "label": ("box",),
    "join": ("lines", "stamps", "label", "wrap"),
    "audit": ("join",),
    "ship": ("join", "audit"),
}


def judge(calls, accepted):
    """`accepted` has the numbers of all messages, in the order in which they were accepted."""
    by_number, turns = defaultdict(list), defaultdict(list)
    for call in sorted(calls, key=lambda each: each.came):
        times = len(set(call.keys) if call.name.job == "TURN" else call.keys)
        assert times == 1, f"done twice: {call}"
        by_number[call.name.number].append(call)
    assert sorted(by_number) == sorted(accepted), "a message made no call"
    for number in accepted:
        turns[number % 2, customer_of(number)].append(by_number[number])
        if number % 2 == 0:
            done, undone = ([call for call in by_number[number] if call.name.job == job] for job in ("DO", "UNDO"))
            _judge_steps(number, done)
            _judge_undo(number, done, undone)
    for earlier, later in (pair for each in turns.values() for pair in pairwise(each)):
        assert max(call.ended for call in earlier) < later[0].came, f"out of turn: {later[0]}, after {earlier}"


def _of(calls, *steps):
    """In the order of the steps, and then of their items."""
    return [call for step in steps for call in sorted(calls, key=lambda each: each.name) if call.name.step == step]


def _places(calls):
    return {(call.name.step, call.name.item) for call in calls}


def _judge_steps(number, done):
    graphs, found = {call.graph for call in done}, _places(done)
    assert len(graphs) == 1, f"an edit changed a run that was under way: {done}"
    branches = {*product(["reserve", "box", "label"] + ["wrap"] * is_gift(number), [""])}
    branches |= {*product(["lines"], lines_of(number)), *product(["stamps"], STAMPS)}
    if fate_of(number) is Fate.LINE_FAILS:
        # What its siblings had begun by then is a matter of timing, but an inner workflow that has begun finishes.
        assert {("reserve", ""), ("lines", "L2")} <= found <= branches, f"a step was lost or went on: {done}"
        assert (("box", "") in found) == (("label", "") in found), f"an inner workflow was left half done: {done}"
    else:
        rest = ["join"] + ["audit"] * has_audit(int(graphs.pop()[1:])) + ["ship"] * is_paid(number)
        assert found == branches | {*product(rest, [""])}, f"a step was lost or went on: {done}"
    for call in done:
        before = _of(done, *_AFTER.get(call.name.step, ()))
        assert all(each.ended < call.came for each in before), f"too early: {call}, after {before}"
        given = [each.name.token for each in before]
        if call.name.step in ("ship", "box"):
            given = [f"answer-{number}", f"receipt-{number}"] if call.name.step == "ship" else []
        assert call.got.split() == given, f"given the wrong values: {call}"
    assert _are_one_at_a_time(_of(done, "stamps")), f"items did not keep to `parallel`: {done}"


def _judge_undo(number, done, undone):
    # The inner workflow is undone as one step, with the output of its last.
    tokens = {
        ("pack" if call.name.step == "label" else call.name.step, call.name.item): call.name.token
        for call in done
        if not call.name.fails
    }
    due = {
        place: token for place, token in tokens.items() if place[0] in UNDOABLE and fate_of(number) is not Fate.SHIPPED
    }
    assert {(call.name.step, call.name.item): call.got for call in undone} == due, f"wrong undos: {undone} of {done}"
    if not undone:
        return
    assert _are_one_at_a_time([max(done, key=lambda call: call.ended), *undone]), f"an undo overlapped: {done + undone}"
    # Of calls that ran side by side, the server cannot know which the store saw end first.
    for branch in (*([each] for each in _of(undone, "lines", "pack")), _of(undone, "stamps")[::-1]):
        newest_first = [*_of(undone, "join"), *branch, *_of(undone, "reserve")]
        assert _are_one_at_a_time(newest_first), f"not undone newest first: {undone}"


def _are_one_at_a_time(calls):
    return all(first.ended < second.came for first, second in pairwise(calls))
