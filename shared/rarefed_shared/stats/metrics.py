"""Discrimination, calibration and accuracy with 95% intervals, from terms that add up over sites.

A site's own figures come from its own terms by the same functions.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from rarefed_shared.arrays import Doubles, Indices
from rarefed_shared.notices import Absence, undefined
from rarefed_shared.results import Assessment, Estimate, Metrics
from rarefed_shared.stats.lines import Line
from rarefed_shared.stats.log_odds import sigmoid
from rarefed_shared.stats.ranking import weighted_means

Z = 1.959964

OF_RANKING = ("auroc", "average_precision", "concordance")
AT_THRESHOLD = ("accuracy", "f1", "macro_f1", "sensitivity", "specificity", "ppv", "npv")
OF_LINES = ("calibration_intercept", "calibration_slope")
MEAN_TERMS = 3
LABEL_TERMS = 6
ERROR_TERMS = 8  # after a count for each class

# A value, a value with its interval, or the reason why there is none.
Figure = float | tuple[float, float, float] | Absence
Figures = Mapping[str, Figure]

_ONE_CLASS = undefined("these rows are all of one class")
NO_ROWS = undefined("there are no test rows")
_NO_PAIR = undefined("the rows that one model scored at one site are all of one class")
_NO_EVENT = undefined("these rows hold no event")
_NO_LINE = undefined("the risks are constant or separate the classes completely")
_NO_TIMES = Absence(code="undefined", message="defined for a time-to-event outcome")
TWO_CLASSES = Absence(code="undefined", message="defined for a target with two classes")


def measure[M: Metrics](kind: type[M], figures: Figures, otherwise: Absence) -> M:
    values: dict[str, object] = {}
    reasons, codes, intervals = {}, {}, {}
    for name in kind.figures():
        match figures.get(name, otherwise):
            case Absence(code=code, message=message):
                reasons[name], codes[name] = message, code
            case (value, low, high):
                values[name], intervals[name] = value, (low, high)
            case value:
                values[name] = value
    extra = {"intervals": intervals} if issubclass(kind, Assessment) else {}
    return kind.model_validate({**values, **extra, "reasons": reasons, "reason_codes": codes})


def error_terms(risks: Doubles, truth: Indices, weights: Doubles) -> Doubles:
    """From (classes × rows) of risk."""
    of_truth, squares = risks[truth, np.arange(len(truth))], squared_errors(risks, truth) * weights
    loss = -np.log(np.maximum(of_truth, np.finfo(float).eps)) @ weights
    risk, event = risks[-1], (truth == len(risks) - 1) * weights
    sums = (event.sum(), risk.sum(), event @ event, risk @ risk, event @ risk)
    counts = np.bincount(truth, minlength=len(risks))
    return np.array([*counts, loss, squares.sum(), squares @ squares, *sums])


def of_errors(terms: Doubles) -> Figures:
    counts, (loss, squares, fourths, *sums) = terms[:-ERROR_TERMS], terms[-ERROR_TERMS:]
    rows = counts.sum()
    brier, square = squares / rows, fourths / rows
    spread = 0.0 if math.isclose(square, brier**2) else square - brier**2  # else it is rounding
    if len(counts) > 2:
        return {"loss": loss / rows, "brier": brier}
    return {
        "loss": loss / rows,
        "brier": _on_log_odds(brier, spread / rows),
        "observed_expected": _observed_expected(*sums),
    }


def _observed_expected(
    events: float, expected: float, of_events: float, of_risks: float, of_both: float
) -> Figure:
    """With the delta method's interval for its logarithm, since both sums vary with the sample. The
    last three are sums of products."""
    if expected < 1e-9:
        return undefined("no event is expected")
    ratio = events / expected
    variance = (
        events
        and of_events / events**2 - 2 * of_both / (events * expected) + of_risks / expected**2
    )
    if variance < 1e-9:
        return ratio
    half = Z * math.sqrt(variance)
    return ratio, ratio * math.exp(-half), ratio * math.exp(half)


def of_ranking(terms: Doubles) -> Figures:
    if not terms[0]:
        return dict.fromkeys(OF_RANKING, _NO_PAIR)
    means = weighted_means(terms)
    figures = {name: _on_log_odds(*mean) for name, mean in zip(OF_RANKING, means, strict=True)}
    return figures if terms[-2] else figures | {"concordance": _NO_TIMES}


def gain(terms: Doubles) -> Estimate | None:
    if not terms[0]:
        return None
    return difference(*weighted_means(terms)[0])


def difference(value: float, variance: float) -> Estimate:
    if (half := Z * math.sqrt(max(variance, 0))) <= 1e-6:
        return Estimate(value=value)
    p = math.erfc(abs(value) / math.sqrt(2 * variance))
    return Estimate(value=value, interval=(value - half, value + half), p=p)


def mean_terms(values: Doubles) -> Doubles:
    return np.array([len(values), values.sum(), values @ values])


def mean_difference(terms: Doubles) -> Estimate | None:
    """From a sum of `mean_terms` of each row's difference."""
    rows, total, squares = terms.tolist()
    if rows < 2:
        return None
    return difference(total / rows, (squares - total**2 / rows) / (rows * (rows - 1)))


def squared_errors(risks: Doubles, truth: Indices) -> Doubles:
    """Each row's part in the Brier score."""
    of_truth = risks[truth, np.arange(len(truth))]
    return (1 - of_truth) ** 2 if len(risks) == 2 else (risks**2).sum(axis=0) - 2 * of_truth + 1


def label_terms(labels: Indices, truth: Indices, classes: int, weights: Doubles) -> Doubles:
    """(LABEL_TERMS × classes): the rows of each class; the weight of those, of those labelled as it
    and of those that are both; and the squared weights of the first two."""
    kinds = [
        (truth, None),
        (truth, weights),
        (labels, weights),
        (truth, weights * (truth == labels)),
    ]
    kinds += [(truth, weights**2), (labels, weights**2)]
    return np.array([np.bincount(cells, own, classes) for cells, own in kinds], np.float64)


def of_labels(terms: Doubles) -> Figures:
    _, counts, labelled, right, of_counts, of_labelled = terms.tolist()
    if not sum(counts):
        return dict.fromkeys(AT_THRESHOLD, NO_ROWS)
    f1s = [2 * r / (c + n) for c, n, r in zip(counts, labelled, right, strict=True) if c + n]
    figures: dict[str, Figure] = {
        "accuracy": _share(sum(right), sum(counts), sum(of_counts), NO_ROWS),
        "macro_f1": sum(f1s) / len(f1s) if np.count_nonzero(counts) > 1 else _ONE_CLASS,
    }
    if len(counts) > 2:
        return figures
    return figures | {
        "f1": f1s[-1] if counts[1] else _NO_EVENT,
        "sensitivity": _share(right[1], counts[1], of_counts[1], _NO_EVENT),
        "specificity": _share(
            right[0], counts[0], of_counts[0], undefined("these rows hold only events")
        ),
        "ppv": _share(
            right[1], labelled[1], of_labelled[1], undefined("no row is over the threshold")
        ),
        "npv": _share(
            right[0], labelled[0], of_labelled[0], undefined("every row is over the threshold")
        ),
    }


def of_lines(lines: Sequence[Line | None], both_classes: bool) -> Figures:
    """With Wald's intervals."""
    if not both_classes:
        return dict.fromkeys(OF_LINES, _ONE_CLASS)
    return {
        name: (one.point[-1], one.point[-1] - Z * one.se, one.point[-1] + Z * one.se)
        if one
        else _NO_LINE
        for name, one in zip(OF_LINES, lines, strict=True)
    }


def wilson(count: float, total: float) -> tuple[float, float, float]:
    middle = (count + Z**2 / 2) / (total + Z**2)
    half = Z * math.sqrt(max(count * (total - count), 0) / total + Z**2 / 4) / (total + Z**2)
    return count / total, max(middle - half, 0), min(middle + half, 1)


def _share(count: float, total: float, squares: float, reason: Absence) -> Figure:
    """Weighted rows count for as many as Kish's formula gives."""
    return wilson(count * total / squares, total * total / squares) if total else reason


def _on_log_odds(value: float, variance: float) -> Figure:
    """An interval that is symmetric in log-odds, and so stays between 0 and 1."""
    if not (1e-9 < value < 1 - 1e-9 and variance > 0):
        return value
    half = Z * math.sqrt(variance) / (value * (1 - value))
    low, high = sigmoid(math.log(value / (1 - value)) + np.array([-half, half]))
    return value, low, high
