"""The tags and notes that users put on jobs and groups."""

from collections.abc import Sequence

from sqlalchemy import Connection, delete, insert, literal, select

from caliban.store import queries
from caliban.store.records import Selection
from caliban.store.tables import job_notes, job_tags, jobs, xgroup_notes


def add_tag(connection: Connection, selection: Selection, name: str) -> None:
    remove_tag(connection, selection, name)
    rows = select(jobs.c.id, literal(name)).where(*queries.conditions(selection))
    connection.execute(insert(job_tags).from_select(["job_id", "name"], rows))


def remove_tag(connection: Connection, selection: Selection, name: str) -> None:
    selected = select(jobs.c.id).where(*queries.conditions(selection))
    connection.execute(delete(job_tags).filter_by(name=name).where(job_tags.c.job_id.in_(selected)))


def tagged_ids(connection: Connection, selection: Selection, name: str | None = None) -> list[int]:
    """The selected jobs that have this tag, or any tag if `name` is None.

    The tags are read first, since there are few of them however many jobs there are.
    """
    query = select(job_tags.c.job_id).distinct()
    if name is not None:
        query = query.filter_by(name=name)
    return queries.job_ids(connection, selection.within(list(connection.scalars(query))))


def tag_names(connection: Connection, user: str) -> list[str]:
    owner = select(jobs.c.user).where(jobs.c.id == job_tags.c.job_id).scalar_subquery()
    return sorted(connection.scalars(select(job_tags.c.name).where(owner == user).distinct()))


def set_note(connection: Connection, selection: Selection, text: str) -> None:
    """Replace the jobs' notes. Empty text removes them."""
    is_selected = queries.conditions(selection)
    selected = select(jobs.c.id).where(*is_selected)
    connection.execute(delete(job_notes).where(job_notes.c.job_id.in_(selected)))
    if text:
        rows = select(jobs.c.id, literal(text)).where(*is_selected)
        connection.execute(insert(job_notes).from_select(["job_id", "text"], rows))


def set_group_note(connection: Connection, xgroup_ids: Sequence[int], text: str) -> None:
    """Replace the groups' notes. Empty text removes them."""
    connection.execute(delete(xgroup_notes).where(xgroup_notes.c.xgroup_id.in_(xgroup_ids)))
    if text:
        rows = [{"xgroup_id": xgroup_id, "text": text} for xgroup_id in xgroup_ids]
        connection.execute(insert(xgroup_notes), rows)


def copy_to_next_attempt(connection: Connection, job_id: int, next_id: int) -> None:
    """An automatic retry goes on with the same work, so it has the same tags and note."""
    for table, column in ((job_tags, "name"), (job_notes, "text")):
        rows = select(literal(next_id), table.c[column]).where(table.c.job_id == job_id)
        connection.execute(insert(table).from_select(["job_id", column], rows))
