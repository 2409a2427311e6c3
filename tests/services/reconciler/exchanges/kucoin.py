from decimal import Decimal

from tests.services.reconciler.exchanges.exchange import Exchange, Refused, between, now, route

CONTRACT = {
    "symbol": "SOLUSDTM",
    "baseCurrency": "SOL",
    "quoteCurrency": "USDT",
    "settleCurrency": "USDT",
    "isInverse": False,
    "status": "Open",
    "multiplier": 1,
    "lotSize": 1,
    "tickSize": 0.01,
    "maxOrderQty": 100_000,
    "maxPrice": 1_000_000,
    "expireDate": None,
    "nextFundingRateTime": 3_600_000,
}


class Kucoin(Exchange):
    id = "kucoinfutures"
    odd_market = CONTRACT | {"symbol": "ODDUSDTM", "baseCurrency": "ODD", "nextFundingRateTime": None}
    odd_position = {"symbol": "ETHUSDTM", "currentQty": "many"}  # noqa: RUF012
    no_margin = 200, {"code": "300003", "msg": "Balance insufficient. The order would cost 20 USDT."}
    account_mode = "CLASSIC"

    def error(self, words):
        return 200, {"code": "399999", "msg": words}

    def wrap(self, data):
        return {"code": "200000", "data": data}

    @property
    def margin_mode(self):
        return "ISOLATED" if self.isolated else "CROSS"

    def fire(self, stop):
        stop.sent = stop
        self.execute(stop)

    @route("GET", "/api/v1/timestamp")
    def time(self, query):
        return now()

    @route("GET", "/api/v1/contracts/active")
    def markets(self, query):
        return [*self.odd_markets, CONTRACT, CONTRACT | {"symbol": "ETHUSDTM", "baseCurrency": "ETH"}]

    @route("GET", "/api/v1/mark-price/SOLUSDTM/current")
    def ticker(self, query):
        return {"symbol": "SOLUSDTM", "timePoint": now(), "value": float(self.price), "indexPrice": 101}

    @route("GET", "/api/v1/account-overview")
    def balance(self, query):
        return {"currency": "USDT", "accountEquity": 10_000, "availableBalance": 9_000}

    @route("GET", "/api/ua/v2/account/mode")
    def account_kind(self, query):
        return {"selfAccountMode": self.account_mode}

    @route("GET", "/api/v2/position/getPositionMode")
    def account(self, query):
        return {"positionMode": int(self.hedged)}

    @route("GET", "/api/v2/position/getMarginMode")
    def margin(self, query):
        return {"symbol": query["symbol"], "marginMode": self.margin_mode}

    @route("GET", "/api/v1/positions")
    def positions(self, query):
        row = {"symbol": "SOLUSDTM", "currentQty": int(self.position), "marginMode": self.margin_mode}
        row |= {"crossMode": not self.isolated, "avgEntryPrice": 100, "liquidationPrice": 50, "isOpen": True}
        return [*self.odd_positions, *([row] if self.position else [])]

    @route("GET", "/api/v1/history-positions")
    def closed_positions(self, query):
        closed = between(self.trades[-1:], query["from"], query["to"], 1) if not self.position else []
        return self.page([{"symbol": "SOLUSDTM", "closeTime": trade.at} for trade in closed])

    @route("POST", "/api/v1/orders")
    def place(self, query):
        if query.get("marginMode", "ISOLATED") != self.margin_mode:
            raise Refused(200, {"code": "330005", "msg": "The order's margin mode does not match the selected one."})
        terms = {"limit": Decimal(query["price"]) if query["type"] == "limit" else None}
        if "stop" in query:
            terms |= {"trigger": Decimal(query["stopPrice"]), "on_fall": query["stop"] == "down"}
        size = query["size"] * {"buy": 1, "sell": -1}[query["side"]]
        order = self.add(query["clientOid"], size, reduces=query.get("reduceOnly", False), **terms)
        return {"orderId": order.id, "clientOid": order.client_id}

    @route("GET", "/api/v1/(orders|stopOrders)")
    def listed(self, query, kind):
        orders = self.standing() if kind == "stopOrders" else [o for o in self.plain() if o.state == "open"]
        return self.page([*map(self.row, orders[: int(query.get("pageSize", 50))])])

    @route("GET", "/api/v1/orders/(.+)")
    def look_up(self, query, name):
        for order in self.orders:
            if order.client_id == query["clientOid"] if name == "byClientOid" else order.id == name:
                return self.row(order)
        raise Refused(200, {"code": "100001", "msg": "error.getOrder.orderNotExist"})

    @route("DELETE", "/api/v1/orders/(.+)")
    def cancel(self, query, name):
        for order in self.orders:
            if (order.id, order.state) == (name, "open"):
                order.state = "cancelled"
                return {"cancelledOrderIds": [name]}
        raise Refused(200, {"code": "100004", "msg": "The order cannot be canceled."})

    @route("GET", "/api/v1/fills")
    def fills(self, query):
        rows = [
            {"tradeId": trade.id, "orderId": trade.order.id, "symbol": "SOLUSDTM", "side": trade.order.side}
            | {"price": str(trade.price), "size": int(abs(trade.size)), "createdAt": trade.at, "liquidity": "taker"}
            | {"fee": str(trade.fee), "feeCurrency": "USDT", "settleCurrency": "USDT", "tradeType": "trade"}
            for trade in between(self.trades, query["startAt"], query.get("endAt"), query["pageSize"])
        ]
        return self.page(rows)

    @route("GET", "/api/v1/funding-history")
    def funding(self, query):
        paid = between(self.payments, query["startAt"], query.get("endAt"), query["maxCount"], lambda each: each[2])
        row = {"symbol": query["symbol"], "settleCurrency": "USDT"}
        return {"dataList": [row | {"id": int(id), "funding": float(sum), "timePoint": at} for id, sum, at in paid]}

    def page(self, items):
        return {"currentPage": 1, "totalPage": 1, "totalNum": len(items), "items": items}

    def row(self, order):
        is_open = order.state == "open"
        row = {"id": order.id, "clientOid": order.client_id, "symbol": "SOLUSDTM", "side": order.side}
        row |= {"type": "limit" if order.limit else "market", "price": str(order.limit or 0), "createdAt": order.at}
        row |= {"size": int(abs(order.size)), "filledSize": int(order.filled), "avgDealPrice": str(order.average or 0)}
        row |= {"status": "open" if is_open else "done", "isActive": is_open, "cancelExist": order.state == "cancelled"}
        row |= {"stopPrice": order.trigger and str(order.trigger), "stopTriggered": order.sent is not None}
        return row | {"reduceOnly": order.reduces} | order.odd
