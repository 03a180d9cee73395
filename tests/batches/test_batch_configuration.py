import pytest

from tests.support.batches import WORK, adhoc, batch, cycle, hourly, job
from tests.support.site import orchestration, parameter, rest, scheduler


def test_the_public_example_loads_without_a_warning(local, shared):
    local.put("orchestration.xml", (shared / "examples" / "6-batch.xml").read_bytes())
    assert local.cli("check").stderr == ""
    assert local.json("next", "--from", "2027-01-04T10:00")[0]["due_at"] == "2027-01-04T22:00:00+00:00"


@pytest.mark.parametrize(
    ("parts", "said"),
    [
        (batch(cycle(job("A", "C"), job("B", "A"), job("C", "B"))), "none could start: A after C after B after A"),
        (batch(cycle(job("A", "A"))), "A after A"),
        (
            batch(cycle(job("A", "RMS/B"))) + batch(cycle(job("B", "RSP/A")), name="RMS"),
            "A after RMS/Nightly/Nightly/B",
        ),
        (batch(cycle(job("A")), hourly(job("H", "A"))), "the nightly cycle of RSP, which starts only after"),
        (batch(cycle(job("A", then="RMS"))) + batch(cycle(job("B", then="RSP")), name="RMS"), "without end"),
        (
            batch(cycle(job("LOAD"), job("B", "LAOD"))),
            'after names "LAOD", which is no job of RSP; did you mean "LOAD"?',
        ),
        (batch(cycle(job("A", "B"))) + batch(cycle(job("B")), name="RMS"), 'did you mean "RMS/Nightly/Nightly/B"?'),
        (batch(cycle(job("A", "X")), hourly(job("X")), adhoc(job("X"))), "in several flows; write as in RSP/Hourly"),
        (batch(cycle(job("A", starts="WORKS"))), 'which is no orchestration; did you mean "WORK"?'),
        (batch(cycle(job("A", application="RI"))), 'application "RI" is not declared'),
        (batch(cycle(job("A", then="RMS"))), 'then names "RMS"'),
        (batch(cycle(job("A"), job("A"))), 'job "A" is already declared'),
        (batch(cycle(job("A", days="MO"))), "is not a list of days"),
        (batch(cycle(job("A")), cycle(job("B"), name="Second")), "a batch has one nightly cycle"),
        (batch(cycle(job("A"), exclusive="false")), "exclusive is for ad hoc cycles"),
        (batch(cycle()), "has no <job>"),
        (batch(cycle(job("A"))) + orchestration("RSP.Nightly", rest()), '"RSP.Nightly" is already used'),
        (batch("<callback/>", cycle(job("A"))), "url"),
        (
            orchestration("NEEDY", rest(parameter("n", "Rows", "dynamic")))
            + batch(cycle(job("A", starts="NEEDY"), more=scheduler(scheduled_time="22:00"))),
            'needs the field "Rows", which no job that this one follows gives',
        ),
    ],
)
def test_check_names_what_is_wrong_with_a_batch(local, parts, said):
    [problem] = local.problems(WORK, parts)
    assert said in problem


def test_every_cycle_and_unknown_name_is_reported_at_its_own_line(local):
    jobs = job("A", "B"), job("B", "A"), job("C", "NONE"), job("D", "E"), job("E", "D")
    lines = [problem.partition(":")[0] for problem in local.problems(WORK, batch(cycle(*jobs)))]
    assert lines == ["5", "7", "8"]


def test_check_warns_that_an_untracked_job_would_free_its_dependants_early(local):
    local.write(orchestration("WORK", rest()), batch(cycle(job("A"), job("B", "A"))))
    assert "succeeds as soon as the server accepts it" in local.cli("check").stderr


def test_plan_shows_an_edit_of_the_graph(desk):
    nightly = {"more": scheduler(scheduled_time="22:00")}
    desk.deploy(WORK, batch(cycle(job("A"), job("B"), **nightly)))
    edited = desk.put("edited.xml", desk.text_of(WORK, batch(cycle(job("A"), job("B", "A"), **nightly))))
    [change] = desk.json("plan", edited)
    assert change["identifier"] == "RSP.Nightly"
    assert change["detail"] == "job Nightly/B: starts WORK -> starts WORK, after A"
