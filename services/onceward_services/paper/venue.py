"""The paper venue without a transport. It waits only on asyncio, so it also runs on virtual time."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from itertools import chain
from random import Random

from onceward_services.paper.account import Account
from onceward_services.paper.bybit.protocol import BybitWire
from onceward_services.paper.bybit.stream import BybitStream
from onceward_services.paper.engine import Engine
from onceward_services.paper.faults import Canned, Rule
from onceward_services.paper.injector import Injector
from onceward_services.paper.ledger import AccountLedger, Ledger
from onceward_services.paper.limits import Limits
from onceward_services.paper.messages import Broken, Call, Request, Response
from onceward_services.paper.oanda.protocol import OandaWire
from onceward_services.paper.okx.protocol import OkxWire
from onceward_services.paper.okx.stream import OkxStream
from onceward_services.paper.records import Profile, VenueKind
from onceward_services.paper.refusals import Refused
from onceward_services.paper.requests import RequestLog, RequestRecord
from onceward_services.paper.spot.protocol import SpotWire
from onceward_services.paper.spot.stream import SpotStream
from onceward_services.paper.streams import Stream, Streams
from onceward_services.paper.usdm.protocol import UsdmWire
from onceward_services.paper.usdm.stream import UsdmStream
from onceward_services.paper.wire import Admitted, Wire

_NO_FAULT = Rule()
_WIRES = (UsdmWire, SpotWire, BybitWire, OkxWire, OandaWire)
_STREAMS: dict[str, type[Stream]] = {
    "/private/ws": UsdmStream,
    "/private/stream": UsdmStream,
    "/ws-api/v3": SpotStream,
    "/v5/private": BybitStream,
    "/ws/v5/private": OkxStream,
    "/ws/v5/business": OkxStream,
}


class PaperVenue:
    """`now_ms` may return fractions of a millisecond, which the request log keeps."""

    def __init__(self, *, now_ms: Callable[[], float], seed: int = 0, max_requests: int = 500_000) -> None:
        self._now_ms = now_ms
        # Separate streams, so that adding a fault does not change the path of the prices.
        self.engine = Engine(lambda: int(now_ms()), Random(2 * seed))
        self.faults = Injector(self.engine.now_ms, Random(2 * seed + 1))
        self.limits = Limits()
        self.streams = Streams(self.engine, self.faults, _STREAMS)
        parts = self.engine, self.faults, lambda: self.limits
        self._wires: dict[VenueKind, Wire] = {wire.kind: wire(*parts) for wire in _WIRES}
        self._requests = RequestLog(max_requests)
        self._late: dict[int, asyncio.Task[Response]] = {}

    async def serve(self, request: Request) -> Response | Broken:
        """Cancelling this is hanging up: the request still executes."""
        claimants = (wire for wire in self._wires.values() if request.path.startswith(wire.prefixes))
        wire = next(claimants, self._wires["usdm"])
        call = wire.parse(request)
        record = self._log(call)
        admission = self._admit(call, record)
        if isinstance(admission, Response):
            reply: Response | Broken = admission
            record.refusal = wire.code_of(admission)
        else:
            reply = await self._serve_admitted(call, record, admission)
        record.answered_ms = self._now_ms()
        if isinstance(reply, Response):
            record.status, record.code = reply.status, wire.code_of(reply)
        return reply

    def close(self) -> None:
        """Abandons the requests that are still waiting to execute late."""
        for task in self._late.values():
            task.cancel()

    def ledger(self) -> Ledger:
        names = dict.fromkeys(chain(self.engine.accounts, self._requests.accounts()))
        return Ledger(
            accounts={name: self.account_ledger(name) for name in names},
            public_requests=self._requests.of(None),
            dropped_requests=self._requests.dropped,
        )

    def account_ledger(self, name: str) -> AccountLedger:
        """An account that has not been used yet reads as an empty one."""
        account = self.engine.accounts.get(name) or Account(Profile(name, secret=""))
        orders = account.every_order()
        return AccountLedger(
            name=name,
            read_ms=self.engine.now_ms(),
            balance=account.balance,
            hedge=account.profile.hedge,
            orders=[order for order in orders if not order.conditional],
            conditionals=[order for order in orders if order.conditional],
            fills=list(account.fills),
            positions=account.positions(),
            requests=self._requests.of(name),
            streams=self.streams.count(name),
            kind=account.profile.kind,
            holdings=account.holdings(),
            payments=list(account.payments),
        )

    def _log(self, call: Call) -> RequestRecord:
        record = RequestRecord(
            number=self._requests.total + 1,
            arrived_ms=self._now_ms(),
            address=call.request.address,
            account=call.account,
            operation=call.operation,
            method=call.request.method,
            path=call.request.path,
            params=call.params,
            symbol=call.symbol,
            client_id=call.client_id,
        )
        self._requests.append(record)
        return record

    def _admit(self, call: Call, record: RequestRecord) -> Admitted | Response:
        if outage := self.faults.outage(call):
            record.fault = outage[0].name
            return self._wires[call.venue].turn_away(call, *outage)
        return self._wires[call.venue].admit(call)

    async def _serve_admitted(self, call: Call, record: RequestRecord, admission: Admitted) -> Response | Broken:
        rule = self.faults.draw(call) or _NO_FAULT
        record.fault = rule.name or None
        # Taken before any wait, so that a release in the meantime is not missed.
        released = self.faults.hold(rule) if rule.hold else None
        reply = await self._act(call, record, rule)
        if isinstance(reply, Response) and rule.reply == "normal":
            reply.headers.update(admission.headers)
        if rule.delay_s:
            await asyncio.sleep(rule.delay_s)
        if released:
            await released.wait()
        return reply

    async def _act(self, call: Call, record: RequestRecord, rule: Rule) -> Response | Broken:
        """Only a normal reply waits for a late execution. Any other can arrive before the order exists."""
        if rule.late_s:
            execution = self._late[record.number] = asyncio.create_task(self._execute_late(call, record, rule))
            if rule.reply == "normal":
                return await asyncio.shield(execution)
        elif rule.executes:
            response = self._execute(call, record, rule)
            if rule.reply == "normal":
                return response
        if isinstance(rule.reply, Canned):
            return Response(rule.reply.status, rule.reply.body, dict(rule.reply.headers))
        if rule.reply == "never":
            await asyncio.Event().wait()
        return Broken(rule.reply)

    async def _execute_late(self, call: Call, record: RequestRecord, rule: Rule) -> Response:
        await asyncio.sleep(rule.late_s)
        del self._late[record.number]
        return self._execute(call, record, rule)

    def _execute(self, call: Call, record: RequestRecord, rule: Rule) -> Response:
        response = self._wires[call.venue].execute(call, rule)
        record.refusal = self._wires[call.venue].code_of(response)
        record.executed = record.refusal is None
        if record.executed and rule.then_price and call.symbol:
            with suppress(Refused):  # A cancel can name a symbol that is no longer listed.
                self.engine.set_price(call.symbol, rule.then_price)
        return response
