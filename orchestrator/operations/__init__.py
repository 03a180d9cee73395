"""All that a person may see or do, whichever face they use. Each change takes an actor, and is audited."""
