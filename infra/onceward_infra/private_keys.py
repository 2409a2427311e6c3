"""Ed25519 and RSA keys that stand in for an account's secret: read as people paste them, and parsed once."""

import re
from base64 import b64decode, b64encode
from contextlib import suppress
from functools import cache

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.padding import PKCS1v15
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from cryptography.hazmat.primitives.hashes import SHA256

KINDS_BY_VENUE = {
    "binance": ("Ed25519", "RSA"),
    "binanceusdm": ("Ed25519", "RSA"),
    "bybit": ("RSA",),
    "paper": ("Ed25519", "RSA"),
}
MOST_RSA_BITS = 4096
"""Requests are signed on the event loop. Twice the bits take eight times as long, and every account would wait."""

_DASHES = r"[-\u2013\u2014]"  # An editor may have made long ones of them.
_BLOCK = re.compile(rf"{_DASHES}BEGIN([A-Z0-9]+){_DASHES}(.*?)(?:{_DASHES}END|$)")
_BODY = re.compile(r"MC4CAQAw|MCowBQYD|b3BlbnNzaC1rZXk|MI[GI][A-Za-z0-9+/]{150}|M[FH][A-Za-z0-9+/]{10}(?:SqGSI|KoZIzj)")
"""How the Base64 of a key begins. An HMAC secret is random, and is shorter than an RSA key."""
_PEM_IN_BASE64 = "LS0tLS1CRUdJTi"
_SSH_PUBLIC = ("ssh-ed25519AAAA", "ssh-rsaAAAA")

_PUBLIC = "holds a public key. The venue gets that one; name the private key that was made with it"
_ENCRYPTED = "holds an encrypted key. Save it without a password: openssl pkey -in OLD.pem -out NEW.pem"
_ENCRYPTED_SSH = "holds an encrypted key. Take its password off: ssh-keygen -p -N '' -f FILE"
_DAMAGED = "holds a key that is cut short or altered. Copy all of it again, from its BEGIN line to its END line"


class UnusableKey(Exception):
    """Continues a sentence that names where the key is kept. It never quotes the key."""


def looks_like_a_key(text: str) -> bool:
    packed = _packed(text)
    return bool(_BLOCK.search(packed) or _BODY.match(packed)) or packed.startswith((_PEM_IN_BASE64, *_SSH_PUBLIC))


def pem_for(venue: str, text: str) -> str:
    """The key in the one form by which ccxt tells the kinds apart: PKCS#8, with LF and nothing around it."""
    if venue not in KINDS_BY_VENUE:
        raise UnusableKey(f"holds a PEM key, but {venue} takes only the secret that it showed with the API key")
    key = _parse(text)
    kind = "Ed25519" if isinstance(key, Ed25519PrivateKey) else "RSA" if isinstance(key, RSAPrivateKey) else None
    if kind not in KINDS_BY_VENUE[venue]:
        held = f"an {kind} key" if kind else "a key of another type, such as ECDSA"
        raise UnusableKey(f"holds {held}, but {venue} takes {' or '.join(KINDS_BY_VENUE[venue])} keys only")
    assert isinstance(key, Ed25519PrivateKey | RSAPrivateKey)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    pem = key.private_bytes(*form).decode()
    if kind == "RSA":
        _rsa_key(pem)  # Now, and not when a stop is waiting for it.
    return pem


def rsa_signature(text: str, pem: str, _hash: str = "sha256") -> str:
    """In place of ccxt's, which parses and validates the key for each request: 40 ms at 2048 bits, 290 ms at 4096."""
    return b64encode(_rsa_key(pem).sign(text.encode(), PKCS1v15(), SHA256())).decode()


@cache
def _rsa_key(pem: str) -> RSAPrivateKey:
    """The library's own test for primes is what is slow, and a reload would hold up every account for it."""
    key = _parse(pem)
    assert isinstance(key, RSAPrivateKey)
    if key.key_size > MOST_RSA_BITS:
        raise UnusableKey(f"holds an RSA key of {key.key_size} bits. Make one of {MOST_RSA_BITS} at most")
    numbers = key.private_numbers()
    if min(numbers.p, numbers.q) > 1 and numbers.p * numbers.q == numbers.public_numbers.n:
        with suppress(InvalidSignature, ValueError):
            key.public_key().verify(key.sign(b"", PKCS1v15(), SHA256()), b"", PKCS1v15(), SHA256())
            return key
    raise UnusableKey(_DAMAGED)


def _packed(text: str) -> str:
    """Without line ends, real or written out, and without spaces and quotes."""
    return re.sub(r"\\+[rn]|[\s\\\"'`\ufeff\u200b\u2018\u2019\u201c\u201d]", "", text)


def _parse(text: str) -> object:
    packed = _packed(text)
    if packed.startswith(_PEM_IN_BASE64):
        packed = _packed(_decoded(packed).decode(errors="replace"))
    blocks = _BLOCK.findall(packed) or [("", packed)]
    private = {block for block in blocks if "PRIVATE" in block[0]}
    if len(private) > 1:
        raise UnusableKey("holds more than one private key. Keep the one that belongs to this API key")
    label, body = private.pop() if private else blocks[0]
    if "ENCRYPTED" in label or "Proc-Type:" in body:
        raise UnusableKey(_ENCRYPTED)
    if "PUBLIC" in label or "CERTIFICATE" in label or body.startswith(_SSH_PUBLIC):
        raise UnusableKey(_PUBLIC)
    return _load(_decoded(body))


def _decoded(body: str) -> bytes:
    try:
        return b64decode(re.sub(r"[^A-Za-z0-9+/]", "", body) + "==")
    except ValueError:
        raise UnusableKey(_DAMAGED) from None


def _load(binary: bytes) -> object:
    """By what the bytes are, since the lines around them may be missing or be those of another format."""
    is_ssh = binary.startswith(b"openssh-key")
    try:
        if is_ssh:
            lines = b"-----BEGIN OPENSSH PRIVATE KEY-----", b64encode(binary), b"-----END OPENSSH PRIVATE KEY-----"
            return serialization.load_ssh_private_key(b"\n".join(lines), None, unsafe_skip_rsa_key_validation=True)
        return serialization.load_der_private_key(binary, None, unsafe_skip_rsa_key_validation=True)
    except TypeError:
        raise UnusableKey(_ENCRYPTED_SSH if is_ssh else _ENCRYPTED) from None
    except UnsupportedAlgorithm:
        return None
    except ValueError:
        raise UnusableKey(_PUBLIC if _is_public(binary) else _DAMAGED) from None


def _is_public(binary: bytes) -> bool:
    try:
        serialization.load_der_public_key(binary)
    except (ValueError, UnsupportedAlgorithm):
        return False
    return True
