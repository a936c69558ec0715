"""Loads the jobs that a table of results is made from."""

from typing import Any, NamedTuple

from caliban._os import waiting
from caliban.metrics.summary import Summary
from caliban.results import parameters
from caliban.results.job_columns import FactLoader
from caliban.results.parameters import Parameters
from caliban.states import JobStatus
from caliban.store import metrics, queries
from caliban.store.metrics import Result
from caliban.store.records import Selection
from caliban.sync.launches import Launch, Launches


class Row(NamedTuple):
    """As much of a job as it takes to rank it."""

    id: int
    status: JobStatus
    parameters: Parameters
    launch: Launch | None
    result: Result  # What is stored of its sweep and its metrics.
    facts: FactLoader

    def fact(self, name: str) -> Any:
        """Its value in one of the columns of `job_columns.NAMES`."""
        return str(self.status) if name == "status" else self.facts.get(self.id, name)

    @property
    def has_failed(self) -> bool:
        return self.status in (JobStatus.FAILED, JobStatus.LOST)

    @property
    def experiment(self) -> tuple[object, ...]:
        """Equal for attempts at one experiment. Release 1.0 left `--env` out of their ids."""
        env = self.launch.env if self.launch else {}
        parent = self.result.inputs.parent  # An import does not keep it in their ids either.
        return (self.result.experiment_id, parent and parent.id, *sorted(env.items()))

    def summary(self, name: str) -> Summary | None:
        return self.result.summary(name)


@waiting.announced("loading the jobs. Fewer are quicker, as with -g GROUP")
def load(launches: Launches, selection: Selection) -> list[Row]:
    """Every selected job, oldest first."""
    with launches.history.read() as connection:
        results = metrics.results(connection, selection)
        records = queries.launch_records(connection, {job.launch_id or 0 for job in results})
    by_id: dict[int | None, Launch] = {
        record.id: launches.from_record(record) for record in records
    }
    facts = FactLoader(launches, [job.id for job in results])
    rows = []
    for job in results:
        launch = by_id.get(job.launch_id)
        collected = parameters.of_job(job, launch)
        rows.append(Row(job.id, job.status, collected, launch, job, facts))
    return rows


def load_newest(launches: Launches, selection: Selection) -> list[Row]:
    """The newest attempt at each experiment. Jobs that were named by id are all kept."""
    if selection.ids is not None:
        return load(launches, selection)
    return list({row.experiment: row for row in load(launches, selection.newest())}.values())
