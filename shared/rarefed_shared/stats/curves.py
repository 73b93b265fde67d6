"""The points of the plots, and a group's figures put together."""

from collections.abc import Sequence

import numpy as np

from rarefed_shared.notices import Absence
from rarefed_shared.results import Assessment, Curves, Group
from rarefed_shared.stats.log_odds import scored_classes
from rarefed_shared.stats.metrics import measure
from rarefed_shared.stats.scored import Scored

_THRESHOLDS = np.array([0.01, 0.02, 0.03, 0.04, *np.arange(5, 100, 2.5) / 100])
_DISTRIBUTION_BINS = 20


def curves(s: Scored, event: str) -> Curves:
    others, events = s.totals
    rows = others + events

    groups = min(max(rows // 25, 2), 10)
    group = ((np.cumsum(s.rows) - s.rows / 2) * groups / rows).astype(np.intp)
    size, expected, observed = (np.bincount(group, w) for w in (s.rows, s.rows * s.risks, s.events))

    first = np.searchsorted(s.risks, _THRESHOLDS)
    hits = events - np.append(0, np.cumsum(s.events))[first]
    false_alarms = others - np.append(0, np.cumsum(s.others))[first]
    odds = _THRESHOLDS / (1 - _THRESHOLDS)
    benefit = [_THRESHOLDS, (hits - odds * false_alarms) / rows, (events - odds * others) / rows]

    place = np.minimum(s.risks * _DISTRIBUTION_BINS, _DISTRIBUTION_BINS - 1).astype(np.intp)
    by_outcome = np.stack([np.bincount(place, s.others), np.bincount(place, s.events)], axis=1)
    return Curves(
        event=event,
        calibration=[
            (round(e / n, 5), round(o / n, 5), int(n))
            for n, e, o in zip(size.tolist(), expected.tolist(), observed.tolist(), strict=True)
            if n
        ],
        decision=np.stack(benefit, axis=1).round(5).tolist(),
        distribution=[
            (i / _DISTRIBUTION_BINS, a, b) for i, (a, b) in enumerate(by_outcome.tolist()) if a + b
        ],
    )


def group(
    classes: Sequence[str],
    exact: Sequence[Scored],
    binned: Sequence[Scored] = (),
    approximate: bool = False,
    withheld: Absence | None = None,
) -> Group:
    """Figures from `exact`, and curves from `binned`, which is what a site may disclose."""
    counts = exact[0].totals if len(exact) == 1 else [s.totals[1] for s in exact]
    names = [classes[k] for k in scored_classes(len(classes))]
    return Group(
        rows=sum(counts),
        class_counts=dict(zip(classes, counts, strict=True)),
        metrics=measure(Assessment, exact, withheld),
        curves=[curves(s, name) for s, name in zip(binned, names, strict=False) if sum(s.totals)],
        approximate=approximate,
    )
