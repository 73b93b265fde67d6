"""The plan and the nodes' work in one process, with no network between them.

It gives the same model as the real services. Masks and verification change no result, so they
are left out.
"""

from collections.abc import Mapping
from datetime import UTC, datetime

import numpy as np

from rarefed_aggregator.run import commands, recording, results
from rarefed_aggregator.run.state import Change
from rarefed_node.data.cohort import Cohort
from rarefed_node.gate.gate import Gate
from rarefed_node.site_data import SiteData
from rarefed_node.training.trainer import Trainer
from rarefed_shared import views
from rarefed_shared.arrays import Tensors
from rarefed_shared.model.file import Model
from rarefed_shared.study import Study
from rarefed_shared.sums import Vector


def federate(
    study: Study, cohorts: Mapping[str, Cohort], min_cell: int = 1
) -> tuple[views.Run, Model | None]:
    trainer = Trainer()
    trainer.warm_up()
    gates = {n: Gate(SiteData(n, study, rows, trainer), min_cell) for n, rows in cohorts.items()}
    change = commands.start("0" * 12, study, dict.fromkeys(gates, ""), datetime.now(UTC), "")
    checkpoint: Tensors = {}
    while not change.is_version:
        brief, reports = change.run.brief(), {}
        total = Vector(brief.layout, sites=brief.members)
        for name in brief.members:
            terms, reports[name], *_ = gates[name].answer(brief, checkpoint, b"")
            np.add(total.values, terms.values, out=total.values)
        change = Change.reopening(change.run)
        recording.close_step(change, checkpoint, total, reports)
        checkpoint = checkpoint if change.checkpoint is None else change.checkpoint
    return results.view(change.run, {}), change.model
