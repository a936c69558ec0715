"""Puts tags and notes on jobs and groups."""

from collections.abc import Callable

from caliban.client import selectors
from caliban.client.session import Session
from caliban.config import home, options
from caliban.errors import UsageError
from caliban.store import labels, queries
from caliban.store.records import Selection


class Labels:
    """Each change is safe to repeat, and raises UsageError for a name or text that is not valid."""

    def __init__(self, session: Session) -> None:
        self._history = session.history

    def tag(self, jobs: Selection, name: str) -> None:
        check_tag(name)
        with self._history.write() as connection:
            labels.add_tag(connection, jobs, name)

    def untag(self, jobs: Selection, name: str) -> None:
        check_tag(name)
        with self._history.write() as connection:
            labels.remove_tag(connection, jobs, name)

    def note(self, jobs: Selection, text: str) -> None:
        """Replace the jobs' notes. Empty text removes them."""
        check_note(text)
        with self._history.write() as connection:
            labels.set_note(connection, jobs, text)

    def note_groups(self, groups: Selection, text: str) -> None:
        """Replace the notes of the selected groups. Empty text removes them."""
        check_note(text)
        with self._history.write() as connection:
            labels.set_group_note(connection, groups.xgroups or (), text)

    def tagged(self, jobs: Selection, name: str | None = None) -> list[int]:
        """The ids of those jobs that have this tag, or any tag if `name` is None."""
        with self._history.read() as connection:
            return labels.tagged_ids(connection, jobs, name)

    def tag_names(self) -> list[str]:
        """The tags on the user's jobs."""
        with self._history.read() as connection:
            return labels.tag_names(connection, home.user())

    def group_names(self) -> list[str]:
        """The names of the user's groups."""
        with self._history.read() as connection:
            return queries.xgroup_names(connection, home.user())


def check_tag(name: str) -> None:
    if selectors.is_selector(name) and name not in ("best", "last", "all"):
        raise UsageError(f"{name} stands for jobs. The tag's name comes first: tag NAME {name}")
    _check(f"The tag {name!r}", options.tag, name)


def check_note(text: str) -> None:
    _check("The note", options.note, text)


def _check(subject: str, parse: Callable[[str], str], text: str) -> None:
    try:
        parse(text)
    except ValueError as error:
        raise UsageError(f"{subject} is not valid: {error}.") from None
