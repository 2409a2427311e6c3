"""TLS and SASL. Certificates and host names are always verified."""

import asyncio
import ssl
from collections.abc import Iterable
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

from aiokafka import AIOKafkaClient, errors
from aiokafka.conn import create_conn
from aiokafka.protocol.metadata import MetadataRequest

from onceward_infra.errors import Refusal
from onceward_infra.kafka.oauth import TokenRefused, token_provider
from onceward_infra.ports import is_loopback
from onceward_infra.secrets import kafka_password
from onceward_infra.settings import SENT_AS_IT_IS, Kafka

HANDSHAKE_TIMEOUT_MS = 3000


def security_options(kafka: Kafka) -> dict[str, Any]:
    options: dict[str, Any] = {"security_protocol": kafka.security_protocol}
    if kafka.uses_tls:
        options["ssl_context"] = _tls(kafka.ssl_ca_file, kafka.ssl_cert_file, kafka.ssl_key_file)
    if kafka.uses_sasl:
        options["sasl_mechanism"] = kafka.sasl_mechanism
    if kafka.sasl_mechanism == "OAUTHBEARER":
        options["sasl_oauth_token_provider"] = token_provider(kafka)
    elif kafka.uses_sasl:
        options["sasl_plain_username"] = kafka.sasl_username
        options["sasl_plain_password"] = kafka_password(kafka)
    return options


@cache
def _tls(authority: Path | None, certificate: Path | None, key: Path | None) -> ssl.SSLContext:
    def encrypted() -> NoReturn:  # OpenSSL would ask at the terminal
        raise Refusal(f"The key in {key or certificate} is encrypted. Give kafka.ssl_key_file one with no passphrase.")

    try:
        context = ssl.create_default_context(cafile=authority)
    except OSError as error:
        cause = "It holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise Refusal(f"Cannot use {authority} (kafka.ssl_ca_file): {cause}.") from None
    try:
        if certificate:
            context.load_cert_chain(certificate, key, encrypted)
    except OSError as error:
        cause = "They are not a PEM certificate and its key" if isinstance(error, ssl.SSLError) else error.strerror
        files = f"{certificate} (kafka.ssl_cert_file) with {key or 'the key in it'} (kafka.ssl_key_file)"
        raise Refusal(f"Cannot use {files}: {cause}.") from None
    return context


async def check_access(connection: dict[str, Any]) -> None:
    """Refuse what waiting will not cure. aiokafka's clients report a wrong password as a cluster that is down."""
    if connection["security_protocol"] == "PLAINTEXT":
        return
    options = {key: value for key, value in connection.items() if key != "bootstrap_servers"}
    client = AIOKafkaClient(**connection, request_timeout_ms=HANDSHAKE_TIMEOUT_MS)
    given = {(host, port) for host, port, _ in client.hosts}
    try:
        if await _greet_all(given, options):
            with suppress(errors.KafkaError):
                await client.bootstrap()
            # The brokers may call themselves by other names, and those are the ones that the clients will use.
            await _greet_all({(broker.host, broker.port) for broker in client.cluster.brokers()} - given, options)
    finally:
        await client.close()


async def _greet_all(brokers: Iterable[tuple[str, int]], options: dict[str, Any]) -> bool:
    """Whether any of them let us in."""
    outcomes = await asyncio.gather(*(_greet(*broker, options) for broker in brokers), return_exceptions=True)
    for outcome in outcomes:
        if isinstance(outcome, BaseException):
            raise outcome
    return any(outcomes)


async def _greet(host: str, port: int, options: dict[str, Any]) -> bool:
    mechanism = options.get("sasl_mechanism", "")
    if (secret := SENT_AS_IT_IS.get(mechanism)) and "ssl_context" not in options and not is_loopback(host):
        raise Refusal(f"SASL {mechanism} would send the {secret} unencrypted to the broker {host}. Use SASL_SSL.")
    try:
        with closing(await create_conn(host, port, request_timeout_ms=HANDSHAKE_TIMEOUT_MS, **options)) as greeted:
            if mechanism == "OAUTHBEARER":
                await _check_token_was_taken(greeted)
    except (OSError, errors.KafkaError) as error:
        if fault := _fault(error.__cause__ if isinstance(error.__cause__, ssl.SSLError) else error, options):
            raise Refusal(f"Kafka at {host}:{port} {fault}.") from None
        return False
    return True


async def _check_token_was_taken(greeted: Any) -> None:
    """aiokafka overlooks the answer to a token. A broker that has refused one gives the next request an empty reply."""
    if not (await greeted.send(MetadataRequest([]))).brokers:
        raise errors.SaslAuthenticationFailed


def _fault(error: BaseException, options: dict[str, Any]) -> str | None:
    match error:
        case ssl.SSLCertVerificationError():
            cause = error.verify_message.rstrip(".")
            return f"has a certificate that is not trusted: {cause}. Check kafka.ssl_ca_file and the host's name"
        case ssl.SSLEOFError() | ssl.SSLZeroReturnError() | ssl.SSLSyscallError():
            return None  # which a broker that is starting or stopping does too
        case ssl.SSLError():
            return f"refused TLS ({error.reason}). Check kafka.security_protocol and kafka.ssl_cert_file"
        case TokenRefused():
            return f"needs a token, and {error.args[0]}"
        case errors.SaslAuthenticationFailed() if "sasl_oauth_token_provider" in options:
            return "did not accept the token. Check the client's rights, kafka.sasl_scope and kafka.sasl_extensions"
        case errors.SaslAuthenticationFailed():
            return f"did not accept the user {options['sasl_plain_username']!r} with this password"
        case errors.UnsupportedSaslMechanismError():
            return f"does not offer {options['sasl_mechanism']}. Check kafka.sasl_mechanism"
        case errors.IllegalSaslStateError():
            return "does not use SASL on this port. Check kafka.security_protocol"
    return None
