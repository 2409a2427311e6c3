"""Taking secrets out of text that a sender wrote, which need not be JSON."""

import re
from collections.abc import Container

import orjson

MAX_PAYLOAD_CHARS = 2048
MARK = "[redacted]"

_NAME = r"(?:token|secret|pass|pwd|key|sig(?!nal)|auth|credential|cookie|jwt|hmac|session|mnemonic)[\w-]{0,40}"
_VALUE = r"""
    \\"(?:(?!\\").)*(?:\\")?           # a string inside a string
  | "(?:[^"\\]|\\.)*"? | '[^']*'?      # its closing quote may be missing
  | [{\[].*                            # where a structure ends cannot be told in broken JSON
  | [^,&}\r\n]+
"""
_NAMED = re.compile(rf"""({_NAME}(?:[\\"'\s]*[:=>]\s*|\\?["']\s+))(?:{_VALUE})""", re.I | re.S | re.X)
_SHAPED = re.compile(
    r"""
    \b(?:bearer|basic|token|password|secret)[ ]+[^\s"',]+
  | -----BEGIN.*
  | (?<=://)[^/\s"]+(?=@)
  | (?<![\w+/.-])(?=[\w+/.-]*\d)(?=[\w+/.-]*[a-z])[\w+/.-]{20,}=*
  | [a-z]{32,}
    """,
    re.I | re.S | re.X | re.A,
)
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_SECRET_KEY = re.compile(rf'{_NAME}"$', re.I)
_JSON_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"?|[][{}]')


def redact(payload: bytes | str | None, public: Container[str] = ()) -> str:
    """The start of a record, without anything that is named or shaped like a token, key, password or signature.

    What is in `public` is known to be no secret, whatever its shape.
    """
    start = (payload or b"")[:MAX_PAYLOAD_CHARS]
    text = (start.encode(errors="replace") if isinstance(start, str) else start).decode(errors="replace")
    if len(start) == MAX_PAYLOAD_CHARS:
        # The cut may have left too little of a secret to know it by its shape.
        text = re.sub(r"(?<![\w+/.-])[\w+/.-]{1,31}$", "", text) + "…"
    if ("[" in text or "{" in text) and _is_json(payload or b""):
        text = _without_secret_structures(text)
    text = _NAMED.sub(rf'\1"{MARK}"', _CONTROLS.sub("", text))
    return _SHAPED.sub(lambda shaped: shaped[0] if shaped[0] in public else MARK, text)


def _is_json(payload: bytes | str) -> bool:
    try:
        orjson.loads(payload)
    except orjson.JSONDecodeError:
        return False
    return True


def _without_secret_structures(text: str) -> str:
    """In the start of sound JSON a list or an object has an end, so what follows a secret one can stay."""
    kept, keep_from, depth, previous = [], 0, 0, None
    for token in _JSON_TOKEN.finditer(text):
        step = {"[": 1, "{": 1, "]": -1, "}": -1}.get(token[0], 0)
        if depth:
            depth, keep_from = depth + step, token.end()
        elif step > 0 and previous and _is_secret_key(previous[0], text[previous.end() : token.start()]):
            kept.append(f'{text[keep_from : token.start()]}"{MARK}"')
            depth = 1
        previous = token
    return "".join(kept) + ("…" if depth else text[keep_from:])


def _is_secret_key(token: str, follows: str) -> bool:
    return follows.strip() == ":" and _SECRET_KEY.search(token) is not None
