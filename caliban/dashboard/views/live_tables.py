"""Answers a page that asks for its table again and again, with only what has changed."""

import hashlib
import re
import shlex
import threading
from collections.abc import Sequence

from caliban.client.values import Selection
from caliban.config.ranking import RankingConfig
from caliban.dashboard.clients import Loan
from caliban.dashboard.views import Json, table
from caliban.dashboard.views.table import TableView
from caliban.errors import UsageError

_VIEWS_KEPT = 6
_FIRST_READING_SECONDS = 1.0
_SPACED_SIGN = re.compile(r"""("[^"]*"|'[^']*')|\s*([<>=!]+)\s*""")


class LiveTables:
    """It remembers the last few views that it sent. A page with an older one gets a whole table."""

    def __init__(self) -> None:
        self._views: dict[str, TableView] = {}  # By version, with the last used at the end.
        self._lock = threading.Lock()

    def answer(
        self,
        loan: Loan,
        jobs: Selection,
        ranking: RankingConfig,
        where: Sequence[str],
        since: str | None,
    ) -> Json:
        """`since` is the version that the page has. Raises UsageError as `results` does."""
        client = loan.client
        if since is None:  # Remote platforms may be slow, so the page's next poll asks them.
            client.results.read_local_metrics(jobs, _FIRST_READING_SECONDS)
        question = repr((client.browsing.fingerprint(jobs), jobs, ranking, where))
        version = hashlib.sha256(question.encode()).hexdigest()[:16]
        earlier = self._views.get(since or "")
        view = self._views.get(version)
        if view is None:
            view = table.build(client, jobs, ranking, where, version)
            view.about["warnings"] += loan.notices
        self._remember(view)
        return view.to_json(earlier)

    def _remember(self, view: TableView) -> None:
        with self._lock:
            self._views.pop(view.version, None)
            self._views[view.version] = view
            if len(self._views) > _VIEWS_KEPT:
                del self._views[next(iter(self._views))]


def split_conditions(text: str) -> list[str]:
    """The filter's text as the values of `--where`. Spaces divide them, as in a shell.

    Spaces around a sign do not, so `lr < 0.01` is one condition.
    """
    try:
        return shlex.split(_SPACED_SIGN.sub(lambda match: match[1] or match[2], text))
    except ValueError:
        raise UsageError("The filter has a quote that is not closed. Close it.") from None
