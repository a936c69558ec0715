"""Errors that a user can cause or fix. Each message says what happened and what to do."""

from collections.abc import Iterable


class CalibanError(Exception):
    """The operation failed."""

    exit_code = 1
    # Whether it is known that trying again will not help, as when a permission is missing.
    is_permanent = False


class UsageError(CalibanError):
    """Bad usage or input. Nothing was recorded."""

    exit_code = 2


class MissingFlagError(UsageError):
    """The input needs one of these flags, and has none of them."""

    def __init__(self, message: str, *flags: str) -> None:
        super().__init__(message)
        self.flags = flags


class JobDeletedError(CalibanError):
    """Another command deleted a job while this one was working with it."""

    def __init__(self, job_id: int) -> None:
        super().__init__(
            f"Job {job_id} has just been deleted by another command. Look at status, and try again."
        )


class HistoryError(CalibanError):
    """The history cannot be read or written."""


class HistoryOffline(HistoryError):
    """The history's server does not answer. It may be worth trying again later."""


def suggest(word: str, known: Iterable[str], prefix: str = "") -> str:
    """A sentence to append to a message about a misspelt word; empty if no word is close."""
    import difflib

    matches = difflib.get_close_matches(word, list(known), n=1, cutoff=0.7)
    return f" Did you mean {prefix}{matches[0]}?" if matches else ""
