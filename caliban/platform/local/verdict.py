"""What a job's journal means."""

from pathlib import Path

from caliban import files
from caliban.platform import causes
from caliban.platform.api import JobStatus, Observation, Reason
from caliban.platform.local.journal import Facts
from caliban.platform.local.order import Order

_LOST = (
    "Its keeper was killed or the machine restarted, so how it ended is unknown. "
    "Its log and outputs are kept; resubmit runs it again."
)


def judge(facts: Facts, order: Order, log: Path) -> Observation:
    """The result of a job whose journal is closed."""
    returncode = facts.get("returncode")
    status, reason, message = _ending(facts, order, log)
    return Observation(
        status,
        reason,
        message,
        exit_code=returncode if returncode is None or returncode >= 0 else 128 - returncode,
        started=facts.get("started"),
        ended=facts.get("ended"),
        details={} if returncode is None else {"ret_code": returncode},
    )


def _ending(facts: Facts, order: Order, log: Path) -> tuple[JobStatus, Reason | None, str | None]:
    returncode = facts.get("returncode")
    if facts.get("ending") == "stop":
        return JobStatus.STOPPED, Reason.STOPPED, "Stopped on request."
    if facts.get("ending") == "timeout":
        return JobStatus.FAILED, Reason.TIMEOUT, f"Ran past its --timeout of {order.timeout:g}s."
    if "error" in facts:
        return JobStatus.FAILED, Reason.COULD_NOT_START, f"Could not start: {facts['error']}"
    if returncode is None:
        return JobStatus.LOST, Reason.LOST, _LOST
    if returncode == 0:
        return JobStatus.SUCCEEDED, None, None
    if facts["killed_for_memory"]:
        return JobStatus.FAILED, Reason.OUT_OF_MEMORY, causes.out_of_memory("the kernel killed it")
    project = None if order.in_place else Path(order.snapshot[2])
    return JobStatus.FAILED, *causes.explain(
        returncode, files.read_end(log, causes.LOG_END), project
    )
