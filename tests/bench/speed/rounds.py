"""A round of signals, and what the venue's ledger says of each."""

import math
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from decimal import Decimal


def now_ms():
    return time.time() * 1000


@dataclass
class Trade:
    """One signal on one account. The times at the venue are filled in by `Round.judge`."""

    account: str
    signal_id: str
    published_at: float
    case: str = ""
    entry_at: float = 0
    stop_at: float = 0
    close_at: float = 0
    requests: Counter = field(default_factory=Counter)
    """By operation: its share of all that its account asked of the venue in the round, sweeps included."""

    @property
    def entry_ms(self):
        return self.entry_at - self.published_at

    @property
    def protected_ms(self):
        """Until there is a position with its stop, whichever of the two came last."""
        return max(self.entry_at, self.stop_at) - self.published_at

    @property
    def bare_ms(self):
        return max(0, self.stop_at - self.entry_at)


@dataclass
class Round:
    system: str = "onceward"
    trades: list = field(default_factory=list)
    cpu_s: Counter = field(default_factory=Counter)
    memory_mib: float = 0
    began_at: float = field(default_factory=now_ms)
    ended_at: float = math.inf
    """When all was quiet. Its lots are closed after this."""

    @property
    def last_stop_s(self):
        return (max(max(trade.entry_at, trade.stop_at) for trade in self.trades) - self.trades[0].published_at) / 1000

    @property
    def last_close_s(self):
        return max(0, max(trade.close_at for trade in self.trades) - self.ended_at) / 1000

    def cpu_ms(self, *names):
        """Per signal and account."""
        return 1000 * sum(self.cpu_s[name] for name in names) / len(self.trades)

    def judge(self, requests_of, until, *, is_closed):
        """Each signal must have one entry, and one stop and close of that size. The next round began at `until`."""
        by_account = defaultdict(list)
        for trade in self.trades:
            by_account[trade.account].append(trade)
        for account, trades in by_account.items():
            requests = [each for each in requests_of[account] if self.began_at <= each.arrived_ms < until]
            entries, stops, closes = (_arrivals(requests, operation) for operation in ("entry", "stop", "close"))
            about = f"{account}, {len(trades)} signals: {entries=}, {stops=}, {closes=}"
            assert len(entries) == len(trades), about
            assert [size for size, _ in stops] == [size for size, _ in entries], about
            assert not is_closed or [size for size, _ in closes] == [size for size, _ in entries], about
            asked = Counter(each.operation for each in requests if each.arrived_ms < self.ended_at)
            for number, trade in enumerate(trades):
                trade.entry_at, trade.stop_at = entries[number][1], stops[number][1]
                trade.close_at = closes[number][1] if is_closed else 0
                trade.requests = Counter({operation: count / len(trades) for operation, count in asked.items()})


def _arrivals(requests, operation):
    """Sizes and times, smallest first. Each signal on an account is larger than the last, which pairs them up."""
    executed = (each for each in requests if each.operation == operation and each.executed)
    return sorted((Decimal(each.params["quantity"]), each.arrived_ms) for each in executed)
