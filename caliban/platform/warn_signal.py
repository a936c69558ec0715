"""`--warn_signal`: tells a script that its time is nearly up, so that it can save its work.

A script that ends after the warning was cut short. Its job fails with the reason `timeout`, even if
its exit code is 0.
"""

from typing import NamedTuple

from caliban.config import options
from caliban.config.options import Option, Section
from caliban.config.typed import Config, option_field
from caliban.errors import MissingFlagError, UsageError
from caliban.platform import job_options
from caliban.platform.replicas import ReplicaGroup

SIGNALS = ("USR1", "USR2", "TERM", "INT", "HUP", "URG")
# srun passes these on to a replica, and acts on the others itself.
_SIGNALS_FOR_REPLICAS = ("USR1", "USR2")


class TimeoutWarning(NamedTuple):
    signal: str  # One of `SIGNALS`.
    after: float | None  # Seconds from the script's start. None if the platform chooses the time.

    def check_reaches(self, group: ReplicaGroup | None) -> None:
        """Raises UsageError if the scripts of such a job would not get the signal."""
        if group and group.procs_per_worker:
            raise UsageError(
                "torchrun does not pass a warning signal on to its processes. "
                "Drop --procs_per_worker, and use more --workers."
            )
        if group and self.signal not in _SIGNALS_FOR_REPLICAS:
            raise UsageError("The warning signal of a distributed job must be USR1 or USR2.")


def _parse(text: str) -> str:
    name, at, lead_time = text.partition("@")
    name = name.upper().removeprefix("SIG")
    if not at or name not in SIGNALS:
        raise ValueError(
            f"expected SIGNAL@TIME, such as USR1@90s, with one of {', '.join(SIGNALS)}"
        )
    options.positive_duration(lead_time)
    return f"{name}@{lead_time}"


WARN_SIGNAL = Option(
    name="warn_signal",
    help="Send the script this signal that long before its --timeout, so that it can save its "
    "work. A job that ends after the warning has timed out, whatever its exit code.",
    parse=_parse,
    metavar="USR1@90s",
    section=Section.QUEUE,
)


class WarningConfig(Config):
    warn_signal: str | None = option_field(WARN_SIGNAL)
    timeout: float | None = option_field(job_options.TIMEOUT)

    @classmethod
    def declared_options(cls) -> tuple[Option, ...]:
        """`JobConfig` declares `--timeout`."""
        return (WARN_SIGNAL,)

    def check(self, is_flag: bool, group: ReplicaGroup | None) -> None:
        """Raises UsageError. As a setting, it is passed over in a run that has no time limit."""
        if self.warn_signal and is_flag and not self.timeout:
            raise MissingFlagError("--warn_signal counts back from --timeout. Add that.", "timeout")
        warning = self.warning()
        if warning:
            warning.check_reaches(group)

    def warning(self) -> TimeoutWarning | None:
        """Raises UsageError if the warning would be due before the script starts."""
        if not self.warn_signal or not self.timeout:
            return None
        name, _, lead_time = self.warn_signal.partition("@")
        after = self.timeout - options.duration(lead_time)
        if after <= 0:
            raise UsageError(
                f"--warn_signal {self.warn_signal} is due before the script starts. "
                "Shorten its time, or lengthen --timeout."
            )
        return TimeoutWarning(name, after)
