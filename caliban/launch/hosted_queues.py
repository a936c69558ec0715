"""Passes `pause` and `resume` on to the hosts whose supervisors run the queues."""

from collections import defaultdict
from collections.abc import Sequence

from caliban.config import home
from caliban.errors import CalibanError
from caliban.hosts import mirror, protocol, release
from caliban.hosts.connection import connect, naming_errors, naming_notices, on_each
from caliban.launch import hosted
from caliban.launch.plan import Notify
from caliban.store import launch_hosts
from caliban.store.history import History
from caliban.store.launch_hosts import Remote
from caliban.sync.launches import Launch


def steer(
    history: History, launches: Sequence[Launch], *, pause: bool, parallel: int | str | None = None
) -> list[str]:
    """Pause the queues, or else reopen them. Returns a message for each host that did not."""
    with history.read() as connection:
        own = {each.launch_id for each in launch_hosts.of_user(connection, home.user())}
    problems = [
        f"Only its owner can change the queue of {launch.xgroup} on {launch.host}."
        for launch in launches
        if launch.id not in own
    ]
    by_remote: dict[Remote, list[Launch]] = defaultdict(list)
    for launch in launches:
        if launch.hosted and launch.id in own:
            by_remote[launch.hosted.remote].append(launch)

    def ask(remote: Remote) -> protocol.Done:
        tokens = [launch.token for launch in by_remote[remote]]
        limit = parallel if isinstance(parallel, int) else None
        request = protocol.SteerQueues(tokens, pause, limit, is_parallel_auto=parallel == "auto")
        return connect(remote).call(request)

    changed = []
    for remote, outcome in zip(by_remote, on_each(ask, by_remote), strict=True):
        if isinstance(outcome, CalibanError):
            problems.append(f"{remote.destination}: {outcome} Its queue may not have changed.")
        else:
            changed += by_remote[remote]
    mirror.look(
        history, [(each.record, each.hosted) for each in changed if each.record and each.hosted]
    )
    return problems


def resume(history: History, launch: Launch, notify: Notify) -> bool:
    """Hand over any jobs that the host lacks, and have it start a supervisor if it has none.

    Returns whether either was needed. Raises CalibanError if the host cannot be reached.
    """
    assert launch.hosted
    was_waiting = not launch.hosted.is_imported and mirror.awaits_hand_over(history, launch.id)
    if was_waiting:
        errors = hosted.hand_over(history, [launch], notify)
        if errors:
            raise errors[launch]
    secrets = hosted.saved_secrets(launch)
    with naming_errors(launch.host):
        features = release.features_to_run(launch.config, secrets)
        request = protocol.Resume(launch.token, secrets)
        connection = connect(launch.hosted.remote, features)
        reply = connection.call(request, naming_notices(launch.host, notify))
    return was_waiting or reply.has_started
