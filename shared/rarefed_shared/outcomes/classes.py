"""An outcome that is one of several classes. Risks are softmax(slope × raw + intercepts)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from rarefed_shared.arrays import Doubles, Floats, Indices
from rarefed_shared.model.calibration import Calibration
from rarefed_shared.outcomes import intercepts, thresholds
from rarefed_shared.outcomes.class_risks import ClassRisks
from rarefed_shared.outcomes.outcome import Derivatives
from rarefed_shared.results import Group, Performance
from rarefed_shared.stats.curves import group
from rarefed_shared.stats.log_odds import RISK_BINS, scored_classes
from rarefed_shared.stats.scored import Scored
from rarefed_shared.sums import Layout, Part, Total
from rarefed_shared.training import Threshold

if TYPE_CHECKING:
    from rarefed_shared.model.onnx_graph import Graph


def softmax(raw: Doubles) -> Doubles:
    risks: Doubles = np.exp(raw - raw.max(axis=0))
    risks /= risks.sum(axis=0)
    return risks


@dataclass(frozen=True)
class Classes:
    """`y` is each row's place in `names`."""

    names: tuple[str, ...]

    @property
    def outputs(self) -> int:
        return len(self.names)

    @property
    def strata_names(self) -> tuple[str, ...]:
        return self.names

    @property
    def reported_risks(self) -> range:
        return scored_classes(self.outputs)

    def strata(self, y: Indices) -> Indices:
        return y

    def _counts(self, y: Indices) -> Doubles:
        return np.bincount(y, minlength=self.outputs).astype(np.float64)

    def losses(self, y: Indices, raw: Doubles) -> Doubles:
        """Cross-entropy, the paper's equation (3)."""
        return -np.log(softmax(raw)[y, np.arange(len(y))] + 1e-12)

    def derivatives(self, y: Indices, raw: Doubles) -> Derivatives:
        risks = softmax(raw)
        expected = risks.sum(axis=1)
        return Derivatives(self._counts(y), expected, np.diag(expected) - risks @ risks.T)

    def starting_intercepts(self, y: Indices) -> Doubles:
        logs = np.log(self._counts(y) + 0.5)
        return np.asarray(logs - logs.mean(), np.float64)

    def uncalibrated(self, rule: Threshold) -> Calibration:
        """The model's own probabilities, and its likeliest class unless a risk is stated."""
        cuts = (1 - rule.risk, rule.risk) if rule.risk else (1 / self.outputs,) * self.outputs
        return Calibration(slope=1, intercepts=(0,) * self.outputs, thresholds=cuts)

    def risks(self, raw: Doubles, calibration: Calibration) -> Doubles:
        return softmax(calibration.apply(raw))

    def labels(self, risks: Doubles, calibration: Calibration) -> Indices:
        ratios = risks / np.array(calibration.thresholds)[:, None]
        labels: Indices = len(risks) - 1 - ratios[::-1].argmax(axis=0)  # ties go up
        return labels

    def thresholds(self, histograms: Doubles, rule: Threshold) -> tuple[float, ...]:
        return thresholds.of_federation(histograms, rule)

    def calibrate_at_site(
        self,
        y: Indices,
        raw: Doubles,
        shared: Calibration,
        histograms: Floats | None,
        rule: Threshold,
    ) -> Calibration:
        """Intercepts that match the site's prevalence, and thresholds for the risks that result."""
        fitted = intercepts.of_site(self, y, raw, shared, alone=histograms is None)
        calibration = shared.model_copy(update={"intercepts": tuple(fitted.tolist())})
        cuts = thresholds.of_site(self.risks(raw, calibration), self._counts(y), histograms, rule)
        return Calibration(slope=shared.slope, intercepts=calibration.intercepts, thresholds=cuts)

    def summarise(self, y: Indices, risks: Doubles, calibration: Calibration) -> ClassRisks:
        labels = self.labels(risks, calibration)
        return ClassRisks(self.names, risks, y, labels, calibration.thresholds)

    def summary_layout(self, groups: int) -> Layout:
        """Histograms of risk for other rows and events, and those over the threshold."""
        scored = len(self.reported_risks)
        return {
            "counts": Part((groups, scored, 2, RISK_BINS)),
            "flagged": Part((groups, scored, 2)),
            "merged": Part((groups,)),
        }

    def assess(self, total: Total, groups: Sequence[tuple[str, ...]]) -> Performance | None:
        assessed: dict[tuple[str, ...], Group] = {}
        for place, name in enumerate(groups):
            counts, is_subgroup = total.counts("counts")[place], len(name) > 1
            if counts.any() or is_subgroup:
                scored = Scored.from_histograms(counts, total.counts("flagged")[place])
                merged = bool(total.counts("merged")[place])
                assessed[name] = group(self.names, scored, () if is_subgroup else scored, merged)
        return Performance.of(assessed) if ("model",) in assessed else None

    def to_onnx(self, graph: "Graph", raw: str, calibration: Calibration) -> str:
        scaled = graph.add("Mul", raw, graph.constant(calibration.slope))
        shifted = graph.add("Add", scaled, graph.constant(calibration.intercepts))
        return graph.add("Softmax", shifted, axis=1)
