"""What users' programs and stored data rely on. Entries may be added here, and never removed."""

import json
import sqlite3
from contextlib import closing
from importlib import import_module

import pytest

from caliban.cli.grammar import COMMANDS, EXPANSION
from caliban.store import schema
from tests.lab import DATA

PINNED = json.loads((DATA / "public.json").read_bytes())


def test_public_python_names_stay():
    for module, names in PINNED["python"].items():
        assert set(names.split()) <= set(import_module(module).__all__)


def test_flags_stay():
    for name, flags in PINNED["flags"].items():
        assert set(flags.split()) <= COMMANDS.get(name, EXPANSION).all_options().keys()


@pytest.mark.parametrize("version", [f"{n:04}" for n in range(1, int(schema.VERSION) + 1)])
def test_a_history_of_each_version_opens_whole_with_the_same_json_keys(new_lab, version):
    new_lab.home.mkdir()
    with closing(sqlite3.connect(new_lab.home / "history.db")) as connection:
        connection.executescript((DATA / f"history-{version}.sql").read_text())
    user = {"LOGNAME": "researcher"}
    assert [job["exit_code"] for job in new_lab.json("status", env=user)] == [0, 3, 3]
    assert new_lab.json("metrics", 1, env=user) == {"loss": [{"step": 1, "value": 0.5}]}
    for command, keys in PINNED["keys"].items():
        found = new_lab.json(*command.split(), env=user)
        assert set(keys.split()) <= (found[0] if isinstance(found, list) else found).keys()


def test_a_history_is_backed_up_before_it_is_migrated(lab, monkeypatch):
    monkeypatch.setattr(schema, "is_current", lambda *_: False)
    lab.call("status")
    with closing(sqlite3.connect(lab.home / f"history.db.before-{schema.VERSION}")) as backup:
        assert backup.execute("SELECT token FROM identity").fetchall() == lab.sql(
            "SELECT token FROM identity"
        )
