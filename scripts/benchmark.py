#!/usr/bin/env python3
"""Measures Caliban against baselines such as xargs, in the same run. See docs/performance.md.

Run it with the Python that Caliban is installed in, on an otherwise idle machine.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks import (
    artifacts,
    dashboard,
    formats,
    hosts,
    launching,
    reading,
    scale,
    searching,
    trackers,
)
from benchmarks.bench import Bench

# A benchmark is a function that takes a `Bench`. Its docstring is printed as its title.
BENCHMARKS = {
    function.__name__: function
    for function in (
        launching.jobs,
        launching.one_job,
        launching.startup,
        launching.dry_run,
        scale.many_jobs,
        scale.project,
        scale.history,
        scale.recording,
        scale.idle,
        launching.containers,
        launching.cluster,
        launching.edit_to_output,
        hosts.host_launch,
        hosts.host_status,
        artifacts.artifact_store,
        reading.results,
        reading.curves,
        dashboard.dashboard_table,
        dashboard.dashboard_charts,
        formats.formats,
        formats.reading_memory,
        trackers.trackers,
        trackers.tracker_memory,
        searching.tpe,
        searching.early_stop,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        metavar="|".join(BENCHMARKS),
        help="the benchmarks to run (default: all)",
    )
    names = parser.parse_args().names or list(BENCHMARKS)
    unknown = [name for name in names if name not in BENCHMARKS]
    if unknown:
        parser.error(f"no such benchmark: {', '.join(unknown)}")
    for name in names:
        print(BENCHMARKS[name].__doc__, flush=True)
        with tempfile.TemporaryDirectory() as folder:
            BENCHMARKS[name](Bench(Path(folder)))


if __name__ == "__main__":
    main()
