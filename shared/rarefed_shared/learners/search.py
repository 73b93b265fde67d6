"""The search for a network's settings: candidates train side by side, and are validated at each
checkpoint. The final model and each fold's have their own standing, from their own panels."""

from collections.abc import Iterator, Mapping
from functools import reduce

import numpy as np

from rarefed_shared import recipes
from rarefed_shared.arrays import Floats, Tensors
from rarefed_shared.learners import rounds, selection
from rarefed_shared.notices import Notice
from rarefed_shared.plan.stage import Figures, Move
from rarefed_shared.results import Trial
from rarefed_shared.steps.context import FINAL, Context, Fitted, Search, Standing, model_for_fold
from rarefed_shared.steps.step import Step
from rarefed_shared.steps.train import Job, Train, network_for
from rarefed_shared.steps.validate import Contender, Validate, candidate_model
from rarefed_shared.sums import Total

_NO_VALIDATION = Notice(
    code="no-validation",
    message="Too few patients of some class to validate on: took the simplest model.",
)


def folds_by_model(context: Context) -> dict[str, int | None]:
    return {FINAL: None} | {model_for_fold(k): k for k in range(context.study.folds)}


def panels_of(context: Context, model: str) -> dict[int, list[recipes.Check]]:
    """Those that choose this model, by their place."""
    panels = dict(enumerate(recipes.panels(context.study, context.findings.training_rows)))
    fold = folds_by_model(context)[model]
    return panels if fold is None else {fold: panels[fold]}


def _held_out(context: Context, model: str) -> set[tuple[int, ...]]:
    return {check.held_out for panel in panels_of(context, model).values() for check in panel}


def _jobs(context: Context, search: Search) -> list[Job]:
    running = {
        (candidate, held_out)
        for model, standing in search.standings.items()
        for held_out in _held_out(context, model)
        for candidate in standing.behind
    }
    return [
        Job(model=candidate_model(n, held_out), settings=search.candidates[n], held_out=held_out)
        for n, held_out in sorted(running)
    ]


def _entries(standing: Standing, checkpoint: int) -> Iterator[tuple[int, int]]:
    """Candidates and their rounds: the best so far, then those in the running."""
    if standing.best:
        yield standing.best.candidate, standing.best.rounds
    yield from ((candidate, checkpoint) for candidate in standing.behind)


class Searching:
    name = "searching"
    steps: tuple[type[Step], ...] = (Train, Validate)

    def usual_steps(self, context: Context) -> int:
        return recipes.checkpoints(context.study)[-1]

    def start(self, context: Context, tensors: Tensors) -> Move:
        if search := context.findings.search:
            return Move(self._validate(context, search))
        candidates = recipes.candidates(
            context.study, context.findings.training_rows, len(context.roster)
        )
        standing = Standing(behind=dict.fromkeys(range(len(candidates))))
        search = Search(
            candidates=tuple(candidates), standings=dict.fromkeys(folds_by_model(context), standing)
        )
        jobs = _jobs(context, search)
        return Move(
            self._train(context, jobs, 0), {"search": search}, rounds.initial(context, jobs)
        )

    def _train(self, context: Context, jobs: list[Job] | tuple[Job, ...], done: int) -> Train:
        checkpoint = next(one for one in recipes.checkpoints(context.study) if one > done)
        return rounds.next_round(context, jobs, done, checkpoint)

    def _validate(self, context: Context, search: Search) -> Validate:
        judges: dict[tuple[int, int], set[int]] = {}
        for model, standing in search.standings.items():
            for entry in _entries(standing, search.round) if standing.behind else ():
                judges.setdefault(entry, set()).update(panels_of(context, model))
        contenders = tuple(
            Contender(
                candidate=n,
                settings=search.candidates[n],
                rounds=length,
                panels=tuple(sorted(panels)),
            )
            for (n, length), panels in sorted(judges.items())
        )
        return Validate(round=search.round, contenders=contenders)

    def advance(
        self, context: Context, step: Train | Validate, tensors: Tensors, total: Total
    ) -> Move:
        search = context.findings.search
        assert search
        if isinstance(step, Validate):
            return self._validated(context, search, step, tensors, total)
        tensors = rounds.averaged(context, step, tensors, total)
        if step.round not in recipes.checkpoints(context.study):
            return Move(self._train(context, step.jobs, step.round), tensors=tensors)
        search = search.model_copy(update={"round": step.round})
        return Move(self._validate(context, search), {"search": search}, tensors)

    def _validated(
        self, context: Context, search: Search, step: Validate, tensors: Tensors, total: Total
    ) -> Move:
        entries = ((one.candidate, one.rounds) for one in step.contenders)
        places = {entry: place for place, entry in enumerate(entries)}
        parts = total.reals("losses"), total.reals("memory")
        standings, trials = dict(search.standings), context.findings.trials
        for model, standing in search.standings.items():
            panels = list(panels_of(context, model))
            if not (standing.behind and (rows := int(total.counts("rows")[panels].sum()))):
                continue
            judged = [
                selection.trial(
                    n,
                    search.candidates[n],
                    length,
                    rows,
                    *(reduce(np.add, part[places[n, length], panels]) for part in parts),
                )
                for n, length in _entries(standing, step.round)
            ]
            standings[model] = selection.standing(standing, judged)
            trials += tuple(one for one in judged if one.rounds == step.round and model == FINAL)
        search = search.model_copy(update={"standings": standings})
        if step.round == recipes.checkpoints(context.study)[-1] or not (
            jobs := _jobs(context, search)
        ):
            return _chosen(context, search, trials, _best_so_far(context, search, tensors))
        names = (name for job in jobs for name in (job.model, rounds.memory_of(job.model)))
        kept = {name: tensors[name] for name in names if name in tensors}
        kept |= _best_so_far(context, search, tensors)
        return Move(
            self._train(context, jobs, step.round), {"search": search, "trials": trials}, kept
        )


def _best_so_far(context: Context, search: Search, tensors: Tensors) -> Mapping[str, Floats]:
    """Their copies, which will contend at the next checkpoint, or be blended. One that was made
    earlier has the name of the copy already."""
    return {
        candidate_model(best.candidate, held_out, best.rounds): tensors[
            candidate_model(best.candidate, held_out, best.rounds, search.round)
        ]
        for model, standing in search.standings.items()
        if (best := standing.best)
        for held_out in sorted(_held_out(context, model))
    }


def _chosen(
    context: Context, search: Search, trials: tuple[Trial, ...], best_copies: Tensors
) -> Move:
    models = {}
    for model, fold in folds_by_model(context).items():
        settings, slope = search.candidates[0], 1.0
        if best := search.standings[model].best:
            settings = recipes.chosen(context.study, search.candidates[best.candidate], best.rounds)
            slope = best.slope
        models[model] = Fitted(
            settings=settings, predictor=network_for(context, settings), slope=slope, fold=fold
        )
    if not (best := search.standings[FINAL].best):
        return Move(
            None,
            {"search": search, "models": models},
            best_copies,
            figures=Figures(warnings=(_NO_VALIDATION,)),
        )
    winner = best.candidate, best.rounds
    trials = tuple(
        t.model_copy(update={"chosen": (t.candidate, t.rounds) == winner}) for t in trials
    )
    return Move(None, {"search": search, "models": models, "trials": trials}, best_copies)
