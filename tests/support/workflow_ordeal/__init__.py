"""The fault suite for workflows and for `<concurrency per>`."""
