"""What all of the public functions share."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from caliban.client import Client
from caliban.errors import CalibanError


@contextmanager
def client_for_call() -> Iterator[tuple[Client, list[str]]]:
    """A client for one call, and the list of its notices, which become warnings at the end.

    They wait until then because a warning can be set to raise, which must not cut a launch in half.
    """
    notices: list[str] = []
    try:
        # What a selector chose is no cause for a warning, since the caller gets the jobs.
        with Client(notify=notices.append, explain=lambda _: None) as client:
            yield client, notices
    except OSError as error:  # Such as a full disk.
        raise CalibanError(str(error)) from error
    finally:
        for notice in notices:
            # The levels are this function, contextlib, the public function, and its caller.
            warnings.warn(notice, stacklevel=4)


def as_list(texts: str | Sequence[str]) -> list[str]:
    """Where a list of texts is expected, one text stands for a list of one."""
    return [texts] if isinstance(texts, str) else list(texts)
