"""Who the node is and whom it dials. Its key is made here and never leaves."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import grpc
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from rarefed_node.link import proxy as proxies
from rarefed_shared.errors import InputError
from rarefed_shared.service.files import write_private
from rarefed_shared.wire import keys
from rarefed_shared.wire.invitation import Invitation
from rarefed_shared.wire.link import CLIENT_OPTIONS

_IDENTITY, _KEY = "identity.json", "identity.key"


class Identity(Invitation):
    """The same parts as an invitation, with a lasting certificate for the node's own key."""

    format: Literal[1] = 1
    issued_at: datetime

    @classmethod
    def load(cls, state: Path) -> Self | None:
        try:
            return cls.model_validate_json((state / _IDENTITY).read_bytes())
        except FileNotFoundError:
            return None
        except ValueError:
            raise InputError(f"{state / _IDENTITY} is damaged, or from a newer Rarefed.") from None

    @classmethod
    def issued(cls, state: Path, before: Invitation, key: str, certificate: bytes) -> Self:
        identity = cls(
            site=before.site,
            addresses=before.addresses,
            authority=before.authority,
            certificate=certificate.decode(),
            key=key,
            issued_at=datetime.now(UTC),
        )
        write_private(state / _IDENTITY, identity.model_dump_json().encode())
        (state / _KEY).unlink(missing_ok=True)
        return identity

    @cached_property
    def private_key(self) -> ec.EllipticCurvePrivateKey:
        return keys.load_key(self.key)

    @cached_property
    def public_key(self) -> str:
        return keys.to_text(self.private_key.public_key())

    @property
    def renew_at(self) -> datetime:
        """Early, so that a node can be off for most of its certificate's life."""
        return self.issued_at + (expiry(self) - self.issued_at) / 3


def expiry(credential: Invitation) -> datetime:
    try:
        keys.load_key(credential.key), keys.load_certificate(credential.authority)
        return keys.load_certificate(credential.certificate).not_valid_after_utc
    except ValueError:
        raise InputError("The invitation is damaged. Copy the whole token again.") from None


def enrolment_key(state: Path) -> tuple[str, bytes]:
    """The node's key and its signing request. It is stored first, for a retry to show."""
    if not (state / _KEY).exists():
        write_private(state / _KEY, keys.key_pem(keys.new_key()).encode())
    pem = (state / _KEY).read_text()
    request = x509.CertificateSigningRequestBuilder(x509.Name([]))
    signed = request.sign(keys.load_key(pem), hashes.SHA256())
    return pem, signed.public_bytes(serialization.Encoding.PEM)


@contextlib.asynccontextmanager
async def dial(
    credential: Invitation, address: str, proxy: str | None
) -> AsyncIterator[grpc.aio.Channel]:
    """A channel for the block. If the task is cancelled meanwhile, the block ends cancelled,
    though gRPC swallows a cancellation that meets a call as it fails."""
    tls = grpc.ssl_channel_credentials(
        credential.authority.encode(), credential.key.encode(), credential.certificate.encode()
    )
    options = [*CLIENT_OPTIONS, *proxies.channel_options(proxies.for_address(address, proxy))]
    try:
        async with grpc.aio.secure_channel(address, tls, options) as channel:
            yield channel
    finally:
        if (task := asyncio.current_task()) and task.cancelling():
            raise asyncio.CancelledError
