"""The settings and checks of SQL steps, extracts, imports and file arrivals. Their work is in `orchestrator.data`."""
