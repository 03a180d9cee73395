"""A flow is a function. What it logs is kept with its run; each Request that it yields starts another."""

from orchestrator import Context


def greet(context: Context) -> None:
    context.log.info("hello", due_at=context.due_at)
