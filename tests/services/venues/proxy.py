"""An HTTP proxy on loopback. Whatever it is asked for, it connects only to the one port that it was given."""

import asyncio
import re
from base64 import b64encode
from contextlib import suppress

PASSWORD = "s3cr@t/pass#word"
LOGIN = b64encode(f"trader:{PASSWORD}".encode()).decode()


def shows_the_password(text):
    return "s3cr" in text or LOGIN[:20] in text


class Proxy:
    """Its connections leave from `source`. With none it is a relay: no login, and its caller's address."""

    def __init__(self, port, source=None, tls=None):
        self._port, self._source, self._tls = port, source, tls
        self.calls = []
        """The caller's address and first request, for each connection."""
        self.refusal = None
        """A status to answer with, in a text that quotes the request."""
        self.hangs = self.loses_replies = self.refuses_streams = False
        self._connections = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=self._tls)
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"{'https' if self._tls else 'http'}://trader:{PASSWORD}@127.0.0.1:{self.port}"
        return self

    async def __aexit__(self, *_):
        await self.stop()

    async def stop(self):
        self._server.close()
        await self.hang_up()

    async def hang_up(self):
        for task in self._connections:
            task.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    @property
    def streams(self):
        return [address for address, head in self.calls if "websocket" in head.lower()]

    def _is_barred(self, request):
        return self.refuses_streams and "websocket" in request.lower()

    async def _serve(self, reader, writer):
        self._connections.add(asyncio.current_task())
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            head, caller = (await reader.readuntil(b"\r\n\r\n")).decode(), writer.get_extra_info("peername")[0]
            self.calls.append((caller, head))
            if self.hangs:
                await reader.read()
            elif (
                status := self.refusal
                or (self._is_barred(head) and 403)
                or (self._source and LOGIN not in head and 407)
            ):
                text = " ".join(re.findall(r"Proxy-Authorization: .*", head))
                writer.write(f"HTTP/1.1 {status} No\r\nConnection: close\r\n\r\n{text}".encode())
            else:
                await self._pass_on(head, reader, writer, self._source or caller)
        writer.close()

    async def _pass_on(self, head, reader, writer, source):
        replies, onward = await asyncio.open_connection("127.0.0.1", self._port, local_addr=(source, 0))
        if head.startswith("CONNECT"):
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        else:
            onward.write(head.encode())

        async def forward():
            with suppress(OSError):
                while (data := await reader.read(65_536)) and not self._is_barred(data.decode("latin-1")):
                    onward.write(data)
            onward.close()

        forwarding = asyncio.create_task(forward())
        try:
            while (data := await replies.read(65_536)) and not self.loses_replies:
                writer.write(data)
        finally:
            forwarding.cancel()
            onward.close()
