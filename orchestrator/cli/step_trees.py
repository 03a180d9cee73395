"""The steps of a workflow, as `show` prints them."""

from collections.abc import Iterator, Sequence
from datetime import tzinfo
from typing import TYPE_CHECKING

import click

from orchestrator.cli.output import local, print_table

if TYPE_CHECKING:
    from orchestrator.workflows.views import ItemCounts, StepView


def print_steps(steps: Sequence["StepView"], zone: tzinfo | None) -> None:
    click.echo("\nSteps")
    print_table(("step", "state", "after", "run", "started", "took", "reason"), _rows(steps, zone, 0))


def _rows(steps: Sequence["StepView"], zone: tzinfo | None, depth: int) -> Iterator[tuple[object, ...]]:
    for step in steps:
        took = step.ended_at - step.started_at if step.ended_at and step.started_at else None
        run = step.run_id and f"{step.run_id} {step.starts}"
        said = (
            step.items and _counts(step.items),
            step.question,
            None if step.items and step.state == "running" and not step.items.failed else step.reason,
            step.undo_run_id and f"{'the latest' if step.items else 'its'} undo is run {step.undo_run_id}",
            step.kept_signal and "its Signal has come, and is kept",
        )
        yield (
            _branch(depth, step.name),
            step.state,
            " ".join(step.after),
            run or step.starts,
            local(step.started_at, zone),
            None if took is None else f"{took.total_seconds():.3f} s",
            "; ".join(str(each) for each in said if each),
        )
        for item in step.items.first_failed if step.items else ():
            yield _branch(depth + 1, f"item {item.position}"), "failed", "", item.run_id, "", "", item.reason
        yield from _rows(step.steps, zone, depth + 1)


def _branch(depth: int, name: str) -> str:
    return f"{'│ ' * (depth - 1)}├ {name}" if depth else name


def _counts(items: "ItemCounts") -> str:
    counts = {"running": items.running, "waiting": items.waiting, "failed": items.failed, "undone": items.undone}
    others = [f"{count:,} {state}" for state, count in counts.items() if count]
    return ", ".join([f"{items.done:,} of {items.total:,} items done", *others])
