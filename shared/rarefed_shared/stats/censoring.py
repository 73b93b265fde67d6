"""Follow-up that ends early: weights that make up for it, and Harrell's C."""

import numpy as np

from rarefed_shared.arrays import Doubles, Indices, Mask


def weights(times: Doubles, is_censored: Mask, horizon: float) -> Doubles:
    """One over the chance of being followed until one's state at the horizon is known, or 0 for a
    patient who was not. They add up to the rows, and their share with an event is Kaplan and
    Meier's estimate, or with competing events Aalen and Johansen's.

    An event comes before a censoring at the same time. If follow-up ends before the horizon, the
    last patients count as reaching it, as those estimates take them to.
    """
    end = min(horizon, times.max(initial=0))
    points, place = np.unique(np.minimum(times, end), return_inverse=True)
    is_lost = is_censored & (times < end)
    lost, leaving = (np.bincount(one, minlength=len(points)) for one in (place[is_lost], place))
    later = len(times) - np.cumsum(leaving)
    followed = np.cumprod(np.append(1, later[:-1] / (later + lost)[:-1]))
    return np.where(is_lost, 0, 1 / followed[place])


def _lower_among_first(ranks: Indices, counts: Indices, bounds: Indices) -> Indices:
    """For each count and bound, how many of the first `count` ranks are under the bound. It goes
    through the ranks' bits as a wavelet tree does."""
    lower, start, end = np.zeros_like(counts), np.zeros_like(counts), counts
    for bit in reversed(range(int(max(ranks.max(), bounds.max())).bit_length())):
        is_set, goes_up = (ranks >> bit & 1).astype(bool), (bounds >> bit & 1).astype(bool)
        clear = np.append(0, np.cumsum(~is_set))
        lower += goes_up * (clear[end] - clear[start])
        start, end = (np.where(goes_up, clear[-1] + n - clear[n], clear[n]) for n in (start, end))
        ranks = np.concatenate([ranks[~is_set], ranks[is_set]])
    return lower


def _beaten(ranks: Indices, lasted: Doubles, own_ranks: Indices, own: Doubles) -> Doubles:
    """(2 × own): of those who lasted longer, how many rank lower, and how many there are. An equal
    rank counts half."""
    if not (len(ranks) and len(own)):
        return np.zeros((2, len(own)))
    order = np.argsort(-lasted, kind="stable")
    longer = np.searchsorted(-lasted[order], -own)
    both = _lower_among_first(ranks[order], np.tile(longer, 2), np.append(own_ranks, own_ranks + 1))
    return np.array([both.reshape(2, -1).mean(axis=0), longer])


def concordance(
    risks: Doubles, times: Doubles, is_event: Mask, folds: Indices
) -> tuple[float, float] | None:
    """Harrell's C over the pairs within each fold, and its variance. None if there is no pair."""
    ranks = np.unique(risks, return_inverse=True)[1]
    lasted = 2.0 * np.unique(times, return_inverse=True)[1] + ~is_event
    pairs = np.zeros((2, len(risks)))  # of each row: those in the right order, and all
    for fold in range(folds.max(initial=0) + 1):
        rows, events = (np.flatnonzero((folds == fold) & one) for one in (True, is_event))
        pairs[:, events] += _beaten(ranks[rows], lasted[rows], ranks[events], lasted[events])
        mirrored = ranks.max() - ranks
        pairs[:, rows] += _beaten(mirrored[events], -lasted[events], mirrored[rows], -lasted[rows])
    right, every = pairs.sum(axis=1)
    if not every:
        return None
    influence = (pairs[0] - right / every * pairs[1]) / (every / 2)
    return float(right / every), float(influence @ influence)
