"""What the parts of one client share: the open history, and where notices go."""

import os
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from caliban.errors import CalibanError

if TYPE_CHECKING:
    from pathlib import Path

    from caliban.store.history import History
    from caliban.supervisor.standby import Standby
    from caliban.sync.launches import Launches

_SECONDS_BETWEEN_CATCH_UPS = 60
# The login names that cloud images, containers and notebook servers give to everyone.
_COMMON_NAMES = frozenset(
    "admin azureuser centos codespace debian ec2-user jovyan jupyter root runner sagemaker-user "
    "ubuntu user vscode".split()
)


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
        self._next_catch_up = 0.0
        self.standby: Standby | None = None

    @property
    def launches(self) -> "Launches":
        if self._launches is None:
            from caliban.store.history import History
            from caliban.sync.launches import Launches

            history = History.open()
            self._import_legacy_history_once(history)
            self._warn_of_common_name(history)
            self._launches = Launches(history)
        return self._launches

    @property
    def history(self) -> "History":
        return self.launches.history

    def catch_up_with_uploads(self) -> None:
        """Go on with uploads that were cut short. A command that keeps looking does it seldom."""
        from caliban.sync import uploads

        if time.monotonic() >= self._next_catch_up:
            self._next_catch_up = time.monotonic() + _SECONDS_BETWEEN_CATCH_UPS
            uploads.catch_up(self.launches)

    def close(self) -> None:
        if self.standby:
            self.standby.close()
        if self._launches is not None:
            self._launches.history.close()

    def _warn_of_common_name(self, history: "History") -> None:
        from caliban.config import home

        if history.is_server and home.USER_ENV not in os.environ and home.user() in _COMMON_NAMES:
            self.notify(
                f"In this shared history you are {home.user()}, and so is anyone else who logs in "
                f"under that name. Set {home.USER_ENV} to a name of your own."
            )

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
