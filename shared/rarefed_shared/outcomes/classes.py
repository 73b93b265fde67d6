"""An outcome that is one of several classes. Risks are softmax(slope × raw + intercepts)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from rarefed_shared.arrays import Doubles, Indices, Outcomes
from rarefed_shared.model.calibration import Calibration, Spread
from rarefed_shared.model.inputs import Columns
from rarefed_shared.outcomes import intercepts, thresholds
from rarefed_shared.outcomes.class_risks import FIGURES, Aspect, ClassRisks
from rarefed_shared.outcomes.outcome import Derivatives
from rarefed_shared.stats import likelihood, metrics
from rarefed_shared.stats.likelihood import Fits, Problem
from rarefed_shared.stats.log_odds import scored_classes
from rarefed_shared.stats.ranking import RANKING_TERMS
from rarefed_shared.sums import Part, fine
from rarefed_shared.training import Threshold

if TYPE_CHECKING:
    from rarefed_shared.model.onnx_graph import Graph

_REFITTING_MOVES = 2 * 0.85 ** np.arange(
    12
)  # the longest of each; they shrink, and so cannot cycle
_REFITTED_WITHIN = 0.2  # the loss is then nearly quadratic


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

    def of_rows(self, classes: Indices, columns: Columns, horizon: float | None) -> Outcomes:
        return classes

    def strata(self, y: Outcomes) -> Indices:
        return y

    def weights(self, y: Outcomes) -> Doubles | None:
        return None

    def _weighted(self, y: Outcomes, values: Doubles) -> Doubles:
        """Their last axis is the rows."""
        return values if (weights := self.weights(y)) is None else values * weights

    def _counts(self, y: Outcomes) -> Doubles:
        return np.bincount(self.strata(y), self.weights(y), self.outputs).astype(np.float64)

    def regression(self, y: Outcomes, problem: Problem) -> Fits:
        return likelihood.fits(y, problem)

    def losses(self, y: Outcomes, raw: Doubles) -> Doubles:
        """Cross-entropy, the paper's equation (3)."""
        return self._weighted(y, -np.log(softmax(raw)[self.strata(y), np.arange(len(y))] + 1e-12))

    def derivatives(self, y: Outcomes, raw: Doubles) -> Derivatives:
        risks = softmax(raw)
        expected = (weighted := self._weighted(y, risks)).sum(axis=1)
        return Derivatives(self._counts(y), expected, np.diag(expected) - weighted @ risks.T)

    def refitted_losses(self, y: Outcomes, raw: Doubles, slopes: Doubles) -> Doubles:
        """All slopes take their Newton steps together, on odds that are worked out once."""
        counts, raw = self._counts(y), raw - raw.mean(axis=1, keepdims=True)
        raw -= raw.max(axis=0)
        odds = np.exp(np.maximum(slopes[:, None, None] * raw, -80))  # slopes × classes × rows
        prior = np.log(counts + 0.5)
        fitted, eye = np.tile(prior, (len(slopes), 1)), np.eye(self.outputs)
        for reach in _REFITTING_MOVES:
            risks = odds * np.exp(fitted)[:, :, None]
            totals = risks.sum(axis=1)
            risks /= totals[:, None]
            expected, point = (weighted := self._weighted(y, risks)).sum(axis=2), fitted
            gradient = counts - expected - intercepts.FLAT_PRECISION * (fitted - prior)
            curvature = (expected + intercepts.FLAT_PRECISION)[:, :, None] * eye
            curvature -= weighted @ risks.transpose(0, 2, 1)
            move = np.linalg.solve(curvature, gradient[:, :, None])[:, :, 0]
            longest = np.abs(move).max(axis=1)
            if longest.max() < _REFITTED_WITHIN:
                break
            fitted = fitted + move * np.minimum(1, reach / (longest + 1e-12))[:, None]
        of_truth = self._weighted(y, raw[self.strata(y), np.arange(len(y))]).sum()
        losses = self._weighted(y, np.log(totals)).sum(axis=1) - slopes * of_truth
        last_step = (gradient * move).sum(axis=1) / 2 * (longest < _REFITTED_WITHIN)
        return np.asarray(np.maximum(losses - point @ counts - last_step, 0), np.float64)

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

    def spreads(self, risks: Doubles, rule: Threshold) -> list[Spread]:
        return [thresholds.spread_of(risks[k], rule) for k in self.reported_risks]

    def thresholds(self, spreads: Sequence[Spread], rule: Threshold) -> tuple[float, ...]:
        return thresholds.from_cuts([one.cut for one in spreads], rule)

    def calibrate_at_site(
        self,
        y: Outcomes,
        raw: Doubles,
        shared: Calibration,
        spreads: Sequence[Spread],
        rule: Threshold,
    ) -> Calibration:
        """Intercepts that match the site's prevalence, and thresholds for the risks that result."""
        fitted = intercepts.of_site(self, y, raw, shared, alone=not spreads)
        calibration = shared.model_copy(update={"intercepts": tuple(fitted.tolist())})
        cuts = thresholds.of_site(self.risks(raw, calibration), self._counts(y), spreads, rule)
        return Calibration(slope=shared.slope, intercepts=calibration.intercepts, thresholds=cuts)

    def summarise(
        self, y: Outcomes, risks: Doubles, calibration: Calibration, fold: int = 0
    ) -> ClassRisks:
        labels, folds = self.labels(risks, calibration), np.full(len(y), fold)
        return ClassRisks(self.names, risks, self.strata(y), labels, folds, self.weights(y))

    @property
    def figure_parts(self) -> dict[Aspect, Part]:
        return {
            "errors": fine(self.outputs + metrics.ERROR_TERMS),
            "ranking": Part((RANKING_TERMS,), real=True),
            "labels": Part((metrics.LABEL_TERMS, self.outputs), real=True),
        }

    @property
    def line_sizes(self) -> tuple[int, ...]:
        return (1, 2) if self.outputs == 2 else ()

    def figures(self, aspect: Aspect, terms: Doubles) -> metrics.Figures:
        return FIGURES[aspect](terms)

    def counts(self, aspect: Aspect, terms: Doubles) -> dict[str, int] | None:
        counts = map(round, terms.flat[: self.outputs].tolist())
        return None if aspect == "ranking" else dict(zip(self.names, counts, strict=True))

    def to_onnx(self, graph: Graph, raw: str, calibration: Calibration) -> str:
        scaled = graph.add("Mul", raw, graph.constant(calibration.slope))
        shifted = graph.add("Add", scaled, graph.constant(calibration.intercepts))
        return graph.add("Softmax", shifted, axis=1)
