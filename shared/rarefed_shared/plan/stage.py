"""A stage asks for steps, one after another, and says what their sums mean."""

from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple, Protocol

from pydantic import Field

from rarefed_shared.arrays import Tensors
from rarefed_shared.errors import InputError
from rarefed_shared.notices import FailureCode, Notice
from rarefed_shared.results import CohortFlow, ColumnSummary, Performance, Regression
from rarefed_shared.stats.trace import Trace
from rarefed_shared.steps.additive import Descend, Prepare
from rarefed_shared.steps.calibrate import Calibrate
from rarefed_shared.steps.census import Count, Probe
from rarefed_shared.steps.context import Context
from rarefed_shared.steps.describe import Describe, Locate
from rarefed_shared.steps.evaluate import Evaluate
from rarefed_shared.steps.private.counts import Follow, Headcount
from rarefed_shared.steps.private.gauge import Gauge
from rarefed_shared.steps.private.gradient import Gradient
from rarefed_shared.steps.private.tabulate import Tabulate
from rarefed_shared.steps.profile import Profile
from rarefed_shared.steps.refit import Refit
from rarefed_shared.steps.regression import Derive, Vet
from rarefed_shared.steps.review import Review
from rarefed_shared.steps.step import Step
from rarefed_shared.steps.survey import Survey
from rarefed_shared.steps.train import Train
from rarefed_shared.steps.validate import Validate
from rarefed_shared.sums import Total

AnyStep = Annotated[
    Profile
    | Review
    | Count
    | Probe
    | Describe
    | Locate
    | Prepare
    | Descend
    | Vet
    | Derive
    | Train
    | Validate
    | Refit
    | Calibrate
    | Survey
    | Evaluate
    | Headcount
    | Follow
    | Tabulate
    | Gradient
    | Gauge,
    Field(discriminator="kind"),
]


@dataclass(frozen=True)
class Figures:
    """What a sum shows that is only reported. No later step depends on it."""

    baseline: tuple[ColumnSummary, ...] | None = None
    flow: CohortFlow | None = None
    round_loss: float | None = None
    fitted_at: tuple[str, ...] = ()  # the sites whose rows are in weights that no round made
    regression: Regression | None = None
    pooled: Performance | None = None
    trace: Trace | None = None
    importance: dict[str, float] | None = None
    warnings: tuple[Notice, ...] = ()


@dataclass(frozen=True)
class Move:
    step: AnyStep | None  # the next one; None ends the stage
    findings: dict[str, Any] = field(default_factory=dict)  # fields of Findings to replace
    tensors: Tensors | None = None  # None keeps them
    figures: Figures = field(default_factory=Figures)


class Sizes(NamedTuple):
    """Parameters of a learner's largest model, and of all that one of its steps carries."""

    largest: int
    at_once: int


class Stage(Protocol):
    """Its whole state is its open step, the context and the tensors. It has no clock or dice."""

    name: str
    steps: tuple[type[Step], ...]  # the kinds that it may ask for

    def usual_steps(self, context: Context) -> int:
        """About how many it takes. Only a run's progress is told by it."""

    def start(self, context: Context, tensors: Tensors) -> Move:
        """Also called after a census, and must then go on from what the findings say."""

    def advance(self, context: Context, step: Any, tensors: Tensors, total: Total) -> Move:
        """`step` is the one that this stage last asked for."""


class PlanError(InputError):
    """The sums show that the study cannot be carried out."""

    def __init__(self, code: FailureCode, message: str) -> None:
        super().__init__(message)
        self.code = code
