"""A child's metrics are its own, whatever it does with the files that it got from its parent."""

import json
import os

import pytest

from caliban.metrics import inherited
from caliban.metrics.inherited import ParentFile
from caliban.metrics.sources import Inheritance
from tests.metrics.jobs import Job

ROWS = "step,loss\n1,0.9\n2,0.8\n"


def state(*steps):
    return json.dumps({"log_history": [{"step": step, "loss": 1 / step} for step in steps]})


def child_of(folder, files):
    record = folder / "record"
    job = Job(folder / "job", inheritance=lambda: Inheritance(from_parent=inherited.load(record)))
    listed = {}
    for name, text in files.items():
        job.write(name, text)
        os.utime(job.outputs / name, (1000, 1000))
        listed[name] = ParentFile(len(text), 1000)
    inherited.record(record, listed, job.outputs, files)
    return job


@pytest.mark.parametrize(
    ("parents", "written", "expected"),
    [
        ({"metrics.csv": ROWS, "results.json": '{"acc": 0.5}'}, {}, {}),
        ({"metrics.csv": ROWS}, {"metrics.csv": ROWS + "3,0.7\n"}, {"loss": [(3, 0.7)]}),
        ({"a/metrics.csv": ROWS}, {"b/metrics.csv": ROWS + "3,0.7\n"}, {"loss": [(3, 0.7)]}),
        # It wrote the file anew, and happened to get the same result.
        ({"metrics.csv": ROWS}, {"metrics.csv": ROWS}, {"loss": [(1, 0.9), (2, 0.8)]}),
        ({"results.json": '{"acc": 0.5}'}, {"results.json": '{"acc": 0.5}'}, {"acc": [(0, 0.5)]}),
        # It added its result to the parent's.
        (
            {"results.json": '{"acc": 0.9}'},
            {"results.json": '{"acc": 0.9, "f1": 0.5}'},
            {"f1": [(0, 0.5)]},
        ),
        # It resumed from an earlier checkpoint than the parent's last.
        (
            {
                "checkpoint-2/trainer_state.json": state(1, 2),
                "checkpoint-8/trainer_state.json": state(1, 2, 8),
            },
            {"checkpoint-4/trainer_state.json": state(1, 2, 4)},
            {"loss": [(4, 0.25)]},
        ),
    ],
)
def test_the_parents_points_are_left_out(tmp_path, parents, written, expected):
    job = child_of(tmp_path, parents)
    for name, text in written.items():
        (job.outputs / name).unlink(missing_ok=True)
        job.write(name, text)
    assert job.read() == expected
