"""The addresses that `[egress]` names. A proxy's URL holds its password, so no message quotes any part of it."""

import re
import socket
from base64 import b64encode
from dataclasses import dataclass, replace
from ipaddress import ip_address
from urllib.parse import quote, unquote

from yarl import URL

from onceward_infra.errors import Refusal
from onceward_infra.secrets import proxy_url
from onceward_infra.settings import Settings

_HOST_AND_PORT = re.compile(r"(?P<host>[\w.-]+|\[[0-9a-fA-F:.]+\])(?::(?P<port>\d{1,5}))?/?")
_AS_VENDORS_LIST_IT = re.compile(r"(?P<place>[\w-]+\.[\w.-]+:\d{1,5}):(?P<login>[^:@]+:.+)")


@dataclass(frozen=True, repr=False)
class ResolvedEgress:
    """An `[egress.NAME]`, with its proxy's URL read."""

    name: str
    local_address: str | None = None
    proxy: URL | None = None
    is_usable: bool = True
    """Otherwise its proxy is not known, and nothing may be sent."""
    fault: str | None = None
    """Why its accounts must take no entries."""

    @property
    def secrets(self) -> tuple[str, ...]:
        """Each form in which a proxy's error page could quote its password."""
        if not (self.proxy and self.proxy.user):
            return ()
        password = self.proxy.password or ""
        login = f"{self.proxy.user}:{password}"
        encoded = b64encode(login.encode()).decode()
        return password, quote(password, safe=""), login, encoded, quote(encoded, safe="")


def read_egresses(settings: Settings) -> dict[str, ResolvedEgress]:
    """Those that an account uses. One's fault never stops another."""
    used = {account.egress for account in settings.accounts.values()}
    found: dict[str, ResolvedEgress] = {}
    first: dict[URL, str] = {}
    for name in filter(used.__contains__, settings.egress):
        egress = found[name] = _resolve(name, settings)
        if egress.proxy and (other := first.setdefault(egress.proxy, name)) != name:
            fault = f"egress.{name} has the same proxy as egress.{other}, and would spend its rate limit again."
            found[name] = replace(egress, fault=f"{fault} Give their accounts one egress.")
    return found


def check_egresses(settings: Settings) -> None:
    """Refuses a start at which no account has a way out, which is a fault in the set-up and not in one proxy."""
    faults = {name: egress.fault for name, egress in read_egresses(settings).items() if egress.fault}
    if faults and all(account.egress in faults for account in settings.accounts.values()):
        raise Refusal(next(iter(faults.values())))


def check_moves(old: Settings, new: Settings) -> None:
    """An account that is being looked after is not moved to an egress that this process can tell will not work."""
    egresses = read_egresses(new)
    for name, account in new.accounts.items():
        if account.egress is None or name not in old.accounts:
            continue
        has_moved = old.accounts[name].egress != account.egress
        if has_moved or old.egress[account.egress] != new.egress[account.egress]:
            egress = egresses[account.egress]
            if fault := egress.fault or missing_address(egress):
                raise Refusal(f"The account {name!r} cannot use the egress {egress.name!r}. {fault}")


def missing_address(egress: ResolvedEgress) -> str | None:
    """Asked anew each time, since an address can be given to a machine while it runs."""
    if egress.local_address is None:
        return None
    try:
        with socket.socket(family_of(egress)) as probe:
            probe.bind((egress.local_address, 0))
    except OSError as error:
        return f"This machine cannot send from {egress.local_address}: {error.strerror}."
    return None


def family_of(egress: ResolvedEgress) -> socket.AddressFamily:
    if egress.local_address is None:
        return socket.AF_UNSPEC
    return socket.AF_INET if ip_address(egress.local_address).version == 4 else socket.AF_INET6


def _resolve(name: str, settings: Settings) -> ResolvedEgress:
    table = settings.egress[name]
    try:
        text = proxy_url(name, table)
        return ResolvedEgress(name, table.local_address, None if text is None else _parse_proxy(name, text))
    except Refusal as refusal:
        return ResolvedEgress(name, is_usable=False, fault=str(refusal))


def _parse_proxy(name: str, text: str) -> URL:
    """Not by the rules for URLs, which would take what follows a `/`, `#` or `?` in a password for a path."""
    start = f"The proxy URL that egress.{name} names"
    malformed = Refusal(f"{start} must be like http://user:password@proxy.example:3128.")
    given = re.fullmatch(r"""(["']?)(?:(?P<scheme>[A-Za-z]\w*)://)?(?P<rest>.*)\1""", text)
    assert given is not None
    scheme, rest = (given["scheme"] or "http").lower(), given["rest"]
    if scheme not in ("http", "https"):
        raise Refusal(f"{start} must start with http:// or https://. SOCKS is not supported.")
    login, _, place = rest.rpartition("@")
    if not (login and ":" in place) and (listed := _AS_VENDORS_LIST_IT.fullmatch(rest)):
        login, place = listed["login"], listed["place"]
    found = _HOST_AND_PORT.fullmatch(place)
    if not found or not (found["port"] or given["scheme"]):
        raise malformed
    user, _, password = map(unquote, login.partition(":"))
    if ":" in user or not (user + password).isascii() or (password and not user):
        raise Refusal(f"{start} must have a user name without a colon, and that and the password in ASCII.")
    try:
        url = URL(f"{scheme}://{place}").origin()
    except ValueError:
        raise malformed from None
    if url.port == 0:
        raise malformed
    return url.with_user(user).with_password(password) if user else url
