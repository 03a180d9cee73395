"""Every format that the store has had. Alembic is imported only when there is something to migrate."""

from pathlib import Path

from sqlalchemy import Connection

_FOLDER = Path(__file__).parent
VERSIONS = sorted(path.name.partition("_")[0] for path in (_FOLDER / "versions").glob("[0-9]*.py"))


def migrate(connection: Connection, to: str = "head") -> None:
    """Runs inside the caller's transaction, so a store is never left between two formats."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_FOLDER).replace("%", "%%"))
    command.upgrade(config, to)
