"""A site's side of double masking (Bonawitz et al., 2017).

Invariants, which hold across restarts because each is stored before its message leaves:
- An offer masks one input. Asked again for the same, the node sends the same bytes.
- An offer's shares are opened for one set of contributors, so no site's two secrets both get out.
- A training step's inputs are unmasked for one set of contributors, in whatever run.
"""

import hashlib
import json
import secrets
import sqlite3
from collections.abc import Mapping
from functools import lru_cache

from cryptography import x509
from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from rarefed_node.link.identity import Identity
from rarefed_proto.v1 import federation_pb2
from rarefed_proto.v1 import masking_pb2 as pb
from rarefed_shared.arrays import Fixed
from rarefed_shared.errors import ForbiddenError
from rarefed_shared.plan.messages import Brief
from rarefed_shared.steps.train import Train
from rarefed_shared.wire import keys, masks
from rarefed_shared.wire.masks import SECRET_BYTES, SHARE_BYTES

_ECDSA = ec.ECDSA(hashes.SHA256())
_NONCE_BYTES = 12
_KEPT_OFFERS = 3  # one awaiting its unmasking, one in use, and one made ahead

Peers = Mapping[str, pb.Peer]


class RedoError(ForbiddenError):
    """A refusal that the aggregator can cure by repeating the step."""

    def __init__(self, remedy: federation_pb2.Remedy.ValueType, reason: str) -> None:
        super().__init__(reason)
        self.remedy = remedy


def _lost_keys() -> RedoError:
    return RedoError(federation_pb2.REMEDY_NEW_KEYS, "it does not hold the step's masking keys")


def _digest(*parts: object) -> bytes:
    return hashlib.sha256(json.dumps(parts, default=bytes.hex).encode()).digest()


@lru_cache(maxsize=1024)
def _identity_key(authority: str, site: str, certificate: str) -> ec.EllipticCurvePublicKey:
    shown = keys.load_certificate(certificate)
    shown.verify_directly_issued_by(keys.load_certificate(authority))
    key = shown.public_key()
    if (keys.purpose_of(shown), keys.site_of(shown)) != (keys.SITE, site):
        raise InvalidSignature
    assert isinstance(key, ec.EllipticCurvePublicKey)
    return key


def _verify(
    authority: str, site: str, channel: pb.Channel, signature: bytes, signed: bytes
) -> None:
    try:
        _identity_key(authority, site, channel.certificate).verify(signature, signed, _ECDSA)
    except (InvalidSignature, ValueError, TypeError, IndexError, x509.InvalidVersion):
        raise ForbiddenError(f"the masking key of {site} is not signed by that site.") from None


class Masker:
    """For one task, inside the transaction that also writes its ledger entry."""

    def __init__(
        self, db: sqlite3.Connection, identity: Identity, brief: Brief, peers: Peers
    ) -> None:
        self._db, self._identity, self._brief, self._peers = db, identity, brief, peers
        self._site, self._run = identity.site, brief.run_id
        self._circle = masks.circles(brief.members)[identity.site]
        if len(brief.members) < masks.quorum(len(brief.plan.roster)):
            raise ForbiddenError("too few of the run's sites are in the step to hide its terms.")

    def channel(self) -> pb.Channel:
        row = self._db.execute("SELECT * FROM channels WHERE run_id = ?", (self._run,)).fetchone()
        if row:
            return pb.Channel.FromString(row["channel"])
        secret = secrets.token_bytes(32)
        public = masks.private_key(secret).public_key().public_bytes_raw()
        signature = self._sign(_digest("channel", self._run, public))
        channel = pb.Channel(
            public_key=public, signature=signature, certificate=self._identity.certificate
        )
        row = (self._run, secret, channel.SerializeToString())
        self._db.execute("INSERT INTO channels VALUES (?, ?, ?)", row)
        return channel

    def _sign(self, content: bytes) -> bytes:
        return self._identity.private_key.sign(content, _ECDSA)

    def _ciphers(self) -> dict[str, AESGCM]:
        """For what passes between this site and each of its circle."""
        if set(self._peers) != set(self._circle):
            raise ForbiddenError("the step's masking keys are not those of its neighbours.")
        row = self._db.execute("SELECT * FROM channels WHERE run_id = ?", (self._run,)).fetchone()
        if not row or pb.Channel.FromString(row["channel"]) != self._peers[self._site].channel:
            raise _lost_keys()
        ciphers = {}
        for site in self._circle:
            channel = self._peers[site].channel
            ciphers[site] = _cipher(
                self._identity.authority,
                self._run,
                site,
                channel.SerializeToString(),
                row["secret"],
            )
        return ciphers

    def offer(self) -> pb.Offer:
        """The offer for this circle that has not masked anything yet, made now if need be."""
        ciphers, members = self._ciphers(), self._brief.members
        circle = _digest(members, [self._peers[site].channel.public_key for site in self._circle])
        query = "SELECT offer FROM offers WHERE run_id = ? AND circle = ? AND used_for IS NULL"
        if row := self._db.execute(query, (self._run, circle)).fetchone():
            return pb.Offer.FromString(row["offer"])

        pair, own = secrets.token_bytes(SECRET_BYTES), secrets.token_bytes(SECRET_BYTES)
        public = masks.private_key(pair).public_key().public_bytes_raw()
        signature = self._sign(_digest("offer", self._run, members, public))
        offer = pb.Offer(public_key=public, signature=signature)
        of_pair, of_own = (masks.split(secret, self._circle) for secret in (pair, own))
        for holder in self._circle:
            nonce, label = secrets.token_bytes(_NONCE_BYTES), _digest(self._site, holder, public)
            offer.shares[holder] = nonce + ciphers[holder].encrypt(
                nonce, of_pair[holder] + of_own[holder], label
            )
        self._db.execute(
            "INSERT INTO offers (run_id, circle, public_key, secrets, offer) "
            "VALUES (?, ?, ?, ?, ?)",
            (self._run, circle, public, pair + own, offer.SerializeToString()),
        )
        self._db.execute(
            "DELETE FROM offers WHERE run_id = :run AND number NOT IN "
            "(SELECT number FROM offers WHERE run_id = :run ORDER BY number DESC LIMIT :kept)",
            {"run": self._run, "kept": _KEPT_OFFERS},
        )
        return offer

    def _own_offer(self) -> sqlite3.Row:
        public = self._peers[self._site].offer.public_key if self._site in self._peers else b""
        query = "SELECT * FROM offers WHERE run_id = ? AND public_key = ?"
        row: sqlite3.Row | None = self._db.execute(query, (self._run, public)).fetchone()
        if row is None:
            raise _lost_keys()
        return row

    def _use(self, brief_json: str) -> bytes:
        return _digest(brief_json, [self._peers[site].offer.public_key for site in self._circle])

    def mask(self, terms: Fixed, brief_json: str, weights: bytes) -> Fixed:
        """`weights` is a digest of the models that the task brought."""
        self._ciphers()
        row, use, inputs = self._own_offer(), self._use(brief_json), self._inputs(weights)
        if row["used_for"] is not None and (row["used_for"], row["inputs"]) != (use, inputs):
            raise _lost_keys()
        update = "UPDATE offers SET used_for = ?, inputs = ? WHERE number = ?"
        self._db.execute(update, (use, inputs, row["number"]))
        masked, key = terms.copy(), masks.private_key(row["secrets"][:SECRET_BYTES])
        masks.add_self_mask(masked, row["secrets"][SECRET_BYTES:], 1)
        for site in self._circle:
            if site != self._site:
                offer = self._peers[site].offer
                signed = _digest("offer", self._run, self._brief.members, offer.public_key)
                _verify(
                    self._identity.authority,
                    site,
                    self._peers[site].channel,
                    offer.signature,
                    signed,
                )
                masks.add_pair_mask(masked, key, self._site, site, offer.public_key)
        return masked

    def _inputs(self, weights: bytes) -> bytes:
        """All that a step's terms follow from. The run's id and the study's name do not count."""
        brief, study = self._brief, self._brief.plan.study
        jobs = [
            job.model_dump(exclude={"settings": {"rounds"}})
            for job in getattr(brief.step, "jobs", ())
        ]
        scaling = [(one.fill, one.offset, one.spread) for one in brief.plan.findings.scaling or ()]
        rows = (study.seed, study.test_fraction, list(study.features), study.target.column)
        position = (brief.step.kind, getattr(brief.step, "round", 0), brief.members, brief.salt)
        return _digest(rows, position, jobs, scaling, weights)

    def shares(self, contributors: list[str], brief_json: str) -> dict[str, bytes]:
        brief, ciphers, row = self._brief, self._ciphers(), self._own_offer()
        if row["used_for"] != self._use(brief_json):
            raise _lost_keys()
        present = set(contributors)
        if not (
            self._site in present
            and present <= set(brief.members)
            and len(present) >= masks.quorum(len(brief.plan.roster))
            and all(len(present - {site}) >= 2 for site in brief.step.sitting_out())
            and masks.connected(brief.members, present)
        ):
            raise ForbiddenError(
                "too few sites contributed for their sum to hide this site's terms."
            )
        chosen = _digest(sorted(present))
        before = [row["contributors"] or chosen]
        if isinstance(brief.step, Train):
            self._db.execute(
                "INSERT OR IGNORE INTO unmasked VALUES (?, ?)", (row["inputs"], chosen)
            )
            query = "SELECT contributors FROM unmasked WHERE inputs = ?"
            before += self._db.execute(query, (row["inputs"],)).fetchone()
        if set(before) != {chosen}:
            reason = "it has already unmasked this step for another set of sites"
            raise RedoError(federation_pb2.REMEDY_NEW_RANDOMNESS, reason)
        update = "UPDATE offers SET contributors = ? WHERE number = ?"
        self._db.execute(update, (chosen, row["number"]))

        shares = {}
        for owner in self._circle:
            offer = self._peers[owner].offer
            sealed = offer.shares.get(self._site, b"")
            label = _digest(owner, self._site, offer.public_key)
            try:
                both = ciphers[owner].decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], label)
            except (InvalidTag, ValueError):
                raise _lost_keys() from None
            shares[owner] = both[SHARE_BYTES:] if owner in present else both[:SHARE_BYTES]
        return shares


@lru_cache(maxsize=4096)
def _cipher(authority: str, run_id: str, site: str, content: bytes, secret: bytes) -> AESGCM:
    """A peer's channel is checked, and a key agreed with it, once in a run."""
    channel = pb.Channel.FromString(content)
    _verify(
        authority, site, channel, channel.signature, _digest("channel", run_id, channel.public_key)
    )
    return AESGCM(masks.agree(masks.private_key(secret), channel.public_key, b"shares"))


def forget(db: sqlite3.Connection, keeping: set[str]) -> None:
    """Erases the secrets of every run but these."""
    for (run_id,) in db.execute("SELECT run_id FROM channels").fetchall():
        if run_id not in keeping:
            for table in ("channels", "offers"):
                db.execute(f"DELETE FROM {table} WHERE run_id = ?", (run_id,))
            _cipher.cache_clear()
