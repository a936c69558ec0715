"""Passes `pause` and `resume` on to the hosts whose supervisors run the queues."""

from collections import defaultdict
from collections.abc import Sequence

from caliban.config import home
from caliban.errors import CalibanError
from caliban.hosts import mirror, protocol, release
from caliban.hosts.connection import connect, naming_errors, on_each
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
        limit = None if parallel is None else str(parallel)
        return connect(remote).call(protocol.SteerQueues(tokens, pause, limit))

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
    was_waiting = mirror.awaits_hand_over(history, launch.id) and launch.hosted.sweep is not None
    if was_waiting:
        for error in hosted.hand_over(history, [launch], notify).values():
            raise error
    secrets = hosted.saved_secrets(launch)
    with naming_errors(launch.host):
        features = release.features_to_run(launch.config, secrets)
        request = protocol.Resume(launch.token, secrets)
        has_started = connect(launch.hosted.remote, features).call(request, notify).has_started
    return was_waiting or has_started
