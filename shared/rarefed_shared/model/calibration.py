"""From a network's scores to true risks, and from risks to labels.

Scores and risks are (classes × rows). Risks are softmax(slope × scores + intercepts).
"""

from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from rarefed_shared.documents import Document
from rarefed_shared.model.network import Doubles
from rarefed_shared.training import Threshold

# Histograms of risk have equal bins of log-odds, so that rare outcomes are resolved as well.
RISK_BINS = 2400
_LOG_ODDS_LIMIT = 12.0
_WIDTH = 2 * _LOG_ODDS_LIMIT / RISK_BINS
BIN_LOG_ODDS = np.linspace(-_LOG_ODDS_LIMIT + _WIDTH / 2, _LOG_ODDS_LIMIT - _WIDTH / 2, RISK_BINS)

_MAX_NEWTON_MOVE = 2.0


class Calibration(Document):
    slope: float = Field(gt=0)
    intercepts: tuple[float, ...]
    thresholds: tuple[Annotated[float, Field(gt=0, lt=1)], ...] = Field(
        description="The label is the class whose risk is the largest multiple of its threshold."
    )

    @classmethod
    def identity(cls, classes: int, rule: Threshold) -> Self:
        """The network's own probabilities, and its likeliest class unless a risk is stated."""
        thresholds = (1 - rule.risk, rule.risk) if rule.risk else (1 / classes,) * classes
        return cls(slope=1, intercepts=(0,) * classes, thresholds=thresholds)

    def risks(self, scores: Doubles) -> Doubles:
        return softmax(self.slope * scores + np.array(self.intercepts)[:, None])

    def labels(self, risks: Doubles) -> NDArray[np.intp]:
        ratios = risks / np.array(self.thresholds)[:, None]
        labels: NDArray[np.intp] = len(risks) - 1 - ratios[::-1].argmax(axis=0)  # ties go up
        return labels


def softmax(scores: Doubles) -> Doubles:
    risks: Doubles = np.exp(scores - scores.max(axis=0))
    risks /= risks.sum(axis=0)
    return risks


def sigmoid(log_odds: Doubles) -> Doubles:
    return 0.5 + 0.5 * np.tanh(log_odds / 2)


def log_odds(risks: Doubles) -> Doubles:
    risks = np.clip(risks, 1e-12, 1 - 1e-12)
    return np.log(risks / (1 - risks))


def histogram(log_odds: Doubles) -> NDArray[np.int64]:
    bins = np.clip((log_odds + _LOG_ODDS_LIMIT) / _WIDTH, 0, RISK_BINS - 1)
    return np.bincount(bins.astype(np.intp), minlength=RISK_BINS)


def scored_classes(classes: int) -> range:
    """The classes that are each scored against the rest. Of two, the event says it all."""
    return range(1, 2) if classes == 2 else range(classes)


def intercept_terms(risks: Doubles, counts: Doubles) -> tuple[Doubles, Doubles]:
    """The log-likelihood's gradient and negative Hessian in the intercepts. Both add over sites."""
    expected = risks.sum(axis=1)
    return counts - expected, np.diag(expected) - risks @ risks.T


def newton_move(gradient: Doubles, hessian: Doubles, away: Doubles, precision: float) -> Doubles:
    """One damped step for intercepts that stand `away` from the centre of a normal prior.

    The prior keeps the intercept of a class with no rows finite.
    """
    move = np.linalg.solve(hessian + precision * np.eye(len(away)), gradient - precision * away)
    return np.asarray(move * min(1, _MAX_NEWTON_MOVE / max(np.abs(move).max(), 1e-12)), np.float64)


def fit_intercepts(
    scores: Doubles,
    counts: Doubles,
    prior: Doubles,
    precision: float,
    start: Doubles,
    within: float,
) -> Doubles:
    """Intercepts under which the expected rows of each class match `counts`."""
    intercepts, reach = start.copy(), 1.0
    previous = np.zeros_like(start)
    for _ in range(60):
        gradient, hessian = intercept_terms(softmax(scores + intercepts[:, None]), counts)
        move = newton_move(gradient, hessian, intercepts - prior, precision)
        if move @ previous < -0.5 * (previous @ previous):  # it overshot, as on separable rows
            reach /= 2
        intercepts += reach * move
        previous = move
        if np.abs(move).max() < within:
            break
    return intercepts


def best_cut(centres: Doubles, rows: Doubles, rule: Threshold) -> float:
    """The threshold, as log-odds, for a histogram of calibrated log-odds.

    It uses the events that the risks expect, not the few that were seen, so it is steady.
    """
    events = rows * sigmoid(centres)
    hits, flagged = np.cumsum(events[::-1])[::-1], np.cumsum(rows[::-1])[::-1]
    if rule.sensitivity:
        return float(centres[hits >= rule.sensitivity * hits[0]][-1] - _WIDTH / 2)
    total, total_events = flagged[0], hits[0]
    cleared = total - flagged - (total_events - hits)
    twice_macro_f1 = hits / (flagged + total_events) + cleared / (
        2 * total - flagged - total_events
    )
    # Between two occupied bins every cut is as good; the middle is the safest for new rows.
    return float(np.median(centres[twice_macro_f1 >= twice_macro_f1.max() - 1e-12]) - _WIDTH / 2)


def thresholds_at(cuts: Doubles, rule: Threshold) -> tuple[float, ...]:
    """Thresholds from each scored class's cut."""
    risks = sigmoid(np.clip(cuts, -_LOG_ODDS_LIMIT, _LOG_ODDS_LIMIT))
    if len(cuts) > 1:
        return tuple(risks.tolist())
    risk = rule.risk or float(risks[0])
    return (1 - risk, risk)
