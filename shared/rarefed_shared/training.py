"""The settings of one model's training."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from rarefed_shared.documents import Document

MAX_ROUNDS = 100_000

# Adam's step is proportional to any gradient near its ε, usually 1e-8. A unit that one row has
# fired then holds that row's values, and the weights can be read as a patient. So ε is far below
# the smallest gradient that counts.
ADAM_EPSILON, SMALLEST_GRADIENT = 1e-16, 1e-12

OF_REGRESSION = {"site_intercepts", "firth"}
OF_ANY_MODEL = {"calibrate", "threshold"}

Imbalance = Literal[
    "balanced-mixup",
    "balanced-mixup-galdran",
    "mixup",
    "remix",
    "class-weights",
    "oversampling",
    "none",
]
Strategy = Literal["fedavg", "fedprox", "fedadam", "fedyogi"]
Share = Annotated[float, Field(gt=0, lt=1)]


class Threshold(Document):
    """How a site turns a risk into a label. With neither field, it maximises macro-F1."""

    sensitivity: Share | None = Field(None, description="Flag this share of the expected events.")
    risk: Share | None = Field(None, description="Flag every risk from this one up.")

    @model_validator(mode="before")
    @classmethod
    def _by_name(cls, given: object) -> object:
        return {} if given == "macro-f1" else given

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        if self.sensitivity and self.risk:
            raise ValueError("give either sensitivity or risk, not both")
        return self


class Settings(Document):
    """In a study, each field that is given overrides the recipe's; the recipe sets the rest."""

    rounds: int = Field(5, ge=1, le=MAX_ROUNDS, description="Rounds of federated averaging.")
    local_epochs: float | None = Field(
        None, gt=0, le=10_000, description="Passes over a site's rows in each round."
    )
    local_steps: int | None = Field(
        None, ge=1, le=10_000_000, description="Batches in each round, the same at every site."
    )
    batch_size: int = Field(24, ge=1, le=65_536, description="Rows in a batch.")
    learning_rate: float = Field(0.001, gt=0, le=10, description="Adam's step size.")
    weight_decay: float = Field(0, ge=0, le=1000, description="AdamW's decay. Biases have none.")
    sparsity: float = Field(
        0, ge=0, le=10, description="A group lasso on each input's weights, to switch off noise."
    )
    hidden: tuple[Annotated[int, Field(ge=1, le=8192)], ...] = Field(
        (128, 128), max_length=32, description="Hidden widths. `[]` is logistic regression."
    )
    imbalance: Imbalance = Field("balanced-mixup", description="How batches are drawn and mixed.")
    alpha: float = Field(0.1, gt=0, le=100, description="The α of the mixing weight's Beta.")
    strategy: Strategy = Field("fedavg", description="How sites' models become one.")
    proximal_mu: float = Field(0.01, ge=0, le=1000, description="FedProx's pull to the global.")
    server_rate: float = Field(0.01, gt=0, le=10, description="FedAdam's and FedYogi's step size.")
    scaling: Literal["federation-zscore", "site-minmax"] = Field(
        "federation-zscore", description="How inputs are scaled and gaps filled."
    )
    calibrate: bool = Field(True, description="Whether sites recalibrate to true risks.")
    threshold: Threshold = Field(Threshold(), description="How a risk becomes a label.")
    site_intercepts: bool = Field(False, description="For a regression: one for each site.")
    firth: bool = Field(False, description="For a regression: Firth's correction.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.local_epochs and self.local_steps:
            raise ValueError("give either local_epochs or local_steps, not both")
        return self

    def given(self) -> dict[str, object]:
        """The fields that were stated. Stating one measure of a round clears the other."""
        given = {name: getattr(self, name) for name in self.model_fields_set}
        length = {"local_epochs": self.local_epochs, "local_steps": self.local_steps}
        stated = {name: value for name, value in given.items() if name not in length}
        return stated | length if any(length.values()) else stated

    @property
    def mu(self) -> float:
        return self.proximal_mu if self.strategy == "fedprox" else 0

    def shrink(self, width: int) -> float:
        """What each step takes off the norm of an input's weights into a layer of this width."""
        return self.learning_rate * self.sparsity * math.sqrt(width)

    def steps(self, rows: int) -> int:
        """Batches in one round at a site that trains on `rows` rows."""
        return self.local_steps or math.ceil(rows * (self.local_epochs or 1) / self.batch_size)
