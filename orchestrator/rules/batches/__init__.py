"""Batch schedules: their days, cycles and jobs. A cycle that is asked for is a run, and so is each of its jobs."""
