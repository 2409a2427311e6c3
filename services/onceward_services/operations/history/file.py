"""The index's tables, and its file. It is only a cache of the topics, and is thrown away when in doubt."""

import logging
import sqlite3
from pathlib import Path

from onceward_infra.log import Log, LogError
from onceward_infra.settings import Settings
from onceward_schemas.topics import Topic

logger = logging.getLogger(__name__)

FILE, LOCK = "history.sqlite3", "history.lock"
"""Whoever holds the lock feeds the index. Anyone may read it."""
VERSION = 2
"""Raise it when the tables, what goes into them, or the format of checkpoints change."""

SCHEMA = """
CREATE TABLE origin (mark TEXT, copied_bytes INTEGER DEFAULT 0);
CREATE TABLE positions (topic TEXT, part INTEGER, next INTEGER, PRIMARY KEY (topic, part));
CREATE TABLE folds (part INTEGER PRIMARY KEY, next INTEGER, packed BLOB);
-- One row for each signal and account. The account is '' where intake could not read one.
CREATE TABLE signals (
    id INTEGER PRIMARY KEY, signal_id TEXT, account TEXT, at INTEGER, action TEXT, side TEXT, symbol TEXT,
    symbol_key TEXT, received INTEGER, source TEXT, digest TEXT, status TEXT DEFAULT 'pending', reason TEXT,
    version INTEGER DEFAULT -1, result INTEGER, changed_at INTEGER, price TEXT, filled_at INTEGER,
    UNIQUE (signal_id, account)
);
CREATE INDEX signals_by_time ON signals (at, id, signal_id, symbol_key);
CREATE INDEX signals_by_account ON signals (account, at);
CREATE INDEX signals_by_status ON signals (status, at);
CREATE INDEX signals_by_symbol ON signals (symbol_key, at);
-- The other names that a signal is found by: each of its traces, and the client id of each of its orders.
CREATE TABLE clues (clue TEXT, signal_id TEXT, account TEXT, PRIMARY KEY (clue, signal_id, account)) WITHOUT ROWID;
-- What came over HTTP, as soon as Kafka has it. `place` is its partition and offset.
CREATE TABLE sent (
    source TEXT, signal_id TEXT, place TEXT, digest TEXT, PRIMARY KEY (source, signal_id, place)
) WITHOUT ROWID;
CREATE TABLE outages (account TEXT, since INTEGER, report TEXT);
CREATE INDEX outages_by_time ON outages (since);

-- Copies of records. Past a size, the oldest go.
CREATE TABLE results (id INTEGER PRIMARY KEY AUTOINCREMENT, signal_id TEXT, account TEXT, value BLOB);
CREATE INDEX results_by_signal ON results (signal_id, account);
CREATE TABLE journal (account TEXT, position INTEGER, at INTEGER, value BLOB, UNIQUE (account, position));
CREATE TABLE dead_letters (id INTEGER PRIMARY KEY, signal_id TEXT, place TEXT UNIQUE, value BLOB);
CREATE INDEX dead_letters_by_signal ON dead_letters (signal_id);

-- Money is in hundred-millionths, so that sums are exact. The indexes hold all that is added up.
CREATE TABLE trades (
    id INTEGER PRIMARY KEY, signal_id TEXT, account TEXT, created_at INTEGER, strategy TEXT COLLATE NOCASE, symbol TEXT,
    opened_at INTEGER, at INTEGER, settle TEXT, has_exit INTEGER, pnl INTEGER, fees INTEGER, slippage REAL, value BLOB,
    UNIQUE (signal_id, account, created_at)
);
CREATE INDEX trades_by_time ON trades (at, id, settle, has_exit, pnl, fees, slippage);
CREATE INDEX trades_by_account ON trades (account, at, id, settle, has_exit, pnl, fees, slippage);
CREATE INDEX trades_by_strategy ON trades (strategy, at, id, settle, has_exit, pnl, fees, slippage);
CREATE TABLE funding (
    signal_id TEXT, account TEXT, position INTEGER, strategy TEXT COLLATE NOCASE, symbol TEXT, at INTEGER, settle TEXT,
    pnl INTEGER
);
CREATE INDEX funding_by_signal ON funding (signal_id, account);
CREATE INDEX funding_by_time ON funding (at, settle, pnl);
CREATE INDEX funding_by_account ON funding (account, at, settle, pnl);
CREATE INDEX funding_by_strategy ON funding (strategy, at, settle, pnl);
CREATE TABLE currencies (settle TEXT PRIMARY KEY);
"""


def home_of(settings: Settings) -> Path:
    """It has a numbered folder for each gateway that runs from this `data_dir`. Commands share the first."""
    return settings.data_dir / "gateway" / settings.kafka.topic_prefix


async def birth_of(log: Log) -> str:
    """Tells these topics from any others of the same name: `control` keeps its first record for ever."""
    async for records in log.read(Topic.CONTROL, 0, *await log.bounds(Topic.CONTROL, 0)):
        return f"{records[0].timestamp} {records[0].value.hex()}"
    raise LogError("`control` is empty")


def open_to_read(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)


def is_from(database: sqlite3.Connection, birth: str) -> bool:
    """Whether the file is of this version, and was filled from the topics that have this `birth`."""
    try:
        return database.execute("SELECT mark FROM origin").fetchall() == [(f"{VERSION} {birth}",)]
    except sqlite3.DatabaseError:
        return False


def connect(path: Path, birth: str) -> sqlite3.Connection:
    """To feed it. Empty, unless the file `is_from` these topics."""
    database = sqlite3.connect(path)
    if not is_from(database, birth):
        logger.info("Building the index of history from the topics")
        database.close()
        for suffix in ("-wal", "-shm", ""):
            path.with_name(path.name + suffix).unlink(missing_ok=True)
        database = sqlite3.connect(path)
        database.executescript(f"PRAGMA journal_mode = WAL; BEGIN; {SCHEMA} COMMIT;")
        with database:
            database.execute("INSERT INTO origin (mark) VALUES (?)", [f"{VERSION} {birth}"])
    database.executescript("PRAGMA synchronous = NORMAL; PRAGMA cache_size = -4096;")
    return database
