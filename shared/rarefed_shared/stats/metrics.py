"""Discrimination, calibration and accuracy, with 95% intervals."""

import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from rarefed_shared.arrays import Doubles
from rarefed_shared.notices import Absence, undefined
from rarefed_shared.results import Assessment, Metrics
from rarefed_shared.stats import newton
from rarefed_shared.stats.log_odds import sigmoid
from rarefed_shared.stats.scored import Scored

Z = 1.959964

AT_THRESHOLD = ("accuracy", "f1", "macro_f1", "sensitivity", "specificity", "ppv", "npv")

# A value, a value with its interval, or the reason why there is none.
Figure = float | tuple[float, float, float] | Absence
M = TypeVar("M", bound=Metrics)

_ONE_CLASS = undefined("these rows are all of one class")
_TWO_CLASSES = Absence(code="undefined", message="defined for a target with two classes")


def measure(kind: type[M], scored: Sequence[Scored], withheld: Absence | None = None) -> M:
    """`withheld` is the reason, if any, to leave out the figures at the threshold."""
    rows = sum(scored[0].totals)
    if not rows:
        return kind.missing(undefined("there are no rows"))
    figures = _two_classes(scored[0], rows) if len(scored) == 1 else _many_classes(scored, rows)
    if issubclass(kind, Assessment) and len(scored) == 1:
        figures |= _clinical(scored[0], rows)
    if withheld:
        figures |= dict.fromkeys(AT_THRESHOLD, withheld)
    values: dict[str, object] = {}
    reasons, codes, intervals = {}, {}, {}
    for name in kind.figures():
        match figures.get(name, _TWO_CLASSES):
            case Absence(code=code, message=message):
                reasons[name], codes[name] = message, code
            case (value, low, high):
                values[name], intervals[name] = value, (low, high)
            case value:
                values[name] = value
    extra = {"intervals": intervals} if issubclass(kind, Assessment) else {}
    return kind.model_validate({**values, **extra, "reasons": reasons, "reason_codes": codes})


def _two_classes(s: Scored, rows: int) -> dict[str, Figure]:
    others, events = s.totals
    cleared = others - s.false_alarms
    wrong = rows - s.hits - cleared
    losses = _event_loss(s) + float(s.others @ np.logaddexp(0, s.log_odds))
    brier, square = _errors(s, 2) / rows, _errors(s, 4) / rows
    spread = 0.0 if math.isclose(square, brier**2) else square - brier**2  # else it is rounding
    both = bool(others and events)
    return {
        "loss": losses / rows,
        "accuracy": _wilson(s.hits + cleared, rows),
        "f1": _f1(s.hits, wrong) if events else undefined("these rows hold no event"),
        "macro_f1": (_f1(s.hits, wrong) + _f1(cleared, wrong)) / 2 if both else _ONE_CLASS,
        "auroc": _on_log_odds(*_auroc(s)) if both else _ONE_CLASS,
        "brier": _on_log_odds(brier, spread / rows),
    }


def _many_classes(scored: Sequence[Scored], rows: int) -> dict[str, Figure]:
    present = [s for s in scored if s.totals[1]]
    several = len(present) > 1
    f1s = [
        _f1(s.hits, s.false_alarms + s.totals[1] - s.hits)
        for s in scored
        if s.totals[1] or s.false_alarms
    ]
    return {
        "loss": sum(map(_event_loss, scored)) / rows,
        "accuracy": _wilson(sum(s.hits for s in scored), rows),
        "macro_f1": float(np.mean(f1s)) if several else _ONE_CLASS,
        "auroc": float(np.mean([_auroc(s)[0] for s in present])) if several else _ONE_CLASS,
        "brier": sum(_errors(s, 2) for s in scored) / rows,
        "average_precision": (
            float(np.mean([_average_precision(s) for s in present])) if several else _ONE_CLASS
        ),
    }


def _clinical(s: Scored, rows: int) -> dict[str, Figure]:
    others, events = s.totals
    flagged, cleared = s.hits + s.false_alarms, others - s.false_alarms
    figures: dict[str, Figure] = {
        "sensitivity": _share(s.hits, events, undefined("these rows hold no event")),
        "specificity": _share(cleared, others, undefined("these rows hold only events")),
        "ppv": _share(s.hits, flagged, undefined("no row is over the threshold")),
        "npv": _share(cleared, rows - flagged, undefined("every row is over the threshold")),
    }
    figures["observed_expected"] = _observed_expected(s)
    if not (others and events):
        rest = ("average_precision", "calibration_intercept", "calibration_slope")
        return figures | dict.fromkeys(rest, _ONE_CLASS)
    precision = _average_precision(s)
    ones = np.ones_like(s.log_odds)
    return figures | {
        # The logit interval of Boyd, Eng and Page (2013).
        "average_precision": _on_log_odds(precision, precision * (1 - precision) / events),
        "calibration_intercept": _last_coefficient(s, ones[None], s.log_odds),
        "calibration_slope": _last_coefficient(s, np.stack([ones, s.log_odds]), 0 * ones),
    }


def _observed_expected(s: Scored) -> Figure:
    """With the delta method's interval for its logarithm, since both sums vary with the sample."""
    expected, events = float(s.rows @ s.risks), s.totals[1]
    if not events:
        return 0.0
    shares = s.risks / expected
    half = Z * math.sqrt(s.events @ (1 / events - shares) ** 2 + s.others @ shares**2)
    return (
        events / expected,
        events / expected * math.exp(-half),
        events / expected * math.exp(half),
    )


def _event_loss(s: Scored) -> float:
    return float(s.events @ np.logaddexp(0, -s.log_odds))


def _errors(s: Scored, power: int) -> float:
    return float(s.events @ (1 - s.risks) ** power + s.others @ s.risks**power)


def _f1(right: int, wrong: int) -> float:
    return 2 * right / (2 * right + wrong)


def _wilson(count: int, total: int) -> tuple[float, float, float]:
    middle = (count + Z**2 / 2) / (total + Z**2)
    half = Z * math.sqrt(max(count * (total - count), 0) / total + Z**2 / 4) / (total + Z**2)
    return count / total, max(middle - half, 0), min(middle + half, 1)


def _share(count: int, total: int, reason: Absence) -> Figure:
    return _wilson(count, total) if total else reason


def _on_log_odds(value: float, variance: float) -> Figure:
    """An interval that is symmetric in log-odds, and so stays between 0 and 1."""
    if not (1e-12 < value < 1 - 1e-12 and variance > 0):
        return value
    half = Z * math.sqrt(variance) / (value * (1 - value))
    low, high = sigmoid(math.log(value / (1 - value)) + np.array([-half, half]))
    return value, low, high


def _auroc(s: Scored) -> tuple[float, float]:
    """The area and its variance, by DeLong's placements. Ties count half."""
    others, events = s.totals
    beaten = (np.cumsum(s.others) - s.others / 2) / others
    beating = 1 - (np.cumsum(s.events) - s.events / 2) / events
    area = float(s.events @ beaten) / events
    if min(others, events) < 2:
        return area, 0
    return area, float(
        s.events @ (beaten - area) ** 2 / (events * (events - 1))
        + s.others @ (beating - area) ** 2 / (others * (others - 1))
    )


def _average_precision(s: Scored) -> float:
    events = s.events[::-1]
    return float(events @ (np.cumsum(events) / np.cumsum(s.rows[::-1])) / s.totals[1])


def _last_coefficient(s: Scored, design: Doubles, offset: Doubles) -> Figure:
    """A logistic regression on (terms × points) of `design`, with a Wald interval."""

    def derivatives(beta: Doubles) -> tuple[Doubles, Doubles] | None:
        risks = sigmoid(beta @ design + offset)
        information = design * (s.rows * risks * (1 - risks)) @ design.T
        if not np.linalg.det(information) > 1e-9:
            return None
        informations.append(information)
        return design @ (s.events - s.rows * risks), information

    informations: list[Doubles] = []
    beta, converged = newton.maximise(derivatives, np.zeros(len(design)), 1e-7, damped=False)
    if not converged:
        return undefined("the risks are constant or separate the classes completely")
    half = Z * math.sqrt(np.linalg.inv(informations[-1])[-1, -1])
    return beta[-1], beta[-1] - half, beta[-1] + half
