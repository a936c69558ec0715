"""Names and labels that Kubernetes accepts, whatever the user's text."""

import hashlib
import re

from caliban.platform.api import JobRef

MANAGED_BY = "app.kubernetes.io/managed-by"
LAUNCH = "caliban/launch"
JOB = "caliban/job"
XGROUP = "caliban/xgroup"
USER = "caliban/user"
LONE = "main"  # The only replica of a job that is not distributed.
_LONGEST_LABEL = 63
_LONGEST_NAME = 47  # What is left after the endings that a TrainJob's pods get.
_VALUE = re.compile(r"(?:[A-Za-z0-9](?:[\w.-]{0,61}[A-Za-z0-9])?)?", re.ASCII)
_DNS_LABEL = r"[a-z0-9](?:[a-z0-9-]*[a-z0-9])?"
DNS_NAME = re.compile(rf"(?!.{{254}}){_DNS_LABEL}(?:\.{_DNS_LABEL})*")


def label_value(text: str) -> str:
    """Different texts give different values."""
    if _VALUE.fullmatch(text):
        return text
    ending = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:10]
    readable = re.sub(r"[^\w.-]+", "-", text, flags=re.ASCII)[: _LONGEST_LABEL - len(ending) - 1]
    return f"{readable}-{ending}".lstrip("-_.")


def label_key(text: str) -> str:
    prefix, slash, name = text.rpartition("/")
    if slash and name and DNS_NAME.fullmatch(prefix):
        return f"{prefix}/{label_value(name)}"
    return label_value(text or " ")


def of_job(job: JobRef, prefix: str | None) -> str:
    """The name of the job's object. It is fixed before submission, so a repeat adopts it."""
    if imported := job.details.get("job"):
        return str(imported["metadata"]["name"])
    unique = job.name.removeprefix("caliban")
    words = re.sub(r"[^a-z0-9]+", "-", (prefix or "").lower()).lstrip("-0123456789")
    return (words[: _LONGEST_NAME - len(unique)].rstrip("-") or "caliban") + unique
