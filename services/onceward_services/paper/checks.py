"""Whether the engine takes an order request."""

from decimal import Decimal

from onceward_services.paper.account import Account
from onceward_services.paper.funds import Funds
from onceward_services.paper.levels import is_reached
from onceward_services.paper.markets import Market
from onceward_services.paper.records import ZERO, Order, OrderRequest
from onceward_services.paper.refusals import Reason, Refused


def check(funds: Funds, requested: OrderRequest) -> None:
    account, price = funds.account, funds.prices[requested.symbol]
    if account.profile.hedge == (requested.position_side == "both") and not requested.spot:
        raise Refused(Reason.WRONG_POSITION_SIDE)
    if requested.origin != "trigger" and _is_duplicate(account, requested):
        raise Refused(Reason.DUPLICATE_CLIENT_ID)
    market = funds.markets[requested.symbol]
    can_wait_for_the_open = market.forex and (requested.conditional or not is_reached(requested, price))
    if market.halted and not can_wait_for_the_open:
        raise Refused(Reason.MARKET_CLOSED)
    if requested.conditional:
        _check_conditional(account, requested, price)
    if requested.spot:
        _check_coins(funds, requested)
    elif not requested.conditional:
        _check_margin(funds, requested)
    if requested.time_in_force in account.house.refuses:
        if requested.time_in_force == "post_only" and is_reached(requested, price):
            raise Refused(Reason.WOULD_TAKE)
        if requested.time_in_force == "fok" and not is_reached(requested, price):
            raise Refused(Reason.WOULD_NOT_FILL)


def check_pair(account: Account, first: OrderRequest, second: OrderRequest) -> None:
    """What is left to check once each of the two has passed alone."""
    if not account.house.pair_is_one:
        _check_slots(account, first.symbol, first.conditional + second.conditional)


def check_amendment(funds: Funds, order: Order, amended: Order) -> None:
    _check_trigger(funds.account, amended, funds.prices[order.symbol])
    if amended.quantity != order.quantity and not order.has_own_size:
        raise Refused(Reason.SIZE_IS_FIXED)
    if order.spot:
        asset, locked = funds.spends(order, order.quantity)
        _, needed = funds.spends(amended, amended.quantity)
        if needed - locked > funds.free(asset):
            raise Refused(Reason.INSUFFICIENT_MARGIN)


def check_triggered_size(market: Market, conditional: Order) -> None:
    """The maximum may have dropped since the order was taken."""
    if conditional.has_own_size and conditional.quantity > market.max_quantity:
        raise Refused(Reason.TOO_LARGE)


def _is_duplicate(account: Account, requested: OrderRequest) -> bool:
    namesakes = account.namesakes(requested.client_id)
    match account.house.unique_among:
        case "all":
            return bool(namesakes)
        case "open":
            return any(order.is_open for order in namesakes)
    return any(order.is_open and order.conditional == requested.conditional for order in namesakes)


def _check_conditional(account: Account, requested: OrderRequest, price: Decimal) -> None:
    """Margin is not checked until it triggers. Nor is the position, for an order with a quantity."""
    _check_trigger(account, requested, price)
    needs_position = requested.close_position or (requested.capped and not account.profile.early_stops)
    if needs_position and not account.reducible(requested):
        raise Refused(Reason.NO_POSITION_YET)
    _check_slots(account, requested.symbol, 1)
    if requested.close_position and account.closing_all(requested):
        raise Refused(Reason.ALREADY_CLOSING)


def _check_trigger(account: Account, requested: OrderRequest, price: Decimal) -> None:
    if is_reached(requested, price) and not account.house.fires_a_passed_stop:
        raise Refused(Reason.WOULD_TRIGGER)


def _check_slots(account: Account, symbol: str, wanted: int) -> None:
    taken = account.open_conditionals
    if account.house.counts_per_symbol:
        placed = (order for order in account.open.values() if order.conditional and order.parent_id is None)
        own = [order for order in placed if order.symbol == symbol]
        taken = len({order.pair_id or order.id for order in own}) if account.house.pair_is_one else len(own)
    if taken + wanted > account.house.max_conditionals:
        raise Refused(Reason.TOO_MANY_CONDITIONALS)


def _check_margin(funds: Funds, requested: OrderRequest) -> None:
    reducible = funds.account.reducible(requested)
    if requested.capped and not reducible:
        raise Refused(Reason.NOTHING_TO_REDUCE)
    opened = ZERO if requested.capped else requested.quantity - reducible
    if opened > 0 and funds.margin(requested.symbol, opened, requested.price) > funds.available:
        raise Refused(Reason.INSUFFICIENT_MARGIN)


def _check_coins(funds: Funds, requested: OrderRequest) -> None:
    """A triggered order spends what its conditional order had locked."""
    asset, amount = funds.spends(requested, requested.quantity)
    if requested.reduce_only:
        raise Refused(Reason.NOTHING_TO_REDUCE)
    if requested.origin != "trigger" and amount > funds.free(asset):
        raise Refused(Reason.INSUFFICIENT_MARGIN)
