"""Reads a replica's log piece by piece, across restarts, without losing or repeating a line.

The server can start a log only at a whole second, and the lines of a container's two streams are
not quite in order of time. So each call asks for a little too much, and skips everything up to the
last line that the previous call returned.

A pod's log goes when the pod does. What we had not read by then comes from `saved_logs`, if the job
has an output volume.
"""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, field
from typing import Any

from caliban.platform.kubernetes import saved_logs
from caliban.platform.kubernetes.client import ApiError, Client
from caliban.platform.kubernetes.pods import Pod
from caliban.platform.kubernetes.saved_logs import SavedLogs
from caliban.runtime import times

_MAX_PIECE_BYTES = 4 * 2**20
_THE_END = "end"


@dataclass
class _Position:
    """How far a log has been read. Cursors are stored as JSON, with these fields as their keys."""

    pod: str | None  # The uid of the pod that is being read.
    done: list[str] = field(default_factory=list)  # The uids of the pods that came before it.
    restarts: int | None = None  # How often its container had restarted at the last read.
    latest: str = ""  # The latest timestamp of any line that has been returned.
    # The last line returned: its timestamp, and its number among the lines with that timestamp.
    last: list[str | int] | None = None
    # How many of the pod's lines have been returned, and the checksum of the last.
    lines: int = 0
    checksum: int | None = None
    is_whole: bool = False  # Whether the pod has ended, and the cluster has given us all its lines.
    # The uid of the pod up to which the saved logs have been recovered, or `_THE_END`.
    recovered_until: str | None = None
    recovered_offset: int | None = None  # While those are being returned, how many bytes have been.

    def to_cursor(self) -> str:
        return json.dumps(asdict(self))


def first_pod_uid(details: Mapping[str, Any], replica: str) -> str | None:
    """The uid of the first pod that a replica ever had, according to the job's details."""
    if details.get("unseen_pods"):
        # A pod came and went between two polls. No real uid equals this, so the log will begin
        # with the notice of a restart.
        return "unseen"
    uids = details.get("pods", {}).get(replica)
    return uids[0] if uids else None


def read(
    client: Client,
    pods: Sequence[Pod],
    first_uid: str | None,
    cursor: str | None,
    saved: SavedLogs | None = None,
) -> tuple[bytes, str | None]:
    """The next piece of the log, and the new cursor. `pods` are one replica's, oldest first."""
    position = _Position(**json.loads(cursor)) if cursor else _Position(pod=None)
    position.pod = position.pod or first_uid
    reader = _Reader(client, position, saved)
    data = reader.next_piece(pods)
    return data, reader.position.to_cursor()


class _Reader:
    def __init__(self, client: Client, position: _Position, saved: SavedLogs | None) -> None:
        self.position = position
        self._client = client
        self._saved = saved

    def next_piece(self, pods: Sequence[Pod]) -> bytes:
        data = self._recovered_piece()
        if data:
            return data
        remaining = [pod for pod in pods if pod.uid not in self.position.done]
        for index, pod in enumerate(remaining):
            is_another_pod = self.position.pod not in (None, pod.uid)
            if is_another_pod and self._needs_recovery(until=pod.uid):
                return self.next_piece(pods) if self._recover(later=remaining[index:]) else b""
            data = self._piece_of(pod)
            if data or not (pod.has_finished or pod.is_terminating):
                return data
        has_ended = all(pod.has_finished for pod in remaining)
        if (
            has_ended
            and self.position.pod
            and not self.position.is_whole
            and self._needs_recovery(_THE_END)
        ):
            return self._recovered_piece() if self._recover(later=[]) else b""
        return b""

    def _piece_of(self, pod: Pod) -> bytes:
        position = self.position
        notice = b""
        if position.pod not in (None, pod.uid):
            notice = _restart_notice(pod, may_lack_lines=position.recovered_until != pod.uid)
            position = self.position = _Position(
                pod.uid, done=sorted({*position.done, str(position.pod)})
            )
        elif position.restarts is not None and position.restarts < pod.restarts:
            # The container restarted within the same pod. Finish its previous run first.
            data = _read_new_lines(self._client, pod, position, previous=True)
            if data:
                return data
            notice = _restart_notice(pod, may_lack_lines=True)
        position.pod = pod.uid
        position.restarts = pod.restarts
        return notice + _read_new_lines(self._client, pod, position)

    def _needs_recovery(self, until: str) -> bool:
        return self._saved is not None and self.position.recovered_until != until

    def _recover(self, later: Sequence[Pod]) -> bool:
        """Stage the saved output from here to the first of the `later` pods. False if not yet."""
        position = self.position
        assert self._saved and position.pod
        progress = saved_logs.Progress(position.pod, position.lines, position.checksum)
        recovered = self._saved.recover(progress, position.done, [pod.uid for pod in later])
        if recovered is None:
            return False
        position.done += recovered
        position.recovered_until = later[0].uid if later else _THE_END
        position.recovered_offset = 0
        return True

    def _recovered_piece(self) -> bytes:
        offset = self.position.recovered_offset
        if offset is None or not self._saved:
            return b""
        data = self._saved.read(offset, _MAX_PIECE_BYTES)
        self.position.recovered_offset = offset + len(data) if data else None
        return data


def _restart_notice(pod: Pod, may_lack_lines: bool) -> bytes:
    warning = "; earlier lines may be missing" if may_lack_lines else ""
    return f"\n[caliban: restarted, in the pod {pod.name}{warning}]\n".encode()


def _read_new_lines(client: Client, pod: Pod, position: _Position, previous: bool = False) -> bytes:
    """Return the lines that come after `position`, and advance it past them."""
    query = {"container": pod.container, "timestamps": "true", "previous": str(previous).lower()}
    if position.latest:
        query["sinceTime"] = times.stamp((times.seconds(position.latest) or 1) - 1)
    is_final = pod.has_finished or previous
    is_new = not position.latest
    lines_per_timestamp: Counter[str] = Counter()
    data = bytearray()
    try:
        with closing(client.log_lines(pod.name, **query)) as lines:
            for line in lines:
                prefix, _, text = line.partition(b" ")
                timestamp = prefix.decode(errors="replace")
                if not timestamp[:4].isdigit():
                    break  # This is not a log line, but the kubelet's report of a missing log.
                if not line.endswith(b"\n") and not is_final:
                    break  # The line is still being written.
                lines_per_timestamp[timestamp] += 1
                line_id: list[str | int] = [timestamp, lines_per_timestamp[timestamp]]
                if is_new or timestamp > position.latest:
                    is_new = True
                    data += text
                    position.latest = max(position.latest, timestamp)
                    position.last = line_id
                    position.lines += 1
                    position.checksum = saved_logs.checksum(text)
                elif line_id == position.last:
                    is_new = True
                if len(data) > _MAX_PIECE_BYTES:
                    break
            else:
                position.is_whole = pod.has_finished and not (
                    pod.was_interrupted or pod.was_evicted
                )
    except ApiError as error:
        if error.status not in (400, 404):  # The container has not started, or has just gone.
            raise
    return bytes(data)
