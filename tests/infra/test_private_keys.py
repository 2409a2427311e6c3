"""A private key in place of a secret, as people save and paste it."""

import json
from base64 import b64encode
from functools import cache

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import (
    BestAvailableEncryption,
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)

from onceward_infra.config import load_settings
from onceward_infra.errors import Refusal
from onceward_infra.secrets import credentials
from onceward_infra.settings import Account

MAKERS = {
    "Ed25519": ed25519.Ed25519PrivateKey.generate,
    "RSA": lambda: rsa.generate_private_key(65537, 2048),
    "ECDSA": lambda: ec.generate_private_key(ec.SECP256R1()),
}


@cache
def key(kind, owner):
    return MAKERS[kind]()


def pem(kind, form=PrivateFormat.PKCS8, password=None, owner="ann"):
    encryption = BestAvailableEncryption(password) if password else NoEncryption()
    return key(kind, owner).private_bytes(Encoding.PEM, form, encryption).decode()


def public(kind):
    return key(kind, "ann").public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()


def body(text):
    return "".join(line for line in text.splitlines() if "-----" not in line)


def mistyped(text):
    """In the modulus."""
    return text[:150] + ("A" if text[150] != "A" else "B") + text[151:]


@pytest.fixture(params=["file", "env"])
def read(request, tmp_path, monkeypatch):
    def read(text, venue="binance", api_key="key"):
        monkeypatch.setenv("KEY", api_key)
        monkeypatch.setenv("SECRET", text)
        (tmp_path / "secret.pem").write_bytes(text.encode())
        place = {"secret_env": "SECRET"} if request.param == "env" else {"secret_file": tmp_path / "secret.pem"}
        return credentials(Account(name="ann", venue=venue, api_key_env="KEY", **place)).secret

    return read


PASTES = {
    "as it is": lambda text: text,
    "CRLF and BOM": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "quotes": lambda text: f"'{text}'",
    "JSON": lambda text: json.dumps(text.replace("\n", "\r\n")).replace("/", "\\/"),
    "escaped twice": lambda text: text.replace("\n", "\\\\n"),
    "spaces": lambda text: text.replace("\n", " "),
    "one line": lambda text: text.replace("\n", ""),
    "no header lines": body,
    "no header lines, quoted": lambda text: f'"{body(text)}"',
    "no last line": lambda text: text.partition("-----END")[0],
    "blank and indented lines": lambda text: "\n" + text.replace("\n", "\n\n\u00a0 \t"),
    "long dashes": lambda text: text.replace("-----", "\u2014\u2013"),
    "a line of .env": lambda text: f'SECRET="{text}"',
    "after a public key": lambda text: public("RSA") + text,
    "Base64 of the file": lambda text: b64encode(text.encode()).decode(),
}
FORMS = [
    ("Ed25519", PrivateFormat.PKCS8),
    ("Ed25519", PrivateFormat.OpenSSH),
    ("RSA", PrivateFormat.PKCS8),
    ("RSA", PrivateFormat.TraditionalOpenSSL),
    ("RSA", PrivateFormat.OpenSSH),
]


@pytest.mark.parametrize(("kind", "form"), FORMS, ids=str)
def test_a_key_is_the_same_however_it_was_pasted(read, kind, form):
    assert [name for name, paste in PASTES.items() if read(paste(pem(kind, form))) != pem(kind)] == []


@pytest.mark.parametrize("secret", ["MII" + "a1" * 30 + "b", "MF" + "x9" * 17, "0A1B" * 8, "ab+/" * 21 + "cd=="])
def test_an_hmac_secret_is_left_as_it_is(read, secret):
    assert read(secret) == secret


FAULTS = {
    "public": (lambda: public("Ed25519"), "binance", "a public key"),
    "public, bare": (lambda: body(public("Ed25519")), "binance", "a public key"),
    "public RSA, bare": (lambda: body(public("RSA")), "bybit", "a public key"),
    "public, of SSH": (lambda: "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5 ann@home", "binance", "a public key"),
    "encrypted": (lambda: pem("Ed25519", password=b"x"), "binance", "an encrypted key"),
    "encrypted, bare": (lambda: body(pem("Ed25519", password=b"x")), "binance", "an encrypted key"),
    "encrypted PKCS#1": (lambda: pem("RSA", PrivateFormat.TraditionalOpenSSL, b"x"), "bybit", "an encrypted key"),
    "Ed25519 on Bybit": (lambda: pem("Ed25519"), "bybit", "an Ed25519 key, but bybit takes RSA keys only"),
    "ECDSA": (lambda: pem("ECDSA"), "binance", "another type.* takes Ed25519 or RSA"),
    "on OKX": (lambda: pem("RSA"), "okx", "okx takes only the secret"),
    "first line only": (lambda: pem("RSA").splitlines()[0], "binance", "cut short"),
    "cut short": (lambda: pem("RSA")[:900], "binance", "cut short"),
    "cut short, bare": (lambda: body(pem("Ed25519"))[:50], "binance", "cut short"),
    "mistyped": (lambda: mistyped(pem("RSA")), "binance", "altered"),
    "two": (lambda: pem("RSA") + pem("Ed25519"), "binance", "more than one"),
}


@pytest.mark.parametrize(("text", "venue", "cause"), FAULTS.values(), ids=FAULTS)
def test_a_key_that_cannot_sign_is_refused_with_the_cause_and_none_of_it(read, text, venue, cause):
    with pytest.raises(Refusal, match=rf"accounts.ann.secret_(env|file)\) holds .*{cause}") as refused:
        read(held := text(), venue)
    assert not any(body(held)[at : at + 8] in str(refused.value) for at in range(len(body(held)) - 8))


def test_a_private_key_is_never_sent_as_the_api_key(read):
    with pytest.raises(Refusal, match="A private key goes in secret_env"):
        read("secret", api_key=body(pem("Ed25519")))


@pytest.mark.parametrize("paste", ["as it is", "one line", "no header lines"])
def test_a_key_in_the_config_is_not_taken_for_a_path_and_quoted(tmp_path, paste):
    table = f'[accounts.a]\nvenue = "binance"\nsecret_file = {json.dumps(PASTES[paste](pem("RSA")))}'
    (tmp_path / "onceward.toml").write_text(table)
    with pytest.raises(Refusal, match="secret_file seems to hold the secret itself"):
        load_settings(tmp_path / "onceward.toml")
