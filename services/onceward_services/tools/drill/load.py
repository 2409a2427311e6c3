"""The signals and the prices of a drill, which the seed alone decides."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from random import Random
from typing import NamedTuple

from onceward_services.paper.markets import DEFAULT_LISTINGS, FOREX_LISTINGS
from onceward_services.tools.drill.plan import DrillPlan

PRICE_EVERY_S = 0.5
VOLATILITY = 0.0015
PULL = 0.01
"""Towards the opening price, so that sizes stay legal however long the drill runs."""
SMALLEST_NOTIONAL = 2000
STRATEGIES = (None, "alpha", "alpha", "beta")
AGAIN_WITHIN = 20
"""A twin or a repost follows its original by at most this many signals."""

MARKETS = {market.symbol: market for market, _ in DEFAULT_LISTINGS + FOREX_LISTINGS}
OPENING_PRICES = {quote.symbol: quote.price for _, quote in DEFAULT_LISTINGS + FOREX_LISTINGS}
SIGN = {"long": 1, "short": -1}
OPPOSITE = {"long": "short", "short": "long"}

Fields = dict[str, object]
Prices = dict[str, Decimal]


class Cue(NamedTuple):
    """Both times count from the start of the drill. They differ in a repost."""

    send_s: float
    created_s: float
    fields: Fields


@dataclass(frozen=True)
class _Opened:
    """The last open on one account and symbol. A stop or a fault may have ended it, which a sender does not know."""

    id: str
    side: str
    strategy: str | None


def price_path(plan: DrillPlan) -> list[Prices]:
    random, path = Random(f"prices {plan.seed}"), [{quote.symbol: quote.price for _, quote in plan.profile.listings}]
    drift = dict.fromkeys(path[0], 0.0)
    for _ in range(int(plan.seconds / PRICE_EVERY_S) + 1):
        drift = {symbol: random.gauss(share * (1 - PULL), VOLATILITY) for symbol, share in drift.items()}
        path.append({symbol: moved(symbol, OPENING_PRICES[symbol], share) for symbol, share in drift.items()})
    return path


def cues(plan: DrillPlan, path: list[Prices]) -> list[Cue]:
    """`plan.signals` signals with ids of their own, and the reposts among them."""
    return list(_Sender(plan, path).cues())


class _Sender:
    def __init__(self, plan: DrillPlan, path: list[Prices]) -> None:
        self._plan, self._path, self._venue = plan, path, plan.profile
        self._random = Random(f"signals {plan.seed}")
        self._group_of = plan.group_of
        self._opened: dict[tuple[str, str], _Opened] = {}
        self._steps: defaultdict[tuple[str, str], int] = defaultdict(int)
        self._prices = path[0]

    def cues(self) -> Iterator[Cue]:
        recent: list[Cue] = []
        for number in range(self._plan.signals):
            at_s = number / self._plan.rate
            self._prices = self._path[int(at_s / PRICE_EVERY_S)]
            fields = self._plain(f"s{number}") if self._plan.baseline else self._any(f"s{number}", recent)
            recent = [*recent[1 - AGAIN_WITHIN :], Cue(at_s, at_s, fields)]
            yield recent[-1]
            if not self._plan.baseline and self._chance(0.05):
                yield self._random.choice(recent)._replace(send_s=at_s)

    def _plain(self, id: str) -> Fields:
        """A market entry whose stop is out of reach: all that the baseline understands."""
        account, symbol = self._pick()
        stop = self._away(symbol, -20)
        where = {"id": id, "account": account, "symbol": symbol, "side": "long", "allow_repeat": True}
        return where | {"amount": self._amount([account], symbol), "stop_loss": stop}

    def _any(self, id: str, recent: list[Cue]) -> Fields:
        opens = [cue.fields for cue in recent if "amount" in cue.fields and "action" not in cue.fields]
        opens = [fields for fields in opens if not fields.get("allow_repeat")]
        if opens and self._chance(0.08):
            twin = self._random.choice(opens)
            return twin | {"id": id, "amount": self._amount(self._members(twin), str(twin["symbol"]))}
        account, symbol = self._pick()
        fields: Fields = {"group": self._group_of[account]} if self._chance(0.05) else {"account": account}
        fields |= {"id": id, "symbol": symbol}
        if (opened := self._opened.get((account, symbol))) is None:
            return self._open(fields | self._any_strategy(), self._random.choice(self._venue.sides))
        if self._chance(0.15):  # Another strategy, perhaps, which knows nothing of that lot.
            return self._open(fields | self._any_strategy(), self._random.choice(self._venue.sides))
        fields |= {"strategy": opened.strategy} if opened.strategy else {}
        named = fields | {"side": opened.side} | ({"lot": opened.id} if self._chance(0.5) else {})
        follow_ups: list[tuple[int, Callable[[], Fields]]] = [
            (5, lambda: self._open(fields, opened.side) | {"allow_repeat": True}),
            (3 if OPPOSITE[opened.side] in self._venue.sides else 0, lambda: self._open(fields, OPPOSITE[opened.side])),
            (4, lambda: self._close(fields, opened)),
            (4, lambda: fields | {"action": "close", "side": opened.side, "percent": self._random.choice((25, 50))}),
            (1, lambda: named | {"action": "close", "amount": amount_worth(symbol, SMALLEST_NOTIONAL // 3)}),
            (1, lambda: self._close(fields, opened) | {"lot": opened.id}),
            (2, lambda: named | {"action": "cancel"}),
            (4, lambda: named | {"action": "move_stop", "stop_loss": self._moved_stop(symbol, opened)}),
            (2, lambda: named | {"action": "move_target", "take_profit": [f"{self._percent(1, 3)}%"]}),
        ]
        weights, acts = zip(*follow_ups, strict=True)
        return dict(self._random.choices(acts, weights)[0]())

    def _open(self, fields: Fields, side: str) -> Fields:
        symbol, sign, members = str(fields["symbol"]), SIGN[side], self._members(fields)
        opened = _Opened(str(fields["id"]), side, str(fields["strategy"]) if "strategy" in fields else None)
        self._opened |= {(account, symbol): opened for account in members}
        stop_percent = self._percent(0.6, 3)
        stop = self._away(symbol, -sign * (stop_percent + 1)) if self._chance(0.3) else f"{stop_percent}%"
        fields = fields | {"side": side, "stop_loss": stop} | self._size(members, symbol) | self._targets()
        if self._chance(0.2):
            limit = self._away(symbol, -sign * self._percent(-0.1, 0.4))
            fields |= {"price": limit, "expires_in_s": self._random.randint(3, 10)}
        if self._chance(0.15):  # A venue that cannot trail, or set leverage, denies these.
            fields |= {"trailing_stop": f"{stop_percent}%"}
        return fields | ({"leverage": self._random.choice((10, 20))} if self._chance(0.05) else {})

    def _any_strategy(self) -> Fields:
        return {"strategy": strategy} if (strategy := self._random.choice(STRATEGIES)) else {}

    def _size(self, accounts: list[str], symbol: str) -> Fields:
        if self._chance(0.85):
            return {"amount": self._amount(accounts, symbol)}
        return self._random.choice([{"notional": 1500}, {"equity_percent": "0.15"}, {"risk_percent": "0.005"}])

    def _amount(self, accounts: list[str], symbol: str) -> Decimal:
        """New to these accounts on this symbol, so that the ledger alone says which signal an entry is for."""
        steps = 1 + max(self._steps[account, symbol] for account in accounts)
        self._steps |= {(account, symbol): steps for account in accounts}
        return amount_worth(symbol, SMALLEST_NOTIONAL) + steps * MARKETS[symbol].step

    def _targets(self) -> Fields:
        count = min(self._random.choice((0, 1, 1, 2, 3)), self._venue.most_targets)
        targets = [f"{percent}%" for percent in sorted(self._percent(0.4, 2.5) for _ in range(count))]
        return {"take_profit": targets, "break_even": count > 1 and self._chance(0.5)} if targets else {}

    def _close(self, fields: Fields, opened: _Opened) -> Fields:
        for account in self._members(fields):
            self._opened.pop((account, str(fields["symbol"])), None)
        return fields | {"action": "close", "side": opened.side}

    def _moved_stop(self, symbol: str, opened: _Opened) -> object:
        percent = self._percent(0.5, 2)
        price = self._away(symbol, -SIGN[opened.side] * percent)
        return self._random.choice((price, price, f"{percent}%", "break_even"))

    def _members(self, fields: Fields) -> list[str]:
        if "account" in fields:
            return [str(fields["account"])]
        return [account for account, group in self._group_of.items() if group == fields["group"]]

    def _pick(self) -> tuple[str, str]:
        return self._random.choice(list(self._group_of)), self._random.choice(list(self._prices))

    def _away(self, symbol: str, percent: float) -> Decimal:
        return moved(symbol, self._prices[symbol], percent / 100)

    def _percent(self, low: float, high: float) -> float:
        return round(self._random.uniform(low, high), 2)

    def _chance(self, probability: float) -> bool:
        return self._random.random() < probability


def amount_worth(symbol: str, dollars: int) -> Decimal:
    """At the opening price, rounded down to the step."""
    market, price = MARKETS[symbol], OPENING_PRICES[symbol]
    return dollars / market.in_dollars(price, price) // market.step * market.step


def moved(symbol: str, price: Decimal, share: float) -> Decimal:
    tick = MARKETS[symbol].tick
    return round(price * Decimal(1 + share) / tick) * tick
