"""Which of a source's records a study uses."""

from collections.abc import Iterator
from functools import reduce

import numpy as np

from rarefed_node.data import outliers
from rarefed_node.data.problems import Fault
from rarefed_shared.arrays import Doubles, Indices, Mask
from rarefed_shared.columns import TimeToEventTarget
from rarefed_shared.formulas import evaluation
from rarefed_shared.model.inputs import Columns, Values
from rarefed_shared.outcomes import time_to_event
from rarefed_shared.study import VALIDATED, Study


def times(study: Study, target: TimeToEventTarget, columns: Columns) -> Doubles:
    columns = evaluation.with_derived(study.formulas.sheet, [target.time], columns)
    return columns[target.time].astype(np.float32).astype(float)


def classes(study: Study, columns: Columns, records: int) -> Values:
    """Each record's, or NaN if its outcome is not known."""
    if target := study.follow_up:
        statuses = columns[target.column].astype(float)
        return time_to_event.classes(target, times(study, target, columns), statuses)
    return columns[study.target.column] if study.target else np.zeros(records)


def _lacks_a_feature(study: Study, columns: Columns) -> Mask:
    """A wild value is no more known than a gap, and would show its row in a Hessian."""
    columns = evaluation.with_derived(study.formulas.sheet, study.features, columns)
    gaps = (np.isnan(outliers.tamed(one, columns[name])) for name, one in study.features.items())
    return reduce(np.logical_or, gaps)


def is_usable(study: Study, columns: Columns, records: int) -> Mask:
    """Whether a row that was eligible still is, after some of its values were held back."""
    usable = (
        ~np.isnan(classes(study, columns, records)) if study.follow_up else np.ones(records, bool)
    )
    if study.needs_every_feature:
        columns = evaluation.with_derived(study.formulas.sheet, study.features, columns)
        usable &= ~reduce(np.logical_or, (np.isnan(columns[name]) for name in study.features))
    return usable


def first_failures(study: Study, columns: Columns, records: int) -> Indices:
    """Each record's place in `study.exclusions`. One that is used comes after them all."""
    formulas = study.formulas
    validated = [formulas.risks[VALIDATED]] if VALIDATED in formulas.risks else []
    places = dict(enumerate((*formulas.criteria, *validated)))
    fails = [
        np.isnan(values) if place >= len(formulas.criteria) else values != 1
        for place, values in evaluation.values(formulas.sheet.program, places, columns).items()
    ]
    if study.needs_every_feature:
        fails.append(_lacks_a_feature(study, columns))
    if study.target:
        fails.append(np.isnan(classes(study, columns, records)))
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
