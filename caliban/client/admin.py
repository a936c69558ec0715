"""Checks the set-up, collects garbage, and imports histories."""

import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from caliban._os import waiting
from caliban.client import migration, uploads
from caliban.client.notices import sync_notices
from caliban.client.session import Session, legacy_history_path
from caliban.config import home, settings
from caliban.config.launch import LaunchConfig
from caliban.errors import CalibanError
from caliban.launch import garbage, history_import
from caliban.launch import options as launch_options
from caliban.launch.garbage import Garbage
from caliban.platform import registry
from caliban.platform.api import Context
from caliban.states import UNFINISHED
from caliban.store import queries
from caliban.store.copying import CopyResult
from caliban.store.history import History
from caliban.store.records import Selection
from caliban.sync.reconcile import reconcile_unless_busy, remove_finished_leases
from caliban.text import phrases

_MIN_FREE_BYTES = 100 * 10**6


class CheckResult(NamedTuple):
    check: str
    ok: bool
    message: str  # What was found; or the problem, and what to do about it.


class Admin:
    def __init__(self, session: Session) -> None:
        self._session = session

    def collect_garbage(self, dry_run: bool) -> Garbage:
        """Remove the code and images that no job refers to, and finished jobs from clusters."""
        with waiting.announced("looking for what can be removed"):
            collected = garbage.collect(self._session.launches, dry_run)
        remove_finished_leases(self._session.launches)
        return collected

    def import_history(self, location: str | None, dry_run: bool) -> CopyResult:
        """`location` is a URL or an absolute path. None means the history of Google's Caliban."""
        history = History.empty() if dry_run and not History.exists() else History.open()
        location = location or str(legacy_history_path())
        return history_import.import_history(history, location, dry_run)

    def plan_migration(self) -> migration.Migration:
        """What `migrate` would do. An outdated history is left as it is."""
        return migration.plan()

    def migrate(self) -> None:
        """Bring the history's schema up to date, whoever is using it."""
        migration.carry_out()

    def check_set_up(self, project: Path) -> list[CheckResult]:
        # Each check returns what it found, or raises an error that says what to do.
        checks: dict[str, Callable[[], str]] = {
            "home": _check_home,
            "history": _check_history,
            "jobs": self._check_jobs,
            "settings": partial(_check_settings, project),
        }
        with suppress(CalibanError):  # Broken settings are reported by their own check.
            store = LaunchConfig.parse(launch_options.gather(project, flags={})).artifacts.store
            if store:
                checks["artifact store"] = partial(uploads.check_store, store)
        for name in registry.names():
            checks[f"platform {name}"] = partial(_check_platform, name, project)
        results = []
        for name, check in checks.items():
            try:
                with waiting.announced(f"checking the {name}"):
                    results.append(CheckResult(name, ok=True, message=check()))
            except (CalibanError, OSError) as error:
                results.append(CheckResult(name, ok=False, message=str(error)))
        return results

    def _check_jobs(self) -> str:
        unfinished = Selection(user=home.user(), statuses=UNFINISHED)
        report = reconcile_unless_busy(self._session.launches, unfinished)
        if report.paused or report.suspended or report.unreachable or report.skipped_for_long_write:
            raise CalibanError(" ".join(sync_notices(report)))
        with self._session.history.read() as connection:
            return phrases.counts(queries.counts(connection, unfinished)) or "none under way"


def _check_home() -> str:
    folder = home.create()
    free_bytes = shutil.disk_usage(folder).free
    found = f"{phrases.path(folder)}, {phrases.size(free_bytes)} free"
    if free_bytes < _MIN_FREE_BYTES:
        raise CalibanError(f"{found}. Free some space, or use --work_dir on another disk.")
    return found


def _check_history() -> str:
    history = History.open()
    return f"{history.name}, {history.check()}"


def _check_settings(project: Path) -> str:
    launch_options.gather(project, flags={})
    found = []
    if (project / settings.PROJECT_FILE).exists():
        found.append(settings.PROJECT_FILE)
    user_file = home.path() / settings.USER_FILE
    if user_file.exists():
        found.append(phrases.path(user_file))
    return ", ".join(found) or "no settings files"


def _check_platform(name: str, project: Path) -> str:
    backend_class = registry.load(name)
    try:
        values = launch_options.gather(project, flags={})
    except CalibanError:  # Broken settings are reported by their own check.
        values = {option.name: option.fallback for option in backend_class.options}
    config = LaunchConfig.parse(values)
    if config.platform.lower() == name and config.hosts:
        hosts = ",".join(config.hosts)
        return f"the settings run it elsewhere; to check that: caliban doctor --host {hosts}"
    if config.platform.lower() != name:
        return "installed; it is checked when the setting `platform` names it"
    return backend_class(Context(values, os.environ, project=project)).examine()
