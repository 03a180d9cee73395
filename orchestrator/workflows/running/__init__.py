"""Takes the runs of workflows from step to step, within the commits that end their steps' runs."""
