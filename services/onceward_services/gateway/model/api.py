"""What the page asks for. The gateway has checked who is asking."""

import asyncio
import logging
import re
import sqlite3
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import closing, suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any

from aiohttp import web

from onceward_infra.errors import Refusal
from onceward_infra.log import Log, LogError
from onceward_infra.settings import Settings
from onceward_schemas.message import DAY_MS
from onceward_schemas.parsing import Invalid, read_json
from onceward_services.gateway.model import overview, queries
from onceward_services.gateway.model.answers import answers_for
from onceward_services.gateway.model.commands import command_from
from onceward_services.gateway.model.feeding import Follower
from onceward_services.gateway.model.instances import INPUTS, Groups
from onceward_services.gateway.model.overview import Row
from onceward_services.gateway.model.timeline import timeline
from onceward_services.gateway.model.trades import trades_page
from onceward_services.gateway.relay import ANSWERS_PATH, PEER_HEADER
from onceward_services.gateway.replies import Declined, answer_declined, body_of, reply
from onceward_services.operations.commands.issuing import account_named, issue, receipt_of
from onceward_services.operations.history.file import open_to_read
from onceward_services.operations.history.money import Grouping, every_trade
from onceward_services.operations.history.selection import Selection, period
from onceward_services.operations.history.spreadsheet import trades_as_csv
from onceward_services.operations.views.account import moment
from onceward_services.operations.views.outages import OutageView, ongoing, outage_views
from onceward_services.operations.views.reading import now_ms
from onceward_services.operations.views.sentences import describe_command
from onceward_services.operations.views.services import services_down
from onceward_services.operations.views.status import StatusView, status_view

logger = logging.getLogger(__name__)

STATUS_FOR_S = 0.5
MOST_FINDINGS = 50
CURRENT_WITHIN_S = 3
PERIODS = {"day": 1, "week": 7, "month": 30, "year": 365}

Query = Mapping[str, str]


class Api:
    def __init__(
        self, settings: Settings, log: Log, follower: Follower, groups: Groups, database: sqlite3.Connection, file: Path
    ) -> None:
        self._settings, self._log, self._follower, self._groups = settings, log, follower, groups
        self._database, self._file = database, file
        self._cached: tuple[float, StatusView] | None = None
        self._views: dict[str, Callable[[Query], Awaitable[Row]]] = {
            "overview": self._overview,
            "positions": self._positions,
            "trades": self._trades,
            "accounts": self._accounts,
            "signals": self._signals,
            "signal": self._signal,
            "outages": self._outages,
            "dead-letters": self._dead_letters,
            "instances": self._instances,
            "commands": self._commands,
            "receipt": self._receipt,
        }

    def application(self) -> web.Application:
        app = web.Application(middlewares=[answer_declined])
        app.add_routes([web.get("/api/trades.csv", self._export), web.get(ANSWERS_PATH, self._answers)])
        app.add_routes([web.get("/api/{view}", self._view), web.post("/api/commands", self._give)])
        return app

    async def _view(self, request: web.Request) -> web.Response:
        if (view := self._views.get(request.match_info["view"])) is None:
            raise Declined(HTTPStatus.NOT_FOUND, "not_found", f"The views are {', '.join(self._views)}.")
        content = await view(request.query)
        as_of, stale = self._follower.as_of()
        freshness = {"now": moment(now_ms()), "as_of": moment(as_of), "stale": stale, "backlog": self._follower.backlog}
        down = services_down(self._settings, self._follower.folds, self._follower.signs, as_of)
        freshness["down"] = [each.model_dump() for each in down]
        return reply(content | {"prefix": self._settings.kafka.topic_prefix, "freshness": freshness})

    async def _give(self, request: web.Request) -> web.Response:
        try:
            command = command_from(read_json(await body_of(request)), request.headers[PEER_HEADER], now_ms())
            receipt = await issue(self._log, self._settings, command)
        except (Refusal, Invalid) as refusal:
            raise Declined(HTTPStatus.UNPROCESSABLE_ENTITY, "refused", str(refusal)) from None
        except LogError as error:
            raise _no_kafka(error) from None
        logger.info("Recorded a command", extra={"command": describe_command(receipt.command)})
        return reply(receipt.model_dump())

    def _status(self) -> StatusView:
        """Shared by all who are watching."""
        if self._cached is None or time.monotonic() > self._cached[0] + STATUS_FOR_S:
            folds, control, (as_of, _) = self._follower.folds, self._follower.control, self._follower.as_of()
            status = status_view(self._settings, folds, control, self._follower.signs, as_of)
            self._cached = time.monotonic(), status
        return self._cached[1]

    async def _overview(self, _: Query) -> Row:
        return overview.overview(self._status()) | {"positions": await self._positions({})}

    async def _positions(self, query: Query) -> Row:
        page = overview.positions(self._status(), _text(query, "q"), _cursor(query) or 0)
        return page | {"rows": [row | {"mark": self._mark(row["account"], row["signal_id"])} for row in page["rows"]]}

    def _mark(self, name: str, signal_id: str) -> Row | None:
        account = self._settings.accounts.get(name)
        opener = self._follower.folds[self._settings.partition_of(name)].book(name).signals.get(signal_id)
        return self._follower.marks.of(account.endpoint, opener.lot) if account and opener and opener.lot else None

    async def _trades(self, query: Query) -> Row:
        """Its sums can take a good part of a second, in which the feeds and the other pages go on."""
        selection = self._selection(query)
        by: Grouping = "strategy" if _text(query, "by") == "strategy" else "account"

        def read() -> Row:
            with closing(open_to_read(self._file)) as database:
                database.execute("BEGIN")
                return trades_page(database, selection, _text(query, "settle"), by, _cursor(query))

        return await asyncio.to_thread(read)

    async def _export(self, request: web.Request) -> web.Response:
        selection = self._selection(request.query)
        await self._await_the_history()

        async def pieces() -> AsyncIterator[bytes]:
            with closing(open_to_read(self._file)) as database:
                for piece in trades_as_csv(every_trade(database, selection)):
                    yield piece
                    await asyncio.sleep(0)

        return web.Response(body=pieces(), content_type="text/csv", charset="utf-8")

    def _selection(self, query: Query) -> Selection:
        """Days are UTC's. A first day takes the place of a period."""
        first, last = (day and f"{day}Z" for day in (_text(query, "first_day"), _text(query, "last_day")))
        try:
            since, until = period(first, last, ("the first day", "the end of the last"))
        except Refusal as refusal:
            raise Declined(HTTPStatus.BAD_REQUEST, "bad_value", str(refusal)) from None
        if not first and (days := PERIODS.get(_text(query, "period"))):
            since = min(until, now_ms()) - days * DAY_MS
        return Selection(self._account(query), _text(query, "strategy"), since, until)

    def _account(self, query: Query) -> str:
        name = _text(query, "account")
        with suppress(Refusal):  # An account that has left the config still has its history.
            return name and account_named(self._settings, name)
        return name

    async def _answers(self, request: web.Request) -> web.Response:
        await self._await_the_history()
        found = answers_for(self._database, self._settings, request.query["source"], request.query["id"])
        if found is None:
            raise Declined(HTTPStatus.NOT_FOUND, "not_found", "This source has sent no signal with this id.")
        return reply(found)

    async def _await_the_history(self) -> None:
        if not await self._follower.history_is_current(CURRENT_WITHIN_S):
            detail = "The gateway has not caught up with Kafka, so its answer could be out of date. Ask again."
            raise Declined(HTTPStatus.SERVICE_UNAVAILABLE, "unavailable", detail)

    async def _accounts(self, query: Query) -> Row:
        text, state = _text(query, "q"), _text(query, "state")
        return overview.accounts(self._status(), self._settings, text, state, _cursor(query) or 0)

    async def _signals(self, query: Query) -> Row:
        search = queries.SignalQuery(
            _text(query, "q"), self._account(query), _text(query, "status"), _text(query, "symbol")
        )
        rows, older = queries.signals(self._database, search, _cursor(query))
        stale = {each.account for each in self._status().accounts if each.stale}
        return {"rows": [row | {"stale": row["account"] in stale} for row in rows], "older": older}

    async def _signal(self, query: Query) -> Row:
        found = timeline(self._database, query.get("id", ""), query.get("account"))
        if found is None:
            detail = "No signal with this id is on record. If it was published, it has yet to pass dedup and placement."
            raise Declined(HTTPStatus.NOT_FOUND, "not_found", detail)
        result, viewer = found["result"] or {}, self._settings.http.trace_url
        trace_url = viewer.replace("{trace_id}", result["trace_id"]) if viewer and result.get("trace_id") else None
        now = overview.standing(self._status(), found["account"], found["signal_id"], result.get("client_order_id"))
        if lot := now.get("lot"):
            lot["mark"] = self._mark(lot["account"], lot["signal_id"])
        return found | now | {"trace_url": trace_url}

    async def _outages(self, query: Query) -> Row:
        (now, _), before = self._follower.as_of(), _cursor(query)
        going_on = [] if before else ongoing(self._settings, self._follower.folds, now)
        ended = queries.outages(self._database, self._settings, now, before)
        views = [*outage_views(self._settings, going_on, now)[::-1], *ended.rows]
        return {"rows": list(map(_outage, views)), "older": ended.older}

    async def _dead_letters(self, query: Query) -> Row:
        return queries.dead_letters(self._database, _cursor(query))._asdict()

    async def _instances(self, _: Query) -> Row:
        folds, has_reconciler = self._follower.folds, self._follower.has_reconciler
        try:
            services = await asyncio.gather(*(self._groups.describe(name, folds, has_reconciler) for name in INPUTS))
        except LogError as error:
            raise _no_kafka(error) from None
        partitions = [partition.model_dump() for partition in self._status().partitions]
        return {"services": [service.model_dump() for service in services], "partitions": partitions}

    async def _receipt(self, query: Query) -> Row:
        control = self._follower.control
        for offset, command in control.commands:
            if str(offset) == _text(query, "offset"):
                return receipt_of(self._settings, self._follower.folds, command, control.born, offset).model_dump()
        raise Declined(HTTPStatus.NOT_FOUND, "not_found", "No command has this offset.")

    async def _commands(self, query: Query) -> Row:
        before = _cursor(query) or queries.END
        found = [pair for pair in self._follower.control.commands if pair[0] < before][::-1]
        rows = [command.model_dump() | {"at": moment(command.at)} for _, command in found[: queries.PAGE_ROWS]]
        return {"rows": rows, "older": found[queries.PAGE_ROWS - 1][0] if len(found) > queries.PAGE_ROWS else None}


def _outage(outage: OutageView) -> Row:
    findings: list[dict[str, Any]] = []
    for each in outage.accounts:
        findings += [{"account": each.account, "text": text} for text in each.differences]
        findings += [
            {"account": each.account, "signal_id": repair.lot}
            | repair.model_dump(include={"text", "at", "symbol", "outcome", "client_id"})
            for repair in each.repairs
        ]
    return outage.model_dump(exclude={"accounts"}) | {
        **overview.names([each.account for each in outage.accounts]),
        "manage_only": sum(each.manage_only for each in outage.accounts),
        "findings": {"rows": findings[:MOST_FINDINGS], "total": len(findings)},
    }


def _text(query: Query, name: str) -> str:
    return query.get(name, "").strip()


def _cursor(query: Query) -> int | None:
    text = _text(query, "from")
    if text and not re.fullmatch("[0-9]{1,18}", text):
        raise Declined(HTTPStatus.BAD_REQUEST, "bad_value", "from must be the number that the last page gave as older.")
    return int(text) if text else None


def _no_kafka(error: LogError) -> Declined:
    return Declined(HTTPStatus.SERVICE_UNAVAILABLE, "unavailable", f"{error}.")
