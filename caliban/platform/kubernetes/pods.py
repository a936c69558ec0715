"""Reads one pod's status: why it is waiting, or how it ended."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass

from caliban.platform import container_init
from caliban.platform.api import Reason
from caliban.platform.container_init import Ending
from caliban.platform.kubernetes import Json
from caliban.runtime import causes, times

IMAGE_PULL_TIMEOUT = 15 * 60  # Seconds of failed pulls after which a job is given up.
_NO_SUCH_IMAGE = re.compile(r"not found|manifest unknown|does not exist", re.I)
_PULL_REFUSED = re.compile(r"denied|unauthorized|403 Forbidden|no basic auth credentials", re.I)
_PULL_ADVICE = (
    "If the name is right, the cluster lacks permission to pull it: give an --image_pull_secret, "
    "or let the nodes' account read the registry."
)
# The kubelet's words for a pod that it evicts for its own use of disk, or to relieve its node.
_OVER_DISK_LIMIT = re.compile(r"ephemeral.*exceeds|exceeded its local ephemeral|EmptyDir.*exceeds")
_NODE_PRESSURE = re.compile(r"The node was low on resource: ([\w-]+)")


@dataclass(frozen=True)
class Cause:
    """Why a pod or a job is waiting, or has failed."""

    reason: Reason
    message: str
    # Waiting will not help, though Kubernetes would wait for ever. Caliban must end the job itself.
    is_fatal: bool = False
    # The pod refers to a claim or a Secret that does not exist, or not yet.
    is_missing_object: bool = False
    replica: str | None = None  # The replica that the message names, in a distributed job.


TIMED_OUT = Cause(Reason.TIMEOUT, "Ran past its --timeout.")


class Pod:
    """A pod, and the one container in it that runs the job.

    That container is found by name, because a service mesh may have put others before it. If there
    is none of that name, as in another tool's pod, the first is used.
    """

    def __init__(self, pod: Json, container: str) -> None:
        self.json = pod
        self.name: str = pod["metadata"]["name"]
        self.uid: str = pod["metadata"].get("uid", self.name)
        self.created = times.seconds(pod["metadata"].get("creationTimestamp")) or 0
        container_names = [item["name"] for item in pod["spec"]["containers"]]
        self.container: str = container if container in container_names else container_names[0]

        self._status: Json = pod.get("status") or {}
        statuses = {item["name"]: item for item in self._status.get("containerStatuses") or ()}
        self._container_status: Json = statuses.get(self.container, {})
        self._container_state: Json = self._container_status.get("state") or {}
        self._termination = self._find_termination()

    @property
    def phase(self) -> str:
        return str(self._status.get("phase", "Pending"))

    @property
    def is_running(self) -> bool:
        """Whether a command can be run in the job's container now."""
        return "running" in self._container_state

    @property
    def has_finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def is_terminating(self) -> bool:
        """Whether the pod is being deleted."""
        return "deletionTimestamp" in self.json["metadata"]

    @property
    def restarts(self) -> int:
        return int(self._container_status.get("restartCount", 0))

    @property
    def exit_code(self) -> int | None:
        """The script's own. None if it has not ended, or was cut short."""
        return None if self.ending else self._termination.get("exitCode")

    @property
    def ending(self) -> Ending | None:
        """How the script was cut short, if its container's first process says that it was."""
        return container_init.ending_of(self._termination.get("exitCode"))

    @property
    def has_node(self) -> bool:
        return bool(self.json["spec"].get("nodeName"))

    @property
    def image_id(self) -> str:
        return str(self._container_status.get("imageID", ""))

    @property
    def started(self) -> float | None:
        run = self._termination or self._container_state.get("running") or {}
        return times.seconds(run.get("startedAt"))

    @property
    def ended(self) -> float | None:
        return times.seconds(self._termination.get("finishedAt"))

    @property
    def was_disrupted(self) -> bool:
        """Whether it was evicted or preempted."""
        return self._condition("DisruptionTarget").get("status") == "True"

    @property
    def was_interrupted(self) -> bool:
        """Whether it was evicted, preempted or deleted."""
        return self.was_disrupted or self.is_terminating or self.ending is Ending.INTERRUPTED

    @property
    def was_evicted(self) -> bool:
        """Whether its node evicted it. The node then removes its log."""
        return self._status.get("reason") == "Evicted"

    @property
    def broke_a_limit(self) -> bool:
        """Whether its node ended it for passing its own limit on time or disk."""
        is_over_disk = self.was_evicted and _OVER_DISK_LIMIT.search(self._status.get("message", ""))
        return bool(is_over_disk) or self._status.get("reason") == "DeadlineExceeded"

    @property
    def lacking_resource(self) -> str | None:
        """What its node ran short of, such as `memory`, if it was evicted for that."""
        pressure = _NODE_PRESSURE.search(self._status.get("message", ""))
        return pressure[1] if pressure and self.was_evicted else None

    def waiting_cause(self, events: Sequence[Json]) -> Cause | None:
        """What keeps the pod from starting, if anything. `events` are those about this pod."""
        scheduled = self._condition("PodScheduled")
        if scheduled.get("status") == "False":
            return _scheduling_cause(scheduled.get("message", ""))
        for status in (*self._status.get("initContainerStatuses", ()), self._container_status):
            cause = self._container_waiting_cause(status.get("state", {}).get("waiting") or {})
            if cause:
                return cause
        if self.phase == "Pending":
            for event in events:
                if event["reason"] in ("FailedMount", "FailedAttachVolume"):
                    detail = _as_sentence(event["message"])
                    return Cause(Reason.VOLUME, f"Waiting for a volume: {detail}")
        return None

    def failure_cause(self) -> Cause | None:
        """Why the pod or its container failed, if it did."""
        pod_reason = self._status.get("reason")
        detail = _as_sentence(self._status.get("message", ""))
        container_reason = self._termination.get("reason")
        if pod_reason == "DeadlineExceeded":
            return TIMED_OUT
        if self.was_evicted:
            advice = " Use less, or give each job more with --disk." if self.broke_a_limit else ""
            return Cause(Reason.EVICTED, f"Evicted: {detail}{advice}")
        if self.ending:
            return Cause(*container_init.EXPLANATIONS[self.ending])
        if container_reason == "OOMKilled":
            return Cause(Reason.OUT_OF_MEMORY, causes.out_of_memory("OOMKilled"))
        if container_reason in ("StartError", "ContainerCannotRun"):
            message = f"Could not start: {self._termination.get('message')}"
            return Cause(Reason.COULD_NOT_START, message)
        if self.exit_code:
            # Our pod template has Kubernetes put the end of the log in this message.
            log_end = self._termination.get("message", "").encode(errors="replace")
            reason, message = causes.explain(causes.as_returncode(self.exit_code), log_end)
            return Cause(reason, message)
        if self.phase == "Failed":
            detail = detail or pod_reason or "no reason given."
            return Cause(Reason.PLATFORM_ERROR, f"Its pod failed: {detail}")
        return None

    def _find_termination(self) -> Json:
        """The record of how the container exited, or nothing if it never has."""
        current = self._container_state.get("terminated")
        previous = self._container_status.get("lastState", {}).get("terminated")
        if self.is_terminating:
            # The current exit was caused by the deletion, so the one before it says more.
            return previous or current or {}
        return current or previous or {}

    def _container_waiting_cause(self, waiting: Json) -> Cause | None:
        reason = waiting.get("reason", "")
        detail = _as_sentence(waiting.get("message", ""))
        if "Image" in reason or reason == "RegistryUnavailable":
            if _PULL_REFUSED.search(detail):
                message = f"Cannot pull the image: {detail} {_PULL_ADVICE}"
                return Cause(Reason.IMAGE_PULL, message, is_fatal=True)
            is_fatal = self._is_pull_fatal(reason, detail)
            return Cause(Reason.IMAGE_PULL, f"Cannot pull the image: {detail}", is_fatal=is_fatal)
        if reason.startswith(("CreateContainer", "RunContainer")):
            message = f"Cannot start yet: {detail}"
            return Cause(Reason.COULD_NOT_START, message, is_missing_object="not found" in detail)
        return None

    def _is_pull_fatal(self, reason: str, detail: str) -> bool:
        if reason in ("InvalidImageName", "ErrImageNeverPull") or _NO_SUCH_IMAGE.search(detail):
            return True
        first_attempt = times.seconds(self._status.get("startTime"))
        return first_attempt is not None and time.time() - first_attempt > IMAGE_PULL_TIMEOUT

    def _condition(self, condition_type: str) -> Json:
        conditions = self._status.get("conditions") or ()
        return next((item for item in conditions if item["type"] == condition_type), {})


def _scheduling_cause(scheduler_message: str) -> Cause:
    # The scheduler ends its message with remarks about preemption, which do not help the user.
    detail = _as_sentence(scheduler_message.partition(" preemption:")[0].replace(". not found", ""))
    is_missing_object = "not found" in detail
    if "persistentvolumeclaim" in detail.lower():
        message = f"Waiting for a volume: {detail.rpartition('available: ')[2]}"
        return Cause(Reason.VOLUME, message, is_missing_object=is_missing_object)
    message = f"No node fits: {detail}"
    return Cause(Reason.UNSCHEDULABLE, message, is_missing_object=is_missing_object)


def _as_sentence(text: str) -> str:
    """The text with exactly one full stop at its end, unless it is empty."""
    text = text.strip()
    return text.rstrip(".") + "." if text else ""
