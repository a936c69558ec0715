"""Fetches the state of many jobs with a few list calls, however many jobs there are."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from caliban.platform.api import JobRef, Unreachable
from caliban.platform.kubernetes import Json, names
from caliban.platform.kubernetes.client import ApiError, Client
from caliban.platform.kubernetes.kinds import Kind

# With more jobs than this, the selector names their launches, which keeps the URL short.
_MAX_JOBS_IN_SELECTOR = 40
_EVENT_SELECTORS = ("type=Warning", "type=Normal,involvedObject.kind!=Pod")


class BatchQuery:
    """What one cluster says about some jobs. Making one raises Unreachable if it cannot be asked.

    `objects` and `pods` are keyed by Caliban's name for the job.
    """

    def __init__(self, client: Client, kind: Kind, jobs: Sequence[JobRef]) -> None:
        self._client = client
        self.objects: dict[str, Json] = {}
        self.pods: dict[str, list[Json]] = defaultdict(list)
        selector = _label_selector(jobs)
        try:
            # Objects come first, so that a finished job is never paired with older pod states.
            for job_object in client.find(kind.resource, labelSelector=selector):
                self.objects[_job_name(job_object)] = job_object
            for pod in client.find("v1/pods", labelSelector=selector):
                self.pods[_job_name(pod)].append(pod)
            for job in jobs:
                self._add_if_imported(kind, job)
        except ApiError as error:
            raise Unreachable(str(error)) from error

    @cached_property
    def events(self) -> dict[str, list[Json]]:
        """Events, by the uid of their object. They only add detail, so a refusal is ignored."""
        events = defaultdict(list)
        with suppress(ApiError):
            for selector in _EVENT_SELECTORS:
                for event in self._client.find("v1/events", fieldSelector=selector):
                    events[event["involvedObject"].get("uid")].append(event)
        return events

    @cached_property
    def kills(self) -> list[Json]:
        """The events in which a node says that it is stopping a container that still runs."""
        try:
            return self._client.find("v1/events", fieldSelector="reason=Killing")
        except ApiError:
            return []

    @cached_property
    def service_counts(self) -> Counter[str] | None:
        """How many Services each object owns, by its uid. None if we may not list Services."""
        try:
            services = self._client.find("v1/services")
        except ApiError:
            return None
        return Counter(
            owner["uid"]
            for service in services
            for owner in service["metadata"].get("ownerReferences", ())
        )

    def _add_if_imported(self, kind: Kind, job: JobRef) -> None:
        name = names.imported_name(job)
        job_object = self._client.get(kind.resource, name) if name else None
        if job_object:
            self.objects[job.name] = job_object
            self.pods[job.name] = list_pods(self._client, job)


def list_pods(client: Client, job: JobRef) -> list[Json]:
    imported_name = names.imported_name(job)
    selector = f"job-name={imported_name}" if imported_name else _label_selector([job])
    return client.find("v1/pods", labelSelector=selector)


def _label_selector(jobs: Sequence[JobRef]) -> str:
    if len(jobs) <= _MAX_JOBS_IN_SELECTOR:
        return f"{names.JOB} in ({','.join(job.name for job in jobs)})"
    return f"{names.LAUNCH} in ({','.join({job.launch for job in jobs})})"


def _job_name(labelled_object: Json) -> str:
    return str(labelled_object["metadata"]["labels"].get(names.JOB))
