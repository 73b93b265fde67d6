"""A round of local training, for one network or for several side by side."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
from pydantic import Field

from rarefed_shared.arrays import Tensors
from rarefed_shared.balanced_mixup import rows_part, site_terms
from rarefed_shared.documents import Document
from rarefed_shared.errors import InputError
from rarefed_shared.model.network import Network
from rarefed_shared.notices import Activity
from rarefed_shared.steps import releases as leaves
from rarefed_shared.steps.context import FINAL, Attempt, Context, seed_of
from rarefed_shared.steps.exact import Exact, Figure, Terms
from rarefed_shared.steps.progress import progress
from rarefed_shared.steps.releases import Release
from rarefed_shared.steps.site import TRAINING, Rows, SiteRows
from rarefed_shared.steps.step import Cost, Draws, Masking, Step, Work, check_rows
from rarefed_shared.sums import Part, Term, Vector
from rarefed_shared.training import OF_REGRESSION, Settings
from rarefed_shared.wire import fixed_point

# No Adam step moves a weight by more than this many learning rates:
# (1 − β1) / √((1 − β2)(1 − β1²/β2)).
_ADAM_REACH = 7.3


class Job(Document):
    """A named model and the rows that train it. Its weights are the run's tensor of that name."""

    model: str
    settings: Settings
    held_out: tuple[int, ...] = Field((), description="Folds.")
    without: str | None = Field(None, description="A site that does not train this model.")
    ahead: int = Field(0, description="Its rounds less the final model's. All end together.")

    @property
    def fold(self) -> int | tuple[int, ...] | None:
        """As seeds and stored digests spell it."""
        return self.held_out[0] if len(self.held_out) == 1 else self.held_out or None


def network_for(context: Context, settings: Settings) -> Network:
    scaling = context.findings.scaling
    inputs = len(scaling) if scaling else context.study.inputs
    return Network((inputs, *settings.hidden, context.outcome.outputs))


class Train(Step):
    may_release = (
        leaves.UPDATES,
        leaves.LOSS,
        leaves.PROGRESS,
    )

    kind: Literal["train"] = "train"
    round: int = Field(
        description="The round that it ends. Under 1, the final model has not begun."
    )
    span: int = Field(1, ge=1, description="Rounds taken at once, with no restart of Adam.")
    jobs: tuple[Job, ...] = Field(min_length=1)

    @property
    def is_final(self) -> bool:
        return self.jobs[0].model == FINAL

    @property
    def _follows_a_round(self) -> bool:
        return self.is_final and self.round > self.span

    def activity(self) -> tuple[Activity, str]:
        if self.is_final:
            return "training", f"training round {self.round}"
        if self.round < 1:
            return "searching", f"training the folds' models: {1 - self.round} rounds to go"
        return "searching", f"searching: round {self.round} of the candidates"

    def _span(self, job: Job) -> int:
        return min(self.span, self.round + job.ahead)

    def releases(self, context: Context) -> dict[str, Release]:
        parts = {"loss": Part((1,), real=True)}
        for job in self.jobs:
            parts[job.model] = Part((network_for(context, job.settings).size,), True, True)
            parts[rows_part(job.model)] = Part((1,))
        releases = {"updates": leaves.UPDATES.of(parts)}
        if self.is_final:
            releases["loss"] = leaves.LOSS
        return releases | ({"progress": leaves.PROGRESS} if self._follows_a_round else {})

    def cost(self, context: Context, rows: int) -> Cost:
        sizes = [network_for(context, job.settings).size for job in self.jobs]
        drawn = [
            self._span(job) * job.settings.steps(rows) * job.settings.batch_size
            for job in self.jobs
        ]
        return Cost(float(np.dot(np.array(sizes, float), drawn)), max(sizes))

    def masking(self) -> Masking:
        jobs: list[dict[str, object]] = [
            {
                "model": job.model,
                "settings": job.settings.model_dump(exclude={"rounds", *OF_REGRESSION}),
                "fold": job.fold,
                "without": job.without,
            }
            for job in self.jobs
        ]
        sitting_out = tuple(job.without for job in self.jobs if job.without)
        return Masking(
            sitting_out, Draws(self.round, jobs, tuple(job.model for job in self.jobs)), "plain"
        )

    def _seed(self, context: Context, attempt: Attempt, site: SiteRows, job: Job) -> int:
        """The site's `secret` changes with any of its rows. Without it, two runs on nearly the same
        rows would draw the same batches, and their updates would differ by the changed patients."""
        own_round = self.round + job.ahead
        if context.mode == "alone":
            return seed_of(
                context.study.seed, site.name, "alone", job.fold, own_round - self._span(job)
            )
        return seed_of(context.study.seed, *attempt, job.model, own_round, site.name, site.secret)

    def work(self, context: Context, attempt: Attempt, site: SiteRows, tensors: Tensors) -> Work:
        inputs, terms = site.inputs(context.findings), dict[str, Term]()
        results: dict[str, Exact] = {"updates": Terms(terms)}
        for job in self.jobs:
            which, weights, loss = Rows("training", job.held_out), tensors[job.model], 0.0
            if rows := 0 if job.without == site.name else len(site.rows(which)):
                network = network_for(context, job.settings)
                seed = self._seed(context, attempt, site, job)
                weights, loss = site.train(
                    network, weights, job.settings, inputs, which, seed, self._span(job)
                )
            terms |= site_terms(job.model, weights, rows)
            if job.model == FINAL:
                terms["loss"] = Term(np.array([loss]), rows)
                results["loss"] = Figure(loss, site.strata_counts(site.rows(TRAINING)))
        if self._follows_a_round:
            results["progress"] = progress(context, site, tensors)
        return Work(results)

    def check(
        self,
        context: Context,
        tensors: Tensors,
        terms: Vector,
        largest: Mapping[str, int],
        rows: int,
    ) -> None:
        for job in self.jobs:
            check_rows(terms, rows_part(job.model), rows)
            reach = _ADAM_REACH * job.settings.learning_rate * job.settings.steps(rows) * self.span
            start = float(max(-tensors[job.model].min(), tensors[job.model].max()))
            bound = (start + reach + 1e-6) * largest[rows_part(job.model)] * fixed_point.ONE
            if largest[job.model] > bound:
                raise InputError("an update is larger than this training could have made it")
