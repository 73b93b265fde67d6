"""Candidates are scored on training rows that they did not see."""

from collections.abc import Mapping
from functools import cache
from typing import Literal

import numpy as np
from pydantic import Field

from rarefed_shared import recipes
from rarefed_shared.arrays import Doubles, Mask, Tensors
from rarefed_shared.documents import Document
from rarefed_shared.learners.selection import SLOPES
from rarefed_shared.notices import Activity
from rarefed_shared.steps import groups, members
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


def _rarest(context: Context, site: SiteRows, panel: int) -> tuple[int, float]:
    """The rarest stratum of the rows that this panel may know, and its share of them."""
    rows = site.rows(Rows("training", (panel,) if context.study.folds else ()))
    strata, counts = np.unique(context.outcome.strata(site.y[rows]), return_counts=True)
    return (int(strata[counts.argmin()]), counts.min() / len(rows)) if len(rows) else (0, 1)


def _remembered(unseen: Doubles, seen: Doubles, is_rare: Mask, rarest: int) -> float:
    """How much higher the rows of the rarest stratum score for having been trained on, summed, in
    standard deviations of all rows' scores. Both are raw outputs for the same rows."""
    without, with_them = (one[rarest] - one.mean(axis=0) for one in (unseen, seen))
    gains, spread = with_them - without, float(without.std())
    return float((gains - gains.mean())[is_rare].sum()) / spread if spread > 1e-3 else 0.0


class Contender(Document):
    """A candidate after some rounds, and the panels that judge it."""

    candidate: int
    settings: Settings
    rounds: int
    panels: tuple[int, ...]
    factors: tuple[float, float] | None = None  # of it, and of the additive model


class Validate(Step):
    """The best of earlier checkpoints contend again, so that all are judged on the same sites."""

    may_release = (leaves.LOSSES,)

    kind: Literal["validate"] = "validate"
    round: int = Field(ge=0, description="0 once the search is over.")
    contenders: tuple[Contender, ...] = Field(min_length=1)

    def _panels(self, context: Context) -> list[list[recipes.Check]]:
        return recipes.panels(context.study, context.findings.training_rows)

    def activity(self) -> tuple[Activity, str]:
        if not self.round:
            return "searching", "weighing the network against the additive model"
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
        (_, inputs, slots), panels = site.inputs(context.findings), self._panels(context)
        most = _VALIDATED_ROWS // sum(map(len, panels))
        held_out = [[site.rows(Rows("validation", (c.fold,)))[:most] for c in p] for p in panels]
        outcomes = [site.y[np.concatenate(rows)] for rows in held_out]
        losses = np.zeros((len(self.contenders), len(panels), len(SLOPES)))
        memory, shares = (
            np.zeros(losses.shape[:2]),
            [_rarest(context, site, p) for p in range(len(panels))],
        )

        @cache
        def scores(member: tuple[Settings, int, int] | None, panel: int, shift: int) -> Doubles:
            """Of a candidate after some rounds, or of the additive model. With a `shift`, each
            check's rows are scored by its neighbour's model, which has seen them."""
            scored = []
            for check, rows in zip(
                panels[panel][shift:] + panels[panel][:shift], held_out[panel], strict=True
            ):
                if member:
                    name = candidate_model(member[1], check.held_out, member[2], self.round)
                    network = network_for(context, member[0])
                    scored.append(
                        network.raw_of_slots(tensors[name], slots, rows)
                        if slots
                        else network.raw(tensors[name], inputs, rows)
                    )
                elif additive := context.findings.additive:
                    weights = members.additive_weights(context, tensors, check.held_out)
                    scored.append(additive.raw(weights, inputs, rows))
            return np.hstack(scored)

        def raw(one: Contender, panel: int, shift: int) -> Doubles:
            own = scores((one.settings, one.candidate, one.rounds), panel, shift)
            return (
                one.factors[0] * own + one.factors[1] * scores(None, panel, shift)
                if one.factors
                else own
            )

        for place, one in enumerate(self.contenders):
            for panel in (panel for panel in one.panels if len(outcomes[panel])):
                unseen = raw(one, panel, 0)
                losses[place, panel] = context.outcome.refitted_losses(
                    outcomes[panel], unseen, SLOPES
                )
                rarest, share = shares[panel]
                if panels[panel][1:] and share < 1:
                    seen = raw(one, panel, 1)
                    is_rare = context.outcome.strata(outcomes[panel]) == rarest
                    # Over the share, it is weighted by rows, and so shows no count of that stratum.
                    memory[place, panel] = _remembered(unseen, seen, is_rare, rarest) / share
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
