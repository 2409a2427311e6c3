"""What sets Binance USD-M apart from Binance spot."""

from onceward_services.paper.binance.meter import Allowance
from onceward_services.paper.binance.protocol import BinanceWire
from onceward_services.paper.messages import Call, Operation
from onceward_services.paper.params import Params
from onceward_services.paper.refusals import ApiError
from onceward_services.paper.usdm.endpoints import ENDPOINTS
from onceward_services.paper.usdm.errors import REFUSALS
from onceward_services.paper.usdm.public import DEFAULT_KLINES

# The most candles that each weight buys.
_KLINE_WEIGHTS = {99: 1, 499: 2, 1000: 5}


class UsdmWire(BinanceWire):
    kind = "usdm"
    prefixes = ("/fapi/", "/dapi/")
    endpoints = ENDPOINTS
    refusals = REFUSALS
    too_late = (-5028, "Timestamp for this request is outside of the ME recvWindow.")

    @property
    def allowance(self) -> Allowance:
        limits = self.limits()
        orders = limits.orders_per_10s, limits.orders_per_minute
        return Allowance(limits.weight_per_minute, *orders, limits.refusals_before_ban, limits.ban_s)

    def check(self, call: Call, headers: dict[str, str]) -> None:
        super().check(call, headers)
        account = self.engine.accounts.get(call.account or "")
        if (
            account
            and account.profile.portfolio_margin
            and self.endpoints[call.request.method, call.request.path].signed
        ):
            raise ApiError(-2015, "Invalid API-key, IP, or permissions for action.", status=401)

    def weight(self, call: Call) -> int:
        if not call.request.path.endswith("/markPriceKlines"):
            return super().weight(call)
        asked = Params(call.params).integer("limit", DEFAULT_KLINES)
        return next((weight for most, weight in _KLINE_WEIGHTS.items() if asked <= most), 10)

    def purpose(self, params: dict[str, str]) -> Operation:
        kind, side, position_side, reduce_only, time_in_force = (
            params.get(name, "").upper() for name in ("type", "side", "positionSide", "reduceOnly", "timeInForce")
        )
        if kind.startswith("TAKE_PROFIT"):
            return "target"
        if "STOP" in kind:
            return "stop"
        if reduce_only == "TRUE" or (position_side, side) in (("LONG", "SELL"), ("SHORT", "BUY")):
            return "target" if time_in_force in ("GTC", "GTX") else "close"
        return "entry"
