"""While orders queue on many accounts, the processor is theirs, and fees are booked afterwards."""

import asyncio

from onceward_schemas.signal import Action
from onceward_services.book.model.state import Book

ACCOUNTS = 16
LONGEST_S = 30
"""Signals can also wait for a venue that is down, and that must not stop the others' books."""


class Rush:
    def __init__(self) -> None:
        self._accounts: set[str] = set()
        self._ends_by: float | None = None

    @property
    def is_on(self) -> bool:
        return self._ends_by is not None and asyncio.get_running_loop().time() < self._ends_by

    def count(self, book: Book) -> None:
        if Action.OPEN not in book.queues and not any(lot.ending and lot.open for lot in book.lots()):
            self.forget(book.account)
            return
        self._accounts.add(book.account)
        if len(self._accounts) >= ACCOUNTS and self._ends_by is None:
            self._ends_by = asyncio.get_running_loop().time() + LONGEST_S

    def forget(self, account: str) -> None:
        self._accounts.discard(account)
        if len(self._accounts) < ACCOUNTS:
            self._ends_by = None
