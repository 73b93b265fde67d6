"""What a model predicts. Only this family knows how a risk is scored and calibrated."""

from typing import assert_never

from rarefed_shared.columns import Target, TimeToEventTarget
from rarefed_shared.outcomes.classes import Classes
from rarefed_shared.outcomes.outcome import Outcome
from rarefed_shared.outcomes.time_to_event import TimeToEvent
from rarefed_shared.study import Study

__all__ = ["Classes", "Outcome", "of"]


def of(study: Study) -> Outcome:
    match study.target:
        case Target() | None:
            return Classes(study.classes)
        case TimeToEventTarget():
            return TimeToEvent(study.classes, study.target)
        case _:
            assert_never(study.target)
