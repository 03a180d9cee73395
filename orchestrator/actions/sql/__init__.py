"""`<sql>`, and what all actions on a database share. Their workers use `orchestrator.data`."""
