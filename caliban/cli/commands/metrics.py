"""`caliban metrics`."""

import json
import sys
from collections.abc import Iterator

from caliban.cli import choosing, measuring
from caliban.cli.json_output import print_list
from caliban.cli.parsing import Invocation
from caliban.cli.result_views import number
from caliban.cli.tables import table
from caliban.metrics.reading import LOG, Chunk, as_json
from caliban.store import metrics
from caliban.store.records import Selection


def main(invocation: Invocation) -> int:
    launches = choosing.open_launches()
    selection = Selection(ids=[choosing.look_at_job(launches, invocation.operands[0])[0].id])
    measuring.bring_up_to_date(launches, selection, invocation)
    with launches.history.read() as connection:
        (job,) = metrics.results(connection, selection)
        summaries = job.summaries or {}
        if invocation["json"]:  # A metric at a time, since there may be millions of points.
            sys.stdout.write("{")
            for index, (name, (kind, *_)) in enumerate(summaries.items()):
                sys.stdout.write(f"{',' * bool(index)}{json.dumps(name)}: ")
                print_list(
                    _points(metrics.chunks(connection, job.id, name, kind), invocation["sources"])
                )
            print("}")
            return 0
    rows = [
        [name, f"{size:,}", *(number(float(n)) for n in rest), kind]
        for name, (kind, size, *rest) in summaries.items()
    ]
    if rows:
        print(
            table(
                ["METRIC", "POINTS", "LAST", "LOWEST", "HIGHEST", "FROM"], rows, whole=range(1, 6)
            )
        )
    else:
        print(f"No metrics were found for job {job.id}. --metric_pattern says what to look for.")
    return 0


def _points(chunks: Iterator[Chunk], with_sources: bool) -> Iterator[dict[str, object]]:
    for chunk in chunks:
        source = {
            "source": "output" if chunk.source == LOG else chunk.source,
            "restart": chunk.restart,
        }
        for step, value in zip(*chunk.points, strict=True):
            point = {"step": int(step) if step.is_integer() else step, "value": as_json(value)}
            yield {**point, **(source if with_sources else {})}
