"""What a step's work may ask of a site. A node implements it."""

from typing import Literal, NamedTuple, Protocol

from rarefed_shared.arrays import Floats, Indices, Tensors
from rarefed_shared.model.inputs import Columns, Scaling
from rarefed_shared.model.network import Network
from rarefed_shared.steps.context import Context
from rarefed_shared.training import Settings

SAMPLE_ROWS = 20_000  # enough for figures that only guide: progress and warnings


class Rows(NamedTuple):
    """Some of a site's rows. With a `fold`, the training rows are those outside it."""

    side: Literal["training", "validation", "test"]
    fold: int | None = None


TRAINING, TEST = Rows("training"), Rows("test")


class Inputs(NamedTuple):
    scaling: Scaling
    matrix: Floats  # (all the site's rows × inputs)


class SiteRows(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def y(self) -> Indices:
        """Each row's outcome."""

    @property
    def columns(self) -> Columns: ...

    def rows(self, which: Rows) -> Indices:
        """In a random order, so that the first n are a sample."""

    def strata_counts(self, rows: Indices) -> Indices: ...

    def inputs(self, scaling: Scaling | None) -> Inputs:
        """Under the federation's scaling, or with None under the site's own."""

    def train(
        self,
        network: Network,
        weights: Floats,
        settings: Settings,
        inputs: Floats,
        which: Rows,
        seed: int,
        rounds: int,
    ) -> tuple[Floats, float]:
        """The weights after this many rounds' steps, and their mean loss."""

    def train_alone(self, federated: Context) -> tuple[Context, Tensors]:
        """The same learner on this site's training rows alone."""


def affordable_rows(work: float, each: int) -> int:
    """A sample that costs about `work`, where a row costs `each`."""
    return min(max(int(work / each), 100), SAMPLE_ROWS)
