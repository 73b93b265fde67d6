"""A site's side of double masking (Bonawitz et al., 2017).

Invariants, which hold across restarts because each is stored before its message leaves:
- A site makes one offer for a slot, and masks only with its neighbours' offers for that slot.
- An offer masks one vector. Asked again for the same, the node sends the same bytes.
- Pair masks cancel only between sites that were sent the same brief.
- In a slot, a site stands by one list of contributors. It gives a share of a mask key only for a
  list that enough sites have signed, so at most one list with a dropout is ever opened.
- A round's inputs are unmasked for one set of contributors, in whatever run. So is a private step's
  noise, and only for a list that enough sites have signed.
"""

import hashlib
import secrets
import sqlite3

from rarefed_node.link.identity import Identity
from rarefed_node.link.run_key import Channels, RedoError, RunKey, lost_keys
from rarefed_node.link.signing import digest, sign, verifies
from rarefed_node.verification.alarms import TamperingError
from rarefed_proto.v1 import federation_pb2
from rarefed_proto.v1 import masking_pb2 as pb
from rarefed_shared.arrays import Fixed, Tensors
from rarefed_shared.errors import RefusedError
from rarefed_shared.plan.messages import Brief
from rarefed_shared.wire import masks
from rarefed_shared.wire.masks import SECRET_BYTES, SHARE_BYTES

_KEPT_OFFERS = 3  # one awaiting its unmasking, one in use, and one made ahead


class Masker:
    """For one task, inside the transaction that also writes its ledger entry."""

    def __init__(
        self,
        db: sqlite3.Connection,
        identity: Identity,
        brief: Brief,
        task: federation_pb2.Task,
        key: RunKey,
    ) -> None:
        self._db, self._identity, self._brief, self._key = db, identity, brief, key
        self._request, self._peers, self._slot = task.masking, task.masking.peers, task.masking.slot
        self._site, self._run = identity.site, brief.run_id
        self._binding = masks.binding(task.brief)
        self._members = digest(brief.members)
        self._ring = masks.Ring(brief.members, key.id)
        self._circle = self._ring.circles[identity.site]
        self._channels = Channels(db, identity, brief)
        if set(self._peers) != set(self._circle):
            raise TamperingError("the step's masking keys are not those of its neighbours.")
        if self._peers[self._site].channel.public_key != self._channels.public_key:
            raise lost_keys()

    def _offered(self, site: str, slot: int, public_key: bytes) -> bytes:
        """What a site signs of its offer."""
        channel = self._peers[site].channel.public_key
        return digest("offer", self._run, self._key.id, slot, self._members, channel, public_key)

    def offer(self, slot: int) -> pb.Offer:
        channels = [self._peers[site].channel.public_key for site in self._circle]
        circle = digest(self._key.id, self._members, channels)
        query = "SELECT offer FROM offers WHERE run_id = ? AND slot = ? AND circle = ?"
        if row := self._db.execute(query, (self._run, min(slot, 2**62), circle)).fetchone():
            return pb.Offer.FromString(row["offer"])

        self._channels.take_slot(slot)
        pair, own = secrets.token_bytes(SECRET_BYTES), secrets.token_bytes(SECRET_BYTES)
        public = masks.private_key(pair).public_key().public_bytes_raw()
        signature = sign(self._identity, self._offered(self._site, slot, public))
        offer = pb.Offer(public_key=public, signature=signature)
        of_pair, of_own = (masks.split(secret, self._circle) for secret in (pair, own))
        for holder in self._circle:
            label = digest(self._site, holder, slot, public)
            offer.shares[holder] = self._channels.seal(
                holder, self._peers[holder].channel, of_pair[holder] + of_own[holder], label
            )
        self._db.execute(
            "INSERT INTO offers (run_id, slot, circle, public_key, secrets, offer) "
            "VALUES (?, ?, ?, ?, ?, ?)",
            (self._run, slot, circle, public, pair + own, offer.SerializeToString()),
        )
        self._db.execute(
            "DELETE FROM offers WHERE run_id = :run AND slot NOT IN "
            "(SELECT slot FROM offers WHERE run_id = :run ORDER BY slot DESC LIMIT :kept)",
            {"run": self._run, "kept": _KEPT_OFFERS},
        )
        return offer

    def _own_offer(self) -> sqlite3.Row:
        query = "SELECT * FROM offers WHERE run_id = ? AND slot = ? AND public_key = ?"
        wanted = (self._run, min(self._slot, 2**62), self._peers[self._site].offer.public_key)
        row: sqlite3.Row | None = self._db.execute(query, wanted).fetchone()
        if row is None:
            raise lost_keys()
        return row

    def _update_offer(self, **fields: bytes | None) -> None:
        changes = ", ".join(f"{name} = :{name}" for name in fields)
        update = f"UPDATE offers SET {changes} WHERE run_id = :run AND slot = :slot"
        self._db.execute(update, {**fields, "run": self._run, "slot": self._slot})

    def _use(self) -> bytes:
        return digest(self._binding, [self._peers[site].offer.public_key for site in self._circle])

    def mask(self, terms: Fixed, tensors: Tensors) -> None:
        """In place. `tensors` are the run's."""
        row, use, content = self._own_offer(), self._use(), hashlib.sha256(terms.data).digest()
        if row["used_for"] is not None and (row["used_for"], row["terms"]) != (use, content):
            raise lost_keys()
        self._update_offer(used_for=use, terms=content, inputs=self._inputs(tensors))
        key = masks.private_key(row["secrets"][:SECRET_BYTES])
        masks.add_self_mask(terms, row["secrets"][SECRET_BYTES:], 1)
        for site in self._circle:
            if site != self._site:
                offer = self._peers[site].offer
                signed = self._offered(site, self._slot, offer.public_key)
                if not verifies(self._brief.keys[site], offer.signature, signed):
                    raise TamperingError(f"the masking key of {site} is not signed by that site.")
                masks.add_pair_mask(terms, key, self._site, site, offer.public_key, self._binding)

    def _inputs(self, tensors: Tensors) -> bytes | None:
        """All that a round's terms follow from. The run's id and the study's name do not count.
        Stored digests of this are compared with new ones, so it must not change."""
        brief, plan, study = self._brief, self._brief.plan, self._brief.plan.study
        if study.privacy:
            return digest("noise", self._run, plan.position)
        if (draws := brief.step.masking().draws) is None:
            return None
        weights = hashlib.sha256()
        for name in sorted(draws.tensors):
            weights.update(tensors[name].data)
        scaling = [(one.fill, one.offset, one.spread) for one in plan.findings.scaling or ()]
        assert study.target
        rows = (study.seed, study.test_fraction, list(study.features), study.target.column)
        position = (brief.step.kind, draws.round, brief.members, brief.salt)
        return digest(rows, position, draws.jobs, scaling, weights.digest())

    def _stand_by_contributors(self) -> bytes:
        """Commits this slot to the request's list. Returns what sites sign of that list."""
        brief, row, listed = self._brief, self._own_offer(), tuple(self._request.contributors)
        if row["used_for"] != self._use():
            raise lost_keys()
        present, plan = set(listed), brief.plan
        if not (
            self._site in present
            and listed == tuple(site for site in brief.members if site in present)
            and len(present) >= plan.fewest
            and brief.hides(self._ring, present)
        ):
            raise TamperingError(
                "too few sites contributed for their sum to hide this site's terms."
            )
        if plan.needs_census and plan.census.is_split_by(brief.members, present):
            raise RedoError(
                federation_pb2.REMEDY_NEW_KEYS,
                "a site has dropped out of a sum in which sites hide one another's small counts",
            )
        if any(len(present - {site}) < 2 for site in brief.step.masking().sitting_out):
            raise RefusedError("policy", "a model without one site would be this site's alone.")
        chosen = digest(listed)
        if row["contributors"] not in (None, chosen):
            raise TamperingError("it was told two different lists of contributors to one sum.")
        if row["inputs"]:
            self._db.execute(
                "INSERT OR IGNORE INTO unmasked VALUES (?, ?)", (row["inputs"], chosen)
            )
            query = "SELECT contributors FROM unmasked WHERE inputs = ?"
            if self._db.execute(query, (row["inputs"],)).fetchone()[0] != chosen:
                if plan.study.privacy:
                    raise RefusedError(
                        "policy",
                        "it has agreed to unmask this step for other sites, and a second sum would "
                        "take their noise off. Start a new run.",
                    )
                raise RedoError(
                    federation_pb2.REMEDY_NEW_RANDOMNESS,
                    "it has already unmasked this step for another set of sites",
                    self._key.salt_token(brief.plan, brief.salt + 1),
                )
        self._update_offer(contributors=chosen)
        return digest("contributors", self._key.id, self._slot, self._binding, chosen)

    def confirm(self) -> bytes:
        return sign(self._identity, self._stand_by_contributors())

    def shares(self) -> dict[str, bytes]:
        signed, present = self._stand_by_contributors(), set(self._request.contributors)
        if len(present) < len(self._brief.members) or self._brief.plan.study.privacy:
            confirmations = self._request.confirmations
            signers = (
                verifies(self._brief.keys[site], confirmations[site], signed)
                for site in present.intersection(confirmations)
            )
            if sum(signers) < self._brief.plan.fewest:
                raise TamperingError("too few sites have signed the list of contributors.")
        shares = {}
        for owner in self._circle:
            peer = self._peers[owner]
            label = digest(owner, self._site, self._slot, peer.offer.public_key)
            sealed = peer.offer.shares.get(self._site, b"")
            both = self._channels.unseal(owner, peer.channel, sealed, label)
            shares[owner] = both[SHARE_BYTES:] if owner in present else both[:SHARE_BYTES]
        return shares
