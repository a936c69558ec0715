"""Recognises outputs, clutter, virtual environments, source code and credentials in a project."""

import fnmatch
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice

from caliban.config import metric_files


class _AnyOf:
    """Matches any of some shell patterns, which are separated by spaces.

    Most are plain names or suffixes. Compiling those into expressions would slow down every launch.
    """

    def __init__(self, patterns: str) -> None:
        self._names = set()
        suffixes = []
        self._others = []
        for pattern in patterns.split():
            if not {"*", "?", "["}.isdisjoint(pattern.removeprefix("*")):
                self._others.append(pattern)
            elif pattern.startswith("*"):
                suffixes.append(pattern.removeprefix("*"))
            else:
                self._names.add(pattern)
        self._suffixes = tuple(suffixes)

    def match(self, text: str) -> bool:
        if text in self._names or text.endswith(self._suffixes):
            return True
        return bool(self._others) and bool(self._expression.match(text))

    @cached_property
    def _expression(self) -> re.Pattern[str]:
        return re.compile("|".join(map(fnmatch.translate, self._others)))


# A launch puts this file in the folder that it makes under --work_dir.
WORK_FOLDER_MARK = ".caliban-work"
_OUTPUT_FOLDER = _AnyOf(
    "checkpoint checkpoints ckpt ckpts output outputs out out-* lightning_logs runs log logs wandb "
    "mlruns multirun results saved_models tb_logs tensorboard .wandb"
)
# Where MLflow and W&B keep their runs. MLflow's database has companions such as `mlflow.db-wal`.
_TRACKER_STORE = _AnyOf(
    "mlruns mlflow.db mlflow.db-* mlruns.db mlruns.db-* mlflow.sqlite mlflow.sqlite-* run-*.wandb"
)
_WANDB_FOLDER = _AnyOf("wandb .wandb")
_WANDB_RUN = _AnyOf("run-[0-9]*_[0-9]* offline-run-[0-9]*_[0-9]*")
# The file in W&B's folder in which `wandb offline` and `wandb init` save the user's choices.
WANDB_SETTINGS = "settings"
# Only tools make folders of these names, so they are outputs even among data.
_MADE_BY_TOOLS = _AnyOf("lightning_logs wandb mlruns multirun tb_logs tensorboard")
_DATA_FOLDER = _AnyOf(
    "data dataset datasets *[-_]data *[-_]dataset data[-_]* corpus corpora testdata "
    "raw interim processed preprocessed"
)
_TARGET_FOLDERS = ("out", "output", "outputs")
_INPUT_FOLDERS = ("in", "input", "inputs")
_LEFT_BY_RUNS = _AnyOf(
    "*.pt *.pth *.ckpt *.safetensors *.keras *.tfevents.* .hydra checkpoint* trainer_state.json"
)
_ENTRIES_SAMPLED = 200
_NAMES_COMPARED = 5_000
_REPORT = _AnyOf("*.md *.rst *.ipynb *.pdf *.html *.tex *.png *.jpg *.jpeg *.gif *.svg *.eps")
_READ_BY_SCRIPTS = re.compile("prompt|template", re.IGNORECASE)
_CONFIG_FOLDER = _AnyOf("conf config configs")
_OFTEN_WRITTEN = _AnyOf("*.pt *.pth *.ckpt *.safetensors *.keras *.h5 *.pkl *.joblib *.log")
_CLUTTER = _AnyOf(
    "__pycache__ .ipynb_checkpoints .mypy_cache .pytest_cache .ruff_cache .DS_Store nohup.out "
    ".*.swp"
)
_TOOL_FOLDER = _AnyOf(".git .hg .svn .tox .nox .pixi node_modules")
_SOURCE = _AnyOf("*.py *.sh *.ipynb *.yaml *.yml *.toml *.gin *.c *.cc *.cpp *.cu *.h *.R *.jl")
_CREDENTIAL = _AnyOf(
    ".env .env.* *.env .envrc .netrc .pypirc .pgpass .git-credentials *.pem *.key *.p12 *.pfx "
    "id_rsa id_dsa id_ecdsa id_ed25519 credentials.json application_default_credentials.json "
    "client_secret*.json kaggle.json kubeconfig .ssh .gnupg .aws .azure .kube .docker"
)
_TEMPLATE = _AnyOf("*.example *.sample *.template")
# The content of a PEM private key, or of one of Google Cloud's JSON key files.
_KEY_CONTENT = re.compile(
    r'\A\s*-----BEGIN [A-Z ]*PRIVATE KEY|"private_key"\s*:\s*"-----BEGIN'
    r'|"type"\s*:\s*"(?:service_account|authorized_user)"',
    re.ASCII,
)
_LARGEST_KEY_BYTES = 16 * 1024


def is_output_folder(entry: os.DirEntry[str]) -> bool:
    """Whether a folder's name and place suggest that scripts write their results to it.

    A Python package called `logs` is code, and so is a folder of configs such as `conf/logs`.
    """
    if not has_output_name(entry.name) or _contains(entry, "__init__.py"):
        return False
    return not _CONFIG_FOLDER.match(os.path.basename(os.path.dirname(entry.path)))


def is_metric_file(name: str) -> bool:
    """Whether metrics are read from files of this name.

    Scripts append to such files, so a job that got a copy would report an earlier run's numbers.
    """
    return metric_files.is_appended_to(name) and not is_source(name)


def holds_tracked_runs(path: str) -> bool:
    """Whether MLflow or W&B keeps runs at this path. They would be taken for the job's own."""
    folder, name = os.path.split(path)
    return bool(_TRACKER_STORE.match(name) or (is_wandb_folder(folder) and _WANDB_RUN.match(name)))


def is_wandb_folder(path: str) -> bool:
    return bool(_WANDB_FOLDER.match(os.path.basename(path)))


def is_wandb_settings(path: str) -> bool:
    folder, name = os.path.split(path)
    return name == WANDB_SETTINGS and is_wandb_folder(folder)


def is_latest_run_link(path: str) -> bool:
    """Whether it is the link that W&B points at each new run."""
    folder, name = os.path.split(path)
    return name == "latest-run" and is_wandb_folder(folder)


def is_data_folder(name: str) -> bool:
    return _DATA_FOLDER.match(name.lower())


def is_made_by_tools(name: str) -> bool:
    return _MADE_BY_TOOLS.match(name)


def inputs_beside(folder: os.DirEntry[str]) -> list[str]:
    """For a folder such as `output`, those such as `input` beside it, whose targets it may hold."""
    if folder.name not in _TARGET_FOLDERS:
        return []
    paths = (os.path.join(os.path.dirname(folder.path), name) for name in _INPUT_FOLDERS)
    return list(filter(os.path.isdir, paths))


def pairs_with_inputs(folder: os.DirEntry[str]) -> bool:
    """Whether some of its files have the names of files in an `input` folder beside it."""
    return any(not _stems(path).isdisjoint(_stems(folder.path)) for path in inputs_beside(folder))


def may_hold_data(folder: os.DirEntry[str]) -> bool:
    """Whether an output folder has files, and no checkpoint or metrics that a run would leave."""
    if is_made_by_tools(folder.name) or not os.access(folder, os.R_OK):
        return False
    has_files = False
    for entry in islice(_entries_below(folder.path), _ENTRIES_SAMPLED):
        if _LEFT_BY_RUNS.match(entry.name) or is_metric_file(entry.name):
            return False
        has_files = has_files or (entry.is_file() and not entry.name.startswith("."))
    return has_files


def _entries_below(folder: str) -> Iterator[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            yield entry
            if entry.is_dir(follow_symlinks=False):
                yield from _entries_below(entry.path)


def _stems(folder: str) -> set[str]:
    with os.scandir(folder) as entries:
        names = [entry.name for entry in islice(entries, _NAMES_COMPARED)]
    return {name.partition(".")[0] for name in names} - {""}


def is_report(path: str) -> bool:
    """Whether it is a picture, a document or a notebook, and is neither data nor a prompt."""
    *folders, name = path.split("/")
    if _READ_BY_SCRIPTS.search(path):
        return False
    return _REPORT.match(name.lower()) and not any(map(is_data_folder, folders))


def is_often_written(path: str) -> bool:
    """Whether it is a kind of file that scripts often overwrite, such as a checkpoint."""
    return _OFTEN_WRITTEN.match(path)


def has_output_name(name: str) -> bool:
    return _OUTPUT_FOLDER.match(name)


def is_clutter(name: str) -> bool:
    """Whether it is a cache or a temporary file, which no job needs."""
    return _CLUTTER.match(name)


def belongs_to_a_tool(name: str) -> bool:
    """Whether it is a folder that a tool manages, such as `.git` or `node_modules`."""
    return _TOOL_FOLDER.match(name)


def is_work_folder(entry: os.DirEntry[str]) -> bool:
    """Whether an earlier launch made it for `--work_dir`, so that it holds other jobs' files."""
    return entry.name == "caliban" and _contains(entry, WORK_FOLDER_MARK)


def is_environment(entry: os.PathLike[str]) -> bool:
    """Whether it is a virtual environment or a conda environment."""
    return _contains(entry, "pyvenv.cfg") or _contains(entry, "conda-meta")


def is_source(path: str) -> bool:
    return _SOURCE.match(path)


def has_credential_name(name: str) -> bool:
    return _CREDENTIAL.match(name) and not _TEMPLATE.match(name)


def holds_key(entry: os.DirEntry[str]) -> bool:
    """Whether a file holds a private key, whatever its name is."""
    if entry.stat().st_size > _LARGEST_KEY_BYTES or is_source(entry.name):
        return False
    with open(entry.path, "rb") as file:
        data = file.read()
    return bool(_KEY_CONTENT.search(data.decode(json.detect_encoding(data), errors="replace")))


def _contains(folder: os.PathLike[str], name: str) -> bool:
    return os.path.lexists(f"{os.fspath(folder)}/{name}")
