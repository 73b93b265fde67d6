import asyncio
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rarefed_proto.v1 import federation_pb2 as pb
from rarefed_shared.errors import InputError
from rarefed_shared.stats.moments import Moments
from rarefed_shared.wire import fixed_point, frames, masks


def receive(sent, limit=1 << 30):
    async def stream():
        for frame in sent:
            yield pb.NodeFrame.FromString(frame.SerializeToString())

    async def collect():
        return [tensors async for _, tensors in frames.messages(stream(), lambda _: limit)]

    return asyncio.run(collect())


def test_large_tensors_travel_in_chunks_under_the_receive_limit():
    random = np.random.default_rng(0)
    tensors = {
        "big": random.random((1500, 1000), np.float32),
        "none": np.zeros(0, np.int64),
        "sum": random.integers(-(2**62), 2**62, 300_000),
    }
    sent = list(frames.to_frames(pb.NodeFrame(answer=pb.Answer()), tensors))
    assert max(frame.ByteSize() for frame in sent) < 4 << 20
    first, second = receive(sent + sent)
    for name, array in tensors.items():
        np.testing.assert_array_equal(first[name], array, strict=True)
        np.testing.assert_array_equal(second[name], array, strict=True)
    assert "too large" in str(receive(sent, limit=1 << 20)[0])


@pytest.mark.parametrize(
    "tensor",
    [
        {"dtype": pb.D_TYPE_INT64, "shape": [2], "data": bytes(8)},
        {"dtype": pb.D_TYPE_UNSPECIFIED, "shape": [1], "data": bytes(8)},
        {"dtype": pb.D_TYPE_INT64, "shape": [0, 2**63], "data": b""},
        {"dtype": pb.D_TYPE_INT64, "shape": [0, 2**30, 2**30, 2**30], "data": b""},
    ],
)
def test_a_malformed_tensor_is_an_error(tensor):
    assert isinstance(receive([pb.NodeFrame(tensors=[tensor])])[0], InputError)


@given(st.lists(st.tuples(st.floats(-100, 100), st.integers(1, 10**6)), min_size=1, max_size=5))
def test_a_sum_is_the_weighted_mean_in_any_order(terms):
    encoded = [fixed_point.encode([value], len(terms), rows) for value, rows in terms]
    assert len({int(sum(order)[0]) for order in itertools.permutations(encoded)}) == 1
    values, rows = zip(*terms, strict=True)
    mean = fixed_point.decode(sum(encoded), sum(rows))[0]
    assert mean == pytest.approx(np.average(values, weights=rows), abs=2**-24)


@pytest.mark.parametrize(
    ("value", "fault"), [(np.nan, "not finite"), (-np.inf, "not finite"), (600.0, "too large")]
)
def test_a_value_that_does_not_fit_is_never_clipped(value, fault):
    fixed_point.encode([500.0], sites=1000, weight=10**6)  # 2**39 / 1e9 is about 550
    with pytest.raises(InputError, match=fault):
        fixed_point.encode([1.0, value], sites=1000, weight=10**6)


@pytest.mark.parametrize(("mean", "spread"), [(1e-6, 1e-7), (-3, 2), (1e9, 1), (0, 1e9)])
def test_moments_keep_their_precision_from_tiny_to_huge(mean, spread):
    parts = [np.random.default_rng(n).normal(mean, spread, 500 * n) for n in (1, 2, 3)]
    total = sum(np.array(Moments(len(x), x.mean(), x.var()).encode()) for x in parts)
    pooled = np.concatenate(parts)
    assert Moments.decode(total) == pytest.approx((3000, pooled.mean(), pooled.var()), rel=1e-6)


@given(st.binary(min_size=16, max_size=16), st.integers(2, 17), st.randoms())
def test_any_majority_of_shares_recovers_a_secret(secret, count, dice):
    circle = [f"s{n}" for n in range(count)]
    majority = dict(dice.sample(sorted(masks.split(secret, circle).items()), count // 2 + 1))
    assert masks.combine(majority, circle) == secret
    majority.popitem()
    with pytest.raises(ValueError, match="not enough"):
        masks.combine(majority, circle)


@given(st.integers(2, 120))
def test_neighbours_are_mutual_and_few(count):
    members = tuple(sorted(f"s{n}" for n in range(count)))
    ring = masks.Ring(members, b"seed")
    circles = ring.circles
    assert all(site in circles[peer] for site in members for peer in circles[site])
    assert {len(circle) for circle in circles.values()} == {min(count, 17)}


def test_contributors_that_masks_do_not_tie_together_are_noticed():
    members = tuple(sorted(f"s{n}" for n in range(60)))
    ring = masks.Ring(members, b"seed")
    cut_off = set(members) - set(ring.circles["s0"]) | {"s0"}
    assert not ring.connects(cut_off)
    assert ring.connects(set(members) - {"s0"})


def test_shares_by_hand():
    """f(x) = 42 + 7x + (p − 3)x² modulo p = 2**130 − 5, at x = 1 to 5."""
    prime, circle = 2**130 - 5, ("a", "b", "c", "d", "e")
    values = [46, 44, 36, 22, 2]
    shares = {site: value.to_bytes(17) for site, value in zip(circle, values, strict=True)}
    for holders in itertools.combinations(circle, 3):
        assert masks.combine({site: shares[site] for site in holders}, circle) == (42).to_bytes(16)

    # The library's own shares lie on a parabola through the secret, and on no line.
    secret = 2**128 - 1
    a, b, c, d, _ = map(int.from_bytes, masks.split(secret.to_bytes(16), circle).values())
    assert (3 * a - 3 * b + c) % prime == secret and (a - 3 * b + 3 * c - d) % prime == 0
    assert (2 * a - b) % prime != secret
    assert masks.split(bytes(16), circle) != masks.split(bytes(16), circle)
