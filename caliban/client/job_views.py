"""Builds the value that describes a job in a list, from its row and its launch."""

from caliban.client.values import Job
from caliban.errors import UsageError
from caliban.results import parameters
from caliban.results.job_columns import Cost
from caliban.store import queries
from caliban.store.history import History
from caliban.store.records import JobRecord
from caliban.sweep import templates
from caliban.sync.launches import Launch
from caliban.sync.reconcile import SyncReport


def no_such_job(job_id: int) -> UsageError:
    return UsageError(f"There is no job {job_id}. caliban status lists the jobs.")


def require_record(history: History, job_id: int) -> JobRecord:
    with history.read() as connection:
        record = queries.job_record(connection, job_id)
    if record is None:
        raise no_such_job(job_id)
    return record


def job(record: JobRecord, launch: Launch, report: SyncReport) -> Job:
    return Job(
        id=record.id,
        experiment_id=record.experiment_id,
        attempt=record.attempt,
        retry_of=record.retry_of,
        superseded=record.superseded,
        restarts=record.restarts,
        exit_code=record.exit_code,
        xgroup=record.xgroup,
        user=record.user,
        platform=str(record.platform),
        status=record.status,
        container=record.container,
        code=launch.code.code,
        output_dir=launch.output_dir(record) if _has_outputs_here(launch, record) else None,
        url=record.url,
        reason=record.reason,
        message=record.message,
        args=with_picks(record.args, record, launch),
        params=record.params,
        parameters=parameters.of_job(record, launch),
        created=record.created,
        started=record.started,
        ended=record.ended,
        checked=report.checked.get(record.id, record.checked),
        stale=record.id in report.stale,
        is_stopping=record.stop_grace is not None and not record.status.is_terminal(),
        was_refused=record.details.get("refused", False),
        failed_replica=record.details.get("failed_replica"),
        tags=record.tags,
        note=record.note,
        host=launch.host if launch.record else None,
        parent=record.parent_id,
        cost=Cost.of(record),
    )


def _has_outputs_here(launch: Launch, record: JobRecord) -> bool:
    if not launch.has_files_here or launch.is_only_in_store(record):
        return False
    return launch.is_from_this_home or launch.code.work_dir is not None


def with_picks(words: list[str], record: JobRecord, launch: Launch) -> list[str]:
    """A job that was planned before its parent had ended has placeholders for `--pick`."""
    if not record.inputs.picks:
        return words
    picked = templates.picked_words(record.inputs.picks, launch.config.passing.arg_style)
    return [picked.get(word, word) for word in words]
