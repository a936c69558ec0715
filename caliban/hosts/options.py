"""The options that a launch takes when it runs on a host."""

from collections.abc import Sequence

from caliban.config.options import Option
from caliban.platform import registry
from caliban.platform.job_options import SETUP
from caliban.platform.local.container_options import MOUNT

# The platforms that a host can run a launch on.
PLATFORMS = ("local", "slurm", "kubernetes")
# The agent itself sees to these, for the platforms that do not declare them.
_ADDED = {"local": (SETUP,), "slurm": (MOUNT,)}


def options_of(platform: str) -> Sequence[Option]:
    """Raises as `registry.load` does."""
    return (*registry.options_of(platform), *_ADDED.get(platform.lower(), ()))
