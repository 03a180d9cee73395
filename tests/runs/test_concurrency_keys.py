"""`<concurrency per>`: one key's runs go one at a time and in order, and delay no other key's."""

import json
import random
from collections import Counter

import pytest

from orchestrator.model.runs import State
from orchestrator.operations.holding import put_on_hold
from tests.support.features import AFTER, BEFORE, FLOW, SERVER, calling, write_files, yielded
from tests.support.site import endpoint, orchestration, request, scheduler

ONE_EACH = '<concurrency per="Customer">1</concurrency>'


def send(desk, *customers):
    desk.send(*(request(Customer=each) for each in customers))


def ids(claims):
    return [claim.run_id for claim in claims]


def test_customers_run_side_by_side_and_each_in_order_on_whichever_node(desk):
    desk.deploy(SERVER, calling("JOB", ONE_EACH))
    desk.join("other")
    send(desk, "a", "a", "b", "a", "b")
    first = desk.tick()
    assert (ids(first), desk.claim("other")) == ([1, 3], [])
    assert desk.show(4)["reason"] == "waiting for run 1, which has the same Customer"
    desk.finish(first[:1], State.FAILED)
    second = desk.claim("other")
    assert ids(second) == [2]
    desk.finish([*first[1:], *second])
    assert ids(desk.claim()) == [4, 5]


def test_a_long_backlog_of_one_customer_delays_no_other(desk):
    desk.deploy(endpoint("<concurrency>2</concurrency>"), calling("JOB", ONE_EACH))
    send(desk, *["busy"] * 2500, "quiet")
    assert ids(desk.tick()) == [1, 2501]


def test_a_run_that_a_person_starts_does_not_overtake_its_customers_earlier_ones(desk):
    desk.deploy(SERVER, calling("JOB", ONE_EACH))
    send(desk, "a")
    desk.take_in()
    desk.cli("start", "JOB", "Customer=a")
    assert ids(desk.claim()) == [1]


def test_a_run_that_waits_for_its_next_attempt_keeps_its_place(desk):
    desk.deploy(SERVER, calling("JOB", ONE_EACH, '<retry backoff="PT10S"/>'))
    send(desk, "a", "a")
    desk.finish(desk.tick(), State.FAILED)
    assert desk.claim() == []
    assert ids(desk.tick(seconds=11)) == [1]


def test_a_run_in_doubt_holds_its_key_until_its_timeout(desk):
    desk.deploy(endpoint("<timeout>PT10S</timeout>"), calling("JOB", ONE_EACH))
    send(desk, "a", "a")
    desk.finish(desk.tick(), State.UNKNOWN)
    assert desk.tick(seconds=9) == []
    assert ids(desk.tick(seconds=2)) == [2]


def test_cancelling_the_next_in_line_lets_the_one_after_it_go(desk):
    desk.deploy(SERVER, calling("JOB", ONE_EACH))
    send(desk, "a", "a", "a")
    desk.finish(desk.tick())
    desk.cli("cancel", 2)
    assert ids(desk.claim()) == [3]


def test_a_run_keeps_its_key_from_its_before_to_its_after(desk):
    write_files(desk)
    desk.deploy(SERVER, calling("JOB", ONE_EACH, BEFORE, AFTER))
    send(desk, "a", "a")
    rounds = []
    while claims := desk.tick():
        rounds.append([str(claim.step) for claim in claims])
        desk.finish(claims, outputs={"Customer": "changed"})
    assert rounds == [["before"], ["action"], ["after"]] * 2


def test_a_number_in_json_is_the_same_key_as_its_text_in_xml(desk):
    desk.deploy(SERVER, calling("JOB", '<concurrency per="Order/Customer">1</concurrency>'))
    desk.send(request(Order="<Customer> 4711 </Customer>"))
    desk.send(b'{"Identifier": "JOB", "Order": {"Customer": 4711}}', content_type="application/json")
    assert (ids(desk.tick()), desk.states()) == ([1], ["sending", "queued"])


@pytest.mark.parametrize(
    ("fields", "lack"),
    [
        ({"Custmer": "a"}, 'is missing; there is "Custmer"'),
        ({"Customer": ""}, "is empty"),
        ({"Customer": "<A/>"}, "is not"),
    ],
)
def test_a_request_without_one_value_in_the_field_is_rejected(desk, fields, lack):
    desk.deploy(SERVER, calling("JOB", ONE_EACH))
    desk.send(request(**fields))
    assert desk.tick() == []
    assert f'take turns by the field "Customer", which {lack}' in desk.json("rejected", "list")[0]["reason"]


def test_a_timer_cannot_give_the_field_but_its_flow_can(desk):
    write_files(desk)
    hourly = scheduler(every="PT1H")
    assert 'needs the field "Customer", which the timer lacks' in str(
        desk.problems(SERVER, calling("JOB", ONE_EACH, hourly))
    )
    desk.deploy(SERVER, calling("JOB", ONE_EACH, hourly, FLOW))
    desk.finish(desk.tick(hours=1), requests=tuple(yielded("JOB", Customer=each) for each in "aab"))
    assert ids(desk.claim()) == [2, 4]


def test_an_edit_that_adds_changes_or_removes_the_limit_applies_to_the_runs_that_wait(desk):
    desk.deploy(endpoint("<concurrency>1</concurrency>"), calling("JOB"))
    send(desk, "a", "a", "a", "a", "b")
    assert ids(desk.tick()) == [1]
    for limit, expected in ((ONE_EACH, [5]), (ONE_EACH.replace("1", "2"), [2]), ("", [3, 4])):
        desk.deploy(SERVER, calling("JOB", limit))
        assert ids(desk.claim()) == expected


def test_a_rename_keeps_the_order(desk):
    desk.deploy(SERVER, calling("JOB", ONE_EACH))
    send(desk, "a", "a")
    first = desk.tick()
    desk.deploy(SERVER, calling("JOB", ONE_EACH).replace("<Identifier>JOB", '<Identifier was="JOB">NEW'))
    assert desk.claim() == []
    desk.finish(first)
    assert ids(desk.claim()) == [2]


def test_a_workflow_holds_its_key_while_it_waits(desk):
    desk.deploy(orchestration("JOB", ONE_EACH, '<workflow><approval name="ok"/></workflow>'))
    send(desk, "a", "a", "b")
    desk.tick()
    assert [each["run_id"] for each in desk.json("approvals")] == [1, 3]
    desk.cli("approve", 1, "ok")
    desk.claim()
    assert sorted(each["run_id"] for each in desk.json("approvals")) == [2, 3]


@pytest.mark.parametrize("seed", range(3))
def test_whatever_ends_when_each_key_begins_in_order_and_no_place_stays_free(desk, seed):
    pick, most = random.Random(seed), seed + 1
    desk.deploy(SERVER, calling("JOB", ONE_EACH.replace("1", str(most))))
    waiting, running, count = {}, [], 0
    for _ in range(40):
        send(desk, *(customers := pick.choices("abc", k=pick.randint(1, 4))))
        waiting |= dict(enumerate(customers, count + 1))
        count += len(customers)
        pick.shuffle(running)
        ending, running = running[: (cut := pick.randint(0, len(running)))], running[cut:]
        desk.finish(ending, pick.choice([State.SUCCEEDED, State.FAILED]))
        busy, expected = Counter(json.loads(claim.fields_json)["Customer"] for claim in running), []
        for run_id, customer in waiting.items():
            if busy[customer] < most:
                busy[customer] += 1
                expected.append(run_id)
        claims = desk.tick()
        assert ids(claims) == expected
        running += claims
        waiting = {run_id: customer for run_id, customer in waiting.items() if run_id not in expected}


def test_an_action_after_its_before_keeps_the_place_of_its_request(desk):
    write_files(desk)
    desk.deploy(SERVER, calling("JOB", ONE_EACH, BEFORE))
    send(desk, "a", "a")
    desk.finish(desk.tick())
    desk.deploy(SERVER, calling("JOB", ONE_EACH, BEFORE, attributes='enabled="false"'))
    desk.deploy(SERVER, calling("JOB", ONE_EACH, BEFORE))
    action = desk.claim()
    assert ids(action) == [3]
    desk.finish(action, State.FAILED)
    desk.cli("retry", 3)
    assert ids(desk.claim()) == [3]


def test_a_store_that_is_put_on_hold_frees_a_key_when_the_doubt_has_timed_out(desk):
    desk.deploy(SERVER, calling("JOB", ONE_EACH))
    send(desk, "a", "a")
    desk.tick()
    desk.do(put_on_hold, "restored")
    desk.cli("resume", "backup")
    assert desk.claim() == []
    assert ids(desk.tick(days=1)) == [2]
