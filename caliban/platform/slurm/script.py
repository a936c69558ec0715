"""What a task of an array runs: the batch script, and the command that enters a container."""

import shlex
from collections.abc import Sequence

from caliban._os import interpreter
from caliban.platform.api import JobRef
from caliban.platform.hardware import ClusterResourceConfig
from caliban.runtime import parent_files
from caliban.runtime.paths import JobPaths

# The script prints this into Slurm's own output file each time it starts. Whatever Slurm writes
# there after the last one is about the latest run, and not about one from before a requeue.
RUN_MARKER = "caliban: run"
# The variable in which the script tells the shim how many seconds the set-up lines took.
SETUP_SECONDS = "CALIBAN_SETUP_SECONDS"


def for_array(jobs: Sequence[JobRef], array_name: str) -> str:
    """The batch script. The task at each position of the array runs the job at that position.

    Of the user's text it holds only the set-up lines. A job's arguments are in its request file.
    """
    python, *python_args = interpreter.command("caliban.platform.slurm.node")
    # With -E, PYTHON* variables that the set-up lines export for the job do not affect the shim.
    shim_command = shlex.join([python, "-E", *python_args])
    paths = JobPaths(jobs[0].folder)
    lines = [
        "#!/bin/bash",
        f"caliban_jobs=({' '.join(job.folder.name for job in jobs)})",
        f"caliban_launch={shlex.quote(str(paths.launch_folder))}",
        "caliban_folder=$caliban_launch/${caliban_jobs[$SLURM_ARRAY_TASK_ID]}",
        f"echo '{RUN_MARKER}'",
        f'exec >>"$caliban_folder/{paths.log.name}" 2>&1',
        "caliban_shim() {",
        f'  {SETUP_SECONDS}=$SECONDS exec {shim_command} "$caliban_folder" {array_name} "$@"',
        "}",
        "trap : USR1 USR2",  # These are for the user's script, and must not end the set-up.
        # If a set-up line fails, the shim is started with its exit code, only to record that.
        "trap 'caliban_shim $?' ERR",
        *jobs[0].spec["setup"],
        "caliban_shim",
    ]
    return "\n".join(lines) + "\n"


def container_prefix(job: JobRef, resources: ClusterResourceConfig) -> list[str]:
    """What goes before the job's command to run it in its image. Empty if it has no image."""
    image = job.spec["container_image"]
    if not image:
        return []
    assert job.snapshot
    folders = (job.output_dir.parent, job.snapshot.root)
    cwd = parent_files.working_folder(job.output_dir) / job.snapshot.subfolder
    if job.spec["runtime"] == "apptainer":
        command = ["apptainer", "exec"]
        if resources.gpu_request():
            command.append("--nv")
        command += [f"--bind={folder}" for folder in folders]
        return [*command, f"--pwd={cwd}", image]
    # Pyxis lets the image's own variables win over any that are not listed.
    variables = [*job.spec["env"], *job.spec["env_from_shell"], "PYTHONUNBUFFERED"]
    variables += [name for name in container_variables(job, resources) if name not in variables]
    # From Slurm 22.05 until 23.11, a step does not inherit this from its job.
    cpus = [f"--cpus-per-task={resources.cpus:g}"] if resources.cpus else []
    mounts = [f"{folder}:{folder}" for folder in folders]
    return [
        "srun",
        "--unbuffered",
        *cpus,
        f"--container-image={image}",
        f"--container-mounts={','.join(mounts)}",
        f"--container-workdir={cwd}",
        f"--container-env={','.join(variables)}",
    ]


def container_variables(job: JobRef, resources: ClusterResourceConfig) -> dict[str, str]:
    """Variables that the job's container runtime needs. Those of `--env` overrule them."""
    if job.spec["runtime"] != "pyxis" or not resources.gpu_request():
        return {}
    # Enroot adds the driver and CUDA only if it finds these, and only CUDA's own images set them.
    # "all" means those that Slurm has given to the job.
    return {"NVIDIA_VISIBLE_DEVICES": "all", "NVIDIA_DRIVER_CAPABILITIES": "compute,utility"}
