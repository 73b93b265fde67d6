"""Rounds of federated averaging, for the search and for the models that it chooses.

A site that trains alone has nothing to average, so it takes all the rounds up to a pause at once.
"""

from collections.abc import Iterable

from rarefed_shared.arrays import Tensors
from rarefed_shared.balanced_mixup import federated_average
from rarefed_shared.learners.strategies import STRATEGIES
from rarefed_shared.steps.context import Context, seed_of
from rarefed_shared.steps.train import Job, Train, network_for
from rarefed_shared.sums import Total


def initial(context: Context, jobs: Iterable[Job]) -> Tensors:
    seed = seed_of(context.study.seed, "weights")
    return {job.model: network_for(context, job.settings).initial(seed) for job in jobs}


def next_round(context: Context, jobs: Iterable[Job], done: int, pause: int) -> Train:
    end = pause if context.mode == "alone" else done + 1
    begun = tuple(job for job in jobs if end + job.ahead > 0)
    return Train(round=end, span=end - done, jobs=begun)


def memory_of(model: str) -> str:
    """The tensor in which a strategy keeps its state."""
    return f"{model}: memory"


def averaged(context: Context, step: Train, tensors: Tensors, total: Total) -> Tensors:
    updated = dict(tensors)
    for job in step.jobs:
        if (average := federated_average(job.model, total)) is not None:
            update = STRATEGIES["fedavg" if context.mode == "alone" else job.settings.strategy]
            updated[job.model], memory = update(
                tensors[job.model], average, tensors.get(memory_of(job.model)), job.settings
            )
            if memory is not None:
                updated[memory_of(job.model)] = memory
    return updated
