"""The dashboard's routes and their guards, with no browser."""

import base64
import json
import os
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np
import pytest

from caliban.client import log_pages
from caliban.client.values import Selection
from caliban.dashboard import server
from caliban.dashboard.routes import Site
from caliban.dashboard.scope import Scope
from caliban.dashboard.views.live_tables import split_conditions
from tests.dashboard import training
from tests.dashboard.support import order, serve
from tests.support.workspace import until

ORIGIN = {"Origin": "http://localhost"}


class Routes:
    """A dashboard in this process."""

    def __init__(self, workspace, selection=None, is_writable=False):
        site = Site(Scope(selection or Selection()), is_writable, workspace.project)
        self._http = server.create_app(site, "token").test_client()

    def get(self, route, headers=None, **query):
        query = {"token": "token", **query}
        return self._http.get(f"/api/{route}", query_string=query, headers=headers, buffered=True)

    def post(self, route, headers=ORIGIN, **body):
        return self._http.post(f"/api/v2/{route}?token=token", json=body, headers=headers)

    def curve(self, cursor=None, **chart):
        defaults = {"metric": "loss", "axis": "step", "smoothing": 0, "window": [], "points": 100}
        wanted = [{"jobs": [1], "is_mean": False, "cursor": cursor}]
        (curve,) = self.post("curves", **(defaults | chart), curves=wanted).json
        return curve, np.frombuffer(base64.b64decode(curve["points"])).reshape(-1, 2).tolist()


def status(url, method="GET", **headers):
    try:
        with build_opener(ProxyHandler({})).open(Request(url, None, headers, method=method)) as ok:
            return ok.status
    except HTTPError as error:
        with error:
            return error.code


def test_it_needs_its_token_and_its_own_host(workspace):
    url = serve(workspace, "--where", "lr<0.1", "--where", "note=a b")
    address, _, rest = url.partition("?")
    query, _, view = rest.partition("#")
    assert address.startswith("http://127.0.0.1:")
    assert view == "where=lr%3C0.1+%27note%3Da+b%27"
    assert (status(url), status(f"{address}api/v2/groups?{query}")) == (200, 200)
    assert (status(address), status(f"{address}api/v2/groups?token=guess")) == (403, 403)
    assert (status(url, Host="evil.example"), status(url, "POST")) == (400, 405)
    assert status(f"{address}api/jobs/..%2F..%2Fhistory.db?{query}") == 404
    assert "Add --export" in workspace.call("dashboard", "--no_logs", code=2).stderr


def test_a_sweep_is_ranked_as_by_results_and_its_files_and_changes_are_guarded(sweep):
    routes = Routes(sweep)
    by_results = sweep.json("results", "--where", "VAL/ACC>0.6", "--minimize", "zeta")
    table = routes.get("v2/table", groups=1, where="VAL/ACC > 0.6", minimize="zeta").json
    assert table["order"] == [str(job["id"]) for job in by_results] == ["1", "2", "4", "5", "6"]
    assert table["warnings"] == sweep.call("results", "--minimize=zeta").stderr.splitlines()
    refusal = routes.get("v2/table", groups=1, where="sed=1")
    assert refusal.status_code == 400
    assert refusal.json["error"] in sweep.call("results", "--where=sed=1", code=2).stderr

    # The routes of release 1.0.
    assert [group["name"] for group in routes.get("groups").json] == [training.MARKUP]
    assert [job["id"] for job in routes.get("groups/1").json["jobs"]] == [1, 6, 4, 2, 5, 3]
    assert routes.get("jobs/1").json["log"][-1] == "last line of job 1"
    assert routes.get("curves", job=1, metric="val/acc").json["1"][1][-1] == 0.99

    # Nothing leads out of the outputs, and nothing is sent as a page.
    paths = {file["path"] for file in routes.get("v2/jobs/1/outputs").json["files"]}
    assert {"latest.png", "samples/epoch_1.png", "<b>.txt"} <= paths
    secret = str(sweep.evidence / "secret.txt")
    for path in ("secret.txt", "outside/secret.txt", "../log", secret, "pipe.txt", "samples", "\0"):
        assert path not in paths
        for route in ("file", "preview"):
            assert routes.get(f"v2/jobs/1/outputs/{route}", path=path).status_code == 400
    for path, kind in (("page.html", "application/octet-stream"), ("figure.svg", "image/svg+xml")):
        reply = routes.get("v2/jobs/1/outputs/file", path=path)
        assert reply.mimetype == kind
        assert reply.headers["Content-Disposition"].startswith("attachment")
        assert reply.headers["Content-Security-Policy"].startswith("sandbox;")
    part = routes.get("v2/jobs/1/outputs/file", {"Range": "bytes=1-3"}, path="model.pt")
    assert (part.status_code, part.data) == (206, b"wei")
    outputs = sweep.json("show", 2)["output_dir"]
    os.rename(outputs, f"{outputs}-moved")
    os.symlink(sweep.evidence, outputs)
    assert "leaves its folder" in routes.get("v2/jobs/2/outputs").json["problem"]

    # A dashboard keeps to its jobs.
    narrow = Routes(sweep, Selection(ids=[3, 4]), is_writable=True)
    assert narrow.get("v2/table", groups=1).json["counts"] == {"SUCCEEDED": 2}
    for route in ("1", "1/log", "1/outputs", "3/diff/1", str(2**70)):
        assert "is not among the jobs" in narrow.get(f"v2/jobs/{route}").json["error"]
    assert narrow.curve(metric="val/acc")[1] == []

    # A change needs --writable, the page's own origin, and some jobs.
    tag = {"tag": "paper", "remove": False}
    assert routes.post("actions/tag", jobs=[3], **tag).status_code == 403
    for headers in ({}, {"Origin": "http://localhost:1"}, {"Origin": "null"}):
        assert narrow.post("actions/tag", headers, jobs=[3], **tag).status_code == 403
    for jobs in ([], [1], ["3"], None):
        assert narrow.post("actions/tag", jobs=jobs, **tag).status_code == 400
    assert narrow.post("actions/tag", jobs=[3], **tag).json == ["Tagged job 3 with paper."]
    assert [job["id"] for job in sweep.json("results", "--where=tag=paper")] == [3]


def test_a_running_job_shows_no_code_and_sends_only_what_is_new(project):
    project.write(".env", "KEY=secret")
    order(project, 1, *(f"step={step} loss={step % 7}" for step in range(3000)))
    order(project, 2, "step=1 loss=9", "exit 0")
    project.caliban("run", "--detach", "--sweep=n=1,2", "--parallel=2", "train.py", "--", "--live")
    # Job 2's row changes once more when its metrics are read after its end.
    until(lambda: project.states()[1] == "SUCCEEDED")
    project.call("results")
    routes = Routes(project)

    def table_once(condition, since=None):
        def table():
            routes.get("v2/changes", groups=1)
            found = routes.get("v2/table", groups=1, **({"since": since} if since else {})).json
            return condition(found) and found

        return until(table)

    def has_loss(table, loss):
        return any(row["cells"].get("metric.loss") == loss for row in table["rows"])

    first = table_once(lambda table: "RUNNING" in table["counts"] and has_loss(table, 2999 % 7))
    old_curve, old_points = routes.curve()
    assert routes.get("v2/jobs/1/outputs").json["files"] == []
    for path in (".env", "train.py"):
        assert routes.get("v2/jobs/1/outputs/file", path=path).status_code == 400

    order(project, 1, "step=3000 loss=0.5")
    update = table_once(lambda table: has_loss(table, 0.5), since=first["version"])
    assert ([row["id"] for row in update["rows"]], update["order"]) == ([1], None)
    curve, new_points = routes.curve(old_curve["cursor"])
    assert len(new_points) < 8 < len(old_points)
    assert old_points[: curve["kept"]] + new_points == routes.curve()[1]
    assert routes.curve(old_curve["cursor"], smoothing=0.5)[0]["kept"] == 0


def test_the_pages_of_a_log_join_up_in_both_directions(tmp_path):
    lines = [f"line {number} \N{SNOWMAN}" for number in range(30_000)]
    log = tmp_path / "log"
    log.write_bytes("\n".join([*lines, "10%\r\x1b[1m20%\x1b[0m"]).encode())
    page = log_pages.page_before(log, None)
    assert (page.unfinished, page.is_last) == ("20%", True)
    backward = page.lines
    while page.start > 0:
        page = log_pages.page_before(log, page.start)
        backward = page.lines + backward
    forward = list(page.lines)
    while not page.is_last:
        page = log_pages.page_from(log, page.end)
        forward += page.lines
    assert forward == backward
    assert [line.text for line in forward] == lines
    assert list(log_pages.search(log, "LINE 29999 ")) == forward[-1:]

    log.write_bytes(b"x" * 10**6)
    assert 0 < log_pages.page_from(log, 0).end < 10**6
    assert log_pages.page_before(tmp_path / "none", None).lines == []


@pytest.mark.parametrize(
    ("text", "conditions"),
    [
        ("lr < 0.01  status=failed", ["lr<0.01", "status=failed"]),
        ("note='a = b' 'top 1'>=2", ["note=a = b", "top 1>=2"]),
        (json.dumps("a b=c"), ["a b=c"]),
    ],
)
def test_spaces_divide_a_filter_into_conditions(text, conditions):
    assert split_conditions(text) == conditions
