"""The federation's certificate authority."""

import ipaddress
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self

import sqlalchemy as sa
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from rarefed_aggregator.store import tables
from rarefed_aggregator.store.database import Database, record
from rarefed_shared.errors import InputError
from rarefed_shared.wire import keys

_CA_LIFETIME = timedelta(days=20 * 365)
_CLOCK_SKEW = timedelta(minutes=10)


@dataclass(frozen=True)
class Authority:
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    @classmethod
    def create(cls) -> Self:
        key = keys.new_key()
        name = _name(f"Rarefed federation {secrets.token_hex(4)}")
        builder = _builder(name, name, key.public_key(), _CA_LIFETIME)
        builder = builder.add_extension(x509.BasicConstraints(True, 0), critical=True)
        usage = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        return cls(builder.add_extension(usage, critical=True).sign(key, hashes.SHA256()), key)

    @classmethod
    def stored(cls, database: Database, secret: str) -> Self:
        """The database's authority, which the first start makes."""
        with database.writing() as connection:
            row = connection.execute(sa.select(tables.authority)).first()
            if row is None:
                made = cls.create()
                encrypted = keys.key_pem(made.key, secret.encode())
                values = {"id": 1, "certificate": made.pem, "encrypted_key": encrypted}
                connection.execute(sa.insert(tables.authority), values)
                record(connection, "aggregator", "create authority", "")
                return made
        try:
            key = keys.load_key(row.encrypted_key, secret.encode())
        except ValueError:
            raise InputError(
                "The secret does not open this database's CA key. Set RAREFED_SECRET to the first "
                "aggregator's, or restore its secret.key into the state folder."
            ) from None
        return cls(keys.load_certificate(row.certificate), key)

    @property
    def pem(self) -> str:
        return keys.certificate_pem(self.certificate)

    def for_server(
        self, key: ec.EllipticCurvePublicKey, hosts: Iterable[str], lifetime: timedelta
    ) -> x509.Certificate:
        names = x509.SubjectAlternativeName([_host_name(host) for host in hosts])
        builder = self._leaf(_name("aggregator"), key, lifetime, ExtendedKeyUsageOID.SERVER_AUTH)
        return builder.add_extension(names, critical=False).sign(self.key, hashes.SHA256())

    def for_site(
        self, key: ec.EllipticCurvePublicKey, site: str, purpose: str, lifetime: timedelta
    ) -> x509.Certificate:
        """`purpose` is keys.SITE or keys.INVITATION."""
        name = _name(purpose, x509.NameAttribute(NameOID.USER_ID, site))
        builder = self._leaf(name, key, lifetime, ExtendedKeyUsageOID.CLIENT_AUTH)
        return builder.sign(self.key, hashes.SHA256())

    def _leaf(
        self,
        name: x509.Name,
        key: ec.EllipticCurvePublicKey,
        lifetime: timedelta,
        usage: x509.ObjectIdentifier,
    ) -> x509.CertificateBuilder:
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key())
        return (
            _builder(name, self.certificate.subject, key, lifetime)
            .add_extension(x509.BasicConstraints(False, None), critical=True)
            .add_extension(x509.ExtendedKeyUsage([usage]), critical=False)
            .add_extension(issuer, critical=False)
        )


def _name(common: str, *more: x509.NameAttribute[str]) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common), *more])


def _host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _builder(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePublicKey, lifetime: timedelta
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return x509.CertificateBuilder(
        issuer_name=issuer,
        subject_name=subject,
        public_key=key,
        serial_number=x509.random_serial_number(),
        not_valid_before=now - _CLOCK_SKEW,
        not_valid_after=now + lifetime,
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
