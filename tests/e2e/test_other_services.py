"""Services that behave differently from their plain versions: a pooler, and a rootless engine."""

import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pytest

from caliban.store import queries
from caliban.store.history import History
from tests.support import testbed

pytestmark = pytest.mark.full


def test_a_history_behind_pgbouncer(new_workspace, postgres, monkeypatch):
    url = (
        urlsplit(postgres)._replace(netloc=f"postgres@{testbed.need('TESTBED_PGBOUNCER')}").geturl()
    )
    monkeypatch.setenv("CALIBAN_DB_URL", url)
    # Two transactions at once make the pooler open two connections, which it then takes in turn.
    with psycopg.connect(url) as first, psycopg.connect(url) as second:
        first.execute("SELECT 1")
        second.execute("SELECT 1")
    new_workspace.run("--sweep", "n=1,2", "job.py")
    history = History.open()
    for _ in range(20):  # psycopg prepares a statement that it has run five times.
        with history.write() as connection:
            assert len(queries.launch_records(connection, None)) == 1
    history.close()


def test_rootless_podman_builds_an_image_and_its_user_owns_the_outputs(workspace, monkeypatch):
    workspace.env["CONTAINER_HOST"] = testbed.need("TESTBED_ROOTLESS_PODMAN")
    # The engine is another user's, so the project and the jobs' folders are made that user's too.
    with tempfile.TemporaryDirectory(dir="/tmp") as shared:
        give_away = f"""
            from caliban.runtime.request import JobRequest
            fill = JobRequest.fill_workdir
            def fill_and_give_away(request):
                fill(request)
                os.system("chown -R www-data {shared}")
            JobRequest.fill_workdir = fill_and_give_away
        """
        project = Path(shared, "project")
        workspace.write(project / "job.py", "open('made', 'w'); print('done')")
        monkeypatch.chdir(project)
        image = ("--base_image", testbed.need("TESTBED_BASE_IMAGE"))
        flags = ("--runtime", "podman", *image, "--work_dir", f"{shared}/work")
        (job,) = workspace.run(*flags, "job.py", env=workspace.rig("shim", give_away))
        assert Path(job["output_dir"], "made").owner() == "www-data"
        assert workspace.call("logs", 1).stdout == "done\n"
