"""A venue's error message may quote the request, and what it says goes into the journal, results and the log."""

import re
from collections.abc import Collection
from typing import Any

from onceward_schemas.redaction import MARK

MESSAGE_FIELDS = ("message", "msg", "retMsg", "sMsg", "errorMessage", "error", "detail")
"""Where a reply has the venue's own words."""
SHORTEST_SECRET = 7
"""A passphrase can be this short. Anything shorter is a paper account's name, which may well be a word."""
SIGNATURE = re.compile(r"[A-Za-z0-9+/%]{86,}=*|[0-9a-fA-F]{64,}|[A-Za-z0-9+/]{43}=")
"""By a private key, which may be URL-encoded, or an HMAC in hex or in base64."""


def redacted(body: Any, secrets: Collection[str]) -> Any:
    """Only messages and sentences are touched, so no id or amount can change."""
    if not isinstance(body, dict):
        return body
    fields = {name: redacted_text(value, secrets) if _is_words(name, value) else value for name, value in body.items()}
    match fields.get("data"):
        case [{"sMsg": _} as row]:  # OKX answers for each order in a row of its own.
            fields["data"] = [redacted(row, secrets)]
    return fields


def _is_words(name: str, value: object) -> bool:
    return isinstance(value, str) and (name in MESSAGE_FIELDS or " " in value)


def redacted_text(text: str, secrets: Collection[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= SHORTEST_SECRET:
            text = text.replace(secret, MARK)
    return SIGNATURE.sub(MARK, text)
