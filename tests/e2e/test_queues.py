"""Steering a queue with `--append`, `pause` and `resume`, and being told of its end."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.workspace import tree, until

pytestmark = pytest.mark.slow


def started(workspace):
    return [run["id"] for run in workspace.runs()]


def test_appended_jobs_wait_their_turn_in_a_queue_that_is_paused_and_widened(workspace):
    workspace.hold("-g", "g", "--sweep=n=1,2", env={"FROM_LAUNCH": "first"})
    workspace.hold("-g", "g", "--append", "--sweep=n=3,4,5", running=0)
    workspace.release(1)
    workspace.await_runs(2)
    assert started(workspace) == [1, 2]

    assert "Holding 3 jobs, and letting 1 finish" in workspace.call("pause", "-g", "g").stdout
    workspace.release(2)
    until(lambda: not workspace.processes("caliban"))
    paused = workspace.call("status", "--json")
    assert "The queue of g is paused. To go on: caliban resume -g g" in paused.stderr
    assert workspace.stored_states() == ["SUCCEEDED"] * 2 + ["QUEUED"] * 3

    resumed = workspace.caliban("resume", "--detach", env={"FROM_LAUNCH": "resume"})
    assert "environment is gone" not in resumed.stderr
    workspace.await_runs(3)
    assert "FROM_LAUNCH" not in workspace.runs()[-1]["env"]
    assert workspace.stored_states()[3:] == ["QUEUED"] * 2
    widened = workspace.caliban("resume", "--detach", "--parallel", 2)
    assert widened.stderr.count("g is running already, 2 at a time.") == 1
    workspace.await_runs(4)
    assert workspace.stored_states()[4] == "QUEUED"
    workspace.release()
    workspace.caliban("wait", "-g", "g")
    assert started(workspace) == [1, 2, 3, 4, 5]

    alone = workspace.caliban("run", "-g", "g", "--append", "job.py")
    assert "Nothing is running in g" in alone.stderr
    assert "Name the group" in workspace.call("run", "--append", "job.py", code=2).stderr


@pytest.fixture
def service():
    """A server that takes Apprise's json:// messages. It refuses those for the path /broken."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            server.messages.append(json.loads(body))
            self.send_response(500 if self.path == "/broken" else 200)
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.messages = []
        server.url = f"json://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


def test_messages_tell_of_the_first_failure_and_the_end_and_the_url_stays_secret(
    workspace, service
):
    workspace.write("train.sh", 'python job.py "$@" && echo "val_acc=0.$CALIBAN_JOB_ID"')
    workspace.write(".calibanconfig.json", json.dumps({"notify": f"{service.url}/s3cret"}))
    workspace.run("-g", "g", "--detach", "--sweep=exit=3,4,0,0", "train.sh", "--", "--hold")
    workspace.release(1)
    until(lambda: service.messages)
    assert "Job 1: Exited with code 3" in service.messages[0]["message"]
    workspace.release()
    until(lambda: not workspace.supervisors())
    _, end = service.messages
    assert end["title"] == "g: 2 succeeded, 2 failed"
    assert "The best is job 4, val_acc 0.4" in end["message"]
    assert "s3cret" not in json.dumps(workspace.runs())
    assert [name for name, data in tree(workspace.home).items() if b"s3cret" in data] == []

    workspace.run("--detach", "--notify", f"{service.url}/broken", "job.py")
    until(lambda: not workspace.supervisors())
    assert "--notify could not be sent" in workspace.caliban("wait").stderr
    refused = workspace.call("run", "--notify", "nothing://s3cret", "job.py", code=2)
    assert "not a URL that Apprise knows" in refused.stderr and "s3cret" not in refused.stderr
