"""Where a run stands: its context, its stage and its open step. With its tensors, that is all.

train:    profiling → reviewing → the learner's stages → calibrating → evaluating
validate: profiling → reviewing → refitting → calibrating → evaluating
describe: profiling → reviewing → describing

A private run has the stages in `plan.private`.

A step whose sum gives away counts of patients needs a census of the sites that are there. The plan
takes one before such a step if it has none, and takes another if one of those sites then misses the
step. Either way, the stage is then started again.
"""

import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self, assert_never

from pydantic import Field

from rarefed_shared import learners
from rarefed_shared.arrays import Tensors
from rarefed_shared.model import signed
from rarefed_shared.model.file import Card, Fit, Model, digest
from rarefed_shared.plan import recalibrated
from rarefed_shared.plan.describing import Describing
from rarefed_shared.plan.private.counting import Counting
from rarefed_shared.plan.private.gauging import Gauging, Scoring
from rarefed_shared.plan.private.tabulating import Tabulating
from rarefed_shared.plan.refitting import Refitting
from rarefed_shared.plan.stage import AnyStep, Figures, Move, Stage
from rarefed_shared.plan.stages import Calibrating, Evaluating, Profiling, Reviewing
from rarefed_shared.steps import census, members
from rarefed_shared.steps.census import Count, Probe
from rarefed_shared.steps.context import FINAL, Context, Findings, Spent
from rarefed_shared.steps.evaluate import Evaluate
from rarefed_shared.steps.releases import FLOW, NOISY_FOLLOW_UP, OF_TRAINING, Release
from rarefed_shared.steps.step import Step
from rarefed_shared.study import Goal
from rarefed_shared.sums import Total


class Progress(NamedTuple):
    plan: Plan
    tensors: Tensors  # the same object as before, if they have not changed
    figures: tuple[Figures, ...] = ()


class Plan(Context):
    stage: str | None = None  # both are None before it starts, and once it has finished
    step: AnyStep | None = None
    pledges: dict[str, str] = Field(
        {}, description="Bind each site to the rows that it began with."
    )

    @property
    def stages(self) -> tuple[Stage, ...]:
        learning = learners.of(self.study).stages()
        match self.mode:
            case "together" if self.study.privacy:
                private: dict[Goal, tuple[Stage, ...]] = {
                    "train": (Tabulating(), *learning, Gauging(), Scoring()),
                    "validate": (Gauging(), Scoring()),
                    "describe": (Tabulating(),),
                }
                return (Counting(), *private[self.study.goal])
            case "together":
                later: dict[Goal, tuple[Stage, ...]] = {
                    "train": (*learning, Calibrating(), Evaluating()),
                    "validate": (Refitting(), Calibrating(), Evaluating()),
                    "describe": (Describing(),),
                }
                return (Profiling(), Reviewing(), *later[self.study.goal])
            case "score":
                return (Evaluating(),)
            case "alone":
                return (*learning, Calibrating())
            case _:
                assert_never(self.mode)

    @property
    def may_release(self) -> list[Release]:
        """All that its steps can have a site send. A new site adds to no sum."""
        if self.mode == "score":
            return [FLOW, *(one for one in Evaluate.may_release if one.readable)]
        steps: list[type[Step]] = [step for stage in self.stages for step in stage.steps]
        if self.study.privacy:
            is_timed = self.study.follow_up and self.study.goal != "describe"
            noisy = dict.fromkeys(one for step in steps for one in step.may_release)
            return [one for one in noisy if is_timed or one != NOISY_FOLLOW_UP]
        steps += [Count, Probe]
        releases = dict.fromkeys(one for step in steps for one in step.may_release)
        return [
            FLOW,
            *(one for one in releases if self.study.goal == "train" or one not in OF_TRAINING),
        ]

    @property
    def rounds(self) -> int:
        """Those planned for the final model. A search may still choose fewer."""
        return learners.of(self.study).rounds(self) if self.study.goal == "train" else 0

    @property
    def needs_census(self) -> bool:
        """Whether the open step's sum counts only if all of the census's sites are in it."""
        return bool(self.mode == "together" and self.step and self.step.masking().sum == "pooled")

    @property
    def spent_with_step(self) -> Spent:
        """Of a private run, once the open step's sum is known."""
        cost = self.step and self.step.sensitivity(self)
        return self.findings.spent.plus(cost.side, cost.share) if cost else self.findings.spent

    @property
    def _counters(self) -> dict[str, Any]:
        return self.step.model_dump(include={"kind", "round", "iteration"}) if self.step else {}

    @property
    def position(self) -> str:
        """Tells the open step from every other of its run."""
        return json.dumps([self.mode, self.stage, self.findings.round, *self._counters.values()])

    @property
    def steps_left(self) -> int:
        """An estimate, with the open one."""
        if not self.step:
            return 0
        own, *later = (one.usual_steps(self) for one in self.stages[self._place(self.stage) :])
        number: int = self._counters.get("round", self._counters.get("iteration", 1))
        return 1 + max(own - number, 0) + sum(later)

    def pledged(self, pledges: Mapping[str, str]) -> Self:
        """With the pledges of sites that had made none."""
        if pledges.keys() <= self.pledges.keys():
            return self
        return self.model_copy(
            update={"pledges": dict(sorted({**pledges, **self.pledges}.items()))}
        )

    def start(self, tensors: Tensors) -> Progress:
        return self._follow(0, self.stages[0].start(self, tensors), tensors)

    def advance(self, tensors: Tensors, total: Total) -> Progress:
        """Closes the open step with its sum, and opens the next."""
        plan, place, known = self, self._place(self.stage), self.findings.census
        stage, is_broken = self.stages[place], known and not known.holds_for(total.sites)
        if known and self.needs_census and is_broken:
            plan = self.finding(census=known.voided(total.sites))
        elif isinstance(self.step, Count | Probe):
            plan = self.finding(census=self.step.census(self, total))
        else:
            if known and known.sites != total.sites and not self.needs_census:
                plan = self.finding(census=None)
            if self.study.privacy:
                plan = plan.finding(spent=self.spent_with_step)
            return plan._follow(place, stage.advance(plan, self.step, tensors, total), tensors)
        return plan._follow(place, stage.start(plan, tensors), tensors)

    def _place(self, stage: str | None) -> int:
        return [one.name for one in self.stages].index(stage or "")

    def _follow(self, place: int, move: Move, tensors: Tensors) -> Progress:
        """Takes a move, and starts later stages until one asks for a step."""
        plan, stages, figures = self, self.stages, []
        while True:
            findings = plan.findings.model_copy(update=move.findings)
            stage = stages[place].name if move.step else None
            plan = plan.model_copy(update={"findings": findings, "stage": stage, "step": move.step})
            if plan.needs_census and (first := census.next_step(findings.census)):
                plan = plan.model_copy(update={"step": first})
            if move.tensors is not None:
                lasting = {n: one for n, one in tensors.items() if n.startswith(signed.LASTING)}
                tensors = {**lasting, **move.tensors}
            figures.append(move.figures)
            if move.step or (place := place + 1) == len(stages):
                return Progress(plan, tensors, tuple(figures))
            move = stages[place].start(plan, tensors)

    def extended(self, rounds: int, tensors: Tensors) -> Self:
        """With more rounds. A final model that has any goes back to training."""
        plan = self.model_copy(update={"added_rounds": self.added_rounds + rounds})
        if not (rounds and self.findings.round):
            return plan
        training = learners.of(self.study).stages()[-1]
        step = training.start(plan, tensors).step
        return plan.finding(census=None).model_copy(update={"stage": training.name, "step": step})

    def scoring_at(self, site: str, tensors: Tensors) -> Plan:
        """A plan in which another site scores this one's finished model."""
        plan = self.finding(models={FINAL: self.findings.models[FINAL]}, census=None, preview=None)
        plan = plan.model_copy(update={"mode": "score", "roster": (site,), "pledges": {}})
        return plan.start(tensors).plan

    def model(self, run_id: str, tensors: Tensors, sites: dict[str, Fit]) -> Model:
        """The final model as it stands, with these sites' own fits."""
        if self.study.model:
            return recalibrated.model(self, run_id, tensors, sites)
        weights, factors = (
            members.whole(self, tensors, FINAL).weights,
            self.findings.models[FINAL].factors,
        )
        card = Card(
            study=self.study.name,
            run_id=run_id,
            round=self.findings.round,
            sha256=digest(weights),
            features=self.study.features,
            columns=self.study.formulas.sheet.behind(list(self.study.features)),
            classes=self.outcome.strata_names,
            horizon=self.study.horizon,
            needs_every_feature=self.study.needs_every_feature,
            widths=self.predictor.widths,
            additive=self.findings.additive if factors else None,
            factors=factors,
            federation=Fit(
                scaling=self.findings.scaling, calibration=self.findings.models[FINAL].calibration
            ),
            sites=sites,
        )
        return Model(card, weights)


def carry_out(plan: Plan, answer: Callable[[Plan, Tensors], Total]) -> Progress:
    """From start to finish, where each step's sum can be had at once."""
    progress = plan.start({})
    while progress.plan.step:
        progress = progress.plan.advance(progress.tensors, answer(*progress[:2]))
    return progress


def alone(federated: Context, site: str, training_rows: int) -> Plan:
    """The plan for a site's own model, under the federation's scaling."""
    found = federated.findings
    return Plan(
        study=federated.tested_study.model_copy(update={"privacy": None}),
        mode="alone",
        roster=(site,),
        added_rounds=federated.added_rounds,
        findings=Findings(training_rows=training_rows, scaling=found.scaling, rare=found.rare),
    )
