"""A chat server's webhook, on loopback."""

import asyncio
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.test_utils import TestServer


class Chat:
    def __init__(self, refusals):
        self.url, self.said, self.refusals = "", [], refusals

    async def take(self, request):
        if self.refusals:
            self.refusals -= 1
            return web.Response(status=500)
        self.said.append((await request.json())["text"])
        return web.Response(text="ok")

    async def hears(self, *words):
        async with asyncio.timeout(90):
            while not all(any(word in text for text in self.said) for word in words):
                await asyncio.sleep(0.05)


@asynccontextmanager
async def chat_server(path="hook", refusals=0):
    chat, app = Chat(refusals), web.Application()
    app.router.add_post(f"/{path}", chat.take)
    async with TestServer(app) as server:
        chat.url = str(server.make_url(f"/{path}"))
        yield chat
