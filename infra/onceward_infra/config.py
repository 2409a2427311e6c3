"""Reads the config file. Each fault is one line that names its key, and never its value, which could be a secret."""

import re
import tomllib
from collections.abc import Iterable
from decimal import Decimal
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from pydantic import ValidationError

from onceward_infra.errors import Refusal
from onceward_infra.ports import is_loopback, is_private_url
from onceward_infra.settings import (
    SENT_AS_IT_IS,
    Account,
    Alerts,
    Http,
    Instance,
    Kafka,
    Policy,
    Section,
    Settings,
    Source,
)
from onceward_schemas.signal import Level

Table = dict[str, Any]
S = TypeVar("S", bound=Section)

ACCOUNT_KEYS = (Account.model_fields.keys() - {"name", "policy"}) | Policy.model_fields.keys()
KEYS_BY_TABLE = {
    "[kafka]": Kafka.model_fields,
    "[http]": Http.model_fields,
    "[instance]": Instance.model_fields,
    "[alerts]": Alerts.model_fields,
    "[policy]": Policy.model_fields,
    "[accounts.NAME]": ACCOUNT_KEYS,
    "the top of the file": Settings.model_fields,
    "[sources.NAME]": Source.model_fields,
}
MAX_STOP_PERCENT = 50
OIDC_KEYS = ("sasl_token_url", "sasl_scope", "sasl_extensions")
SOURCES = ("api_key", "secret", "passphrase")
SOURCES_BY_VENUE = {"okx": SOURCES, "oanda": ("api_key",)}

_SECRET_KEY = re.compile(r"(api)?[_-]?(key|secret|secret_?key|token|password|passphrase)", re.IGNORECASE)
_LOOKS_LIKE_A_SECRET = re.compile(r"(?=.*\d)[A-Za-z0-9+=-]{30,}")
_SERVER = re.compile(r"(?:[\w.-]+|\[[0-9A-Fa-f:]+\])(?::(\d{1,5}))?")
_SERVER_PORT = re.compile(r":\d+$")
_EXPECTED = {
    "tuple_type": 'must be a list, such as ["a", "b"]',
    "decimal_type": "must be a number",
    "decimal_parsing": "must be a plain number, with no unit or separator",
    "float_parsing": "must be a plain number, with no unit or separator",
    "path_type": "must be a path in quotes",
    "string_type": "must be text in quotes",
    "missing": "is required",
}


def load_settings(path: Path) -> Settings:
    document = _read(path)
    try:
        return _settings(document, path.absolute().parent)
    except Refusal as fault:
        raise Refusal(f"{path}: {fault}") from None


def _read(path: Path) -> Table:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        raise Refusal(f"There is no config at {path}. Run `onceward init`, or pass --config FILE.") from None
    except OSError as error:
        raise Refusal(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise Refusal(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise Refusal(f"{path} is not valid TOML: {error}.") from None
    except (ValueError, RecursionError):
        raise Refusal(f"{path} has a number that is too long, or a value that is nested too deep.") from None


def _settings(document: Table, home: Path) -> Settings:
    _check_keys(document, Settings.model_fields, "")
    shared = _table(document, "policy")
    policy = _policy(shared, "policy.")
    tables = _table(document, "accounts")
    accounts = {name: _account(name, _table(tables, name, "accounts."), shared, home) for name in tables}
    _check_distinct("accounts", accounts)
    _check_distinct("groups", (group for account in accounts.values() for group in account.groups))
    senders = _table(document, "sources")
    _check_distinct("sources", senders)
    return Settings(
        data_dir=_path(document.get("data_dir", str(Settings().data_dir)), home, "data_dir"),
        kafka=_kafka(_table(document, "kafka"), home),
        http=_http(_table(document, "http"), home),
        instance=_section(Instance, _table(document, "instance"), "instance."),
        alerts=_alerts(_table(document, "alerts"), home),
        policy=policy,
        accounts=accounts,
        sources={name: _source(name, _table(senders, name, "sources."), accounts, home) for name in senders},
    )


def _kafka(table: Table, home: Path) -> Kafka:
    if "bootstrap_servers" in table:
        table = table | {"bootstrap_servers": _servers(table["bootstrap_servers"])}
    _check_keys(table, Kafka.model_fields, "kafka.")
    _check_source(table, "sasl_password", "kafka.")
    paths = {key: _path(value, home, f"kafka.{key}") for key, value in table.items() if key.endswith("_file")}
    names = {key: str(table[key]).upper() for key in ("security_protocol", "sasl_mechanism") if key in table}
    kafka = _section(Kafka, table | paths | names, "kafka.")
    _check_security(kafka)
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,199}", kafka.topic_prefix):
        raise Refusal("kafka.topic_prefix must be a letter or digit, then up to 199 letters, digits, '.', '_' or '-'.")
    return kafka


def _check_security(kafka: Kafka) -> None:
    """A key that the protocol would ignore is refused: its author believes in a protection that is not there."""
    for key in sorted(kafka.model_fields_set):
        if (key.startswith("sasl_") and not kafka.uses_sasl) or (key.startswith("ssl_") and not kafka.uses_tls):
            wanted = "SASL_SSL" if kafka.uses_sasl or kafka.sasl_username or key.startswith("sasl_") else "SSL"
            raise Refusal(
                f'kafka.{key} has no effect over {kafka.security_protocol}. Set security_protocol = "{wanted}".'
            )
    required: Table = {"bootstrap_servers": kafka.bootstrap_servers} if kafka.uses_tls or kafka.uses_sasl else {}
    if kafka.uses_sasl:
        required["sasl_mechanism"] = kafka.sasl_mechanism
    if kafka.uses_sasl and not kafka.sasl_aws_region:
        required["sasl_username"] = kafka.sasl_username
        required["sasl_password_env or sasl_password_file"] = kafka.sasl_password_env or kafka.sasl_password_file
    if missing := [key for key, given in required.items() if not given]:
        raise Refusal(f"kafka.{missing[0]} is required with {kafka.security_protocol}.")
    if kafka.ssl_key_file and not kafka.ssl_cert_file:
        raise Refusal("kafka.ssl_cert_file is required with ssl_key_file.")
    _check_oauth(kafka)
    if (secret := SENT_AS_IT_IS.get(kafka.sasl_mechanism or "")) and not kafka.uses_tls:
        hosts = [_SERVER_PORT.sub("", server).strip("[]") for server in str(kafka.bootstrap_servers).split(",")]
        if not all(map(is_loopback, hosts)):
            raise Refusal(
                f"kafka.sasl_mechanism {kafka.sasl_mechanism} would send the {secret} unencrypted. "
                'Set security_protocol = "SASL_SSL".'
            )


def _check_oauth(kafka: Kafka) -> None:
    given = kafka.model_fields_set
    if kafka.sasl_mechanism != "OAUTHBEARER":
        if misplaced := sorted(given & {"sasl_aws_region", *OIDC_KEYS}):
            raise Refusal(f'kafka.{misplaced[0]} is only for sasl_mechanism = "OAUTHBEARER".')
    elif kafka.sasl_aws_region:
        if misplaced := sorted(given & {"sasl_username", "sasl_password_env", "sasl_password_file", *OIDC_KEYS}):
            raise Refusal(f"kafka.{misplaced[0]} has no effect with sasl_aws_region, which uses AWS's credentials.")
    elif not kafka.sasl_token_url:
        raise Refusal("kafka.sasl_token_url is required with OAUTHBEARER, or sasl_aws_region on Amazon MSK.")
    elif not is_private_url(kafka.sasl_token_url):
        raise Refusal("kafka.sasl_token_url must start with https://, or with http:// for this machine only.")
    if not all(re.fullmatch(r"[A-Za-z]+=[!-~]+", extension) for extension in kafka.sasl_extensions):
        raise Refusal('kafka.sasl_extensions must be a list such as ["logicalCluster=lkc-1"].')


def _servers(value: object) -> str:
    servers = [str(server).strip() for server in (value if isinstance(value, list) else str(value).split(","))]
    matches = [_SERVER.fullmatch(server) for server in servers]
    if isinstance(value, str | list) and matches and all(m and 0 < int(m[1] or 9092) < 65536 for m in matches):
        return ",".join(servers)
    raise Refusal('kafka.bootstrap_servers must look like "host:9092,other:9092". Leave it out for the local broker.')


def _http(table: Table, home: Path) -> Http:
    http = _section(Http, _with_token(table, "http.", home), "http.")
    if http.trace_url and not re.fullmatch(r"https?://\S*\{trace_id\}\S*", http.trace_url):
        raise Refusal(
            'http.trace_url must be a URL with {trace_id}, such as "http://localhost:16686/trace/{trace_id}".'
        )
    return http


def _alerts(table: Table, home: Path) -> Alerts:
    if any(str(value).strip().lower().startswith(("http://", "https://")) for value in table.values()):
        raise Refusal("alerts: a webhook's URL is a secret. Name where it is, in webhook_url_env or webhook_url_file.")
    _check_keys(table, Alerts.model_fields, "alerts.")
    _check_source(table, "webhook_url", "alerts.")
    paths = {key: _path(value, home, f"alerts.{key}") for key, value in table.items() if key.endswith("_file")}
    return _section(Alerts, table | paths, "alerts.")


def _policy(table: Table, where: str) -> Policy:
    if "default_stop_loss" in table:
        table = table | {"default_stop_loss": _distance(table["default_stop_loss"], f"{where}default_stop_loss")}
    policy = _section(Policy, table, where)
    if policy.allowed_symbols is None:
        return policy
    return policy.model_copy(update={"allowed_symbols": tuple(name.upper() for name in policy.allowed_symbols)})


def _distance(value: object, key: str) -> Level:
    found = re.fullmatch(r"\s*(\d*\.?\d+)\s*%\s*", str(value))
    if not found or not 0 < Decimal(found[1]) <= MAX_STOP_PERCENT:
        raise Refusal(f'{key} must be a percentage above 0 and up to {MAX_STOP_PERCENT}, such as "2%".')
    return Level(value=Decimal(found[1]), relative=True)


def _account(name: str, table: Table, shared: Table, home: Path) -> Account:
    if not name or name != name.strip() or not name.isprintable():
        raise Refusal(f"The account name {name!r} must be printable text with no spaces around it.")
    where = f"accounts.{name}."
    _check_keys(table, ACCOUNT_KEYS, where)
    overrides = {key: value for key, value in table.items() if key in Policy.model_fields}
    own = {key: value for key, value in table.items() if key not in overrides}
    for source in SOURCES:
        _check_source(own, source, where)
        if (key := f"{source}_file") in own:
            own[key] = _path(own[key], home, where + key)
    if "base_url" in own:
        own["base_url"] = _origin(own["base_url"], f"{where}base_url")
    account = _section(Account, own | {"name": name, "policy": _policy(shared | overrides, where)}, where)
    groups = tuple(dict.fromkeys(account.groups))
    account = account.model_copy(update={"venue": account.venue.lower(), "groups": groups})
    _check_complete(account, where)
    _check_venue(account, where)
    return account


def _source(name: str, table: Table, accounts: Iterable[str], home: Path) -> Source:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", name):
        raise Refusal(f"The source name {name!r} is part of a URL. Use up to 64 letters, digits, '.', '_' or '-'.")
    where = f"sources.{name}."
    source = _section(Source, _with_token(table, where, home), where)
    if not (source.token_env or source.token_file):
        raise Refusal(f"{where}token_env or token_file is required.")
    if not source.model_fields_set & {"accounts", "groups"}:
        raise Refusal(f"{where}accounts is required, or groups: the only ones that this source may trade.")
    known = {account.casefold(): account for account in accounts}
    for account in source.accounts:
        if account.casefold() not in known:
            raise Refusal(f"{where}accounts names {account!r}, which is not an account in this config.")
    return source.model_copy(update={"accounts": tuple(known[account.casefold()] for account in source.accounts)})


def _with_token(table: Table, where: str, home: Path) -> Table:
    if "token" in table:
        raise Refusal(f"{where}token: secrets never stand in the config. Use token_env or token_file.")
    _check_source(table, "token", where)
    if "token_file" not in table:
        return table
    return table | {"token_file": _path(table["token_file"], home, f"{where}token_file")}


def _check_source(table: Table, source: str, where: str) -> None:
    variable, file = f"{source}_env", f"{source}_file"
    if variable in table and file in table:
        raise Refusal(f"{where}{variable} and {file} are both set. Keep one.")
    for key, what in ((variable, "an environment variable"), (file, "a file")):
        if _LOOKS_LIKE_A_SECRET.fullmatch(str(table.get(key, "")).strip()):
            raise Refusal(f"{where}{key} seems to hold the secret itself. It must be the name of {what} that does.")
    if variable in table and not re.fullmatch(r"\s*[A-Za-z_]\w*\s*", str(table[variable])):
        raise Refusal(f'{where}{variable} must be the name of an environment variable, such as "MAIN_KEY", with no $.')


def _check_complete(account: Account, where: str) -> None:
    live = account.venue != "paper"
    given = [source for source in SOURCES if getattr(account, f"{source}_env") or getattr(account, f"{source}_file")]
    for source in SOURCES_BY_VENUE.get(account.venue, ("api_key", "secret")):
        if source not in given and (live or given):
            raise Refusal(f"{where}{source}_env or {source}_file is required.")
    if live and account.policy.max_order_notional is None:
        raise Refusal(f"{where}max_order_notional is required: the most that one order may be worth, in dollars.")


def _check_venue(account: Account, where: str) -> None:
    if account.venue == "paper" and account.testnet:
        raise Refusal(f"{where}testnet is for real venues. The paper venue has no test network.")
    if account.venue != "oanda":
        if account.account_id:
            raise Refusal(f"{where}account_id is for OANDA only. Elsewhere the API key says which account it is.")
        return
    if account.secret_env or account.secret_file:
        raise Refusal(f"{where[:-1]}: OANDA has no secret. Give the access token by api_key_env or api_key_file alone.")
    if not account.account_id:
        raise Refusal(f'{where}account_id is required on OANDA, such as "101-004-1234567-001".')
    if account.policy.on_unprotected == "alert":
        raise Refusal(f'{where}on_unprotected must be "close": a forex position is never kept without a stop.')


def _origin(value: object, key: str) -> str:
    malformed = Refusal(f'{key} must be a scheme, a host and perhaps a port, such as "https://venue.example:8443".')
    try:
        url = urlsplit(str(value).strip())
        host, port = url.hostname, url.port
    except ValueError:
        raise malformed from None
    if "@" in url.netloc:
        raise Refusal(f"{key} must not hold a user name or a password.")
    if url.scheme not in ("http", "https") or not host or port == 0 or not _SERVER.fullmatch(url.netloc):
        raise malformed
    if url.path.strip("/") or url.query or url.fragment:
        raise Refusal(f"{key} replaces only the origin of the venue's URLs. Take out what follows the host and port.")
    if url.scheme == "http" and not is_loopback(host):
        raise Refusal(f"{key} would send the API key unencrypted. Use https, or http to this machine only.")
    return f"{url.scheme}://{url.netloc.lower()}"


def _path(value: object, home: Path, key: str) -> Path:
    if not isinstance(value, str) or not value.strip() or not value.isprintable():
        raise Refusal(f"{key} must be a path in quotes.")
    try:
        return home / Path(value.strip()).expanduser()
    except RuntimeError:
        raise Refusal(f"{key} starts with the home folder of an unknown user.") from None


def _table(parent: Table, key: str, where: str = "") -> Table:
    table = parent.get(key, {})
    if not isinstance(table, dict):
        top = where.removesuffix(".") or key
        header = f"[{top}.NAME]" if top in ("accounts", "sources") else f"[{key}]"
        raise Refusal(f"{where}{_shown(key)} must be a table, under a line {header}.")
    return table


def _section(model: type[S], table: Table, where: str) -> S:
    _check_keys(table, model.model_fields, where)
    for key, value in table.items():
        if isinstance(value, bool) and model.model_fields[key].annotation is not bool:
            raise Refusal(f"{where}{key} cannot be true or false.")
    try:
        return model.model_validate({key: _trimmed(value, where + key) for key, value in table.items()})
    except ValidationError as invalid:
        error = invalid.errors()[0]
        expected = _EXPECTED.get(error["type"]) or re.sub(r"^\w+ should", "must", error["msg"])
        raise Refusal(f"{where}{error['loc'][0]} {expected}.") from None


def _trimmed(value: object, key: str) -> object:
    if isinstance(value, list):
        return [_trimmed(item, key) for item in value]
    if isinstance(value, str) and not value.strip():
        raise Refusal(f"{key} must not be blank.")
    return value.strip() if isinstance(value, str) else value


def _check_keys(table: Table, known: Iterable[str], where: str) -> None:
    for key in table:
        if key in known:
            continue
        name = where + _shown(key)
        if where == "kafka." and key.lower().endswith("password"):
            raise Refusal(f"{name}: secrets never stand in the config. Use sasl_password_env or sasl_password_file.")
        if _SECRET_KEY.fullmatch(key):
            raise Refusal(
                f"{name}: secrets never stand in the config. Name where an account's are kept, "
                "with api_key_env, secret_env and passphrase_env, or the same names ending in _file."
            )
        if place := next((place for place, keys in KEYS_BY_TABLE.items() if key in keys), None):
            raise Refusal(f"Unknown key {name}. It belongs under {place}.")
        near = get_close_matches(key.lower(), list(known), n=1)
        raise Refusal(f"Unknown key {name}." + (f" Did you mean {near[0]}?" if near else ""))


def _check_distinct(what: str, names: Iterable[str]) -> None:
    first: dict[str, str] = {}
    for name in names:
        other = first.setdefault("".join(name.casefold().split()), name)
        if other != name:
            raise Refusal(f"The {what} {other!r} and {name!r} differ only by case or spaces. Rename one.")


def _shown(key: str) -> str:
    return key if key.isprintable() else repr(key)
