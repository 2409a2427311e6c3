"""The read model runs in a process of its own, so that no rebuild, query or crash of its can hold up a signal."""

import asyncio
import logging
import sys
from collections.abc import AsyncIterator
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import aiohttp
from aiohttp import web
from yarl import URL

from onceward_infra.settings import Settings
from onceward_services.gateway.replies import Declined, body_of

logger = logging.getLogger(__name__)

PEER_HEADER = "Onceward-Peer"
MODEL = URL("http://model")
ANSWERS_PATH = "/answers"
"""Not under /api, so that no request for the dashboard can name a source."""
ANSWER_WITHIN_S = 60
DOWNLOAD_TIMEOUT = aiohttp.ClientTimeout(connect=ANSWER_WITHIN_S, sock_read=ANSWER_WITHIN_S)
START_AGAIN_AFTER_S = 2


class Relay:
    def __init__(self, settings: Settings, seat: Path) -> None:
        self._settings, self._seat = settings, seat
        self._process: asyncio.subprocess.Process | None = None
        # Only this user can enter it. The seat's path could be too long for a socket.
        self._private = TemporaryDirectory(prefix="onceward-")
        self._socket = f"{self._private.name}/model"
        self._session = aiohttp.ClientSession(
            connector=aiohttp.UnixConnector(self._socket), timeout=aiohttp.ClientTimeout(total=ANSWER_WITHIN_S)
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()
        self._private.cleanup()

    def reconfigure(self, settings: Settings) -> None:
        self._settings = settings
        if self._process:
            with suppress(ProcessLookupError):
                self._process.kill()

    async def keep_running(self) -> None:
        while True:
            settings = self._settings
            status = await self._run()
            if settings is self._settings:
                logger.error("The dashboard's read model has ended, and starts again", extra={"status": status})
                await asyncio.sleep(START_AGAIN_AFTER_S)

    async def forward(self, request: web.Request) -> web.Response:
        body, headers = await body_of(request), {PEER_HEADER: request.remote or ""}
        return await self._ask(request.method, request.rel_url, data=body, headers=headers)

    async def answers(self, source: str, signal_id: str) -> web.Response:
        return await self._ask("GET", URL(ANSWERS_PATH).with_query(source=source, id=signal_id))

    async def download(self, request: web.Request) -> web.Response:
        """Passed on piece by piece. If the model fails part-way so does the reply, which no browser takes as whole."""
        try:
            answer = await self._session.get(MODEL.join(request.rel_url), timeout=DOWNLOAD_TIMEOUT)
        except (aiohttp.ClientError, TimeoutError):
            raise _unavailable("") from None

        async def pieces() -> AsyncIterator[bytes]:
            async with answer:
                async for piece in answer.content.iter_any():
                    yield piece

        headers = {"Content-Type": answer.headers["Content-Type"]}
        headers |= {"Content-Disposition": "attachment"} if answer.ok else {}
        return web.Response(status=answer.status, body=pieces(), headers=headers)

    async def _ask(self, method: str, path: URL, **options: Any) -> web.Response:
        try:
            async with self._session.request(method, MODEL.join(path), **options) as answer:
                return web.Response(status=answer.status, body=await answer.read(), content_type=answer.content_type)
        except (aiohttp.ClientError, TimeoutError):
            doubt = " The command may or may not be recorded: give it again." if method == "POST" else ""
            raise _unavailable(doubt) from None

    async def _run(self) -> int:
        """It reads its settings from standard input, and ends with that. A kill loses nothing that it cannot redo."""
        command = [sys.executable, "-P", "-m", "onceward_services.gateway.model", str(self._seat), self._socket]
        process = await asyncio.create_subprocess_exec(*command, stdin=asyncio.subprocess.PIPE, start_new_session=True)
        self._process = process
        try:
            assert process.stdin
            process.stdin.write(self._settings.model_dump_json().encode() + b"\n")
            return await process.wait()
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()


def _unavailable(more: str) -> Declined:
    detail = f"The read model is starting, or waiting for Kafka.{more}"
    return Declined(HTTPStatus.SERVICE_UNAVAILABLE, "unavailable", detail)
