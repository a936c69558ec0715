"""The files in a job's folder.

These names are a stored format. Homes that earlier releases wrote must keep opening, and a job may
be started by one release and looked at by the next.
"""

import re
from functools import cached_property
from pathlib import Path

from caliban.errors import CalibanError

# A replica's log is `log.NAME`, so these names would collide with the files beside the lead's log.
_RESERVED_REPLICA_NAMES = ("times", "cursor")
# Every name that `JobPaths` gives in a job's folder must match this, and so must temporary files.
# Anything else there is taken to be the job's. See `parent_files`.
_OWN_NAME = re.compile(
    r"outputs|work|environments|journal(\.[0-9]+)?|stop|replicas\.json|order\.json|sent|cleared"
    r"|log(\.[a-z]+-[0-9]+)?(\.times|\.cursor)?|(ticket|taken)\..+|metric-(files|copies).*|\..*"
)


def is_own_name(name: str) -> bool:
    """Whether an entry of a job's folder is Caliban's."""
    return bool(_OWN_NAME.fullmatch(name))


class JobPaths:
    """Where one job's files are. It only names them: none of them need exist."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    # The folders above it.

    @property
    def launch_folder(self) -> Path:
        """Holds the folders of all the jobs of its launch."""
        return self.folder.parent

    @property
    def jobs_root(self) -> Path:
        """Holds the folders of all launches. If it is missing, its disk is probably not mounted."""
        return self.folder.parents[1]

    # Jobs on every platform.

    @property
    def log(self) -> Path:
        """What the job printed. For a distributed job, what its lead printed."""
        return self.folder / "log"

    def replica_log(self, replica: str | None, lead: str | None = None) -> Path:
        """The log of the replica with this name. None, or the name `lead`, gives the job's log.

        Raises CalibanError for a name that would collide with another file.
        """
        if replica is None or replica == lead:
            return self.log
        if replica in _RESERVED_REPLICA_NAMES:
            raise CalibanError(
                f"A replica cannot be named {replica!r}, because Caliban uses the file "
                f"log.{replica} itself. Its backend must give it another name."
            )
        return self.folder / f"log.{replica}"

    @property
    def outputs(self) -> Path:
        """The job's working folder. An automatic retry uses that of the first attempt instead."""
        return self.folder / "outputs"

    @property
    def inherited_metrics(self) -> Path:
        """Describes the metric files that came from its parent. See `caliban.metrics.inherited`."""
        return self.folder / ".inherited"

    # Jobs that a shim runs: local and Slurm jobs.

    @cached_property  # It is used several times in each poll of each job.
    def journal(self) -> Path:
        """What happened to the job. See `caliban.runtime.journal`."""
        return self.folder / "journal"

    @cached_property
    def stop_request(self) -> Path:
        """Exists once the job has been asked to stop, and holds the time by which to kill it."""
        return self.folder / "stop"

    @property
    def log_times(self) -> Path:
        """When the log had which size, in lines of "UNIX_TIME SIZE_IN_BYTES".

        See `caliban.runtime.log_times`. A job that ends within a second has no such file.
        """
        return self.folder / "log.times"

    @property
    def environment(self) -> Path:
        """Holds environments that tools make for the job, and is removed when it ends."""
        return self.folder / "environments"

    @property
    def replica_report(self) -> Path:
        """The state of each replica of a distributed job, and which one failed it."""
        return self.folder / "replicas.json"

    # Slurm jobs.

    @property
    def slurm_request(self) -> Path:
        """What the node needs to know to run the job."""
        return self.folder / "order.json"

    def slurm_ticket(self, state: str, array: str, position: int) -> Path:
        """Says which task of which array may run the job. See `caliban.platform.slurm.tickets`."""
        return self.folder / f"{state}.{array}.{position}"

    def slurm_output(self, array: str, position: int) -> Path:
        """What Slurm itself says about a task.

        It is in the launch's folder, because sbatch takes one pattern for all tasks of an array.
        """
        return self.launch_folder / f"{array}-{position}.out"

    def earlier_journal(self, time_ns: int) -> Path:
        """Where the journal is moved when Slurm requeues the job and it starts again."""
        return self.folder / f"journal.{time_ns}"

    # Jobs whose files are on a remote platform.

    @staticmethod
    def cursor_of(log: Path) -> Path:
        """How much of the platform's log has been copied into `log`, a job's or a replica's."""
        return log.with_name(f"{log.name}.cursor")

    @property
    def recovered_log(self) -> Path:
        """Output that was recovered from a Kubernetes volume, until it has been added to `log`."""
        return self.folder / ".recovered-log"

    @property
    def metric_files(self) -> Path:
        """A folder with the copies of the job's metric files that the first release made."""
        return self.folder / "metric-files"

    @property
    def metric_files_final(self) -> Path:
        """Exists if those copies were made after the job ended, so that they cannot change."""
        return self.metric_files / ".final"

    @property
    def metric_copies(self) -> Path:
        """Holds a folder for each copy of the job's metric files. See `caliban.sync.job_files`."""
        return self.folder / "metric-copies"

    @property
    def partial_download(self) -> Path:
        """Holds a job's outputs while they are on their way from one machine to another."""
        return self.folder / ".download"

    @property
    def submission_receipt(self) -> Path:
        """Exists once the job has been sent to Vertex AI, and holds its id there once known."""
        return self.folder / "sent"

    @property
    def cleared_mark(self) -> Path:
        """Exists once the finished job has been removed from its platform."""
        return self.folder / "cleared"
