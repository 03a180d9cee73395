"""What `check` finds in a workflow, offline and with its line."""

import pytest

from orchestrator.compiler.compiler import compile_file
from orchestrator.workflows.limits import DEEPEST, MOST_STEPS
from tests.support.batches import batch, cycle, job
from tests.support.features import BEFORE, FLOW, SCHEMA, write_files
from tests.support.site import orchestration, parameter, rest, scheduler

DONE = '<track enabled="false"/>'
GIVE = orchestration("GIVE", rest(more=f'{DONE}<output name="Total">total</output>'))
NEED = orchestration("NEED", rest(parameter("total", "Total", "dynamic"), more=DONE))
FIRST = '<step name="a" starts="GIVE"/>'
DAILY = scheduler(scheduled_time="02:00")


def workflow(*steps, more="", name="W"):
    """Its second step stands on line 4, if it comes first in the file."""
    return orchestration(name, more, "<workflow>\n" + "\n".join(steps) + "</workflow>")


def problems(local, *parts):
    write_files(local)
    local.write(*parts, GIVE, NEED)
    return [(each.at.line, each.is_error, each.text) for each in compile_file(local.config).problems]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ('<step name="b" starts="GIVE" after="aa"/>', 'after names "aa", which is no step of this workflow; did you'),
        ('<step name="b" starts="GIVE" after="b"/>', "these steps wait for each other, so none could start: b after b"),
        ('<step name="a" starts="GIVE"/>', 'step "a" is already declared'),
        ('<step name="b" starts="GIVEE"/>', 'starts names "GIVEE", which is no orchestration; did you mean "GIVE"?'),
        ('<step name="b" starts="GIVE" undo="GONE"/>', 'undo names "GONE", which is no orchestration'),
        ('<step name="b" starts="W"/>', 'the step "b" makes an endless loop: W > W'),
        ('<step name="b" starts="GIVE" when="a.Total"/>', 'reads "a", which this step is not after'),
        ('<step name="b" starts="GIVE" when="states.a"/>', 'reads "a", which this step is not after'),
        ('<step name="b" starts="GIVE" after="a" when="a.Totl"/>', 'does not have; did you mean "Total"?'),
        (
            '<step name="b" starts="GIVE" when="Total"/>',
            'reads "Total", which is no step; for a field write fields.Total',
        ),
        ("""<approval name="b" after="a" when="states.a == 'faild'"/>""", 'did you mean "failed"?'),
        ('<step name="b" starts="GIVE" when="item"/>', "reads item, which only a <field> of a step with for_each has"),
        ('<step name="b" starts="GIVE" when="fields.A > 5"/>', "such as a > `5`, with the number in backticks"),
        ('<step name="b" starts="GIVE" for_each="[`1e999`]"/>', "has a literal that JSON cannot carry"),
        ('<approval name="b" after="a">Pay {a.Total}?</approval>', "write {a/Total}"),
        ('<step name="b" starts="GIVE" when="length()"/>', "gives length 0 arguments, but it takes 1"),
        ('<step name="fields" starts="GIVE"/>', "already means something else"),
        ('<step name="b" starts="GIVE" when="!fields.A"/>', "negates only the first name"),
        ('<wait name="b"/>', "<wait> needs either for"),
        ('<wait name="b" for="P1D" match="A"/>', "<wait> needs either for"),
        ('<wait name="b" for="P1D" timeout="P1D"/>', "timeout has no effect"),
        ('<output name="A">a.Sum</output>', 'reads the output "Sum", which the step "a" does not have'),
    ],
)
def test_a_mistake_in_a_step_is_one_error_on_its_line(local, second, message):
    [(line, is_error, text)] = problems(local, workflow(FIRST, second))
    assert (line, is_error, message in text) == (4, True, True), text


def test_a_loop_through_other_workflows_then_and_a_batch_is_found(local):
    inner = workflow('<step name="x" starts="LINK"/>', name="INNER")
    for link in ("<then>W</then>", "<then>RSP.Nightly</then>"):
        parts = workflow(FIRST, '<step name="b" starts="INNER"/>'), inner, orchestration("LINK", FLOW, link)
        found = problems(local, *parts, batch(cycle(job("J", starts="W"))))
        assert found
        assert all(is_error and "INNER" in text and "LINK" in text for _, is_error, text in found), found


def test_an_output_that_two_predecessors_give_has_to_be_named_by_its_step(local):
    both = FIRST, '<step name="b" starts="GIVE"/>'
    [(_, _, text)] = problems(local, workflow(*both, '<step name="c" starts="NEED" after="a b"/>'))
    assert 'reads "Total", which a and b each give; read a/Total' in text
    chosen = '<step name="c" starts="NEED" after="a b"><field name="Total">b.Total</field></step>'
    assert problems(local, workflow(*both, chosen)) == []


@pytest.mark.parametrize(
    ("more", "others", "message"),
    [
        (DAILY, "", '"NEED" in the step "b" needs the field "Total", which the timer lacks'),
        (SCHEMA, "", 'the field "Total" is not in number.xsd'),
        ("<on_file>in/*.csv</on_file>", "", "which <on_file> lacks"),
        ('<slices start="2027-01-01T00:00" duration="P1D"/>', "", "which a slice lacks"),
        ("", '<Alert on="failed" starts="W"/>', "which an alert lacks"),
        ("", orchestration("LEAD", rest(more=DONE), "<then>W</then>"), '"W" needs the field "Total", which no output'),
        ("", workflow('<step name="x" starts="W"/>', more=DAILY, name="OUTER"), '"W" in the step "x" needs the field'),
    ],
)
def test_a_field_that_nothing_can_give_is_found_whatever_starts_the_workflow(local, more, others, message):
    [(_, is_error, text)] = problems(local, workflow('<step name="b" starts="NEED"/>', more=more), others)
    assert (is_error, message in text) == (True, True), text
    assert problems(local, workflow(FIRST, '<step name="b" starts="NEED" after="a"/>', more=more), others) == []


@pytest.mark.parametrize(
    "steps",
    [
        '<step name="a" starts="PYTHON"/><step name="b" starts="NEED" after="a"/>',
        '<step name="a" starts="GIVE" undo="NEED"/>',
        '<step name="a" starts="NEED" for_each="`[1, 2]`" as="Total"/>',
        '<step name="a" starts="NEED" for_each="`[{}]`"/>',
    ],
)
def test_a_field_that_a_flow_an_item_or_the_step_itself_may_give_is_not_reported(local, steps):
    assert problems(local, workflow(steps, more=DAILY), orchestration("PYTHON", FLOW)) == []


def test_a_before_may_give_the_workflow_any_field(local):
    assert problems(local, workflow('<step name="b" starts="NEED"/>', more=DAILY + BEFORE)) == []


def test_the_output_of_a_step_that_is_further_back_is_suggested_as_a_field(local):
    steps = FIRST, '<approval name="ok" after="a"/>', '<step name="b" starts="NEED" after="ok"/>'
    [(line, is_error, text)] = problems(local, workflow(*steps))
    assert (line, is_error) == (5, False)
    assert text.endswith('add <field name="Total">a.Total</field>')


def test_the_length_of_a_field_that_may_come_only_once_is_warned_of(local):
    [(_, is_error, text)] = problems(local, workflow('<approval name="a" when="length(fields.Line) > `9`"/>'))
    assert (is_error, "write fields.Line[] or" in text) == (False, True)
    assert problems(local, workflow('<approval name="a" when="length(fields.Line[]) > `9`"/>')) == []


def test_a_retry_policy_that_would_repeat_a_step_without_an_undo_is_warned_of(local):
    steps = (
        '<step name="reserve" starts="GIVE" undo="GIVE"/>',
        '<step name="charge" starts="GIVE" after="reserve"/>',
        '<step name="ship" starts="GIVE" after="charge"/>',
    )
    [(line, is_error, text)] = problems(local, workflow(*steps, more="<retry/>"))
    assert (line, is_error, 'repeats the step "charge"' in text) == (4, False, True)


def test_that_warning_counts_the_undo_of_an_inner_workflow(local):
    inner = workflow('<step name="reserve" starts="GIVE" undo="GIVE"/>', name="INNER")
    steps = (
        '<step name="a" starts="INNER"/>',
        '<step name="b" starts="GIVE" after="a"/>',
        '<approval name="c" after="b"/>',
    )
    [(_, _, text)] = problems(local, workflow(*steps, more="<retry/>"), inner)
    assert 'repeats the step "b"' in text


def test_an_edit_of_a_step_alone_is_checked_against_the_workflow_that_starts_it(local):
    steps = workflow(FIRST, '<output name="A">a.Total</output>')
    local.write(steps, GIVE)
    before = compile_file(local.config)
    local.write(steps, GIVE.replace("Total", "Sum"))
    assert before.revision
    assert 'reads the output "Total"' in compile_file(local.config, after=before.memo).error_text


def test_a_workflow_for_each_instance_starts_the_steps_of_its_own_instance(local):
    each = 'for_each="crm"'
    instances = '<Instance name="A" product="crm"/><Instance name="B" product="crm"/>'
    steps = '<workflow><step name="a" starts="JOB" undo="JOB"/></workflow>'
    local.write(
        instances, orchestration("W", steps, attributes=each), orchestration("JOB", rest(more=DONE), attributes=each)
    )
    assert compile_file(local.config).require().find("W.B").main_action.definition.started == {"JOB.B"}


def test_the_limits_on_steps_and_on_depth_are_errors_just_past_them(local):
    def chain(count):
        return workflow(*(f'<wait name="s{n}" for="PT1S" after="{f"s{n - 1}" * bool(n)}"/>' for n in range(count)))

    def nested(depth):
        return (
            workflow(f'<step name="a" starts="{f"W{n}" if n else "GIVE"}"/>', name=f"W{n + 1}") for n in range(depth)
        )

    assert problems(local, chain(MOST_STEPS)) == problems(local, *nested(DEEPEST)) == []
    assert "more than 1,000 steps" in problems(local, chain(MOST_STEPS + 1))[0][2]
    assert "nested more than 20 deep" in problems(local, *nested(DEEPEST + 1))[0][2]
