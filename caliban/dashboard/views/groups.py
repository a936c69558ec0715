"""The list of groups, and the watch that the page keeps on those that it shows."""

import threading
import time
from dataclasses import dataclass, field

from caliban.client import Client
from caliban.client.notices import sync_notices
from caliban.client.values import Selection
from caliban.dashboard.scope import Scope
from caliban.dashboard.views import Json

_MAX_GROUPS = 500
_READING_SECONDS = 1.5  # In one request. The next one reads on.
_REST_PER_SECOND_OF_ASKING = 5  # So slow platforms are asked less often.


def listing(client: Client, scope: Scope) -> list[Json]:
    """Newest first. A page opens on those that were named, or else on that of the latest job."""
    groups = client.jobs.groups(scope.selection, last=_MAX_GROUPS)
    latest = [(job.user, job.xgroup) for job in client.jobs.iterate(scope.selection, last=1)]
    has_several_users = len({group.user for group in groups}) > 1
    return [
        {
            "id": group.id,
            "name": f"{group.name} ({group.user})" if has_several_users else group.name,
            "note": group.note,
            "counts": group.counts,
            "is_default": scope.names_jobs or (group.user, group.name) in latest,
        }
        for group in reversed(groups)
    ]


@dataclass
class _Watch:
    lock: threading.Lock = field(default_factory=threading.Lock)
    due: float = 0  # When the platforms may be asked again.
    notices: list[str] = field(default_factory=list)


class Watcher:
    """Keeps the history up to date for the pages that are open, which share the work."""

    def __init__(self) -> None:
        self._watches: dict[frozenset[int], _Watch] = {}

    def changes(self, client: Client, jobs: Selection) -> Json:
        watch = self._watches.setdefault(frozenset(jobs.xgroups or ()), _Watch())
        with watch.lock:
            began = time.monotonic()
            if began >= watch.due and not client.browsing.is_history_busy():
                report = client.jobs.refresh(jobs, trust_supervisors=True)
                unread = client.results.read_metrics(jobs, seconds=_READING_SECONDS)
                watch.notices = [*sync_notices(report), *unread]
                spent = time.monotonic() - began
                has_more_to_read = spent >= _READING_SECONDS and bool(unread)
                rest = 0 if has_more_to_read else spent * _REST_PER_SECOND_OF_ASKING
                watch.due = time.monotonic() + max(rest, report.poll_interval)
        version = f"{client.browsing.fingerprint(jobs)} {client.browsing.latest_activity()}"
        return {"version": version, "notices": watch.notices}
