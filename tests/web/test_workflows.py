"""Workflows in the API and in the console."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator.web.console import rendering
from orchestrator.workflows.configuration.definitions import StepState
from tests.support.api import Api
from tests.support.console import MARKUP, Console, words
from tests.support.job_server import DROP
from tests.support.site import orchestration, parameter, rest
from tests.support.waiting import until


def call(identifier, *fields, more=""):
    given = (parameter(name, name, "dynamic") for name in fields)
    return orchestration(
        identifier, rest(*given, url=f"${{SERVER}}/{identifier}", more=f'<track enabled="false"/>{more}')
    )


def workflow(identifier, *steps):
    return orchestration(identifier, f"<workflow>{''.join(steps)}</workflow>")


PARTS = (
    call("FIND", more='<output name="Number">number</output>'),
    call("USE", "Number"),
    call("LINE", "Item"),
    call("UNDO"),
    workflow("ASK", '<approval name="review" timeout="P2D">Bill {Customer}?</approval>'),
    workflow("PAY", '<wait name="paid" match="Customer"/>', '<output name="Amount">paid.Amount</output>'),
    workflow("CHAIN", '<step name="find" starts="FIND"/>', '<step name="use" starts="USE" after="find"/>'),
    workflow("EACH", '<step name="lines" starts="LINE" for_each="fields.Lines" parallel="1"/>'),
    workflow("OUTER", '<step name="inner" starts="CHAIN"/>'),
    workflow("UNDONE", '<step name="find" starts="FIND" undo="UNDO"/>', '<approval name="review" after="find"/>'),
    workflow("EARLY", '<approval name="review"/>', '<wait name="paid" after="review" match="Customer"/>'),
)


@pytest.fixture
def api(local, server):
    server.answer = lambda received: {"number": 1}
    return Api(local, *PARTS)


@pytest.fixture
def console(api):
    return Console(api)


def start(api, identifier, **fields):
    return api.post("runs", {"identifier": identifier, "fields": fields})["id"]


def step_in(api, run_id, name, state):
    def found():
        return [each for each in api.get(f"runs/{run_id}/steps") if (each["name"], each["state"]) == (name, state)]

    return api.site.after_commits(found)[0]


def asked(api, identifier="ASK", **fields):
    step_in(api, run_id := start(api, identifier, **fields), "review", "waiting")
    return run_id


def ask_again(api, run_id):
    api.post(f"runs/{run_id}/steps/review/refuse")
    api.site.reaches(run_id, "failed")
    api.post("repairs/retry", {"ids": [run_id]})
    step_in(api, run_id, "review", "waiting")


def failed(api, server, identifier, *answers, **fields):
    server.answer = lambda received, left=list(answers): left.pop(0) if left else {"number": 1}
    api.site.reaches(run_id := start(api, identifier, **fields), "failed")
    return run_id


def used(server):
    return [each.json for each in server.received if each.path == "/USE"]


@pytest.mark.both_stores
def test_paging_gives_each_waiting_approval_once_with_its_question(api):
    run_ids = [asked(api, Customer=name) for name in "ABC"]
    first = api.get("approvals?limit=2", user="viewer")
    second = api.get(f"approvals?limit=2&cursor={first['next']}")
    found = [(each["run_id"], each["question"]) for each in first["items"] + second["items"]]
    assert (found, second["next"]) == (list(zip(run_ids, ["Bill A?", "Bill B?", "Bill C?"], strict=True)), None)


@pytest.mark.both_stores
def test_two_answers_at_once_give_one_and_the_second_is_told_whose(api):
    run_id = asked(api)

    def give(user, verb):
        return api.request("POST", f"runs/{run_id}/steps/review/{verb}", {"comment": f"says {user}"}, user=user)

    with ThreadPoolExecutor(2) as threads:
        replies = threads.map(give, ("operator", "admin"), ("approve", "refuse"))
        first, second = sorted(replies, key=lambda reply: reply.status_code)
    assert (first.status_code, second.status_code) == (200, 409)
    by = first.json()["outputs"]["By"]
    assert f"was already {'approved' if by == 'operator' else 'refused'} by {by}" in second.json()["detail"]
    answers = [each for each in api.get("audit")["items"] if each["action"] in ("approve", "refuse")]
    assert [(each["user"], each["comment"]) for each in answers] == [(by, f"says {by}")]


@pytest.mark.both_stores
def test_an_answer_to_an_earlier_asking_is_refused_and_changes_nothing(api):
    run_id = asked(api, "UNDONE")
    [old] = api.get("approvals")["items"]
    ask_again(api, run_id)
    path = f"runs/{run_id}/steps/review/approve"
    assert "has been asked again" in api.post(path, {"asked_at": old["asked_at"]}, status=409)
    [new] = api.get("approvals")["items"]
    keyed = {"json": {"asked_at": new["asked_at"]}, "headers": {"Idempotency-Key": "k"}}
    assert api.post(path, **keyed) == api.post(path, **keyed)
    api.site.reaches(run_id, "succeeded")


def test_a_wrong_run_step_or_role_is_explained(api):
    run_id, plain = asked(api), start(api, "FIND")
    assert api.get(f"runs/{plain}/steps") == []
    assert "no run 999" in api.get("runs/999/steps", status=404)
    assert 'did you mean "review"' in api.post(f"runs/{run_id}/steps/reviw/approve", status=404)
    assert "only a step that has failed" in api.post(f"runs/{run_id}/steps/review/skip", status=409)
    for path in (*(f"runs/{run_id}/steps/review/{verb}" for verb in ("approve", "refuse", "skip")), "signals"):
        assert "needs the role operator" in api.post(path, user="viewer", status=403)


def test_a_signal_is_repeated_safely_by_key_or_by_id_and_a_run_id_chooses(api):
    run_ids = [start(api, "PAY", Customer="7") for _ in range(2)]
    for run_id in run_ids:
        step_in(api, run_id, "paid", "waiting")
    body = {"identifier": "PAY", "name": "paid", "fields": {"Customer": 7, "Amount": 80}}
    assert "fits several runs" in api.post("signals", body, status=409)
    for _ in range(2):
        assert api.post("signals", body | {"run_id": 2}, headers={"Idempotency-Key": "k"}) == {"run_id": 2}
    for _ in range(2):
        assert api.post("signals", body | {"message_id": "m"}) == {"run_id": 1}
    assert "no unfinished run of" in api.post("signals", body, status=409)
    assert [run["outputs"] for run in api.site.ended(2)] == [{"Amount": "80"}] * 2


def test_a_signal_can_be_published_as_a_message(api):
    step_in(api, run_id := start(api, "PAY", Customer="7"), "paid", "waiting")
    api.post(
        "messages", {"body": "<Signal><Identifier>PAY</Identifier><Name>paid</Name><Customer>7</Customer></Signal>"}
    )
    assert api.site.reaches(run_id, "succeeded")


def test_the_api_skips_a_failed_step_with_outputs_or_one_item(api, server):
    run_id = failed(api, server, "CHAIN", 400)
    assert api.post(f"runs/{run_id}/steps/find/skip", {"outputs": {"Number": "N7"}}) == {"items": 1, "goes_on": True}
    api.site.reaches(run_id, "succeeded")
    assert used(server) == [{"Number": "N7"}]
    run_id = failed(api, server, "EACH", {}, 400, Lines=["a", "b", "c"])
    assert "no item 1 that has failed" in api.post(f"runs/{run_id}/steps/lines/skip", {"item": 1}, status=409)
    api.post(f"runs/{run_id}/steps/lines/skip", {"item": 2})
    assert step_in(api, run_id, "lines", "succeeded")["items"]["done"] == 3


def test_the_api_resolves_a_step_with_outputs_but_only_as_succeeded(api, server):
    server.answer_in_turn(DROP)
    step = step_in(api, run_id := start(api, "CHAIN"), "find", "unknown")
    body = {"ids": [step["run_id"]], "outputs": {"Number": "N7"}}
    assert "only a run that has succeeded" in api.post("repairs/resolve", body | {"as": "failed"}, status=409)
    api.post("repairs/resolve", body | {"as": "succeeded"})
    api.site.reaches(run_id, "succeeded")
    assert used(server) == [{"Number": "N7"}]


def boxes(console, path):
    graph = console.page(path).get_element_by_id("graph")
    return [(int(box.find("rect").get("x")), *(each.text for each in box.iter("text"))) for box in graph.iter("a")]


def test_every_state_of_a_step_has_a_sign():
    sign = rendering._TEMPLATES.filters["sign"]
    assert all(sign(word) for word in (*StepState, "unknown", "undoing", "undone", "undo failed"))


def test_a_step_of_5000_items_is_one_box_with_counts_and_names_the_item_that_failed(api, console, server):
    run_id = failed(api, server, "EACH", {}, {}, 400, Lines=list(range(5000)))
    assert boxes(console, f"/runs/{run_id}") == [(2, "✕ lines", "2 of 5,000, 1 failed")]
    row = console.text(f"/runs/{run_id}", "step-lines")
    assert "2 of 5,000 items done, 4,997 waiting, 1 failed" in row
    assert "Item 3 : run 4 of LINE failed: HTTP 400" in row
    assert console.link(f"/runs/{run_id}", "Item 3") == "/runs/4"
    assert "LINE" in console.text(console.link(f"/runs/{run_id}", "runs", "step-lines"), "run-4")


def test_a_runs_page_shows_an_inner_workflows_steps_and_leads_to_it_and_back(api, console, server):
    run_id = failed(api, server, "OUTER", 400)
    assert "├ find ✕ failed run 3 of FIND" in console.text(f"/runs/{run_id}", "steps")
    inner = console.link(f"/runs/{run_id}", "run 2", "step-inner")
    assert boxes(console, inner) == [(2, "✕ find", "failed"), (242, "○ use", "pending")]
    assert f"Its workflow run {run_id}" in console.text(inner)


def test_a_workflows_own_page_shows_its_graph_and_starts_it_with_its_fields(api, console):
    assert boxes(console, "/orchestrations/CHAIN") == [(2, "find", "FIND"), (242, "use", "USE")]
    console.press("/orchestrations/ASK", "Start with these values", **{"field:Customer": MARKUP})
    until(lambda: f"Bill {MARKUP}?" in console.text("/", "approvals"))


def test_the_second_person_to_press_is_told_whose_answer_counts(api, console):
    run_id = asked(api)
    late = Console(api, "admin").button("/", f"Refuse review of run {run_id}")
    press = console.button(f"/runs/{run_id}", f"Approve review of run {run_id}", comment=MARKUP)
    assert press.done() == press.done() == f"Approved review of run {run_id}."
    assert "was already approved by operator" in late.refused()
    page = console.page(f"/runs/{run_id}")
    assert MARKUP in words(page.get_element_by_id("step-review"))
    assert page.xpath("//body//script | //*[@onerror]") == []


@pytest.mark.parametrize("identifier", ["ASK", "UNDONE"])
def test_a_page_from_before_a_retry_approves_nothing(api, console, identifier):
    run_id = asked(api, identifier)
    stale = console.button("/approvals", f"Approve review of run {run_id}")
    ask_again(api, run_id)
    assert "has been asked again" in stale.refused()
    assert api.site.count("action = 'approve'", "audit") == 0
    assert console.press("/approvals", f"Refuse review of run {run_id}") == f"Refused review of run {run_id}."


def test_the_first_page_leads_to_all_approvals(api, console):
    last = [start(api, "ASK") for _ in range(51)][-1]
    step_in(api, last, "review", "waiting")
    assert console.text("/", "approvals").startswith("51 waiting approvals")
    second = console.link(console.link("/", "All of them", "approvals"), "Next")
    assert console.page(second).xpath("//tbody//td[1]/a[1]/text()") == [f"run {last}"]


@pytest.mark.parametrize("typed", ["\r\nNumber = N=7\r\n\r\n", '{"Number": "N=7"}'])
def test_a_failed_step_is_skipped_with_outputs_as_lines_or_as_json(api, console, server, typed):
    run_id = failed(api, server, "CHAIN", 400)
    assert "Outputs (Number)" in console.text(f"/runs/{run_id}", "skip-find")
    assert "is not Name=value" in console.button(f"/runs/{run_id}", "Skip find", body="N7").refused()
    assert console.press(f"/runs/{run_id}", "Skip find", body=typed) == f"Run {run_id}: skipped find."
    api.site.reaches(run_id, "succeeded")
    assert used(server) == [{"Number": "N=7"}]


def test_a_page_from_before_a_retry_does_not_skip_the_item_that_has_failed_since(api, console, server):
    run_id = failed(api, server, "EACH", 400, {}, 400, Lines=["a", "b"])
    stale = console.button(f"/runs/{run_id}", "Skip lines")
    api.post("repairs/retry", {"ids": [run_id]})
    until(lambda: "Item 2" in console.text(f"/runs/{run_id}", "step-lines"))
    assert "has moved on" in stale.refused()


def test_a_failed_undo_is_skipped(api, console, server):
    run_id = asked(api, "UNDONE")
    server.answer_in_turn(400)
    api.post(f"runs/{run_id}/steps/review/refuse")
    api.site.reaches(run_id, "failed")
    console.press(f"/runs/{run_id}", "Skip the undo of find")
    assert step_in(api, run_id, "find", "undone")


def test_the_console_resolves_with_outputs_and_does_not_drop_them_for_another_button(api, console, server):
    server.answer_in_turn(DROP)
    step_in(api, run_id := start(api, "CHAIN"), "find", "unknown")
    for path in ("/", console.link(f"/runs/{run_id}", "Resolve it")):
        assert "go only with" in console.button(path, "Send again", body="Number=N7").refused()
    console.press("/", "It succeeded", body="Number=N7")
    api.site.reaches(run_id, "succeeded")
    assert used(server) == [{"Number": "N7"}]


def test_a_pages_signal_goes_to_its_own_run_and_never_to_another(api, console):
    first, second = (start(api, "PAY", Customer=7) for _ in range(2))
    step_in(api, second, "paid", "waiting")
    stale = console.button(f"/runs/{second}", "Send paid")
    console.press(f"/runs/{second}", "Send paid", body="Amount=80")
    assert f"No unfinished run {second} of" in stale.refused()
    assert (api.site.reaches(second, "succeeded")["outputs"], api.site.show(first)["state"]) == (
        {"Amount": "80"},
        "running",
    )


def test_a_signal_before_its_wait_is_kept_unless_its_page_is_from_an_earlier_attempt(api, console):
    run_id = asked(api, "EARLY", Customer="7")
    stale = console.button(f"/runs/{run_id}", "Send paid")
    ask_again(api, run_id)
    assert "another attempt" in stale.refused()
    console.press(f"/runs/{run_id}", "Send paid")
    assert "Its Signal has come, and is kept" in console.text(f"/runs/{run_id}", "step-paid")
    assert console.text(f"/runs/{run_id}", "signal-paid") == ""
