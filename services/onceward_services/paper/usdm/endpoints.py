"""Every endpoint, with the operation that faults know it by and its published weight."""

from onceward_services.paper.binance.public import ping, ticker_day, ticker_price, time
from onceward_services.paper.usdm import history, holdings, orders, public, stream
from onceward_services.paper.wire import Endpoint

ENDPOINTS = {
    ("GET", "/fapi/v1/ping"): Endpoint(ping, "time", 1, signed=False),
    ("GET", "/fapi/v1/time"): Endpoint(time, "time", 1, signed=False),
    ("GET", "/fapi/v1/exchangeInfo"): Endpoint(public.exchange_info, "markets", 1, signed=False),
    ("GET", "/fapi/v1/premiumIndex"): Endpoint(public.premium_index, "price", 1, 10, signed=False),
    ("GET", "/fapi/v1/markPriceKlines"): Endpoint(public.mark_price_klines, "price", signed=False),
    ("GET", "/fapi/v2/ticker/price"): Endpoint(ticker_price, "price", 1, 2, signed=False),
    ("GET", "/fapi/v1/ticker/24hr"): Endpoint(ticker_day, "price", 1, 40, signed=False),
    # Stock ccxt lists the coin-margined markets too.
    ("GET", "/dapi/v1/exchangeInfo"): Endpoint(lambda _: {"symbols": []}, "markets", 0, signed=False),
    ("POST", "/fapi/v1/order"): Endpoint(orders.place_order, None, 0),
    ("GET", "/fapi/v1/order"): Endpoint(orders.query_order, "look_up", 1),
    ("DELETE", "/fapi/v1/order"): Endpoint(orders.cancel_order, "cancel", 1),
    ("POST", "/fapi/v1/algoOrder"): Endpoint(orders.place_algo_order, None, 0),
    ("GET", "/fapi/v1/algoOrder"): Endpoint(orders.query_algo_order, "look_up", 1),
    ("DELETE", "/fapi/v1/algoOrder"): Endpoint(orders.cancel_algo_order, "cancel", 1),
    ("GET", "/fapi/v1/openOrders"): Endpoint(orders.open_orders, "open_orders", 1, 40),
    ("GET", "/fapi/v1/openAlgoOrders"): Endpoint(orders.open_algo_orders, "open_orders", 1, 40),
    ("GET", "/fapi/v1/allOrders"): Endpoint(history.all_orders, "look_up", 5),
    ("GET", "/fapi/v1/userTrades"): Endpoint(history.user_trades, "fills", 5),
    ("GET", "/fapi/v1/income"): Endpoint(history.income, "funding", 30),
    ("GET", "/fapi/v1/positionSide/dual"): Endpoint(holdings.position_mode, "settings", 30),
    ("POST", "/fapi/v1/positionSide/dual"): Endpoint(holdings.change_position_mode, "configure", 1),
    ("POST", "/fapi/v1/listenKey"): Endpoint(stream.listen_key, "settings", 1),
    ("PUT", "/fapi/v1/listenKey"): Endpoint(stream.listen_key, "settings", 1),
    ("GET", "/fapi/v1/accountConfig"): Endpoint(holdings.account_config, "settings", 5),
    ("GET", "/fapi/v1/symbolConfig"): Endpoint(holdings.symbol_config, "leverage", 5),
    ("POST", "/fapi/v1/leverage"): Endpoint(holdings.change_leverage, "configure", 1),
    ("POST", "/fapi/v1/marginType"): Endpoint(holdings.change_margin_type, "configure", 1),
    ("GET", "/fapi/v1/leverageBracket"): Endpoint(holdings.leverage_bracket, "settings", 1),
    ("GET", "/fapi/v3/positionRisk"): Endpoint(holdings.position_risk, "positions", 5),
    ("GET", "/fapi/v3/account"): Endpoint(holdings.account, "balance", 5),
    ("GET", "/fapi/v3/balance"): Endpoint(holdings.balance, "balance", 5),
}
