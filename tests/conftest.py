import os
import shutil
import signal
import sys
from collections import Counter
from pathlib import Path

import hypothesis
import pytest

from caliban.history.util import get_sql_engine
from tests.support import testbed
from tests.support.workspace import Workspace

pytest.register_assert_rewrite("caliban.testing.contract")

_UNTIMED = {
    "deadline": None,
    "database": None,
    "suppress_health_check": list(hypothesis.HealthCheck),
}
hypothesis.settings.register_profile("seeded", derandomize=True, max_examples=60, **_UNTIMED)
hypothesis.settings.register_profile("fuzz", derandomize=False, max_examples=5_000, **_UNTIMED)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run every test; a skip is a failure")
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")
    parser.addoption(
        "--homes",
        type=Path,
        metavar="FOLDER",
        help="put each test's CALIBAN_HOME under this folder, such as one on a network filesystem",
    )


def pytest_configure():
    """nohup and a shell's & ignore these, and every process that the tests start would too."""
    usual = {signal.SIGHUP: signal.SIG_DFL, signal.SIGINT: signal.default_int_handler}
    for number, handler in usual.items():
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, handler)


def is_left_out(item):
    if item.config.getoption("full"):
        return False
    is_too_slow = item.get_closest_marker("slow") and not item.config.getoption("slow")
    return bool(is_too_slow or item.get_closest_marker("full"))


def pytest_runtest_setup(item):
    if is_left_out(item):
        pytest.skip("runs under scripts/test --full")


def pytest_terminal_summary(terminalreporter):
    if skipped := terminalreporter.stats.get("skipped"):
        files = Counter(Path(report.location[0]).stem for report in skipped)
        listed = ", ".join(f"{name} ({count})" for name, count in sorted(files.items()))
        terminalreporter.line(f"Skipped, since they are slow or need the test bed: {listed}.")
        terminalreporter.line("scripts/test --full runs them.")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and not is_left_out(item):
        report.outcome, report.longrepr = "failed", f"It should have run: {report.longrepr}"
    return report


@pytest.fixture
def home_folder(request, tmp_path):
    """Where the test's CALIBAN_HOME is. It does not exist yet."""
    homes = request.config.getoption("homes")
    if homes is None:
        yield tmp_path / "home"
        return
    parent = homes.resolve() / f"{tmp_path.name}-{os.urandom(4).hex()}"
    parent.mkdir()
    yield parent / "home"
    shutil.rmtree(parent, ignore_errors=True)  # A file that is still open there cannot be removed.


@pytest.fixture(autouse=True)
def sealed(request, tmp_path, home_folder, monkeypatch):
    """No test sees the developer's history, settings, credentials, services or GPUs."""
    for name in list(os.environ):
        if name.startswith(
            (
                "AWS_",
                "CALIBAN_",
                "GIT_",
                "PYTHON",
                "GOOGLE_",
                "MLFLOW_",
                "WANDB_",
                "NO_COLOR",
                "PROJECT_ID",
                "REGION",
                "KUBERNETES_",
            )
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("CALIBAN_HOME", str(home_folder))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path / "gcloud"))
    monkeypatch.setenv("NO_GCE_CHECK", "true")  # Or Google's library probes a metadata address.
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")  # Likewise.
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "aws-config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "aws-credentials"))
    if not (request.node.get_closest_marker("full") and "TESTBED_REGISTRY" in os.environ):
        for name in ("DOCKER_HOST", "CONTAINER_HOST"):
            monkeypatch.setenv(name, f"unix://{tmp_path}/none")
        for name in ("KUBECONFIG", "SLURM_CONF"):  # With none, Slurm's clients would ask DNS.
            monkeypatch.setenv(name, os.devnull)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


@pytest.fixture(scope="session")
def empty_history(tmp_path_factory):
    path = tmp_path_factory.mktemp("template") / "history.db"
    get_sql_engine(f"sqlite:///{path}").dispose()
    return path


@pytest.fixture
def new_workspace(tmp_path, home_folder, monkeypatch):
    """A researcher who has never run Caliban."""
    workspace = Workspace(tmp_path, home_folder)
    monkeypatch.chdir(workspace.project)
    yield workspace
    workspace.close()


@pytest.fixture
def workspace(new_workspace, empty_history):
    """The same with an empty history, which spares each test the migrations."""
    new_workspace.home.mkdir(mode=0o700)
    shutil.copy(empty_history, new_workspace.home)
    return new_workspace


@pytest.fixture
def google(tmp_path, monkeypatch):
    from tests.support.google_cloud.server import GoogleCloud

    cloud = GoogleCloud(tmp_path / "google")
    for name, value in cloud.environ.items():
        monkeypatch.setenv(name, value)
    yield cloud
    cloud.close()


@pytest.fixture
def cluster():
    """A namespace of its own on the test bed's cluster, with the claims `data` and `outputs`."""
    from tests.support.cluster import Cluster

    with Cluster() as namespace:
        yield namespace


@pytest.fixture
def lab(new_workspace, monkeypatch):
    """The test bed's ssh hosts, for a laptop whose history is its own."""
    from tests.support.hosts import reach_hosts

    with reach_hosts(new_workspace, monkeypatch) as hosts:
        yield hosts


@pytest.fixture
def postgres():
    """The URL of an empty database on the test bed's server."""
    server, name = testbed.need("TESTBED_POSTGRES_URL"), f"test_{os.urandom(4).hex()}"
    testbed.output("psql", server, "-c", f"CREATE DATABASE {name}")
    yield f"{server.rpartition('/')[0]}/{name}"
    testbed.output("psql", server, "-c", f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.full)])
def either_database(request, monkeypatch):
    if request.param == "postgres":
        monkeypatch.setenv("CALIBAN_DB_URL", request.getfixturevalue("postgres"))
