"""Jobs import their own copies and leave the user's environment alone, whatever tool made it."""

import json
import os
import subprocess
import sys
import venv
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support import testbed
from tests.support.frozen import files_of, sweep_with_an_edit, write_package, write_script
from tests.support.workspace import tree

SETUPTOOLS = ("setuptools.build_meta", ["setuptools"])
UV = ("uv_build", ["uv_build"])
POETRY = ("poetry.core.masonry.api", ["poetry-core"])


def install_editable(environment, folder, *flags):
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-build-isolation"]
    testbed.output(*pip, "--prefix", environment, *flags, "-e", folder)


@pytest.mark.full
def test_an_environment_that_is_not_active_is_named_and_python_uses_it(workspace):
    venv.create(workspace.project / ".venv")
    testbed.wheel(workspace.root, "extra")
    (site_packages,) = workspace.project.glob(".venv/lib/*/site-packages")
    (site_packages / "extra.pth").write_text(str(next(workspace.root.glob("extra-*.whl"))))
    workspace.write("train.py", "import extra")
    workspace.write("train.sh", "python train.py")
    assert "add --python .venv." in workspace.caliban("run", "train.py", code=1).stderr

    for script in ("train.py", "train.sh"):
        assert "--python" not in workspace.caliban("run", "--python", ".venv", script).stderr
    environment = workspace.json("show", 3)["environment"]
    assert environment["executable"] == str(workspace.project / ".venv/bin/python")
    assert environment["packages"] == {"extra": "1.0"}

    active = {"PATH": f"{workspace.project}/.venv/bin:{os.environ['PATH']}"}
    assert "--python" not in workspace.call("run", "--dry_run", "train.py", env=active).stderr
    refusal = workspace.call("run", "--python", "no/python", "train.py", code=2)
    assert "no such interpreter" in refusal.stderr


def test_the_environments_own_sitecustomize_still_runs(workspace):
    workspace.write("pyproject.toml")
    (workspace.evidence / "sitecustomize.py").write_text("MARK = 'theirs'")
    workspace.write("train.py", "import sitecustomize; print(sitecustomize.MARK)")
    done = workspace.caliban("run", "train.py", env={"PYTHONPATH": str(workspace.evidence)})
    assert done.stdout.startswith("theirs\n")


@pytest.mark.full
@pytest.mark.parametrize(
    ("backend", "more", "flags"),
    [
        # The next one maps a folder to a package of another name, which takes an import hook.
        (SETUPTOOLS, '[tool.setuptools]\npackages=["alias"]\npackage-dir={alias="src/mylib"}', []),
        (SETUPTOOLS, "", ["--config-settings=editable_mode=strict"]),
        (("hatchling.build", ["hatchling"]), "", []),
        (("hatchling.build", ["hatchling"]), "[tool.hatch.build]\ndev-mode-exact = true", []),
        (("flit_core.buildapi", ["flit_core"]), "", []),
        (POETRY, "", []),
    ],
    ids=["mapping", "strict", "hatchling", "hatchling-hook", "flit", "poetry-core"],
)
def test_an_editable_install_by_any_backend_gives_the_frozen_code(workspace, backend, more, flags):
    write_package(workspace, *backend, more=more)
    write_script(workspace, package="alias" if "alias" in more else "mylib")
    workspace.write(".gitignore", "build\n")
    environment = workspace.root / "venv"
    venv.create(environment)
    (site_packages,) = environment.glob("lib/*/site-packages")
    # Hatchling's import hook needs this package.
    (site_packages / "editables").symlink_to(Path(find_spec("editables").origin).parent)
    install_editable(environment, workspace.project, "--no-deps", *flags)
    notices, _ = sweep_with_an_edit(workspace, "--python", environment, "train.py", "--")
    assert "editable" not in notices
    command = workspace.call("checkout", 1, workspace.root / "code").stdout.splitlines()[-1]
    assert f'PATH={environment}/bin:"$PATH"' in command
    assert "code: launch launch" in subprocess.getoutput(
        f"EVIDENCE={workspace.evidence}; export EVIDENCE CALIBAN_JOB_ID=1; {command}"
    )


@pytest.fixture
def managers(workspace, monkeypatch):
    """The real tools, kept to files of this test and off the network. Returns their prefix."""
    prefix = Path(testbed.need("TESTBED_MANAGERS"))
    programs = workspace.root / "programs"
    programs.mkdir()
    for name in ("uv", "poetry", "pixi", "conda"):
        (programs / name).symlink_to(prefix / "bin" / name)
    monkeypatch.setenv("PATH", str(programs), prepend=os.pathsep)
    for name in list(os.environ):
        if name.startswith(("UV_", "PIXI_", "POETRY_", "CONDA", "MAMBA_", "XDG_", "VIRTUAL_ENV")):
            monkeypatch.delenv(name)
    variables = {
        "HOME": str(workspace.root / "user"),
        "UV_OFFLINE": "1",
        "UV_PYTHON": sys.executable,
        "UV_FIND_LINKS": str(testbed.wheel(workspace.root / "wheels", "dependency").parent),
        "POETRY_KEYRING_ENABLED": "false",
        "VIRTUALENV_NO_PERIODIC_UPDATE": "1",
        "CONDA_NOTIFY_OUTDATED_CONDA": "false",
        "CONDA_NUMBER_CHANNEL_NOTICES": "0",
        "CONDA_SOLVER": "classic",
        "CONDA_PKGS_DIRS": str(workspace.root / "conda-packages"),
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    return prefix


def local_channel(prefix, folder):
    """A conda channel of the packages that `prefix` was made from, which include a Python."""
    archives = {}
    for parent, folders, names in os.walk(prefix.with_name("conda-packages")):
        folders[:] = [name for name in folders if not Path(parent, name, "info").exists()]
        archives |= {name: Path(parent, name) for name in names}
    index = {"noarch": {}}
    for path in prefix.glob("conda-meta/*.json"):
        record = json.loads(path.read_text())
        keys = "name version build build_number depends subdir sha256 md5 size noarch".split()
        entry = {key: record[key] for key in keys if record.get(key) is not None}
        section = "packages.conda" if record["fn"].endswith(".conda") else "packages"
        index.setdefault(record["subdir"], {}).setdefault(section, {})[record["fn"]] = entry
        (folder / record["subdir"]).mkdir(parents=True, exist_ok=True)
        (folder / record["subdir"] / record["fn"]).symlink_to(archives[record["fn"]])
    for subdir, sections in index.items():
        repodata = {"info": {"subdir": subdir}, **sections}
        (folder / subdir / "repodata.json").write_text(json.dumps(repodata))
    (platform,) = index.keys() - {"noarch"}
    return folder.as_uri(), platform


def uv_package(workspace):
    write_package(workspace, *UV, needs=["dependency"])
    write_script(workspace)


@pytest.mark.full
@pytest.mark.parametrize(
    "command",
    [
        "uv -- run train.py",
        "uv -- run --locked python train.py",
        "run.sh --",
        "sync.sh --",
        "sources.sh --",
        "uv -- run bash sources.sh",
        "activates.sh --",
        "by_path.sh --",
        "uv -- run python syncs.py",
    ],
)
def test_a_uv_package(workspace, managers, command):
    uv_package(workspace)
    workspace.write("run.sh", 'uv run train.py "$@"')
    workspace.write("sync.sh", 'uv sync\nuv run train.py "$@"')
    workspace.write("setup.sh", "uv -q sync")
    workspace.write("sources.sh", '. ./setup.sh\nuv run train.py "$@"')
    activate = 'set -e; . .venv/bin/activate; uv sync --active --reinstall; python train.py "$@"'
    workspace.write("activates.sh", activate)
    workspace.write("by_path.sh", f'{managers}/bin/uv run train.py "$@"')
    sync = f"import os; assert not os.system('{managers}/bin/uv sync && uv sync'); import train"
    workspace.write("syncs.py", sync)
    testbed.output("uv", "sync")
    before = files_of(workspace.project / ".venv")
    notices, job = sweep_with_an_edit(workspace, *command.split())
    assert files_of(workspace.project / ".venv") == before
    assert job["environment"]["packages"] == {"mylib": "1", "dependency": "1.0"}
    assert job["outputs"] == []
    assert "--python" not in notices and "its own" not in notices


@pytest.mark.full
def test_a_script_that_replaces_pythonpath_is_told_to_add_to_it(workspace, managers):
    uv_package(workspace)
    testbed.output("uv", "sync")
    for value, is_told in ((".", True), (".:$PYTHONPATH", False)):
        workspace.write("run.sh", f"export PYTHONPATH={value}\nuv run python -c 'import mylib'")
        assert ("replaces PYTHONPATH" in workspace.caliban("run", "run.sh").stderr) is is_told


@pytest.mark.full
def test_a_makefile_that_syncs_leaves_the_environment_alone(workspace, managers):
    uv_package(workspace)
    workspace.write(
        "Makefile", "UV = uv\ntrain:\n\t$(UV) sync\n\tuv run python -c 'import mylib'\n"
    )
    testbed.output("uv", "sync")
    before = files_of(workspace.project / ".venv")
    assert "not active" not in workspace.caliban("run", "make", "--", "train").stderr
    assert files_of(workspace.project / ".venv") == before
    assert workspace.json("show", 1)["environment"]["packages"]["dependency"] == "1.0"


@pytest.mark.full
def test_uv_run_in_another_project_gets_that_projects_packages(workspace, managers):
    write_package(workspace, *UV)
    write_package(workspace, *UV, folder="ev", name="ev", needs=["dependency"])
    workspace.write("run.sh", "cd ev; uv run python -c 'import dependency, ev'")
    testbed.output("uv", "sync")
    before = files_of(workspace.project / ".venv")
    workspace.run("run.sh")
    job = workspace.json("show", 1)
    assert job["environment"]["packages"] == {"ev": "1", "dependency": "1.0"}
    assert [file["path"] for file in job["outputs"]] == ["ev/uv.lock"]
    assert files_of(workspace.project / ".venv") == before


@pytest.mark.full
def test_installers_are_refused_the_users_environment_and_their_advice_works(workspace, managers):
    environment = workspace.project / ".venv"
    venv.create(environment, with_pip=True)
    wheel = testbed.wheel(workspace.project / "wheels", "extra").relative_to(workspace.project)
    testbed.output("uv", "pip", "install", "-p", environment, "dependency")
    before = files_of(environment)
    advice = "python -m venv env && . env/bin/activate"
    refused = [
        f"pip install {wheel}",
        "python -m pip uninstall -y dependency",
        f"uv pip install -p .venv {wheel}",
        f"python -m venv --clear {environment}",
    ]
    allowed = [
        "python -m venv --clear --without-pip .venv",
        "pip install --no-index dependency && uv pip install -p .venv dependency",
        f"{advice} && pip install {wheel} && uv pip install -p env dependency && rm -r env",
    ]
    workspace.write("job.sh", '. .venv/bin/activate; eval "$2"')
    workspace.write("sweep.json", json.dumps({"line": refused + allowed}))
    jobs = workspace.run("--experiment_config=sweep.json", "job.sh", code=1)
    assert [job["status"] for job in jobs] == ["FAILED"] * 4 + ["SUCCEEDED"] * 3
    for job in jobs[:4]:
        assert advice in workspace.call("logs", job["id"]).stdout
    assert files_of(environment) == before


def test_a_path_file_that_leads_out_of_the_project_is_named(workspace):
    venv.create(workspace.project / ".venv")
    (site_packages,) = workspace.project.glob(".venv/lib/*/site-packages")
    (site_packages / "mine.pth").write_text(f"{workspace.evidence}\n{workspace.project}\n")
    workspace.write("job.sh", "source .venv/bin/activate")
    notices = workspace.caliban("run", "job.sh").stderr
    assert f"from other folders: {workspace.evidence}." in notices and "not active" not in notices


@pytest.mark.full
@pytest.mark.parametrize("has_environment", [False, True])
def test_uv_jobs_get_what_the_users_environment_lacks(workspace, managers, has_environment):
    write_package(workspace, *UV)
    if has_environment:
        testbed.output("uv", "sync")
    uv_package(workspace)
    before = tree(workspace.project).keys(), tree(workspace.project).get("uv.lock")
    notices, job = sweep_with_an_edit(workspace, "uv", "--", "run", "train.py")
    assert (tree(workspace.project).keys(), tree(workspace.project).get("uv.lock")) == before
    assert job["environment"]["packages"] == {"mylib": "1", "dependency": "1.0"}
    assert not list(workspace.home.rglob("pyvenv.cfg"))

    assert "each job installs its own. To share one, run uv sync first." in notices
    testbed.output("uv", "sync")
    assert "its own" not in workspace.caliban("run", "uv", "--", "run", "train.py").stderr


@pytest.mark.full
def test_a_script_with_its_own_dependencies_records_those(workspace, managers):
    workspace.write("train.py", '# /// script\n# dependencies = ["dependency"]\n# ///\n')
    workspace.run("uv", "--", "run", "train.py")
    assert workspace.json("show", 1)["environment"]["packages"] == {"dependency": "1.0"}


def uv_workspace(workspace):
    workspace.write("pyproject.toml", '[tool.uv.workspace]\nmembers = ["packages/*"]\n')
    write_package(workspace, *UV, folder="packages/mylib")
    source = "[tool.uv.sources]\nmylib = { workspace = true }\n"
    write_package(workspace, *UV, folder="packages/app", name="app", needs=["mylib"], more=source)
    write_script(workspace, "packages/app/train.py")
    testbed.output("uv", "sync", "--all-packages")
    return files_of(workspace.project / ".venv")


@pytest.mark.full
def test_a_uv_workspace(workspace, managers):
    before = uv_workspace(workspace)
    _, job = sweep_with_an_edit(
        workspace, "uv", "--", "run", "--package=app", "packages/app/train.py"
    )
    assert files_of(workspace.project / ".venv") == before
    assert job["environment"]["packages"] == {"app": "1", "mylib": "1"}


@pytest.mark.full
def test_a_member_of_a_uv_workspace_is_told_of_root(workspace, managers, monkeypatch):
    before = uv_workspace(workspace)
    monkeypatch.chdir("packages/app")
    notices = workspace.caliban("run", "uv", "--", "run", "train.py").stderr
    assert f"mylib ({workspace.project}/packages/mylib)" in notices and "--root" in notices
    notices, _ = sweep_with_an_edit(workspace, "--root=../..", "uv", "--", "run", "train.py")
    assert "Not frozen" not in notices

    workspace.write(
        "packages/app/pyproject.toml",
        Path("pyproject.toml").read_text().replace("['mylib']", "['mylib', 'dependency']"),
    )
    stale = workspace.caliban("run", "uv", "--", "run", "train.py", code=1).stderr
    assert "unless you add --root ../..." in stale
    workspace.run("--root=../..", "uv", "--", "run", "train.py")
    assert files_of(workspace.project / ".venv") == before


@pytest.mark.full
@pytest.mark.parametrize("in_project", ["true", "false"])
def test_a_poetry_project(workspace, managers, monkeypatch, in_project):
    monkeypatch.setenv("POETRY_VIRTUALENVS_IN_PROJECT", in_project)
    write_package(workspace, *POETRY)
    write_script(workspace)
    testbed.output("poetry", "install")
    environment = Path(testbed.output("poetry", "env", "info", "--path"))
    before = files_of(environment)
    _, job = sweep_with_an_edit(workspace, "poetry", "--", "run", "python", "train.py")
    workspace.run("sh", "--", "-c", "poetry install && poetry run python train.py")
    assert files_of(environment) == before
    assert list(workspace.root.rglob("pyvenv.cfg")) == [environment / "pyvenv.cfg"]
    assert job["environment"]["executable"] == str(environment / "bin/python")
    assert job["environment"]["packages"]["mylib"] == "1"


@pytest.mark.full
def test_a_pixi_project(workspace, managers):
    channel, platform = local_channel(managers, workspace.root / "channel")
    settings = f"""
[tool.pixi.workspace]
channels = ["{channel}"]
platforms = ["{platform}"]
conda-pypi-map = {{}}
[tool.pixi.dependencies]
python = "*"
[tool.pixi.pypi-options]
index-url = "{(workspace.root / "wheels").as_uri()}"
find-links = [{{ path = "{testbed.need("TESTBED_WHEELS")}" }}]
[tool.pixi.pypi-dependencies]
mylib = {{ path = ".", editable = true }}
"""
    write_package(workspace, *SETUPTOOLS, more=settings)
    write_script(workspace)
    testbed.output("pixi", "install")
    before = files_of(workspace.project / ".pixi")
    _, job = sweep_with_an_edit(workspace, "pixi", "--", "run", "python", "train.py")
    workspace.run("sh", "--", "-c", "pixi add pip && pixi install && pixi run pip --version")
    assert files_of(workspace.project / ".pixi") == before
    assert job["environment"]["executable"].startswith(str(workspace.project / ".pixi"))
    assert job["environment"]["packages"]["mylib"] == "1"


@pytest.mark.full
def test_conda_run_and_micromamba_run(workspace, managers):
    channel, _ = local_channel(managers, workspace.root / "channel")
    environment = workspace.root / "conda"
    create = ["create", "-qy", "--prefix", environment, "--override-channels", "-c", channel]
    testbed.output("conda", *create, "python")
    write_package(workspace, *SETUPTOOLS)
    write_script(workspace)
    pip = [environment / "bin/python", "-m", "pip", "install", "--no-index"]
    testbed.output(*pip, "--find-links", testbed.need("TESTBED_WHEELS"), "-e", ".")
    before = files_of(environment)
    run = ["run", "-p", environment, "python", "train.py"]
    for manager in ("conda", "micromamba"):
        _, job = sweep_with_an_edit(workspace, manager, "--", *run)
        assert files_of(environment) == before
        assert job["environment"]["executable"] == str(environment / "bin/python")
        assert job["environment"]["packages"]["mylib"] == "1"
        write_package(workspace, *SETUPTOOLS)  # This undoes the edit.
    for manager in ("conda", "micromamba"):
        remove = [manager, "--", "remove", "-y", "--force", "--offline", "-p", environment, "pip"]
        assert "may not change" in workspace.caliban("run", *remove, code=1).stdout
        assert files_of(environment) == before
