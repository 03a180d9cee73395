"""A compiled workflow. Each run keeps the one that it began with, so later releases have to read this form."""

import re
from collections.abc import Iterator
from enum import StrEnum
from functools import cached_property
from hashlib import blake2b

import msgspec

from orchestrator.workflows.configuration.expressions import STATES, Expression, compile_expression

PLACEHOLDER = re.compile(r"\{([^\W\d][\w./@\[\]-]*)\}")
"""A field in the text of an approval."""
APPROVAL_OUTPUTS = ("By", "At", "Comment")
USUAL_ITEM_NAME = "Item"


class Kind(StrEnum):
    STEP = "step"
    APPROVAL = "approval"
    DELAY = "delay"
    SIGNAL = "signal"


class StepState(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    WAITING = "waiting"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    SKIPPED = "skipped"
    CANCELLED = "cancelled"
    """It had begun when its workflow failed or was cancelled, and some of it was not done."""


DONE_STATES = (StepState.SUCCEEDED, StepState.FAILED, StepState.SKIPPED)
"""Those that an expression can find in `states`."""

NamedExpressions = tuple[tuple[str, str], ...]


class StepDefinition(msgspec.Struct, frozen=True, omit_defaults=True, dict=True):
    name: str
    kind: Kind
    after: tuple[int, ...]
    """Positions in the workflow."""
    when: str | None = None
    may_fail: bool = False
    starts: str = ""
    undo: str | None = None
    for_each: str | None = None
    item_name: str | None = None
    parallel: int = 1
    fields: NamedExpressions = ()
    question: str = ""
    match: str | None = None
    seconds: float | None = None
    """How long it waits at most."""

    @cached_property
    def expressions(self) -> list[Expression]:
        texts = (self.when, self.for_each, *(text for _, text in self.fields))
        return [compile_expression(text) for text in texts if text]


class Definition(msgspec.Struct, frozen=True, omit_defaults=True, dict=True):
    steps: tuple[StepDefinition, ...]
    """Each comes after all that it follows."""
    outputs: NamedExpressions = ()

    @cached_property
    def document(self) -> str:
        return msgspec.json.encode(self).decode()

    @cached_property
    def digest(self) -> str:
        return blake2b(self.document.encode(), digest_size=16).hexdigest()

    @cached_property
    def positions(self) -> dict[str, int]:
        return {step.name: position for position, step in enumerate(self.steps)}

    @cached_property
    def output_expressions(self) -> list[Expression]:
        return [compile_expression(text) for _, text in self.outputs]

    @cached_property
    def started(self) -> set[str]:
        """The orchestrations that its steps start, also to undo."""
        return {name for step in self.steps for name in (step.starts, step.undo) if name}

    @cached_property
    def has_signals(self) -> bool:
        return any(step.match for step in self.steps)

    def with_renamed(self, old: str, new: str) -> "Definition":
        def renamed(step: StepDefinition) -> StepDefinition:
            changed = {name: new for name in ("starts", "undo") if getattr(step, name) == old}
            return msgspec.structs.replace(step, **changed)

        return Definition(tuple(map(renamed, self.steps)), self.outputs)

    def has_graph_of(self, other: "Definition") -> bool:
        """Whether the two differ only in what matters when a step starts, such as expressions and timeouts."""
        return list(self._graph()) == list(other._graph())

    def positions_read_by(self, expressions: list[Expression], reader: int | None = None) -> set[int]:
        """`reader` is the position of the step that has them. The workflow's outputs have none."""
        reads = {read for each in expressions for read in each.reads}
        if (STATES,) in reads:
            return set(range(len(self.steps))) if reader is None else self._all_before(reader)
        names = {read[1] if read[0] == STATES else read[0] for read in reads}
        return {self.positions[name] for name in names if name in self.positions}

    def _all_before(self, position: int) -> set[int]:
        found = set(self.steps[position].after)
        for earlier in reversed(range(position)):
            found.update(self.steps[earlier].after if earlier in found else ())
        return found

    def _graph(self) -> Iterator[tuple[object, ...]]:
        for step in self.steps:
            yield step.name, step.kind, step.after, step.starts, step.undo, step.match, bool(step.for_each)


def read_definition(document: str) -> Definition:
    return msgspec.json.decode(document, type=Definition)
