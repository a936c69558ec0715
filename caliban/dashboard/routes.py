"""The dashboard's routes. Each reads its request, and leaves the work to a view or an action."""

import os
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import BinaryIO, cast

from flask import Blueprint, Flask, Response, abort, current_app, g, jsonify, request, send_file

from caliban.client import Client
from caliban.client.values import Log
from caliban.dashboard import request_values
from caliban.dashboard.actions import Actions
from caliban.dashboard.clients import ClientPool, Loan
from caliban.dashboard.output_copies import OutputCopies
from caliban.dashboard.released_views import ReleasedViews
from caliban.dashboard.scope import Scope
from caliban.dashboard.views import Json, curves, groups, job, outputs
from caliban.dashboard.views.live_tables import LiveTables, split_conditions
from caliban.errors import UsageError

PREFIX = "/api/v2"
# Should a job's file be opened in a tab of its own, it gets no origin, no scripts and no network.
_FILE_POLICY = "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:"

_released = Blueprint("released", __name__, url_prefix="/api")
_reading = Blueprint("reading", __name__, url_prefix=PREFIX)
_changing = Blueprint("changing", __name__, url_prefix=f"{PREFIX}/actions")


@dataclass(frozen=True)
class Site:
    """What one dashboard shows and allows, and what it keeps between requests."""

    scope: Scope
    is_writable: bool
    folder: Path  # Where it was started.
    clients: ClientPool = field(default_factory=ClientPool)
    watcher: groups.Watcher = field(default_factory=groups.Watcher)
    tables: LiveTables = field(default_factory=LiveTables)
    outputs: OutputCopies = field(default_factory=OutputCopies)


def register(app: Flask, site: Site) -> None:
    app.extensions["site"] = site
    for blueprint in (_released, _reading, _changing):
        app.register_blueprint(blueprint)

    @app.before_request
    def borrow_client() -> None:
        g.cleanup = ExitStack()
        g.loan = g.cleanup.enter_context(site.clients.borrow())

    @app.teardown_request
    def return_client(error: BaseException | None) -> None:
        g.pop("cleanup", ExitStack()).close()


def _site() -> Site:
    return cast(Site, current_app.extensions["site"])


def _loan() -> Loan:
    return cast(Loan, g.loan)


def _client() -> Client:
    return _loan().client


# The table and the charts.


@_reading.get("/groups")
def group_list() -> list[Json]:
    return groups.listing(_client(), _site().scope)


@_reading.get("/changes")
def changes() -> Json:
    jobs = _site().scope.of_groups(request.args.getlist("groups", int))
    return _site().watcher.changes(_client(), jobs)


@_reading.get("/table")
def table() -> Json:
    jobs = _site().scope.of_groups(request.args.getlist("groups", int))
    where = split_conditions(request.args.get("where", ""))
    since = request.args.get("since")
    return _site().tables.answer(_loan(), jobs, request_values.ranking(), where, since)


@_reading.post("/curves")  # It changes nothing, but its question may be too long for a URL.
def chart_curves() -> list[Json]:
    chart, requests = request_values.chart(), request_values.curve_requests()
    return curves.answer(_client(), chart, _site().scope, requests)


# One job.


@_reading.before_request
def require_jobs_in_scope() -> None:
    """Every value in the path of these routes is a job's id."""
    ids = list((request.view_args or {}).values())
    if ids:
        _site().scope.require_jobs(_client(), ids)


@_reading.get("/jobs/<int:job_id>")
def job_details(job_id: int) -> Json:
    return job.details(_client(), job_id)


@_reading.get("/jobs/<int:job_id>/diff/<int:other_id>")
def code_differences(job_id: int, other_id: int) -> Json:
    return _client().browsing.code_differences(job_id, other_id)


@_reading.get("/jobs/<int:job_id>/log")
def log_page(job_id: int) -> Json:
    return job.log_page(_log(job_id), request_values.offset("start"), request_values.offset("end"))


@_reading.get("/jobs/<int:job_id>/log/matches")
def log_matches(job_id: int) -> Json:
    return job.log_matches(_log(job_id), request.args["text"])


@_reading.get("/jobs/<int:job_id>/log/file")
def log_file(job_id: int) -> Response:
    log = _log(job_id)
    if not log.path.is_file():
        raise UsageError(log.problem or f"Job {job_id} has no log yet.")
    return _send(log.path.open("rb"), f"job-{job_id}.log")


@_reading.get("/jobs/<int:job_id>/outputs")
def output_list(job_id: int) -> Json:
    return _site().outputs.listing(_client(), job_id)


@_reading.post("/jobs/<int:job_id>/outputs/fetch/previews")
def fetch_previews(job_id: int) -> Json:
    _site().outputs.fetch_previews(_client(), job_id)
    return output_list(job_id)


@_reading.post("/jobs/<int:job_id>/outputs/fetch/everything")
def fetch_everything(job_id: int) -> Json:
    _site().outputs.fetch_everything(_client(), job_id)
    return output_list(job_id)


@_reading.post("/jobs/<int:job_id>/outputs/fetch/file")
def fetch_file(job_id: int) -> Json:
    _site().outputs.fetch_file(_client(), job_id, request_values.field("path", str))
    return output_list(job_id)


@_reading.get("/jobs/<int:job_id>/outputs/preview")
def output_preview(job_id: int) -> Json:
    return outputs.preview(_site().outputs.folder(_client(), job_id), request.args["path"])


@_reading.get("/jobs/<int:job_id>/outputs/file")
def output_file(job_id: int) -> Response:
    path = request.args["path"]
    return _send(_site().outputs.folder(_client(), job_id).open(path), PurePosixPath(path).name)


def _log(job_id: int) -> Log:
    return _client().files.log(job_id, request.args.get("replica"))


def _send(file: BinaryIO, name: str) -> Response:
    """As an attachment, which a picture or a player can show, but a tab only saves."""
    size = os.fstat(file.fileno()).st_size
    response = send_file(
        file, outputs.media_type(name), as_attachment=True, download_name=name, conditional=False
    )
    response.content_length = size
    response.headers["Content-Security-Policy"] = _FILE_POLICY
    # Players ask for ranges of bytes, in order to seek.
    response.make_conditional(request, accept_ranges=True, complete_length=size)
    return response


# Changes.


@_changing.before_request
def require_writable() -> None:
    if not _site().is_writable:
        abort(403, "This dashboard is read-only. Start it with --writable.")


@_changing.post("/tag")
def tag() -> list[str]:
    name, remove = request_values.field("tag", str), request_values.field("remove", bool)
    return _with_notices(_actions().tag(name, remove))


@_changing.post("/note")
def note() -> list[str]:
    return _with_notices(_actions().note(request_values.field("text", str)))


@_changing.post("/stop")
def stop() -> list[str]:
    return _with_notices(_actions().stop())


@_changing.post("/resubmit")
def resubmit() -> list[str]:
    same_code = request_values.field("same_code", bool)
    return _with_notices(_actions().resubmit(same_code, _site().folder))


def _actions() -> Actions:
    ids = request_values.job_ids()
    _site().scope.require_jobs(_client(), ids)
    return Actions(_client(), ids)


def _with_notices(outcome: str) -> list[str]:
    return [outcome, *_loan().notices]


# The routes of release 1.0.


@_released.get("/groups")
def released_groups() -> list[Json]:
    return _released_views().groups()


@_released.get("/groups/<int:xgroup_id>")
def released_group(xgroup_id: int) -> Json:
    return _released_views().group(xgroup_id)


@_released.get("/jobs/<int:job_id>")
def released_job(job_id: int) -> Response:
    return jsonify(_released_views().job(job_id))


@_released.get("/curves")
def released_curves() -> Json:
    ids, metric = request.args.getlist("job", int), request.args.get("metric", "")
    return _released_views().curves(ids, metric)


def _released_views() -> ReleasedViews:
    return ReleasedViews(_client(), _site().scope)
