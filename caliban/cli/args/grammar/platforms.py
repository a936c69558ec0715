"""The commands for container images, Google Cloud and clusters."""

from functools import partial

from caliban.cli.args.command import Command
from caliban.cli.args.grammar.shared import (
    DRY_RUN,
    JSON,
    PROFILE,
    YES,
    port,
)
from caliban.client import options as client_options
from caliban.config import options
from caliban.config.options import Option


def _version(text: str) -> str:
    if not text.replace(".", "").isalnum():
        raise ValueError("expected a version, such as 7.2.1")
    return text


BARE = Option("bare", "Do not mount your home folder.")
_SHORTENABLE_IMAGE_FLAGS = "nogpu cloud_key extras no_cache"
_SHORTENABLE_SUBMIT_FLAGS = (
    "dir experiment_config dry_run xgroup nogpu cloud_key extras project_id image_tag gpu_spec "
    "tpu_spec force name label"
)


def _cluster_command(
    name: str, summary: str, *own_options: Option, operands: str = "", only_gke: bool = True
) -> Command:
    return Command(
        name=f"cluster {name}",
        summary=summary,
        operands=operands,
        options=(*own_options, JSON, PROFILE),
        load_options=client_options.of_gke if only_gke else client_options.of_any_cluster,
        shortenable="project_id cloud_key cluster_name zone dry_run release_channel single_zone",
        module="cluster",
    )


COMMANDS = (
    Command(
        name="build",
        summary="Build an image with the project's dependencies and code, and print its name.",
        operands="MODULE",
        options=(Option("dry_run", "Print the Dockerfile, and build nothing."), JSON, PROFILE),
        load_options=client_options.of_build,
        shortenable=f"{_SHORTENABLE_IMAGE_FLAGS} dir",
    ),
    Command(
        name="shell",
        summary="Open a shell in the project's image, with the project mounted.",
        options=(
            Option(
                "shell",
                "Which shell to open (default: zsh if that is your $SHELL, and otherwise bash).",
                parse=options.one_of("bash", "zsh"),
                metavar="bash|zsh",
            ),
            BARE,
            PROFILE,
        ),
        load_options=client_options.of_shell,
        shortenable=f"{_SHORTENABLE_IMAGE_FLAGS} image_id docker_run_args shell bare",
    ),
    Command(
        name="notebook",
        summary="Start Jupyter in the project's image, for this machine's browser only.",
        options=(
            Option(
                "port",
                "Listen on this port (default: the first free one from 8888).",
                parse=port,
                metavar="N",
                short="-p",
            ),
            Option("lab", "Start JupyterLab, rather than Notebook."),
            Option("jupyter_version", "Install this version.", _version, "V", short="-jv"),
            BARE,
            PROFILE,
        ),
        load_options=client_options.of_shell,
        shortenable=f"{_SHORTENABLE_IMAGE_FLAGS} docker_run_args port jupyter_version lab bare",
    ),
    Command(
        name="cloud",
        summary="Submit a sweep to Vertex AI, with one GPU for each job.",
        operands="MODULE [-- ARGS]",
        options=(DRY_RUN, JSON, PROFILE),
        load_options=partial(client_options.of_run, "vertex", "caip"),
        shortenable=f"{_SHORTENABLE_SUBMIT_FLAGS} no_cache region machine_type",
        most_used="sweep experiment_config xgroup project_id region gpu_spec nogpu dry_run",
        module="run",
    ),
    Command(
        name="cluster job submit",
        summary="Submit a sweep to GKE, with one GPU on a spot machine for each job.",
        operands="MODULE [-- ARGS]",
        options=(DRY_RUN, JSON, PROFILE),
        load_options=partial(client_options.of_run, "gke"),
        shortenable=f"{_SHORTENABLE_SUBMIT_FLAGS} cluster_name min_cpu min_mem tpu_driver "
        "nonpreemptible nonpreemptible_tpu export",
        most_used="sweep experiment_config xgroup project_id cluster_name gpu_spec nogpu dry_run",
        module="run",
    ),
    _cluster_command(
        "job submit_file",
        "Create the job in a manifest, and record nothing.",
        DRY_RUN,
        operands="FILE",
        only_gke=False,
    ),
    _cluster_command(
        "job ls", "List a cluster's training jobs, whoever made them.", only_gke=False
    ),
    _cluster_command("pod ls", "List a cluster's pods.", only_gke=False),
    _cluster_command("node_pool ls", "List a GKE cluster's node pools."),
    _cluster_command("ls", "List the project's GKE clusters."),
    _cluster_command(
        "create",
        "Create a GKE cluster, Autopilot by default.",
        DRY_RUN,
        YES,
        Option("standard", "Make a Standard cluster that adds nodes as jobs need them."),
        Option("single_zone", "Make a Standard cluster with all of its nodes in one zone."),
        Option(
            "release_channel",
            "How soon the cluster gets new versions of Kubernetes (default: REGULAR).",
            parse=options.one_of("REGULAR", "RAPID", "STABLE", "UNSPECIFIED"),
            metavar="NAME",
            default="REGULAR",
        ),
    ),
    _cluster_command("delete", "Delete a GKE cluster.", DRY_RUN, YES),
)
