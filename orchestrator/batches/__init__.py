"""Batch schedules: their days, cycles and jobs. A request for a cycle is a run, and so is each of its jobs."""
