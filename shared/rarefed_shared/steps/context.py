"""What steps and stages may know of a run: only what both the aggregator and the nodes can."""

import hashlib
import json
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from rarefed_shared import outcomes
from rarefed_shared.coverage import Census
from rarefed_shared.documents import Document
from rarefed_shared.model.additive import Additive
from rarefed_shared.model.calibration import Calibration, Spread
from rarefed_shared.model.inputs import Scaling
from rarefed_shared.model.network import Network
from rarefed_shared.model.signed import LASTING, SignedModel
from rarefed_shared.results import Blend, Description, Trial
from rarefed_shared.stats.lines import Point
from rarefed_shared.study import SiteName, Study
from rarefed_shared.training import Settings
from rarefed_shared.wire import masks

ADDITIVE = f"{LASTING}additive"  # the tensor of every additive model's weights
FINAL = "final"  # the name of the model that the run is for

# To carry out the study together, to score its model at a new site, or to train a site's own.
Mode = Literal["together", "score", "alone"]

Side = Literal["all", "training", "test"]
LEAST_FOLLOWED = 0.05  # the chance of being followed to the horizon, under privacy


class Spent(Document):
    """Shares of a private run's ρ, by the patients whom they were spent on."""

    all: float = Field(0, ge=0)
    training: float = Field(0, ge=0)
    test: float = Field(0, ge=0)

    def plus(self, side: Side, share: float) -> Self:
        return self.model_copy(update={side: round(getattr(self, side) + share, 12)})

    @property
    def most(self) -> float:
        """On any one patient, who is for training or for testing and never both."""
        return self.all + max(self.training, self.test)


class Fitted(Document):
    """One of the models that a run fits. Its weights are the tensor of its name."""

    settings: Settings
    predictor: Network
    factors: tuple[float, float] | None = Field(None, description="With the additive model.")
    slope: float = Field(1, description="For calibration, from validation.")
    fold: int | None = Field(None, description="Left out of it, to be scored by it.")
    without: str | None = Field(None, description="A site that is left out of it.")
    calibration: Calibration | None = Field(None, description="None unless some site fitted it.")
    spreads: tuple[Spread, ...] = ()

    @property
    def held_out(self) -> tuple[int, ...]:
        return () if self.fold is None else (self.fold,)


class Standing(Document):
    """Of the candidates for one model."""

    behind: dict[int, float | None] = Field(description="How far, for those still in the running.")
    best: Trial | None = None


class Search(Document):
    candidates: tuple[Settings, ...]
    round: int = Field(0, description="The latest checkpoint.")
    standings: dict[str, Standing]


class Preview(Document):
    """What the evaluation needs to have been told by earlier sums over the test rows."""

    steps: int
    edges: dict[str, tuple[tuple[float, ...], ...]] = Field(
        description="By table of curves: those of each reported risk's groups."
    )
    lines: dict[str, Point] = Field(description="By part. One with no finite fit is left out.")


class Findings(Document):
    """What the sums so far have shown, as far as later steps depend on it."""

    training_rows: int = 0
    scaling: Scaling | None = Field(None, description="None where each site scales for itself.")
    rare: tuple[int, ...] = Field((), description="Inputs that a site's own scaling switches off.")
    magnitudes: dict[str, float] = Field({}, description="The median over sites, by feature.")
    census: Census | None = None
    search: Search | None = None
    additive: Additive | None = None
    blends: tuple[Blend, ...] = ()
    trials: tuple[Trial, ...] = ()
    models: dict[str, Fitted] = {}
    round: int = Field(0, description="Finished rounds of the final model.")
    preview: Preview | None = None
    description: Description | None = None

    # Under privacy.
    spent: Spent = Spent()
    patients: tuple[int, ...] = Field((), description="By class.")
    followed: tuple[Annotated[float, Field(ge=LEAST_FOLLOWED)], ...] = Field(
        (), description="The chance of that, at even steps from the start to the horizon."
    )
    window: tuple[float, float] | None = Field(None, description="Of the log-odds to be scored.")

    @model_validator(mode="after")
    def _has_final(self) -> Self:
        if self.models and FINAL not in self.models:
            raise ValueError("the final model is missing")
        return self

    @property
    def settings(self) -> Settings | None:
        """The final model's, once a learner has chosen them."""
        return self.models[FINAL].settings if self.models else None


class Context(Document):
    study: Study
    mode: Mode = "together"
    roster: tuple[SiteName, ...] = Field(min_length=1, description="The sites that take part.")
    given: dict[str, SignedModel] = Field({}, description="The study's earlier models, by run.")
    added_rounds: int = Field(0, ge=0)
    findings: Findings = Findings()

    @property
    def outcome(self) -> outcomes.Outcome:
        return outcomes.of(self.study)

    @property
    def masked(self) -> bool:
        return self.study.masked(len(self.roster))

    @property
    def fewest(self) -> int:
        """The contributors without which a step cannot close."""
        sites = len(self.roster)
        stated = min(self.study.federation.min_sites or sites, sites)
        return max(stated, masks.quorum(sites)) if self.masked else stated

    @property
    def noise_sharers(self) -> int:
        """Under privacy, so many sites' noise is enough: the fewest contributors, less one that
        may work with the aggregator. If two lists of contributors could have only that one signer
        in common, a site's masks could be taken off, so each adds all of the noise."""
        lists_overlap = 2 * self.fewest - len(self.roster) >= 2
        return self.fewest - 1 if self.masked and lists_overlap else 1

    @property
    def settings(self) -> Settings:
        return self.findings.models[FINAL].settings

    @property
    def predictor(self) -> Network:
        return self.findings.models[FINAL].predictor

    @property
    def trains(self) -> bool:
        """Whether the sites train a model together."""
        return self.mode == "together" and self.study.goal == "train"

    @property
    def is_external(self) -> bool:
        """Whether the model comes from elsewhere, and so scores all rows."""
        return self.mode == "score" or self.study.goal == "validate"

    @property
    def tested_study(self) -> Study:
        """A new site scores all of its rows, so its own model is cross-validated."""
        is_new = self.mode == "score"
        return self.study.cross_validated() if is_new else self.study

    @property
    def census(self) -> Census:
        assert self.findings.census
        return self.findings.census

    def finding(self, **findings: object) -> Self:
        return self.model_copy(update={"findings": self.findings.model_copy(update=findings)})


class Attempt(NamedTuple):
    """One try at a step. Another has other members, or other randomness."""

    members: tuple[str, ...]
    salt: int = 0


def model_without(site: str) -> str:
    return f"without {site}"


def model_for_fold(fold: int) -> str:
    return f"for fold {fold}"


def seed_of(*parts: object) -> int:
    """A seed that depends on these parts and nothing else."""
    return int.from_bytes(hashlib.sha256(json.dumps(parts).encode()).digest()[:16])
