"""A site's life: invited, enrolled with a key of its own, and perhaps revoked.

A site is known by its public key, so a renewed certificate needs no change of identity and a
revoked key is refused whichever of its certificates is shown.
"""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import sqlalchemy as sa
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec

from rarefed_aggregator.access.authority import Authority
from rarefed_aggregator.store.database import Database, record
from rarefed_aggregator.store.tables import sites
from rarefed_shared.errors import ConflictError, ForbiddenError, InputError, NotFoundError
from rarefed_shared.study import MAX_SITES
from rarefed_shared.wire import keys
from rarefed_shared.wire.invitation import Invitation

_ASK_AGAIN = "Ask the coordinator for a new invitation."


class Sites:
    def __init__(self, database: Database, authority: Authority, lifetime: timedelta) -> None:
        self._database, self._authority, self._lifetime = database, authority, lifetime

    def rows(self) -> Sequence[sa.Row[Any]]:
        columns = [column for column in sites.c if column.name != "certificate"]
        with self._database.reading() as connection:
            return connection.execute(sa.select(*columns).order_by(sites.c.number)).all()

    def public_keys(self) -> dict[str, str]:
        query = sa.select(sites.c.name, sites.c.certificate).where(sites.c.status == "enrolled")
        with self._database.reading() as connection:
            rows = connection.execute(query).all()
        return {name: keys.to_text(keys.load_certificate(pem).public_key()) for name, pem in rows}

    def invite(
        self, name: str, valid: timedelta, addresses: tuple[str, ...], actor: str
    ) -> tuple[Invitation, bool]:
        """A new invitation, and whether it has voided one that was still good."""
        key = keys.new_key()
        certificate = self._authority.for_site(key.public_key(), name, keys.INVITATION, valid)
        values = {
            "status": "invited",
            "invitation_serial": str(certificate.serial_number),
            "certificate": None,
            "expires_at": certificate.not_valid_after_utc,
        }
        with self._database.writing() as connection:
            row = _find(connection, name)
            if row and row.status == "enrolled":
                raise ConflictError(
                    f"{name} is already enrolled. To replace its node, revoke the site first."
                )
            if row:
                _update(connection, name, values)
            elif connection.execute(sa.func.count(sites.c.name)).scalar_one() >= MAX_SITES:
                raise ConflictError(f"A federation can have at most {MAX_SITES:,} sites.")
            else:
                connection.execute(sa.insert(sites), {"name": name, **values})
            record(connection, actor, "invite site", name)
        replaces = bool(row and row.status == "invited" and row.expires_at > datetime.now(UTC))
        invitation = Invitation(
            site=name,
            addresses=addresses,
            authority=self._authority.pem,
            certificate=keys.certificate_pem(certificate),
            key=keys.key_pem(key),
        )
        return invitation, replaces

    def enrol(self, shown: x509.Certificate, signing_request: bytes) -> str:
        name, key = keys.site_of(shown), _requested_key(signing_request)
        with self._database.writing() as connection:
            row = _find(connection, name)
            if not row or row.invitation_serial != str(shown.serial_number):
                raise ForbiddenError(f"This is not the site's current invitation. {_ASK_AGAIN}")
            if row.status == "revoked":
                raise ForbiddenError(f"This invitation was revoked. {_ASK_AGAIN}")
            if row.status == "invited":
                return self._issue(connection, name, key, "enrol")
            if keys.load_certificate(row.certificate).public_key() != key:
                raise ForbiddenError(f"This invitation has already been used. {_ASK_AGAIN}")
            return str(row.certificate)  # the first reply was lost

    def identify(self, shown: x509.Certificate) -> str:
        with self._database.reading() as connection:
            return _identify(connection, shown)

    def renew(self, shown: x509.Certificate) -> str:
        key = shown.public_key()
        assert isinstance(key, ec.EllipticCurvePublicKey)
        with self._database.writing() as connection:
            return self._issue(connection, _identify(connection, shown), key, "renew certificate")

    def revoke(self, name: str, actor: str) -> None:
        with self._database.writing() as connection:
            if not _find(connection, name):
                raise NotFoundError(f'There is no site "{name}". `rarefed sites list` shows them.')
            _update(connection, name, {"status": "revoked"})
            record(connection, actor, "revoke site", name)

    def _issue(
        self, connection: sa.Connection, name: str, key: ec.EllipticCurvePublicKey, action: str
    ) -> str:
        certificate = self._authority.for_site(key, name, keys.SITE, self._lifetime)
        pem, expiry = keys.certificate_pem(certificate), certificate.not_valid_after_utc
        _update(connection, name, {"status": "enrolled", "certificate": pem, "expires_at": expiry})
        record(connection, f"site {name}", action, name)
        return pem


def _find(connection: sa.Connection, name: str) -> sa.Row[Any] | None:
    query = sa.select(sites).where(sites.c.name == name).with_for_update()
    return connection.execute(query).first()


def _update(connection: sa.Connection, name: str, values: dict[str, Any]) -> None:
    connection.execute(sa.update(sites).where(sites.c.name == name), values)


def _identify(connection: sa.Connection, shown: x509.Certificate) -> str:
    name = keys.site_of(shown)
    if keys.purpose_of(shown) != keys.SITE:
        raise ForbiddenError("An invitation is good for enrolment only.")
    row = _find(connection, name)
    if (
        not row
        or row.status != "enrolled"
        or keys.load_certificate(row.certificate).public_key() != shown.public_key()
    ):
        raise ForbiddenError(f"This identity of {name} has been revoked. {_ASK_AGAIN}")
    return name


def _requested_key(signing_request: bytes) -> ec.EllipticCurvePublicKey:
    try:
        request = x509.load_pem_x509_csr(signing_request)
        key = request.public_key()
    except ValueError:
        raise InputError("The signing request cannot be read.") from None
    if not (
        isinstance(key, ec.EllipticCurvePublicKey)
        and isinstance(key.curve, ec.SECP256R1)
        and request.is_signature_valid
    ):
        raise InputError("The signing request must be signed by its own P-256 key.")
    return key
