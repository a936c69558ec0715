"""Gathers all that `show` and the dashboard tell about one job, from its records and its files."""

from itertools import islice

from caliban._os import files, waiting
from caliban.client import job_views
from caliban.client.values import JobDetails, Log, OutputFile, Replica, StateChange
from caliban.errors import CalibanError
from caliban.metrics import links
from caliban.platform.shim_backend import CHANGED_LINKS, PARENT_FILES, UNCHECKED_LINKS
from caliban.states import JobStatus
from caliban.store import lineage, metrics, queries
from caliban.store.records import JobRecord, Selection
from caliban.sync import log_view, logs, parent_outputs
from caliban.sync.launches import Launch, Launches
from caliban.sync.reconcile import SyncReport

# The keys under which backends store a job's name on their platform.
_REMOTE_NAME_KEYS = ("name", "slurm_id", "jobId")
_LOG_BYTES_WITH_LINKS = 2**20


def current_log(launch: Launch, record: JobRecord, replica: str | None) -> Log:
    """The job's log file, brought up to date as far as that can be done."""
    path = logs.path(launch, record, replica)
    try:
        with waiting.announced(f"copying the log of job {record.id}"):
            logs.refresh(launch, record, replica)
    except CalibanError as error:
        return Log(path, f"This log may be incomplete: {error}")
    return Log(path, None)


def _first_links(log: Log) -> list[str]:
    """Those near the start of the log, since a running job's metrics may not have been read yet."""
    try:
        with open(log.path, "rb") as file:
            return links.announced(file.read(_LOG_BYTES_WITH_LINKS))
    except OSError:
        return []


def details(
    launches: Launches, record: JobRecord, report: SyncReport, log_lines: int, max_outputs: int
) -> JobDetails:
    launch = launches.of(record)
    summary = job_views.job(record, launch, report)
    log = current_log(launch, record, summary.failed_replica)
    with launches.history.read() as connection:
        stored_links = metrics.links(connection, Selection(ids=[record.id])).get(record.id, [])
        changes = queries.state_changes(connection, record)
        children = lineage.children_of(connection, record.id)
        newest_attempt = queries.newest_attempt(connection, record.id)
    outputs = None
    if summary.output_dir and record.status.is_terminal() and not log.problem:
        names = islice(files.walk(summary.output_dir), max_outputs)
        outputs = [OutputFile(name, (summary.output_dir / name).lstat().st_size) for name in names]
    remote_names = [record.details[key] for key in _REMOTE_NAME_KEYS if record.details.get(key)]
    env = record.spec.get("env")
    return JobDetails(
        job=summary,
        newest_attempt=newest_attempt,
        host=launch.host,
        command=job_views.with_picks(
            record.spec.get("command") or [*launch.code.command, *record.args], record, launch
        ),
        code=launch.code_of(record),
        history=[StateChange(status, at) for status, at in changes],
        replicas=[
            Replica(
                name=replica["name"],
                state=replica["state"],
                restarts=replica["restarts"],
                exit_code=replica["exit_code"],
                pod=replica.get("pod"),
            )
            for replica in record.details.get("replicas", ())
        ],
        replica_warning=record.details.get("warning"),
        remote_name=remote_names[0] if remote_names else None,
        namespace=record.spec.get("metadata", {}).get("namespace"),
        env=env if isinstance(env, dict) else {},
        env_from_shell=record.spec.get("env_from_shell", ()),
        log=log,
        log_tail=log_view.last_lines(log.path, log_lines),
        is_log_live=record.status is JobStatus.RUNNING and summary.output_dir is not None,
        outputs=outputs,
        can_fetch_outputs=record.started is not None and launch.keeps_outputs,
        wandb_urls=links.joined(stored_links, _first_links(log)),
        changed_links=record.details.get(CHANGED_LINKS, ()),
        unchecked_links=record.details.get(UNCHECKED_LINKS, ()),
        parent_files=record.details.get(PARENT_FILES, ()),
        inputs=record.inputs,
        params_file=launch.config.passing.params_file,
        like=record.like_id,
        children=children,
        pruned=record.details.get(parent_outputs.PRUNED, ()),
        spec=record.spec,
        platform_details=record.details,
    )
