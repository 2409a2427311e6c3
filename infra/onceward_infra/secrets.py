"""Kafka's password, and the accounts' API keys and secrets, each read only by the processes that use it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from onceward_infra.errors import Refusal
from onceward_infra.ports import is_private_url
from onceward_infra.private_keys import UnusableKey, looks_like_a_key, pem_for
from onceward_infra.settings import Account, Alerts, Egress, Kafka, Settings

MIN_TOKEN_CHARS = 16


@dataclass(frozen=True, repr=False)
class Credentials:
    key: str
    secret: str
    """For HMAC, or a private key as `pem_for` writes it."""
    passphrase: str = ""
    account_id: str = ""
    testnet: bool = False
    """A key is good on one network only."""

    def __repr__(self) -> str:
        return "Credentials(hidden)"


def credentials(account: Account) -> Credentials:
    if account.venue == "paper" and not (account.api_key_env or account.api_key_file):
        key = quote(account.name, safe="")
        return Credentials(key, f"paper-{key}")
    where = f"accounts.{account.name}"
    passphrase = account.passphrase_env, account.passphrase_file
    return Credentials(
        _read_api_key(account),
        "" if account.venue == "oanda" else _read_secret(account),
        _read(f"{where}.passphrase", *passphrase) if any(passphrase) else "",
        account.account_id or "",
        account.testnet,
    )


def kafka_password(kafka: Kafka) -> str:
    return _read("kafka.sasl_password", kafka.sasl_password_env, kafka.sasl_password_file)


def webhook_url(alerts: Alerts) -> str | None:
    if not (alerts.webhook_url_env or alerts.webhook_url_file):
        return None
    text = _read("alerts.webhook_url", alerts.webhook_url_env, alerts.webhook_url_file)
    if is_private_url(text):
        return text
    raise Refusal("The URL that [alerts] names must start with https://, or with http:// for this machine only.")


def proxy_url(name: str, egress: Egress) -> str | None:
    places = egress.proxy_url_env, egress.proxy_url_file
    return _read(f"egress.{name}.proxy_url", *places) if any(places) else None


class Keyring(NamedTuple):
    keys: dict[str, Credentials]
    """Those that could be read."""
    faults: dict[str, str]
    """By account: why it must take no entries."""


def read_keyring(settings: Settings) -> Keyring:
    """One account's key never stops another. Two that share one would each take the other's position for foreign."""
    keyring, holders = Keyring({}, {}), dict[tuple[str, str], str]()
    for name, account in settings.accounts.items():
        try:
            keys = keyring.keys[name] = credentials(account)
        except Refusal as refusal:
            keyring.faults[name] = str(refusal)
            continue
        # One OANDA token serves all of its owner's accounts.
        if (holder := holders.setdefault((account.endpoint, account.account_id or keys.key), name)) != name:
            what = "account_id" if account.account_id else "API key"
            keyring.faults[holder] = keyring.faults[name] = (
                f"The accounts {holder!r} and {name!r} have the same {what} on {account.venue}. "
                "Give each its own account at the venue, or remove one."
            )
    return keyring


def check_credentials(settings: Settings) -> None:
    """Refuses a start at which no account could trade, which is a fault in the set-up and not in one customer's key."""
    faults = read_keyring(settings).faults
    if faults and len(faults) == len(settings.accounts):
        raise Refusal(next(iter(faults.values())))


def read_token(where: str, variable: str | None, file: Path | None) -> str:
    token = _read(f"{where}.token", variable, file)
    if len(token) < MIN_TOKEN_CHARS:
        raise Refusal(f"The token of {where} has under {MIN_TOKEN_CHARS} characters. Try `openssl rand -hex 24`.")
    return token


def _read_secret(account: Account) -> str:
    source, text = _read_text(f"accounts.{account.name}.secret", account.secret_env, account.secret_file)
    try:
        return pem_for(account.venue, text) if looks_like_a_key(text) else _one_line(source, text)
    except UnusableKey as fault:
        raise Refusal(f"{source} {fault}.") from None


def _read_api_key(account: Account) -> str:
    source, text = _read_text(f"accounts.{account.name}.api_key", account.api_key_env, account.api_key_file)
    if looks_like_a_key(text):  # It would be sent in a header.
        advice = "It must hold the API key that the venue showed. A private key goes in secret_env or secret_file."
        raise Refusal(f"{source} holds a PEM key. {advice}")
    return _one_line(source, text)


def _read(setting: str, variable: str | None, file: Path | None) -> str:
    return _one_line(*_read_text(setting, variable, file))


def _read_text(setting: str, variable: str | None, file: Path | None) -> tuple[str, str]:
    """Where it is kept, as the start of a sentence, and the text."""
    if variable:
        source, text = f"The environment variable {variable} ({setting}_env)", os.environ.get(variable)
        if text is None:
            raise Refusal(f"{source} is not set.")
    elif file:
        source = f"The file {file} ({setting}_file)"
        try:
            text = file.read_text(encoding="utf-8-sig")
        except OSError as error:
            raise Refusal(f"{source} cannot be read: {error.strerror}.") from None
        except UnicodeDecodeError:
            raise Refusal(f"{source} is not UTF-8 text.") from None
    else:
        raise Refusal(f"{setting}_env or {setting}_file is required.")
    text = text.strip()
    if not text:
        raise Refusal(f"{source} is empty.")
    return source, text


def _one_line(source: str, text: str) -> str:
    if not (text.isascii() and text.isprintable()):  # an HTTP library would refuse it as a header, and quote it
        raise Refusal(f"{source} must hold one line of plain ASCII, and nothing else.")
    return text
