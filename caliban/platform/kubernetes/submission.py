"""Creates a job's objects on the cluster, and interprets the cluster's refusals."""

from collections.abc import Sequence
from contextlib import suppress

from caliban.errors import CalibanError
from caliban.platform.api import Busy, JobStatus, Observation, Outcome, Reason, Refused, Rejected
from caliban.platform.kubernetes import Json, names
from caliban.platform.kubernetes.client import ApiError, Client, Throttled
from caliban.platform.kubernetes.kinds import Kind

NO_SUCCESS_POLICY = (
    "A Job that succeeds when only some of its replicas have needs Kubernetes 1.31 or later. Use "
    "--success_policy all with no parameter servers or evaluators, or one of Kubeflow's kinds."
)


class BatchSubmitter:
    """Submits one batch of jobs. Once the cluster is busy or refuses us, it sends no more."""

    def __init__(self, client: Client, kind: Kind) -> None:
        self._client = client
        self._kind = kind
        self._outcome_of_the_rest: Busy | None = None
        self.created: list[Json] = []  # The jobs' objects, as the cluster returned them.

    def submit(self, manifest: Json, auxiliaries: Sequence[Json]) -> Outcome:
        """Create a job's objects. This is safe to repeat, and to call from several threads."""
        if self._outcome_of_the_rest:
            return self._outcome_of_the_rest
        try:
            # The job's own object comes last, so that a job which exists has all that it needs.
            for auxiliary in auxiliaries:
                self._create_if_absent(_resource(auxiliary), auxiliary)
            job = self._create_if_absent(self._kind.resource, manifest)
        except (ApiError, Throttled) as error:
            outcome = interpret(error, self._kind)
            if isinstance(outcome, Busy):
                self._outcome_of_the_rest = outcome
            elif isinstance(outcome, Refused):
                self._outcome_of_the_rest = Busy(str(outcome))
            with suppress(CalibanError):
                for auxiliary in auxiliaries:
                    self._client.delete(_resource(auxiliary), auxiliary["metadata"]["name"])
            return outcome
        self.created.append(job)
        self._set_owner(auxiliaries, job)
        return Observation(JobStatus.SUBMITTED)

    def _create_if_absent(self, resource: str, body: Json) -> Json:
        try:
            return self._client.create(resource, body)
        except ApiError as error:
            if error.status != 409:
                raise
        # A conflict usually means that an earlier attempt made the object. It can also mean that
        # another request was updating the namespace's quota at the same moment.
        existing = self._client.get(resource, body["metadata"]["name"])
        if not existing:
            raise Throttled("The cluster is busy.")
        return existing

    def _set_owner(self, auxiliaries: Sequence[Json], job: Json) -> None:
        """Have Kubernetes delete the auxiliary objects together with the job."""
        patch = {"metadata": {"ownerReferences": [names.owner_reference(job)]}}
        for auxiliary in auxiliaries:
            with suppress(CalibanError):  # Caliban also deletes them by name when the job ends.
                self._client.patch(_resource(auxiliary), auxiliary["metadata"]["name"], patch)


def _resource(auxiliary: Json) -> str:
    return f"v1/{auxiliary['kind'].lower()}s"


def interpret(error: ApiError | Throttled, kind: Kind) -> Busy | Rejected:
    if isinstance(error, Throttled):
        return Busy(f"Waiting for the cluster: {error}")
    if error.is_unknown_kind:
        return Refused(f"The cluster has no {kind.name}. Install Kubeflow's, or use --kind job.")
    if error.is_over_quota:
        return Busy(f"Waiting for quota. {error}", Reason.OVER_QUOTA)
    _, _, unknown_fields = error.server_message.partition("unknown field")
    if "terminationGracePeriodSeconds" in unknown_fields:
        return Rejected(f"{error} --grace needs Kubeflow Trainer 2.3 or later. Drop it.")
    if "runtimePatches" in unknown_fields:
        return Rejected(f"{error} That needs Kubeflow Trainer 2.2 or later. Or use --kind job.")
    if "successPolicy" in unknown_fields:
        return Rejected(f"{error} {NO_SUCCESS_POLICY}")
    if error.status in (403, 404):
        return Refused(str(error))
    return Rejected(str(error))
