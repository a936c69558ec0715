"""Tells cheaply whether the history has changed, for those who would otherwise read it again."""

from sqlalchemy import Connection, func, select

from caliban.store import queries
from caliban.store.records import Selection
from caliban.store.reuse import digest
from caliban.store.tables import job_notes, job_tags, jobs, metric_readings, saved_rankings


def fingerprint(connection: Connection, selection: Selection) -> str:
    """It differs after any change to these jobs' states, metrics, labels or saved rankings."""
    is_selected = queries.conditions(selection)
    totals = (func.count(), func.max(jobs.c.id), func.sum(metric_readings.c.revision))
    statements = [
        select(jobs.c.status, jobs.c.superseded, *totals)
        .outerjoin(metric_readings)
        .where(*is_selected)
        .group_by(jobs.c.status, jobs.c.superseded),
        select(job_tags).join(jobs).where(*is_selected),
        select(job_notes).join(jobs).where(*is_selected),
        select(saved_rankings),
    ]
    return digest([sorted(map(repr, connection.execute(each))) for each in statements])


def latest_activity(connection: Connection) -> str:
    """It differs after any job at all has been added, or has started or ended."""
    return f"{connection.scalar(select(func.max(jobs.c.id)))}.{queries.newest_event(connection)}"
