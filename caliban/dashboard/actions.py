"""What `--writable` lets the page do. Each action returns a sentence that says what it did."""

from collections.abc import Sequence
from pathlib import Path

from caliban.client import Client
from caliban.client.launching import LaunchInfo
from caliban.client.notices import sync_notices
from caliban.client.values import JobQuery, NotYourJobError, Selection
from caliban.errors import CalibanError, UsageError
from caliban.states import UNFINISHED
from caliban.text import phrases


class Actions:
    """Only the user's own jobs can be changed, whoever's are shown."""

    def __init__(self, client: Client, ids: Sequence[int]) -> None:
        if not ids:  # A query with no ids would mean all of the user's jobs.
            raise UsageError("Select some jobs first.")
        try:
            self._jobs = client.jobs.select(JobQuery(ids=ids), to_change=True)
        except NotYourJobError as error:
            raise UsageError(f"{error} The dashboard changes only your own.") from None
        self._client = client
        self._named = phrases.job_ids(sorted(ids))

    def tag(self, name: str, remove: bool) -> str:
        if remove:
            self._client.labels.untag(self._jobs, name)
            return f"Removed the tag {name} from {self._named}."
        self._client.labels.tag(self._jobs, name)
        return f"Tagged {self._named} with {name}."

    def note(self, text: str) -> str:
        self._client.labels.note(self._jobs, text)
        return f"{'Saved' if text else 'Removed'} the note of {self._named}."

    def stop(self) -> str:
        """It does not wait for the jobs to end, since the page shows when they have."""
        jobs = self._client.jobs
        ids = jobs.ids(jobs.newest_attempts(self._jobs).having(UNFINISHED))
        if not ids:
            return "There was nothing to stop."
        report = jobs.request_stop(Selection(ids=ids))
        return " ".join([f"Asked {phrases.job_ids(ids)} to stop.", *sync_notices(report)])

    def resubmit(self, same_code: bool, folder: Path) -> str:
        """A project that has moved is looked for in `folder`."""
        client = self._client
        client.jobs.refresh(client.jobs.newest_attempts(self._jobs))
        resubmission = client.launcher.plan_resubmission(
            self._jobs, all_jobs=False, same_code=same_code, flags={}, folder=folder
        )
        launches: list[LaunchInfo] = []
        with client.launcher.prepare(resubmission.plans) as prepared_plans:
            for prepared in prepared_plans:
                result = client.launcher.start(
                    prepared, previous=launches[-1] if launches else None
                )
                if result.hand_over_error:
                    raise CalibanError(result.hand_over_error)
                if result.launch:
                    launches += [result.launch, *result.siblings]
        started = Selection(launches=[launch.id for launch in launches])
        return f"Resubmitted {self._named} as {phrases.job_ids(client.jobs.ids(started))}."
