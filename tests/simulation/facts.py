"""What a run did that the venue's ledger does not show. Times are in the ledger's milliseconds."""

from collections import defaultdict
from dataclasses import dataclass, field

from onceward_services.paper.records import Order


@dataclass(frozen=True)
class Edit:
    """The owner's, of a stop of ours. The ledger keeps only the last trigger."""

    at: int
    before: Order
    after: Order

    @property
    def loosens(self):
        return (self.after.trigger_price - self.before.trigger_price) * self.before.direction > 0


@dataclass
class Facts:
    signals: dict = field(default_factory=dict)
    """By id."""
    posts: dict = field(default_factory=lambda: defaultdict(list))
    """By signal id: each time that it was posted."""
    commands: list = field(default_factory=list)
    prices: dict = field(default_factory=lambda: defaultdict(list))
    """By symbol: (time, price)."""

    downtime: list = field(default_factory=list)
    """When the venue, Kafka or a service was not up, or reads lagged."""
    delays: list = field(default_factory=list)
    """When signals were held up on their way, which excuses no bare time."""
    shutdowns: list = field(default_factory=list)
    """When a placement instance was told to stop."""
    nights: list = field(default_factory=list)
    """When everything was off, after a clean shutdown."""
    clock_steps: list = field(default_factory=list)
    """The venue's: (time, milliseconds forwards)."""
    lagged: bool = False
    hidden: set = field(default_factory=set)
    """The signals whose entries no read showed for longer than `absent_after_s`."""
    is_crowded: bool = False
    """There are more accounts than the venue's rate limits can carry."""

    tampered: list = field(default_factory=list)
    """(time, order), for each order of ours that the owner cancelled or edited."""
    edits: dict = field(default_factory=dict)
    """By the stop's id at the venue."""
    liquidations: set = field(default_factory=set)
    """The times of those that the script forced, whatever the price."""
    new_keys: list = field(default_factory=list)
    """(account, time)."""
    wrong_keys: list = field(default_factory=list)
    """(account, whose key it was given)."""

    refuses_early_stops: bool = False
    lost_attachments: set = field(default_factory=set)
    """The names of the faults that lose an entry's attached stop."""
    banded: bool = False
    """Sales far from the market are refused."""
    unlisted: bool = False
    capped: set = field(default_factory=set)
    """The symbols whose largest order has shrunk."""
