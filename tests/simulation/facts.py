"""What a run did that the venue's ledger does not show. Times are in the ledger's milliseconds."""

from collections import defaultdict
from dataclasses import dataclass, field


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
    lagged: bool = False
    is_crowded: bool = False
    """There are more accounts than the venue's rate limits can carry."""

    tampered: list = field(default_factory=list)
    """(time, order), for each order of ours that the owner cancelled or edited."""
    tightened: list = field(default_factory=list)
    """(order, trigger), for each stop of ours that the owner moved nearer to the price."""
    wrong_keys: list = field(default_factory=list)
    """(account, whose key it was given)."""

    refuses_early_stops: bool = False
    lost_attachments: set = field(default_factory=set)
    """The names of the faults that lose an entry's attached stop."""
    capped: set = field(default_factory=set)
    """The symbols whose largest order has shrunk."""
