"""The options that a launch can have: its own, and those that the backends declare."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from caliban.config import settings
from caliban.config.launch import FollowConfig, LaunchConfig, SubmissionConfig, SweepConfig
from caliban.config.options import Option, Options
from caliban.errors import UsageError
from caliban.platform import registry
from caliban.text import phrases


class BackendOption(NamedTuple):
    option: Option
    platforms: list[str]  # Those that declare it.


def common_options() -> tuple[Option, ...]:
    """Those that every platform takes."""
    return (
        *SweepConfig.declared_options(),
        *LaunchConfig.declared_options(),
        *SubmissionConfig.declared_options(),
        *FollowConfig.declared_options(),
    )


def backend_options(platforms: Iterable[str] = ()) -> dict[str, BackendOption]:
    """The options of these platforms, by name. By default, those of every platform that loads."""
    by_platform = {name: registry.options_of(name) for name in platforms} or registry.all_options()
    common = {option.name for option in common_options()}
    found: dict[str, BackendOption] = {}
    for platform, options in by_platform.items():
        for option in options:
            if option.name not in common:
                found.setdefault(option.name, BackendOption(option, [])).platforms.append(platform)
    return found


def all_options() -> list[Option]:
    return [*common_options(), *(entry.option for entry in backend_options().values())]


def of_platform(config: LaunchConfig) -> Sequence[Option]:
    """The options that a launch takes besides the common ones. Raises as `registry.load` does."""
    if config.hosts:
        from caliban.hosts import options as host_options

        return host_options.options_of(config.platform)
    return registry.options_of(config.platform)


def gather(project: Path, flags: Options, profile: str | None = None) -> dict[str, Any]:
    """The value of every option of every platform, from flags, settings files and defaults."""
    return settings.gather(all_options(), flags, project, profile)


def of_profile(project: Path, profile: str) -> dict[str, Any]:
    """Only the values that this profile sets."""
    return settings.of_profile(all_options(), project, profile)


def refuse_flags_of_other_platforms(flags: Iterable[str], config: LaunchConfig) -> None:
    """A setting for another platform is passed over, but a flag for one is a mistake."""
    accepted = {option.name for option in (*common_options(), *of_platform(config))}
    declared = backend_options()
    problems = [
        f"--{name} is for --platform {phrases.alternatives(declared[name].platforms)}, "
        f"and this run is on {config.platform}."
        for name in sorted(flags)
        if name in declared and name not in accepted
    ]
    if problems:
        raise UsageError(" ".join(problems))
