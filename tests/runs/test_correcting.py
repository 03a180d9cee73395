"""Retrying a run with corrected fields, and retries that could not go."""

from orchestrator.model.fields import from_json
from orchestrator.model.runs import State
from tests.support.batches import WORK, batch, cycle, job
from tests.support.features import BEFORE, SCHEMA, SERVER, calling, write_files


def failed(desk, fields, *parts, state=State.FAILED):
    desk.deploy(SERVER, calling("JOB", *parts), calling("OTHER"))
    desk.send(b'{"Identifier": "JOB", %s}' % fields, content_type="application/json")
    desk.finish(desk.tick(), state)


def test_the_next_attempt_has_the_corrections_and_keeps_the_rest(desk):
    failed(desk, b'"Customer": "4117", "Amount": 8, "To": {"Town": "Leeds", "Code": "LS1"}, "Note": "x"')
    desk.cli(
        "retry",
        1,
        "--set",
        "Customer=4711",
        "--set",
        "Amount=80",
        "--set",
        "To/Town=York",
        "--set-json",
        '{"Note": null}',
    )

    [claim] = desk.tick()
    assert from_json(claim.fields_json) == {"Customer": "4711", "Amount": 80, "To": {"Town": "York", "Code": "LS1"}}
    assert [len(desk.runs("--field", f"Customer={each}")) for each in (4117, 4711)] == [0, 1]
    assert 'Customer = "4711" (was "4117")' in desk.json("audit", "--run", 1)[0]["detail"]


def test_corrections_that_are_refused_change_nothing(desk):
    write_files(desk)
    failed(desk, b'"N": 1', SCHEMA)
    assert "does not fit" in desk.cli("retry", 1, "--set", "N=one", exit_code=1).stderr
    assert (desk.states(), desk.show(1)["fields"]) == (["failed"], {"N": "1"})


def test_a_job_that_may_have_run_gets_no_other_fields(desk):
    failed(desk, b'"N": 1', state=State.UNKNOWN)
    assert "it is unknown" in desk.cli("retry", 1, "--set", "N=2", exit_code=1).stderr


def test_a_corrected_key_waits_for_the_runs_that_have_it(desk):
    failed(desk, b'"Customer": "1"', '<concurrency per="Customer">1</concurrency>')
    desk.cli("start", "JOB", "Customer=2")
    running = desk.tick()
    desk.cli("retry", 1, "--set", "Customer=2")
    assert desk.tick() == []
    desk.finish(running)
    assert [claim.run_id for claim in desk.tick()] == [1]


def test_the_runs_of_a_removed_orchestration_are_not_retried_and_that_is_said(desk):
    failed(desk, b'"N": 1')
    desk.cli("start", "OTHER")
    desk.finish(desk.tick(), State.FAILED)
    desk.deploy(SERVER, calling("OTHER"))

    assert '"JOB" is removed, so it cannot go' in desk.cli("retry", 1, exit_code=1).stderr
    assert "left out 1 run, such as run 1" in desk.cli("retry", "--state", "failed").stderr
    assert desk.states() == ["failed", "queued"]


def test_one_item_of_a_list_is_corrected_and_no_typed_value_replaces_several(desk):
    failed(desk, b'"Lines": [{"N": 1}, {"N": 2}]')
    for assignment in ("Lines/N=7", "Lines=7", "Lines[3]/N=7", "Lines[1]/N/Deep=7", "Identifier=OTHER"):
        desk.cli("retry", 1, "--set", assignment, exit_code=1)
    desk.cli("retry", 1, "--set", "Lines[1]/N=5", "--set-json", '{"O": {"B": 2}}', "--set", "O/A=3")
    assert from_json(desk.tick()[0].fields_json) == {"Lines": [{"N": 5}, {"N": 2}], "O": {"B": 2, "A": "3"}}


def test_a_late_success_keeps_the_fields_that_were_really_sent(desk):
    desk.deploy(SERVER, calling("JOB"))
    desk.cli("start", "JOB", "Amount=100")
    desk.finish(claims := desk.tick(), State.UNKNOWN)
    desk.cli("resolve", 1, "--as", "failed")
    desk.cli("retry", 1, "--set", "Amount=200")
    desk.finish(claims)

    [run] = desk.runs()
    assert (run["state"], run["fields"], desk.tick()) == ("succeeded", {"Amount": "100"}, [])
    assert "kept the corrected fields unsent" in run["reason"]


def test_a_correction_neither_makes_a_batch_job_another_nor_goes_round_an_exit(desk):
    write_files(desk)
    desk.deploy(WORK, calling("CHECKED", BEFORE), batch(cycle(job("A"))))
    desk.cli("start", "CHECKED", "Amount=1")
    desk.finish(desk.tick())
    desk.cli("batch", "start", "RSP")
    desk.finish(claims := desk.tick(), State.FAILED)
    refusals = {
        each.identifier: desk.cli("retry", each.run_id, "--set", "JobName=B", exit_code=1).stderr for each in claims
    }
    assert "<before> would not see them" in refusals["CHECKED"]
    assert "another job's" in refusals["WORK"]


def test_a_misspelt_name_within_a_field_is_refused(desk):
    failed(desk, b'"Pay": {"Net": 5, "Bank": {"Iban": 1}}, "Lines": [{"Amount": 1}]')
    assert 'did you mean "Net"' in desk.cli("retry", 1, "--set", "Pay/net=7", exit_code=1).stderr
    assert 'did you mean "Amount"' in desk.cli("retry", 1, "--set", "Lines[1]/Amuont=7", exit_code=1).stderr
    assert 'did you mean "Bank"' in desk.cli("retry", 1, "--set", "Pay/Bnak/Iban=7", exit_code=1).stderr
    desk.cli("retry", 1, "--set", "Pay/Bonus=7")
