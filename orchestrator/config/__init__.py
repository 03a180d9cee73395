"""Reads XML files into declared settings: sources, includes, variables, values and positions."""
