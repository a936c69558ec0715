"""Says in words why a report on jobs may be out of date."""

from caliban.sync.launches import Launch
from caliban.sync.reconcile import SyncReport
from caliban.text import phrases
from caliban.text.terminal_codes import printable


def sync_notices(report: SyncReport) -> list[str]:
    notices = [
        f"Could not ask {platform}, so its jobs are shown as last seen: {problem}"
        for platform, problem in report.unreachable.items()
    ]
    if report.skipped_for_long_write:
        notices.append(
            "Another command is recording many jobs, or was suspended while it wrote. So "
            "states are as last seen, and logs have not been read for new metrics. Try again in a "
            "moment."
        )
    notices += sorted(map(_elsewhere_notice, report.elsewhere))
    notices += [
        _paused_notice(launch, report) for launch in report.paused if launch not in report.held
    ]
    for launch, pid in report.suspended.items():
        notices.append(
            f"The supervisor of {printable(launch.xgroup)} is suspended, so it starts no jobs. "
            f"To go on: kill -CONT {pid}"
        )
    for xgroup in sorted({launch.xgroup for launch in report.held}):
        notices.append(
            f"The queue of {printable(xgroup)} is paused. "
            f"To go on: caliban resume {phrases.group_flag(xgroup)}"
        )
    return list(dict.fromkeys(notices))


def _elsewhere_notice(launch: Launch) -> str:
    platform = launch.config.platform.lower().capitalize()
    return printable(
        f"{platform} jobs from {launch.host} are shown as last seen. Only {launch.user} can "
        "check them, on that host."
    )


def _paused_notice(launch: Launch, report: SyncReport) -> str:
    cause = "its supervisor is gone"
    if launch in report.not_handed_over:
        cause = f"its jobs have not reached {launch.host}"
    elif launch.hosted:
        cause = f"its supervisor on {launch.host} is gone"
    log = launch.supervisor_log
    if log.exists() and log.stat().st_size > 0:
        cause += f" (see {phrases.path(log)})"
    return (
        f"The queue of {printable(launch.xgroup)} is paused: {cause}. "
        f"To go on: caliban resume {phrases.group_flag(launch.xgroup)}"
    )
