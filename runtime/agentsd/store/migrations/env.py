"""Alembic's entry point. `Database` hands it an open transaction."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
context.run_migrations()
