"""Drawing and mixing batches, for either engine. Each way of handling imbalance is one function."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from rarefed_node.data.table import Indices
from rarefed_shared.model.network import Floats
from rarefed_shared.training import Imbalance, Settings

_BLOCK_VALUES = 1 << 17


class Pool:
    """The rows that a model trains on. `labels` are those of the whole site."""

    def __init__(self, rows: Indices, labels: Indices, classes: int) -> None:
        self.rows, self.labels = rows, labels
        self.counts = np.bincount(labels[rows], minlength=classes)

    @cached_property
    def _by_class(self) -> Indices:
        return self.rows[np.argsort(self.labels[self.rows].astype(np.int16), kind="stable")]

    def balanced(self, count: int, random: Generator) -> Indices:
        """Rows whose class is uniform over the classes that the site has."""
        present = np.flatnonzero(self.counts)
        classes = present[random.integers(len(present), size=count)]
        within = (random.random(count) * self.counts[classes]).astype(np.intp)
        return self._by_class[(np.cumsum(self.counts) - self.counts)[classes] + within]


class Mix(NamedTuple):
    """Equation (1): x = λ x[first] + (1 − λ) x[second], and targets likewise with their weights."""

    first: Indices
    second: Indices | None = None
    share: Floats | None = None  # λ
    first_weight: Floats | None = None  # λ unless a method says otherwise
    second_weight: Floats | None = None


# Takes the pool, places in it drawn as an epoch would, the generator and α.
Method = Callable[[Pool, Indices, Generator, float], Mix]


def _mixed(first: Indices, second: Indices, share: Floats) -> Mix:
    return Mix(first, second, share, share, 1 - share)


def _beta_one(alpha: float, count: int, random: Generator) -> Floats:
    """Beta(α, 1), whose distribution function is λ**α. Tiny shares would make denormals."""
    share = random.random(count, np.float32) ** np.float32(1 / alpha)
    return np.where(share < 1e-7, np.float32(0), share)


def _balanced_mixup(pool: Pool, places: Indices, random: Generator, alpha: float) -> Mix:
    """The paper's direction: λ weights the instance-sampled row."""
    balanced = pool.balanced(len(places), random)
    return _mixed(pool.rows[places], balanced, _beta_one(alpha, len(places), random))


def _galdran(pool: Pool, places: Indices, random: Generator, alpha: float) -> Mix:
    """The direction of Galdran et al. (2021): λ weights the class-balanced row."""
    balanced = pool.balanced(len(places), random)
    return _mixed(balanced, pool.rows[places], _beta_one(alpha, len(places), random))


def _mixup(pool: Pool, places: Indices, random: Generator, alpha: float) -> Mix:
    size = len(pool.rows)
    others = (places + 1 + random.integers(max(size - 1, 1), size=len(places))) % size  # i ≠ j
    share = random.beta(alpha, alpha, len(places)).round(7).astype(np.float32)
    return _mixed(pool.rows[places], pool.rows[others], share)


def _remix(pool: Pool, places: Indices, random: Generator, alpha: float) -> Mix:
    """Chou et al. (2020), κ = 3 and τ = 0.5: the label goes whole to a much rarer, nearer row."""
    first, second, share, _, _ = _mixup(pool, places, random, alpha)
    assert second is not None and share is not None
    ours, theirs = pool.counts[pool.labels[first]], pool.counts[pool.labels[second]]
    weight = share.copy()
    weight[(ours >= 3 * theirs) & (share < 0.5)] = 0
    weight[(3 * ours <= theirs) & (share > 0.5)] = 1
    return Mix(first, second, share, weight, 1 - weight)


def _class_weights(pool: Pool, places: Indices, _: Generator, __: float) -> Mix:
    rows = pool.rows[places]
    weights = len(pool.rows) / (np.count_nonzero(pool.counts) * pool.counts[pool.labels[rows]])
    return Mix(rows, first_weight=weights.astype(np.float32))


METHODS: dict[Imbalance, Method] = {
    "balanced-mixup": _balanced_mixup,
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


def blocks(
    inputs: Floats, pool: Pool, settings: Settings, steps: int, random: Generator, most: int
) -> Iterator[tuple[Floats, Floats]]:
    """(steps × batch × inputs) and (steps × batch × classes), up to `most` steps at a time."""
    batch, classes = settings.batch_size, len(pool.counts)
    block = batch * max(1, min(most, _BLOCK_VALUES // (batch * (inputs.shape[1] + classes))))
    for places in _epochs(len(pool.rows), steps * batch, block, random):
        mix = METHODS[settings.imbalance](pool, places, random, settings.alpha)
        x = inputs.take(mix.first, axis=0)
        targets = np.zeros(len(places) * classes, np.float32)
        cells = np.arange(0, len(targets), classes)
        targets[cells + pool.labels[mix.first]] = (
            1 if mix.first_weight is None else mix.first_weight
        )
        if mix.second is not None and mix.share is not None:
            other = inputs.take(mix.second, axis=0)
            x -= other
            x *= mix.share[:, None]
            x += other
            targets[cells + pool.labels[mix.second]] += mix.second_weight
        yield x.reshape(-1, batch, x.shape[1]), targets.reshape(-1, batch, classes)
