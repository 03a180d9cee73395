"""Alerts: an incident starts an orchestration that tells a person."""
