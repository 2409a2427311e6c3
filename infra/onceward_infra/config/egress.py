"""`[egress.NAME]` as it is written, and how the accounts must refer to it."""

import re
from collections.abc import Mapping
from ipaddress import ip_address
from typing import Self

from pydantic import field_validator, model_validator

from onceward_infra.config.base import Table
from onceward_infra.config.messages import Sentence
from onceward_infra.settings import Egress

_LOOKS_LIKE_A_PROXY = re.compile(r"://|:.*@|\.[\w-]+:\d")


class EgressTable(Egress, Table):
    @model_validator(mode="before")
    @classmethod
    def _holds_no_url(cls, table: object) -> object:
        """In `proxy_url_file` it would be taken for a path, which messages quote."""
        for key, value in table.items() if isinstance(table, dict) else ():
            if key in ("proxy", "proxy_url") or (key != "local_address" and _LOOKS_LIKE_A_PROXY.search(str(value))):
                raise ValueError(
                    f"{key}: a proxy's URL is a secret. Name where it is, in proxy_url_env or proxy_url_file"
                )
        return table

    @field_validator("local_address")
    @classmethod
    def _read_local_address(cls, text: str) -> str:
        try:
            address = ip_address(text.removeprefix("[").removesuffix("]"))
        except ValueError:
            raise ValueError('must be one IP address with no port or prefix length, such as "203.0.113.7"') from None
        address = getattr(address, "ipv4_mapped", None) or address
        if address.is_unspecified or address.is_multicast:
            raise ValueError("must be one of this machine's own addresses")
        return str(address)

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if not (self.names("proxy_url") or self.local_address):
            raise ValueError("proxy_url_env, proxy_url_file or local_address is required")
        return self


def check_tables(tables: Mapping[str, EgressTable], own_name: str) -> None:
    """Budgets and bans go by name, so a name is one address, and an address has one name."""
    first: dict[object, str] = {}
    for name, table in tables.items():
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", name):
            raise Sentence("The name of an [egress.NAME] must be up to 64 letters, digits, '.', '_' or '-'.")
        if name.casefold() == own_name.casefold():
            raise Sentence(
                f"egress.{name} has the name that instance.egress gives the machine's own address. Rename it."
            )
        way_out = table.proxy_url_env or table.proxy_url_file or ip_address(str(table.local_address))
        if (other := first.setdefault(way_out, name)) != name:
            raise Sentence(f"egress.{other} and egress.{name} are the same address, with one rate limit. Keep one.")


def name_as_written(account: str, egress: str, names: Mapping[str, str]) -> str:
    """`names` has each table's, by its folded form. What was given is not quoted: it may be the proxy's URL."""
    if egress.casefold() not in names:
        some = ", ".join(list(names.values())[:5]) + (" and more" if len(names) > 5 else "")
        known = f"This config has {some}." if names else "This config has none."
        raise Sentence(f"accounts.{account}.egress must be the NAME of an [egress.NAME] table. {known}")
    return names[egress.casefold()]
