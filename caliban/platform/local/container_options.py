"""The options of a local job's container, and the arguments of `docker run` that they become."""

import csv
import io
import os
import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from caliban.config import home, options
from caliban.config.options import Option, Section
from caliban.config.typed import Config, nested_field, option_field
from caliban.errors import UsageError
from caliban.image import options as image_options
from caliban.image.engine import ENGINES, default_engine
from caliban.image.entry import WORKDIR
from caliban.image.options import ImageConfig
from caliban.platform import job_options
from caliban.platform.api import Context
from caliban.platform.job_options import ResourceConfig

# Where a job's output folder is mounted, if that is not also its working folder.
OUTPUTS = "/caliban/outputs"
_CLOUD_KEY_TARGET = "/.creds/credentials.json"
_RESERVED_RUN_ARGS = re.compile(r"--(name|detach|restart)(=.*)?|-[it]*d[it]*")
_MIN_MEMORY = 6 * 2**20  # Docker refuses less.


class Mount(NamedTuple):
    source: str  # On this machine.
    target: str  # In the container.
    access: str = "rw"  # Or "ro".


def _parse_mount(text: str) -> list[str]:
    source, _, target = text.removesuffix(":ro").removesuffix(":rw").rpartition(":")
    if not source or not target:
        raise ValueError("expected HOST:PATH or HOST:PATH:ro, such as /datasets/mnist:data")
    target = posixpath.normpath(posixpath.join(WORKDIR, target))
    if target in (WORKDIR, "/"):
        raise ValueError("expected a PATH that does not hide the code")
    return list(Mount(options.path(source), target, "ro" if text.endswith(":ro") else "rw"))


def _parse_run_args(text: str) -> list[str]:
    words = shlex.split(text)
    for word in words:
        if _RESERVED_RUN_ARGS.fullmatch(word):
            raise ValueError(f"drop {word}, since Caliban names, follows and removes the container")
    return [os.path.expanduser(word) for word in words]


MOUNT = Option(
    name="mount",
    help="Mount a file or folder of this machine in the container. A relative PATH is in the "
    "working folder, and :ro makes it read-only.",
    parse=_parse_mount,
    metavar="HOST:PATH[:ro]",
    repeatable=True,
    section=Section.FILES,
)
IMAGE_ID = Option(
    name="image_id",
    help="Use this existing image, and do not build one.",
    parse=image_options.image_name,
    metavar="IMAGE",
    section=Section.IMAGE,
)
RUN_ARGS = Option(
    name="docker_run_args",
    help="Extra arguments for `docker run` or `podman run`, quoted as in a shell.",
    parse=_parse_run_args,
    metavar="ARGS",
    section=Section.IMAGE,
)
# Setting any of these options asks for a container.
_IMPLY_CONTAINER = (*image_options.BUILDING, IMAGE_ID, RUN_ARGS, MOUNT)
# Only a container can enforce these.
LIMITS = (job_options.CPUS, job_options.MEMORY)


class ContainerConfig(Config):
    image: ImageConfig = nested_field(ImageConfig)
    image_id: str | None = option_field(IMAGE_ID)
    run_args: tuple[str, ...] | None = option_field(RUN_ARGS)
    mounts: tuple[Sequence[str], ...] = option_field(MOUNT)  # The fields of each `Mount`.


class ContainerSpec(NamedTuple):
    """How a container is run. A job's spec stores it under the key "container"."""

    mounts: Sequence[Mount]
    cloud_key: str | None
    cpus: float | None
    memory: int | None
    run_args: Sequence[str]

    def to_json(self) -> dict[str, Any]:
        return {**self._asdict(), "mounts": [list(mount) for mount in self.mounts]}

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "ContainerSpec":
        return cls(
            mounts=[Mount(*mount) for mount in values["mounts"]],
            cloud_key=values["cloud_key"],
            cpus=values["cpus"],
            memory=values["memory"],
            run_args=values["run_args"],
        )


def choose_runtime(config: ContainerConfig, resources: ResourceConfig, context: Context) -> str:
    """Return "host", "docker" or "podman". Raises UsageError for flags that do not go with it."""
    values = config.to_mapping() | resources.to_mapping()
    names_in_use = {name for name, value in values.items() if value}
    if config.image.runtime:
        runtime = config.image.runtime
    elif any(option.name in names_in_use for option in _IMPLY_CONTAINER):
        runtime = default_engine(context.environ)
    else:
        runtime = "host"

    if runtime == "host":
        for option in (*_IMPLY_CONTAINER, *LIMITS):
            if option.name in context.flags and option.name in names_in_use:
                raise UsageError(
                    f"--{option.name} is for jobs in containers, and these run on the host. "
                    "Drop it, or use --runtime docker or podman."
                )
    elif runtime not in ENGINES:
        raise UsageError(f"--runtime {runtime} is for Slurm. Here, choose host, docker or podman.")
    elif config.image_id:
        image_options.refuse_with("--image_id", image_options.BUILDING, context.flags)
    return runtime


def container_spec(
    config: ContainerConfig, resources: ResourceConfig, environ: Mapping[str, str], subfolder: str
) -> ContainerSpec:
    """Check the options against this machine. Raises UsageError."""
    mounts = [_in_subfolder(Mount(*fields), subfolder) for fields in config.mounts]
    for mount in mounts:
        if not os.path.exists(mount.source):
            raise UsageError(
                f"--mount: {mount.source} does not exist. Create it, or correct the path."
            )
    cores = os.cpu_count() or 1
    if resources.cpus and resources.cpus > cores:
        raise UsageError(f"--cpus {resources.cpus:g}, but this machine has {cores}. Ask for fewer.")
    if resources.memory and resources.memory < _MIN_MEMORY:
        raise UsageError("A container needs --memory of at least 6M.")
    return ContainerSpec(
        mounts=mounts,
        cloud_key=config.image.existing_cloud_key() or _gcloud_login(environ),
        cpus=resources.cpus,
        memory=resources.memory,
        # We remove the container ourselves, once we have seen how it ended.
        run_args=[word for word in config.run_args or () if word != "--rm"],
    )


def workdir(subfolder: str) -> str:
    """Where a job starts. `subfolder` is the project's path within the frozen code."""
    return f"{WORKDIR}/{subfolder}" if subfolder else WORKDIR


def _in_subfolder(mount: Mount, subfolder: str) -> Mount:
    if not mount.target.startswith(WORKDIR + "/"):
        return mount
    return mount._replace(target=workdir(subfolder) + mount.target.removeprefix(WORKDIR))


def _gcloud_login(environ: Mapping[str, str]) -> str | None:
    """The file that `gcloud auth application-default login` wrote, if there is one."""
    folder = environ.get("CLOUDSDK_CONFIG") or os.path.expanduser("~/.config/gcloud")
    path = os.path.join(folder, "application_default_credentials.json")
    return path if os.path.isfile(path) else None


def arguments(
    spec: ContainerSpec, engine: str, is_rootless: bool, mounts: Sequence[Mount]
) -> list[str]:
    """The arguments of the engine's `run`. `mounts` are those that Caliban itself needs.

    The user's mounts and arguments come after ours, so that they overrule them.
    """
    words = ["--init", *_user_arguments(engine, is_rootless)]
    if not any(word.startswith(("--ipc", "--shm-size")) for word in spec.run_args):
        # The default of 64 MB is too little for a data loader. This is a limit, and costs nothing.
        machine_memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        words.append(f"--shm-size={machine_memory}")
    if spec.cpus:
        words.append(f"--cpus={spec.cpus:g}")
    if spec.memory:
        words += [f"--memory={spec.memory}", f"--memory-swap={spec.memory}"]
    all_mounts = [*mounts, *spec.mounts]
    if spec.cloud_key:
        all_mounts.append(Mount(spec.cloud_key, _CLOUD_KEY_TARGET, "ro"))
        words.append(f"--env=GOOGLE_APPLICATION_CREDENTIALS={_CLOUD_KEY_TARGET}")
    last_for_each_target = {mount.target: mount for mount in all_mounts}
    words += [_mount_argument(mount) for mount in last_for_each_target.values()]
    return [*words, *spec.run_args]


def gpu_arguments(engine: str, devices: Sequence[str]) -> list[str]:
    if engine == "podman":
        return [f"--device=nvidia.com/gpu={device}" for device in devices]
    if devices == ["all"]:
        return ["--gpus=all"]
    return [f'--gpus="device={",".join(devices)}"']


def project_mounts(project: Path, linked: Sequence[str]) -> Iterator[Mount]:
    """The mounts that make a job's links to the project's `linked` paths work in a container."""
    if linked and project.exists():
        yield Mount(str(project), str(project))
    # One of those paths may itself be a link that leads out of the project.
    for path in linked:
        link = project / path
        if link.is_symlink() and link.exists() and not link.resolve().is_relative_to(project):
            target = os.path.normpath(link.parent / link.readlink())
            if not Path(target).is_relative_to(project):
                yield Mount(str(link.resolve()), target)


def _user_arguments(engine: str, is_rootless: bool) -> list[str]:
    """Run as the user, so that the job's outputs belong to them."""
    # The user has no account in the container, and libraries look for a name and a home.
    words = ["--env=HOME=/tmp", f"--env=USER={home.login_name()}", "--security-opt=label=disable"]
    if is_rootless:  # The container's root is the user.
        words.append("--user=0:0")
        if engine == "podman":
            # This is what --group-add=keep-groups stands for, and a remote client refuses that.
            words.append("--annotation=run.oci.keep_original_groups=1")
    else:
        words.append(f"--user={os.getuid()}:{os.getgid()}")
        words += [f"--group-add={group}" for group in os.getgroups()]
    return words


def _mount_argument(mount: Mount) -> str:
    # Unlike -v, --mount takes any character in a path (as CSV), and never creates a missing path.
    fields = ["type=bind", f"source={mount.source}", f"target={mount.target}"]
    if mount.access == "ro":
        fields.append("readonly")
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(fields)
    return f"--mount={line.getvalue()}"
