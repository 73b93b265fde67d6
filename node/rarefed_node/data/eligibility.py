"""Which of a source's records a study uses."""

from collections.abc import Iterator

import numpy as np

from rarefed_node.data.problems import Fault
from rarefed_shared.arrays import Indices, Mask
from rarefed_shared.formulas import evaluation
from rarefed_shared.model.inputs import Columns
from rarefed_shared.study import VALIDATED, Study


def first_failures(study: Study, columns: Columns, records: int) -> Indices:
    """Each record's place in `study.exclusions`. One that is used comes after them all."""
    formulas = study.formulas
    validated = [formulas.risks[VALIDATED]] if VALIDATED in formulas.risks else []
    places = dict(enumerate((*formulas.criteria, *validated)))
    fails = [
        np.isnan(values) if place >= len(formulas.criteria) else values != 1
        for place, values in evaluation.values(formulas.sheet.program, places, columns).items()
    ]
    if study.target:
        fails.append(np.isnan(columns[study.target.column]))
    first = np.full(records, len(fails))
    for place in reversed(range(len(fails))):
        first[fails[place]] = place
    return first


def for_testing(study: Study, columns: Columns) -> Mask | None:
    """Under `test_when`, the records for which it holds."""
    formulas = study.formulas
    if formulas.tested is None or not study.holds_out:
        return None
    return np.asarray(
        evaluation.values(formulas.sheet.program, {0: formulas.tested}, columns)[0] == 1
    )


def faults(study: Study, columns: Columns) -> Iterator[Fault]:
    """A few values outside 0 to 1 are only gaps. Many are a percentage, a score or log-odds."""
    formulas = study.formulas
    for name, scores in evaluation.values(formulas.sheet.program, formulas.scores, columns).items():
        outside = np.flatnonzero((scores < -1e-9) | (scores > 1 + 1e-9))
        if 10 * len(outside) > np.count_nonzero(~np.isnan(scores)):
            model = f'the compared model "{name}"' if name else "the model"
            yield Fault(
                f"many values of {model} are not risks from 0 to 1. Divide a percentage by 100, "
                "and put log-odds in logistic(…)",
                patients=len(outside),
            )
