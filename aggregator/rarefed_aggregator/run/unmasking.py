"""The aggregator's side of double masking: relaying keys, and taking masks off a sum."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from rarefed_proto.v1 import masking_pb2 as pb
from rarefed_shared.arrays import Fixed
from rarefed_shared.errors import InputError
from rarefed_shared.wire import masks

_MAX_REPLY_BYTES = 1 << 14


@dataclass
class Keys:
    """Public keys and encrypted shares. They are kept in memory only; sites resend them."""

    channels: dict[str, pb.Channel] = field(default_factory=dict)
    offers: dict[str, pb.Offer] = field(default_factory=dict)  # for the open step

    def peers(self) -> bytes:
        peers = {s: pb.Peer(channel=self.channels[s], offer=o) for s, o in self.offers.items()}
        return pb.MaskingRequest(peers=peers).SerializeToString(deterministic=True)

    @classmethod
    def from_peers(cls, content: bytes) -> "Keys":
        peers = pb.MaskingRequest.FromString(content).peers
        return cls({s: peers[s].channel for s in peers}, {s: peers[s].offer for s in peers})

    def request(
        self, phase: pb.Phase.ValueType, site: str, circle: tuple[str, ...], others: Collection[str]
    ) -> pb.MaskingRequest:
        """What `site` needs of its circle's keys in this phase. `others` are the contributors."""
        request = pb.MaskingRequest(phase=phase, contributors=others)
        for name in circle if phase != pb.PHASE_CHANNEL else ():
            peer = request.peers[name]
            peer.channel.CopyFrom(self.channels[name])
            if phase != pb.PHASE_OFFER:
                peer.offer.public_key = self.offers[name].public_key
                peer.offer.signature = self.offers[name].signature
            if phase == pb.PHASE_UNMASK:
                peer.offer.shares[site] = self.offers[name].shares[site]
        return request


def check_reply(phase: pb.Phase.ValueType, reply: pb.MaskingReply, circle: tuple[str, ...]) -> None:
    if phase == pb.PHASE_CHANNEL:
        whole = len(reply.channel.public_key) == 32
    elif phase == pb.PHASE_UNMASK:
        sizes = {name: len(share) for name, share in reply.shares.items()}
        whole = sizes == dict.fromkeys(circle, masks.SHARE_BYTES)
    else:
        whole = len(reply.offer.public_key) == 32 and set(reply.offer.shares) == set(circle)
    if not whole or reply.ByteSize() > _MAX_REPLY_BYTES:
        raise InputError("its masking keys or shares are incomplete")


def can_unmask(members: tuple[str, ...], holders: Collection[str]) -> bool:
    """Whether these sites' shares are enough to recover a secret of every member."""
    return all(
        sum(site in holders for site in circle) >= masks.threshold(circle)
        for circle in masks.circles(members).values()
    )


def unmask(
    masked: Fixed,
    members: tuple[str, ...],
    contributors: Collection[str],
    keys: Keys,
    shares: Mapping[str, Mapping[str, bytes]],
) -> Fixed:
    """Removes each contributor's self-mask, and the pair masks that dropouts left uncancelled."""
    total = masked.copy()
    for owner, circle in masks.circles(members).items():
        secret = masks.combine(
            {site: shares[site][owner] for site in circle if site in shares}, circle
        )
        if owner in contributors:
            masks.add_self_mask(total, secret, -1)
            continue
        key = masks.private_key(secret)
        for peer in circle:
            if peer in contributors:
                masks.add_pair_mask(total, key, owner, peer, keys.offers[peer].public_key)
    return total
