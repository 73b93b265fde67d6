"""A site's rows in one run, split and ready for a step's work."""

from functools import cached_property

import numpy as np

from rarefed_node.data import outliers
from rarefed_node.data.cohort import Cohort
from rarefed_node.data.split import Split, split
from rarefed_node.training.trainer import Trainer
from rarefed_shared import outcomes
from rarefed_shared.arrays import Floats, Indices, Tensors
from rarefed_shared.balanced_mixup import Pool
from rarefed_shared.model import inputs
from rarefed_shared.model.inputs import Scaling
from rarefed_shared.model.network import Network
from rarefed_shared.plan.plan import Plan, alone, carry_out
from rarefed_shared.steps.context import Attempt, Context
from rarefed_shared.steps.exact import Terms
from rarefed_shared.steps.site import TRAINING, Inputs, Rows
from rarefed_shared.study import Study
from rarefed_shared.sums import OwnTotal, Term
from rarefed_shared.training import Settings


class SiteData:
    """Implements `SiteRows`. It is exact, and knows nothing of the site's policy."""

    def __init__(self, name: str, study: Study, cohort: Cohort, trainer: Trainer) -> None:
        self.name, self.study, self.cohort, self.trainer = name, study, cohort, trainer
        self.y, self.columns, self.outcome = cohort.outcomes, cohort.columns, outcomes.of(study)
        self._strata = self.outcome.strata(self.y)
        self._pools: dict[Rows, Pool] = {}
        self._inputs: tuple[Scaling | None, Inputs] | None = None

    @cached_property
    def split(self) -> Split:
        return split(self.cohort, self.study)

    def rows(self, which: Rows) -> Indices:
        if which.side == "test":
            return self.split.test
        if which.side == "validation":
            return self.split.training[np.flatnonzero(self.split.folds == which.fold)]
        return self._pool(which).rows

    def _pool(self, which: Rows) -> Pool:
        if which not in self._pools:
            rows = self.split.training
            rows = rows if which.fold is None else rows[self.split.folds != which.fold]
            self._pools[which] = Pool(rows, self._strata, len(self.outcome.strata_names))
        return self._pools[which]

    def strata_counts(self, rows: Indices | slice) -> Indices:
        if rows is self.split.training:
            return self._pool(TRAINING).counts
        return np.bincount(self._strata[rows], minlength=len(self.outcome.strata_names))

    def inputs(self, scaling: Scaling | None) -> Inputs:
        if self._inputs is None or self._inputs[0] != scaling:
            used = scaling or self._min_max()
            self._inputs = scaling, Inputs(used, inputs.encode(self.columns, used))
        return self._inputs[1]

    def _min_max(self) -> Scaling:
        """The paper's scaling. It holds single patients' values, so it never leaves the site."""
        scaling = []
        for one in inputs.unscaled(self.study.features):
            column = self.columns[one.feature][self.split.training]
            values = one.values(outliers.tamed(self.study.features[one.feature], column))
            seen = values[~np.isnan(values)]
            fit = {"spread": 0.0}
            if len(seen):
                low, high = float(seen.min()), float(seen.max())
                fit = {"fill": float(seen.mean()), "offset": low, "spread": high - low}
            scaling.append(one.model_copy(update=fit))
        return tuple(scaling)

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
        pool = self._pool(which)
        return self.trainer.train(network, weights, settings, inputs, pool, seed, rounds)

    def train_alone(self, federated: Context) -> tuple[Context, Tensors]:
        def own_total(plan: Plan, tensors: Tensors) -> OwnTotal:
            assert plan.step
            terms: dict[str, Term] = {}
            for result in plan.step.work(
                plan, Attempt(plan.roster), self, tensors
            ).results.values():
                terms |= result.parts if isinstance(result, Terms) else {}
            return OwnTotal(terms)

        plan, tensors, _ = carry_out(
            alone(federated, self.name, len(self.split.training)), own_total
        )
        return plan, tensors
