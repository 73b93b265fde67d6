"""A network trained in rounds of federated averaging, after a search for its settings if need be.

A site that trains alone runs the same stages. It has nothing to average, so it takes all the rounds
up to the next validation at once.
"""

from dataclasses import dataclass
from typing import Any

from rarefed_shared import recipes
from rarefed_shared.arrays import Tensors
from rarefed_shared.balanced_mixup import federated_average, rows_part
from rarefed_shared.learners import selection
from rarefed_shared.learners.strategies import STRATEGIES
from rarefed_shared.notices import Notice
from rarefed_shared.plan.stage import Figures, Move, Sizes, Stage
from rarefed_shared.steps.context import FINAL, Context, model_without, seed_of
from rarefed_shared.steps.train import Job, Train, network_for
from rarefed_shared.steps.validate import Validate
from rarefed_shared.sums import Total
from rarefed_shared.training import Settings

_NO_VALIDATION = Notice(
    code="no-validation",
    message="No site has enough rows of each class to validate on: took the simplest model.",
)


@dataclass(frozen=True)
class NetworkLearner:
    searches: bool

    def stages(self) -> tuple[Stage, ...]:
        return (_Searching(), _Fitting(self)) if self.searches else (_Fitting(self),)

    def rounds(self, context: Context) -> int:
        settings = context.findings.settings
        chose_its_own = self.searches and context.goal == "alone"
        added = 0 if chose_its_own else context.added_rounds
        return (settings.rounds if settings else recipes.most_rounds(context.study)) + added

    def sizes(self, context: Context) -> Sizes:
        study = context.study
        sizes = [network_for(context, one).size for one in recipes.candidates(study, 1000, 1)]
        models = 1 + len(context.roster) * study.evaluation.leave_one_site_out
        return Sizes(
            max(sizes), max(recipes.FOLDS * sum(sizes) * self.searches, max(sizes) * models)
        )


def _candidates(context: Context) -> list[Settings]:
    return recipes.candidates(context.study, context.findings.training_rows, len(context.roster))


def _initial(context: Context, jobs: tuple[Job, ...]) -> Tensors:
    seed = seed_of(context.study.seed, "weights")
    return {job.model: network_for(context, job.settings).initial(seed) for job in jobs}


def _next_round(context: Context, jobs: tuple[Job, ...], done: int, pause: int) -> Train:
    span = pause - done if context.goal == "alone" else 1
    return Train(round=done + span, span=span, jobs=jobs)


def _averaged(context: Context, step: Train, tensors: Tensors, total: Total) -> Tensors:
    updated = dict(tensors)
    for job in step.jobs:
        if (average := federated_average(job.model, total)) is not None:
            update = STRATEGIES["fedavg" if context.goal == "alone" else job.settings.strategy]
            kept = f"{job.model}: memory"
            updated[job.model], memory = update(
                tensors[job.model], average, tensors.get(kept), job.settings
            )
            if memory is not None:
                updated[kept] = memory
    return updated


class _Searching:
    """Candidates train side by side on folds, and are validated at each checkpoint."""

    name = "searching"

    def start(self, context: Context, tensors: Tensors) -> Move:
        jobs = tuple(
            Job(model=f"candidate {number} fold {fold}", settings=settings, fold=fold)
            for number, settings in enumerate(_candidates(context))
            for fold in recipes.folds(context.findings.training_rows)
        )
        return Move(self._train(context, jobs, 0), tensors=_initial(context, jobs))

    def _train(self, context: Context, jobs: tuple[Job, ...], done: int) -> Train:
        checkpoint = next(one for one in recipes.checkpoints(context.study) if one > done)
        return _next_round(context, jobs, done, checkpoint)

    def advance(
        self, context: Context, step: Train | Validate, tensors: Tensors, total: Total
    ) -> Move:
        if isinstance(step, Validate):
            return self._validated(context, step, total)
        tensors = _averaged(context, step, tensors, total)
        if step.round not in recipes.checkpoints(context.study):
            return Move(self._train(context, step.jobs, step.round), tensors=tensors)
        folds: dict[Settings, tuple[Job, ...]] = {}
        for job in step.jobs:
            folds[job.settings] = (*folds.get(job.settings, ()), job)
        return Move(Validate(round=step.round, candidates=tuple(folds.values())), tensors=tensors)

    def _validated(self, context: Context, step: Validate, total: Total) -> Move:
        rows, trials = int(total.counts("rows")[0]), context.findings.trials
        candidates = [folds[0].settings for folds in step.candidates]
        if rows:
            losses = total.reals("losses", rows)
            trials += tuple(
                selection.trial(number, settings, step.round, losses[number])
                for number, settings in enumerate(candidates)
            )
        if step.round < recipes.checkpoints(context.study)[-1]:
            return Move(self._train(context, step.jobs, step.round), {"trials": trials})
        if not trials:
            warned = Figures(warnings=(_NO_VALIDATION,))
            return Move(None, {"settings": candidates[0]}, figures=warned)
        best = selection.choose(trials, max(rows, 1))
        findings = {
            "trials": tuple(one.model_copy(update={"chosen": one is best}) for one in trials),
            "slope": best.slope,
            "settings": recipes.chosen(context.study, candidates[best.candidate], best.rounds),
        }
        return Move(None, findings)


@dataclass
class _Fitting:
    """The final model, and one without each site if the study asks for that."""

    learner: NetworkLearner
    name: str = "fitting"

    def start(self, context: Context, tensors: Tensors) -> Move:
        if context.findings.round:
            return Move(self._train(context, context.findings.round))
        settings = context.findings.settings or _candidates(context)[0]
        leaves_out = context.study.evaluation.leave_one_site_out and context.goal == "train"
        findings: dict[str, Any] = {
            "settings": settings,
            "predictor": network_for(context, settings),
            "without": context.roster if leaves_out else (),
        }
        chosen = context.findings.model_copy(update=findings)
        step = self._train(context.model_copy(update={"findings": chosen}), 0)
        return Move(step, findings, _initial(context, step.jobs))

    def _train(self, context: Context, done: int) -> Train:
        others = (
            Job(model=model_without(site), settings=context.settings, without=site)
            for site in context.findings.without
        )
        jobs = (Job(model=FINAL, settings=context.settings), *others)
        return _next_round(context, jobs, done, self.learner.rounds(context))

    def advance(self, context: Context, step: Train, tensors: Tensors, total: Total) -> Move:
        more = step.round < self.learner.rounds(context)
        loss = total.reals("loss", max(int(total.counts(rows_part(FINAL))[0]), 1))[0]
        return Move(
            self._train(context, step.round) if more else None,
            {"round": step.round, "calibration": None},
            _averaged(context, step, tensors, total),
            Figures(round_loss=float(loss)),
        )
