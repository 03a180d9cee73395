"""Alembic runs this file to learn which connection to use."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
context.run_migrations()
