"""The patients that developing a model needs: Riley et al. (2020), BMJ 368:m441."""

import math
from collections.abc import Mapping

from rarefed_shared.columns import Feature
from rarefed_shared.results import SampleSize

_MARGIN, _SHRINKAGE = 0.05, 0.9
_EXPLAINED = 0.15  # of the most that R² could be, as they advise when no earlier model is known
_MOST_FOR_ERROR = 30  # parameters for which the formula of the mean error holds


def most_r_squared(share: float) -> float:
    """Cox and Snell's, for an outcome that this share of patients have."""
    return float(1 - (share**share * (1 - share) ** (1 - share)) ** 2)


def criteria(share: float, parameters: int, r_squared: float) -> dict[str, int]:
    def for_shrinkage(factor: float) -> float:
        return parameters / ((factor - 1) * math.log(1 - r_squared / factor))

    needed = {
        "overall risk": (1.96 / _MARGIN) ** 2 * share * (1 - share),
        "shrinkage": for_shrinkage(_SHRINKAGE),
        "optimism": for_shrinkage(r_squared / (r_squared + _MARGIN * most_r_squared(share))),
    }
    if parameters <= _MOST_FOR_ERROR:
        terms = -0.508 + 0.259 * math.log(share) + 0.504 * math.log(parameters) - math.log(_MARGIN)
        needed["mean error"] = math.exp(terms / 0.544)
    return {name: math.ceil(rows) for name, rows in needed.items()}


def of(features: Mapping[str, Feature], class_counts: Mapping[str, int]) -> SampleSize | None:
    """None unless every one of two classes or more has a patient."""
    if len(class_counts) < 2 or not all(class_counts.values()):
        return None
    rows, event = sum(class_counts.values()), min(class_counts, key=class_counts.__getitem__)
    share = class_counts[event] / rows
    parameters = sum(one.terms for one in features.values())
    r_squared, most = _EXPLAINED * most_r_squared(share), 0
    for step in (1 << n for n in range(24, -1, -1)):
        most += step * (max(criteria(share, most + step, r_squared).values()) <= rows)
    needed = criteria(share, parameters, r_squared)
    return SampleSize(
        event=event,
        rows=rows,
        events=class_counts[event],
        parameters=parameters,
        r_squared=r_squared,
        criteria=needed,
        rows_needed=max(needed.values()),
        events_needed=math.ceil(share * max(needed.values())),
        is_enough=rows >= max(needed.values()),
        most_parameters=most,
    )
