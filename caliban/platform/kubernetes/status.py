"""Works out a job's state from its object, its pods and the events about them.

A pod that has been replaced soon disappears from the cluster, so each observation also records
what it saw in the job's details, and the next one builds on that. The keys are:

- `pods`: the uid of every pod seen so far, oldest first, by replica.
- `replicas`, for a distributed job: the name, pod, state, exit code and restarts of each replica.
- `failed_replica`, for a distributed job that failed: the replica that its message names.
- `pod`, for any other job: the name of its newest pod.
- `unseen_pods`, for such a job: true if the cluster shows that it had a pod which we never saw.
- `ran`: true once any of its pods has, or may have, started.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from caliban.platform import container_init
from caliban.platform.api import JobStatus, Observation, Reason
from caliban.platform.kubernetes import Json
from caliban.platform.kubernetes.kinds import Kind
from caliban.platform.kubernetes.names import SINGLE_REPLICA
from caliban.platform.kubernetes.pods import TIMED_OUT, Cause, Pod
from caliban.platform.replicas import FAILED_REPLICA, ReplicaGroup
from caliban.runtime import causes, times
from caliban.text import phrases

SUSPENDED = Cause(Reason.PENDING, "Suspended, until its queue admits it.")
_POD_CREATED_EVENTS = ("SuccessfulCreate", "SuccessfulCreatePod")
_KILLED_EXIT_CODE = 137
# A job that its node evicts this often, for want of the same resource, is probably the cause.
_MAX_PRESSURE_EVICTIONS = 3
_FLAGS_BY_RESOURCE = {"memory": "--memory", "ephemeral-storage": "--disk"}
# How the Job controller says why a rule of the pod failure policy failed the Job.
_EXIT_CODE_IN_CONDITION = re.compile(r"failed with exit code ([0-9]+)")
_INTERRUPTED_AND_COMPLETE = Cause(
    Reason.EVICTED,
    "Evicted or deleted while it ran. It exited with code 0, so Kubernetes did not restart it.",
)
_MAY_HAVE_BEEN_INTERRUPTED = (
    "Exited with code 0, but may have been interrupted. Its pod and its events are gone, and an "
    "--image_tag leaves no other record of that. Check that its log is whole."
)


@dataclass(frozen=True)
class _State:
    status: JobStatus
    cause: Cause | None = None
    exit_code: int | None = None


def pods_by_replica(
    kind: Kind, group: ReplicaGroup | None, pod_objects: Sequence[Json]
) -> dict[str, list[Pod]]:
    """Each replica's pods, oldest first. A replica has several if one has been replaced."""
    pods = [Pod(pod, kind.container) for pod in pod_objects]
    # Creation times are in whole seconds. Within one second, the finished pod is the older.
    pods.sort(key=lambda pod: (pod.created, not pod.has_finished))
    by_replica = defaultdict(list)
    for pod in pods:
        replica = kind.replica(pod.json, group) if group else SINGLE_REPLICA
        if replica:
            by_replica[str(replica)].append(pod)
    return dict(by_replica)


def has_ended(kind: Kind, job: Json) -> bool:
    """Whether the cluster says that the job's object has succeeded or failed."""
    return not _true_conditions(job).keys().isdisjoint(("Failed", kind.success_condition))


def refusal_of_pods(job_events: Sequence[Json]) -> Cause | None:
    """Why the cluster would not create a job's pod, if its events say so."""
    for event in reversed(job_events):
        if event["reason"].startswith("FailedCreate"):
            reason = Reason.OVER_QUOTA if "quota" in event["message"] else Reason.PENDING
            detail = event["message"].rpartition("forbidden: ")[2]
            return Cause(reason, f"Its pod is refused: {detail}.")
    return None


def _true_conditions(job: Json) -> dict[str, Json]:
    """By type. Only `type` and `status` are used: operators differ in their reasons and order."""
    conditions = (job.get("status") or {}).get("conditions") or ()
    return {item["type"]: item for item in conditions if item.get("status") == "True"}


class Assessment:
    """Interprets what the cluster said about one job. It makes no calls itself.

    `events` are keyed by the uid of their object. `details` are those stored for the job so far.
    Pass `kills`, the events about killed containers, if the job has no `container_init` to keep an
    interrupted script from exiting with 0.
    """

    def __init__(
        self,
        kind: Kind,
        group: ReplicaGroup | None,
        job: Json,
        pods: Sequence[Json],
        events: Mapping[str, Sequence[Json]],
        details: Mapping[str, Any],
        kills: Sequence[Json] | None = None,
    ) -> None:
        self._kills = kills
        self._kind = kind
        self._group = group
        self._job = job
        self._events = events
        self._job_events = events.get(job["metadata"].get("uid"), ())
        self._pods = pods_by_replica(kind, group, pods)
        self.newest_pods = {replica: pods[-1] for replica, pods in self._pods.items()}
        self._stored_replicas = {entry["name"]: entry for entry in details.get("replicas", ())}
        self._seen_uids = {replica: list(uids) for replica, uids in details.get("pods", {}).items()}
        for replica, replica_pods in self._pods.items():
            uids = self._seen_uids.setdefault(replica, [])
            uids += [pod.uid for pod in replica_pods if pod.uid not in uids]

    def observation(self) -> Observation:
        state = self._state()
        cause = state.cause
        lingers = bool(cause and cause.is_fatal)
        starts = [pod.started for pods in self._pods.values() for pod in pods if pod.started]
        started = min(starts, default=None)
        ended = None
        if state.status.is_terminal():
            ended = self._end_time()
            if not started and not lingers:  # The job ran, but its pods are gone.
                started = times.seconds(self._job["status"].get("startTime"))

        details = {"pods": self._seen_uids, **self._replica_details()}
        if started or self._total_restarts():
            details["ran"] = True
        if state.status is JobStatus.FAILED and cause and cause.replica:
            details[FAILED_REPLICA] = cause.replica
        return Observation(
            status=state.status,
            reason=cause.reason if cause else None,
            message=cause.message if cause else self._doubt(state),
            exit_code=state.exit_code,
            started=started,
            ended=ended,
            restarts=self._total_restarts(),
            details=details,
            lingers=lingers,
        )

    def _state(self) -> _State:
        # Pods that die because the job is being deleted have not failed.
        is_being_deleted = "deletionTimestamp" in self._job["metadata"]
        failed = self._condition("Failed")
        if failed and not is_being_deleted:
            cause, exit_code = self._failure(failed)
            return _State(JobStatus.FAILED, cause, exit_code)
        if not failed and self._condition(self._kind.success_condition):
            if not self._was_lead_killed():
                return _State(JobStatus.SUCCEEDED, exit_code=0)
            if not is_being_deleted:
                return _State(JobStatus.FAILED, _INTERRUPTED_AND_COMPLETE, exit_code=0)

        futile = None if is_being_deleted else self._why_restarting_is_futile()
        if futile:
            return _State(JobStatus.FAILED, replace(futile, is_fatal=True))
        if self._has_restarted_too_often():
            cause, exit_code = self._failure(condition={})
            message = f"Restarted {self._total_restarts()} times, past --max_restarts."
            crash_loop = Cause(
                Reason.CRASH_LOOP,
                f"{message} {cause.message}",
                is_fatal=True,
                replica=cause.replica,
            )
            return _State(JobStatus.FAILED, crash_loop, exit_code)

        waiting = None if is_being_deleted else self._waiting_cause()
        if waiting and waiting.is_fatal:
            return _State(JobStatus.FAILED, waiting)
        has_started = any(pod.started for pod in self.newest_pods.values())
        if has_started or self._condition("Running", "Restarting"):
            return _State(JobStatus.RUNNING, waiting)
        return _State(JobStatus.SUBMITTED, waiting)

    def _was_lead_killed(self) -> bool:
        """Whether the container of the lead's last pod was told to stop while it ran."""
        pod_prefix = f"{self._job['metadata']['name']}-"
        targets = [event["involvedObject"] for event in self._kills or ()]
        killed = {
            target["uid"]
            for target in targets
            if target["name"].startswith(pod_prefix)
            and target.get("fieldPath") == f"spec.containers{{{self._kind.container}}}"
        }
        if not self._group and not any(
            pod.phase == "Succeeded" for pod in self.newest_pods.values()
        ):
            return len(killed) > self._total_restarts()  # We may never have seen its last pod.
        lead = str(self._group.replicas()[0]) if self._group else SINGLE_REPLICA
        return not killed.isdisjoint(self._seen_uids.get(lead, [])[-1:])

    def _doubt(self, state: _State) -> str | None:
        """A note for a success that nothing on the cluster can confirm any longer."""
        if state.status is not JobStatus.SUCCEEDED or self._kills is None:
            return None
        has_whole_pod = any(pod.phase == "Succeeded" for pod in self.newest_pods.values())
        return None if has_whole_pod or self._job_events else _MAY_HAVE_BEEN_INTERRUPTED

    def _why_restarting_is_futile(self) -> Cause | None:
        """The cluster replaces a pod that its node has ended, even if the pod was to blame."""
        if not self._group:
            for pod in self._pods.get(SINGLE_REPLICA, ()):
                if pod.broke_a_limit:
                    return pod.failure_cause()
        for replica, pods in self._pods.items():
            shortages = Counter(pod.lacking_resource for pod in pods if pod.lacking_resource)
            for resource, count in shortages.items():
                if count >= _MAX_PRESSURE_EVICTIONS:
                    message = f"Evicted {count} times by a node that was low on {resource}."
                    if resource in _FLAGS_BY_RESOURCE:
                        message += f" Ask for what it needs with {_FLAGS_BY_RESOURCE[resource]}."
                    return self._with_replica(replica, Cause(Reason.EVICTED, message))
        return None

    def _condition(self, *types: str) -> Json | None:
        """The job's condition of the first of these types that is true."""
        true = _true_conditions(self._job)
        return next((true[name] for name in types if name in true), None)

    def _end_time(self) -> float | None:
        ends = [pod.ended for pod in self.newest_pods.values() if pod.ended]
        if ends:
            return max(ends)
        condition = self._condition("Failed", self._kind.success_condition) or {}
        return times.seconds(condition.get("lastTransitionTime"))

    def _failure(self, condition: Json) -> tuple[Cause, int | None]:
        """Why the job failed, and the exit code of the pod that was responsible, if one was."""
        reason = condition.get("reason")
        cluster_message = condition.get("message") or ""
        if reason == "DeadlineExceeded" or "deadline" in cluster_message:
            return TIMED_OUT, None
        restarts = self._total_restarts()
        if reason == "BackoffLimitExceeded" and _counts_evictions(self._job):
            interruptions = phrases.plural(restarts + 1, "time")
            message = f"Interrupted {interruptions}, past --max_restarts."
            last = self.newest_pods.get(SINGLE_REPLICA)
            cause = last.failure_cause() if last else None
            return Cause(Reason.EVICTED, f"{message} {cause.message}" if cause else message), None
        for replica, pod in sorted(self.newest_pods.items(), key=lambda item: _blame(item[1])):
            cause = pod.failure_cause()
            if cause:
                return self._with_replica(replica, cause), pod.exit_code
        gone_pods_exit = _EXIT_CODE_IN_CONDITION.search(cluster_message)
        if gone_pods_exit:
            return _explain_exit(int(gone_pods_exit[1]))
        if reason != "BackoffLimitExceeded":
            return Cause(Reason.PLATFORM_ERROR, cluster_message or "No reason was given."), None
        if self._group and restarts:
            return Cause(Reason.CRASH_LOOP, "Its replicas restarted past --max_restarts."), None
        return Cause(Reason.PLATFORM_ERROR, "Its pod failed or was deleted, and is gone."), None

    def _waiting_cause(self) -> Cause | None:
        pod_causes = []
        for replica, pod in self.newest_pods.items():
            cause = pod.waiting_cause(self._events.get(pod.uid, ()))
            if cause:
                pod_causes.append(self._with_replica(replica, cause))
        if pod_causes:
            return next((cause for cause in pod_causes if cause.is_fatal), pod_causes[0])

        if self._job["spec"].get("runPolicy", {}).get("suspend"):
            integration = f"kubeflow.org/{self._kind.name.lower()}"
            message = (
                "Suspended, until its queue admits it. Kueue never will unless its configuration "
                f"lists {integration}, which is not the default. --kind job needs no such setting."
            )
            return Cause(Reason.PENDING, message)
        if self._condition("Suspended") or self._job["spec"].get("suspend"):
            return SUSPENDED
        if self._is_being_restarted():
            return Cause(Reason.EVICTED, "Evicted or preempted, and starting again.")
        return None if self.newest_pods else self._cause_of_no_pods()

    def _is_being_restarted(self) -> bool:
        if self._group:
            return any(pod.was_disrupted for pod in self.newest_pods.values())
        pod = self.newest_pods.get(SINGLE_REPLICA)
        if pod:
            return pod.was_interrupted
        return bool(self._seen_uids or (self._job.get("status") or {}).get("failed"))

    def _cause_of_no_pods(self) -> Cause | None:
        refusal = refusal_of_pods(self._job_events)
        if refusal:
            return refusal
        if self._kind.has_operator and not self._job.get("status") and not self._seen_uids:
            return Cause(
                Reason.NO_OPERATOR,
                f"No operator has picked up the {self._kind.name}. "
                "If the cluster runs none, use --kind job.",
            )
        return None

    def _with_replica(self, replica: str, cause: Cause) -> Cause:
        """In a distributed job, add the replica and its pod to the cause."""
        if not self._group:
            return cause
        message = f"{replica} ({self.newest_pods[replica].name}): {cause.message}"
        return replace(cause, message=message, replica=replica)

    def _has_restarted_too_often(self) -> bool:
        if not self._group or self._group.restart_policy == "Never":
            return False
        return self._total_restarts() > self._group.max_restarts

    def _replica_restarts(self, replica: str) -> int:
        """Counts both replaced pods and restarts of a container. It never goes down."""
        replaced_pods = max(0, len(self._seen_uids.get(replica, ())) - 1)
        pod = self.newest_pods.get(replica)
        container_restarts = pod.restarts if pod else 0
        stored = int(self._stored_replicas.get(replica, {}).get("restarts", 0))
        return max(replaced_pods + container_restarts, stored)

    def _total_restarts(self) -> int:
        observed = sum(map(self._replica_restarts, self._seen_uids))
        # Events also reveal pods that came and went between polls. Kubernetes keeps them an hour.
        pods_created = sum(
            event.get("count", 1)
            for event in self._job_events
            if event["reason"] in _POD_CREATED_EVENTS
        )
        if _counts_evictions(self._job):  # Such a Job counts them for good.
            status = self._job.get("status") or {}
            counted = sum(
                status.get(key, 0) for key in ("active", "terminating", "succeeded", "failed")
            )
            pods_created = max(pods_created, counted)
        replica_count = len(self._group.replicas()) if self._group else 1
        return max(observed, pods_created - replica_count)

    def _replica_details(self) -> Json:
        if self._group:
            entries = [self._replica_entry(str(replica)) for replica in self._group.replicas()]
            return {"replicas": entries}
        if not self.newest_pods:
            return {}
        details: Json = {"pod": self.newest_pods[SINGLE_REPLICA].name}
        if self._total_restarts() > self._replica_restarts(SINGLE_REPLICA):
            details["unseen_pods"] = True
        return details

    def _replica_entry(self, name: str) -> Json:
        pod = self.newest_pods.get(name)
        entry: Json
        if pod:
            state = "Removed" if pod.is_terminating and not pod.has_finished else pod.phase
            entry = {"name": name, "pod": pod.name, "state": state, "exit_code": pod.exit_code}
        else:
            never_seen = {"name": name, "pod": None, "exit_code": None}
            entry = dict(self._stored_replicas.get(name) or never_seen)
            if entry.get("state") not in ("Succeeded", "Failed"):
                entry["state"] = "Removed" if entry["pod"] else "Missing"
        entry["restarts"] = self._replica_restarts(name)
        return entry


def _counts_evictions(job: Json) -> bool:
    """Whether it is a Job whose `backoffLimit` is a limit on interruptions."""
    rules = job["spec"].get("podFailurePolicy", {}).get("rules", ())
    return any(rule["action"] == "Count" for rule in rules)


def _explain_exit(exit_code: int) -> tuple[Cause, int | None]:
    """The cause of a container's exit, and the script's own exit code if that is known."""
    ending = container_init.ending_of(exit_code)
    if ending:
        return Cause(*container_init.EXPLANATIONS[ending]), None
    return Cause(*causes.explain(causes.as_returncode(exit_code), b"")), exit_code


def _blame(pod: Pod) -> tuple[bool, float, bool]:
    """A sort key that puts first the pod which most likely caused a job's failure.

    That is the first to end, leaving aside pods that are only being cleaned up. Times are in whole
    seconds, and in a tie a pod that was killed comes before those that merely lost a peer.
    """
    is_being_cleaned_up = pod.is_terminating and not pod.restarts
    return is_being_cleaned_up, pod.ended or 0, pod.exit_code != _KILLED_EXIT_CODE
