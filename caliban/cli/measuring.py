"""What the commands that read metrics do first."""

from caliban.cli import job_views, result_views
from caliban.cli.parsing import Invocation
from caliban.launch import readings
from caliban.launch.launches import Launches
from caliban.launch.reconcile import Findings, glance
from caliban.store.records import Selection


def bring_up_to_date(launches: Launches, selection: Selection, invocation: Invocation) -> Findings:
    findings = glance(launches, selection)
    job_views.print_caveats(findings)
    regexes = invocation.flags.get("metric_pattern")
    if not findings.is_held_up or regexes:
        result_views.print_caveats(readings.refresh(launches, selection, regexes))
    return findings
