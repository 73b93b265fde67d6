"""A network trained by federated averaging, after a search for its settings if need be."""

from dataclasses import dataclass

from rarefed_shared import recipes
from rarefed_shared.arrays import Tensors
from rarefed_shared.balanced_mixup import rows_part
from rarefed_shared.learners import rounds
from rarefed_shared.learners.additive import AddingUp
from rarefed_shared.learners.blending import Blending
from rarefed_shared.learners.search import Searching, folds_by_model
from rarefed_shared.plan.stage import Figures, Move, Sizes, Stage
from rarefed_shared.steps.context import FINAL, Context, Fitted, model_without
from rarefed_shared.steps.step import Step
from rarefed_shared.steps.train import Job, Train, network_for
from rarefed_shared.sums import Total


@dataclass(frozen=True)
class NetworkLearner:
    searches: bool
    averages: bool = False  # with an additive model

    def stages(self) -> tuple[Stage, ...]:
        searching: tuple[Stage, ...] = (Searching(), Blending()) if self.searches else ()
        return (*[AddingUp()] * self.averages, *searching, _Fitting(self))

    def rounds(self, context: Context) -> int:
        settings = context.findings.settings
        chose_its_own = self.searches and context.mode == "alone"
        added = 0 if chose_its_own else context.added_rounds
        return (settings.rounds if settings else recipes.most_rounds(context.study)) + added

    def sizes(self, context: Context) -> Sizes:
        study = context.study
        sizes = [network_for(context, one).size for one in recipes.candidates(study, 1000, 1)]
        searched = (study.folds or recipes.TRAINING_FOLDS) * sum(sizes) * self.searches
        models = 1 + study.folds + len(context.roster) * study.evaluation.leave_one_site_out
        return Sizes(max(sizes), max(searched, max(sizes) * models))


@dataclass
class _Fitting:
    """The final model, one for each fold, and one without each site if the study asks for that."""

    learner: NetworkLearner
    name: str = "fitting"
    steps: tuple[type[Step], ...] = (Train,)

    def usual_steps(self, context: Context) -> int:
        return self.learner.rounds(context)

    def start(self, context: Context, tensors: Tensors) -> Move:
        if context.findings.round:
            return Move(self._train(context, context.findings.round))
        models = context.findings.models or _as_stated(context)
        if context.study.evaluation.leave_one_site_out and context.mode == "together":
            models = models | {
                model_without(site): models[FINAL].model_copy(update={"without": site})
                for site in context.roster
            }
        jobs = _jobs(chosen := context.finding(models=models))
        step = self._train(chosen, -max(job.ahead for job in jobs))
        return Move(step, {"models": models}, rounds.initial(context, jobs))

    def _train(self, context: Context, done: int) -> Train:
        return rounds.next_round(context, _jobs(context), done, self.learner.rounds(context))

    def advance(self, context: Context, step: Train, tensors: Tensors, total: Total) -> Move:
        tensors = rounds.averaged(context, step, tensors, total)
        more = (
            self._train(context, step.round) if step.round < self.learner.rounds(context) else None
        )
        if not step.is_final:
            return Move(more, tensors=tensors)
        loss = total.reals("loss", max(int(total.counts(rows_part(FINAL))[0]), 1))[0]
        models = {
            name: one.model_copy(update={"calibration": None, "spreads": ()})
            for name, one in context.findings.models.items()
        }
        findings = {"round": step.round, "models": models, "preview": None}
        return Move(more, findings, tensors, Figures(round_loss=float(loss)))


def _as_stated(context: Context) -> dict[str, Fitted]:
    (settings,) = recipes.candidates(
        context.study, context.findings.training_rows, len(context.roster)
    )
    return {
        model: Fitted(settings=settings, predictor=network_for(context, settings), fold=fold)
        for model, fold in folds_by_model(context).items()
    }


def _jobs(context: Context) -> list[Job]:
    return [
        Job(
            model=name,
            settings=one.settings,
            held_out=one.held_out,
            without=one.without,
            ahead=one.settings.rounds - context.settings.rounds,
        )
        for name, one in context.findings.models.items()
    ]
