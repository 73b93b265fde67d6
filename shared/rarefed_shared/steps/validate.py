"""Candidates are scored on training rows that they did not see."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
from pydantic import Field

from rarefed_shared import recipes
from rarefed_shared.arrays import Tensors
from rarefed_shared.documents import Document
from rarefed_shared.learners.selection import SLOPES
from rarefed_shared.notices import Activity
from rarefed_shared.steps import groups
from rarefed_shared.steps.context import Attempt, Context
from rarefed_shared.steps.exact import Shares
from rarefed_shared.steps.site import Rows, SiteRows
from rarefed_shared.steps.step import Cost, Masking, Release, Step, Work, check_rows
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


class Contender(Document):
    """A candidate after some rounds, and the panels that judge it."""

    candidate: int
    settings: Settings
    rounds: int
    panels: tuple[int, ...]


class Validate(Step):
    """The best of earlier checkpoints contend again, so that all are judged on the same sites."""

    kind: Literal["validate"] = "validate"
    round: int = Field(ge=1)
    contenders: tuple[Contender, ...] = Field(min_length=1)

    def _panels(self, context: Context) -> list[list[recipes.Check]]:
        return recipes.panels(context.study, context.findings.training_rows)

    def _model(self, one: Contender, check: recipes.Check) -> str:
        return candidate_model(one.candidate, check.held_out, one.rounds, self.round)

    def activity(self) -> tuple[Activity, str]:
        return "searching", f"searching: round {self.round} of the candidates"

    def tensors(self, context: Context) -> tuple[str, ...]:
        panels = self._panels(context)
        names = (self._model(o, c) for o in self.contenders for p in o.panels for c in panels[p])
        return tuple(dict.fromkeys(names))

    def releases(self, context: Context) -> dict[str, Release]:
        panels = len(self._panels(context))
        losses = Part((len(self.contenders), panels, len(SLOPES)), real=True)
        parts = {"rows": Part((panels,)), "losses": losses}
        return {"losses": Release("each candidate's loss in validation", parts)}

    def cost(self, context: Context, rows: int) -> Cost:
        sizes = [network_for(context, one.settings).size for one in self.contenders]
        return Cost(float(min(2 * rows, _VALIDATED_ROWS)) * sum(sizes), max(sizes))

    def masking(self) -> Masking:
        return Masking((), None, "pooled")

    def work(self, context: Context, attempt: Attempt, site: SiteRows, tensors: Tensors) -> Work:
        inputs, panels = site.inputs(context.findings.scaling).matrix, self._panels(context)
        most = _VALIDATED_ROWS // sum(map(len, panels))
        held_out = [[site.rows(Rows("validation", (c.fold,)))[:most] for c in p] for p in panels]
        outcomes = [site.y[np.concatenate(rows)] for rows in held_out]
        losses = np.zeros((len(self.contenders), len(panels), len(SLOPES)))
        for place, one in enumerate(self.contenders):
            network = network_for(context, one.settings)
            for panel in (panel for panel in one.panels if len(outcomes[panel])):
                raw = [
                    network.raw(tensors[self._model(one, check)], inputs, rows)
                    for check, rows in zip(panels[panel], held_out[panel], strict=True)
                ]
                losses[place, panel] = context.outcome.refitted_losses(
                    outcomes[panel], np.hstack(raw), SLOPES
                )
        terms = {"rows": Term(np.array(list(map(len, outcomes)))), "losses": Term(losses)}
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
