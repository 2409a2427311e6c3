"""Checks a signature against an account's secret, which is an HMAC secret or a public key in PEM."""

import hmac
from base64 import b64decode, b64encode
from functools import lru_cache

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.padding import PKCS1v15
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import load_pem_public_key

_public_key = lru_cache(maxsize=4096)(load_pem_public_key)


def is_signed(
    text: str, secret: str, signature: str, *, base64: bool = False, rsa: bool = False, ed25519: bool = False
) -> bool:
    """HMAC-SHA256, in hexadecimal of either case or in Base64. `rsa` and `ed25519` say what else the venue takes."""
    signed = text.encode(errors="replace")
    if "PUBLIC KEY" in secret:
        return _is_by_key(signed, secret, signature, rsa=rsa, ed25519=ed25519)
    digest = hmac.digest(secret.encode(), signed, "sha256")
    expected, given = (b64encode(digest), signature) if base64 else (digest.hex().encode(), signature.lower())
    return hmac.compare_digest(expected, given.encode(errors="replace"))


def _is_by_key(signed: bytes, pem: str, signature: str, *, rsa: bool, ed25519: bool) -> bool:
    try:
        key, given = _public_key(pem.encode()), b64decode(signature, validate=True)
        if rsa and isinstance(key, RSAPublicKey):
            key.verify(given, signed, PKCS1v15(), SHA256())
        elif ed25519 and isinstance(key, Ed25519PublicKey):
            key.verify(given, signed)
        else:
            return False
    except (InvalidSignature, UnsupportedAlgorithm, ValueError):
        return False
    return True
