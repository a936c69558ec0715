"""The facts about one job, and its log."""

from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from caliban.client import Client, log_pages
from caliban.client.values import JobDetails, Log, Selection
from caliban.config.documents.numbers import as_json
from caliban.dashboard.views import Json
from caliban.metrics import vocabulary
from caliban.metrics.summary import last_values
from caliban.results import job_columns, parameters
from caliban.text import phrases

_MAX_MATCHES = 500
_MAX_CHILDREN = 50


def details(client: Client, job_id: int) -> Json:
    found = client.jobs.details(job_id, log_lines=0, max_outputs=0)
    job = found.job
    (row,) = client.results.rows(Selection(ids=[job_id]))
    values = last_values(row.result.summaries)
    cost = {name: job_columns.as_text(name, value) for name, value in job.cost._asdict().items()}
    setup = {name: _as_text(value) for name, value in client.browsing.setup(job_id).items()}
    return {
        "id": job.id,
        "status": str(job.status),
        "has_ended": job.status.is_terminal(),
        "message": "It is being stopped." if job.is_stopping else job.message,
        "command": phrases.shell(found.command),
        "params": {name: parameters.cell(job, name) for name in job.parameters.values},
        "metrics": {
            name: as_json(values[name]) for name in sorted(values, key=vocabulary.interest)
        },
        "cost": _without_blanks(cost),
        "about": _without_blanks(_about(found)),
        "setup": _without_blanks(setup),
        "packages": _without_blanks(found.code.package_versions),
        "code": job.code,
        "history": [(str(step.status), phrases.timestamp(step.at)) for step in found.history],
        "lineage": _lineage(found),
        "links": [url for url in (job.url, *found.wandb_urls) if _is_web_address(url)],
        "pruned": found.pruned,
        "tags": job.tags,
        "note": job.note,
        "replicas": [replica.name for replica in found.replicas],
        "failed_replica": job.failed_replica,
        "revision": row.result.revision or 0,
    }


def log_page(log: Log, start: int | None = None, end: int | None = None) -> Json:
    """The page from `start`, or else the one before `end`, or else the last."""
    if start is None:
        page = log_pages.page_before(log.path, end)
    else:
        page = log_pages.page_from(log.path, start)
    return {
        "lines": page.lines,
        "start": page.start,
        "end": page.end,
        "is_first": page.start == 0,
        "is_last": page.is_last,
        "unfinished": page.unfinished,
        "problem": log.problem,
    }


def log_matches(log: Log, text: str) -> Json:
    offsets = [line.offset for line in islice(log_pages.search(log.path, text), _MAX_MATCHES + 1)]
    return {"offsets": offsets[:_MAX_MATCHES], "has_more": len(offsets) > _MAX_MATCHES}


def _about(found: JobDetails) -> dict[str, str | None]:
    job, code = found.job, found.code
    commit = None
    if code.git and code.git["commit"]:
        commit = code.git["commit"][:12]
        if code.git["dirty"]:
            commit += ", with uncommitted changes"
    return {
        "group": job.xgroup,
        "platform": job.platform,
        "known there as": found.remote_name,
        "host": found.host,
        "user": job.user,
        "attempt": str(job.attempt) if job.attempt > 1 else None,
        "restarts": str(job.restarts) if job.restarts else None,
        **{f"replica {replica.name}": replica.state for replica in found.replicas},
        "project": phrases.path(Path(code.project)) if code.project else None,
        "code": code.code[:12] if code.code else None,
        "commit": commit,
        "image": job.container,
        "outputs": phrases.path(job.output_dir) if job.output_dir else None,
    }


def _lineage(found: JobDetails) -> list[Json]:
    job = found.job
    relatives = [
        ("started from", job.parent),
        ("modelled on", found.like),
        ("earlier attempt", job.retry_of),
    ]
    if found.newest_attempt != job.id:
        relatives.append(("newest attempt", found.newest_attempt))
    relatives += [("continued by", child) for child in found.children[:_MAX_CHILDREN]]
    return [{"relation": relation, "id": id_} for relation, id_ in relatives if id_ is not None]


def _is_web_address(url: str | None) -> bool:
    """A job or a plug-in supplies these, and a link to any other scheme could run a script."""
    return url is not None and url.startswith(("https://", "http://"))


def _as_text(value: Any) -> str | None:
    if isinstance(value, list | tuple):
        return phrases.shell(value)
    return None if value is None else str(value)


def _without_blanks(texts: Mapping[str, str | None]) -> dict[str, str]:
    return {name: text for name, text in texts.items() if text}
