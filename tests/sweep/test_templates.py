"""Ranges, dashed keys and variables, and how a new job is put together from an earlier one."""

import shlex

import pytest

from caliban.errors import UsageError
from caliban.sweep import templates
from caliban.sweep.config import parse_grids
from caliban.sweep.inputs import Inputs
from caliban.sweep.points import Sweep
from caliban.sweep.templates import Template


def points(axes, args="", style="flag", like=()):
    return list(Sweep(parse_grids(None, axes.split()), style, shlex.split(args), templates=like))


def test_a_range_has_pythons_meaning():
    assert [p.params["seed"] for p in points("seed=range(1,6)")] == [1, 2, 3, 4, 5]
    assert [p.args for p in points("n=range(4,-1,-3)")] == [["--n", "4"], ["--n", "1"]]
    for bad in ("range(3,3)", "range(0,1,0.1)", "range(1,5,0)", "range(999999999999)"):
        with pytest.raises(UsageError, match="range"):
            points(f"n={bad}")


def test_a_key_keeps_its_dashes_and_can_be_a_variable():
    assert points("-b=16 lr=1")[0].args == ["-b", "16", "--lr", "1"]
    assert points("-b=16", style="equals")[0].args == ["-b=16"]
    (point,) = points("LR=1e-3 AMP=true NONE=null", style="env")
    assert (point.args, point.inputs.variables) == ([], {"AMP": "true", "LR": "1e-3"})
    for key in ("optim.lr", "CALIBAN_JOB_ID"):
        with pytest.raises(UsageError, match=key):
            points(f"{key}=1", style="env")


@pytest.mark.parametrize(
    ("style", "axes", "args", "new_axes", "new_args", "expected"),
    [
        ("flag", "lr=1e-3 seed=1", "--n 5", "seed=2", "", "--n 5 --lr 1e-3 --seed 2"),
        ("flag", "lr=1e-3", "data --seed 1 -v", "seed=2", "", "data -v --lr 1e-3 --seed 2"),
        ("flag", "lr=1 n=5", "--a-b=4", "", "--a_b 8 --n 9", "--lr 1 --a_b 8 --n 9"),
        ("flag", "amp=true b=false c=--d d=1", "", "d=2", "", "--amp --c --d --d 2"),
        ("flag", "a=lr=5 lr=1", "", "lr=2", "", "--a lr=5 --lr 2"),
        ("hydra", "lr=1 name=a", "+n=5", "name=b", "n=6", "lr=1 name=b n=6"),
        ("equals", "-b=1", "", "-b=2", "", "-b=2"),
    ],
)
def test_new_values_replace_those_of_the_same_name(style, axes, args, new_axes, new_args, expected):
    (earlier,) = points(axes, args, style)
    assert templates.style_of(earlier) == style
    (new,) = points(new_axes, new_args, style, like=[Template.of(earlier)])
    assert new.args == shlex.split(expected)
    # The new job can be taken apart in its turn, also after a trip through the history.
    (again,) = points("", "", style, like=[Template.from_json(Template.of(new).to_json())])
    assert (sorted(again.args), again.params) == (sorted(new.args), new.params)


def test_jobs_that_differ_only_in_what_is_swept_again_are_run_once():
    earlier = [Template.of(point) for point in points("lr=1,2 seed=1,2")]
    new = points("seed=3,4", like=earlier)
    assert sorted((p.params["lr"], p.params["seed"]) for p in new) == [
        (1, 3),
        (1, 4),
        (2, 3),
        (2, 4),
    ]


def test_a_pick_is_an_argument_but_no_parameter():
    like = [Template(inputs=Inputs(picks={"ckpt": None}))]
    (point,) = points("", style="hydra", like=like)
    assert (point.params, point.script_args) == ({}, [])
    picked = templates.picked_words({"ckpt": "epoch=9-step=87.ckpt"}, "hydra")
    assert [picked[word] for word in point.args] == ["ckpt='epoch=9-step=87.ckpt'"]
