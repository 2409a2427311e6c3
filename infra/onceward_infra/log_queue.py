"""Log lines wait here for a thread to write them, so that a reader that stalls costs lines and never a stop."""

import logging
import os
import select
import threading
from collections import deque
from contextlib import suppress

from onceward_infra import metrics

MAX_QUEUED_BYTES = 4 * 2**20
FLUSH_WITHIN_S = 1
GATHER_S = 0.05
"""After a write, lines below a warning wait this long for others. Waking the thread costs more than a line does."""


class LogQueue(logging.Handler):
    def __init__(self, descriptor: int) -> None:
        super().__init__()
        self._descriptor = descriptor
        self._lines: deque[bytes] = deque()
        self._bytes = self._dropped = 0  # The first counts the line that is being written, too.
        self._changed = threading.Condition()
        self._is_urgent = threading.Event()
        threading.Thread(target=self._write_for_ever, name="log", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            line = self._line(record)  # Here, since it names the caller's span.
        except Exception as error:
            line = self._notice(f"A log line of {record.name} could not be formatted ({type(error).__name__})")
        with self._changed:
            if self._bytes + len(line) > MAX_QUEUED_BYTES:
                self._dropped += 1
                metrics.DROPPED_LOG_LINES.add(1)
            else:
                self._add(line)
        if record.levelno >= logging.WARNING:
            self._is_urgent.set()

    def flush(self) -> None:
        """`logging` calls this as the process ends."""
        self._is_urgent.set()
        with self._changed:
            self._changed.wait_for(lambda: not self._bytes, FLUSH_WITHIN_S)

    def _line(self, record: logging.LogRecord) -> bytes:
        return f"{self.format(record)}\n".encode(errors="backslashreplace")

    def _notice(self, message: str) -> bytes:
        return self._line(logging.LogRecord(__name__, logging.WARNING, __file__, 0, message, None, None))

    def _add(self, line: bytes) -> None:
        self._lines.append(line)
        self._bytes += len(line)
        self._changed.notify_all()

    def _write_for_ever(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._lines)
                piece = self._lines.popleft()
                # Services share a pipe, and only a write of up to this size is never mixed with another's.
                while self._lines and len(piece) + len(self._lines[0]) <= select.PIPE_BUF:
                    piece += self._lines.popleft()
            self._write(piece)
            with self._changed:
                self._bytes -= len(piece)
                if self._dropped and not self._lines:
                    self._add(self._notice(f"{self._dropped} log lines were dropped, since nothing read them"))
                    self._dropped = 0
                self._changed.notify_all()
                has_caught_up = not self._lines
            if has_caught_up:
                self._is_urgent.wait(GATHER_S)
                self._is_urgent.clear()

    def _write(self, piece: bytes) -> None:
        """Not through `sys.stderr`, whose lock a blocked thread would hold while Python shuts down."""
        with suppress(OSError):
            while piece:
                select.select([], [self._descriptor], [])
                piece = piece[os.write(self._descriptor, piece) :]
