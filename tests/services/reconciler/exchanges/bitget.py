from decimal import Decimal

from tests.services.reconciler.exchanges.exchange import Exchange, Refused, between, now, route

MIX = "/api/v2/mix"
CONTRACT = {
    "symbol": "SOLUSDT",
    "baseCoin": "SOL",
    "quoteCoin": "USDT",
    "supportMarginCoins": ["USDT"],
    "symbolType": "perpetual",
    "symbolStatus": "normal",
    "minTradeNum": "1",
    "minTradeUSDT": "5",
    "priceEndStep": "1",
    "pricePlace": "2",
    "sizeMultiplier": "1",
    "volumePlace": "0",
}


def refusal(code, words):
    return 400, {"code": code, "msg": words, "requestTime": now(), "data": None}


class Bitget(Exchange):
    id = "bitget"
    odd_market = CONTRACT | {"symbol": "ODDUSDT", "baseCoin": "ODD", "priceEndStep": None}
    odd_position = {"symbol": "ETHUSDT", "total": "1", "holdSide": "net"}  # noqa: RUF012
    no_margin = refusal("40762", "The order amount exceeds the balance")
    fee_coin = "USDT"

    def error(self, words):
        return refusal("49999", words)

    def wrap(self, data):
        return {"code": "00000", "msg": "success", "requestTime": now(), "data": data}

    @property
    def margin_mode(self):
        return "isolated" if self.isolated else "crossed"

    def fire(self, stop):
        size = -self.position if stop.kind.startswith("pos_") else stop.size
        source = "loss_market" if "loss" in stop.kind else "profit_market"
        stop.state, stop.sent = "fired", self.add(stop.id, size, reduces=True, kind=source)

    @route("GET", "/api/v2/public/time")
    def time(self, query):
        return {"serverTime": str(now())}

    @route("GET", f"{MIX}/market/contracts")
    def markets(self, query):
        return [*self.odd_markets, CONTRACT, CONTRACT | {"symbol": "ETHUSDT", "baseCoin": "ETH"}]

    @route("GET", f"{MIX}/market/symbol-price")
    def ticker(self, query):
        return [{"symbol": "SOLUSDT", "price": str(self.price + 1), "markPrice": str(self.price), "ts": str(now())}]

    @route("GET", f"{MIX}/account/accounts")
    def balance(self, query):
        return [{"marginCoin": "USDT", "locked": "0", "maxTransferOut": "9000", "accountEquity": "10000"}]

    @route("GET", f"{MIX}/account/account")
    def account(self, query):
        modes = {"marginMode": self.margin_mode, "posMode": "hedge_mode" if self.hedged else "one_way_mode"}
        return modes | {"marginCoin": "USDT", "isolatedLongLever": "5", "isolatedShortLever": "3"}

    @route("GET", f"{MIX}/position/all-position")
    def positions(self, query):
        row = {"symbol": "SOLUSDT", "marginCoin": "USDT", "marginMode": self.margin_mode, "posMode": "one_way_mode"}
        row |= {"holdSide": "long" if self.position > 0 else "short", "total": str(abs(self.position))}
        row |= {"openPriceAvg": "100", "markPrice": str(self.price), "liquidationPrice": "50", "marginSize": "20"}
        return [*self.odd_positions, *([row] if self.position else [])]

    @route("POST", f"{MIX}/order/place-order")
    def place(self, query):
        if query["marginMode"] != self.margin_mode:
            raise Refused(*refusal("45117", "The margin mode cannot be adjusted"))
        size = Decimal(query["size"]) * {"buy": 1, "sell": -1}[query["side"]]
        limit = Decimal(query["price"]) if query["orderType"] == "limit" else None
        order = self.add(query["clientOid"], size, limit=limit, reduces=query.get("reduceOnly") == "YES")
        return {"orderId": order.id, "clientOid": order.client_id}

    @route("POST", f"{MIX}/order/place-tpsl-order")
    def place_stop(self, query):
        is_long, kind = query["holdSide"] == "buy", query["planType"]
        terms = {"trigger": Decimal(query["triggerPrice"]), "on_fall": is_long == ("loss" in kind), "kind": kind}
        order = self.add(query["clientOid"], Decimal(query["size"]) * (-1 if is_long else 1), reduces=True, **terms)
        return {"orderId": order.id, "clientOid": order.client_id}

    @route("GET", f"{MIX}/order/orders-pending")
    def listed(self, query):
        return self.page([order for order in self.plain() if order.state == "open"])

    @route("GET", f"{MIX}/order/orders-plan-(pending|history)")
    def plans(self, query, which):
        plans = [order for order in self.orders if order.trigger and (order.state == "open") == (which == "pending")]
        named = [plan for plan in plans if query.get("clientOid") in (None, plan.client_id)]
        return self.page(named if query["planType"] == "profit_loss" else [])

    @route("GET", f"{MIX}/order/detail")
    def look_up(self, query):
        return self.row(self.find(query))

    @route("POST", f"{MIX}/order/cancel-order")
    def cancel(self, query):
        if (order := self.find(query)).state != "open":
            raise Refused(*refusal("40768", "Order does not exist"))
        order.state = "cancelled"
        return {"orderId": order.id, "clientOid": order.client_id}

    @route("POST", f"{MIX}/order/cancel-plan-order")
    def cancel_stop(self, query):
        [named] = query["orderIdList"]
        for plan in self.standing():
            if (plan.id, plan.kind) == (named["orderId"], query.get("planType", "normal_plan")):
                plan.state = "cancelled"
                return {"successList": [named], "failureList": []}
        return {"successList": [], "failureList": [named | {"errorMsg": "notExistend"}]}

    @route("GET", f"{MIX}/order/fills")
    def fills(self, query):
        fee = {"deduction": "yes" if self.fee_coin == "BGB" else "no", "feeCoin": self.fee_coin}
        rows = [
            {"tradeId": trade.id, "orderId": trade.order.id, "symbol": "SOLUSDT", "side": trade.order.side}
            | {"price": str(trade.price), "baseVolume": str(abs(trade.size)), "cTime": str(trade.at)}
            | {"posMode": "one_way_mode", "feeDetail": [fee | {"totalFee": str(-trade.fee)}]}
            for trade in between(self.trades, query["startTime"], query.get("endTime"), query["limit"])
        ]
        return {"fillList": rows or None, "endId": None}

    @route("GET", f"{MIX}/account/bill")
    def funding(self, query):
        paid = between(self.payments, query["startTime"], query["endTime"], query["limit"], lambda payment: payment[2])
        bill = {"symbol": "SOLUSDT", "businessType": query["businessType"], "coin": "USDT", "fee": "0"}
        return {"bills": [bill | {"billId": id, "amount": amount, "cTime": str(at)} for id, amount, at in paid]}

    def find(self, query):
        for order in self.plain():
            if order.id == query["orderId"] if "orderId" in query else order.client_id == query["clientOid"]:
                return order
        raise Refused(*refusal("40109", "The data of the order cannot be found, please confirm the order number"))

    def page(self, orders):
        return {"entrustedList": [*map(self.row, orders)] or None, "endId": None}

    def row(self, order):
        row = {"symbol": "SOLUSDT", "orderId": order.id, "clientOid": order.client_id or f"9{order.id}"}
        row |= {"size": str(abs(order.size)), "side": order.side, "posSide": "net", "posMode": "one_way_mode"}
        row |= {"orderType": "limit" if order.limit else "market", "cTime": str(order.at), "uTime": ""}
        if order.trigger:
            row |= {"planStatus": {"open": "live", "fired": "executed", "cancelled": "cancelled"}[order.state]}
            row |= {"planType": order.kind, "triggerPrice": str(order.trigger)}
            return row | {"executeOrderId": order.sent.id if order.sent else ""} | order.odd
        row |= {"state": {"open": "live", "filled": "filled", "cancelled": "canceled"}[order.state]}
        row |= {"price": str(order.limit or ""), "baseVolume": str(order.filled), "priceAvg": str(order.average or "")}
        return row | {"orderSource": order.kind or "normal"} | order.odd
