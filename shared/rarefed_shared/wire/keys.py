"""Private keys and certificates as both sides store them."""

import base64
import hashlib
import json
from collections.abc import Mapping

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

# What a client certificate is for, as its common name.
SITE, INVITATION = "site", "invitation"


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def key_pem(key: ec.EllipticCurvePrivateKey, password: bytes | None = None) -> str:
    encryption = (
        serialization.BestAvailableEncryption(password)
        if password
        else serialization.NoEncryption()
    )
    pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return key.private_bytes(pem, pkcs8, encryption).decode()


def load_key(pem: str, password: bytes | None = None) -> ec.EllipticCurvePrivateKey:
    key = serialization.load_pem_private_key(pem.encode(), password)
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise ValueError("not an elliptic-curve key")
    return key


def to_text(key: object) -> str:
    """A site's public key, as a roster gives it."""
    assert isinstance(key, ec.EllipticCurvePublicKey)
    point = key.public_bytes(
        serialization.Encoding.X962, serialization.PublicFormat.CompressedPoint
    )
    return base64.b64encode(point).decode()


def from_text(text: str) -> ec.EllipticCurvePublicKey:
    return ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), base64.b64decode(text))


def fingerprint(roster: Mapping[str, str]) -> str:
    """Of sites' names and keys, for people to compare. With 120 bits, no two can be made alike."""
    hashed = hashlib.sha256(json.dumps(sorted(roster.items())).encode()).digest()
    letters = base64.b32encode(hashed[:15]).decode()
    return "-".join(letters[start : start + 4] for start in range(0, len(letters), 4))


def certificate_pem(certificate: x509.Certificate) -> str:
    return certificate.public_bytes(serialization.Encoding.PEM).decode()


def load_certificate(pem: str) -> x509.Certificate:
    return x509.load_pem_x509_certificate(pem.encode())


def site_of(certificate: x509.Certificate) -> str:
    """The site's name. It is not the common name, which holds only 64 bytes."""
    return str(certificate.subject.get_attributes_for_oid(x509.NameOID.USER_ID)[0].value)


def purpose_of(certificate: x509.Certificate) -> str:
    return str(certificate.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)[0].value)
