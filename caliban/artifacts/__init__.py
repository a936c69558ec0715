"""The artifact store: a folder or a bucket that holds a team's frozen code, logs and outputs.

    code/HISTORY/manifests/DIGEST     A snapshot's manifest. See `code`.
    code/HISTORY/contents/DIGEST      One of its files.
    jobs/LAUNCH/JOB/log/OFFSET-WRITER A piece of a job's log. See `logs`.
    jobs/LAUNCH/JOB/outputs/index     The list of its outputs. See `outputs`.
    jobs/LAUNCH/JOB/outputs/ID.PART   A part of one of them.
    jobs/LAUNCH/JOB/saved             It is empty. A pod writes it once its outputs are uploaded.
    jobs/LAUNCH/JOB/inherited/...     A record of the metric files that came from its parent.

HISTORY and LAUNCH are their random tokens. These names are a stored format.

Every member can write to the store, so nothing that is read from it is trusted.

`pod` runs inside jobs' pods, with only the modules that `pod_program` lists. So those modules
import nothing else of Caliban's.
"""

POD_FOLDER = "/caliban/store"  # Where a pod keeps the program that uploads, and its log.
# The prefixes, under a job's key, of what its later attempts go on using.
SHARED_BY_ATTEMPTS = ("outputs/", "inherited/")


def job_key(launch_token: str, number: int | str) -> str:
    return f"jobs/{launch_token}/{number}"


def log_key(launch_token: str, number: int | str, replica: str | None = None) -> str:
    """`replica` is None for a job's own log, which is that of its lead."""
    return f"{job_key(launch_token, number)}/log" + (f".{replica}" if replica else "")


def outputs_key(launch_token: str, number: int | str) -> str:
    return f"{job_key(launch_token, number)}/outputs"


def inherited_key(launch_token: str, number: int | str) -> str:
    return f"{job_key(launch_token, number)}/inherited"


def receipt_key(launch_token: str, number: int | str) -> str:
    return f"{job_key(launch_token, number)}/saved"
