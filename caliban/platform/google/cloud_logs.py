"""Reads a job's log from Cloud Logging, where entries arrive late and out of order.

The log is read in windows of the time at which Google *received* the entries. Within a window, they
are sorted by the time at which the job *wrote* them. So a very late entry appears out of order, but
it is never missed.

A cursor is a JSON object. `from` is the start of the next window. If a window held too much for one
call, `to` is its end, and `after` has the timestamp and the id of the last entry returned.
"""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from caliban.platform.google import Json
from caliban.runtime import times

if TYPE_CHECKING:
    from caliban.platform.google.account import Account

_PAGE_SIZE = 1000
_MAX_PIECE_BYTES = 2**20
# What the training services add to the message of a line that they wrap in a `jsonPayload`.
_GOOGLES_FIELDS = ("attrs", "created", "levelname", "lineno", "pathname")
_MAX_ARRIVAL_DELAY = 300  # Seconds after a job's end, beyond which no more entries are expected.


@dataclass(frozen=True)
class LogSource:
    """One replica of one job. Times are seconds since the epoch."""

    project: str
    job_id: str
    task_name: str
    created: float
    ended: float | None


def read(
    account: "Account", source: LogSource, cursor: str | None, lag: float
) -> tuple[bytes, str | None]:
    """The next piece of the log, and the new cursor.

    `lag` is how many seconds Google may take to make an entry searchable after receiving it.
    """
    position: Json = json.loads(cursor) if cursor else {"from": 0}
    if "to" not in position:
        if source.ended:  # Give the last lines of a job that has just ended time to arrive.
            time.sleep(min(max(0, source.ended + 2 * lag - time.time()), 2 * lag))
        position["to"] = time.time() - lag
        # A project may make only 60 of these calls a minute, so none is spent on a tiny window.
        if position["to"] - position["from"] < lag / 2:
            return b"", cursor

    last_timestamp, last_id = position.get("after", [times.stamp(source.created - 60), ""])
    conditions = [
        'resource.type="ml_job"',
        f'resource.labels.job_id="{source.job_id}"',
        f'resource.labels.task_name="{source.task_name}"',
        f'timestamp>="{last_timestamp}"',
        f'receiveTimestamp>"{times.stamp(position["from"], exactly=True)}"',
        f'receiveTimestamp<="{times.stamp(position["to"], exactly=True)}"',
    ]
    data = bytearray()
    for entry in _entries(account, source.project, " AND ".join(conditions)):
        if entry["timestamp"] == last_timestamp and entry["insertId"] <= last_id:
            continue
        data += _text(entry).removesuffix("\n").encode(errors="replace") + b"\n"
        if len(data) > _MAX_PIECE_BYTES:
            position["after"] = [entry["timestamp"], entry["insertId"]]
            return bytes(data), json.dumps(position)
    return bytes(data), json.dumps({"from": position["to"]})


def is_whole(cursor: str | None, ended: float | None) -> bool:
    """Whether the log has been read until so long after the job's end that no more will come."""
    if not ended or not cursor:
        return False
    return bool(json.loads(cursor).get("from", 0) > ended + _MAX_ARRIVAL_DELAY)


def _entries(account: "Account", project: str, entry_filter: str) -> Iterator[Json]:
    body = {
        "resourceNames": [f"projects/{project}"],
        "filter": entry_filter,
        "orderBy": "timestamp asc",
        "pageSize": _PAGE_SIZE,
    }
    entries = account.api("logging", "v2").entries()

    def list_page(pageToken: str | None) -> Any:  # This API takes the token in the request's body.
        return entries.list(body={**body, "pageToken": pageToken} if pageToken else body)

    for page in account.pages(list_page):
        yield from page.get("entries", ())


def _text(entry: Json) -> str:
    if entry.get("textPayload"):
        return str(entry["textPayload"])
    payload = entry.get("jsonPayload", {})
    fields = {key: value for key, value in payload.items() if key not in _GOOGLES_FIELDS}
    if fields.keys() == {"message"}:
        return str(fields["message"])
    # Google parses a line of JSON that a job prints, so it has to be put together again.
    return json.dumps(fields) if fields else ""
