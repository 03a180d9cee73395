"""User exits before and after an action."""

from tests.support.site import orchestration, parameter, request, rest


def test_exits_run_before_and_after_and_a_failed_one_is_retried_without_the_action(local, server):
    local.put(
        "exits.py",
        "import os\n"
        "def before(context):\n    context.log.info('before', **context.fields)\n"
        "def after(context):\n    os.stat(context.parameters['flag'])\n "
        "   context.log.info('after', **context.fields)\n",
    )
    exits = (
        f"<before>exits.py:before</before><after>exits.py:after</after>"
        f"<parameters>{parameter('flag', local.folder / 'flag')}</parameters>"
    )
    action = rest(parameter("n", "N", "dynamic"), more='<output name="Job">jobId</output><track enabled="false"/>')
    local.serve(
        orchestration("JOB", action, exits, "<then>NEXT</then>"),
        orchestration("NEXT", rest(parameter("job", "Job", "dynamic"))),
    )
    local.send(request(N=5), reply_to="answers")
    assert [(run["step"], run["state"]) for run in local.ended(3)] == [
        ("before", "succeeded"),
        ("action", "succeeded"),
        ("after", "failed"),
    ]
    local.put("flag", "")
    local.cli("retry", 3)
    local.ended(4)
    assert [each.json for each in server.received] == [{"n": "5"}, {"job": "J1"}]
    assert (local.show(1)["log"], local.show(3)["log"]) == ("info: before N=5", "info: after N=5 Job=J1")
    assert [
        b"<State>failed" in local.take("answers")[2],
        b"<Job>J1" in local.take("answers")[2],
        local.take("answers"),
    ] == [True, True, None]


def test_a_run_that_is_cancelled_during_its_first_exit_does_not_go_on_to_its_action(desk):
    desk.put("exits.py", "def check(context):\n    pass\n")
    desk.deploy(orchestration("JOB", "<before>exits.py:check</before>", rest()))
    desk.send(request())
    at_work = desk.tick()
    desk.cli("cancel", 1)
    desk.finish(at_work)
    assert (desk.claim(), desk.states()) == ([], ["cancelled"])
