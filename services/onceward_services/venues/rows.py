"""Lists that hold other people's rows. One of those that cannot be read never fails the list."""

import logging
import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

from onceward_schemas.symbols import symbol_key
from onceward_schemas.venue import Market, OrderReport
from onceward_services.venues.adapter import Catalogue, PositionRow, T, nameless
from onceward_services.venues.transport.budget import Limit
from onceward_services.venues.transport.unreadable import UNREADABLE, field_at_fault

logger = logging.getLogger(__name__)

Row = dict[str, Any]

_OUR_ID = re.compile(r"ow[0-9a-f]{29}[0-9a-fs]")


def read_markets(rows: Sequence[Row], read: Callable[[Row], Market | None], id_field: str) -> list[Market | str]:
    """A row that cannot be read gives only its id. If none can, the format has changed, and the list fails."""
    listed: list[Market | str | None] = []
    for index, row in enumerate(rows):
        try:
            listed.append(read(row))
        except UNREADABLE:
            if index == len(rows) - 1 and all(isinstance(each, str) for each in listed):
                raise
            _note("market", row, id_field, read)
            listed.append(str(dict(row).get(id_field)))
    return [each for each in listed if each]


def catalogue_of(listed: list[Market | str], address_limits: Sequence[Limit], key_limits: Sequence[Limit]) -> Catalogue:
    markets = [each for each in listed if isinstance(each, Market)]
    return Catalogue(markets, address_limits, key_limits, frozenset(each for each in listed if isinstance(each, str)))


def read_order(row: Row, read: Callable[[Row], OrderReport], id_field: str, *name_fields: str) -> OrderReport:
    """For a list of open orders. Of one that is not ours, it is enough to know that it is there."""
    try:
        return read(row)
    except UNREADABLE:
        names = [str(value) for name, value in row.items() if name in name_fields]
        if not names or any(map(_OUR_ID.fullmatch, names)):
            raise
    _note("order", row, id_field, read)
    venue_id = str(row[id_field])
    return OrderReport(client_id=nameless(venue_id), venue_id=venue_id, state="open")


def read_positions(
    rows: Iterable[Row], read: Callable[[Row], PositionRow], id_field: str, asked: Sequence[Market]
) -> list[PositionRow]:
    """One that cannot be read is marked so. It fails the list if it may be on a symbol that was asked about."""
    positions = []
    for row in rows:
        try:
            positions.append(read(row))
        except UNREADABLE:
            market_id = dict(row).get(id_field)
            if not (market_id and isinstance(market_id, str)) or market_id in (market.id for market in asked):
                raise
            _note("position", row, id_field, read)
            positions.append(PositionRow.unreadable(symbol_key(market_id)))
    return positions


def _note(kind: str, row: Row, id_field: str, read: Callable[[Row], T]) -> None:
    _log_once(kind, str(dict(row).get(id_field))[:64], field_at_fault(read, row))


@lru_cache(maxsize=1024)
def _log_once(kind: str, row_id: str, field: str | None) -> None:
    logger.warning("Cannot read a row of a list", extra={"kind": kind, "row": row_id, "field": field})
