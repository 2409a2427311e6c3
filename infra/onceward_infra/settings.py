"""The config file's contents. `config/` reads them, and docs/reference/configuration.md explains them."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal

from aiokafka.partitioner import murmur2
from pydantic import Field

from onceward_schemas.policy import Policy, Seconds, Section

Port = Annotated[int, Field(ge=0, le=65535)]
Network = Literal["live", "testnet", "demo"]

SENT_AS_IT_IS = {"PLAIN": "password", "OAUTHBEARER": "token"}
"""The SASL mechanisms that need TLS, and the secret that each would give away without it."""


def partition_for(key: str, partitions: int) -> int:
    """The one that Java's producer would choose."""
    return int(murmur2(key.encode()) & 0x7FFFFFFF) % partitions


class Kafka(Section):
    bootstrap_servers: str | None = None
    topic_prefix: str = "onceward"
    partitions: Annotated[int, Field(ge=1, le=1024)] = 12
    session_timeout_s: Seconds = 6
    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] | None = None
    sasl_username: str | None = None
    sasl_password_env: str | None = None
    sasl_password_file: Path | None = None
    sasl_token_url: str | None = None
    sasl_scope: str | None = None
    sasl_extensions: tuple[str, ...] = ()
    sasl_aws_region: str | None = None
    ssl_ca_file: Path | None = None
    ssl_cert_file: Path | None = None
    ssl_key_file: Path | None = None

    @property
    def uses_tls(self) -> bool:
        return self.security_protocol.endswith("SSL")

    @property
    def uses_sasl(self) -> bool:
        return self.security_protocol.startswith("SASL")


class Http(Section):
    host: str = "127.0.0.1"
    port: Port = 8080
    token_env: str | None = None
    token_file: Path | None = None
    trace_url: str | None = None
    metrics_port: Port = 0


class InstanceSettings(Section):
    egress: str = "default"


class Egress(Section):
    """An address that requests can leave from. With both a proxy and a local address, the proxy is called from that."""

    proxy_url_env: str | None = None
    proxy_url_file: Path | None = None
    local_address: str | None = None


class Alerts(Section):
    webhook_url_env: str | None = None
    webhook_url_file: Path | None = None
    announce_trades: bool = False


class Account(Section):
    name: str
    venue: str
    api_key_env: str | None = None
    api_key_file: Path | None = None
    secret_env: str | None = None
    secret_file: Path | None = None
    passphrase_env: str | None = None
    passphrase_file: Path | None = None
    account_id: str | None = None
    testnet: bool = False
    """On any test network, the demo one included."""
    demo: bool = False
    """On the demo network of a venue that has a testnet as well."""
    region: str | None = None
    base_url: str | None = None
    stream_url: str | None = None
    egress: str | None = None
    """None: the machine's own address."""
    groups: tuple[str, ...] = ()
    policy: Policy = Policy()
    """`[policy]`, with the account's own keys laid over it."""

    @property
    def network(self) -> Network:
        return "demo" if self.demo else "testnet" if self.testnet else "live"

    @property
    def endpoint(self) -> str:
        """Accounts with one endpoint share markets and a clock, and those on one egress a rate budget too.

        Lots and bans record it, so it must never change for a config that has not.
        """
        network = None if self.network == "live" else self.network
        return " ".join(filter(None, (self.venue, network, self.region, self.base_url)))


class Source(Section):
    """A sender that posts to the gateway."""

    token_env: str | None = None
    token_file: Path | None = None
    accounts: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    strategy: str | None = None
    """For those of its signals that name none."""

    def may_trade(self, account: Account) -> bool:
        folded = {group.casefold() for group in self.groups}
        return account.name in self.accounts or any(group.casefold() in folded for group in account.groups)


class Settings(Section):
    data_dir: Path = Path(".onceward")
    kafka: Kafka = Kafka()
    http: Http = Http()
    instance: InstanceSettings = InstanceSettings()
    alerts: Alerts = Alerts()
    policy: Policy = Policy()
    egress: Mapping[str, Egress] = Field(default_factory=dict)
    accounts: Mapping[str, Account] = Field(default_factory=dict)
    sources: Mapping[str, Source] = Field(default_factory=dict)

    def partition_of(self, account: str) -> int:
        return partition_for(account, self.kafka.partitions)

    def egress_of(self, account: Account) -> str:
        """The name under which its address is banned."""
        return account.egress or self.instance.egress

    @cached_property
    def groups(self) -> dict[str, list[str]]:
        members: dict[str, list[str]] = {}
        for account in self.accounts.values():
            for group in account.groups:
                members.setdefault(group, []).append(account.name)
        return members
