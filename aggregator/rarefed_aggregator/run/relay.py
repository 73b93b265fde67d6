"""The aggregator's side of a run's keys: relaying them, and taking masks off a sum."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from rarefed_proto.v1 import masking_pb2 as pb
from rarefed_shared.arrays import Fixed
from rarefed_shared.errors import InputError
from rarefed_shared.wire import masks
from rarefed_shared.wire.masks import Ring

_MAX_REPLY_BYTES = 1 << 14
_MAX_DEALT_BYTES = 512
_MAX_SLOT = 2**61

Replies = Mapping[str, pb.MaskingReply]


@dataclass(frozen=True)
class Keys:
    """Public keys and ciphertexts. Until a sum is sealed, they are kept in memory only."""

    channels: Mapping[str, pb.Channel] = field(default_factory=dict)
    key_id: bytes = b""
    dealer: str | None = None  # a site that has the run's key
    lacking: tuple[str, ...] = ()  # those to whom it has yet to be dealt
    dealt: Mapping[str, bytes] = field(default_factory=dict)
    slot: int = 0
    offers: Mapping[str, pb.Offer] = field(default_factory=dict)  # for that slot

    @classmethod
    def of_channels(cls, replies: Replies, key_id: bytes) -> Keys:
        """Until a run has a sum under some `key_id`, any site's key will do."""
        replies = dict(sorted(replies.items()))
        key_id = key_id or Counter(reply.key_id for reply in replies.values()).most_common(1)[0][0]
        return cls(
            channels={site: reply.channel for site, reply in replies.items()},
            key_id=key_id,
            dealer=next((site for site, reply in replies.items() if reply.key_id == key_id), None),
            lacking=tuple(site for site, reply in replies.items() if reply.key_id != key_id),
            slot=max(reply.next_slot for reply in replies.values()),
        )

    def for_next_step(self, offers: Mapping[str, pb.Offer], slots_on: int) -> Keys:
        return replace(self, offers=offers, slot=self.slot + slots_on)

    def serialised(self) -> bytes:
        peers = {s: pb.Peer(channel=self.channels[s], offer=o) for s, o in self.offers.items()}
        request = pb.MaskingRequest(peers=peers, key_id=self.key_id, slot=self.slot)
        return request.SerializeToString(deterministic=True)

    @classmethod
    def parsed(cls, content: bytes) -> Keys:
        stored = pb.MaskingRequest.FromString(content)
        return cls(
            channels={site: peer.channel for site, peer in stored.peers.items()},
            key_id=stored.key_id,
            slot=stored.slot,
            offers={site: peer.offer for site, peer in stored.peers.items()},
        )

    def request(self, phase: pb.Phase.ValueType, site: str, ring: Ring) -> pb.MaskingRequest:
        """What `site` needs of the others' keys in this phase."""
        if phase == pb.PHASE_CHANNEL:
            return pb.MaskingRequest(phase=phase)
        request = pb.MaskingRequest(phase=phase, key_id=self.key_id)
        if self.dealer and site in self.dealt:
            dealt = pb.DealtKey(dealer=self.dealer, channel=self.channels[self.dealer])
            dealt.sealed = self.dealt[site]
            request.dealt.CopyFrom(dealt)
        if phase == pb.PHASE_UNSPECIFIED:
            return request
        request.slot = 0 if phase == pb.PHASE_DEAL else self.slot
        for name in self.lacking if phase == pb.PHASE_DEAL else ring.circles[site]:
            peer = request.peers[name]
            peer.channel.CopyFrom(self.channels[name])
            if phase not in (pb.PHASE_DEAL, pb.PHASE_OFFER):
                peer.offer.public_key = self.offers[name].public_key
            if phase == pb.PHASE_INPUT:
                peer.offer.signature = self.offers[name].signature
            if phase == pb.PHASE_UNMASK:
                peer.offer.shares[site] = self.offers[name].shares[site]
        return request

    def check_reply(self, phase: int, reply: pb.MaskingReply, site: str, ring: Ring) -> None:
        room = _MAX_REPLY_BYTES
        match phase:
            case pb.PHASE_CHANNEL:
                sizes = (len(reply.channel.public_key), len(reply.key_id))
                whole = sizes == (32, masks.KEY_ID_BYTES) and reply.next_slot < _MAX_SLOT
            case pb.PHASE_DEAL:
                whole = set(reply.dealt) == set(self.lacking)
                room = _MAX_DEALT_BYTES * len(ring.members)
            case pb.PHASE_OFFER | pb.PHASE_INPUT:
                holders = set(reply.offer.shares) == set(ring.circles[site])
                whole = holders and len(reply.offer.public_key) == 32
            case pb.PHASE_CONFIRM:
                whole = bool(reply.confirmation)
            case pb.PHASE_UNMASK:
                lengths = {name: len(share) for name, share in reply.shares.items()}
                whole = lengths == dict.fromkeys(ring.circles[site], masks.SHARE_BYTES)
            case _:
                whole = True
        if not whole or reply.ByteSize() > room:
            raise InputError("its masking keys or shares are incomplete")

    def unmask(
        self,
        masked: Fixed,
        ring: Ring,
        contributors: Collection[str],
        replies: Replies,
        binding: bytes,
    ) -> Fixed:
        """Removes each contributor's self-mask, and the pair masks that dropouts left behind."""
        total = masked.copy()
        for owner, circle in ring.circles.items():
            shares = {site: replies[site].shares[owner] for site in circle if site in replies}
            secret = masks.combine(shares, circle)
            if owner in contributors:
                masks.add_self_mask(total, secret, -1)
                continue
            key = masks.private_key(secret)
            for peer in circle:
                if peer in contributors:
                    theirs = self.offers[peer].public_key
                    masks.add_pair_mask(total, key, owner, peer, theirs, binding)
        return total


def can_unmask(ring: Ring, holders: Collection[str]) -> bool:
    """Whether these sites' shares are enough to recover a secret of every member."""
    return all(
        sum(site in holders for site in circle) >= masks.threshold(circle)
        for circle in ring.circles.values()
    )
