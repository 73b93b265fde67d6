"""Each candidate's fold models are scored on the training rows that they did not see."""

from collections.abc import Mapping
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from rarefed_shared.arrays import Doubles, Indices, Tensors
from rarefed_shared.learners.selection import SLOPES
from rarefed_shared.notices import Activity
from rarefed_shared.outcomes import Outcome, intercepts
from rarefed_shared.steps.context import Attempt, Context
from rarefed_shared.steps.exact import Terms
from rarefed_shared.steps.site import Rows, SiteRows
from rarefed_shared.steps.step import Cost, Masking, Release, Step, Work, check_rows
from rarefed_shared.steps.train import Job, network_for
from rarefed_shared.sums import Part, Term, Vector

_FOLD_ROWS = 100_000


class Validate(Step):
    kind: Literal["validate"] = "validate"
    round: int = Field(ge=1)
    candidates: tuple[Annotated[tuple[Job, ...], Field(min_length=1)], ...] = Field(min_length=1)

    @property
    def jobs(self) -> tuple[Job, ...]:
        return tuple(job for folds in self.candidates for job in folds)

    def activity(self) -> tuple[Activity, str]:
        return "searching", f"searching: round {self.round} of the candidates"

    def tensors(self, context: Context) -> tuple[str, ...]:
        return tuple(job.model for job in self.jobs)

    def releases(self, context: Context) -> dict[str, Release]:
        parts = {"rows": Part((1,)), "losses": Part((len(self.candidates), len(SLOPES)), real=True)}
        return {"losses": Release("each candidate's loss in validation", parts)}

    def cost(self, context: Context, rows: int) -> Cost:
        sizes = [network_for(context, folds[0].settings).size for folds in self.candidates]
        return Cost(float(rows) * sum(sizes), max(sizes))

    def masking(self) -> Masking:
        return Masking((), None)

    def work(self, context: Context, attempt: Attempt, site: SiteRows, tensors: Tensors) -> Work:
        inputs = site.inputs(context.findings.scaling).matrix
        held_out = [site.rows(Rows("validation", j.fold))[:_FOLD_ROWS] for j in self.candidates[0]]
        rows, losses = np.concatenate(held_out), np.zeros((len(self.candidates), len(SLOPES)))
        for place, jobs in enumerate(self.candidates if len(rows) else ()):
            network = network_for(context, jobs[0].settings)
            raw = [
                network.raw(tensors[job.model], inputs, fold)
                for job, fold in zip(jobs, held_out, strict=True)
            ]
            losses[place] = _losses(context.outcome, site.y[rows], np.hstack(raw))
        terms = {"rows": Term(np.array([len(rows)])), "losses": Term(losses)}
        # At a slope near zero the loss is the entropy of the classes, which gives their counts.
        return Work({"losses": Terms(terms, reveals=site.strata_counts(rows))})

    def check(
        self,
        context: Context,
        tensors: Tensors,
        terms: Vector,
        largest: Mapping[str, int],
        rows: int,
    ) -> None:
        check_rows(terms, "rows", rows)


def _losses(outcome: Outcome, y: Indices, raw: Doubles) -> Doubles:
    """The summed loss at each of SLOPES, with the site's own intercepts for it."""
    raw -= raw.mean(axis=1, keepdims=True)
    fitted = prior = outcome.starting_intercepts(y)
    losses = []
    for slope in SLOPES:
        scaled = slope * raw
        fitted = intercepts.fit(outcome, y, scaled, prior, intercepts.FLAT_PRECISION, fitted, 0.05)
        losses.append(outcome.losses(y, scaled + fitted[:, None]).sum())
    return np.maximum(losses, 0)
