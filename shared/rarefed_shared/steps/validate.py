"""Candidates are scored on training rows that they did not see."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
from pydantic import Field

from rarefed_shared import recipes
from rarefed_shared.arrays import Doubles, Floats, Indices, Tensors
from rarefed_shared.documents import Document
from rarefed_shared.learners.selection import SLOPES, remembered
from rarefed_shared.model.network import Network
from rarefed_shared.notices import Activity
from rarefed_shared.steps import groups
from rarefed_shared.steps import releases as leaves
from rarefed_shared.steps.context import Attempt, Context
from rarefed_shared.steps.exact import Shares
from rarefed_shared.steps.releases import Release
from rarefed_shared.steps.site import Rows, SiteRows
from rarefed_shared.steps.step import Cost, Masking, Step, Work, check_rows
from rarefed_shared.steps.train import network_for
from rarefed_shared.sums import Part, Term, Vector
from rarefed_shared.training import Settings

_VALIDATED_ROWS = 100_000  # over all checks


def candidate_model(
    candidate: int, held_out: tuple[int, ...], rounds: int = 0, now: int = 0
) -> str:
    """The name of a model in the search, or of its copy after fewer `rounds` than it has `now`."""
    name = f"candidate {candidate} fold {' and '.join(map(str, held_out))}"
    return name if rounds == now else f"{name} at {rounds}"


def _raw(network: Network, models: list[Floats], inputs: Floats, rows: list[Indices]) -> Doubles:
    return np.hstack([network.raw(one, inputs, own) for one, own in zip(models, rows, strict=True)])


def _rarest(context: Context, site: SiteRows, panel: int) -> tuple[int, float]:
    """The rarest stratum of the rows that this panel may know, and its share of them."""
    rows = site.rows(Rows("training", (panel,) if context.study.folds else ()))
    strata, counts = np.unique(context.outcome.strata(site.y[rows]), return_counts=True)
    return (int(strata[counts.argmin()]), counts.min() / len(rows)) if len(rows) else (0, 1)


class Contender(Document):
    """A candidate after some rounds, and the panels that judge it."""

    candidate: int
    settings: Settings
    rounds: int
    panels: tuple[int, ...]


class Validate(Step):
    """The best of earlier checkpoints contend again, so that all are judged on the same sites."""

    may_release = (leaves.LOSSES,)

    kind: Literal["validate"] = "validate"
    round: int = Field(ge=1)
    contenders: tuple[Contender, ...] = Field(min_length=1)

    def _panels(self, context: Context) -> list[list[recipes.Check]]:
        return recipes.panels(context.study, context.findings.training_rows)

    def _model(self, one: Contender, check: recipes.Check) -> str:
        return candidate_model(one.candidate, check.held_out, one.rounds, self.round)

    def activity(self) -> tuple[Activity, str]:
        return "searching", f"searching: round {self.round} of the candidates"

    def releases(self, context: Context) -> dict[str, Release]:
        panels = len(self._panels(context))
        losses = Part((len(self.contenders), panels, len(SLOPES)), real=True)
        memory = Part((len(self.contenders), panels), real=True, signed=True)
        parts = {"rows": Part((panels,)), "losses": losses, "memory": memory}
        return {"losses": leaves.LOSSES.of(parts)}

    def cost(self, context: Context, rows: int) -> Cost:
        sizes = [network_for(context, one.settings).size for one in self.contenders]
        return Cost(float(min(2 * rows, _VALIDATED_ROWS)) * sum(sizes), max(sizes))

    def masking(self) -> Masking:
        return Masking((), None, "pooled")

    def work(self, context: Context, attempt: Attempt, site: SiteRows, tensors: Tensors) -> Work:
        inputs, panels = site.inputs(context.findings).matrix, self._panels(context)
        most = _VALIDATED_ROWS // sum(map(len, panels))
        held_out = [[site.rows(Rows("validation", (c.fold,)))[:most] for c in p] for p in panels]
        outcomes = [site.y[np.concatenate(rows)] for rows in held_out]
        losses = np.zeros((len(self.contenders), len(panels), len(SLOPES)))
        memory, shares = (
            np.zeros(losses.shape[:2]),
            [_rarest(context, site, p) for p in range(len(panels))],
        )
        for place, one in enumerate(self.contenders):
            network = network_for(context, one.settings)
            for panel in (panel for panel in one.panels if len(outcomes[panel])):
                models = [tensors[self._model(one, check)] for check in panels[panel]]
                unseen = _raw(network, models, inputs, held_out[panel])
                losses[place, panel] = context.outcome.refitted_losses(
                    outcomes[panel], unseen, SLOPES
                )
                rarest, share = shares[panel]
                if models[1:] and share < 1:  # each has seen the rows of its neighbour's check
                    seen = _raw(network, models[1:] + models[:1], inputs, held_out[panel])
                    is_rare = context.outcome.strata(outcomes[panel]) == rarest
                    # Over the share, it is weighted by rows, and so shows no count of that stratum.
                    memory[place, panel] = remembered(unseen, seen, is_rare, rarest) / share
        rows = np.array(list(map(len, outcomes)))
        terms = {"rows": Term(rows), "losses": Term(losses), "memory": Term(memory)}
        # At a slope near zero the loss is the entropy of the classes, which gives their counts.
        return Work({"losses": Shares({groups.training_table(context).name: terms})})

    def check(
        self,
        context: Context,
        tensors: Tensors,
        terms: Vector,
        largest: Mapping[str, int],
        rows: int,
    ) -> None:
        check_rows(terms, "rows", rows)
