"""What every outcome provides.

`y` is each row's outcome, (rows,). `raw` is a predictor's output, (outputs × rows).
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from rarefed_shared.arrays import Doubles, Indices, Outcomes
from rarefed_shared.model.calibration import Calibration, Spread
from rarefed_shared.model.inputs import Columns
from rarefed_shared.outcomes.class_risks import Aspect, ClassRisks
from rarefed_shared.stats.likelihood import Fits, Problem
from rarefed_shared.stats.metrics import Figures
from rarefed_shared.sums import Part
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

    def of_rows(self, classes: Indices, columns: Columns, horizon: float | None) -> Outcomes:
        """`y` for all of a site's rows, from their strata and columns. With a `horizon`, censoring
        counts up to that and not to the study's."""

    def weights(self, y: Outcomes) -> Doubles | None:
        """How many patients each row stands for, if not one."""

    def regression(self, y: Outcomes, problem: Problem) -> Fits: ...

    def strata(self, y: Outcomes) -> Indices:
        """Each row's place in `strata_names`."""

    def losses(self, y: Outcomes, raw: Doubles) -> Doubles:
        """Each row's negative log-likelihood."""

    def refitted_losses(self, y: Outcomes, raw: Doubles, slopes: Doubles) -> Doubles:
        """(slopes,): the summed loss of each multiple of `raw`, with the best intercepts for it."""

    def derivatives(self, y: Outcomes, raw: Doubles) -> Derivatives: ...

    def uncalibrated(self, rule: Threshold) -> Calibration: ...

    def risks(self, raw: Doubles, calibration: Calibration) -> Doubles:
        """(outputs × rows)."""

    def labels(self, risks: Doubles, calibration: Calibration) -> Indices: ...

    def spreads(self, risks: Doubles, rule: Threshold) -> list[Spread]:
        """Of each reported risk at one site."""

    def thresholds(self, spreads: Sequence[Spread], rule: Threshold) -> tuple[float, ...]: ...

    def calibrate_at_site(
        self,
        y: Outcomes,
        raw: Doubles,
        shared: Calibration,
        spreads: Sequence[Spread],
        rule: Threshold,
    ) -> Calibration:
        """`spreads` are the federation's. Without them the site is on its own."""

    def summarise(
        self, y: Outcomes, risks: Doubles, calibration: Calibration, fold: int = 0
    ) -> Summary:
        """All that figures need of some scored rows. The calibration gives only the thresholds."""

    @property
    def figure_parts(self) -> dict[Aspect, Part]:
        """In which a summary's terms add up over sites."""

    @property
    def line_sizes(self) -> tuple[int, ...]:
        """The coefficients of each of its calibration lines."""

    def figures(self, aspect: Aspect, terms: Doubles) -> Figures: ...

    def counts(self, aspect: Aspect, terms: Doubles) -> dict[str, int] | None:
        """Rows by stratum, if the aspect's terms hold them."""

    def to_onnx(self, graph: Graph, raw: str, calibration: Calibration) -> str:
        """Adds the nodes from (rows × outputs) of `raw` to the risks."""
