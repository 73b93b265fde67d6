"""The points of the plots, from rows gathered into groups of rising risk."""

import math
from collections.abc import Sequence

import numpy as np

from rarefed_shared.arrays import Doubles, Fixed, Indices, Mask
from rarefed_shared.results import Curves

# Where one group of risk may end and the next begin.
THRESHOLDS = (
    np.array(
        [*(0.5, 1, 2, 3, 5, 7.5, 10, 15, 20, 30, 40), *range(50, 500, 25), *range(500, 1000, 50)]
    )
    / 1000
)
GROUP_TERMS = 6

_GROUPS = 12
FEWEST_ROWS = 25


def places(risks: Doubles | Indices, edges: Sequence[float] | Doubles | Indices) -> Indices:
    """Each row's group. A risk on an edge is over it."""
    return np.searchsorted(edges, risks, side="right")


def places_by_rank(risks: Doubles) -> Indices:
    """Up to ten groups of equal size. Equal risks share a group."""
    groups = min(max(len(risks) // FEWEST_ROWS, 2), 10)
    return places(risks, np.sort(risks)[np.arange(1, groups) * len(risks) // groups])


def group_terms(
    place: Indices, groups: int, event: Mask, risks: Doubles, plain: Doubles, own: Doubles | None
) -> Doubles:
    """(GROUP_TERMS × groups): other rows, events, the sums of two risks of each row, and then the
    other rows and the events again under their `own` weights."""
    sums = [np.bincount(place, one, groups) for one in (~event, event, risks, plain)]
    weighted = (
        sums[:2]
        if own is None
        else [np.bincount(place, own * one, groups) for one in (~event, event)]
    )
    return np.array([*sums, *weighted], np.float64)


def shared_edges(rows: Fixed, min_cell: int) -> tuple[float, ...]:
    """About ten groups, narrower where events are expected, for `rows` in each of the places that
    THRESHOLDS make. Plain floats in a fixed order give every node the same edges."""
    counts, lowest = rows.tolist(), [0.0, *THRESHOLDS.tolist()]
    events = [
        n * (low + high) / 2
        for n, low, high in zip(counts, lowest, [*lowest[1:], 1.0], strict=True)
    ]
    below, all_rows, all_events = sum(counts), sum(counts), math.fsum(events)
    edges, gathered, share, fewest = [], 0, 0.0, max(FEWEST_ROWS, 4 * min_cell)
    for place in range(len(counts) - 1, 0, -1) if all_rows else ():
        gathered, below = gathered + counts[place], below - counts[place]
        share += (counts[place] / all_rows + events[place] / all_events) / 2
        if min(gathered, below) >= fewest and share >= 1 / _GROUPS:
            edges.append(lowest[place])
            gathered, share = 0, 0.0
    return tuple(reversed(edges))


def curves(
    event: str, terms: Doubles, edges: Sequence[float] | Doubles | None, plain: bool = False
) -> Curves:
    """There is only a calibration curve for the second, `plain` risks, and with no `edges`."""
    others, events = terms[:2]
    points = np.column_stack([terms[2 + plain], others + events, terms[5], terms[4] + terms[5]])
    calibration = sorted(
        (round(expected / rows, 7), round(seen / known, 7), round(rows))
        for expected, rows, seen, known in points.tolist()
        if known
    )
    if plain or edges is None:
        return Curves(event=event, calibration=calibration, decision=[], distribution=[])
    false_alarms, hits = (np.cumsum(one[::-1])[::-1] for one in terms[4:])
    rows, thresholds = false_alarms[0] + hits[0], np.array(edges)
    odds = thresholds / (1 - thresholds)
    benefits = (hits[1:] - odds * false_alarms[1:], hits[0] - odds * false_alarms[0])
    groups = zip([0, *edges], others.round().tolist(), events.round().tolist(), strict=True)
    return Curves(
        event=event,
        calibration=calibration,
        decision=np.stack([thresholds, *(one / rows for one in benefits)], axis=1)
        .round(7)
        .tolist(),
        distribution=[(low, int(a), int(b)) for low, a, b in groups if a + b],
    )
