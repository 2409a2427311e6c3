"""The journal's events on money: what fills came to, and what funding fell on a lot."""

from decimal import Decimal
from typing import Literal

from onceward_schemas.message import Millis, Part


class Fee(Part):
    """What was paid in one asset. A rebate is negative."""

    asset: str
    amount: Decimal
    worth: Decimal | None = None
    """In the currency that the lot settles in. Absent: the venue has no market that prices the asset."""


class Booked(Part):
    """All the fills of one of a lot's orders, or of one reduction by somebody else, added up.

    It takes the place of any earlier one for the same, so nothing is counted twice however often it is read.
    """

    kind: Literal["booked"] = "booked"
    lot: str
    of: str
    """The order's client id, or the reduction's number in its lot."""
    quantity: Decimal
    average_price: Decimal
    worth: Decimal
    """Of the fills at their own prices: in the quote currency, or for an inverse contract in the base asset."""
    realised: Decimal | None = None
    """Where each lot is a trade of its own: the profit that the venue credited, in `settle`."""
    fees: tuple[Fee, ...]
    settle: str
    quote_rate: Decimal
    """The worth of one unit of the quote currency in `settle`."""
    first_at: Millis
    at: Millis


class Funded(Part):
    """A lot's share of one payment of funding."""

    kind: Literal["funded"] = "funded"
    lot: str
    payment: str
    """The venue's id of it."""
    amount: Decimal
    asset: str
    at: Millis


class FundingRead(Part):
    kind: Literal["funding_read"] = "funding_read"
    asked_at: Millis
    complete: tuple[str, ...] = ()
    """The lots that had ended long enough before, so that none of their funding is still to come."""
