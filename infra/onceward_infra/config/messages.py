"""From pydantic's errors to one sentence for the config's author."""

import re
from collections.abc import Collection
from difflib import get_close_matches

from pydantic import ValidationError

from onceward_infra.settings import Account, Alerts, Egress, Http, InstanceSettings, Kafka, Settings, Source
from onceward_schemas.policy import Policy

KEYS_BY_TABLE: dict[str, Collection[str]] = {
    "[kafka]": Kafka.model_fields,
    "[http]": Http.model_fields,
    "[instance]": InstanceSettings.model_fields,
    "[alerts]": Alerts.model_fields,
    "[policy]": Policy.model_fields,
    "[accounts.NAME]": (Account.model_fields.keys() - {"name", "policy"}) | Policy.model_fields.keys(),
    "the top of the file": Settings.model_fields,
    "[sources.NAME]": Source.model_fields,
    "[egress.NAME]": Egress.model_fields,
}

_SECRET_KEY = re.compile(r"(api)?[_-]?(key|secret|secret_?key|token|password|passphrase)", re.IGNORECASE)
_EXPECTED = {
    "tuple_type": 'must be a list, such as ["a", "b"]',
    "decimal_type": "must be a number",
    "decimal_parsing": "must be a plain number, with no unit or separator",
    "float_parsing": "must be a plain number, with no unit or separator",
    "string_type": "must be text in quotes",
    "missing": "is required",
}


class Sentence(ValueError):
    """A validator's fault that is already a whole message. Any other `ValueError` continues the name of its key."""


def explain(invalid: ValidationError) -> str:
    # An unknown key comes first, since a misspelt one is also the cause of one that is missing.
    error = min(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")
    path = [part if part.isprintable() else repr(part) for part in error["loc"] if isinstance(part, str)]
    if len(path) > 3:
        del path[2]  # An account's keys of `[policy]` are written in its own table.
    name, cause = ".".join(path), error.get("ctx", {}).get("error")
    if isinstance(cause, Sentence):
        return str(cause)
    if cause is not None:
        is_of_a_table = len(path) == _header(path).count(".") + 1 and path[0] != "data_dir"
        return f"{name}{'.' if is_of_a_table else ' '}{cause}."
    if error["type"] == "extra_forbidden":
        return _unknown_key(name, str(error["loc"][-1]), _header(path[:-1]))
    if error["type"] in ("model_type", "dict_type"):
        return f"{name} must be a table, under a line {_header(path)}."
    expected = _EXPECTED.get(error["type"]) or re.sub(r"^\w+ should", "must", error["msg"])
    return f"{name} {expected}."


def _header(path: list[str]) -> str:
    if not path:
        return "the top of the file"
    return f"[{path[0]}.NAME]" if path[0] in ("accounts", "sources", "egress") else f"[{path[0]}]"


def _unknown_key(name: str, key: str, header: str) -> str:
    if header == "[kafka]" and key.lower().endswith("password"):
        return f"{name}: secrets never stand in the config. Use sasl_password_env or sasl_password_file."
    if key == "token" and "token_env" in KEYS_BY_TABLE[header]:
        return f"{name}: secrets never stand in the config. Use token_env or token_file."
    if _SECRET_KEY.fullmatch(key):
        return (
            f"{name}: secrets never stand in the config. Name where an account's are kept, "
            "with api_key_env, secret_env and passphrase_env, or the same names ending in _file."
        )
    if place := next((place for place, keys in KEYS_BY_TABLE.items() if key in keys), None):
        return f"Unknown key {name}. It belongs under {place}."
    near = get_close_matches(key.lower(), list(KEYS_BY_TABLE[header]), n=1)
    return f"Unknown key {name}." + (f" Did you mean {near[0]}?" if near else "")
