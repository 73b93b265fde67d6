"""A site's rows in one run, split and ready to train on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rarefed_node.data import outliers
from rarefed_node.data.cohort import Cohort
from rarefed_node.data.split import split
from rarefed_node.data.table import Indices
from rarefed_node.training.batches import Pool
from rarefed_node.training.trainer import Trainer
from rarefed_node.work import disclosure
from rarefed_shared.model import inputs
from rarefed_shared.model.inputs import Scaling
from rarefed_shared.model.network import Floats
from rarefed_shared.results import Flow
from rarefed_shared.study import Study

SAMPLE_ROWS = 20_000  # enough for figures that only guide: progress and warnings


def affordable_rows(work: float, each: int) -> int:
    """A sample that costs about `work`, where a row costs `each`."""
    return min(max(int(work / each), 100), SAMPLE_ROWS)


@dataclass(frozen=True)
class Inputs:
    scaling: Scaling
    matrix: Floats  # of all the site's rows


class Site:
    def __init__(
        self, name: str, study: Study, cohort: Cohort, min_cell: int, trainer: Trainer
    ) -> None:
        self.name, self.study, self.cohort = name, study, cohort
        self.min_cell, self.trainer = min_cell, trainer
        self.classes = len(study.classes)
        self.split = split(cohort, study.test_fraction, study.seed)
        self._pools: dict[int | None, Pool] = {}
        self._inputs: tuple[Scaling | None, Inputs] | None = None

    def pool(self, fold: int | None = None) -> Pool:
        """The training rows outside `fold`."""
        if fold not in self._pools:
            rows = self.split.training
            rows = rows if fold is None else rows[self.split.folds != fold]
            self._pools[fold] = Pool(rows, self.cohort.outcomes, self.classes)
        return self._pools[fold]

    def held_out(self, fold: int) -> Indices:
        return self.split.training[np.flatnonzero(self.split.folds == fold)]

    def counts(self, rows: Indices) -> Indices:
        return np.bincount(self.cohort.outcomes[rows], minlength=self.classes)

    def has_small_class(self, rows: Indices) -> bool:
        return disclosure.small(self.counts(rows), self.min_cell)

    def inputs(self, scaling: Scaling | None) -> Inputs:
        """Under the federation's scaling, or with None under the site's own."""
        if self._inputs is None or self._inputs[0] != scaling:
            used = scaling or self._min_max()
            self._inputs = scaling, Inputs(used, inputs.encode(self.cohort.columns, used))
        return self._inputs[1]

    def _min_max(self) -> Scaling:
        """The paper's scaling. It holds single patients' values, so it never leaves the site."""
        scaling = []
        for one in inputs.unscaled(self.study.features):
            column = self.cohort.columns[one.feature][self.split.training]
            values = one.values(outliers.tamed(self.study.features[one.feature], column))
            seen = values[~np.isnan(values)]
            fit = {"spread": 0.0}
            if len(seen):
                low, high = float(seen.min()), float(seen.max())
                fit = {"fill": float(seen.mean()), "offset": low, "spread": high - low}
            scaling.append(one.model_copy(update=fit))
        return tuple(scaling)

    @cached_property
    def flow(self) -> Flow:
        counts = np.bincount(self.cohort.outcomes, minlength=self.classes)
        by_class = dict(zip(self.study.classes, counts.tolist(), strict=True))
        left_out = self.cohort.without_outcome
        return Flow(
            rows=len(self.cohort.outcomes),
            training_rows=len(self.split.training),
            test_rows=len(self.split.test),
            without_outcome=None if disclosure.small(left_out, self.min_cell) else left_out,
            class_counts=None if disclosure.small(counts, self.min_cell) else by_class,
        )
