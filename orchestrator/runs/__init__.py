"""The core: how a run is enqueued, claimed, finished, retried and cancelled. Only this package writes runs."""
