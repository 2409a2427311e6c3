"""`[kafka]` as it is written. A key that the protocol would ignore is refused: its author believes in a protection."""

import re
from typing import Self

from pydantic import field_validator, model_validator

from onceward_infra.config.base import Table
from onceward_infra.ports import is_loopback, is_private_url
from onceward_infra.settings import SENT_AS_IT_IS, Kafka

SERVER = re.compile(r"(?P<host>[\w.-]+|\[[0-9A-Fa-f:]+\])(?::(?P<port>\d{1,5}))?")
OIDC_KEYS = ("sasl_token_url", "sasl_scope", "sasl_extensions")


class KafkaTable(Kafka, Table):
    @field_validator("bootstrap_servers", mode="before")
    @classmethod
    def _read_servers(cls, value: object) -> str:
        servers = [str(server).strip() for server in (value if isinstance(value, list) else str(value).split(","))]
        if not (isinstance(value, str | list) and servers and all(map(_is_a_server, servers))):
            raise ValueError('must look like "host:9092,other:9092". Leave it out for the local broker')
        return ",".join(servers)

    @field_validator("security_protocol", "sasl_mechanism", mode="before")
    @classmethod
    def _in_upper_case(cls, value: object) -> str:
        return str(value).upper()

    @field_validator("topic_prefix")
    @classmethod
    def _check_prefix(cls, prefix: str) -> str:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,199}", prefix):
            raise ValueError("must be a letter or digit, then up to 199 letters, digits, '.', '_' or '-'")
        return prefix

    @field_validator("sasl_token_url")
    @classmethod
    def _check_token_url(cls, url: str) -> str:
        if not is_private_url(url):
            raise ValueError("must start with https://, or with http:// for this machine only")
        return url

    @field_validator("sasl_extensions")
    @classmethod
    def _check_extensions(cls, extensions: tuple[str, ...]) -> tuple[str, ...]:
        if not all(re.fullmatch(r"[A-Za-z]+=[!-~]+", extension) for extension in extensions):
            raise ValueError('must be a list such as ["logicalCluster=lkc-1"]')
        return extensions

    @model_validator(mode="after")
    def _has_no_key_that_is_ignored(self) -> Self:
        for key in sorted(self.model_fields_set):
            if (key.startswith("sasl_") and not self.uses_sasl) or (key.startswith("ssl_") and not self.uses_tls):
                wanted = "SASL_SSL" if self.uses_sasl or self.sasl_username or key.startswith("sasl_") else "SSL"
                raise ValueError(
                    f'{key} has no effect over {self.security_protocol}. Set security_protocol = "{wanted}"'
                )
        return self

    @model_validator(mode="after")
    def _has_what_the_protocol_needs(self) -> Self:
        given = {"bootstrap_servers": bool(self.bootstrap_servers)} if self.uses_tls or self.uses_sasl else {}
        if self.uses_sasl:
            given["sasl_mechanism"] = bool(self.sasl_mechanism)
        if self.uses_sasl and not self.sasl_aws_region:
            given["sasl_username"] = bool(self.sasl_username)
            given["sasl_password_env or sasl_password_file"] = self.names("sasl_password")
        if missing := [key for key, is_given in given.items() if not is_given]:
            raise ValueError(f"{missing[0]} is required with {self.security_protocol}")
        if self.ssl_key_file and not self.ssl_cert_file:
            raise ValueError("ssl_cert_file is required with ssl_key_file")
        return self

    @model_validator(mode="after")
    def _has_one_source_of_tokens(self) -> Self:
        given = self.model_fields_set
        if self.sasl_mechanism != "OAUTHBEARER":
            if misplaced := sorted(given & {"sasl_aws_region", *OIDC_KEYS}):
                raise ValueError(f'{misplaced[0]} is only for sasl_mechanism = "OAUTHBEARER"')
        elif self.sasl_aws_region:
            if misplaced := sorted(given & {"sasl_username", "sasl_password_env", "sasl_password_file", *OIDC_KEYS}):
                raise ValueError(f"{misplaced[0]} has no effect with sasl_aws_region, which uses AWS's credentials")
        elif not self.sasl_token_url:
            raise ValueError("sasl_token_url is required with OAUTHBEARER, or sasl_aws_region on Amazon MSK")
        return self

    @model_validator(mode="after")
    def _sends_no_secret_unencrypted(self) -> Self:
        secret = SENT_AS_IT_IS.get(self.sasl_mechanism or "")
        hosts = (server["host"].strip("[]") for server in SERVER.finditer(self.bootstrap_servers or ""))
        if secret and not self.uses_tls and not all(map(is_loopback, hosts)):
            raise ValueError(
                f"sasl_mechanism {self.sasl_mechanism} would send the {secret} unencrypted. "
                'Set security_protocol = "SASL_SSL"'
            )
        return self


def _is_a_server(text: str) -> bool:
    server = SERVER.fullmatch(text)
    return server is not None and 0 < int(server["port"] or 9092) < 65536
