"""What a reply says of itself: ccxt's verdict, and the venue's own code and words."""

import orjson

from onceward_schemas.values import printable
from onceward_services.venues.generic.wire import template
from onceward_services.venues.transport.redaction import MESSAGE_FIELDS
from onceward_services.venues.transport.unreadable import quote
from onceward_services.venues.transport.wire import Reply

CODES = ("label", "code", "retCode", "returnCode")
LONGEST_CODE, LONGEST_MESSAGE = 40, 200


def verdict(exchange_id: str, reply: Reply) -> Exception | None:
    """The error that ccxt finds in a reply's body. Only its type may be shown."""
    text = orjson.dumps(reply.body).decode()
    try:
        template(exchange_id).handle_errors(reply.status, "", "", "GET", reply.headers, text, reply.body, {}, None)
    except Exception as error:
        return error
    return None


def code_of(reply: Reply) -> str:
    return _first(reply, CODES)[:LONGEST_CODE]


def explain(exchange_id: str, reply: Reply) -> str:
    error = verdict(exchange_id, reply)
    # Bybit's text for a bad signature goes on to quote what was signed.
    message = _first(reply, MESSAGE_FIELDS).partition("origin_string")[0][:LONGEST_MESSAGE]
    if message or code_of(reply):
        return printable(f"The venue answered {code_of(reply) or f'HTTP {reply.status}'}: {message}".removesuffix(": "))
    if error:
        return f"The venue answered HTTP {reply.status}, which ccxt reads as {type(error).__name__}."
    return quote(reply)


def _first(reply: Reply, names: tuple[str, ...]) -> str:
    body = reply.body if isinstance(reply.body, dict) else {}
    return next((str(body[name]) for name in names if isinstance(body.get(name), str | int) and body[name]), "")
