"""What sites sign for each other, with the identity keys that their operators have approved."""

import hashlib
import json
from functools import lru_cache

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec

from rarefed_node.link.identity import Identity
from rarefed_shared.study import MAX_SITES
from rarefed_shared.wire import keys

_ECDSA = ec.ECDSA(hashes.SHA256())
_public_key = lru_cache(MAX_SITES)(keys.from_text)


def digest(*parts: object) -> bytes:
    return hashlib.sha256(json.dumps(parts, default=bytes.hex).encode()).digest()


def sign(identity: Identity, content: bytes) -> bytes:
    return identity.private_key.sign(content, _ECDSA)


def verifies(key: str, signature: bytes, content: bytes) -> bool:
    """`key` is as a roster gives it."""
    try:
        _public_key(key).verify(signature, content, _ECDSA)
    except InvalidSignature, ValueError:
        return False
    return True
