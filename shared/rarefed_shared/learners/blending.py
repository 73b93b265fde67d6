"""The stage that weighs each chosen network against the additive model, on held-out folds."""

from functools import reduce

import numpy as np

from rarefed_shared.arrays import Tensors
from rarefed_shared.learners import search, selection
from rarefed_shared.plan.stage import Move
from rarefed_shared.results import Blend
from rarefed_shared.steps.context import FINAL, Context
from rarefed_shared.steps.step import Step
from rarefed_shared.steps.validate import Contender, Validate
from rarefed_shared.sums import Total

# Of the additive model. The last is only reported, so that added rounds always count.
_SHARES = (0, 0.25, 0.5, 0.7, 0.9, 1)
_EVENNESS = 6  # log-likelihood, for the square of a share's distance from a half


def _contenders(context: Context) -> dict[str, list[Contender]]:
    found = context.findings.search
    if not (found and context.findings.additive):
        return {}
    return {
        model: [
            Contender(
                candidate=best.candidate,
                settings=found.candidates[best.candidate],
                rounds=best.rounds,
                panels=tuple(search.panels_of(context, model)),
                factors=((1 - share) * best.slope, share),
            )
            for share in (_SHARES if model == FINAL else _SHARES[:-1])
        ]
        for model, standing in found.standings.items()
        if (best := standing.best)
    }


class Blending:
    name = "blending"
    steps: tuple[type[Step], ...] = (Validate,)

    def usual_steps(self, context: Context) -> int:
        return 1

    def start(self, context: Context, tensors: Tensors) -> Move:
        if listed := [one for own in _contenders(context).values() for one in own]:
            return Move(Validate(round=0, contenders=tuple(listed)))
        return Move(None, {"search": None})

    def advance(self, context: Context, step: Validate, tensors: Tensors, total: Total) -> Move:
        models, blends, place = dict(context.findings.models), [], 0
        for model, contenders in _contenders(context).items():
            panels, start, place = list(contenders[0].panels), place, place + len(contenders)
            if not (rows := int(total.counts("rows")[panels].sum())):
                continue
            trials = [
                selection.trial(
                    one.candidate,
                    one.settings,
                    one.rounds,
                    rows,
                    *(
                        reduce(np.add, total.reals(part)[n, panels])
                        for part in ("losses", "memory")
                    ),
                )
                for n, one in enumerate(contenders, start)
            ]
            costs = [
                selection.charged(one) + _EVENNESS * (share - 0.5) * (share - 0.5) / rows
                for one, share in zip(trials, _SHARES[:-1], strict=False)
            ]
            if best := costs.index(min(costs)):
                update = {"factors": contenders[best].factors, "slope": trials[best].slope}
                models[model] = models[model].model_copy(update=update)
            if model == FINAL:
                blends = [
                    Blend(additive_share=share, loss=one.loss, chosen=share == _SHARES[best])
                    for share, one in zip(_SHARES, trials, strict=True)
                ]
        return Move(None, {"search": None, "models": models, "blends": tuple(blends)})
