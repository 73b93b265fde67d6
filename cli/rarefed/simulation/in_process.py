"""The aggregator's run logic and the nodes' work in one process, with no network between them.

It gives the same model as the real services. Masking is left out, since it changes no result.
"""

from collections.abc import Mapping
from datetime import UTC, datetime

from rarefed_aggregator.run import commands, results
from rarefed_aggregator.run.machine import Machine
from rarefed_node.data.cohort import Cohort
from rarefed_node.gate.gate import Gate
from rarefed_node.site_data import SiteData
from rarefed_node.training.trainer import Trainer
from rarefed_proto.v1 import federation_pb2 as pb
from rarefed_shared import sums, views
from rarefed_shared.errors import RarefedError
from rarefed_shared.model.file import Model
from rarefed_shared.study import Federation, Study


def federate(
    study: Study, cohorts: Mapping[str, Cohort], min_cell: int = 1
) -> tuple[views.Run, Model]:
    study = study.model_copy(update={"federation": Federation(masking=False)})
    trainer = Trainer()
    trainer.warm_up()
    gates = {
        name: Gate(SiteData(name, study, rows, trainer), min_cell) for name, rows in cohorts.items()
    }
    change = commands.start("0" * 12, study, gates, datetime.now(UTC), "")
    machine: Machine | None = Machine(change.run, {})
    while machine:
        for name in machine.members:
            task, tensors = machine.task(name)
            done = gates[name].answer(machine.brief, tensors)
            reply = pb.Answer(ticket=task.ticket, report=done.report.model_dump_json())
            machine.answer(name, reply, {sums.TERMS: done.terms.values})
        change = machine.change() or change
        machine = machine.after(change)
    if change.model is None:
        raise RarefedError(change.run.error)
    return results.view(change.run, {}), change.model
