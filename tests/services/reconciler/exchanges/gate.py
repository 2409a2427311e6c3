from decimal import Decimal

from tests.services.reconciler.exchanges.exchange import Exchange, Refused, between, now, route

FUTURES = "/api/v4/futures/usdt"
CONTRACT = {
    "name": "SOL_USDT",
    "type": "direct",
    "quanto_multiplier": "1",
    "order_price_round": "0.01",
    "order_size_min": 1,
    "order_size_max": 100_000,
    "order_price_deviate": "0.02",
    "mark_price": "100",
    "status": "trading",
}


def seconds(query, items, time=lambda item: item.at):
    return between(items, query.get("from"), query.get("to"), query["limit"], lambda item: time(item) // 1000)


class Gate(Exchange):
    id = "gate"
    odd_market = CONTRACT | {"name": "ODD"}
    odd_position = {"contract": "ETH_USDT", "size": "many"}  # noqa: RUF012
    no_margin = 400, {"label": "INSUFFICIENT_AVAILABLE", "message": "margin 20 while available 3"}
    echoes_stop_text = True
    names_last_ms = 60_000
    margin_mode = 0

    def error(self, words):
        return 400, {"label": "NEW_RULE", "message": words}

    def wrap(self, data):
        return data

    def fire(self, stop):
        stop.state, stop.sent = "fired", self.add(f"ao-{stop.id}", stop.size, reduces=stop.reduces)

    @route("GET", "/api/v4/spot/time")
    def time(self, query):
        return {"server_time": now()}

    @route("GET", f"{FUTURES}/contracts")
    def markets(self, query):
        return [*self.odd_markets, CONTRACT, CONTRACT | {"name": "ETH_USDT"}]

    @route("GET", f"{FUTURES}/tickers")
    def ticker(self, query):
        return [{"contract": "SOL_USDT", "last": str(self.price + 1), "mark_price": str(self.price)}]

    @route("GET", f"{FUTURES}/accounts")
    def account(self, query):
        money = {"currency": "USDT", "total": "9990", "unrealised_pnl": "10", "margin_mode": self.margin_mode}
        return money | {"in_dual_mode": self.hedged, "position_mode": "dual" if self.hedged else "single"}

    @route("GET", "/api/v4/unified/accounts")
    def unified_account(self, query):
        return {"balances": {"USDT": {"available": "400", "equity": "500"}}}

    @route("GET", f"{FUTURES}/positions")
    def positions(self, query):
        row = {"contract": "SOL_USDT", "size": str(self.position), "leverage": "0", "mode": "single", "liq_price": "50"}
        return [*self.odd_positions, row | {"entry_price": "100", "value": str(abs(self.position) * self.price)}]

    @route("POST", f"{FUTURES}/orders")
    def place(self, query):
        limit, reduces = Decimal(query["price"]) or None, query.get("reduce_only", False)
        if not query["text"].startswith("t-") or len(query["text"]) > 30 or not (limit or query["tif"] == "ioc"):
            raise Refused(400, {"label": "INVALID_PARAM_VALUE", "message": "text or tif"})
        return self.row(self.add(query["text"], query["size"], limit=limit, reduces=reduces))

    @route("POST", f"{FUTURES}/price_orders")
    def place_stop(self, query):
        order, trigger = query["initial"], query["trigger"]
        if not order["text"].startswith("t-") or trigger["price_type"] != 1:
            raise Refused(400, {"label": "AUTO_INVALID_PARAM_INITIAL_TEXT"})
        terms = {"trigger": Decimal(trigger["price"]), "on_fall": trigger["rule"] == 2}
        text = order["text"] if self.echoes_stop_text else "api"
        return {"id": int(self.add(text, order["size"], reduces=order.get("reduce_only", False), **terms).id)}

    @route("GET", f"{FUTURES}/(orders|price_orders)")
    def listed(self, query, kind):
        orders = (order for order in reversed(self.orders) if bool(order.trigger) == (kind == "price_orders"))
        return [self.row(order) for order in orders if (order.state == "open") == (query["status"] == "open")]

    @route("GET", f"{FUTURES}/orders_timerange")
    def history(self, query):
        return [self.row(order) for order in seconds(query, self.plain()) if order.state != "open"]

    @route("GET", f"{FUTURES}/(orders|price_orders)/(.+)")
    def look_up(self, query, kind, name):
        return self.row(self.find(kind, name))

    @route("DELETE", f"{FUTURES}/(orders|price_orders)/(.+)")
    def cancel(self, query, kind, name):
        if (order := self.find(kind, name)).state != "open":
            raise Refused(400, {"label": "ORDER_FINISHED"})
        order.state = "cancelled"
        return self.row(order)

    @route("GET", f"{FUTURES}/my_trades_timerange")
    def fills(self, query):
        return [
            {"trade_id": trade.id, "order_id": trade.order.id, "contract": "SOL_USDT", "create_time": trade.at / 1000}
            | {"size": str(trade.size), "price": str(trade.price), "fee": str(trade.fee), "point_fee": "0"}
            for trade in seconds(query, self.trades)
        ]

    @route("GET", f"{FUTURES}/account_book")
    def funding(self, query):
        return [
            {
                "id": id,
                "time": at / 1000,
                "change": amount,
                "type": "fund",
                "contract": "SOL_USDT",
                "text": "SOL_USDT:7",
            }
            for id, amount, at in seconds(query, self.payments, lambda payment: payment[2])
            if query["type"] == "fund"
        ]

    def find(self, kind, name):
        for order in self.orders:
            has_name = not order.trigger and (order.state == "open" or now() < order.at + self.names_last_ms)
            is_it = name == order.id or (has_name and name == order.client_id)
            if is_it and bool(order.trigger) == (kind == "price_orders"):
                return order
        raise Refused(404, {"label": "ORDER_NOT_FOUND" if kind == "orders" else "AUTO_ORDER_NOT_FOUND"})

    def row(self, order):
        row = {"id": int(order.id), "status": "open" if order.state == "open" else "finished"}
        terms = {"contract": "SOL_USDT", "size": str(order.size), "price": str(order.limit or 0)}
        terms |= {"tif": "gtc" if order.limit else "ioc", "text": order.client_id or "web"}
        terms |= {"is_reduce_only": order.reduces}
        if order.trigger:
            row |= {"initial": terms, "trigger": {"price": str(order.trigger), "rule": 2 if order.on_fall else 1}}
            row |= {"create_time": order.at // 1000, "trade_id": int(order.sent.id) if order.sent else 0}
            ends = {"fired": "succeeded", "cancelled": "cancelled"}
        else:
            left = (abs(order.size) - order.filled).copy_sign(order.size)
            row |= terms | {"create_time": order.at / 1000, "left": str(left), "fill_price": str(order.average or 0)}
            ends = {"filled": "filled", "cancelled": "reduce_only" if order.reduces else "cancelled"}
        return row | ({"finish_as": ends[order.state]} if order.state in ends else {}) | order.odd
