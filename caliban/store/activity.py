"""Who has jobs under way in a history, which may be at any released version of the schema."""

from typing import NamedTuple

from sqlalchemy import Connection, func, select

from caliban.states import UNFINISHED
from caliban.store.tables import jobs, launches


class Activity(NamedTuple):
    user: str
    host: str
    jobs: int  # Queued or running, as last seen.


def under_way(connection: Connection) -> list[Activity]:
    """It uses only columns that version 0001 had."""
    who = (jobs.c.user, launches.c.host)
    query = select(*who, func.count()).join_from(jobs, launches)
    query = query.where(jobs.c.status.in_(UNFINISHED)).group_by(*who).order_by(*who)
    return list(map(Activity._make, connection.execute(query)))
