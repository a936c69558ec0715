"""What `caliban migrate` tells the user before it changes a history's schema."""

from collections.abc import Sequence
from dataclasses import dataclass

from caliban.store import activity, engines, postgres, schema
from caliban.store.activity import Activity
from caliban.text import phrases


@dataclass(frozen=True)
class Migration:
    history: str
    version: str
    target: str
    active: Sequence[Activity]
    backup_command: str | None  # None for a file, which is copied by itself.


def plan() -> Migration:
    """A history that does not exist yet is created, and so is up to date."""
    engine = engines.open_engine(upgrade=engines.Upgrade.NEVER)
    name = engines.name_of(engine)
    with engines.translating_errors(name), engine.connect() as connection:
        version, active = schema.version(connection), activity.under_way(connection)
    engine.dispose()
    backup = None
    if postgres.is_postgres_url(engine.url):
        user = [f"--username={engine.url.username}"] if engine.url.username else []
        backup = phrases.shell(["pg_dump", *user, "--file=caliban-backup.sql", name])
    return Migration(name, version, schema.VERSION, active, backup)


def carry_out() -> None:
    engines.open_engine(upgrade=engines.Upgrade.ALWAYS).dispose()
