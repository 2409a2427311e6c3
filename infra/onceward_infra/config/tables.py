"""The config file as it is written: the settings' models, with the rules that a person's file must meet."""

import re
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from pydantic import Field, ValidationInfo, field_validator, model_validator

from onceward_infra.config.base import Table, read_path
from onceward_infra.config.egress import EgressTable, check_tables, name_as_written
from onceward_infra.config.kafka import SERVER, KafkaTable
from onceward_infra.config.messages import Sentence
from onceward_infra.ports import is_loopback
from onceward_infra.settings import Account, Alerts, Http, InstanceSettings, Settings, Source
from onceward_infra.venue_hosts import HOSTS, TESTNET_IS_DEMO, hosts_of
from onceward_schemas import values
from onceward_schemas.policy import Policy
from onceward_schemas.signal import Level

MAX_STOP_PERCENT = 50
SECRETS = ("api_key", "secret", "passphrase")
SECRETS_BY_VENUE = {"okx": SECRETS, "oanda": ("api_key",)}
REGION_ALIASES = {"global": None, "eu": "eea", "uae": "ae", "usa": "us"}
OWN_KEYS = Account.model_fields.keys() - {"name", "policy"}
"""Of an account's table. Any other is laid over `[policy]`."""


class InstanceTable(InstanceSettings, Table):
    pass


class HttpTable(Http, Table):
    @field_validator("trace_url")
    @classmethod
    def _check_trace_url(cls, url: str) -> str:
        if not re.fullmatch(r"https?://\S*\{trace_id\}\S*", url):
            raise ValueError('must be a URL with {trace_id}, such as "http://localhost:16686/trace/{trace_id}"')
        return url


class AlertsTable(Alerts, Table):
    @model_validator(mode="before")
    @classmethod
    def _holds_no_url(cls, table: object) -> object:
        written = table.values() if isinstance(table, dict) else ()
        if any(str(value).strip().lower().startswith(("http://", "https://")) for value in written):
            raise Sentence(
                "alerts: a webhook's URL is a secret. Name where it is, in webhook_url_env or webhook_url_file."
            )
        return table

    @model_validator(mode="after")
    def _has_somewhere_to_announce(self) -> Self:
        if self.announce_trades and not (self.webhook_url_env or self.webhook_url_file):
            raise ValueError("announce_trades needs webhook_url_env or webhook_url_file")
        return self


class PolicyTable(Policy, Table):
    @field_validator("default_stop_loss", mode="before")
    @classmethod
    def _read_distance(cls, value: object) -> Level:
        found = re.fullmatch(r"\s*(\d*\.?\d+)\s*%\s*", str(value))
        if not found or not 0 < Decimal(found[1]) <= MAX_STOP_PERCENT:
            raise ValueError(f'must be a percentage above 0 and up to {MAX_STOP_PERCENT}, such as "2%"')
        return Level(value=Decimal(found[1]), relative=True)

    @field_validator("allowed_symbols")
    @classmethod
    def _in_upper_case(cls, symbols: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(symbol.upper() for symbol in symbols)

    @field_validator("size_multipliers")
    @classmethod
    def _by_folded_name(cls, multipliers: dict[str, Decimal]) -> dict[str, Decimal]:
        folded = {values.strategy(name).casefold(): multiplier for name, multiplier in multipliers.items()}
        if len(folded) < len(multipliers):
            raise ValueError("has two strategies that differ only by case or spaces. Keep one")
        return folded

    @field_validator("leverage", "max_leverage", mode="before")
    @classmethod
    def _read_leverage(cls, value: object) -> Decimal:
        return values.leverage(value)

    @field_validator("margin_mode", mode="before")
    @classmethod
    def _read_margin_mode(cls, value: object) -> str:
        return values.keyword(value, "cross", "isolated")

    @model_validator(mode="after")
    def _is_within_its_own_limit(self) -> Self:
        if self.leverage and self.max_leverage and self.leverage > self.max_leverage:
            raise ValueError("leverage is above max_leverage")
        return self


class AccountTable(Account, Table):
    policy: PolicyTable

    @field_validator("venue")
    @classmethod
    def _in_lower_case(cls, venue: str) -> str:
        return venue.lower()

    @field_validator("groups")
    @classmethod
    def _each_once(cls, groups: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(groups))

    @field_validator("region")
    @classmethod
    def _read_region(cls, region: str) -> str | None:
        return REGION_ALIASES.get(region.lower(), region.lower())

    @field_validator("base_url", mode="before")
    @classmethod
    def _read_base_url(cls, value: object) -> str:
        return _read_origin(value, "http")

    @field_validator("stream_url", mode="before")
    @classmethod
    def _read_stream_url(cls, value: object) -> str:
        return _read_origin(value, "ws")

    @model_validator(mode="before")
    @classmethod
    def _read_demo(cls, table: object) -> object:
        """Demo trading is a test network. Where it is the only one, either key gives the same endpoint."""
        if not isinstance(table, dict) or "demo" not in table:
            return table
        if not isinstance(table["demo"], bool):
            raise ValueError("demo must be true or false, with no quotes")
        if not table["demo"]:
            return table
        is_the_testnet = str(table.get("venue")).strip().lower() in TESTNET_IS_DEMO
        if "testnet" in table and not (is_the_testnet and table["testnet"] is True):
            raise ValueError("demo and testnet are both set. Keep the one for the network where the key was made")
        return table | {"testnet": True, "demo": not is_the_testnet}

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        is_live = self.venue != "paper"
        if is_live or any(map(self.names, SECRETS)):
            for secret in SECRETS_BY_VENUE.get(self.venue, ("api_key", "secret")):
                if not self.names(secret):
                    raise ValueError(f"{secret}_env or {secret}_file is required")
        if is_live and self.policy.max_order_notional is None:
            raise ValueError("max_order_notional is required: the most that one order may be worth, in dollars")
        return self

    @model_validator(mode="after")
    def _suits_its_venue(self) -> Self:
        if self.venue == "paper" and self.testnet:
            raise ValueError(f"{self.network} is for real venues. The paper venue has no test network")
        if self.venue != "oanda":
            if self.account_id:
                raise ValueError("account_id is for OANDA only. Elsewhere the API key says which account it is")
        elif self.names("secret"):
            advice = "Give the access token by api_key_env or api_key_file alone."
            raise Sentence(f"accounts.{self.name}: OANDA has no secret. {advice}")
        elif not self.account_id:
            raise ValueError('account_id is required on OANDA, such as "101-004-1234567-001"')
        elif self.policy.on_unprotected == "alert":
            raise ValueError('on_unprotected must be "close": a forex position is never kept without a stop')
        return self

    @model_validator(mode="after")
    def _has_hosts(self) -> Self:
        known = HOSTS.get(self.venue, ())
        regions = dict.fromkeys(hosts.region or "global" for hosts in known)
        if self.region and len(regions) < 2:
            regional = (venue for venue, each in HOSTS.items() if any(hosts.region for hosts in each))
            raise ValueError(f'region is for {_quoted(regional)}, and venue is "{self.venue}". Elsewhere, set base_url')
        if self.region and self.region not in regions:
            raise ValueError(f"region must be one of {_quoted(regions)} on {self.venue}")
        if self.demo and not known:
            raise ValueError(f"demo is not known on {self.venue}. For its test network, set testnet")
        if known and not hosts_of(self):
            having = (hosts.region or "global" for hosts in known if hosts.network == self.network)
            raise ValueError(f"{self.network} on {self.venue} exists only where region is {_quoted(having)}")
        if self.stream_url and not known and self.venue != "paper":
            raise ValueError(f"stream_url is for {', '.join(HOSTS)} and paper. Other venues are only polled")
        return self


class SourceTable(Source, Table):
    @field_validator("strategy")
    @classmethod
    def _read_strategy(cls, name: str) -> str:
        return values.strategy(name)

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if not self.names("token"):
            raise ValueError("token_env or token_file is required")
        if not self.model_fields_set & {"accounts", "groups"}:
            raise ValueError("accounts is required, or groups: the only ones that this source may trade")
        return self


class ConfigFile(Settings):
    kafka: KafkaTable = KafkaTable()
    http: HttpTable = HttpTable()
    instance: InstanceTable = InstanceTable()
    alerts: AlertsTable = AlertsTable()
    policy: PolicyTable = PolicyTable()
    egress: dict[str, EgressTable] = Field(default_factory=dict)
    accounts: dict[str, AccountTable] = Field(default_factory=dict)
    sources: dict[str, SourceTable] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _lay_accounts_over_the_policy(cls, file: dict[str, Any]) -> dict[str, Any]:
        file = {"data_dir": str(Settings().data_dir), "policy": {}, "accounts": {}} | file
        policy = file["policy"] if isinstance(file["policy"], dict) else {}
        if isinstance(file["accounts"], dict):
            file["accounts"] = {name: _account(name, table, policy) for name, table in file["accounts"].items()}
        return file

    @field_validator("data_dir", mode="before")
    @classmethod
    def _read_data_dir(cls, value: object, info: ValidationInfo) -> Path:
        return read_path(value, info.context)

    @field_validator("egress")
    @classmethod
    def _check_egress(cls, tables: dict[str, EgressTable], info: ValidationInfo) -> dict[str, EgressTable]:
        check_tables(tables, info.data.get("instance", InstanceTable()).egress)
        _check_distinct("egresses", tables)
        return tables

    @field_validator("accounts")
    @classmethod
    def _check_accounts(cls, accounts: dict[str, AccountTable], info: ValidationInfo) -> dict[str, AccountTable]:
        _check_distinct("accounts", accounts)
        _check_distinct("groups", (group for account in accounts.values() for group in account.groups))
        known = {name.casefold(): name for name in info.data.get("egress", ())}
        return {name: _with_egress_as_named(account, known) for name, account in accounts.items()}

    @field_validator("sources")
    @classmethod
    def _check_sources(cls, sources: dict[str, SourceTable], info: ValidationInfo) -> dict[str, SourceTable]:
        _check_distinct("sources", sources)
        known = {account.casefold(): account for account in info.data.get("accounts", ())}
        return {name: _with_accounts_as_named(name, source, known) for name, source in sources.items()}


def _account(name: str, table: object, policy: dict[str, Any]) -> object:
    if not name or name != name.strip() or not name.isprintable():
        raise Sentence(f"The account name {name!r} must be printable text with no spaces around it.")
    if not isinstance(table, dict):
        return table
    own = {key: value for key, value in table.items() if key in OWN_KEYS}
    return own | {"name": name, "policy": policy | {key: value for key, value in table.items() if key not in own}}


def _read_origin(value: object, plain: str) -> str:
    """`plain` is the scheme without TLS."""
    malformed = ValueError(f'must be a scheme, a host and perhaps a port, such as "{plain}s://venue.example:8443"')
    try:
        url = urlsplit(str(value).strip())
        host, port = url.hostname, url.port
    except ValueError:
        raise malformed from None
    if "@" in url.netloc:
        raise ValueError("must not hold a user name or a password")
    if url.scheme not in (plain, f"{plain}s") or not host or port == 0 or not SERVER.fullmatch(url.netloc):
        raise malformed
    if url.path.strip("/") or url.query or url.fragment:
        raise ValueError("replaces only the origin of the venue's URLs. Take out what follows the host and port")
    if url.scheme == plain and not is_loopback(host):
        raise ValueError(f"would send the API key unencrypted. Use {plain}s, or {plain} to this machine only")
    return f"{url.scheme}://{url.netloc.lower()}"


def _quoted(names: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)


def _with_egress_as_named(account: AccountTable, known: dict[str, str]) -> AccountTable:
    if account.egress is None:
        return account
    return account.model_copy(update={"egress": name_as_written(account.name, account.egress, known)})


def _with_accounts_as_named(name: str, source: SourceTable, known: dict[str, str]) -> SourceTable:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", name):
        raise Sentence(f"The source name {name!r} is part of a URL. Use up to 64 letters, digits, '.', '_' or '-'.")
    for account in source.accounts:
        if account.casefold() not in known:
            raise Sentence(f"sources.{name}.accounts names {account!r}, which is not an account in this config.")
    return source.model_copy(update={"accounts": tuple(known[account.casefold()] for account in source.accounts)})


def _check_distinct(what: str, names: Iterable[str]) -> None:
    first: dict[str, str] = {}
    for name in names:
        other = first.setdefault("".join(name.casefold().split()), name)
        if other != name:
            raise Sentence(f"The {what} {other!r} and {name!r} differ only by case or spaces. Rename one.")
