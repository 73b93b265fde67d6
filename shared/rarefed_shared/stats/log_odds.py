"""Risks as log-odds, and histograms of them, whose equal bins resolve rare outcomes as well."""

import numpy as np

from rarefed_shared.arrays import Doubles, Fixed

RISK_BINS = 2400
LOG_ODDS_LIMIT = 12.0
BIN_WIDTH = 2 * LOG_ODDS_LIMIT / RISK_BINS
BIN_LOG_ODDS = np.linspace(
    -LOG_ODDS_LIMIT + BIN_WIDTH / 2, LOG_ODDS_LIMIT - BIN_WIDTH / 2, RISK_BINS
)


def sigmoid(log_odds: Doubles) -> Doubles:
    return 0.5 + 0.5 * np.tanh(log_odds / 2)


def log_odds(risks: Doubles) -> Doubles:
    risks = np.clip(risks, 1e-12, 1 - 1e-12)
    return np.log(risks / (1 - risks))


def histogram(log_odds: Doubles) -> Fixed:
    """From (rows,) to (RISK_BINS,)."""
    bins = np.clip((log_odds + LOG_ODDS_LIMIT) / BIN_WIDTH, 0, RISK_BINS - 1)
    return np.bincount(bins.astype(np.intp), minlength=RISK_BINS)


def scored_classes(classes: int) -> range:
    """The classes that are each scored against the rest. Of two, the event says it all."""
    return range(1, 2) if classes == 2 else range(classes)
