"""The dashboard's routes: its files, and the read model's answers."""

from http import HTTPStatus
from pathlib import Path

import orjson
from aiohttp import web
from aiohttp.typedefs import Handler

from onceward_services.gateway.access import Guard
from onceward_services.gateway.refusals import Refusals
from onceward_services.gateway.relay import Relay
from onceward_services.gateway.replies import Declined, reply

PAGE_FOLDER = Path(__file__).with_name("page")
TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
HEADERS = {
    "Content-Security-Policy": POLICY,
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def dashboard_routes(guard: Guard, relay: Relay, refusals: Refusals) -> list[web.RouteDef]:
    async def overview(request: web.Request) -> web.Response:
        answer = await relay.forward(request)
        if answer.status != HTTPStatus.OK or not isinstance(answer.body, bytes):
            return answer
        return reply(orjson.loads(answer.body) | {"refusals": refusals.view()})

    files = {f"/{file.name}": _file(file) for file in PAGE_FOLDER.iterdir() if file.suffix in TYPES}
    files["/"] = files.pop("/index.html")
    return [
        *(web.get(path, _guarded(guard, handler)) for path, handler in files.items()),
        web.get("/api/overview", _guarded(guard, overview)),
        web.get("/api/trades.csv", _guarded(guard, relay.download), allow_head=False),
        web.get("/api/{view}", _guarded(guard, relay.forward)),
        web.post("/api/commands", _guarded(guard, relay.forward)),
    ]


def _file(path: Path) -> Handler:
    content = path.read_bytes()

    async def serve(_: web.Request) -> web.Response:
        return web.Response(body=content, content_type=TYPES[path.suffix], charset="utf-8")

    return serve


def _guarded(guard: Guard, handler: Handler) -> Handler:
    async def handle(request: web.Request) -> web.StreamResponse:
        try:
            guard.check(request)
            response = await handler(request)
        except Declined as declined:
            response = declined.response()
        if response.status == HTTPStatus.UNAUTHORIZED:
            response.headers["WWW-Authenticate"] = 'Basic realm="onceward"'  # so that the browser asks for the token
        response.headers.update(HEADERS)
        return response

    return handle
