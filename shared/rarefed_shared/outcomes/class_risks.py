"""Scored rows of an outcome with classes, and the terms that their figures come from."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Literal, Self, assert_never

import numpy as np

from rarefed_shared.arrays import Doubles, Indices, Mask
from rarefed_shared.stats import censoring, curves, lines, metrics
from rarefed_shared.stats.lines import Line, Point
from rarefed_shared.stats.log_odds import log_odds, scored_classes
from rarefed_shared.stats.ranking import RANKING_TERMS, Ranking

Aspect = Literal["errors", "ranking", "labels"]

FIGURES: dict[Aspect, Callable[[Doubles], metrics.Figures]] = {
    "errors": metrics.of_errors,
    "ranking": metrics.of_ranking,
    "labels": metrics.of_labels,
}


@dataclass(frozen=True)
class ClassRisks:
    classes: tuple[str, ...]
    risks: Doubles  # (classes × rows)
    truth: Indices  # (rows,)
    labels: Indices  # (rows,): the class that the thresholds pick
    folds: Indices  # (rows,): rows of one fold were scored by one model and calibration
    weights: Doubles | None = None  # (rows,), under censoring
    follow_up: Doubles | None = None  # (2 × rows): the time, and whether it ended in the event

    def only(self, rows: Mask) -> Self:
        kept = ((name, one[..., rows]) for name, one in self._arrays.items())
        return replace(self, **dict[str, Any](kept))

    def then(self, others: Sequence[Self]) -> Self:
        """These rows, followed by those of the others."""
        parts = [one._arrays for one in (self, *others)]
        joined: dict[str, Any] = {
            n: np.concatenate([one[n] for one in parts], axis=-1) for n in parts[0]
        }
        return replace(self, **joined)

    @property
    def _arrays(self) -> dict[str, Any]:
        values = ((one.name, getattr(self, one.name)) for one in fields(self))
        return {name: one for name, one in values if isinstance(one, np.ndarray)}

    @cached_property
    def _weights(self) -> Doubles:
        return np.ones(len(self.truth)) if self.weights is None else self.weights

    def with_risks_of(self, other: Self) -> Self:
        return replace(self, risks=other.risks)

    @property
    def label_cells(self) -> Indices:
        """Each row's cell in the table of class by label."""
        return self.truth * len(self.classes) + self.labels

    def against_rest(self) -> Iterator[tuple[int, Doubles, Mask]]:
        """Each class that is scored, with its risks and which rows are of it."""
        return ((k, self.risks[k], self.truth == k) for k in scored_classes(len(self.classes)))

    @cached_property
    def ranking(self) -> Ranking | None:
        """None if no fold has two classes."""
        kinds = (
            Ranking.of(risks, event, self.folds, self.weights)
            for _, risks, event in self.against_rest()
        )
        ranked = [one for one in kinds if one]
        return Ranking.mean(ranked) if ranked else None

    @cached_property
    def _concordance(self) -> tuple[float, float]:
        if self.follow_up is None:
            return 0, 0
        times, is_event = self.follow_up
        return censoring.concordance(self.risks[1], times, is_event > 0, self.folds) or (0.5, 0.25)

    @cached_property
    def _log_odds(self) -> Doubles:
        return log_odds(self.risks[-1])

    @cached_property
    def lines(self) -> list[Line | None]:
        """The fits for the calibration intercept and slope. There are none beyond two classes."""
        sizes = (1, 2) if len(self.classes) == 2 and len(self.truth) else ()
        return [lines.fit(self._log_odds, self.truth == 1, size, self.weights) for size in sizes]

    def line_terms(self, size: int, point: Point | None) -> Doubles:
        """With no `point`, at these rows' own fit."""
        scores, event = self._log_odds, self.truth == 1
        if not len(scores):
            return np.zeros(lines.shape(size))
        if point is None:
            own = self.lines[size - 1]
            point = own.point if own else lines.flat_start(scores, event, size)
        return lines.terms(scores, event, point, self.weights)

    def terms(self, aspect: Aspect) -> Doubles:
        match aspect:
            case "errors":
                return metrics.error_terms(self.risks, self.truth, self._weights)
            case "ranking":
                return (
                    self.ranking.terms(self._concordance)
                    if self.ranking
                    else np.zeros(RANKING_TERMS)
                )
            case "labels":
                return metrics.label_terms(
                    self.labels, self.truth, len(self.classes), self._weights
                )
            case _:
                assert_never(aspect)

    def gain_terms(self, other: Self | None) -> Doubles | None:
        """Of the AUROC over that of other risks for the same rows."""
        if self.ranking and other and other.ranking:
            return self.ranking.gain_terms(other.ranking)
        return None

    @property
    def squared_errors(self) -> Doubles:
        return metrics.squared_errors(self.risks, self.truth) * self._weights

    def curve_terms(self, k: int, place: Indices, groups: int, plain: Self) -> Doubles:
        """Of class k. `plain` are other risks of the same rows."""
        return curves.group_terms(
            place, groups, self.truth == k, self.risks[k], plain.risks[k], self.weights
        )

    def figures(self, with_lines: bool = True) -> metrics.Figures:
        figures: dict[str, metrics.Figure] = {}
        for aspect, figures_of in FIGURES.items():
            figures |= figures_of(self.terms(aspect))
        if with_lines and self.lines:
            figures |= metrics.of_lines(self.lines, 0 < int(self.truth.sum()) < len(self.truth))
        if self.ranking and self.ranking.unseen:  # one row says nothing of the variance
            figures |= {"auroc": self.ranking.auroc, "average_precision": self.ranking.precision}
        return figures
