"""The Faust table as the dedup rule sees it: one mapping for each account."""

import logging
from collections import defaultdict
from collections.abc import Iterator, MutableMapping
from typing import Any

import orjson
from pydantic import TypeAdapter

from onceward_schemas.window import Claims

log = logging.getLogger(__name__)

_ROW, _CLAIMS = TypeAdapter(tuple[str, str]), TypeAdapter(Claims)


class ClaimTable:
    """A row's key is the JSON pair of account and window key."""

    def __init__(self, table: Any) -> None:
        self._table = table
        self._keys: defaultdict[str, dict[str, None]] = defaultdict(dict)  # ordered sets
        table.on_recover(self._index)

    def of(self, account: str) -> "AccountClaims":
        return AccountClaims(self._table, account, self._keys[account])

    async def _index(self) -> None:
        """A row that cannot be read is dropped. Placement judges the window again, so that doubles nothing."""
        self._keys.clear()
        for row, claims in list(self._table.data.items()):
            try:
                account, key = _ROW.validate_json(row)
                _CLAIMS.validate_json(claims)
            except ValueError:
                log.warning("A row of dedup's table cannot be read, and is dropped")
                del self._table.data[row]
            else:
                self._keys[account][key] = None


class AccountClaims(MutableMapping[str, Claims]):
    def __init__(self, table: Any, account: str, keys: dict[str, None]) -> None:
        self._table = table
        self._account = account
        self._keys = keys

    def __getitem__(self, key: str) -> Claims:
        return _CLAIMS.validate_json(self._table[self._row(key)])

    def __setitem__(self, key: str, claims: Claims) -> None:
        self._table[self._row(key)] = _CLAIMS.dump_json(claims)
        self._keys[key] = None

    def __delitem__(self, key: str) -> None:
        # From memory only, since a tombstone can hang Faust's recovery. A row that comes back holds only ended claims.
        del self._table.data[self._row(key)]
        self._keys.pop(key, None)

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def _row(self, key: str) -> bytes:
        return orjson.dumps([self._account, key])
