"""An event by a horizon, where follow-up may end before it or another event may prevent it.

It is two classes in which each row has a weight: see `stats.censoring`. So every learner,
calibration and figure for classes serves, and the risk is the cumulative incidence.
"""

from dataclasses import dataclass, replace

import numpy as np

from rarefed_shared.arrays import Doubles, Indices, Outcomes
from rarefed_shared.columns import CENSORED, EVENT, TimeToEventTarget
from rarefed_shared.model.calibration import Calibration
from rarefed_shared.model.inputs import Columns
from rarefed_shared.outcomes.class_risks import ClassRisks
from rarefed_shared.outcomes.classes import Classes
from rarefed_shared.stats import censoring, cox
from rarefed_shared.stats.likelihood import Fits, Problem

_ROW = np.dtype([("class", np.intp), ("weight", float), ("time", float), ("event", bool)])


def classes(target: TimeToEventTarget, times: Doubles, statuses: Doubles) -> Doubles:
    """1 for an event by the horizon, and NaN where the time or the status is not known."""
    is_event = (statuses == EVENT) & (times <= target.horizon * (1 + 1e-7))  # times are float32
    return np.where(np.isnan(times + statuses), np.nan, is_event)


@dataclass(frozen=True)
class TimeToEvent(Classes):
    target: TimeToEventTarget

    def of_rows(self, classes: Indices, columns: Columns, horizon: float | None) -> Outcomes:
        """A node may have kept a patient in an earlier class, against their time and status."""
        y, statuses = np.empty(len(classes), _ROW), columns[self.target.column]
        y["class"], y["event"] = classes, statuses == EVENT
        y["time"] = columns[self.target.time].astype(np.float32)
        end = float(np.float32(horizon or self.target.horizon))
        y["weight"] = censoring.weights(y["time"], (statuses == CENSORED) & (classes == 0), end)
        return y

    def strata(self, y: Outcomes) -> Indices:
        return np.asarray(y["class"])

    def weights(self, y: Outcomes) -> Doubles:
        return np.asarray(y["weight"])

    def summarise(
        self, y: Outcomes, risks: Doubles, calibration: Calibration, fold: int = 0
    ) -> ClassRisks:
        summary = super().summarise(y, risks, calibration, fold)
        return replace(summary, follow_up=np.array([y["time"], y["event"]]))

    def regression(self, y: Outcomes, problem: Problem) -> Fits:
        """Cox's, over all follow-up. A competing event ends it."""
        return cox.fits(y["time"], y["event"], problem)
