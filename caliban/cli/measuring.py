"""What the commands that read metrics do first."""

from caliban.cli import job_views, result_views
from caliban.cli.parsing import Invocation
from caliban.launch import readings
from caliban.launch.launches import Launches
from caliban.launch.reconcile import Findings, reconcile
from caliban.store.records import Selection


def bring_up_to_date(launches: Launches, selection: Selection, invocation: Invocation) -> Findings:
    findings = reconcile(launches, selection)
    job_views.print_caveats(findings)
    regexes = invocation.flags.get("metric_pattern")
    result_views.print_caveats(readings.refresh(launches, selection, regexes))
    return findings
