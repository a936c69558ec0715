"""Which host runs each launch that was made with `--host`."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, exists, func, insert, select, update

from caliban.states import DEFAULT_GRACE
from caliban.store import queries
from caliban.store.records import Selection
from caliban.store.tables import jobs, launch_hosts, launches


class Remote(NamedTuple):
    """A history on a host. Each laptop has its own there."""

    destination: str  # As ssh is given it.
    history: str


class HostedLaunch(NamedTuple):
    launch_id: int
    destination: str
    history: str
    # The token of the sweep's first launch. A sweep has one launch for each of its hosts. It is
    # None for an imported launch, since only the laptop that made a job may hand it over.
    sweep: str | None
    search_stop_grace: float | None = None  # Set by a stop, while its search has jobs to choose.
    is_forgotten: bool = False  # The user has said that the host is gone for good.

    @property
    def remote(self) -> Remote:
        return Remote(self.destination, self.history)

    @property
    def is_imported(self) -> bool:
        return self.sweep is None


_ALL = select(*(launch_hosts.c[name] for name in HostedLaunch._fields)).order_by("launch_id")


def job_is_hosted() -> ColumnElement[bool]:
    """A WHERE clause on the table `jobs`."""
    return exists().where(launch_hosts.c.launch_id == jobs.c.launch_id)


def launch_is_hosted() -> ColumnElement[bool]:
    """A WHERE clause on the table `launches`."""
    return exists().where(launch_hosts.c.launch_id == launches.c.id)


def add(connection: Connection, hosted: HostedLaunch) -> None:
    connection.execute(insert(launch_hosts), hosted._asdict())


def get(connection: Connection, launch_id: int) -> HostedLaunch | None:
    row = connection.execute(_ALL.filter_by(launch_id=launch_id)).first()
    return HostedLaunch._make(row) if row else None


def of_user(connection: Connection, user: str) -> list[HostedLaunch]:
    """Those that may be asked about. Only their owner can log in where they are."""
    is_own = launch_hosts.c.launch_id.in_(select(launches.c.id).filter_by(user=user))
    query = _ALL.where(is_own, ~launch_hosts.c.is_forgotten)
    return list(map(HostedLaunch._make, connection.execute(query)))


def imported_from(connection: Connection, history: str) -> list[int]:
    """The ids of the launches that were imported from this history on a host."""
    query = select(launch_hosts.c.launch_id).filter_by(history=history, sweep=None)
    return list(connection.scalars(query))


def any_exist(connection: Connection) -> bool:
    return connection.scalar(select(launch_hosts.c.launch_id).limit(1)) is not None


def hosted_job_ids(connection: Connection, ids: Sequence[int]) -> list[int]:
    if not any_exist(connection):
        return []
    query = select(jobs.c.id).where(*queries.conditions(Selection(ids=ids)), job_is_hosted())
    return list(connection.scalars(query))


def request_search_stop(connection: Connection, selection: Selection, grace: float | None) -> None:
    """A host may have chosen trials that are not known here, so it is told to stop the launch."""
    requested = func.coalesce(grace, launches.c.options["grace"].as_float(), DEFAULT_GRACE)
    is_searching = (launches.c.planned > 0, *queries.launch_conditions(selection))
    own_launch = launches.c.id == launch_hosts.c.launch_id
    connection.execute(
        update(launch_hosts)
        .where(exists().where(own_launch, *is_searching))
        .values(search_stop_grace=select(requested).where(own_launch).scalar_subquery())
    )


def forget(connection: Connection, launch_ids: Collection[int]) -> None:
    is_chosen = launch_hosts.c.launch_id.in_(launch_ids)
    connection.execute(update(launch_hosts).where(is_chosen).values(is_forgotten=True))
    connection.execute(update(launches).where(launches.c.id.in_(launch_ids)).values(planned=0))
