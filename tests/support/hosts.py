"""The test bed's ssh hosts, as a workspace reaches them."""

import os
from contextlib import ExitStack, contextmanager

from caliban.hosts import connection
from chaos_harness.lab import Lab
from tests.support import testbed


@contextmanager
def reach_hosts(workspace, monkeypatch):
    """The workspace's jobs then leave their evidence in a folder that every host sees."""
    testbed.need("TESTBED_SSH")
    if workspace.home.exists():
        # Tests' histories are copies of one, and a host would take them all for the same laptop's.
        workspace.sql(f"UPDATE identity SET token = '{os.urandom(4).hex()}'")
    with ExitStack() as cleanup:
        lab = Lab(workspace.root, cleanup)
        workspace.evidence = lab.shared / "evidence"
        workspace.evidence.mkdir()
        workspace.evidence.chmod(0o777)
        (workspace.evidence / "runs").touch()
        (workspace.evidence / "runs").chmod(0o666)
        # The hosts' processes get it too, so the workspace can find them, and ends them.
        workspace.env["EVIDENCE"] = str(workspace.evidence)
        lab.set_variables(EVIDENCE=workspace.evidence)
        monkeypatch.setenv("PATH", str(lab.bin), prepend=os.pathsep)
        monkeypatch.setenv("PIP_NO_INDEX", "1")
        monkeypatch.setenv("PIP_FIND_LINKS", testbed.need("TESTBED_HOST_WHEELS"))
        monkeypatch.setenv("CALIBAN_HOST_TIMEOUT", "120")  # The machine may be very busy.
        cleanup.callback(forget_connections)
        yield lab
        for (token,) in workspace.sql("SELECT token FROM launches"):
            for log in lab.homes.glob(f"*/.caliban/jobs/{token}/supervisor.log"):
                assert "Traceback" not in log.read_text(), log.read_text()


def forget_connections():
    """Commands that are called in this process share connections. This starts them afresh."""
    while connection._connections:
        connection._connections.popitem()[1].close()


def machine_of(run):
    """The host on which a job ran, from the evidence that it left."""
    return run["env"]["USER"].removesuffix("-user")
