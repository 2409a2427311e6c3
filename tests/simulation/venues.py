"""What a seed has to know about the venue that it runs on."""

import os
from dataclasses import dataclass

from onceward_infra.config.tables import SECRETS_BY_VENUE
from onceward_infra.settings import Account
from onceward_services.paper.faults import Canned


def bybit_error(code, status=200):
    return Canned(status=status, body=f'{{"retCode":{code},"retMsg":"Injected fault.","result":{{}}}}')


def okx_error(code, status=200, outer=1):
    row = f'{{"ordId":"","sCode":"{code}","sMsg":"Injected fault."}}'
    return Canned(status=status, body=f'{{"code":"{outer}","msg":"","data":[{row}]}}')


def oanda_error(code, status=400):
    return Canned(status=status, body=f'{{"errorCode":"{code}","errorMessage":"Injected fault."}}')


@dataclass(frozen=True)
class Venue:
    name: str
    kind: str
    """The paper venue's word for it."""
    ambiguous: tuple
    refusal: Canned
    """Of a stop, for certain."""
    symbols: tuple = ("SOLUSDT", "ETHUSDT")
    unit: int = 1
    stop_slots: int = 200

    def is_refusal(self, request):
        """Whether the answer that was sent says for certain that there is no such order."""
        if request.answered_ms is None or request.code is None:
            return False
        return request.code == request.refusal or f"{request.code}" in self.refusal.body

    def account(self, name, url, *, key=None, owner=None, **fields):
        """With the key of the paper account of that name, unless another is given, with the account that it opens."""
        key, sources = key or name, {}
        for source in SECRETS_BY_VENUE.get(self.name, ("api_key", "secret")):
            sources[f"{source}_env"] = variable = f"PAPER_{source}_{key}"
            os.environ[variable] = key if source == "api_key" else f"paper-{key}"
        account_id = (owner or name) if self.name == "oanda" else None
        return Account(name=name, venue=self.name, base_url=url, account_id=account_id, **sources, **fields)


BINANCE = (Canned.error(408, -1007), Canned.error(400, -1006))
VENUES = {
    venue.name: venue
    for venue in (
        Venue("binanceusdm", "usdm", BINANCE, Canned.error(400, -4045)),
        Venue("bybit", "bybit", (bybit_error(10000), bybit_error(10016)), bybit_error(110009), stop_slots=10),
        Venue("okx", "okx", (okx_error(51149), okx_error(50004, 400)), okx_error(51261)),
        Venue(
            "binance", "spot", BINANCE, Canned.error(400, -1013, "Filter failure: MAX_NUM_ALGO_ORDERS"), stop_slots=5
        ),
        Venue(
            "oanda",
            "oanda",
            (oanda_error("INTERNAL_SERVER_ERROR"), oanda_error("TIMEOUT", 504)),
            oanda_error("PENDING_ORDERS_ALLOWED_EXCEEDED"),
            symbols=("EURUSD", "USDJPY"),
            unit=1000,
        ),
    )
}
