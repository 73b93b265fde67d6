"""A site's rows in one run, split and ready for a step's work."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import cast

import numpy as np

from rarefed_node import tracing
from rarefed_node.data import outliers
from rarefed_node.data.cohort import Cohort, Hashes
from rarefed_node.data.split import Split, split
from rarefed_node.singling import Singling
from rarefed_node.training.trainer import Trainer
from rarefed_shared import outcomes
from rarefed_shared.arrays import Doubles, Floats, Indices, Mask, Outcomes, Tensors
from rarefed_shared.balanced_mixup import Pool
from rarefed_shared.formulas import evaluation
from rarefed_shared.formulas.checks import Watch
from rarefed_shared.model import inputs, slots
from rarefed_shared.model.inputs import Columns, Scaling
from rarefed_shared.model.network import Network
from rarefed_shared.plan.plan import Plan, alone, carry_out
from rarefed_shared.steps.context import Attempt, Context, Findings
from rarefed_shared.steps.exact import Shares, Signs, Terms
from rarefed_shared.steps.site import Inputs, Rows
from rarefed_shared.study import Study
from rarefed_shared.sums import OwnTotal, Term
from rarefed_shared.training import Settings


class SiteData:
    """Implements `SiteRows`. It is exact, and knows nothing of the site's policy."""

    def __init__(self, name: str, study: Study, cohort: Cohort, trainer: Trainer) -> None:
        self.name, self.study, self.cohort, self.trainer = name, study, cohort, trainer
        self.outcome, self._strata = outcomes.of(study), cohort.outcomes
        self._pools: dict[Rows, Pool] = {}
        self._inputs: tuple[object, Inputs] | None = None
        self._tensors, self._kept = "", dict[Hashable, object]()

    @cached_property
    def columns(self) -> Columns:
        study = self.study
        return evaluation.with_derived(study.formulas.sheet, study.analysed, self.cohort.columns)

    @cached_property
    def y(self) -> Outcomes:
        return self.outcome.of_rows(self._strata, self.columns, self.cohort.earlier_horizon)

    @cached_property
    def by_class(self) -> list[Indices]:
        return [np.flatnonzero(self._strata == k) for k in range(len(self.outcome.strata_names))]

    @cached_property
    def singling(self) -> Singling:
        return Singling(
            self.cohort.columns, self._strata, self.by_class, self.all_patients, self.cohort.near
        )

    def checked(self, watch: Watch) -> Indices:
        return np.concatenate([one.counts for one in self.singling.found(watch)])

    @cached_property
    def _names(self) -> Hashes:
        return tracing.names(self.cohort, self.salt)

    def trace(self, rows: Indices, values: Doubles) -> Doubles:
        return tracing.mapped(self._names[rows], values, self.salt)

    def token(self, rows: Indices) -> int:
        return tracing.token(self._names[rows], self._strata[rows])

    @cached_property
    def split(self) -> Split:
        return split(self.cohort, self.study)

    @cached_property
    def _whole(self) -> SiteData:
        """The same rows, all dealt to folds."""
        if self.study.folds:
            return self
        return SiteData(self.name, self.study.cross_validated(), self.cohort, self.trainer)

    def rows(self, which: Rows) -> Indices:
        if which.whole:
            return self._whole.rows(which._replace(whole=False))
        if which.side == "test":
            return self.split.test
        return self._pool(which).rows

    def _pool(self, which: Rows) -> Pool:
        if which not in self._pools:
            rows = self.split.training
            if which.folds:
                rows = rows[np.isin(self.split.folds, which.folds, invert=which.side == "training")]
            self._pools[which] = Pool(rows, self._strata, len(self.outcome.strata_names))
        return self._pools[which]

    def patients(self, rows: Indices, cells: Indices, size: int) -> Indices:
        counts = self.all_patients(rows, cells, size)
        if (weights := self.outcome.weights(self.y)) is None:
            return counts
        known = self.all_patients(rows[weights[rows] > 0], cells[weights[rows] > 0], size)
        return np.where(known > 0, np.minimum(known, counts), counts)

    def all_patients(self, rows: Indices, cells: Indices, size: int) -> Indices:
        """Also those who were censored."""
        counts = np.bincount(cells, minlength=size)
        if self.cohort.patients is None:
            return counts
        pairs, own = np.unique(self._patient_numbers[rows] * size + cells, return_counts=True)
        patients = np.bincount(pairs % size, minlength=size)
        patients[(pairs % size)[2 * own > counts[pairs % size]]] = 1
        return patients

    def count_patients(self, among: Mask, rows: Indices | None = None) -> int:
        """`among` picks from these `rows`, or from all."""
        if self.cohort.patients is None:
            return int(np.count_nonzero(among))
        rows = np.flatnonzero(among) if rows is None else rows[among]
        return int(self.all_patients(rows, np.zeros(len(rows), np.intp), 1)[0])

    @cached_property
    def _patient_numbers(self) -> Indices:
        assert self.cohort.patients is not None
        return np.unique(self.cohort.patients, return_inverse=True)[1]

    @cached_property
    def patient_shares(self) -> Doubles:
        if self.cohort.patients is None:
            return np.ones(len(self._strata))
        return 1 / np.bincount(self._patient_numbers)[self._patient_numbers]

    @property
    def excluded_patients(self) -> Sequence[int]:
        return self.cohort.excluded_patients or [0] * len(self.study.exclusions)

    @cached_property
    def salt(self) -> str:
        """For rounding counts and for traces. A node sets it to that of its first run."""
        return self.secret

    def strata_counts(self, rows: Indices) -> Indices:
        if rows is self.split.training:
            return self._training_counts
        return self.patients(rows, self._strata[rows], len(self.outcome.strata_names))

    @cached_property
    def _training_counts(self) -> Indices:
        return self.strata_counts(self.split.training.copy())

    def use_tensors(self, digest: str) -> None:
        """Forgets what was `kept` under other tensors."""
        if digest != self._tensors:
            self._tensors, self._kept = digest, {}

    def kept[T](self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._kept:
            self._kept[key] = make()
        return cast(T, self._kept[key])

    @property
    def secret(self) -> str:
        return self.cohort.secret

    def inputs(self, findings: Findings) -> Inputs:
        asked = findings.scaling, findings.rare
        if self._inputs is None or self._inputs[0] != asked:
            used = findings.scaling or self._min_max(set(findings.rare))
            matrix, training = inputs.encode(self.columns, used), self.split.training
            if findings.scaling is None:  # a wild value would stand ten times the whole span away
                matrix[training] = matrix[training].clip(0, 1)
            self._inputs = asked, Inputs(used, matrix, slots.of(self.columns, used, matrix))
        return self._inputs[1]

    def _min_max(self, rare: set[int]) -> Scaling:
        """The paper's scaling. It holds single patients' values, so it never leaves the site."""
        scaling = []
        for place, one in enumerate(inputs.unscaled(self.study.features)):
            column = self.columns[one.feature][self.split.training]
            values = one.values(outliers.tamed(self.study.features[one.feature], column))
            seen = values[~np.isnan(values)]
            fit = {"spread": 0.0}
            if len(seen) and place not in rare:
                low, high = float(seen.min()), float(seen.max())
                fit = {"fill": float(seen.mean()), "offset": low, "spread": high - low}
            scaling.append(one.model_copy(update=fit))
        return tuple(scaling)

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
        pool = self._pool(which)
        if (own := self.outcome.weights(self.y[pool.rows])) is not None and own.any():
            # A row is drawn as often as its weight says, so one with none never is.
            ends = np.floor(np.cumsum(own) + np.random.default_rng(seed).random()).astype(np.intp)
            pool = Pool(pool.rows.repeat(np.diff(ends, prepend=0)), self._strata, len(pool.counts))
        rows = inputs.slots if inputs.slots and self.trainer.engine == "fused" else inputs.matrix
        return self.trainer.train(network, weights, settings, rows, pool, seed, rounds)

    def train_alone(self, federated: Context) -> tuple[Context, Tensors]:
        site = self._whole if federated.tested_study.folds else self
        site._inputs = self._inputs  # its own model is scored on these

        def own_total(plan: Plan, tensors: Tensors) -> OwnTotal:
            assert plan.step
            terms: dict[str, Term] = {}
            for result in plan.step.work(
                plan, Attempt(plan.roster), site, tensors
            ).results.values():
                terms |= result.parts if isinstance(result, Terms) else {}
                terms |= {result.part: Term(result.values)} if isinstance(result, Signs) else {}
                for parts in result.by_table.values() if isinstance(result, Shares) else ():
                    terms |= parts
            return OwnTotal(terms, plan.roster)

        plan, tensors, _ = carry_out(
            alone(federated, self.name, len(site.split.training)), own_total
        )
        return plan, tensors
