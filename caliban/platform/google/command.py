"""Builds the command that a job's container runs on Vertex AI and CAIP."""

import base64
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from caliban.errors import UsageError
from caliban.platform import container_init, remote_image
from caliban.platform.api import Task
from caliban.platform.google.options import TrainingConfig
from caliban.platform.replicas import TORCH, ReplicaGroup

# Matches a word that is empty, or holds $$ or $(. Google does not document whether its services
# refuse the first or expand the others, so such a word is never sent as it is.
_UNSAFE_WORD = re.compile(r"\$[$(]|\A\Z")
# A Python program that prints "RANK HOST PORT": this replica's rank, and the lead's address. It
# reads the description of the cluster that either service puts in the environment.
_PRINT_RANK_AND_LEAD = (
    "import json, os; e = os.environ; "
    'c = json.loads(e.get("CLUSTER_SPEC") or e.get("TF_CONFIG") or "{}"); '
    'leads = "workerpool0", "chief", "master"; t = c.get("task", {"type": "chief"}); '
    'at = [a[0] for r, a in c.get("cluster", {}).items() if r in leads] + ["127.0.0.1:29500"]; '
    'print(0 if t["type"] in leads else t["index"] + 1, *at[0].rsplit(":", 1))'
)


class ContainerCommand(NamedTuple):
    command: list[str]  # If this is empty, the image's own entry point runs.
    args: list[str]


def for_task(config: TrainingConfig, group: ReplicaGroup | None, task: Task) -> ContainerCommand:
    image = config.image
    # Both services set TensorFlow's variable themselves, so only PyTorch needs a launcher.
    torch_group = group if group and group.framework == TORCH else None
    args = list(task.args)
    if image.image_tag:
        if torch_group or _has_unsafe_word(args):
            raise UsageError(
                "An --image_tag runs as it is, so it cannot be given PyTorch's variables, or an "
                "argument that is empty or holds $$ or $(. Use --base_image."
            )
        return ContainerCommand([], args)

    program = group.program(task.program) if group else task.program
    command = remote_image.command(image, program)
    if _has_unsafe_word([*program.command, *image.setup, *args]):
        command, args = _encoded([*command, *args]), []
    if torch_group:
        command = [*_torch_launcher(torch_group), *command]
    # Google keeps the time limit, and counts it from a little before the container starts.
    init = container_init.command(warning=config.warning.warning())
    return ContainerCommand([*init, *command], args)


def with_variables(variables: Mapping[str, str], command: list[str]) -> list[str]:
    """Prefix a command with `env`, for variables that the request itself cannot carry."""
    if not variables:
        return command
    prefix = ["env", *(f"{name}={value}" for name, value in variables.items())]
    if _has_unsafe_word(prefix):
        prefix = _encoded(prefix)
    return [*prefix, *command]


def _torch_launcher(group: ReplicaGroup) -> list[str]:
    # The launcher assigns this to $i. The shell then moves "HOST PORT" to $a, and leaves the rank.
    position = f"$(python -c '{_PRINT_RANK_AND_LEAD}'); a=${{i#* }}; i=${{i%% *}}"
    return group.launcher(position, addresses=["${a% *}:${a#* }"])


def _has_unsafe_word(words: Sequence[str]) -> bool:
    return any(_UNSAFE_WORD.search(word) for word in words)


def _encoded(words: Sequence[str]) -> list[str]:
    """A command that runs these words, and any that follow. In base64, Google cannot alter them."""
    encoded = base64.b64encode(shlex.join(words).encode(errors="surrogateescape")).decode()
    return ["/bin/sh", "-c", f'eval "exec $(echo {encoded} | base64 -d) \\"\\$@\\""', "job"]
