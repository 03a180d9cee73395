"""`<command>`: runs a program."""
