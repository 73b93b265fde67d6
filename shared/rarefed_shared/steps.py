"""The typed steps of a run, the brief that carries one to a site, and the site's report."""

import hashlib
import json
from typing import Annotated, Literal

from pydantic import Field

from rarefed_shared.documents import Document
from rarefed_shared.model.calibration import Calibration
from rarefed_shared.model.inputs import Scaling
from rarefed_shared.model.network import Network
from rarefed_shared.recipes import FOLDS
from rarefed_shared.results import Flow, Metrics, Note, Performance
from rarefed_shared.study import SiteName, Study
from rarefed_shared.training import Settings

RUN_ID = r"^[0-9a-f]{12}$"

FINAL = "final"  # the model that the run is for
RISKS = "risks"  # the tensor with the federation's histograms of risk


class Job(Document):
    """A named model and the rows that train it. Its weights are the task's tensor of that name."""

    model: str
    settings: Settings
    fold: int | None = Field(None, ge=0, lt=FOLDS, description="Held out for validation.")
    without: str | None = Field(None, description="A site that does not train this model.")


class Profile(Document):
    """Sum the moments of the training rows."""

    kind: Literal["profile"] = "profile"


class Review(Document):
    """Check each column at the site, against what is usual in the federation."""

    kind: Literal["review"] = "review"
    magnitudes: dict[str, float] = Field(description="The median over sites, by feature.")


class Train(Document):
    """One round for each job."""

    kind: Literal["train"] = "train"
    round: int = Field(ge=1)
    jobs: tuple[Job, ...] = Field(min_length=1)


class Validate(Document):
    """Score each candidate's fold models on the training rows that they did not see."""

    kind: Literal["validate"] = "validate"
    round: int = Field(ge=1)
    candidates: tuple[Annotated[tuple[Job, ...], Field(min_length=1)], ...] = Field(min_length=1)

    @property
    def jobs(self) -> tuple[Job, ...]:
        return tuple(job for folds in self.candidates for job in folds)


class Calibrate(Document):
    """One Newton step toward the federation-wide intercepts, on training rows."""

    kind: Literal["calibrate"] = "calibrate"
    job: Job
    calibration: Calibration
    iteration: int = 1

    @property
    def jobs(self) -> tuple[Job, ...]:
        return (self.job,)


class Evaluate(Document):
    """Calibrate at the site on its training rows, then score its test rows."""

    kind: Literal["evaluate"] = "evaluate"
    round: int
    jobs: tuple[Job, ...] = Field(min_length=1, description="The final model comes first.")
    calibration: Calibration
    pooled: bool = Field(True, description="False at a site that did not train the model.")


Step = Annotated[
    Profile | Review | Train | Validate | Calibrate | Evaluate, Field(discriminator="kind")
]


def jobs_of(step: Step) -> tuple[Job, ...]:
    return () if isinstance(step, Profile | Review) else step.jobs


class Brief(Document):
    """All that a site is told about a step."""

    run_id: str = Field(pattern=RUN_ID)
    study: Study
    roster: tuple[SiteName, ...] = Field(description="The run's sites.")
    members: tuple[SiteName, ...] = Field(min_length=1, description="Those asked in this step.")
    rounds: int = Field(description="The rounds that the run plans, added ones included.")
    salt: int = Field(0, description="Raised when a round must be redone with other randomness.")
    scaling: Scaling | None = Field(None, description="None where each site scales for itself.")
    step: Step

    def network(self, settings: Settings) -> Network:
        return network_for(self.study, self.scaling, settings)


def network_for(study: Study, scaling: Scaling | None, settings: Settings) -> Network:
    inputs = len(scaling) if scaling else study.inputs
    return Network((inputs, *settings.hidden, len(study.classes)))


def seed_of(*parts: object) -> int:
    """A seed that depends on these parts and nothing else."""
    return int.from_bytes(hashlib.sha256(json.dumps(parts).encode()).digest()[:16])


class Report(Document):
    """What a site publishes about itself in one step. It has passed the site's policy."""

    flow: Flow
    flags: tuple[Note, ...] = Field((), max_length=100)
    loss: float | None = Field(None, description="Mean training loss during the round.")
    training: Metrics | None = Field(None, description="The received model on training rows.")
    calibration: Calibration | None = None
    performance: Performance | None = None
    constant: bool = Field(False, description="The model gives all rows the same risk.")
