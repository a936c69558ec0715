"""The application layer: everything that a user can do, as calls that return typed values.

The command line, the dashboard and `caliban.api` all work through a `Client`:

    with Client(notify=print) as client:
        group = client.jobs.select(JobQuery(xgroups=["tuning"]))
        client.jobs.refresh(group)
        for job in client.jobs.iterate(group):
            print(job.id, job.status)

A client never prints, asks a question, reads the working folder or installs a signal handler. It
raises `CalibanError` for failures, and passes notices to `notify`. Use one from one thread at a
time.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from caliban.client.session import Session

if TYPE_CHECKING:
    from caliban.client.admin import Admin
    from caliban.client.browsing import Browsing
    from caliban.client.clusters import Clusters
    from caliban.client.curves import Curves
    from caliban.client.files import JobFiles
    from caliban.client.hosts import Hosts
    from caliban.client.images import Images
    from caliban.client.jobs import Jobs
    from caliban.client.labels import Labels
    from caliban.client.launching import Launcher
    from caliban.client.planning import Planner
    from caliban.client.results import Results
    from caliban.client.uploads import Uploads


class Client:
    """Its attributes group the operations by subject.

    Each is imported on first use, so that a command pays only for the libraries that it needs.
    """

    def __init__(
        self, notify: Callable[[str], None], explain: Callable[[str], None] | None = None
    ) -> None:
        """`explain` is told which jobs each selector chose. By default, `notify` is."""
        self._session = Session(notify, explain)

    def has_history(self) -> bool:
        """Whether there is one yet. Asking does not create it."""
        from caliban.store.history import History

        return History.exists()

    def expect_launch(self) -> None:
        """Have a supervisor start up meanwhile, for a launch on this machine that is to come."""
        from caliban.supervisor.standby import Standby

        with suppress(OSError):  # The launch then starts one in the usual way.
            self._session.standby = self._session.standby or Standby()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *exception: object) -> None:
        self._session.close()

    @cached_property
    def planner(self) -> "Planner":
        """Plan a run, and preview its jobs."""
        from caliban.client.planning import Planner

        return Planner(self._session)

    @cached_property
    def launcher(self) -> "Launcher":
        """Start plans, resubmit jobs, and resume paused queues."""
        from caliban.client.launching import Launcher

        return Launcher(self._session)

    @cached_property
    def jobs(self) -> "Jobs":
        """Select, list, watch, stop and delete jobs."""
        from caliban.client.jobs import Jobs

        return Jobs(self._session)

    @cached_property
    def labels(self) -> "Labels":
        """Put tags and notes on jobs and groups."""
        from caliban.client.labels import Labels

        return Labels(self._session)

    @cached_property
    def files(self) -> "JobFiles":
        """Read jobs' logs, and copy their outputs."""
        from caliban.client.files import JobFiles

        return JobFiles(self._session)

    @cached_property
    def uploads(self) -> "Uploads":
        """Tell what has not reached the artifact store, and wait for it."""
        from caliban.client.uploads import Uploads

        return Uploads(self._session)

    @cached_property
    def results(self) -> "Results":
        """Read metrics, and rank and compare jobs."""
        from caliban.client.results import Results

        return Results(self._session)

    @cached_property
    def curves(self) -> "Curves":
        """Load the curves of jobs, and their means, for charts."""
        from caliban.client.curves import Curves

        return Curves(self._session)

    @cached_property
    def browsing(self) -> "Browsing":
        """Notice changes, and look at jobs' outputs, set-up and code."""
        from caliban.client.browsing import Browsing

        return Browsing(self._session)

    @cached_property
    def images(self) -> "Images":
        """Build a project's image, and run programs in it."""
        from caliban.client.images import Images

        return Images(self._session)

    @cached_property
    def clusters(self) -> "Clusters":
        """List, create and delete clusters and what runs on them."""
        from caliban.client.clusters import Clusters

        return Clusters(self._session)

    @cached_property
    def hosts(self) -> "Hosts":
        """List and check the machines that `--host` names, and import launches from them."""
        from caliban.client.hosts import Hosts

        return Hosts(self._session)

    @cached_property
    def admin(self) -> "Admin":
        """Check the set-up, collect garbage, and import histories."""
        from caliban.client.admin import Admin

        return Admin(self._session)
