"""`<extract>`, `<import>` and the locations of files. Their workers use `orchestrator.data`."""
