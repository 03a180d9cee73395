"""What a step is given: its fields, its items, and the text of an approval. Each function may raise a Refusal."""

from collections.abc import Sequence
from typing import Any

from orchestrator.actions.paths import Absent, find, parse_path
from orchestrator.compiler.revision import Compiled
from orchestrator.model.fields import JSON_DEPTH_LIMIT, Fields, as_text, is_too_deep, single_text, to_json
from orchestrator.model.lists import as_list
from orchestrator.model.problems import Refusal, quoted
from orchestrator.runs.idempotency import digest_of
from orchestrator.workflows.configuration.definitions import (
    PLACEHOLDER,
    USUAL_ITEM_NAME,
    Definition,
    NamedExpressions,
    StepDefinition,
)
from orchestrator.workflows.configuration.expressions import FIELDS, ITEM, Read, compile_expression
from orchestrator.workflows.configuration.linking import may_read_any_field
from orchestrator.workflows.engine import passed_on
from orchestrator.workflows.limits import LONGEST_QUESTION, MOST_FIELD_BYTES, MOST_ITEMS, MOST_OUTPUT_BYTES

_SMALL_BYTES = 1024


def fields_before(definition: Definition, step: StepDefinition, values: Fields, target: Compiled | None) -> Fields:
    """Returns the workflow's fields, and the outputs of the steps that this one is directly after."""
    outputs = {
        name: values[name] for position in step.after if values[name := definition.steps[position].name] is not None
    }
    lists = {name: each for name, each in outputs.items() if isinstance(each, list)}
    own: Fields = values[FIELDS]
    return own | passed_on({name: outputs[name] for name in outputs if name not in lists}, target) | lists


def named_values(expressions: NamedExpressions, values: Fields) -> Fields:
    """Leaves out those that are null."""
    found = ((name, compile_expression(text).value_in(values)) for name, text in expressions)
    return {name: value for name, value in found if value is not None}


def fields_and_items(
    definition: Definition, step: StepDefinition, values: Fields, targets: Sequence[Compiled | None]
) -> tuple[Fields, list[str | None]]:
    """Returns the fields that the step's items share, and those that each has besides, as JSON.

    `targets` are the orchestrations that get them: the one that it starts, and the one that undoes it.
    """
    of_each = tuple(each for each in step.fields if ITEM in compile_expression(each[1]).roots)
    of_all = named_values(tuple(each for each in step.fields if each not in of_each), values)
    named = {name for name, _ in step.fields}
    shared = fields_before(definition, step, values, targets[0])
    for target in targets[1:]:
        shared = fields_before(definition, step, values, target) | shared
    shared = (
        _without_unread({name: value for name, value in shared.items() if name not in named}, step, targets) | of_all
    )
    size = len(checked_json(shared, "its fields"))
    if not step.for_each:
        return shared, [None]
    if (found := compile_expression(step.for_each).of_every_item().value_in(values)) is None:
        raise Refusal(f"for_each {quoted(step.for_each)} is null, and not a list; for no items, add || `[]`")
    if len(listed := as_list(found)) > MOST_ITEMS:
        raise Refusal(f"for_each gives {len(listed):,} items; the limit is {MOST_ITEMS:,}")
    own: list[str | None] = []
    per_item = [(name, compile_expression(text).for_one_step()) for name, text in of_each]
    total = size * len(listed)
    for item in listed:
        if total > MOST_FIELD_BYTES:
            raise Refusal(f"the fields of its {len(listed):,} items pass the limit of {MOST_FIELD_BYTES >> 20} MiB")
        fields = _fields_of_item(step, item)
        if named:
            fields = {name: value for name, value in fields.items() if name not in named}
            found = ((name, expression.value_in(values | {ITEM: item})) for name, expression in per_item)
            fields |= {name: value for name, value in found if value is not None}
        own.append(document := checked_json(fields, "the fields of an item"))
        total += len(document)
    return shared, own


def checked_json(value: object, what: str) -> str:
    try:
        document = to_json(value)
    except (TypeError, ValueError, RecursionError):
        raise Refusal(f"{what} cannot be written as JSON") from None
    if len(document) > MOST_OUTPUT_BYTES:
        raise Refusal(f"{what} pass the limit of {MOST_OUTPUT_BYTES >> 20} MiB")
    if is_too_deep(text := document.decode(), value):
        raise Refusal(f"{what} are nested more than {JSON_DEPTH_LIMIT} deep")
    return text


def question_of(definition: Definition, step: StepDefinition, values: Fields) -> str:
    """A field that the run lacks stays as it is written, so that the approver sees what is missing."""
    names = [definition.steps[position].name for position in step.after]
    fields = {name: values[name] for name in names if values[name]} | fields_before(definition, step, values, None)

    def fill(match: Any) -> str:
        value = find(fields, parse_path(match[1]))
        if value is Absent or value is None:
            return str(match[0])
        text = to_json(value).decode() if isinstance(value, dict | list) else as_text(value)
        return text if len(text) <= LONGEST_QUESTION // 4 else f"{text[: LONGEST_QUESTION // 4]}..."

    return PLACEHOLDER.sub(fill, step.question)[:LONGEST_QUESTION]


def signal_key(wait: str, field: str, value: Any) -> str | None:
    """What a step `awaits`, and a Signal looks it up by. Only a single value that is not empty can match."""
    if not (text := single_text(value)):
        return None
    return f"Signal {digest_of(to_json([wait, field, text])).hex()}"


def _fields_of_item(step: StepDefinition, item: Any) -> Fields:
    if isinstance(item, dict) and not step.item_name:
        return item
    return {step.item_name or USUAL_ITEM_NAME: item}


def _without_unread(fields: Fields, step: StepDefinition, targets: Sequence[Compiled | None]) -> Fields:
    """Copied into the run of each item, a list would take room in proportion to the square of its length."""
    named = [binding.field for each in targets if each for binding in each.fields_of_request if binding.field]
    for read in compile_expression(step.for_each).reads if step.for_each else ():
        for path in (read[1:], read):
            fields = _without_list(fields, path, [each for each in named if each[:1] == path[:1]])
    if any(each is None or each.request_schema or may_read_any_field(each) for each in targets):
        return fields
    read_names = {path[0] for path in named}
    return {name: value for name, value in fields.items() if name in read_names or _is_small(value)}


def _without_list(tree: Fields, path: Read, named: Sequence[Sequence[object]]) -> Fields:
    """Removes the first list along the path, unless a parameter reads it. `named` are their paths from here."""
    if not path or any(not each for each in named):
        return tree
    value, within = tree.get(path[0]), [each[1:] for each in named if each[0] == path[0]]
    if isinstance(value, dict):
        return tree | {path[0]: _without_list(value, path[1:], within)}
    return (
        {name: each for name, each in tree.items() if name != path[0]}
        if isinstance(value, list) and not within
        else tree
    )


def _is_small(value: Any) -> bool:
    return len(value if isinstance(value, str) else to_json(value)) <= _SMALL_BYTES
