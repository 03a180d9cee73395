"""The worker processes that run flows, commands and data actions."""
