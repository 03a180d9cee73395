"""Reads and writes the formats of files."""
