"""What steps and stages may know of a run: only what both the aggregator and the nodes can."""

import hashlib
import json
from typing import Literal, NamedTuple

from pydantic import Field

from rarefed_shared import outcomes
from rarefed_shared.documents import Document
from rarefed_shared.model.calibration import Calibration
from rarefed_shared.model.inputs import Scaling
from rarefed_shared.model.predictor import AnyPredictor
from rarefed_shared.results import Trial
from rarefed_shared.study import SiteName, Study
from rarefed_shared.training import Settings

FINAL = "final"  # the tensor of the model that the run is for
RISKS = "risks"  # the tensor with the federation's histograms of risk

# To train a model together, to score a finished one at a new site, or to train a site's own.
Goal = Literal["train", "score", "alone"]


class Findings(Document):
    """What the sums so far have shown, as far as later steps depend on it."""

    training_rows: int = 0
    scaling: Scaling | None = Field(None, description="None where each site scales for itself.")
    magnitudes: dict[str, float] = Field({}, description="The median over sites, by feature.")
    trials: tuple[Trial, ...] = ()
    slope: float = Field(1, description="For calibration, from validation.")
    settings: Settings | None = None
    predictor: AnyPredictor | None = None
    without: tuple[str, ...] = Field((), description="Sites for which a model is left to others.")
    round: int = Field(0, description="Finished rounds of the final model.")
    calibration: Calibration | None = None


class Context(Document):
    study: Study
    goal: Goal = "train"
    roster: tuple[SiteName, ...] = Field(min_length=1, description="The sites that take part.")
    added_rounds: int = Field(0, ge=0)
    findings: Findings = Findings()

    @property
    def outcome(self) -> outcomes.Outcome:
        return outcomes.of(self.study)

    @property
    def settings(self) -> Settings:
        """The final model's, once a learner has chosen them."""
        assert self.findings.settings
        return self.findings.settings

    @property
    def predictor(self) -> AnyPredictor:
        assert self.findings.predictor
        return self.findings.predictor


class Attempt(NamedTuple):
    """One try at a step. Another has other members, or other randomness."""

    members: tuple[str, ...]
    salt: int = 0


def model_without(site: str) -> str:
    """The tensor of the model that the other sites train."""
    return f"without {site}"


def seed_of(*parts: object) -> int:
    """A seed that depends on these parts and nothing else."""
    return int.from_bytes(hashlib.sha256(json.dumps(parts).encode()).digest()[:16])
