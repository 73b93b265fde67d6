"""Drawing batches for either engine, by the paper's method or by one to compare it with."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from rarefed_shared.arrays import Floats, Indices
from rarefed_shared.balanced_mixup import Mix, Pool, balanced_mixup, mixed, mixed_labels
from rarefed_shared.model.slots import Slots
from rarefed_shared.training import Imbalance, Settings

_BLOCK_VALUES = 1 << 17
_DRAWS = 1024  # at a time, at least, though a block of wide rows holds fewer


# Takes the pool, places in it drawn as an epoch would, the generator and α.
Method = Callable[[Pool, Indices, Generator, float], Mix]


def _galdran(pool: Pool, places: Indices, random: Generator, alpha: float) -> Mix:
    """The direction of Galdran et al. (2021): λ weights the class-balanced row."""
    instances, balanced, share, _, _ = balanced_mixup(pool, places, random, alpha)
    assert balanced is not None and share is not None
    return Mix.of(balanced, instances, share)


def _mixup(pool: Pool, places: Indices, random: Generator, alpha: float) -> Mix:
    size = len(pool.rows)
    others = (places + 1 + random.integers(max(size - 1, 1), size=len(places))) % size  # i ≠ j
    share = random.beta(alpha, alpha, len(places)).round(7).astype(np.float32)
    return Mix.of(pool.rows[places], pool.rows[others], share)


def _remix(pool: Pool, places: Indices, random: Generator, alpha: float) -> Mix:
    """Chou et al. (2020), κ = 3 and τ = 0.5: the label goes whole to a much rarer, nearer row."""
    first, second, share, _, _ = _mixup(pool, places, random, alpha)
    assert second is not None and share is not None
    ours, theirs = pool.counts[pool.classes[first]], pool.counts[pool.classes[second]]
    weight = share.copy()
    weight[(ours >= 3 * theirs) & (share < 0.5)] = 0
    weight[(3 * ours <= theirs) & (share > 0.5)] = 1
    return Mix(first, second, share, weight, 1 - weight)


def _class_weights(pool: Pool, places: Indices, _: Generator, __: float) -> Mix:
    rows = pool.rows[places]
    weights = len(pool.rows) / (np.count_nonzero(pool.counts) * pool.counts[pool.classes[rows]])
    return Mix(rows, first_weight=weights.astype(np.float32))


METHODS: dict[Imbalance, Method] = {
    "balanced-mixup": balanced_mixup,
    "balanced-mixup-galdran": _galdran,
    "mixup": _mixup,
    "remix": _remix,
    "class-weights": _class_weights,
    "oversampling": lambda pool, places, random, _: Mix(pool.balanced(len(places), random)),
    "none": lambda pool, places, _, __: Mix(pool.rows[places]),
}


def _epochs(size: int, total: int, block: int, random: Generator) -> Iterator[Indices]:
    """`total` places in blocks: one shuffle after another, so that every batch is full."""
    queue = np.empty(0, np.intp)
    for done in range(0, total, block):
        count = min(block, total - done)
        if (short := count - len(queue)) > 0:
            if (left := total - done - len(queue)) < size:
                more = random.choice(size, left, replace=False)
            else:
                more = random.permuted(np.tile(np.arange(size), (-(-short // size), 1)), axis=1)
            queue = np.append(queue, more)
        yield queue[:count]
        queue = queue[count:]


class Block(NamedTuple):
    """Some steps' batches. With `places`, the inputs are the values of slots."""

    inputs: Floats  # (steps × batch × inputs)
    targets: Floats  # (steps × batch × classes)
    places: NDArray[np.int32] = np.empty((0, 0, 0), np.int32)
    patterns: Floats = np.empty((0, 0), np.float32)


def _mixed_slots(slots: Slots, mix: Mix) -> tuple[NDArray[np.int32], Floats]:
    """A mix of two rows has the slots of both, each by its share."""
    if mix.second is None or mix.share is None:
        return slots.places.take(mix.first, axis=0), slots.values.take(mix.first, axis=0)
    pairs = np.column_stack([mix.first, mix.second]).ravel()
    values = slots.values.take(pairs, axis=0)
    values *= np.column_stack([mix.share, 1 - mix.share]).reshape(-1, 1)
    return slots.places.take(pairs, axis=0), values


def blocks(
    rows: Floats | Slots, pool: Pool, settings: Settings, steps: int, random: Generator, most: int
) -> Iterator[Block]:
    """Up to `most` steps at a time."""
    batch, classes = settings.batch_size, len(pool.counts)
    width = (rows.values if isinstance(rows, Slots) else rows).shape[1]
    block = batch * max(1, min(most, _BLOCK_VALUES // (batch * (width + classes))))
    for drawn in _epochs(len(pool.rows), steps * batch, block * -(-_DRAWS // block), random):
        mixes = METHODS[settings.imbalance](pool, drawn, random, settings.alpha)
        labels = mixed_labels(pool, mixes)
        for start in range(0, len(drawn), block):
            mix = mixes.part(slice(start, start + block))
            shape = len(mix.first) // batch, batch, -1
            targets = labels[start : start + block].reshape(shape)
            if isinstance(rows, Slots):
                places, values = _mixed_slots(rows, mix)
                yield Block(values.reshape(shape), targets, places.reshape(shape), rows.patterns)
            else:
                yield Block(mixed(rows, mix).reshape(shape), targets)
