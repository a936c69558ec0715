"""`caliban dashboard`."""

import shlex
import signal
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import NoReturn
from urllib.parse import urlencode

from caliban.cli import selection
from caliban.cli.args.parser import Invocation
from caliban.cli.output import terminal
from caliban.client import Client
from caliban.client.values import JobQuery
from caliban.config.typed import Config
from caliban.errors import UsageError
from caliban.text import phrases


class Flags(Config):
    port: int | None
    writable: bool
    export: str | None
    no_logs: bool


def main(client: Client, invocation: Invocation) -> int:
    flags = invocation.read(Flags)
    query = selection.job_query(invocation)
    if flags.export is None:
        if flags.no_logs:
            raise UsageError("--no_logs is for an exported page. Add --export FILE.html.")
        _serve(client, query, flags)
    if flags.writable:
        raise UsageError("An exported page cannot change jobs. Drop --writable or --export.")
    _export(client, query, Path(flags.export), with_logs=not flags.no_logs)
    return 0


def _serve(client: Client, query: JobQuery, flags: Flags) -> NoReturn:
    if find_spec("flask") is None:
        raise UsageError("The dashboard needs Flask. Install Caliban with its extra `dashboard`.")
    from caliban.dashboard import server
    from caliban.dashboard.routes import Site
    from caliban.dashboard.scope import Scope

    # The conditions become the page's filter, so that they apply to later jobs and values too.
    jobs = client.jobs.select(replace(query, where=()))
    site = Site(scope=Scope(jobs), is_writable=flags.writable, folder=Path.cwd())
    http_server, url = server.listen(site, flags.port or 0)
    if query.where:
        words = (shlex.quote(each) if " " in each else each for each in query.where)
        url += f"#{urlencode({'where': ' '.join(words)})}"
    # Ending in the way of Ctrl-C removes the copies of remote outputs. nohup ignores SIGHUP.
    for number in (signal.SIGHUP, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    print(url, flush=True)
    terminal.notice("Open that in a browser on this machine. Ctrl-C ends the dashboard.")
    http_server.serve_forever()
    raise KeyboardInterrupt  # The server returns only on Ctrl-C, which it swallows.


def _export(client: Client, query: JobQuery, path: Path, *, with_logs: bool) -> None:
    from caliban.dashboard.report import Report

    jobs = client.jobs.select_or_latest_group(query)
    client.results.refresh(jobs)
    report = Report(client, jobs, query.where, with_logs=with_logs)
    path.write_text(report.to_html(), encoding="utf-8")
    print(f"Wrote {phrases.path(path)} ({phrases.size(path.stat().st_size)}).")
    if with_logs:
        print("It holds the jobs' logs and text files. --no_logs leaves those out.")
