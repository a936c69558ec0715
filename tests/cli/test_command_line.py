"""Flags, flag files, settings and MODULE."""

import json
import os
import re
import shlex
import subprocess
import sys

import pytest

from caliban.cli.args.grammar import COMMANDS
from tests.support.workspace import CALIBAN


def spec(workspace, *flags, **keywords):
    return workspace.plan(*flags, "job.py", **keywords)[0]["spec"]


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_that_lists_its_flags(workspace, command):
    text = workspace.call(*command.split(), "--help").stdout
    assert all(f"--{name}" in text for name in COMMANDS[command].all_options())
    first, _, rest = command.partition(" ")
    assert first in workspace.call("--help").stdout
    assert rest in workspace.call(first, "--help").stdout


def test_the_help_of_run_opens_with_examples_and_the_usual_flags(workspace):
    _, _, examples, most_used, *rest = workspace.call("run", "--help").stdout.split("\n\n")
    assert examples.startswith("Examples:\n  caliban run ")
    assert len(re.findall(r"(?m)^  -", most_used)) == 12
    assert "(default: local)" in " ".join(most_used.split())
    titles = [section.partition(":\n")[0] for section in rest]
    assert "Hardware" in titles
    assert not [title for title in titles if "--platform" in title]
    workspace.write("train.py", "print('val_acc=0.5')")
    workspace.write("sweep.yaml", "lr: [1]")
    workspace.run("-g", "tune", "train.py")
    for example in examples.splitlines()[1:]:
        workspace.call("run", "--dry_run", *shlex.split(example)[2:])


def test_a_flag_that_is_missing_because_it_follows_the_dashes_is_pointed_out(workspace):
    words = ["run", "--sweep=a=uniform(0,1)", "job.py", "--", "--trials=3"]
    assert "Your --trials is after --" in workspace.call(*words, code=2).stderr
    words = ["cloud", "job.py", "--", "--project_id", "mine"]
    assert "Your --project_id is after --" in workspace.call(*words, code=2).stderr


def test_flags_take_hyphens_and_switches_have_a_no_form(workspace):
    assert spec(workspace, "--in-place")["in_place"] is True
    assert spec(workspace, "--in_place", "--no-in-place")["in_place"] is False


def test_only_calibans_own_flags_may_be_shortened(workspace):
    workspace.write("s.json", '{"a": 1}')
    output = workspace.call(
        "-v", "1", "run", "--dry", "--xg=x", "--exp", "s.json", "--logtostderr", "job.py"
    )
    assert "--a 1\n# Dry run: 1 job in group x," in output.stdout
    assert (
        "Did you mean --parallel?" in workspace.call("run", "--paral", "2", "job.py", code=2).stderr
    )
    assert "no flag --ex" in workspace.call("run", "--ex", "s.json", "job.py", code=2).stderr


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("run job.py --lr 1", "job.py -- --lr"),
        ("run --lr 1 job.py", "after its name and --"),
        ("run", "MODULE is missing"),
        ("run --xgroup --dry_run job.py", "needs a value"),
        ("run --parallel 0 job.py", "1 or more"),
        ("run --timeout soon job.py", "90s, 30m or 2h"),
        ("run --gpus nan job.py", "a number"),
        ("run --gpus 1 --nogpu job.py", "disagree"),
        ("run --gpus 1 job.py", "the pool here has 0"),
        (
            "run --platform test --in_place job.py",
            "--in_place is for --platform local, and this run is on test.",
        ),
        ("run --platform locl job.py", "Did you mean local?"),
        ("run --env NOT_SET job.py", "Export it first"),
        ("run --link nowhere job.py", "no such path"),
        ("run --output ../elsewhere job.py", "inside the project"),
        ("run --work_dir job.py job.py", "Choose another --work_dir"),
        ("run jbo.py", "Did you mean job.py?"),
        ("run no-such-program", "nor a program on the PATH"),
        ("run /bin/true", "name the script from there"),
        ("run .", "is a folder"),
        ("stats", "Did you mean status?"),
        ("status 7", "no job 7"),
        ("status seven", "--xgroup"),
        ("status -g nope", "no group 'nope'"),
        ("status --state nope", "one of QUEUED"),
        ("show 1 2", "too many"),
        ("logs 99999999999999999999", "not a job id"),
        ("stop -g nope --yes", "no group"),
        ("resubmit", "job ids, or --xgroup"),
        ("delete --yes", "job ids, or --xgroup"),
    ],
)
def test_bad_usage_says_what_to_do_and_records_nothing(workspace, words, advice):
    assert advice in workspace.call(*words.split(), code=2).stderr
    assert workspace.stored_states() == []


def test_flag_files_nest_and_take_every_spelling(workspace):
    workspace.write(
        "a", '# note\n--sweep=a=1\n\n--sweep\nb=x y\n// note\n--flagfile b\n--sweep "c=it\'s"'
    )
    workspace.write("b", "--flagfile=a\n--sweep d=4 5")
    (job,) = workspace.plan("--flagfile", "a", "job.py")
    assert job["params"] == {"a": 1, "b": "x y", "c": "it's", "d": "4 5"}
    workspace.write("b", "--nogpu\n--\n")
    assert "b, line 2, column 1" in workspace.call("run", "--flagfile=a", "job.py", code=2).stderr


def test_a_flag_beats_a_profile_then_the_project_then_the_user(workspace):
    user = {"timeout": 1, "grace": 1, "env": {"A": "user", "B": "user"}, "profiles": {"p": {}}}
    (workspace.home / "settings.json").write_text(json.dumps(user))
    assert spec(workspace)["timeout"] == 1
    project = {"timeout": "2s", "env": ["B=project"], "profiles": {"p": {"timeout": "1h30m"}}}
    workspace.write(".calibanconfig.json", json.dumps(project))
    found = spec(workspace)
    assert (found["timeout"], found["grace"], found["env"]) == (2, 1, {"A": "user", "B": "project"})
    assert spec(workspace, "--profile", "p")["timeout"] == 5400
    assert spec(workspace, env={"CALIBAN_PROFILE": "p"})["timeout"] == 5400
    assert spec(workspace, "--profile", "p", "--timeout", "4m")["timeout"] == 240
    assert "Choose from: p." in workspace.call("run", "--profile", "q", "job.py", code=2).stderr


def test_a_flag_cancels_a_setting_on_the_same_subject(workspace):
    workspace.write(".calibanconfig.json", '{"gpus": 2}')
    assert spec(workspace, "--nogpu")["gpus"] == 0


def test_a_setting_for_another_platform_is_passed_over(workspace):
    workspace.write(".calibanconfig.json", '{"in_place": true}')
    assert spec(workspace, "--platform", "test")["in_place"] is False


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{\n "paralel": 2}', "line 2, column 2: There is no setting 'paralel'. Did you mean"),
        ('{"profiles": {"p": {"in_place": "yes"}}}', "column 21: in_place: expected true or false"),
        ("[]", "column 1: Expected an object"),
    ],
)
def test_bad_settings_are_pointed_at(workspace, text, message):
    workspace.write(".calibanconfig.json", text)
    assert message in workspace.call("run", "job.py", code=2).stderr
    assert message in workspace.call("doctor", code=1).stdout


@pytest.mark.parametrize(
    ("module", "command"),
    [
        ("trainer.train", ["python", "-m", "trainer.train"]),
        ("trainer/train", ["python", "-m", "trainer.train"]),
        ("trainer/train.py", ["python", "trainer/train.py"]),
        ("./trainer/train.py", ["python", "./trainer/train.py"]),
        ("job", ["python", "-m", "job"]),
        ("go.sh", ["bash", "go.sh"]),
        ("tool", ["tool"]),
        ("env", ["env"]),
    ],
)
def test_what_module_runs(workspace, module, command):
    workspace.write("trainer/train.py")
    workspace.write("go.sh", "echo")
    workspace.write("tool", "#!/usr/bin/env perl\n", mode=0o755)
    first, *rest = workspace.plan(module)[0]["spec"]["command"]
    assert [os.path.basename(first), *rest] == command
    assert os.access(first, os.X_OK)


def test_python_is_the_users_own(workspace):
    users_python = workspace.write("bin/python3", "#!/bin/sh\n", mode=0o755)
    assert spec(workspace, env={"PATH": str(users_python.parent)})["command"][0] == str(
        users_python
    )


def test_a_dry_run_prints_commands_that_a_shell_reads_back(workspace):
    awkward = ["it's", "$(HOME)", "", "a\nb\x1b[31m\\'"]
    line = workspace.call("run", "--dry_run", "job.py", "--", *awkward).stdout.splitlines()[0]
    assert line.isprintable()
    echoed = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {line}"], text=True)
    assert echoed.split("\0")[2:-1] == awkward


@pytest.mark.parametrize("words", [["--help"], ["run", "--help"], ["run", "--dry_run", "job.py"]])
def test_help_and_dry_runs_import_nothing_heavy(workspace, words):
    command = [sys.executable, "-X", "importtime", "-m", "caliban", *words]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "caliban.cli.main" in imports
    assert not [name for name in ("sqlalchemy", "alembic", "yaml", "tqdm") if name in imports]


def test_the_shell_can_complete_commands_and_flags(new_workspace):
    workspace = new_workspace

    def complete(line):
        answer = workspace.root / "completions"
        request = {"COMP_LINE": line, "COMP_POINT": str(len(line)), "_ARGCOMPLETE": "1"}
        subprocess.run(
            CALIBAN, env=workspace.environ(**request, _ARGCOMPLETE_STDOUT_FILENAME=answer)
        )
        return answer.read_text().split()

    assert complete("caliban res") == ["resubmit", "resume", "results"]
    assert complete("caliban run --skip") == ["--skip_done"]
    assert complete("caliban show b") == [] and not workspace.home.exists()
    workspace.run("-g", "tune", "--tag", "paper", "job.py")
    assert complete("caliban show t") == ["tag:paper", "tune/"]
    assert complete("caliban run --from tune/") == ["tune/best", "tune/last", "tune/all"]
    assert complete("caliban results -g t") == ["tune"]


def test_a_closed_pipe_gives_no_traceback(workspace):
    values = ",".join(map(str, range(200)))
    process = workspace.start(
        "run", "--dry_run", f"--sweep=a={values}", f"--sweep=b={values}", "job.py"
    )
    process.stdout.readline()
    process.stdout.close()
    assert [line for line in process.stderr if not line.startswith("Still ")] == []


@pytest.mark.parametrize(
    ("line", "values"),
    [
        ('--sweep="a=1,2"', [1, 2]),
        ("--sweep a='1,2'", [1, 2]),
        ("--sweep a=1,2  # it's the rate", [1, 2]),
        ("--sweep a=1,2 \\", [1, 2]),
        ("--sweep \\\n  'a=1,2' \\ # more", [1, 2]),
        ('--sweep "a=x # y,z" # a note', ["x # y", "z"]),
        ("--sweep a=#fff,c#", ["#fff", "c#"]),
    ],
)
def test_a_flag_file_reads_quotes_and_comments_as_a_shell_does(workspace, line, values):
    workspace.write("flags", line)
    assert [job["params"]["a"] for job in workspace.plan("--flagfile=flags", "job.py")] == values


@pytest.mark.parametrize(
    ("name", "text", "is_repeated"),
    [
        ("s.yaml", "lr: [0.1, 0.01]\nseed: 1\nlr: [0.2]", True),
        ("s.json", '[{"lr": [0.1, 0.01], "lr": [0.2]}]', True),
        ("s.yaml", "- &base {lr: 1}\n- {<<: *base, lr: 2}", False),
    ],
)
def test_a_key_that_a_sweep_file_has_twice_is_named(workspace, name, text, is_repeated):
    workspace.write(name, text)
    notices = workspace.call("run", "--dry_run", "--experiment_config", name, "job.py").stderr
    assert ("has the key 'lr' twice" in notices) == is_repeated


@pytest.mark.parametrize("values", ["(0.9,0.99),(0.8,0.9)", "[1,2],[3,4]", "{a:1,b:2}"])
def test_a_sweep_that_is_split_inside_brackets_is_named(workspace, values):
    run = ["run", "--dry_run", "--sweep"]
    assert "write \\, for a comma" in workspace.call(*run, f"betas={values}", "job.py").stderr
    assert workspace.call(*run, "betas=(0.9\\,0.99),(0.8\\,0.9)", "job.py").stderr == ""
