"""How large a workflow may be. `docs/size-limits.md` lists these."""

MOST_STEPS = 1000
MOST_ITEMS = 100_000
USUAL_PARALLEL = 100
MOST_PARALLEL = 10_000
"""One commit may have to start, withdraw or cancel them all. A higher `parallel` counts as this."""
DEEPEST = 20
"""Workflows within workflows, the outermost included."""
MOST_OUTPUT_BYTES = 64 * 1024 * 1024
"""Of all the items of one step, as JSON. It also bounds the value of one expression."""
MOST_FIELD_BYTES = 512 * 1024 * 1024
"""Of all the items of one step, as JSON."""
LONGEST_QUESTION = 4000
