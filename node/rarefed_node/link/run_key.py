"""The key that a run's sites share and the aggregator lacks, and the channels that carry it.

Each site proposes a random key. One of them is dealt to the others, encrypted between channels that
approved identities have signed. A site that has lost it gets it again from any that has it.
"""

import hmac
import secrets
import sqlite3
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from rarefed_node.link.identity import Identity
from rarefed_node.link.signing import digest, sign, verifies
from rarefed_node.verification.alarms import TamperingError
from rarefed_node.verification.tags import Tagger
from rarefed_proto.v1 import federation_pb2
from rarefed_proto.v1 import masking_pb2 as pb
from rarefed_shared.errors import ForbiddenError
from rarefed_shared.plan.messages import Brief
from rarefed_shared.plan.plan import Plan
from rarefed_shared.plan.proof import PLEDGE_BYTES
from rarefed_shared.steps.context import Attempt
from rarefed_shared.wire import masks

_NONCE_BYTES = 12


class RedoError(ForbiddenError):
    """A refusal that the aggregator can cure."""

    def __init__(
        self, remedy: federation_pb2.Remedy.ValueType, reason: str, salt_token: bytes = b""
    ) -> None:
        super().__init__(reason)
        self.remedy, self.salt_token = remedy, salt_token


def lost_keys() -> RedoError:
    return RedoError(federation_pb2.REMEDY_NEW_KEYS, "it does not hold the step's keys")


@dataclass(frozen=True)
class RunKey:
    secret: bytes

    def _derive(self, *parts: object) -> bytes:
        return hmac.digest(self.secret, digest(*parts), "sha256")

    @cached_property
    def id(self) -> bytes:
        return self._derive("id")[: masks.KEY_ID_BYTES]

    def tagger(self, state: bytes, attempt: Attempt) -> Tagger:
        return Tagger(self._derive("tags", state, attempt))

    def step_secret(self, state: bytes, attempt: Attempt) -> bytes:
        return self._derive("step", state, attempt)

    def pledge(self, site: str, rows: str) -> bytes:
        """Binds a site to the rows with this fingerprint, and tells the aggregator nothing."""
        return self._derive("rows", site, rows)[:PLEDGE_BYTES]

    def salt_token(self, plan: Plan, salt: int) -> bytes:
        return self._derive("salt", plan.position, salt)[:16]


class Channels:
    """For one task, inside a transaction."""

    def __init__(self, db: sqlite3.Connection, identity: Identity, brief: Brief) -> None:
        self._db, self._identity, self._brief, self._run = db, identity, brief, brief.run_id

    @cached_property
    def _row(self) -> sqlite3.Row:
        query = "SELECT * FROM channels WHERE run_id = ?"
        row: sqlite3.Row | None = self._db.execute(query, (self._run,)).fetchone()
        if row is None:
            raise lost_keys()
        return row

    def open(self) -> pb.MaskingReply:
        channel = (self._run, secrets.token_bytes(32))
        self._db.execute("INSERT OR IGNORE INTO channels VALUES (?, ?, 0)", channel)
        proposal = (self._run, secrets.token_bytes(32))
        self._db.execute("INSERT OR IGNORE INTO run_keys VALUES (?, ?)", proposal)
        public = self.public_key
        signature = sign(self._identity, digest("channel", self._run, public))
        return pb.MaskingReply(
            channel=pb.Channel(public_key=public, signature=signature),
            key_id=self._stored_key().id,
            next_slot=self._row["next_slot"],
        )

    @property
    def public_key(self) -> bytes:
        return _public_key(self._row["secret"])

    def take_slot(self, slot: int) -> None:
        if not self._row["next_slot"] <= slot < 2**62:
            raise lost_keys()
        update = "UPDATE channels SET next_slot = ? WHERE run_id = ?"
        self._db.execute(update, (slot + 1, self._run))

    def _stored_key(self) -> RunKey:
        row = self._db.execute("SELECT key FROM run_keys WHERE run_id = ?", (self._run,)).fetchone()
        if row is None:
            raise lost_keys()
        return RunKey(row["key"])

    def run_key(self, request: pb.MaskingRequest) -> RunKey:
        """The one that the request names, which may have come with it."""
        key = self._stored_key()
        if key.id != request.key_id and request.HasField("dealt"):
            dealt = request.dealt
            label = digest("run key", dealt.dealer, self._identity.site)
            key = RunKey(self.unseal(dealt.dealer, dealt.channel, dealt.sealed, label))
            self._db.execute(
                "UPDATE run_keys SET key = ? WHERE run_id = ?", (key.secret, self._run)
            )
        if key.id != request.key_id:
            raise lost_keys()
        return key

    def deal(self, key: RunKey, peers: Mapping[str, pb.Peer]) -> dict[str, bytes]:
        dealer = self._identity.site
        return {
            site: self.seal(site, peer.channel, key.secret, digest("run key", dealer, site))
            for site, peer in peers.items()
        }

    def _cipher(self, site: str, channel: pb.Channel) -> AESGCM:
        signed = (self._brief.keys.get(site, ""), channel.public_key, channel.signature)
        if cipher := _cipher(self._run, *signed, self._row["secret"]):
            return cipher
        raise TamperingError("a peer's channel is not signed by its approved key.")

    def seal(self, site: str, channel: pb.Channel, content: bytes, label: bytes) -> bytes:
        nonce = secrets.token_bytes(_NONCE_BYTES)
        return nonce + self._cipher(site, channel).encrypt(nonce, content, label)

    def unseal(self, site: str, channel: pb.Channel, sealed: bytes, label: bytes) -> bytes:
        cipher = self._cipher(site, channel)
        try:
            return cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], label)
        except InvalidTag, ValueError:
            raise lost_keys() from None  # it may have been sealed for a channel that we have lost


@lru_cache(maxsize=256)
def _public_key(secret: bytes) -> bytes:
    return masks.private_key(secret).public_key().public_bytes_raw()


@lru_cache(maxsize=4096)
def _cipher(run_id: str, key: str, theirs: bytes, signature: bytes, secret: bytes) -> AESGCM | None:
    """A peer's channel is checked, and a key agreed with it, once in a run."""
    if not verifies(key, signature, digest("channel", run_id, theirs)):
        return None
    return AESGCM(masks.agree(masks.private_key(secret), theirs, b"channel"))


def forget(db: sqlite3.Connection, keeping: set[str]) -> None:
    """Erases the masking secrets of every run but these. A run's key stays, for added rounds."""
    for (run_id,) in db.execute("SELECT run_id FROM channels").fetchall():
        if run_id not in keeping:
            for table in ("channels", "offers"):
                db.execute(f"DELETE FROM {table} WHERE run_id = ?", (run_id,))
            _cipher.cache_clear()
            _public_key.cache_clear()
