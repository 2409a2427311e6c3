"""Keeps the engine across restarts, as an append-only file of its changes.

The first line names the format. Each later line holds all the changes since the last, so a kill can never part a
fill from its order. Lines are handed to the operating system but not synced: they outlive the process, and may
not outlive a power cut.
"""

import fcntl
from pathlib import Path
from typing import Any

import orjson
from pydantic import TypeAdapter

from onceward_services.paper.engine import Change, Engine
from onceward_services.paper.markets import Market, Quote
from onceward_services.paper.records import Fill, Order, Payment, Profile, Rejection

_HEADER = b'{"format":"onceward-paper","version":1}\n'
_READERS: dict[str, TypeAdapter[Any]] = {
    kind.__name__: TypeAdapter(kind) for kind in (Market, Quote, Profile, Order, Fill, Payment, Rejection)
}


class StoreError(Exception):
    """The data directory cannot be used. The message says why."""


class Store:
    """Opening it replays the file into the engine, and records the engine's changes from then on."""

    def __init__(self, data_dir: Path, engine: Engine) -> None:
        data_dir.mkdir(parents=True, exist_ok=True)
        self._path = data_dir / "paper-venue.jsonl"
        self._path.touch(mode=0o600)
        self._file = self._path.open("r+b")
        self._changes: list[Change] = []
        self._quotes: dict[str, Quote] = {}
        try:
            self._lock()
            self._replay(engine)
        except StoreError:
            self._file.close()
            raise
        engine.watchers.append(self._note)

    def save(self, *, prices: bool = False) -> None:
        """Call between engine commands. Prices alone are written only on request, or a walk would fill the disk."""
        if not self._changes and not (prices and self._quotes):
            return
        batch = [(type(change).__name__, change) for change in (*self._changes, *self._quotes.values())]
        self._file.write(orjson.dumps(batch, default=str, option=orjson.OPT_APPEND_NEWLINE))
        self._file.flush()
        self._changes.clear()
        self._quotes.clear()

    def close(self) -> None:
        self.save(prices=True)
        self._file.close()

    def _note(self, change: Change) -> None:
        if isinstance(change, Quote):
            self._quotes[change.symbol] = change
        else:
            self._changes.append(change)

    def _lock(self) -> None:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StoreError(f"another paper venue is using {self._path}") from None

    def _replay(self, engine: Engine) -> None:
        header = self._file.readline()
        if not header:
            self._file.write(_HEADER)
            self._file.flush()
        elif header != _HEADER:
            raise StoreError(f"{self._path} is not in a format that this version reads; move it away to start afresh")
        whole_bytes = len(_HEADER)
        for number, line in enumerate(self._file, start=2):
            if not line.endswith(b"\n"):
                break  # A kill cut this write short, so nobody was told of its changes.
            try:
                for kind, fields in orjson.loads(line):
                    engine.apply(_READERS[kind].validate_python(fields))
            except (ValueError, KeyError, TypeError) as error:
                raise StoreError(f"{self._path} is damaged at line {number}; move it away to start afresh") from error
            whole_bytes += len(line)
        self._file.seek(whole_bytes)
        self._file.truncate()
        if whole_bytes > len(_HEADER):
            engine.forget_past_prices()  # The file does not say when the prices moved, nor hold every move.
