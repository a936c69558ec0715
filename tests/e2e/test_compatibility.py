"""What users' programs and stored data rely on. Pins and fixtures are added, and never removed."""

import inspect
import json
import re
import sqlite3
from contextlib import closing
from importlib import import_module

import pytest

from caliban.cli.args.grammar import COMMANDS, EXPANSION
from caliban.states import JobStatus, Reason
from caliban.store import schema
from tests.support.workspace import DATA, restore_home, tree

PINNED = json.loads((DATA / "public.json").read_bytes())
MODULES = ("api", "history.types", "history.util", "platform.api")
VERSIONS = [f"{number:04}" for number in range(1, int(schema.VERSION) + 1)]


def python_surface():
    """Each module's names, each class's members, and each function's parameters by position."""
    found = {"states": list(JobStatus), "reasons": list(Reason)}
    for module in (import_module(f"caliban.{name}") for name in MODULES):
        found[module.__name__] = module.__all__
        for name in module.__all__:
            found |= describe(name, getattr(module, name))
    return found


def describe(name, thing):
    if inspect.isfunction(thing):
        parameters = enumerate(inspect.signature(thing).parameters.values())
        return {
            name: [p.name if p.kind >= p.KEYWORD_ONLY else f"{n}:{p.name}" for n, p in parameters]
        }
    if not inspect.isclass(thing) or issubclass(thing, str):
        return {}
    own = {key for key in (*vars(thing), *inspect.get_annotations(thing)) if key[0] != "_"}
    if hasattr(thing, "__table__"):  # The other columns are not public.
        own &= {*inspect.get_annotations(thing), "get_or_create", "generate_name"}
    fields = getattr(thing, "_fields", ())
    found = {name: [*sorted(own), *(f"{index}:{field}" for index, field in enumerate(fields))]}
    for key in sorted(own | ({"__init__"} & vars(thing).keys())):
        member = inspect.getattr_static(thing, key, None)
        found |= describe(f"{name}.{key}", getattr(member, "__func__", member))
    return found


def flags():
    found = {}
    for command in (*COMMANDS.values(), EXPANSION):
        options = command.all_options().values()
        short_forms = [option.short for option in options if option.short]
        found[command.name] = [option.name for option in options] + short_forms
    return found


@pytest.mark.parametrize(("section", "offered"), [("python", python_surface), ("flags", flags)])
def test_what_was_offered_stays_and_what_is_offered_is_pinned(section, offered):
    pinned = {(name, word) for name, words in PINNED[section].items() for word in words.split()}
    now = {(name, str(word)) for name, words in offered().items() for word in words}
    assert pinned - now == set(), "users' programs rely on these"
    assert now - pinned == set(), "add these to tests/data/public.json"


@pytest.fixture(params=VERSIONS)
def old_workspace(request, new_workspace):
    """A home as that version left it: one success, and a failure that was retried."""
    restore_home(new_workspace, DATA / f"home-{request.param}")
    return new_workspace


def test_a_home_of_each_version_opens_whole_and_its_code_runs_again(old_workspace):
    assert [job["exit_code"] for job in old_workspace.json("status")] == [0, 3, 3]
    assert old_workspace.json("metrics", 1) == {"loss": [{"step": 1, "value": 0.5}]}
    old_workspace.caliban("resubmit", "--yes", "--same_code", 1)
    for job in (1, 4):
        assert old_workspace.call("logs", job).stdout == "step=1 loss=0.5\n"
        assert tree(old_workspace.json("show", job)["output_dir"]) == {"model.txt": b"weights\n"}


@pytest.mark.parametrize("version", VERSIONS)
def test_a_history_of_each_version_can_be_imported(workspace, version):
    workspace.env["LOGNAME"] = "researcher"
    assert workspace.json("import", DATA / f"home-{version}/history.sql")["jobs"] == 3
    assert workspace.json("metrics", 1) == {"loss": [{"step": 1, "value": 0.5}]}


def test_json_keys_stay(old_workspace):
    for command, keys in PINNED["keys"].items():
        found = old_workspace.json(*(word.replace("DATA", str(DATA)) for word in command.split()))
        assert set(keys.split()) == (found[0] if isinstance(found, list) else found).keys()


@pytest.mark.parametrize("last_step", ["report_pages", "back_up", "_create_host_tables"])
def test_a_kill_during_the_migration_loses_nothing(new_workspace, last_step):
    restore_home(new_workspace, DATA / "home-0001")
    die_after_that_step = f"""
        def die_on_return(frame, event, _):
            if event == "return" and frame.f_code.co_name == {last_step!r}:
                os.kill(os.getpid(), 9)

        import alembic.command, caliban.store.engines  # Profiling these imports would be slow.
        sys.setprofile(die_on_return)
    """
    new_workspace.caliban("status", env=new_workspace.rig("status", die_after_that_step), code=-9)
    assert new_workspace.sql("SELECT version_num FROM alembic_version") == [("0001",)]
    assert [job["exit_code"] for job in new_workspace.json("status")] == [0, 3, 3]
    assert new_workspace.json("metrics", 1) == {"loss": [{"step": 1, "value": 0.5}]}
    (backup,) = new_workspace.home.glob("history.db.before-*")
    with closing(sqlite3.connect(backup)) as connection:
        assert connection.execute("SELECT count(*) FROM jobs").fetchall() == [(3,)]


def pause_after(workspace, function, skip=0):
    """Variables that hold a command up when that function returns, after the first `skip` times."""
    code = f"""
        import itertools, time
        returns = itertools.count()

        def pause_on_return(frame, event, _):
            is_its_return = event == "return" and frame.f_code.co_name == {function!r}
            if is_its_return and next(returns) >= {skip}:
                while not os.path.exists({str(workspace.evidence / "go")!r}):
                    time.sleep(0.02)

        import alembic.command, caliban.store.engines, caliban.store.sqlite
        caliban.store.sqlite._PAGES_AT_ONCE = 5
        sys.setprofile(pause_on_return)
    """
    return workspace.rig("caliban", code)


def next_progress(process):
    return next(line for line in process.stderr if "% done" in line)


@pytest.mark.slow
def test_a_slow_migration_says_how_far_it_is_and_a_second_command_says_why_it_waits(new_workspace):
    workspace = new_workspace
    restore_home(workspace, DATA / "home-0001")
    first = workspace.start("status", "--json", env=pause_after(workspace, "report_pages"))
    assert re.fullmatch(r"Still copying .* migrating it: \d\d?% done\.\n", next_progress(first))
    second = workspace.start("status", "--json")
    expected = f"Still waiting for the history to be migrated by process {first.pid} "
    assert second.stderr.readline().startswith(expected)
    workspace.release()
    for process in (first, second):
        jobs = json.loads(workspace.finish(process).stdout)
        assert [job["exit_code"] for job in jobs] == [0, 3, 3]


@pytest.mark.slow
def test_a_slow_conversion_of_old_metrics_says_how_far_it_is(new_workspace):
    restore_home(new_workspace, DATA / "home-0001")
    results = new_workspace.start("results", env=pause_after(new_workspace, "_read_job", skip=1))
    assert next_progress(results).endswith("for metrics: 33% done.\n")


def test_a_history_that_cannot_be_copied_is_not_migrated(new_workspace):
    restore_home(new_workspace, DATA / "home-0001")
    small_files_only = """
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**16, 2**16))
    """
    rigged = new_workspace.rig("status", small_files_only)
    assert "could not first be copied" in new_workspace.caliban("status", env=rigged, code=1).stderr
    assert new_workspace.sql("SELECT version_num FROM alembic_version") == [("0001",)]
    assert list(new_workspace.home.glob("history.db.before-*")) == []


def test_a_history_is_backed_up_before_it_is_migrated(workspace, monkeypatch):
    monkeypatch.setattr(schema, "is_current", lambda *_: False)
    monkeypatch.setattr(
        schema, "upgrade", lambda _: workspace.sql("UPDATE identity SET token = 'new'")
    )
    query = "SELECT token FROM identity"
    before = workspace.sql(query)
    workspace.call("status")
    with closing(sqlite3.connect(workspace.home / f"history.db.before-{schema.VERSION}")) as backup:
        assert (backup.execute(query).fetchall(), workspace.sql(query)) == (before, [("new",)])
