"""A typed client for the paper venue's control API."""

import asyncio
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any, Self

import aiohttp
import orjson
from pydantic import BaseModel, TypeAdapter

from onceward_services.paper import commands
from onceward_services.paper.faults import Fault
from onceward_services.paper.ledger import AccountLedger, Ledger
from onceward_services.paper.limits import Limits
from onceward_services.paper.records import Order
from onceward_services.paper.settlement import FUNDING_RATE

Number = Decimal | int | str

_LEDGER = TypeAdapter(Ledger)
_ACCOUNT_LEDGER = TypeAdapter(AccountLedger)
_FAULTS = TypeAdapter(list[Fault])
_PRICES = TypeAdapter(dict[str, Decimal])
_ORDER = TypeAdapter(Order)
_ORDERS = TypeAdapter(list[Order])


class PaperError(Exception):
    """The paper venue refused a command. The message says why."""


class PaperClient:
    """Create it inside a running loop. Use it with `async with`, or call `close`."""

    def __init__(self, url: str, **session_options: Any) -> None:
        self.url = url.rstrip("/")
        self._session = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=60), **session_options)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._session.close()

    async def healthy(self) -> bool:
        """Whether a paper venue answers at this address."""
        try:
            async with asyncio.timeout(2):
                return b'"onceward-paper"' in await self._call("GET", "health")
        except (aiohttp.ClientError, TimeoutError, PaperError):
            return False

    async def ledger(self) -> Ledger:
        return _LEDGER.validate_json(await self._call("GET", "ledger"))

    async def account(self, account: str) -> AccountLedger:
        return _ACCOUNT_LEDGER.validate_json(await self._call("GET", "ledger", account=account))

    async def wait_for(
        self, account: str, condition: Callable[[AccountLedger], object], *, timeout_s: float = 30
    ) -> AccountLedger:
        """Polls the account's ledger until the condition holds, or raises TimeoutError."""
        async with asyncio.timeout(timeout_s):
            while not condition(ledger := await self.account(account)):
                await asyncio.sleep(0.02)
        return ledger

    async def inject(self, fault: Fault) -> str:
        """Returns the fault's name."""
        return str(orjson.loads(await self._call("POST", "faults", fault))["name"])

    async def faults(self) -> list[Fault]:
        return _FAULTS.validate_json(await self._call("GET", "faults"))

    async def clear(self, name: str | None = None) -> None:
        """Ends one fault, or all, and releases the replies that they hold."""
        await self._call("DELETE", "faults", name=name)

    async def release(self, name: str | None = None) -> None:
        await self._call("POST", "release", name=name)

    async def prices(self) -> dict[str, Decimal]:
        return _PRICES.validate_json(await self._call("GET", "prices"))

    async def set_price(self, symbol: str, price: Number) -> None:
        await self._call("POST", "prices", commands.SetPrice(symbol=symbol, price=Decimal(price)))

    async def set_moving(self, moving: bool) -> None:
        await self._call("POST", "moving", commands.SetMoving(moving=moving))

    async def charge_funding(self, rate: Number = FUNDING_RATE) -> None:
        await self._call("POST", "funding", commands.ChargeFunding(rate=Decimal(rate)))

    async def change_market(self, symbol: str, **changes: Number | bool) -> None:
        """Takes the fields of `commands.ChangeMarket`."""
        await self._call("POST", "markets", commands.ChangeMarket.model_validate({"symbol": symbol, **changes}))

    async def delist(self, symbol: str) -> None:
        await self.change_market(symbol, listed=False)

    async def limits(self) -> Limits:
        return Limits.model_validate_json(await self._call("GET", "limits"))

    async def set_limits(self, limits: Limits) -> None:
        await self._call("POST", "limits", limits)

    async def set_account(self, account: str, **settings: Number | bool | Mapping[str, Number] | None) -> None:
        """Takes the fields of `commands.SetAccount`."""
        await self._call("POST", "accounts", commands.SetAccount.model_validate({"account": account, **settings}))

    async def add_key(self, account: str, key: str) -> None:
        """A second API key for the account. Its secret and passphrase are `paper-` followed by the key."""
        await self._call("POST", "keys", commands.AddKey(account=account, key=key))

    async def manual_order(
        self, account: str, symbol: str, side: str, quantity: Number, **terms: Number | bool
    ) -> Order:
        """`terms` are the other fields of `commands.ManualOrder`."""
        fields = {"account": account, "symbol": symbol, "side": side, "quantity": quantity, **terms}
        return _ORDER.validate_json(
            await self._call("POST", "manual/order", commands.ManualOrder.model_validate(fields))
        )

    async def manual_cancel(self, account: str, client_id: str) -> Order:
        command = commands.ManualCancel(account=account, client_id=client_id)
        return _ORDER.validate_json(await self._call("POST", "manual/cancel", command))

    async def amend(
        self, account: str, client_id: str, quantity: Number | None = None, trigger_price: Number | None = None
    ) -> Order:
        """Edits a stop or a target in place, as its owner does by hand."""
        command = commands.Amend(
            account=account, client_id=client_id, quantity=_decimal(quantity), trigger_price=_decimal(trigger_price)
        )
        return _ORDER.validate_json(await self._call("POST", "manual/amend", command))

    async def fill(self, account: str, client_id: str, quantity: Number | None = None) -> Order:
        """Fills some or all of a resting limit order."""
        command = commands.FillResting(account=account, client_id=client_id, quantity=_decimal(quantity))
        return _ORDER.validate_json(await self._call("POST", "fill", command))

    async def trigger(
        self, account: str, client_id: str, quantity: Number | None = None, *, rests: bool = False
    ) -> Order:
        """Fires a stop or a target at its own price. What `quantity` leaves unfilled expires, unless it `rests`."""
        command = commands.Trigger(account=account, client_id=client_id, quantity=_decimal(quantity), rests=rests)
        return _ORDER.validate_json(await self._call("POST", "trigger", command))

    async def liquidate(self, account: str, symbol: str) -> list[Order]:
        command = commands.Liquidate(account=account, symbol=symbol)
        return _ORDERS.validate_json(await self._call("POST", "liquidate", command))

    async def _call(self, method: str, path: str, body: BaseModel | None = None, **query: str | None) -> bytes:
        async with self._session.request(
            method,
            f"{self.url}/paper/{path}",
            params={name: value for name, value in query.items() if value is not None},
            json=body.model_dump(mode="json") if body else None,
            allow_redirects=False,
        ) as response:
            reply = await response.read()
        if response.status != 200:
            raise PaperError(f"{method} /paper/{path}: {response.status} {reply.decode(errors='replace')}")
        return reply


def _decimal(value: Number | None) -> Decimal | None:
    return None if value is None else Decimal(value)
