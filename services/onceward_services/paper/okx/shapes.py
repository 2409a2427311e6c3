"""The engine's records as OKX's JSON, in which every value is a string. `skew_ms` turns true times into the venue's."""

from collections.abc import Iterable

from onceward_services.paper.account import Account
from onceward_services.paper.funds import Funds
from onceward_services.paper.markets import MAX_LEVERAGE, Market
from onceward_services.paper.messages import Json
from onceward_services.paper.okx import order_requests
from onceward_services.paper.okx.contracts import contract_size, contracts, inst_id
from onceward_services.paper.records import ZERO, Attachment, Fill, Order, Payment, Position
from onceward_services.paper.refusals import Reason
from onceward_services.paper.views import fills_of, given_id, number, number_or_blank, order_of

_POSITION_SIDES = {side: name for name, side in order_requests.POSITION_SIDES.items()}
_LIMIT_TYPES = {value: name for name, value in order_requests.LIMIT_TYPES.items()}
_ALGO_STATES = {"open": "live", "triggered": "effective", "rejected": "order_failed"}


def named(symbol: str) -> Json:
    return {"instType": "SWAP", "instId": inst_id(symbol)}


def state(shown: Order) -> str:
    if shown.is_open:
        return "partially_filled" if shown.filled else "live"
    return "filled" if shown.status == "filled" else "canceled"


def _terms(account: Account, shown: Order, skew_ms: int) -> Json:
    return named(shown.symbol) | {
        "side": shown.side,
        "posSide": _POSITION_SIDES[shown.position_side],
        "tdMode": shown.echo.get("tdMode", "cross"),
        "sz": "" if shown.close_position else contracts(shown.symbol, shown.quantity),
        "reduceOnly": "true" if shown.reduces else "false",
        "lever": number(account.profile.leverage_on(shown.symbol)),
        "cTime": str(shown.created_ms + skew_ms),
        "uTime": str(shown.updated_ms + skew_ms),
    }


def _client_id(shown: Order) -> str:
    return "" if shown.origin in ("trigger", "liquidation") else given_id(shown)


def _triggers(legs: Iterable[Order | Attachment]) -> Json:
    shape = {f"{prefix}{name}": "" for prefix in ("sl", "tp") for name in ("TriggerPx", "OrdPx", "TriggerPxType")}
    for leg in legs:
        prefix = order_requests.PREFIXES[leg.kind]
        shape[f"{prefix}TriggerPx"] = number(leg.trigger_price)
        shape[f"{prefix}OrdPx"] = "-1"
        shape[f"{prefix}TriggerPxType"] = "mark" if leg.on_mark_price else "last"
    return shape


def order(account: Account, shown: Order, skew_ms: int) -> Json:
    fills = fills_of(account, shown)
    sender = account.order(shown.parent_id) if shown.parent_id else None
    attached = [{"attachAlgoClOrdId": leg.client_id} | _triggers(shown.attached) for leg in shown.attached[:1]]
    last = _traded(fills[-1], skew_ms) if fills else {"fillPx": "", "fillSz": "0", "tradeId": "", "fillTime": ""}
    own = {
        "ordId": str(shown.id),
        "clOrdId": _client_id(shown),
        "algoId": str(sender.pair_id or sender.id) if sender else "",
        "algoClOrdId": given_id(sender) if sender else "",
        "ordType": "market" if shown.kind == "market" else _LIMIT_TYPES[shown.time_in_force],
        "category": "full_liquidation" if shown.origin == "liquidation" else "normal",
        "state": state(shown),
        "px": number_or_blank(shown.price),
        "accFillSz": contracts(shown.symbol, shown.filled),
        "avgPx": number_or_blank(shown.average_price),
        "fee": number(-sum((each.fee for each in fills), ZERO)),
        "feeCcy": "USDT",
        "pnl": number(sum((each.realised for each in fills), ZERO)),
        "attachAlgoOrds": attached,
    }
    return _terms(account, shown, skew_ms) | last | own


def algo(account: Account, head: Order, skew_ms: int, at_ms: int | None = None) -> Json:
    legs = [leg for leg in (head, account.partner(head, at_ms)) if leg]
    fired = next((leg for leg in legs if leg.status in ("triggered", "rejected")), None)
    actual = account.order(fired.actual_order_id) if fired and fired.actual_order_id else None
    own = {
        "algoId": str(head.id),
        "algoClOrdId": given_id(head),
        "ordType": "oco" if head.pair_id else "conditional",
        "state": _ALGO_STATES.get((fired or head).status, "canceled"),
        "closeFraction": "1" if head.close_position else "",
        "ordId": str(actual.id) if actual else "",
        "ordIdList": [str(actual.id)] if actual else [],
        "actualSide": order_requests.PREFIXES[fired.kind] if fired else "",
        "actualSz": contracts(head.symbol, actual.quantity if actual else ZERO),
        "triggerTime": str(fired.updated_ms + skew_ms) if fired else "",
        "failCode": _fail_code(fired) if fired and not actual else "",
    }
    return _terms(account, head, skew_ms) | _triggers(legs) | own


def _fail_code(rejected: Order) -> str:
    return "51202" if rejected.end_reason == Reason.TOO_LARGE else "51169"


def _traded(traded: Fill, skew_ms: int) -> Json:
    return {
        "tradeId": str(traded.id),
        "fillPx": number(traded.price),
        "fillSz": contracts(traded.symbol, traded.quantity),
        "fillPnl": number(traded.realised),
        "fillTime": str(traded.time_ms + skew_ms),
        "execType": "M" if traded.maker else "T",
    }


def fill(account: Account, traded: Fill, skew_ms: int) -> Json:
    """A fee that is charged is negative."""
    own = {
        "billId": str(traded.id),
        "ordId": str(traded.order_id),
        "clOrdId": _client_id(order_of(account, traded)),
        "side": traded.side,
        "posSide": _POSITION_SIDES[traded.position.position_side],
        "subType": _bill_type(traded),
        "fee": number(-traded.fee),
        "feeCcy": "USDT",
        "ts": str(traded.time_ms + skew_ms),
    }
    return named(traded.symbol) | _traded(traded, skew_ms) | own


def bill(payment: Payment, skew_ms: int) -> Json:
    return named(payment.symbol) | {
        "billId": str(payment.id),
        "type": "8",
        "subType": "173" if payment.amount < 0 else "174",
        "sz": contracts(payment.symbol, abs(payment.quantity)),
        "px": number(payment.price),
        "pnl": number(payment.amount),
        "balChg": number(payment.amount),
        "ccy": "USDT",
        "ts": str(payment.time_ms + skew_ms),
    }


def _bill_type(traded: Fill) -> str:
    plain, liquidated = ("1", "106") if traded.side == "buy" else ("2", "107")
    return liquidated if traded.origin == "liquidation" else plain


def position(funds: Funds, held: Position, skew_ms: int) -> Json:
    """Only in net mode is a short negative."""
    mark, profile = funds.prices[held.symbol], funds.account.profile
    return named(held.symbol) | {
        "posSide": _POSITION_SIDES[held.position_side],
        "pos": contracts(held.symbol, held.quantity if held.position_side == "both" else abs(held.quantity)),
        "avgPx": number(held.entry_price),
        "markPx": number(mark),
        "upl": number(funds.profit(held)),
        "imr": number(funds.margin(held.symbol, held.quantity)),
        "mmr": "0",
        "notionalUsd": number(abs(held.quantity) * mark),
        "mgnMode": "isolated" if profile.is_isolated_on(held.symbol) else "cross",
        "ccy": "USDT",
        "lever": number(profile.leverage_on(held.symbol)),
        "liqPx": number_or_blank(funds.liquidation_price(held)),
        "uTime": str(held.updated_ms + skew_ms),
    }


def instrument(market: Market) -> Json:
    family, most = f"{market.base}-{market.quote}", contracts(market.symbol, market.max_quantity)
    return named(market.symbol) | {
        "uly": family,
        "instFamily": family,
        "baseCcy": "",
        "quoteCcy": "",
        "settleCcy": market.quote,
        "ctType": "linear",
        "ctVal": number(contract_size(market.symbol)),
        "ctValCcy": market.base,
        "ctMult": "1",
        "lotSz": contracts(market.symbol, market.step),
        "minSz": contracts(market.symbol, market.min_quantity),
        "maxLmtSz": most,
        "maxMktSz": most,
        "maxStopSz": most,
        "tickSz": number(market.tick),
        "lever": str(MAX_LEVERAGE),
        "state": "suspend" if market.halted else "live",
        "listTime": "1611916828000",
    }
