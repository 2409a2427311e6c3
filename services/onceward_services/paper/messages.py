"""HTTP as plain values, so that a server and a simulation can carry the same requests."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Literal

from onceward_services.paper.records import VenueKind

Json = dict[str, Any]
Code = int | str
Write = Literal["entry", "close", "stop", "target", "cancel", "configure"]
Read = Literal[
    "look_up",
    "open_orders",
    "fills",
    "positions",
    "balance",
    "price",
    "markets",
    "time",
    "settings",
    "leverage",
    "funding",
]
Operation = Literal[Write, Read, "unknown"]


@dataclass(frozen=True, slots=True)
class Request:
    """`query` and `body` are exactly as sent, since the signature covers them. Limits are counted per `address`."""

    method: str
    path: str
    query: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)
    body: str = ""
    address: str = "127.0.0.1"

    def header(self, name: str) -> str:
        """Empty if it was not sent."""
        return next((value for given, value in self.headers.items() if given.lower() == name.lower()), "")


@dataclass(frozen=True, slots=True)
class Response:
    status: int
    body: str
    headers: dict[str, str] = field(default_factory=dict)


class Broken(Enum):
    """The ways to answer without a whole HTTP response."""

    DROPPED = "drop"
    CUT = "cut"
    MALFORMED = "malformed"


@dataclass(frozen=True, slots=True)
class Call:
    """A request as a wire protocol understood it, before any check."""

    request: Request
    account: str | None
    operation: Operation
    symbol: str | None
    client_id: str | None
    params: dict[str, str]
    venue: VenueKind = "usdm"
    # The API key as it was sent. An account's first key is its name.
    key: str | None = None
