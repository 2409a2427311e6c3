"""A venue's error message may quote the request, and what it says goes into the journal, results and the log."""

import re
from collections.abc import Collection
from typing import Any

from onceward_schemas.redaction import MARK

SHORTEST_SECRET = 16
"""A paper account's key is its name, which may be any word."""
_SIGNATURE = re.compile(r"[0-9a-fA-F]{64,}|[A-Za-z0-9+/]{43}=")


def redacted(body: Any, secrets: Collection[str]) -> Any:
    """Only sentences are touched, so no id or amount can change."""
    if not isinstance(body, dict):
        return body
    return {
        key: redacted_text(text, secrets) if isinstance(text, str) and " " in text else text
        for key, text in body.items()
    }


def redacted_text(text: str, secrets: Collection[str]) -> str:
    for secret in secrets:
        if len(secret) >= SHORTEST_SECRET:
            text = text.replace(secret, MARK)
    return _SIGNATURE.sub(MARK, text)
