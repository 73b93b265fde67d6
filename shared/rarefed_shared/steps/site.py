"""What a step's work may ask of a site. A node implements it."""

from collections.abc import Callable, Hashable, Sequence
from typing import Literal, NamedTuple, Protocol

from rarefed_shared.arrays import Doubles, Floats, Indices, Mask, Outcomes, Tensors
from rarefed_shared.formulas.checks import Watch
from rarefed_shared.model.inputs import Columns, Scaling
from rarefed_shared.model.network import Network
from rarefed_shared.model.slots import Slots
from rarefed_shared.steps.context import Context, Findings
from rarefed_shared.training import Settings

TRACE_LENGTH = 4096
SAMPLE_ROWS = 20_000  # enough for progress, warnings, knots and importance


class Rows(NamedTuple):
    """Some of a site's rows: for training those outside the `folds`, for validation those in them.

    With `whole`, the folds are of all its rows, even if the study has a single split.
    """

    side: Literal["training", "validation", "test"]
    folds: tuple[int, ...] = ()
    whole: bool = False


TRAINING, TEST, EVERY_ROW = Rows("training"), Rows("test"), Rows("training", whole=True)


class Inputs(NamedTuple):
    scaling: Scaling
    matrix: Floats  # (all the site's rows × inputs)
    slots: Slots | None  # the same rows, where that is quicker


class SiteRows(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def secret(self) -> str:
        """It follows from all of the site's rows, and never leaves."""

    @property
    def y(self) -> Outcomes:
        """Each row's outcome."""

    @property
    def columns(self) -> Columns:
        """Those that the study analyses, derived ones included."""

    @property
    def patient_shares(self) -> Doubles:
        """Of each row: one over its patient's number of rows."""

    @property
    def excluded_patients(self) -> Sequence[int]:
        """Under privacy: those with no row left, by the exclusion that took their last."""

    def checked(self, watch: Watch) -> Indices:
        """The patients whom each of its checks counts."""

    def trace(self, rows: Indices, values: Doubles) -> Doubles:
        """(… × TRACE_LENGTH) from (… × rows), by a secret map that about keeps lengths, and is the
        same for the same patients in any run."""

    def token(self, rows: Indices) -> int:
        """A secret hash of who these patients are."""

    def rows(self, which: Rows) -> Indices:
        """In a random order, so that the first n are a sample."""

    def patients(self, rows: Indices, cells: Indices, size: int) -> Indices:
        """(size,): the patients in each cell, given the cell of each of these rows. A cell in
        which one patient has most of the rows counts as that patient alone. Censored
        patients have no weight in a figure, so they count only in a cell that has no others."""

    def count_patients(self, among: Mask, rows: Indices | None = None) -> int:
        """`among` picks from these `rows`, or from all."""

    def strata_counts(self, rows: Indices) -> Indices:
        """Patients."""

    def kept[T](self, key: Hashable, make: Callable[[], T]) -> T:
        """Spares later steps the work, for as long as the run's tensors stay the same."""

    def inputs(self, findings: Findings) -> Inputs:
        """Under the federation's scaling, or if it has none under the site's own."""

    def train(
        self,
        network: Network,
        weights: Floats,
        settings: Settings,
        inputs: Inputs,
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
