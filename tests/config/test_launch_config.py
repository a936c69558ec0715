"""The typed configuration of a launch, and what it does with launches of other releases."""

import dataclasses
import json
import shutil
from pathlib import Path

import pytest

import caliban
from caliban.config.launch import LaunchConfig, SearchConfig
from tests.support.workspace import DATA, restore_home

pytestmark = pytest.mark.slow

DECLARATION = """
OWNER = Option(
    "owner", "Whom to ask.", parse=options.text, metavar="NAME", default="nobody",
    section=Section.LABELS,
)
"""
FIELD = "    owner: str = option_field(declared.OWNER)\n"
PRINT_OWNERS = """
from caliban.store import queries
from caliban.store.history import History
from caliban.sync.launches import Launches
launches = Launches(History.open())
with launches.history.read() as connection:
    records = queries.launch_records(connection, None)
print(*(launches.from_record(record).config.owner for record in records))
"""


def test_missing_keys_get_defaults_and_unknown_ones_survive():
    config = LaunchConfig.parse({"retries": 2, "link": ["data"], "from_the_future": [1]})
    assert (config.retries, config.code.link, config.search) == (2, ("data",), SearchConfig())
    stored = json.loads(json.dumps(config.to_mapping()))
    assert stored["from_the_future"] == [1]
    assert LaunchConfig.parse(stored) == config


def test_a_configuration_is_a_frozen_dataclass():
    config = SearchConfig(trials=3)
    assert dataclasses.replace(config, trials=None) == SearchConfig() != config
    assert len({config, SearchConfig(trials=3)}) == 1
    assert repr(config).startswith("SearchConfig(trials=3, algorithm='random', ")
    with pytest.raises(dataclasses.FrozenInstanceError):
        config.trials = 4
    with pytest.raises(TypeError, match="no field trails"):
        SearchConfig(trails=3)


def test_every_command_works_on_a_launch_that_stored_no_options(workspace):
    workspace.write("train.py", "print('step=1 loss=0.5')")
    workspace.run("-g", "old", "--sweep=a=1,2", "train.py")
    workspace.sql("UPDATE launches SET options = '{}'")
    for command in ("status", "results", "show 1", "diff 1 2", "resume", "gc", "doctor"):
        workspace.call(*command.split())
    workspace.caliban("resubmit", "--yes", 1)
    assert workspace.states() == ["SUCCEEDED"] * 3


def test_a_new_stored_option_takes_a_declaration_and_a_field(new_workspace):
    """A copy of Caliban gets those two edits, and is then used on a released history."""
    workspace = new_workspace
    restore_home(workspace, DATA / "home-0001")
    copy = workspace.root / "edited/caliban"
    shutil.copytree(Path(caliban.__file__).parent, copy)
    with open(copy / "config/launch_options.py", "a") as file:
        file.write(DECLARATION)
    source = (copy / "config/launch.py").read_text()
    neighbour = "    retries: int = option_field(declared.RETRIES)\n"
    (copy / "config/launch.py").write_text(source.replace(neighbour, neighbour + FIELD))
    workspace.env["PYTHONPATH"] = str(copy.parent)

    assert "--owner NAME" in workspace.caliban("run", "--help").stdout
    assert len(json.loads(workspace.caliban("results", "--json").stdout)) == 2
    (flagged,) = workspace.run("--owner=flag", "job.py")
    workspace.write(".calibanconfig.json", '{"owner": "setting"}')
    workspace.run("job.py")
    workspace.caliban("resubmit", "--yes", flagged["id"])
    assert workspace.python(PRINT_OWNERS) == "nobody flag setting flag\n"
