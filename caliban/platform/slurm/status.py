"""Works out a job's status from what Slurm says and what its shim wrote in the journal."""

import re
from pathlib import Path

from caliban._os import files
from caliban.platform.api import JobStatus, Observation, Reason
from caliban.platform.shim_backend import final_observation
from caliban.platform.slurm.client import ArrayTask
from caliban.platform.slurm.script import RUN_MARKER
from caliban.runtime import causes
from caliban.runtime.journal import JournalRecord
from caliban.runtime.request import JobRequest

# The states in which Slurm itself has ended a job.
_ENDED_BY_SLURM = {
    "TIMEOUT": (Reason.TIMEOUT, "Ran past its time limit."),
    "DEADLINE": (Reason.TIMEOUT, "It could not finish before its deadline."),
    "OUT_OF_MEMORY": (Reason.OUT_OF_MEMORY, causes.out_of_memory("Slurm killed it")),
    "NODE_FAIL": (Reason.NODE_FAILURE, "Its node failed."),
    "BOOT_FAIL": (Reason.NODE_FAILURE, "Its node did not boot."),
    "PREEMPTED": (Reason.EVICTED, "Preempted, and not requeued."),
    "CANCELLED": (Reason.STOPPED, "Cancelled."),
}
# A task in a state that is in neither of these two lists counts as running.
_FINAL_STATES = ("COMPLETED", "FAILED", *_ENDED_BY_SLURM)
_WAITING_STATES = (
    "PENDING",
    "CONFIGURING",
    "REQUEUED",
    "REQUEUE_HOLD",
    "REQUEUE_FED",
    "RESV_DEL_HOLD",
    "SPECIAL_EXIT",
)
_PAUSED_STATES = ("SUSPENDED", "STOPPED")
# What Slurm writes in a task's output file as it ends the task, and the state that this means.
_STATES_BY_OUTPUT = {
    "DUE TO TIME LIMIT": "TIMEOUT",
    "DUE TO NODE FAIL": "NODE_FAIL",
    "DUE TO PREEMPTION": "PREEMPTED",
    "oom.kill": "OUT_OF_MEMORY",
    r"CANCELLED AT \S+ (DUE to SIGNAL [^*]*)?\*\*\*": "CANCELLED",  # Slurm 25.05 added the signal.
}
_UNSCHEDULABLE = re.compile("PartitionTimeLimit|PartitionConfig|PartitionNodeLimit|BadConstraints")
_OVER_QUOTA = re.compile("QOS|Assoc")
_SHIM_DIED = (
    "Its shim (the process that watches it) died on the node, so how it ended is unknown. "
    "resubmit runs it again."
)


def is_final(task: ArrayTask) -> bool:
    return task.state in _FINAL_STATES


def of_live_task(task: ArrayTask, record: JournalRecord) -> Observation:
    """The status of a job whose task is waiting or running."""
    observation = Observation(
        JobStatus.RUNNING, started=record.started, restarts=record.restarts or 0
    )
    if task.state in _PAUSED_STATES:
        return observation._replace(reason=Reason.PENDING, message="Suspended by Slurm.")
    if task.state == "COMPLETING" and record.was_signalled and not record.ending:
        message = "Interrupted by Slurm, and waiting to be requeued or ended."
        return observation._replace(reason=Reason.PENDING, message=message)
    if task.state not in _WAITING_STATES:
        return observation
    waiting_for = "its turn" if task.reason in ("", "None") else task.reason
    if _UNSCHEDULABLE.search(task.reason):
        reason = Reason.UNSCHEDULABLE
        waiting_for += ", which may never change"
    elif _OVER_QUOTA.search(task.reason):
        reason = Reason.OVER_QUOTA
    else:
        reason = Reason.PENDING
    if record.is_empty:
        message = f"Pending, for {waiting_for}."
    else:
        message = f"Requeued, and waiting to start again, for {waiting_for}."
    return observation._replace(status=JobStatus.SUBMITTED, reason=reason, message=message)


def of_ended_task(
    task: ArrayTask | None, record: JournalRecord, request: JobRequest, slurm_output: Path
) -> Observation | None:
    """The final status of a job, or None if nothing says how it ended.

    `task` is None if Slurm has forgotten the task.
    """
    state = task.state if task else _state_from_output(slurm_output)
    shim_saw_the_end = record.returncode is not None or record.closed
    if shim_saw_the_end:
        observation = final_observation(record, request)
    else:
        observation = Observation(JobStatus.FAILED, started=record.started)
    observation = observation._replace(restarts=record.restarts or 0)

    # Slurm's reason counts, unless the shim ended the job or the job had already succeeded. A
    # script that exits with 0 because Slurm told it to stop has not succeeded.
    ended_before_slurm_did = shim_saw_the_end and (record.ending or record.is_success)
    if state in _ENDED_BY_SLURM and not ended_before_slurm_did:
        reason, message = _ENDED_BY_SLURM[state]
        status = JobStatus.STOPPED if state == "CANCELLED" else JobStatus.FAILED
        return observation._replace(status=status, reason=reason, message=message)
    if observation.status is JobStatus.SUCCEEDED and record.was_signalled:
        # During a preemption's grace time, for one, Slurm signals a job and lets it end by itself.
        message = "Slurm sent it SIGTERM, so it did not run to its end."
        return observation._replace(status=JobStatus.FAILED, reason=Reason.EVICTED, message=message)
    if shim_saw_the_end and observation.status is not JobStatus.LOST:
        return observation

    # The journal has no result, so all that is left is how the shim's own process ended.
    if state == "COMPLETED" and not record.is_empty:
        # The shim exits with 0 only if the job did. The filesystem has yet to show its last lines.
        return observation._replace(status=JobStatus.SUCCEEDED, exit_code=0)
    if state == "FAILED" and record.started is not None:
        return observation._replace(status=JobStatus.LOST, reason=Reason.LOST, message=_SHIM_DIED)
    if state == "FAILED":
        log_end = files.read_end(request.paths.log, 300).decode(errors="replace").strip()
        message = f"Could not start: Caliban's shim failed on the node. {log_end}"
        return observation._replace(reason=Reason.COULD_NOT_START, message=message.strip())
    return None


def _state_from_output(slurm_output: Path) -> str | None:
    """How Slurm ended a task, going by its output file, which outlasts Slurm's memory of it."""
    text = files.read_end(slurm_output, 4096).decode(errors="replace")
    _, _, about_last_run = text.rpartition(RUN_MARKER)
    for pattern, state in _STATES_BY_OUTPUT.items():
        if re.search(pattern, about_last_run):
            return state
    return None
