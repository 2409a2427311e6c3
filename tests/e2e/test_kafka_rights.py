"""A real broker with an authorizer, on which onceward signs in by OAUTHBEARER and has only the manual's rights."""

import asyncio
import base64
import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest
from confluent_kafka import admin as kafka

from onceward_infra.broker import Broker
from onceward_infra.config import load_settings
from onceward_infra.errors import Refusal
from onceward_infra.kafka.oauth import token_provider
from onceward_infra.kafka.topics import ensure_topics
from onceward_infra.ports import LOOPBACK, free_port
from onceward_infra.settings import Kafka, Settings
from onceward_services.tools.local.stack import PIPELINE
from tests.e2e.console import onceward
from tests.e2e.scenario import Trader
from tests.e2e.test_contained import view

MANUAL = (Path(__file__).parents[2] / "docs/guides/kafka.md").read_text()
RIGHTS = {(row[0], row[1]) for row in re.findall(r"^\| (Topic|Group) \| (\w+) \|", MANUAL, re.M)}
SECRET = "right horse+battery"


def unsigned_token(subject, life_s):
    """The broker's own validator for development takes these."""
    parts = {"alg": "none"}, {"sub": subject, "iat": int(time.time()) - 60, "exp": int(time.time()) + life_s}
    return "".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts)


class Issuer(BaseHTTPRequestHandler):
    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        client, secret = base64.b64decode(self.headers["Authorization"].split()[1]).decode().split(":")
        is_right = (form["grant_type"], secret) == (["client_credentials"], "right+horse%2Bbattery")
        self.send_response(200 if is_right else 401)
        self.end_headers()
        token = unsigned_token(client, -30 if client == "expired" else 3_600)
        self.wfile.write(json.dumps({"access_token": token, "expires_in": 3_600}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guarded")
    ports = {name: free_port() for name in ("PLAINTEXT", "SASL_PLAINTEXT", "CONTROLLER")}
    login = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required"
    properties = {
        "listeners": ",".join(f"{name}://{LOOPBACK}:{port}" for name, port in ports.items()),
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT",
        "sasl.enabled.mechanisms": "OAUTHBEARER",
        "listener.name.sasl_plaintext.oauthbearer.sasl.jaas.config": f'{login} unsecuredLoginStringClaim_sub="broker";',
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
    }
    broker = Broker(ports["PLAINTEXT"], folder / "broker", controllers={1: ports["CONTROLLER"]}, properties=properties)
    (folder / "secret").write_text(SECRET)
    with ThreadingHTTPServer((LOOPBACK, 0), Issuer) as issuer:
        threading.Thread(target=issuer.serve_forever, daemon=True).start()
        broker.start()
        try:
            table = {"bootstrap_servers": f"{LOOPBACK}:{ports['SASL_PLAINTEXT']}", "partitions": 1}
            table |= {"security_protocol": "SASL_PLAINTEXT", "sasl_mechanism": "OAUTHBEARER"}
            table |= {"sasl_token_url": f"http://{LOOPBACK}:{issuer.server_port}/token"}
            yield SimpleNamespace(broker=broker, table=table | {"sasl_password_file": str(folder / "secret")})
        finally:
            broker.kill()
            issuer.shutdown()


def granted(guarded, user, rights):
    """A `[kafka]` table for a user with these rights, on a prefix of the same name."""
    admin = kafka.AdminClient({"bootstrap.servers": guarded.broker.address, "log_level": 0})
    bindings = [
        kafka.AclBinding(
            *(resource.upper(), f"{user}.", "PREFIXED", f"User:{user}", "*"),
            *(re.sub(r"\B([A-Z])", r"_\1", operation).upper(), "ALLOW"),
        )
        for resource, operation in rights
    ]
    for created in admin.create_acls(bindings).values():
        created.result(60)
    of_user = kafka.AclBindingFilter("ANY", None, "ANY", f"User:{user}", None, "ANY", "ANY")
    while len(admin.describe_acls(of_user).result(60)) < len(rights):
        pass
    return guarded.table | {"sasl_username": user, "topic_prefix": user}


async def test_the_manuals_rights_are_enough_for_every_service_and_command(guarded, private_rig):
    rig = await private_rig(kafka=granted(guarded, "trader", RIGHTS), services=(*PIPELINE, "gateway"))
    trader = Trader(rig, "main")
    await trader.open()
    assert (await onceward(rig, "flatten", "--all")).status in (0, 3)
    await trader.flat()
    assert {service["service"] for service in (await view(rig, "instances"))["services"]} == set(PIPELINE)
    logs = "".join(child.log.read_text() for child in rig.stack.children)
    assert ("Authorization" in logs, SECRET in logs) == (False, False)


@pytest.mark.parametrize("right", ["Create", "DescribeConfigs", "AlterConfigs"])
async def test_a_missing_right_is_named(guarded, right):
    user = f"no{right}"
    admin = kafka.AdminClient({"bootstrap.servers": guarded.broker.address, "log_level": 0})
    admin.create_topics([kafka.NewTopic(f"{user}.signals", 1)])[f"{user}.signals"].result(60)
    rights = RIGHTS - {("Topic", right), ("Topic", "AlterConfigs")}  # The second implies DescribeConfigs.
    settings = Settings(kafka=Kafka(**granted(guarded, user, rights)))
    with pytest.raises(Refusal, match=f"rights? {right}") as refusal:
        await ensure_topics(settings)
    mends = f"--alter --topic {user}.signals --add-config message.timestamp.type=LogAppendTime"
    assert (mends in str(refusal.value)) == (right == "AlterConfigs")


async def test_a_wrong_secret_or_a_refused_token_ends_the_start_with_its_cause(guarded, tmp_path):
    (wrong := tmp_path / "wrong").write_text("wrong")
    cases = {"answered 401 for the client 'trader'": {"sasl_username": "trader", "sasl_password_file": wrong}}
    for cause, keys in (cases | {"did not accept the token": {"sasl_username": "expired"}}).items():
        with pytest.raises(Refusal, match=cause):
            await asyncio.wait_for(ensure_topics(Settings(kafka=Kafka(**guarded.table | keys)), wait=True), 60)


async def test_the_manuals_msk_config_signs_a_token_for_its_region(tmp_path, monkeypatch):
    for name, value in {
        "ACCESS_KEY_ID": "AKIDEXAMPLE",
        "SECRET_ACCESS_KEY": "x",
        "EC2_METADATA_DISABLED": "true",
    }.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    for example in re.findall(r"```toml\n(.*?)```", MANUAL, re.S):
        (config := tmp_path / "onceward.toml").write_text(example)
        settings = load_settings(config)
    url = urlsplit(base64.urlsafe_b64decode(await token_provider(settings.kafka).token() + "==").decode())
    assert (url.hostname, parse_qs(url.query)["Action"]) == ("kafka.eu-west-1.amazonaws.com", ["kafka-cluster:Connect"])
