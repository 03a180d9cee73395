"""Starts jobs on other people's servers, on time and once. Python flows import these two names."""

from orchestrator.model.flows import Context, Request

__all__ = ["Context", "Request"]
