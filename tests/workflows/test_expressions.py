"""Expressions give the same answer for fields from XML as for fields from JSON."""

from decimal import Decimal

import pytest

from orchestrator.messaging.formats import read_message
from orchestrator.model.messages import JSON, XML, Message
from orchestrator.model.problems import Refusal
from orchestrator.workflows.configuration.expressions import compile_expression

AS_XML = b"""<Request><Identifier>A</Identifier><Total currency="EUR">900</Total><Paid>0</Paid>
    <Limit>2000</Limit><Rush>false</Rush>
    <Line><Id>x</Id><Sum>0.1</Sum></Line><Tax>0.1</Tax><Tax>0.2</Tax><Tax>10</Tax><Tax>9</Tax></Request>"""
AS_JSON = b"""{"Identifier": "A", "Total": 900, "Limit": 2000, "Rush": false, "Paid": false,
    "Line": [{"Id": "x", "Sum": 0.1}],
    "Tax": [0.1, 0.2, 10, 9]}"""


@pytest.fixture(params=[(AS_XML, XML), (AS_JSON, JSON)], ids=["xml", "json"])
def values(request):
    return {"fields": read_message(Message("", *request.param)).fields}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("fields.Total > `800`", True),
        ("fields.Total > fields.Limit", False),
        ("fields.Total == `900.0`", True),
        ("fields.Total == '900'", True),
        ("fields.Total != `901`", True),
        ("fields.Rush == `false`", True),
        ("!(fields.Rush)", True),
        ("fields.Paid == `false`", True),
        ("fields.Rush || 'no'", "no"),
        ("fields.Line[].Id", ["x"]),
        ("fields.Line[*].Id", ["x"]),
        ("fields.Line[0].Id", "x"),
        ("fields.Line[?Sum > `0`].Id", ["x"]),
        ("length(fields.Line[])", 1),
        ("sum(fields.Line[].Sum) == `0.1`", True),
        ("sum(fields.Tax[:2])", Decimal("0.3")),
        ("avg(fields.Tax[2:])", Decimal("9.5")),
        ("to_number(max(fields.Tax))", 10),
        ("to_string(sort(fields.Tax)[1])", "0.2"),
        ("max_by(fields.Line, &Sum).Id", "x"),
        ("ceil(fields.Tax[0])", 1),
        ("type(to_number(fields.Tax[0]))", "number"),
        ("fields.Absent && fields.Absent > `1`", None),
        ("fields.Line[?Absent && Absent > `1`]", []),
        ("contains(fields.Tax, `9`)", True),
        ("fields.Absent[].Id", None),
    ],
)
def test_text_counts_as_a_number_and_one_value_as_a_list(values, text, expected):
    assert compile_expression(text).value_in(values) == expected


@pytest.mark.parametrize(("text", "holds"), [("fields.Rush", False), ("fields.Total", True), ("fields.Absent", False)])
def test_a_condition_is_false_for_false_and_for_nothing(values, text, holds):
    assert compile_expression(text).holds_in(values) is holds


@pytest.mark.parametrize("total", ["1,200.50", "12 EUR", "", ["1", "2"], True])
def test_a_comparison_with_what_is_no_number_is_refused_rather_than_false(total):
    with pytest.raises(Refusal, match="is not a number"):
        compile_expression("fields.Total > `1000`").holds_in({"fields": {"Total": total}})


def test_a_missing_value_is_not_taken_to_be_within_its_limit_unless_its_step_was_skipped():
    values = {"fields": {}, "a": None, "b": None, "states": {"a": "succeeded", "b": "skipped"}}
    for text in ("fields.Total > `1`", "`1` < a.Total", "to_number(fields.Total) > `1`", "fields.L[0].Total > `1`"):
        with pytest.raises(Refusal, match=r"there is no \w+.Total to compare|one side of the comparison is null"):
            compile_expression(text).holds_in(values)
    assert not compile_expression("b.Total > `1`").holds_in(values)


def test_the_sum_of_nothing_is_refused_but_that_of_no_items_is_zero():
    assert compile_expression("sum(read[].Kwh)").value_in({"read": []}) == 0
    with pytest.raises(Refusal, match="a list is needed"):
        compile_expression("sum(read[].Kwh)").value_in({"read": None})


@pytest.mark.parametrize(
    ("text", "reads"),
    [
        ("sum(read[].Kwh) > `1`", {("read", "Kwh")}),
        ("read[?Ok].Id | [0]", {("read", "Ok"), ("read", "Id")}),
        ("{a: one.A, b: not_null(two.B, fields.B)}", {("one", "A"), ("two", "B"), ("fields", "B")}),
        ("max_by(read, &Kwh).Id", {("read",)}),
        ("states.* | length(@)", {("states",)}),
    ],
)
def test_what_an_expression_reads_is_known_before_it_runs(text, reads):
    assert compile_expression(text).reads == reads


def test_an_item_without_the_value_that_a_filter_compares_is_not_dropped():
    with pytest.raises(Refusal, match="there is no Sum to compare"):
        compile_expression("fields.L[?Sum > `5`]").value_in({"fields": {"L": [{"Sum": 1}, None, {"sum": 9}]}})


@pytest.mark.parametrize("text", ["fields.Urgent", "!(fields.Urgent)"])
def test_zero_is_neither_true_nor_false(text):
    with pytest.raises(Refusal, match="may mean true or false"):
        compile_expression(text).holds_in({"fields": {"Urgent": "0"}})


def test_what_does_not_read_the_item_is_worked_out_once_for_a_step():
    expression = compile_expression("{big: item.A > avg(fields.L[].A), own: fields.L[?A > `1`].A | [0]}").for_one_step()
    assert expression.value_in({"fields": {"L": [{"A": 1}, {"A": 3}]}, "item": {"A": 1}}) == {"big": False, "own": 3}
    assert expression.value_in({"fields": {"L": []}, "item": {"A": 3}}) == {"big": True, "own": 3}
