"""Turns the user's text into names and labels that Kubernetes accepts."""

import hashlib
import re

from caliban.platform.api import JobRef
from caliban.platform.kubernetes import Json

# The keys of the labels that Caliban puts on its objects.
MANAGED_BY = "app.kubernetes.io/managed-by"
LAUNCH = "caliban/launch"
JOB = "caliban/job"
XGROUP = "caliban/xgroup"
USER = "caliban/user"
# The name under which we record the only pod of a job that is not distributed.
SINGLE_REPLICA = "main"

_MAX_LABEL_LENGTH = 63
# A pod's name may have 63 characters, and those of a TrainJob add a long suffix to the job's name.
_MAX_NAME_LENGTH = 47
_LABEL_VALUE = re.compile(r"(?:[A-Za-z0-9](?:[\w.-]{0,61}[A-Za-z0-9])?)?", re.ASCII)
_DNS_LABEL = r"[a-z0-9](?:[a-z0-9-]*[a-z0-9])?"
DNS_NAME = re.compile(rf"(?!.{{254}}){_DNS_LABEL}(?:\.{_DNS_LABEL})*")


def label_value(text: str) -> str:
    """A valid label value. If the text has to be changed, a hash keeps it distinct from others."""
    if _LABEL_VALUE.fullmatch(text):
        return text
    suffix = "-" + hashlib.sha256(text.encode(errors="replace")).hexdigest()[:10]
    readable = re.sub(r"[^\w.-]+", "-", text, flags=re.ASCII)[: _MAX_LABEL_LENGTH - len(suffix)]
    return (readable + suffix).lstrip("-_.")


def label_key(text: str) -> str:
    """A valid label key. A prefix such as `example.com/` is kept if it is valid."""
    prefix, slash, name = text.rpartition("/")
    if slash and name and DNS_NAME.fullmatch(prefix):
        return f"{prefix}/{label_value(name)}"
    return label_value(text or " ")  # Unlike a value, a key may not be empty.


def object_name(job: JobRef, prefix: str | None) -> str:
    """The name of the job's object. It never changes, so submitting twice makes only one."""
    imported = imported_name(job)
    if imported:
        return imported
    unique_suffix = job.name.removeprefix("caliban")
    readable = re.sub(r"[^a-z0-9]+", "-", (prefix or "").lower()).lstrip("-0123456789")
    readable = readable[: _MAX_NAME_LENGTH - len(unique_suffix)].rstrip("-")
    return (readable or "caliban") + unique_suffix


def imported_name(job: JobRef) -> str | None:
    """The name of the object, if Google's Caliban submitted the job. It set none of our labels."""
    imported = job.details.get("job")
    return str(imported["metadata"]["name"]) if imported else None


def owner_reference(owner: Json) -> Json:
    """Has Kubernetes delete an object once this one, as the cluster returned it, has gone."""
    return {
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": owner["metadata"]["name"],
        "uid": owner["metadata"]["uid"],
    }
