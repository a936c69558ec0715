"""Another command may delete a job between any two statements of the one that is reading it."""

import itertools
import shutil
from contextlib import contextmanager

import pytest
from sqlalchemy import Engine, event

from tests.support.workspace import until

pytestmark = pytest.mark.full
TRAIN = """
    import pathlib, sys
    pathlib.Path("model.pt").write_text("weights")
    print("accuracy:", sys.argv[-1])
"""
ON_A_QUEUE = ["status", "stop -g g --yes", "pause -g g", "resume -g g --dry_run"]
ON_ENDED_JOBS = [
    "status -g g --json",
    "show 1",
    "logs 1",
    "diff 1 2",
    "results -g g",
    "plot -g g",
    "fetch 1 ../fetched",
    "checkout 1 ../checkout",
    "tag paper g/best",
    "note 1 Good.",
    "prune -g g --keep best --yes",
    "delete -g g --yes",
    "gc",
    "resubmit 1 2 --dry_run",
    "resubmit 1 2 --keep_outputs --same_code --dry_run",
    "run --like g/best --dry_run",
    "run --from g/best --pick model=*.pt --dry_run",
]


@contextmanager
def before_statement(number, action):
    """Call `action` before that statement, counting those that no write lock protects."""
    count = itertools.count()
    has_acted = []

    def intervene(connection, cursor, *_):
        if not has_acted and not cursor.connection.in_transaction and next(count) == number:
            has_acted.append(True)
            action()

    event.listen(Engine, "before_cursor_execute", intervene)
    try:
        yield has_acted
    finally:
        event.remove(Engine, "before_cursor_execute", intervene)


class AnyButACrash:
    def __eq__(self, code):
        return code in (0, 1, 2)


@pytest.mark.parametrize("command", [*ON_A_QUEUE, *ON_ENDED_JOBS])
def test_a_command_ends_cleanly_whenever_its_jobs_are_deleted(workspace, command):
    workspace.write("train.py", TRAIN)
    workspace.run("-g", "g", "--sweep", "x=0.1,0.2", "train.py")
    if command in ON_A_QUEUE:
        workspace.hold("-g", "g", "--sweep", "x=1,2")
        workspace.call("pause", "-g", "g")
        workspace.release()
    until(lambda: not workspace.processes())
    whole = shutil.copytree(workspace.home, workspace.root / "whole", symlinks=True)

    def delete_the_group():
        if command in ON_A_QUEUE:
            workspace.call("stop", "-g", "g", "--yes")
        workspace.call("delete", "-g", "g", "--yes", code=AnyButACrash())

    for number in itertools.count():
        for folder in ("home", "fetched", "checkout"):
            shutil.rmtree(workspace.root / folder, ignore_errors=True)
        shutil.copytree(whole, workspace.home, symlinks=True)
        with before_statement(number, delete_the_group) as acted:
            result = workspace.call(*command.split(), code=AnyButACrash())
        if not acted:
            break
    assert number > 0
    assert result.returncode == 0, result.stderr
