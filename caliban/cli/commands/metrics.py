"""`caliban metrics`."""

import json
import math
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from caliban.cli import selection
from caliban.cli.args.parser import Invocation
from caliban.cli.output import terminal
from caliban.cli.output.json_output import print_list, print_object
from caliban.cli.output.tables import table
from caliban.client import Client
from caliban.client.results import reading_settings
from caliban.client.values import Selection
from caliban.config.documents.numbers import as_json
from caliban.config.typed import Config
from caliban.metrics.explanation import Explanation, MetricExplanation
from caliban.metrics.points import Chunk
from caliban.results.description import number
from caliban.results.rows import Row
from caliban.text import phrases
from caliban.text.terminal_codes import printable


class Flags(Config):
    json: bool
    sources: bool
    explain: bool


def main(client: Client, invocation: Invocation) -> int:
    flags = invocation.read(Flags)
    job_id = client.jobs.get(selection.one_job(client, invocation, invocation.operands[0])).id
    only_this_job = Selection(ids=[job_id])
    client.results.refresh(only_this_job, reading_settings(invocation.flags))
    explanation = client.results.explain(job_id)
    if flags.json and flags.explain:
        print_object(_explanation_as_json(explanation))
    elif flags.json:
        (job,) = client.results.rows(only_this_job)
        _print_points(client, job, flags.sources)
    elif flags.explain:
        _print_explanation(job_id, explanation)
    else:
        _print_table(job_id, explanation)
    for notice in explanation.notices:
        terminal.notice(notice.message)
    return 0


def _print_table(job_id: int, explanation: Explanation) -> None:
    if not explanation.metrics:
        print(
            f"No metrics were found for job {job_id}. --explain says what was passed over, and "
            "--metric_pattern or --metric_file says what to look for."
        )
        return
    headers = ["METRIC", "POINTS", "LAST", "LOWEST", "HIGHEST", "FROM"]
    rows = []
    for metric in explanation.metrics:
        summary = metric.summary
        values = map(number, (summary.last, summary.low, summary.high))
        origin = f"mean of {len(summary.mean_of)} folders" if summary.mean_of else summary.kind
        rows.append([metric.name, f"{summary.size:,}", *values, origin])
    print(table(headers, rows, never_cut=range(1, len(headers))))


def _print_explanation(job_id: int, explanation: Explanation) -> None:
    if not explanation.metrics:
        print(f"No metrics were found for job {job_id}.", end="\n\n")
    for metric in explanation.metrics:
        print(terminal.paint(printable(metric.name), "bold"))
        for title, text in _facts(metric).items():
            print(printable(f"  {title + ':':<8}{text}"))
        print()
    if not explanation.passed_over:
        print("Nothing that looked like a metric was passed over.")
        return
    print(terminal.paint("Passed over", "bold"))
    for item in explanation.passed_over:
        subject = f"{item.source}: {item.sample}" if item.sample else item.source
        print(f"  {printable(subject)}\n    {printable(item.reason)}")


def _facts(metric: MetricExplanation) -> dict[str, str]:
    summary = metric.summary
    if summary.mean_of:
        facts = {"From": f"the mean of {phrases.listed(summary.mean_of, 10)}"}
    else:
        facts = {"From": f"{phrases.listed(metric.sources)}, as {metric.format}"}
        if metric.sample:
            facts["Sample"] = metric.sample
    facts["Step"] = metric.step
    facts["Points"] = f"{summary.size:,}, the last of them {number(summary.last)}"
    if summary.aliases:
        facts["Also"] = ", ".join(summary.aliases)
    return facts


def _explanation_as_json(explanation: Explanation) -> dict[str, Any]:
    return {
        "metrics": [
            {
                "name": metric.name,
                "sources": metric.sources,
                "format": metric.format,
                "sample": metric.sample,
                "step": metric.step,
                "mean_of": metric.summary.mean_of,
                "aliases": metric.summary.aliases,
            }
            for metric in explanation.metrics
        ],
        "passed_over": [item._asdict() for item in explanation.passed_over],
    }


def _print_points(client: Client, job: Row, with_sources: bool) -> None:
    """This writes the JSON object piece by piece, since there may be millions of points."""
    sys.stdout.write("{")
    for index, name in enumerate(job.result.summaries or ()):
        if index > 0:
            sys.stdout.write(",")
        sys.stdout.write(f"{json.dumps(name)}: ")
        print_list(_points(client.results.chunks(job, name), with_sources))
    print("}")


def _points(chunks: Iterable[Chunk], with_sources: bool) -> Iterator[dict[str, object]]:
    for chunk in chunks:
        for index, (step, value) in enumerate(zip(*chunk.points, strict=True)):
            point: dict[str, object] = {
                "step": int(step) if step.is_integer() else step,
                "value": as_json(value),
            }
            if with_sources:
                point["source"] = chunk.source
                point["restart"] = chunk.restart
                if chunk.times and math.isfinite(chunk.times[index]):
                    point["time"] = chunk.times[index]
            yield point
