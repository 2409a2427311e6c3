"""A real broker that demands SASL over TLS on one port, and a client's certificate on another."""

import asyncio
import ipaddress
import json
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from confluent_kafka.admin import AdminClient, ScramCredentialInfo, ScramMechanism, UserScramCredentialUpsertion
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from onceward_infra.broker import Broker
from onceward_infra.errors import Refusal
from onceward_infra.kafka.topics import ensure_topics
from onceward_infra.ports import LOOPBACK, free_port
from onceward_infra.settings import Kafka, Settings
from onceward_services.client import Client
from onceward_services.tools.local.stack import Stack

USER, PASSWORD, WRONG = "trader", "right-horse-battery", "wrong-horse-battery"
PEM = serialization.Encoding.PEM


def certify(folder, name, issuer=None):
    """Write `name`.pem and `name`.key, for 127.0.0.1 alone. Without an issuer, it is an authority."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    issuer_name, issuer_key = issuer or (subject, key)
    now, day = datetime.now(UTC), timedelta(days=1)
    builder = x509.CertificateBuilder(
        issuer_name, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
    )
    builder = builder.add_extension(x509.BasicConstraints(ca=not issuer, path_length=None), critical=True)
    builder = builder.add_extension(
        x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(LOOPBACK))]), False
    )
    builder = builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
    builder = builder.add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key()), False)
    if not issuer:
        builder = builder.add_extension(x509.KeyUsage(*[False] * 5, True, True, False, False), critical=True)
    (folder / f"{name}.pem").write_bytes(builder.sign(issuer_key, hashes.SHA256()).public_bytes(PEM))
    for suffix, lock in ("key", serialization.NoEncryption()), ("locked", serialization.BestAvailableEncryption(b"x")):
        (folder / f"{name}.{suffix}").write_bytes(key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, lock))
    return subject, key


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    """Its plaintext port serves only the broker itself, and the creation of the SCRAM user."""
    folder = tmp_path_factory.mktemp("secure")
    authority = certify(folder, "ca")
    certify(folder, "other-ca")
    certify(folder, "broker", authority)
    certify(folder, "client", authority)
    (folder / "keystore").write_text((folder / "broker.key").read_text() + (folder / "broker.pem").read_text())
    (folder / "password").write_text(PASSWORD + "\n")
    (folder / "wrong").write_text(WRONG)
    ports = {name: free_port() for name in ("PLAINTEXT", "SASL_SSL", "SSL", "CONTROLLER")}
    login = "org.apache.kafka.common.security.{}LoginModule required {};"
    properties = {
        "listeners": ",".join(f"{name}://{LOOPBACK}:{port}" for name, port in ports.items()),
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,SSL:SSL,CONTROLLER:PLAINTEXT",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": login.format("plain.Plain", f'user_{USER}="{PASSWORD}"'),
        "listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config": login.format("scram.Scram", ""),
        "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": login.format("scram.Scram", ""),
        "listener.name.ssl.ssl.client.auth": "required",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": folder / "keystore",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": folder / "ca.pem",
    }
    broker = Broker(ports["PLAINTEXT"], folder / "broker", controllers={1: ports["CONTROLLER"]}, properties=properties)
    broker.start()
    try:
        admin = AdminClient({"bootstrap.servers": broker.address, "log_level": 0})
        for mechanism in (ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512):
            user = UserScramCredentialUpsertion(USER, ScramCredentialInfo(mechanism, 4096), PASSWORD.encode())
            admin.alter_user_scram_credentials([user])[USER].result(60)
        while len(admin.describe_user_scram_credentials().result(60)[USER].scram_credential_infos) < 2:
            pass
        del admin
        yield SimpleNamespace(folder=folder, ports=ports)
    finally:
        broker.kill()


def table(secure, protocol="SASL_SSL", host=LOOPBACK, **changes):
    """A `[kafka]` table that works, with changes. Files are named within the fixture's folder."""
    keys = {"bootstrap_servers": f"{host}:{secure.ports[protocol]}", "security_protocol": protocol}
    if protocol == "SASL_SSL":
        keys |= {"sasl_mechanism": "SCRAM-SHA-512", "sasl_username": USER, "sasl_password_file": "password"}
    else:
        keys |= {"ssl_cert_file": "client.pem", "ssl_key_file": "client.key"}
    keys |= {"ssl_ca_file": "ca.pem", "partitions": 1} | changes
    return {key: str(secure.folder / value) if key.endswith("_file") else value for key, value in keys.items() if value}


async def test_a_signal_is_traded_over_sasl_and_tls(secure, private_rig):
    rig = await private_rig(kafka=table(secure))
    sent = await rig.client.publish(rig.signal("main"))
    async with asyncio.timeout(60):
        assert (await sent.result()).status == "protected"
    assert len((await rig.paper.account("main")).entries()) == 1
    assert not any(PASSWORD in child.log.read_text() for child in rig.stack.children)


@pytest.mark.parametrize(
    "changes", [{"sasl_mechanism": "PLAIN"}, {"sasl_mechanism": "SCRAM-SHA-256"}, {"protocol": "SSL"}], ids=str
)
async def test_the_other_ways_in_work(secure, changes):
    settings = Settings(kafka=Kafka(**table(secure, **changes)), accounts={"main": {"name": "main", "venue": "paper"}})
    await ensure_topics(settings)
    async with Client.from_config(settings, listen=False) as client:
        assert (await client.publish(account="main", symbol="BTCUSDT", side="long", amount="1")).offset >= 0


@pytest.mark.parametrize(
    ("changes", "says"),
    [
        ({"sasl_password_file": "wrong"}, "did not accept the user 'trader' with this password"),
        ({"sasl_password_file": "wrong", "sasl_mechanism": "PLAIN"}, "did not accept the user 'trader'"),
        ({"sasl_password_file": "absent"}, "(kafka.sasl_password_file) cannot be read"),
        ({"ssl_ca_file": "other-ca.pem"}, "has a certificate that is not trusted"),
        ({"ssl_ca_file": None}, "has a certificate that is not trusted"),
        ({"host": "localhost"}, "not valid for 'localhost'"),
        ({"ssl_ca_file": "password"}, "(kafka.ssl_ca_file): It holds no PEM certificate"),
        ({"protocol": "SSL", "ssl_cert_file": None, "ssl_key_file": None}, "kafka.ssl_cert_file"),
        ({"protocol": "SSL", "ssl_key_file": "broker.key"}, "not a PEM certificate and its key"),
        ({"protocol": "SSL", "ssl_key_file": "client.locked"}, "is encrypted"),
    ],
    ids=str,
)
async def test_what_waiting_will_not_cure_is_refused(secure, changes, says):
    settings = Settings(kafka=Kafka(**table(secure, **changes)))
    for attempt in (lambda: ensure_topics(settings, wait=True), lambda: Client.from_config(settings).__aenter__()):
        with pytest.raises(Refusal) as refused:
            await asyncio.wait_for(attempt(), 60)
        assert says in str(refused.value)
        assert not any(text in str(refused.value) for text in ("\n", PASSWORD, WRONG))


@pytest.mark.parametrize("service", ["dedup", "placement"])
async def test_a_service_with_a_wrong_password_ends_with_one_line(secure, tmp_path, service):
    with Stack(tmp_path, "", {"main": {}}, kafka=table(secure, sasl_password_file="wrong")) as stack:
        child = stack.launch(service)
        async with asyncio.timeout(60):
            while child.running:
                await asyncio.sleep(0.05)
    assert "did not accept the user 'trader'" in child.refusal
    assert WRONG not in child.refusal
    assert [json.loads(line)["message"] for line in child.log.read_text().splitlines()] == [
        "Serving metrics and health"
    ]
