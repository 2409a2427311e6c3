"""The matching engine: synchronous, deterministic, and the same for every wire protocol.

Each market has one price and unlimited depth. Every change is a record that passes through `apply`, so replaying
the records rebuilds the engine.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, replace
from decimal import Decimal
from random import Random

from onceward_services.paper.account import Account
from onceward_services.paper.candles import PriceHistory
from onceward_services.paper.checks import check, check_amendment, check_pair, check_triggered_size
from onceward_services.paper.funds import Funds
from onceward_services.paper.levels import Levels, is_reached, level_of
from onceward_services.paper.markets import DEFAULT_LISTINGS, FOREX_LISTINGS, Market, Quote
from onceward_services.paper.offspring import attached_requests, liquidation_request, triggered_request
from onceward_services.paper.records import (
    Fill,
    Order,
    OrderRequest,
    Payment,
    Position,
    Profile,
    Rejection,
    Status,
    VenueKind,
)
from onceward_services.paper.refusals import Reason, Refused
from onceward_services.paper.settlement import FUNDING_RATE, funding_due, settle

Change = Market | Quote | Profile | Order | Fill | Payment | Rejection

WHOLE = Decimal(1)
POSITION_CLOSED = "the position that it belonged to was closed"
_REQUEST_FIELDS = tuple(field.name for field in fields(OrderRequest))


class Engine:
    def __init__(self, now_ms: Callable[[], int], random: Random) -> None:
        self.markets = {market.symbol: market for market, _ in DEFAULT_LISTINGS + FOREX_LISTINGS}
        self.prices = {quote.symbol: quote.price for _, quote in DEFAULT_LISTINGS + FOREX_LISTINGS}
        self.histories = {symbol: PriceHistory(price) for symbol, price in self.prices.items()}
        self.accounts: dict[str, Account] = {}
        self.watchers: list[Callable[[Change], None]] = []
        self._clock = now_ms
        self._instant_ms: int | None = None
        self._random = random
        self._levels: defaultdict[str, Levels] = defaultdict(Levels)
        self._isolated: dict[str, Account] = {}
        self._names_by_key: dict[str, str] = {}
        self._last_order_id = 1_000_000
        self._last_fill_id = 5_000_000

    def apply(self, change: Change) -> None:
        match change:
            case Order():
                account = self.accounts[change.account]
                before = account.open.get(change.id)
                has_new_level = before is None or before.trigger_price != change.trigger_price
                if change.is_open and change.kind != "market" and has_new_level:
                    self._levels[change.symbol].add(change)
                account.record_order(change)
                self._last_order_id = max(self._last_order_id, change.id)
            case Fill():
                self.accounts[change.account].record_fill(change)
                self._last_fill_id = change.id
            case Payment():
                self.accounts[change.account].record_payment(change)
                self._last_fill_id = change.id
            case Profile():
                self.accounts.setdefault(change.name, Account(change)).profile = change
                self._names_by_key |= dict.fromkeys(change.other_keys, change.name)
                if change.has_isolated:
                    self._isolated[change.name] = self.accounts[change.name]
                else:
                    self._isolated.pop(change.name, None)
            case Market():
                self.markets[change.symbol] = change
            case Quote():
                self.prices[change.symbol] = change.price
                self.histories[change.symbol].record(change.price, self.now_ms())
        for watch in self.watchers:
            watch(change)

    def now_ms(self) -> int:
        return self._clock() if self._instant_ms is None else self._instant_ms

    @contextmanager
    def instant(self) -> Iterator[None]:
        """Stops the clock, so that the ledger shows no gap within what a venue does as one step."""
        outer_ms, self._instant_ms = self._instant_ms, self.now_ms()
        try:
            yield
        finally:
            self._instant_ms = outer_ms

    # Accounts

    def secret_of(self, key: str) -> str:
        return self.accounts[key].profile.secret if key in self.accounts else f"paper-{key}"

    def name_of(self, key: str) -> str:
        """Of the account that an API key opens."""
        return self._names_by_key.get(key, key)

    def add_key(self, name: str, key: str) -> None:
        """A second API key for the account, as after a rotation."""
        if key == name or key in self.accounts or key in self._names_by_key:
            raise Refused(Reason.KEY_IN_USE)
        profile = self.account(name).profile
        self.apply(replace(profile, other_keys=(*profile.other_keys, key)))

    def account(self, name: str) -> Account:
        """Opens it on first use."""
        if name not in self.accounts:
            self.apply(Profile(name, self.secret_of(name)))
        return self.accounts[name]

    def set_account(
        self,
        name: str,
        *,
        balance: Decimal | None = None,
        holdings: Mapping[str, Decimal] | None = None,
        hedge: bool | None = None,
        **settings: str | bool | Decimal,
    ) -> None:
        """`balance` and `holdings` are what the account holds from now on. `settings` are fields of `Profile`."""
        account = self.account(name)
        for_all: dict[str, object] = {f"{key}_by_symbol": {} for key in ("leverage", "isolated") if key in settings}
        profile = replace(account.profile, **settings, **for_all)  # type: ignore[arg-type]
        if hedge is not None and hedge != profile.hedge:
            if account.open:
                raise Refused(Reason.MODE_HELD_BY_ORDERS)
            if account.positions():
                raise Refused(Reason.MODE_HELD_BY_POSITION)
            profile = replace(profile, hedge=hedge)
        if balance is not None:
            profile = replace(profile, deposits=balance - account.earnings)
        coins = {asset: amount - account.coins_traded[asset] for asset, amount in (holdings or {}).items()}
        self.apply(replace(profile, coin_deposits=profile.coin_deposits | coins))
        if profile.has_isolated:
            for held in account.positions():
                self._match(held.symbol)

    def set_leverage(self, name: str, symbol: str, leverage: Decimal) -> None:
        """As at the real venues, it bears on a position that is open."""
        profile = self.account(name).profile
        self.apply(replace(profile, leverage_by_symbol=profile.leverage_by_symbol | {symbol: leverage}))
        self._match(symbol)

    def set_isolated(self, name: str, symbol: str, *, isolated: bool) -> None:
        profile = self.account(name).profile
        self.apply(replace(profile, isolated_by_symbol=profile.isolated_by_symbol | {symbol: isolated}))

    def claim(self, name: str, kind: VenueKind) -> bool:
        """Whether the account is of this kind, which it becomes if it has none yet."""
        if self.account(name).profile.kind is None:
            self.set_account(name, kind=kind)
        return self.accounts[name].profile.kind == kind

    def funds(self, account: Account) -> Funds:
        return Funds(account, self.markets, self.prices)

    def charge_funding(self, rate: Decimal = FUNDING_RATE) -> None:
        """On every perpetual position and forex trade. Longs pay the rate, and shorts receive it."""
        for account in self.accounts.values():
            for symbol, quantity, amount, trade_id in [*funding_due(self.funds(account), rate)]:
                payment = Payment(
                    id=self._last_fill_id + 1,
                    account=account.name,
                    symbol=symbol,
                    quantity=quantity,
                    price=self.prices[symbol],
                    amount=amount,
                    time_ms=self.now_ms(),
                    trade_id=trade_id,
                )
                self.apply(payment)

    # Markets

    def market(self, symbol: str) -> Market:
        market = self.markets.get(symbol)
        if market is None or not market.listed:
            raise Refused(Reason.UNKNOWN_SYMBOL)
        return market

    def listed(self, *, forex: bool = False) -> list[Market]:
        return [market for market in self.markets.values() if market.listed and market.forex == forex]

    def change_market(self, symbol: str, **changes: Decimal | bool) -> None:
        """Sets fields of `Market`. With `listed=False` it stops trading, and its orders and positions stay."""
        if symbol not in self.markets:
            raise Refused(Reason.UNKNOWN_SYMBOL)
        self.apply(replace(self.markets[symbol], **changes))  # type: ignore[arg-type]
        self._match(symbol)

    def set_price(self, symbol: str, price: Decimal) -> None:
        """Jumps to the nearest tick. Limits on the way fill at their own price, conditional orders at the new one."""
        tick = self.market(symbol).tick
        self.apply(Quote(symbol, max(round(price / tick), 1) * tick))
        self._match(symbol)

    def forget_past_prices(self) -> None:
        self.histories = {symbol: PriceHistory(price, self.now_ms()) for symbol, price in self.prices.items()}

    def walk(self, volatility: float = 0.0001) -> None:
        """Moves every price by one random step, whose standard deviation is that share of the price."""
        for market in self.markets.values():
            if market.halted or not market.listed:
                continue
            factor = Decimal(f"{self._random.gauss(1, volatility):.8f}")
            self.set_price(market.symbol, self.prices[market.symbol] * factor)

    # Orders

    def place(self, name: str, requested: OrderRequest, *, fill_fraction: Decimal = WHOLE) -> Order:
        """`fill_fraction` is how much of an order that trades at once finds a counterparty."""
        with self.instant():
            order = self._accept(name, self._checked(name, requested))
            price, market = self.prices[order.symbol], self.markets[order.symbol]
            if order.conditional:
                return self._trigger(order) if is_reached(order, price) and not market.halted else order
            if is_reached(order, price):
                if order.time_in_force == "post_only":
                    return self.end(order, "expired", reason=Reason.WOULD_TAKE)
                is_whole = fill_fraction == WHOLE or order.time_in_force == "fok"
                quantity = order.quantity if is_whole else order.quantity * fill_fraction // market.step * market.step
                order = self._trade(order, quantity, price, maker=False)
            if order.is_open and (order.kind == "market" or order.time_in_force in ("ioc", "fok")):
                return self.end(order, "expired")
            return order

    def place_pair(self, name: str, first: OrderRequest, second: OrderRequest) -> list[Order]:
        """Two resting orders, of which the first to trade, trigger or be cancelled ends the other."""
        requests = [self._checked(name, first), self._checked(name, second)]
        check_pair(self.accounts[name], first, second)
        return self._accept_pair(name, requests)

    def place_cancelled(self, name: str, requested: OrderRequest, reason: str) -> Order:
        """For a venue that creates an order before it finds that the order cannot trade."""
        return self.end(self._accept(name, requested), reason=reason)

    def open_order(self, name: str, client_id: str) -> Order:
        for order in self.account(name).open.values():
            if order.client_id == client_id:
                return order
        raise Refused(Reason.UNKNOWN_ORDER)

    def end(self, order: Order, status: Status = "cancelled", *, reason: str = "") -> Order:
        if not order.is_open:
            raise Refused(Reason.UNKNOWN_ORDER)
        self._end_partner(order, status)
        return self._update(order, status=status, end_reason=str(reason))

    def amend(
        self, name: str, client_id: str, quantity: Decimal | None = None, trigger_price: Decimal | None = None
    ) -> Order:
        """Edits a stop or a target in place, as its owner does by hand. The two of a pair share their quantity."""
        account, order = self.account(name), self.open_order(name, client_id)
        if not order.conditional:
            raise Refused(Reason.UNKNOWN_ORDER)
        quantity, trigger_price = quantity or order.quantity, trigger_price or order.trigger_price
        check_amendment(self.funds(account), order, replace(order, quantity=quantity, trigger_price=trigger_price))
        with self.instant():
            partner = account.partner(order)
            if partner and partner.is_open and quantity != partner.quantity:
                self._resize(partner, quantity)
            self._resize(order, quantity, trigger_price=trigger_price)
            self._match(order.symbol)
        return account.order(order.id) or order

    def fill(self, name: str, client_id: str, quantity: Decimal | None = None) -> Order:
        """Fills some or all of a resting limit order at its own price, without moving the market."""
        order = self.open_order(name, client_id)
        if order.conditional:
            raise Refused(Reason.UNKNOWN_ORDER)
        price = order.price or self.prices[order.symbol]
        return self._trade(order, min(quantity or order.remaining, order.remaining), price, maker=True)

    def trigger(self, name: str, client_id: str, quantity: Decimal | None = None, *, rests: bool = False) -> Order:
        """Fires one conditional order at its own price, without moving the market, and returns the order that it sent.

        If only `quantity` of that finds a counterparty, the remainder expires, unless it `rests`.
        """
        conditional = self.open_order(name, client_id)
        if not conditional.conditional:
            raise Refused(Reason.UNKNOWN_ORDER)
        order = self._fire(conditional, level_of(conditional), quantity)
        # No venue fires a stop that the price has not touched, so the candles show a spike.
        for price in (level_of(conditional), self.prices[order.symbol]):
            self.histories[order.symbol].record(price, self.now_ms())
        return self.end(order, "expired") if order.is_open and not rests else order

    def liquidate(self, name: str, symbol: str) -> list[Order]:
        """Cancels the symbol's open orders and closes its positions at the current price."""
        account = self.account(name)
        positions = [held for held in account.positions() if held.symbol == symbol]
        if not positions or account.house.spot:
            raise Refused(Reason.NOTHING_TO_REDUCE)
        self._expire(account, [order for order in account.open_orders() if order.symbol == symbol])
        return [self._close_by_force(account, held, self.prices[symbol]) for held in positions]

    def _liquidate_passed(self, account: Account, symbol: str, level: Decimal) -> None:
        """Liquidates each isolated position whose liquidation price the market met on its way to `level`."""
        for held in account.positions():
            limit = self.funds(account).liquidation_price(held) if held.symbol == symbol else None
            if limit is None:
                continue
            is_passed = all(held.quantity * (price - limit) <= 0 for price in (level, self.prices[symbol]))
            if is_passed:
                on_symbol = (order for order in account.open_orders() if order.symbol == symbol)
                with self.instant():
                    self._expire(account, [order for order in on_symbol if order.position_side == held.position_side])
                    self._close_by_force(account, held, limit)

    def _expire(self, account: Account, orders: list[Order]) -> None:
        for order in orders:
            if order.id in account.open:  # One of a pair ends with the other.
                self.end(order, "expired", reason=POSITION_CLOSED)

    def _close_by_force(self, account: Account, held: Position, price: Decimal) -> Order:
        requested = liquidation_request(held, f"autoclose-{self.now_ms()}{self._last_order_id + 1}")
        order = self._accept(account.name, requested)
        return self._trade(order, order.quantity, price, maker=False)

    def _checked(self, name: str, requested: OrderRequest) -> OrderRequest:
        account = self.account(name)
        is_forex = self.market(requested.symbol).forex
        if is_forex:
            self.claim(name, "oanda")
        if is_forex != (account.profile.kind == "oanda"):
            raise Refused(Reason.UNKNOWN_SYMBOL)
        requested = replace(requested, spot=True) if account.house.spot else requested
        check(self.funds(account), requested)
        return requested

    def _accept(self, name: str, requested: OrderRequest, pair_id: int | None = None) -> Order:
        order_id, now_ms = self._last_order_id + 1, self.now_ms()
        terms = {field: getattr(requested, field) for field in _REQUEST_FIELDS}
        terms["client_id"] = requested.client_id or f"{requested.origin}_{order_id}"
        if requested.capped and not requested.conditional:
            terms["quantity"] = min(requested.quantity, self.accounts[name].reducible(requested)) or requested.quantity
        order = Order(**terms, id=order_id, account=name, created_ms=now_ms, updated_ms=now_ms, pair_id=pair_id)
        self.apply(order)
        return order

    def _accept_pair(self, name: str, requests: list[OrderRequest]) -> list[Order]:
        pair_id = self._last_order_id + 1
        return [self._accept(name, requested, pair_id) for requested in requests]

    def _update(self, order: Order, **changes: object) -> Order:
        updated = replace(order, updated_ms=self.now_ms(), **changes)  # type: ignore[arg-type]
        self.apply(updated)
        return updated

    def _resize(self, order: Order, quantity: Decimal, **changes: object) -> None:
        earlier = () if quantity == order.quantity else ((self.now_ms(), order.quantity),)
        self._update(order, quantity=quantity, resized=(*order.resized, *earlier), **changes)

    def _end_partner(self, order: Order, status: Status) -> None:
        partner = self.accounts[order.account].partner(order)
        if partner and partner.is_open:
            self._update(partner, status="expired" if status == "rejected" else status)

    def _match(self, symbol: str) -> None:
        """A fill can attach a stop that the same jump has already passed, so it looks again."""
        market = self.markets[symbol]
        if market.halted or not market.listed:
            return
        while due := self._levels[symbol].pop_reached(self.prices[symbol]):
            for name, order_id, level in due:
                self._reach(self.accounts[name], symbol, order_id, level)
        for account in self._isolated.values():
            self._liquidate_passed(account, symbol, self.prices[symbol])

    def _reach(self, account: Account, symbol: str, order_id: int, level: Decimal) -> None:
        """A liquidation price that lies before the order's level comes first, and takes the order with it."""
        if account.profile.has_isolated:
            self._liquidate_passed(account, symbol, level)
        order = account.open.get(order_id)
        if order is None or level_of(order) != level:
            return
        if order.conditional:
            self._trigger(order)
        else:
            self._trade(order, order.remaining, level, maker=True)

    def _trigger(self, conditional: Order) -> Order:
        try:
            self._fire(conditional, self.prices[conditional.symbol], None)
        except Refused as refused:
            self.end(conditional, "rejected", reason=refused.reason)
        return self.accounts[conditional.account].order(conditional.id) or conditional

    def _fire(self, conditional: Order, price: Decimal, quantity: Decimal | None) -> Order:
        name = conditional.account
        check_triggered_size(self.markets[conditional.symbol], conditional)
        with self.instant():
            order = self._accept(name, self._checked(name, triggered_request(self.accounts[name], conditional)))
            self._update(conditional, status="triggered", actual_order_id=order.id)
            self._end_partner(conditional, "expired")
            return self._trade(order, min(quantity or order.quantity, order.quantity), price, maker=False)

    def _trade(self, order: Order, quantity: Decimal, price: Decimal, *, maker: bool) -> Order:
        account = self.accounts[order.account]
        if order.capped:
            # The position may have shrunk while the order rested.
            quantity = min(quantity, account.reducible(order))
        if quantity:
            with self.instant():
                fill = settle(self.funds(account), order, quantity, price, maker, self._last_fill_id + 1, self.now_ms())
                self.apply(fill)
                status = "filled" if quantity == order.remaining else "open"
                cost = order.cost + quantity * price
                order = self._update(order, filled=order.filled + quantity, cost=cost, status=status)
                self._end_partner(order, "expired")
                self._follow_position(account, order.symbol)
                self._attach(account, order, fill)
        if order.is_open and order.capped and not account.reducible(order):
            return self.end(order, "expired", reason=Reason.NOTHING_TO_REDUCE)
        return order

    def _follow_position(self, account: Account, symbol: str) -> None:
        """Ends the orders that belonged to what is now closed, and shrinks those of a forex trade to its size."""
        for order in account.open_orders():
            if order.symbol == symbol and order.ends_with_position and order.id in account.open:
                left = account.reducible(order)
                if not left:
                    self.end(order, reason=POSITION_CLOSED)
                elif order.trade_id is not None and left < order.quantity:
                    self._resize(order, left)

    def _attach(self, account: Account, entry: Order, fill: Fill) -> None:
        requests = attached_requests(account, entry, fill)
        if len(requests) == 2 and not any(requested.close_position or requested.trade_id for requested in requests):
            self._accept_pair(account.name, requests)
            return
        for requested in requests:
            if requested.close_position and (earlier := account.closing_all(requested)):
                self.end(earlier)
            self._accept(account.name, requested)
