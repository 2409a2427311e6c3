"""Records on `control`, which every service reads from its start."""

from decimal import Decimal
from typing import Annotated, Literal, Self

from pydantic import Field

from onceward_schemas.message import Message, Millis, Part
from onceward_schemas.signal import Signal


class Layout(Part):
    """The partition count that the topics were created with. Accounts are placed by it, so it must never change."""

    kind: Literal["layout"] = "layout"
    partitions: int


class Ban(Part):
    """A venue has told one instance to stop sending."""

    kind: Literal["ban"] = "ban"
    endpoint: str
    """The venue and its address, as `Account.endpoint` writes them."""
    egress: str | None = None
    """Set in a ban on an address."""
    account: str | None = None
    """Set in a ban on one key."""
    route: str | None = None
    """Set where it covers only the requests to one of the venue's endpoints, or to another of its hosts."""
    since: Millis
    until: Millis
    """By the venue's clock."""
    cause: str


class Command(Part):
    """What a person has asked for. With neither `account` nor `venue`, it is for every account."""

    kind: Literal["command"] = "command"
    verb: Literal["halt", "resume", "flatten", "resolve", "abandon", "adopt"]
    account: str | None = None
    venue: str | None = None
    by: str
    note: str | None = None
    at: Millis
    signal_id: str | None = None
    """For `resolve`: the signal whose order or lot is settled."""
    outcome: Literal["filled", "not_placed", "gone"] | None = None
    """For `resolve`: the unknown order filled, or was never placed; or the lot no longer exists."""
    filled: Decimal | None = None
    """For `filled`, in the base asset. Absent: the whole order."""
    price: Decimal | None = None
    adoption: Signal | None = None
    """For `adopt`: the lot to make, as an open whose id is `signal_id`. With no `amount`: all that is foreign."""

    def is_for(self, account: str, venue: str) -> bool:
        return self.account in (None, account) and self.venue in (None, venue)


class ConfigNotice(Part):
    """A service has refused a change to the config, and runs on the old one; or it no longer does."""

    kind: Literal["config"] = "config"
    service: str
    refusal: str | None = None
    at: Millis


class Control(Message):
    v: Literal[1, 2] = 1  # type: ignore[assignment]
    """Format version. 2 adds `config` and the verbs `abandon` and `adopt`. Any other record is written as 1."""
    item: Annotated[Layout | Ban | Command | ConfigNotice, Field(discriminator="kind")]

    @classmethod
    def of(cls, item: Layout | Ban | Command | ConfigNotice) -> Self:
        is_new = isinstance(item, ConfigNotice) or (isinstance(item, Command) and item.verb in ("abandon", "adopt"))
        return cls(v=2 if is_new else 1, item=item)
