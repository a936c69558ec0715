"""Creates a job's objects, and says what a refusal means."""

from collections.abc import Sequence
from contextlib import suppress

from caliban.errors import CalibanError, UsageError
from caliban.platform.api import Busy, JobStatus, Observation, Outcome, Reason, Refused, Rejected
from caliban.platform.kubernetes.client import ApiError, Client, Json, Throttled
from caliban.platform.kubernetes.kinds import Kind


def rehearse(client: Client, kind: Kind, manifest: Json) -> None:
    """Raises if the cluster would never take the manifest."""
    try:
        client.create(kind.resource, manifest, dry_run=True)
    except ApiError as error:
        outcome = _outcome(error, kind)
        if isinstance(outcome, Rejected):
            is_bad_input = error.status in (400, 404, 422)
            raise (UsageError if is_bad_input else CalibanError)(str(outcome)) from error


class Sender:
    """For one batch. Once the cluster is busy or refuses us, the rest are not sent."""

    def __init__(self, client: Client, kind: Kind) -> None:
        self._client = client
        self._kind = kind
        self._hold: Busy | None = None

    def send(self, manifest: Json, companions: Sequence[Json]) -> Outcome:
        """Companions go first, so that a job which exists has all that it needs."""
        if self._hold:
            return self._hold
        try:
            for companion in companions:
                self._create(_resource(companion), companion)
            job = self._create(self._kind.resource, manifest)
        except (ApiError, Throttled) as error:
            outcome = _outcome(error, self._kind)
            if isinstance(outcome, Busy | Refused):
                self._hold = outcome if isinstance(outcome, Busy) else Busy(str(outcome))
            with suppress(CalibanError):
                for companion in companions:
                    self._client.delete(_resource(companion), companion["metadata"]["name"])
            return outcome
        owner = {key: manifest[key] for key in ("apiVersion", "kind")}
        owner |= {key: job["metadata"].get(key) for key in ("name", "uid")}
        for companion in companions:
            with suppress(CalibanError):  # We delete it by name too.
                owned = {"metadata": {"ownerReferences": [owner]}}
                self._client.patch(_resource(companion), companion["metadata"]["name"], owned)
        return Observation(JobStatus.SUBMITTED)

    def _create(self, resource: str, body: Json) -> Json:
        try:
            return self._client.create(resource, body)
        except ApiError as error:
            if error.status != 409:
                raise
        # Either an earlier try made it, or a quota's own count was being changed just then.
        found = self._client.get(resource, body["metadata"]["name"])
        if not found:
            raise Throttled("The cluster is busy.")
        return found


def _resource(companion: Json) -> str:
    return f"v1/{companion['kind'].lower()}s"


def _outcome(error: ApiError | Throttled, kind: Kind) -> Busy | Rejected:
    if isinstance(error, Throttled):
        return Busy(f"Waiting for the cluster: {error}")
    if error.lacks_kind:
        return Refused(f"The cluster has no {kind.name}. Install Kubeflow's, or use --kind job.")
    if "exceeded quota" in str(error):
        return Busy(f"Waiting for quota. {error}", Reason.OVER_QUOTA)
    if "runtimePatches" in str(error) and "unknown field" in str(error):
        return Rejected(f"{error} That takes Kubeflow Trainer 2.2 or later; or use --kind job.")
    return Refused(str(error)) if error.status in (403, 404) else Rejected(str(error))
