"""Declares the options of a launch that mean the same on every platform.

`caliban.config.launch` has the typed field for each. Backends declare their own options.
`caliban --help` loads this module, so it imports nothing heavy.
"""

import re
from collections.abc import Callable
from typing import Any

from caliban.config import options
from caliban.config.options import Option, Section
from caliban.states import FAILURE_REASONS

ARG_STYLES = ("flag", "value", "equals", "hydra", "env")


def _parallel(text: str) -> int | str:
    if text.lower() == "auto":
        return "auto"
    if not text.isdigit() or len(text) > 9 or not options.count(text):
        raise ValueError("expected auto, or a whole number of 1 or more, up to nine digits long")
    return int(text)


def _failure_reasons(text: str) -> list[str]:
    parse = options.one_of(*map(str, FAILURE_REASONS))
    return [parse(word.strip()) for word in text.split(",")]


def _metric_pattern(text: str) -> str:
    try:
        pattern = re.compile(options.text(text))
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"this is not a regular expression ({error})") from None
    names_a_value = bool(pattern.groupindex.keys() - {"step", "epoch", "name"})
    is_name_and_value = not pattern.groupindex and pattern.groups == 2
    if not (names_a_value or is_name_and_value):
        raise ValueError(
            r"name a group after the metric, as in 'BLEU is (?P<bleu>\S+)', "
            "or have two: name and value"
        )
    return text


def _glob(text: str) -> str:
    """An empty one matches nothing, so giving it replaces the remembered ones with none."""
    return options.text(text) if text else text


def _object_of_texts(*keys: str) -> Callable[[Any], dict[str, str]]:
    """Other keys are dropped, so that a password among them is never stored."""

    def parse(value: Any) -> dict[str, str]:
        if not isinstance(value, dict) or not all(isinstance(value.get(k, ""), str) for k in keys):
            raise ValueError(f"expected an object with text for {' and '.join(keys)}")
        return {key: value[key] for key in keys if value.get(key)}

    return parse


PROFILE = Option("profile", "Use this profile of settings.", parse=options.text, metavar="NAME")

XGROUP = Option(
    "xgroup",
    "The experiment group that the jobs join (default: a new one).",
    parse=options.text,
    metavar="NAME",
    short="-g",
    section=Section.SWEEP,
)
EXPERIMENT_CONFIG = Option(
    "experiment_config",
    "Read the sweep from this JSON or YAML file, or from stdin.",
    parse=options.text,
    metavar="FILE",
    section=Section.SWEEP,
)
SWEEP = Option(
    "sweep",
    "Run a job for each of these values. Repeat the flag to sweep several keys. It replaces the "
    "same key in the file. KEY=range(1,6) is 1 to 5. Write \\, for a comma within a value.",
    parse=options.text,
    metavar="KEY=A,B,C",
    repeatable=True,
    accumulates=True,
    section=Section.SWEEP,
)
ARG_STYLE = Option(
    "arg_style",
    "How sweep values are passed to the script (default: flag).\n"
    "flag: --lr 0.1, and a bare --amp for true\n"
    "value: --lr 0.1, and --amp True\n"
    "equals: --lr=0.1\n"
    "hydra: lr=0.1\n"
    "env: the variable lr, and true or false for a switch",
    parse=options.one_of(*ARG_STYLES),
    metavar="|".join(ARG_STYLES),
    default="flag",
    section=Section.SWEEP,
)
PARAMS_FILE = Option(
    "params_file",
    "Set the sweep's values in each job's own copy of this YAML, JSON or TOML file, instead of "
    "passing them as arguments. Write nested keys with dots, as in optim.lr.",
    parse=options.text,
    metavar="FILE",
    section=Section.SWEEP,
)
SKIP_DONE = Option(
    "skip_done",
    "Leave out the points that this group has already run, or is running, with the same code.",
    section=Section.SWEEP,
)
IGNORE_CHANGES = Option(
    "ignore_changes",
    "With --skip_done, leave those points out even if the code or the data has changed.",
    section=Section.SWEEP,
)

PLATFORM = Option(
    "platform",
    "Where the jobs run: local, slurm, kubernetes, gke, vertex, caip or a plug-in "
    "(default: local).",
    parse=options.text,
    metavar="NAME",
    default="local",
    section=Section.PLACEMENT,
)
PARALLEL = Option(
    "parallel",
    "How many jobs run at once. auto is one for each GPU, or else for each core "
    "(default: 1 on this machine, and all of them on a cluster).",
    parse=_parallel,
    metavar="N|auto",
    section=Section.QUEUE,
)
RETRIES = Option(
    "retries",
    "Run a failed job again, up to N times (default: 0).",
    parse=options.count,
    metavar="N",
    default=0,
    section=Section.QUEUE,
)
RETRY_ON = Option(
    "retry_on",
    "Use --retries only for failures with these reasons, such as timeout,evicted.",
    parse=_failure_reasons,
    metavar="REASON,...",
    section=Section.QUEUE,
)
APPEND = Option(
    "append",
    "Join the queue of the group's running launch, and share its --parallel.",
    section=Section.QUEUE,
)
NOTIFY = Option(
    "notify",
    "Send a message to this Apprise URL at the first failure and at the end. It is kept secret.",
    parse=options.text,
    metavar="URL",
    variable="CALIBAN_NOTIFY",
    section=Section.QUEUE,
)
TAG = Option(
    "tag",
    "Put this tag on the jobs. Repeat it for several.",
    parse=options.tag,
    metavar="NAME",
    repeatable=True,
    section=Section.LABELS,
)
NOTE = Option(
    "note",
    "Write this note on the jobs.",
    parse=options.note,
    metavar="TEXT",
    section=Section.LABELS,
)
DETACH = Option(
    "detach",
    "Return as soon as the jobs are recorded, and leave them running.",
    rivals=("stop_on_exit",),
    section=Section.QUEUE,
)
STOP_ON_EXIT = Option(
    "stop_on_exit",
    "Stop the jobs if this command gets SIGTERM or SIGHUP, instead of leaving them running.",
    rivals=("detach",),
    section=Section.QUEUE,
)

LINK = Option(
    "link",
    "Give the jobs a link to this path in the project, instead of a frozen copy or an empty "
    "folder. They share it, and what they write there changes your files.",
    parse=options.text,
    metavar="PATH",
    repeatable=True,
    section=Section.FILES,
)
DATA = Option(
    "data",
    "Link this path, and record its files' names, sizes and times, so that --skip_done, diff and "
    "--same_code notice a change.",
    parse=options.text,
    metavar="PATH",
    repeatable=True,
    section=Section.FILES,
)
FREEZE = Option(
    "freeze",
    "Give each job its own copy of this path, even if it is ignored, large or in an output folder.",
    parse=options.text,
    metavar="PATH",
    repeatable=True,
    section=Section.FILES,
)
ROOT = Option(
    "root",
    "Freeze the code from this folder above the project, so that paths such as ../common work. "
    "Jobs start in the project's folder of their copy.",
    parse=options.path,
    metavar="DIR",
    section=Section.FILES,
)
OUTPUT = Option(
    "output",
    "Start each job with this path empty.",
    parse=options.text,
    metavar="PATH",
    repeatable=True,
    section=Section.FILES,
)
WORK_DIR = Option(
    "work_dir",
    "Keep frozen code, logs and outputs in this folder (default: ~/.caliban).",
    parse=options.path,
    metavar="DIR",
    section=Section.FILES,
)

METRIC_PATTERN = Option(
    "metric_pattern",
    "Also find metrics in the jobs' output with this regular expression, such as "
    r"'BLEU is (?P<bleu>\S+)'. It is remembered for the jobs.",
    parse=_metric_pattern,
    metavar="REGEX",
    repeatable=True,
    section=Section.SEARCH,
)
METRIC_FILE = Option(
    "metric_file",
    "Also read metrics from the jobs' CSV, TSV, JSON or JSON-lines files that match this, such as "
    "'eval_*.csv'. It is remembered for the jobs, and '' forgets it.",
    parse=_glob,
    metavar="GLOB",
    repeatable=True,
    section=Section.SEARCH,
)
IGNORE_METRIC = Option(
    "ignore_metric",
    "Leave out the metrics whose names match this, such as 'debug/*'. It is remembered for the "
    "jobs, and '' forgets it.",
    parse=_glob,
    metavar="GLOB",
    repeatable=True,
    section=Section.SEARCH,
)
MINIMIZE = Option(
    "minimize",
    "Rank the jobs by this metric, lowest first.",
    parse=options.text,
    metavar="METRIC",
    rivals=("maximize",),
    section=Section.SEARCH,
)
MAXIMIZE = Option(
    "maximize",
    "Rank the jobs by this metric, highest first.",
    parse=options.text,
    metavar="METRIC",
    rivals=("minimize",),
    section=Section.SEARCH,
)

TRIALS = Option(
    "trials",
    "Draw N values from each of the sweep's distributions, such as lr=loguniform(1e-5,1e-2).",
    parse=options.positive_count,
    metavar="N",
    section=Section.SEARCH,
)
SEARCH = Option(
    "search",
    "How trials are chosen: at random, or by TPE from the results so far (default: random).",
    parse=options.one_of("random", "tpe"),
    metavar="random|tpe",
    default="random",
    section=Section.SEARCH,
)
SEARCH_SEED = Option(
    "search_seed",
    "The seed for drawing trials (default: a new one, which is printed).",
    parse=options.count,
    metavar="S",
    section=Section.SEARCH,
)
EARLY_STOP = Option(
    "early_stop",
    "Stop the jobs that are clearly losing, by this rule.",
    parse=options.one_of("median", "asha"),
    metavar="median|asha",
    section=Section.SEARCH,
)

# These are keys of Google's Caliban's settings file. They have no flags.
DEFAULT_MODE = Option(
    "default_mode", "", from_json=lambda value: options.one_of("cpu", "gpu")(str(value))
)
GCLOUD = Option("gcloud", "", from_json=_object_of_texts("project_id", "cloud_key"))
MLFLOW_CONFIG = Option("mlflow_config", "", from_json=_object_of_texts("artifact_root"))
UV = Option("uv", "", from_json=bool)
JULIA_VERSION = Option("julia_version", "", from_json=bool)
BUILD_TIME_CREDENTIALS = Option("build_time_credentials", "", from_json=bool)
