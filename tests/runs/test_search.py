"""Finding runs by their values, and telling them apart in lists."""

import random
from datetime import timedelta

import pytest

from orchestrator.model.fields import to_json
from orchestrator.model.runs import State
from orchestrator.monitoring.lookup import look_up
from orchestrator.runs import filters, search_index
from orchestrator.runs.filters import RunFilter
from orchestrator.runs.history import list_runs, page_of_runs
from orchestrator.runs.retention import prune_runs, prune_the_rest
from tests.support.features import FLOW, SERVER, calling, write_files, yielded
from tests.support.site import orchestration, request


def found(desk, *options):
    return [run["id"] for run in desk.json("runs", *options)]


def send_json(desk, identifier, *documents):
    desk.send(*(to_json({"Identifier": identifier, **each}) for each in documents), content_type="application/json")


def sort_log(desk):
    while desk.do(lambda tx, _: search_index.sort_log(tx)):
        pass


@pytest.fixture
def small_segments(monkeypatch):
    monkeypatch.setattr(search_index, "_MOST_LOG_BYTES", 200)
    monkeypatch.setattr(search_index, "_FEW", 5)
    monkeypatch.setattr(filters, "_PORTION", 8)


def test_a_run_is_found_by_a_whole_value_in_a_field_or_an_output_and_by_its_ids(desk):
    desk.deploy(SERVER, calling("JOB"), calling("TAGGED", attributes='tags="pay"'))
    desk.send(request(Customer="4711"), request(Customer="47110"), request(Order="4711"), ids=["a", "b", "c"])
    first, *others = desk.tick()
    desk.finish([first], job_id="J-1", outputs={"Invoice": 88})
    desk.finish(others)
    desk.cli("start", "TAGGED", "Customer=4711", "Month=03")

    assert found(desk, "--field", "Customer=4711") == [4, 1]
    assert found(desk, "--field", "customer= 4711 ", "--field", "Month=03") == [4]
    assert found(desk, "--field", "Customer=4711", "--field", "Invoice=88") == [1]
    assert found(desk, "--field", "Customer=471") == []
    assert [found(desk, "--job-id", each) for each in ("J-1", "j-1", "4711")] == [[1], [], []]
    assert found(desk, "--message-id", "b") == [2]
    assert found(desk, "--user", desk.show(4)["user"]) == found(desk, "--tag", "pay") == [4]
    assert 'did you mean "pay"?' in desk.cli("runs", "--tag", "pai", exit_code=1).stderr
    assert "is not NAME=VALUE" in desk.cli("runs", "--field", "4711", exit_code=2).stderr


def test_values_are_found_at_any_depth_and_however_their_accents_are_encoded(desk):
    desk.deploy(SERVER, calling("JOB"))
    send_json(
        desk, "JOB", {"Order": {"Lines": [{"Item": 7}, {"Item": 8}], "Paid": True}}, {"Item": 8, "Name": "Zoe\u0308"}
    )
    desk.send(b'<Request><Identifier>JOB</Identifier><Item unit="kg">8</Item></Request>')
    desk.tick()

    assert found(desk, "--field", "Item=8") == [3, 2, 1]
    assert found(desk, "--field", "Lines/Item=8") == found(desk, "--field", "Paid=true") == [1]
    assert found(desk, "--field", "Name=Zo\u00eb") == [2]
    assert found(desk, "--field", "unit=kg") == [3]


def test_the_job_id_of_an_earlier_attempt_still_finds_its_run(desk):
    desk.deploy(SERVER, calling("JOB"))
    desk.cli("start", "JOB")
    desk.finish(desk.tick(), State.FAILED, job_id="first")
    desk.cli("retry", 1)
    desk.finish(desk.tick(), State.RUNNING, job_id="second", track_for=timedelta(hours=1))
    assert found(desk, "--job-id", "first") == found(desk, "--job-id", "second") == [1]


def test_a_match_is_followed_by_what_it_started_and_a_repair_takes_only_the_match(desk):
    write_files(desk)
    desk.deploy(SERVER, orchestration("FAN", FLOW), calling("LINE"))
    desk.send(request("FAN", Customer="1"), request("LINE", Customer="2"))
    fan, other = sorted(desk.tick(), key=lambda claim: claim.run_id)
    desk.finish([fan], requests=(yielded("LINE", Part="a"), yielded("LINE", Customer="1")))
    desk.finish([other, *desk.tick()], State.FAILED)

    listed = desk.json("runs", "--field", "Customer=1")
    assert [(run["id"], run["match_id"]) for run in listed] == [(4, None), (1, None), (3, 1)]
    assert found(desk, "--field", "Customer=1", "--limit", "1") == [4]
    assert [run["id"] for run in desk.json("retry", "--field", "Customer=1")] == [4]


def test_since_takes_a_duration_and_overdue_outlasts_a_retry(desk):
    desk.deploy(SERVER, calling("JOB", "<deadline>PT1H</deadline>"))
    desk.cli("start", "JOB")
    claims = desk.tick()
    desk.tick(hours=2)
    desk.finish(claims, State.FAILED)
    desk.cli("retry", 1)
    desk.move(days=2)
    desk.cli("start", "JOB")

    assert (found(desk, "--since", "P1D"), found(desk, "--until", "P1D")) == ([2], [1])
    assert found(desk, "--overdue") == found(desk, "--overdue", "--user", desk.show(1)["user"]) == [1]
    assert "missed its deadline  2027-01-04 11:00:00 UTC" in desk.cli("show", 1).stdout


def test_a_search_equals_a_look_at_every_run_whatever_is_sorted_or_pruned(desk, small_segments):
    desk.deploy(SERVER, calling("A"), calling("B"))
    chance, open_claims = random.Random(18), []
    for _ in range(25):
        values = [{"Plant": chance.choice("xxxy"), "Lot": chance.randrange(12)} for _ in range(chance.randrange(9))]
        if values:
            send_json(desk, chance.choice("AB"), *values)
        open_claims += desk.tick(days=1)
        chance.shuffle(open_claims)
        for _ in range(min(chance.randrange(7), len(open_claims))):
            state = chance.choice([State.SUCCEEDED] * 4 + [State.FAILED, State.UNKNOWN])
            desk.finish([open_claims.pop()], state, outputs={"Out": chance.randrange(2)})
        if chance.random() < 0.6:
            sort_log(desk)
    segments = desk.count("1 = 1", "search_segments")

    def compare():
        everything = list(list_runs(desk.store, RunFilter(), 0))
        for _ in range(40):
            fields = chance.sample(
                [("Plant", "x"), ("Lot", str(chance.randrange(12))), ("Out", "1")], chance.randint(1, 3)
            )
            since = chance.choice([None, desk.clock.now() - timedelta(days=chance.randrange(25))])
            states, name = chance.choice([(), (), [State.FAILED]]), chance.choice([None, "A"])
            expected = [
                run.id
                for run in everything
                if set(fields) <= {*run.fields.items(), *run.outputs.items()}
                and run.state in (states or State)
                and name in (None, run.identifier)
                and (not since or run.due_at >= since)
            ]
            seen, last = [], None
            while True:
                after = last and (last.due_at, last.id)
                page, last = page_of_runs(desk.store, RunFilter(name, states, since, fields=fields), 9, after)
                seen += [run.id for run in page]
                if not last:
                    break
            assert seen == expected

    compare()
    cutoff = desk.clock.now() - timedelta(days=10)
    desk.do(lambda tx, _: prune_runs(tx, cutoff, 0))
    while desk.do(lambda tx, _: prune_the_rest(tx, cutoff)):
        pass
    assert 0 < desk.count("1 = 1", "search_segments") < segments
    compare()


def test_runs_are_found_on_both_sides_of_where_an_entrys_id_wraps(desk, small_segments):
    desk.deploy(SERVER, calling("JOB"))
    with desk.store.write() as tx:
        tx.last_run_id, tx.has_changes = 2**32 - 20, True
    for _ in range(4):
        send_json(desk, "JOB", *[{"Plant": "x"}] * 10)
        desk.take_in()
        sort_log(desk)
    assert found(desk, "--field", "Plant=x") == list(range(2**32 + 20, 2**32 - 20, -1))


def test_a_list_shows_the_label_or_else_the_first_fields_and_how_long_each_run_took(desk):
    desk.deploy(SERVER, calling("SHIP", "<label>Order {Order} to {To/Town}: {Parcel}</label>"), calling("JOB"))
    desk.cli("start", "SHIP", "Order=12", "To/Town=Leeds")
    desk.cli("start", "JOB", "A=1", "B=2", "C=3", "D=4")
    assert [run["label"] for run in desk.runs()] == ["Order 12 to Leeds: ?", "A=1, B=2, C=3"]

    claims = desk.tick()
    desk.move(seconds=90)
    desk.finish(claims, outputs={"Parcel": "P9"})
    line = " ".join(desk.cli("runs", "SHIP").stdout.splitlines()[1].split())
    assert "Order 12 to Leeds: P9 succeeded 2027-01-04 10:00:00 UTC 2027-01-04 10:01:30 UTC 1 min 30 s" in line
    for text, run_id in (("order 12", 1), ("Order 12 to Leeds: P9", 1), ("A=1, B=2, C=3", 2)):
        assert [run.id for run in look_up(desk.store, desk.catalog, text).runs] == [run_id]
    assert "has a brace without its partner" in desk.problems(calling("X", "<label>{Order</label>"), SERVER)[0]


def test_a_command_at_work_is_running_to_a_person_and_sending_to_a_script(desk):
    desk.deploy(orchestration("JOB", "<command><arg>/bin/true</arg></command>"))
    desk.cli("start", "JOB")
    desk.tick()
    assert desk.states() == ["sending"]
    assert not any("sending" in desk.cli(*line).stdout for line in (["runs"], ["show", 1]))
