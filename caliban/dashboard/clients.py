"""Lends a client to each request, so that a slow platform holds up no other request."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from caliban.client import Client


class Loan(NamedTuple):
    client: Client
    notices: list[str]  # Those that the client has given during this loan.


class ClientPool:
    """A client is for one thread at a time, and is worth keeping for its open connections."""

    def __init__(self) -> None:
        self._idle: deque[Loan] = deque()

    @contextmanager
    def borrow(self) -> Iterator[Loan]:
        try:
            loan = self._idle.pop()
        except IndexError:
            notices: list[str] = []
            loan = Loan(Client(notify=notices.append), notices)
        try:
            yield loan
        finally:
            loan.notices.clear()
            self._idle.append(loan)
