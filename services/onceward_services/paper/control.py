"""The JSON control API, mounted at /paper."""

from typing import Any, TypeVar

import orjson
from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel, TypeAdapter, ValidationError

from onceward_services.paper import commands
from onceward_services.paper.faults import Fault
from onceward_services.paper.limits import Limits
from onceward_services.paper.refusals import Refused
from onceward_services.paper.venue import PaperVenue

M = TypeVar("M", bound=BaseModel)

_FAULT: TypeAdapter[Fault] = TypeAdapter(Fault)


class Control:
    def __init__(self, venue: PaperVenue, *, moving: bool) -> None:
        self.moving = moving
        self._venue = venue
        self._engine = venue.engine

    def application(self) -> web.Application:
        app = web.Application(middlewares=[_refuse_browsers, _explain_errors])
        app.add_routes(
            [
                web.get("/health", self._health),
                web.get("/ledger", self._ledger),
                web.get("/faults", self._faults),
                web.post("/faults", self._inject),
                web.delete("/faults", self._clear),
                web.post("/release", self._release),
                web.get("/prices", self._prices),
                web.post("/prices", self._set_price),
                web.post("/moving", self._set_moving),
                web.post("/funding", self._charge_funding),
                web.post("/markets", self._change_market),
                web.get("/limits", self._limits),
                web.post("/limits", self._set_limits),
                web.post("/accounts", self._set_account),
                web.post("/keys", self._add_key),
                web.post("/manual/order", self._manual_order),
                web.post("/manual/cancel", self._manual_cancel),
                web.post("/manual/amend", self._amend),
                web.post("/fill", self._fill),
                web.post("/trigger", self._trigger),
                web.post("/liquidate", self._liquidate),
            ]
        )
        return app

    async def _health(self, _: web.Request) -> web.Response:
        return _json({"service": "onceward-paper", "moving": self.moving, "accounts": len(self._engine.accounts)})

    async def _ledger(self, request: web.Request) -> web.Response:
        account = request.query.get("account")
        return _json(self._venue.ledger() if account is None else self._venue.account_ledger(account))

    async def _faults(self, _: web.Request) -> web.Response:
        return _json([fault.model_dump() for fault in self._venue.faults.active()])

    async def _inject(self, request: web.Request) -> web.Response:
        return _json({"name": self._venue.faults.add(_FAULT.validate_json(await request.read()))})

    async def _clear(self, request: web.Request) -> web.Response:
        self._venue.faults.clear(request.query.get("name"))
        return _json({})

    async def _release(self, request: web.Request) -> web.Response:
        self._venue.faults.release(request.query.get("name"))
        return _json({})

    async def _prices(self, _: web.Request) -> web.Response:
        return _json(self._engine.prices)

    async def _set_price(self, request: web.Request) -> web.Response:
        command = await _body(request, commands.SetPrice)
        self._engine.set_price(command.symbol, command.price)
        return _json({})

    async def _set_moving(self, request: web.Request) -> web.Response:
        self.moving = (await _body(request, commands.SetMoving)).moving
        return _json({})

    async def _charge_funding(self, request: web.Request) -> web.Response:
        self._engine.charge_funding((await _body(request, commands.ChargeFunding)).rate)
        return _json({})

    async def _change_market(self, request: web.Request) -> web.Response:
        self._engine.change_market(**(await _body(request, commands.ChangeMarket)).model_dump(exclude_none=True))
        return _json({})

    async def _limits(self, _: web.Request) -> web.Response:
        return _json(self._venue.limits.model_dump())

    async def _set_limits(self, request: web.Request) -> web.Response:
        self._venue.limits = await _body(request, Limits)
        return _json({})

    async def _set_account(self, request: web.Request) -> web.Response:
        command = await _body(request, commands.SetAccount)
        self._engine.set_account(command.account, **command.model_dump(exclude={"account"}, exclude_none=True))
        return _json({})

    async def _add_key(self, request: web.Request) -> web.Response:
        command = await _body(request, commands.AddKey)
        self._engine.add_key(command.account, command.key)
        return _json({})

    async def _manual_order(self, request: web.Request) -> web.Response:
        command = await _body(request, commands.ManualOrder)
        return _json(self._engine.place(command.account, command.requested()))

    async def _manual_cancel(self, request: web.Request) -> web.Response:
        command = await _body(request, commands.ManualCancel)
        return _json(self._engine.end(self._engine.open_order(command.account, command.client_id)))

    async def _amend(self, request: web.Request) -> web.Response:
        command = await _body(request, commands.Amend)
        return _json(self._engine.amend(command.account, command.client_id, command.quantity, command.trigger_price))

    async def _fill(self, request: web.Request) -> web.Response:
        command = await _body(request, commands.FillResting)
        return _json(self._engine.fill(command.account, command.client_id, command.quantity))

    async def _trigger(self, request: web.Request) -> web.Response:
        command = await _body(request, commands.Trigger)
        return _json(self._engine.trigger(command.account, command.client_id, command.quantity, rests=command.rests))

    async def _liquidate(self, request: web.Request) -> web.Response:
        command = await _body(request, commands.Liquidate)
        return _json(self._engine.liquidate(command.account, command.symbol))


@web.middleware
async def _refuse_browsers(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Any web page can reach loopback. Its requests name an origin, or a host of its own that resolves here."""
    from_a_page = "Origin" in request.headers or request.headers.get("Sec-Fetch-Site", "none") != "none"
    if from_a_page or request.host.partition(":")[0] not in ("127.0.0.1", "localhost"):
        return _json({"error": "the control API does not serve web pages or other host names"}, status=403)
    return await handler(request)


@web.middleware
async def _explain_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except ValidationError as error:
        return _json({"error": str(error)}, status=400)
    except Refused as refused:
        return _json({"error": str(refused)}, status=409)


async def _body(request: web.Request, model: type[M]) -> M:
    return model.model_validate_json(await request.read())


def _json(body: Any, status: int = 200) -> web.Response:
    return web.Response(status=status, body=orjson.dumps(body, default=str), content_type="application/json")
