"""What travels about a step: the brief that carries it to a site, and the site's report."""

from collections.abc import Collection
from functools import cached_property
from typing import Annotated

from pydantic import Field, StringConstraints, model_validator

from rarefed_shared.arrays import Tensors
from rarefed_shared.documents import Document, Hex
from rarefed_shared.model.calibration import Calibration
from rarefed_shared.notices import SiteWarning
from rarefed_shared.plan.plan import Plan
from rarefed_shared.plan.stage import AnyStep
from rarefed_shared.results import Flow, Metrics, Performance
from rarefed_shared.steps.context import Attempt
from rarefed_shared.study import RUN_ID, SiteName
from rarefed_shared.sums import Layout, Vector
from rarefed_shared.wire.masks import Ring

MAX_WARNINGS = 100


class Brief(Document):
    """All that a site is told about a step."""

    run_id: str = Field(pattern=RUN_ID)
    plan: Plan
    tensors: Hex = Field(description="The digest of the run's tensors.")
    keys: dict[SiteName, Annotated[str, StringConstraints(pattern=r"^[\w+/]{0,44}$")]] = Field(
        min_length=1, description='Of the sites that train, or trained. "" if one has not enrolled.'
    )
    members: tuple[SiteName, ...] = Field(min_length=1, description="Those asked in this step.")
    salt: int = Field(0, description="Raised when a round must be redone with other randomness.")
    salt_token: Hex = Field("", description="Shows that a site has asked for that.")

    @model_validator(mode="after")
    def _is_open(self) -> Brief:
        if self.plan.step is None:
            raise ValueError("it has no step")
        return self

    @property
    def step(self) -> AnyStep:
        assert self.plan.step
        return self.plan.step

    @property
    def attempt(self) -> Attempt:
        return Attempt(self.members, self.salt)

    @cached_property
    def study_digest(self) -> str:
        return self.plan.study.digest()

    @cached_property
    def layout(self) -> Layout:
        return self.step.layout(self.plan)

    @property
    def masked(self) -> bool:
        return self.plan.masked and self.step.masking().sum != "none"

    def hides(self, ring: Ring, contributors: Collection[str]) -> bool:
        """Whether masks hide every part of their sum. Under privacy, also from any one site."""
        is_tied = ring.is_unbroken if self.plan.study.privacy else ring.connects
        return is_tied(contributors)

    def check(self, tensors: Tensors, terms: Vector, rows: int, contributors: int) -> None:
        """Refuses terms that no honest sites with `rows` training rows could have sent."""
        largest = terms.checked_magnitudes(len(self.members), contributors)
        self.step.check(self.plan, tensors, terms, largest, rows)


class Report(Document):
    """What a site publishes about itself in one step. It has passed the site's gate."""

    flow: Flow | None = Field(None, description="A private run's reports are empty.")
    warnings: tuple[SiteWarning, ...] = Field((), max_length=MAX_WARNINGS)
    loss: float | None = Field(None, description="Mean training loss during the round.")
    training: Metrics | None = Field(None, description="The received model on training rows.")
    calibration: Calibration | None = None
    performance: Performance | None = None
    constant: bool = Field(False, description="The model gives all rows the same risk.")

    @property
    def training_rows(self) -> int:
        return self.flow.training_rows if self.flow else 0
