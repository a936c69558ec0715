"""Brings a database to the current version of the schema, or says why it cannot."""

from pathlib import Path

from sqlalchemy import Connection, Engine, inspect, text

from caliban.errors import HistoryError

# The newest revision in `migrations/versions`. It is repeated here so that Alembic, which is slow
# to import, loads only when there is something to migrate.
VERSION = "0002"


def is_current(connection: Connection, name: str) -> bool:
    """Whether the schema is up to date. An empty database is not.

    Raises HistoryError if the database belongs to another program or to a newer Caliban.
    """
    tables = inspect(connection).get_table_names()
    if "alembic_version" not in tables:
        if "container_specs" in tables:
            raise HistoryError(
                f"{name} is a history of Google's Caliban, which is only ever read. "
                "Unset CALIBAN_DB_URL, or point it at a new database; then: caliban import ITS_URL"
            )
        if tables:
            raise HistoryError(f"{name} holds another program's tables. Choose an empty database.")
        return False
    found = version(connection)
    if not found or found > VERSION:
        raise HistoryError(
            f"{name} has schema version {found or None}, and this Caliban knows up to {VERSION}. "
            "Upgrade Caliban."
        )
    return found == VERSION


def version(connection: Connection) -> str:
    """That of a history of ours. It is empty if the database is."""
    if not inspect(connection).has_table("alembic_version"):
        return ""
    return str(connection.scalar(text("SELECT version_num FROM alembic_version")) or "")


def upgrade(engine: Engine) -> None:
    """Run the outstanding migrations, all in one transaction."""
    with engine.begin() as connection:
        upgrade_within(connection)


def upgrade_within(connection: Connection) -> None:
    """Run the outstanding migrations in the caller's transaction."""
    from alembic import command
    from alembic.config import Config

    config = Config()
    location = Path(__file__).with_name("migrations")
    config.set_main_option("script_location", str(location).replace("%", "%%"))
    config.attributes["connection"] = connection
    command.upgrade(config, "head")
