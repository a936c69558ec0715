"""What the parts of one client share: the open history, and where notices go."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from caliban.errors import CalibanError

if TYPE_CHECKING:
    from pathlib import Path

    from caliban.store.history import History
    from caliban.sync.launches import Launches


def legacy_history_path() -> "Path":
    """Where Google's Caliban kept its history."""
    from caliban.config import home

    return home.path() / "caliban.db"


class Session:
    """The history is opened on first use, since importing SQLAlchemy takes a quarter second."""

    def __init__(
        self, notify: Callable[[str], None], explain: Callable[[str], None] | None = None
    ) -> None:
        self.notify = notify
        self.explain = explain or notify
        self._launches: Launches | None = None

    @property
    def launches(self) -> "Launches":
        if self._launches is None:
            from caliban.store.history import History
            from caliban.sync.launches import Launches

            history = History.open()
            self._import_legacy_history_once(history)
            self._launches = Launches(history)
        return self._launches

    @property
    def history(self) -> "History":
        return self.launches.history

    def close(self) -> None:
        if self._launches is not None:
            self._launches.history.close()

    def _import_legacy_history_once(self, history: "History") -> None:
        legacy = legacy_history_path()
        marker = legacy.with_name(f"{legacy.name}.imported")
        if not history.is_in_home or not legacy.exists() or marker.exists():
            return
        from caliban.launch.history_import import import_history
        from caliban.text import phrases

        try:
            count = import_history(history, str(legacy), dry_run=False).jobs
            self.notify(f"Imported {phrases.plural(count, 'job')} from {phrases.path(legacy)}.")
        except CalibanError as error:
            self.notify(f"{error} So it was not imported; caliban import tries again.")
        marker.touch()
