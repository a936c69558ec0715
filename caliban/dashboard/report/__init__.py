"""`dashboard --export`: the page with its data built in, as one file that needs no server.

No Python runs behind a report, so the answers that its reader is likeliest to want are worked out
in advance. Each part has a limit, and says in `omissions` what it left out for that.
"""

import base64
import gzip
import json
from collections.abc import Sequence
from datetime import datetime

from caliban.client import Client
from caliban.client.values import Selection
from caliban.dashboard import html
from caliban.dashboard.report import curves, job_pages, tables
from caliban.dashboard.scope import Scope
from caliban.dashboard.views import groups
from caliban.text import phrases


class Report:
    """The jobs as the history has them now. Call `Results.refresh` first."""

    def __init__(
        self, client: Client, jobs: Selection, where: Sequence[str], *, with_logs: bool
    ) -> None:
        views, has_all_rankings = tables.build(client, jobs, where)
        parts = [
            tables.part(views, has_all_rankings),
            curves.part(client, views),
            job_pages.part(client, views[0], with_logs=with_logs),
        ]
        self._contents = {key: value for part in parts for key, value in part.contents.items()}
        self._contents["groups"] = groups.listing(client, Scope(jobs))
        self.omissions = [sentence for part in parts for sentence in part.omissions]
        if where:
            self.omissions.insert(0, f"Jobs that do not meet {phrases.shell(where)}.")

    def to_html(self) -> str:
        made = f"{datetime.now().astimezone():%Y-%m-%d %H:%M %Z}"
        text = json.dumps({**self._contents, "made": made, "omissions": self.omissions})
        packed = gzip.compress(text.encode(), compresslevel=6)
        return html.render(report=base64.b64encode(packed).decode())
