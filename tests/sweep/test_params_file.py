"""`--params_file` changes the swept values, and nothing else."""

import json
import math

import pytest
import tomlkit
import yaml
from hypothesis import given
from hypothesis import strategies as st

from caliban.config.documents.text import Source
from caliban.errors import UsageError
from caliban.sweep.config import parse_grids
from caliban.sweep.inputs import FileValue
from caliban.sweep.params_file import ParamsFile
from caliban.sweep.points import Sweep

CONFIG = """\
# The baseline.
defaults: &defaults
  width: 64
  dropout: 0.1
optim:
    lr:   3.0e-4   # Found by hand.
    betas: [0.9, 0.99]
    decay: &decay 1e-2
model:
  <<: *defaults
  layers:
  - 1
  - 2
  # How it starts.
  init: !custom {gain: 2}
head: {decay: *decay}
shared: *defaults
version: "3.1"
amp: yes
resume:
prompt: |
  Two
  lines.
epochs: 10
"""


def edit(text, *axes, name="config.yaml"):
    (point,) = Sweep(parse_grids(None, axes), is_in_file=True)
    assert point.args == []
    return ParamsFile(Source(name, text)).edited(point.inputs.file_values)


@pytest.mark.parametrize(
    ("axis", "old", "new"),
    [
        ("optim.lr=1e-5", "3.0e-4", "1.0e-05"),
        ("optim.lr=1", "3.0e-4", "1.0"),
        ("optim.lr=inf", "3.0e-4", ".inf"),
        ("optim.lr=auto", "3.0e-4", '"auto"'),
        ("epochs=1e3", "epochs: 10", "epochs: 1000"),
        ("version=3.10", '"3.1"', '"3.10"'),
        ("amp=no", "amp: yes", "amp: false"),
        ("resume=last.pt", "resume:", 'resume: "last.pt"'),
        ("resume=5", "resume:", "resume: 5"),
        ("optim.betas=[0.8\\,1e-5]", "[0.9, 0.99]", "[0.8, 1.0e-05]"),
        ("optim.betas.1=0.5", "0.99]", "0.5]"),
        ("optim.decay=0.5", "&decay 1e-2", "&decay 0.5"),
        ("head.decay=0.5", "*decay", "0.5"),
        ("model.width=8", "  <<: *defaults", '  "width": 8\n  <<: *defaults'),
        ("model.layers=[3]", "layers:\n  - 1\n  - 2", "layers: [3]"),
        ("model.init.gain=3", "gain: 2", "gain: 3"),
        ("prompt=a: #b", "|\n  Two\n  lines.", '"a: #b"'),
    ],
)
def test_only_the_value_changes_in_yaml(axis, old, new):
    assert CONFIG.count(old) == 1
    assert edit(CONFIG, axis) == CONFIG.replace(old, new)


@pytest.mark.parametrize("old", ["auto", "???", "${base.lr}", "!ref <lr>", "None"])
def test_a_placeholder_does_not_make_a_number_text(old):
    edited = edit(f"a: {old}\nb: {old}\nc: {old}\n", "a=1e-4", "b=sgd", "c=[1\\,2]")
    assert yaml.safe_load(edited) == {"a": 0.0001, "b": "sgd", "c": [1, 2]}


def test_json_may_have_the_infinity_that_python_writes():
    text = '{"limit": [0.0, Infinity], "lr": 1}'
    assert edit(text, "lr=2", name="c.json") == text.replace("1}", "2}")
    assert ParamsFile(Source("c.json", text)).values() == {"limit": [0.0, "Infinity"], "lr": 1}


def test_its_values_are_the_parameters_that_a_script_would_read():
    values = ParamsFile(Source("config.yaml", CONFIG)).values()
    assert (values["model.width"], values["head.decay"], values["amp"]) == (64, 0.01, True)
    assert (values["model.layers"], values["version"], values["resume"]) == ([1, 2], "3.1", None)
    assert "model.layers.0" not in values and "optim" not in values


def test_json_and_toml_keep_their_layout_and_comments():
    as_json = '{\n\t"optim": {"lr" : 3e-4, "eps": 1e-8}, // Tuned.\n\t"name": "a"\n}\n'
    edited = edit(as_json, "optim.lr=1e-2", "name=007", name="c.json")
    assert edited == as_json.replace("3e-4", "0.01").replace('"a"', '"007"')
    as_toml = (
        "# Top.\nwhen = 2026-01-02\n[optim]\nlr = 3e-4  # Tuned.\neps = 1e-8\n[[stage]]\nn = 1\n"
    )
    edited = edit(as_toml, "optim.lr=1", "stage.0.n=2", name="c.toml")
    assert edited == as_toml.replace("3e-4", "1.0").replace("n = 1", "n = 2")


@pytest.mark.parametrize(
    ("text", "name", "axes", "message"),
    [
        (CONFIG, "c.yaml", ["optim.l=1"], "no key 'optim.l'. Did you mean optim.lr?"),
        (CONFIG, "c.yaml", ["lr=1"], "Did you mean optim.lr?"),
        (CONFIG, "c.yaml", ["shared.width=1"], "line 17, column 9: shared.width comes from an"),
        (CONFIG, "c.yaml", ["optim=1", "optim.lr=1"], "both optim and optim.lr"),
        ("a: 1\n---\na: 2\n", "c.yaml", ["a=1"], "line 2, column 1: A second document"),
        ("a: [1\n", "c.yaml", ["a=1"], "This is not YAML"),
        ("", "c.yaml", ["a=1"], "must hold keys with values"),
        ("a = 1\n", "c.toml", ["a=null"], "TOML has no null"),
        ("a = \n", "c.toml", ["a=1"], "not valid TOML"),
        ("a=1", "c.ini", ["a=1"], "must end in .yaml"),
    ],
)
def test_what_cannot_be_set_is_refused(text, name, axes, message):
    with pytest.raises(UsageError) as error:
        edit(text, *axes, name=name)
    assert message in str(error.value)


def test_aliases_cannot_make_a_small_file_vast():
    lines = ["a0: &a0 [x, x, x, x, x, x, x, x]"]
    lines += [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 8)}]" for n in range(1, 25)]
    with pytest.raises(UsageError, match="limit of 20,000 keys"):
        ParamsFile(Source("c.yaml", "\n".join(lines)))


@given(st.floats(allow_nan=False) | st.text(st.characters(exclude_categories=["Cs"])))
def test_each_usual_library_reads_back_the_value_with_its_type(value):
    old = "0.5" if isinstance(value, float) else '"old"'
    readers = {
        "c.yaml": (f"a: {old}\n", yaml.safe_load),
        "c.json": (f'{{"a": {old}}}', json.loads),
        "c.toml": (f"a = {old}\n", lambda text: tomlkit.parse(text).unwrap()),
    }
    param = value if isinstance(value, str) or math.isfinite(value) else json.dumps(value)
    for name, (text, load) in readers.items():
        edited = ParamsFile(Source(name, text)).edited({"a": FileValue(param, str(value))})
        assert load(edited) == {"a": value}
