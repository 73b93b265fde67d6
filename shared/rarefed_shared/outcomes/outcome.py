"""What every outcome provides.

`y` is each row's outcome, (rows,). `raw` is a predictor's output, (outputs × rows).
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from rarefed_shared.arrays import Doubles, Floats, Indices
from rarefed_shared.model.calibration import Calibration
from rarefed_shared.outcomes.class_risks import ClassRisks
from rarefed_shared.results import Performance
from rarefed_shared.sums import Layout, Total
from rarefed_shared.training import Threshold

if TYPE_CHECKING:
    from rarefed_shared.model.onnx_graph import Graph

Summary = ClassRisks  # the union of what `summarise` gives. A node's gate has a rule for each


class Derivatives(NamedTuple):
    """Of the log-likelihood in an intercept for each output. All three add up over sites."""

    observed: Doubles  # (outputs,); less `expected`, it is the gradient
    expected: Doubles
    curvature: Doubles  # (outputs × outputs): the negative Hessian


class Outcome(Protocol):
    @property
    def outputs(self) -> int: ...

    @property
    def strata_names(self) -> tuple[str, ...]:
        """The groups that splits keep in proportion, and that small-cell rules count."""

    @property
    def reported_risks(self) -> range:
        """The outputs whose risks are shown, and get a threshold."""

    def strata(self, y: Indices) -> Indices:
        """Each row's place in `strata_names`."""

    def losses(self, y: Indices, raw: Doubles) -> Doubles:
        """Each row's negative log-likelihood."""

    def derivatives(self, y: Indices, raw: Doubles) -> Derivatives: ...

    def starting_intercepts(self, y: Indices) -> Doubles:
        """Those that fit `y` if `raw` is all zero, and are finite for any `y`."""

    def uncalibrated(self, rule: Threshold) -> Calibration: ...

    def risks(self, raw: Doubles, calibration: Calibration) -> Doubles:
        """(outputs × rows)."""

    def labels(self, risks: Doubles, calibration: Calibration) -> Indices: ...

    def thresholds(self, histograms: Doubles, rule: Threshold) -> tuple[float, ...]:
        """From (reported risks × bins) of calibrated risk."""

    def calibrate_at_site(
        self,
        y: Indices,
        raw: Doubles,
        shared: Calibration,
        histograms: Floats | None,
        rule: Threshold,
    ) -> Calibration:
        """`histograms` are the federation's. Without them the site is on its own."""

    def summarise(self, y: Indices, risks: Doubles, calibration: Calibration) -> Summary:
        """All that figures need of some scored rows."""

    def summary_layout(self, groups: int) -> Layout:
        """The parts in which summaries of this many groups of rows add up over sites."""

    def assess(self, total: Total, groups: Sequence[tuple[str, ...]]) -> Performance | None:
        """Pooled figures from those parts."""

    def to_onnx(self, graph: "Graph", raw: str, calibration: Calibration) -> str:
        """Adds the nodes from (rows × outputs) of `raw` to the risks."""
