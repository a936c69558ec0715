"""The options that each kind of operation takes, so that a front end can offer them.

Each function imports the packages that declare its options only when it is called, since loading
every backend takes time.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from caliban.config.options import Option, Section

if TYPE_CHECKING:
    from caliban.launch.options import BackendOption


def of_run(*platforms: str) -> list[Option]:
    """Those of a launch on these platforms, or on any. They are also the settings."""
    from caliban.launch import options as launch_options

    of_backends = launch_options.backend_options(platforms).values()
    offered = list(dict.fromkeys(name for entry in of_backends for name in entry.platforms))
    common = launch_options.common_options()
    return [
        # The commands that are for particular platforms are for Google's, which take no --host.
        *(option for option in common if not (platforms and option.name == "host")),
        *(_described(entry, offered) for entry in of_backends),
    ]


def of_resubmit() -> list[Option]:
    """Those of a launch that do not choose its jobs. They replace the recorded values."""
    from caliban.config.launch import FollowConfig, PassingConfig, SearchConfig, SweepConfig

    excluded = {
        option.name
        for config in (SweepConfig, PassingConfig, SearchConfig, FollowConfig)
        for option in config.declared_options()
    }
    return [option for option in of_run() if option.name not in {*excluded, "export"}]


def of_doctor() -> list[Option]:
    """Those that say what to check on a host."""
    from caliban.config.launch_options import PLATFORM, WORK_DIR
    from caliban.platform.job_options import PYTHON, SETUP

    return _in_section("With --host", [PLATFORM, PYTHON, SETUP, WORK_DIR])


def of_build() -> list[Option]:
    from caliban.image import options as image
    from caliban.platform.job_options import NOGPU

    nogpu = NOGPU._replace(help="Build the image for CPUs, if the settings tell the two apart.")
    return _in_section(Section.IMAGE, [image.ENGINE, nogpu, image.CLOUD_KEY, *image.BUILDING])


def of_shell() -> list[Option]:
    from caliban.image import options as image
    from caliban.platform.job_options import CPUS, ENV, MEMORY, NOGPU
    from caliban.platform.local.container_options import IMAGE_ID, MOUNT, RUN_ARGS

    of_container = [NOGPU, ENV, CPUS, MEMORY, image.CLOUD_KEY, MOUNT, RUN_ARGS]
    return [
        *_in_section(Section.IMAGE, [image.ENGINE, *image.ENVIRONMENT, IMAGE_ID]),
        *_in_section("The container", of_container),
    ]


def of_gke() -> list[Option]:
    from caliban.image.options import CLOUD_KEY
    from caliban.platform.google.options import CLUSTER_NAME, PROJECT_ID, ZONE

    return _in_section("On GKE", [PROJECT_ID, CLOUD_KEY, CLUSTER_NAME, ZONE])


def of_any_cluster() -> list[Option]:
    from caliban.platform.kubernetes.options import CONTEXT, DASHBOARD_URL, NAMESPACE

    return [*of_gke(), *_in_section("On any cluster", [CONTEXT, NAMESPACE, DASHBOARD_URL])]


def _in_section(title: str, options: Sequence[Option]) -> list[Option]:
    return [option._replace(section=title) for option in options]


def _described(entry: "BackendOption", offered: Sequence[str]) -> Option:
    """A backend's option, with a note in its help unless every offered platform takes it."""
    from caliban.text import phrases

    option, platforms = entry
    if not option.section:  # A plug-in need not choose a section.
        return option._replace(section=f"For --platform {', '.join(platforms)}")
    lacking = [name for name in offered if name not in platforms]
    if not lacking:
        return option
    if len(lacking) < len(platforms):
        note = f"Not on {phrases.alternatives(lacking)}."
    else:
        note = f"Only on {phrases.alternatives(platforms)}."
    separator = "\n" if "\n" in option.help else " "
    return option._replace(help=f"{option.help}{separator}{note}")
