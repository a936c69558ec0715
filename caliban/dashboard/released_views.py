"""What the routes of release 1.0 return. The page no longer uses them, but programs may."""

from collections.abc import Sequence

from caliban.client import Client
from caliban.config.documents.numbers import as_json
from caliban.dashboard.scope import Scope
from caliban.dashboard.views import Json
from caliban.metrics import vocabulary
from caliban.metrics.summary import Summary
from caliban.results import analysis, description
from caliban.results.parameters import spelling

_MAX_GROUPS = 200
_MAX_CURVE_POINTS = 800
_LOG_LINES = 200
_MAX_OUTPUTS = 200
_READING_SECONDS = 2.0


class ReleasedViews:
    def __init__(self, client: Client, scope: Scope) -> None:
        self._client = client
        self._scope = scope

    def groups(self) -> list[Json]:
        report = self._client.jobs.refresh(self._scope.selection, trust_supervisors=True)
        problem = next(iter(report.unreachable.values()), None)
        return [
            {"id": group.id, "name": group.name, "counts": group.counts, "problem": problem}
            for group in reversed(self._client.jobs.groups(self._scope.selection, last=_MAX_GROUPS))
        ]

    def group(self, xgroup_id: int) -> Json:
        selection = self._scope.of_groups([xgroup_id])
        self._client.results.read_metrics(selection, seconds=_READING_SECONDS)
        table = self._client.results.table(selection)
        jobs = [
            {
                "id": job.id,
                "status": str(job.status),
                "reason": job.result.reason,
                "params": [
                    job.parameters.values.get(name, spelling(job, name) or None)
                    for name in table.params
                ],
                "spelt": [spelling(job, name) for name in table.params],
                "metrics": {name: as_json(value) for name, value in table.values(job).items()},
            }
            for job in table.in_ranking_order()
        ]
        summaries = (
            stored for job in table.jobs for stored in (job.result.summaries or {}).values()
        )
        return {
            "params": table.params,
            "metrics": table.metrics,
            "objective": table.objective._asdict() if table.objective else None,
            "ranking": description.describe(table) if table.metrics else None,
            "higher": list(filter(vocabulary.higher_is_better, table.metrics)),
            "points": sum(Summary.decode(stored).size for stored in summaries),
            "importance": list(analysis.importance(table).items()),
            "jobs": jobs,
        }

    def curves(self, ids: Sequence[int], name: str) -> Json:
        curves = {}
        for job in self._client.results.rows(self._scope.of_jobs(ids)):
            points = self._client.results.curve(job, name).thinned(_MAX_CURVE_POINTS)
            curves[str(job.id)] = [list(points.steps), list(map(as_json, points.values))]
        return curves

    def job(self, job_id: int) -> Json | None:
        if not self._client.jobs.exist(self._scope.of_jobs([job_id])):
            return None
        details = self._client.jobs.details(job_id, log_lines=_LOG_LINES, max_outputs=_MAX_OUTPUTS)
        job = details.job
        return {
            "id": job.id,
            "status": job.status,
            "message": job.message,
            "platform": job.platform,
            "attempt": job.attempt,
            "command": [*details.code.command, *job.args],
            "log": details.log_tail,
            "outputs": details.outputs,
            "problem": details.log.problem,
        }
