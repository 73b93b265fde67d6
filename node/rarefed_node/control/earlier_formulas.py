"""How near a study's conditions and given models are to those of earlier runs on the same values.

`age > 80` after `age > 81` may differ by one patient, as if a column had.
"""

import hashlib
from collections.abc import Callable, Iterator

import numpy as np

from rarefed_node.control import history
from rarefed_node.control.history import Subject
from rarefed_node.control.sketch import Cells, Sketch
from rarefed_node.data.cohort import Cohort, mix
from rarefed_shared.arrays import Mask
from rarefed_shared.formulas import evaluation
from rarefed_shared.formulas.parser import NUMBER
from rarefed_shared.study import Study


def _of_values(cohort: Cohort, study: Study, place: int) -> Cells:
    """Without identifiers, a row is known by the columns that the condition reads."""
    who = cohort.patients
    if who is None:
        who, declared = np.zeros(len(cohort.outcomes), np.uint64), study.declared
        for name in study.formulas.sheet.program.columns([place]):
            who += mix(history.feature_cells(declared[name], cohort.columns[name], None).hashes)
    return Cells(who, who)


def sketches(cohort: Cohort, study: Study) -> Iterator[tuple[int, Subject, list[Sketch]]]:
    """For each place in the program: of all rows, and then of each class. A condition has two
    sketches, of where it holds and of where it does not."""
    formulas = study.formulas
    risks, program = set(formulas.risks.values()), formulas.sheet.program
    analysed = [formulas.sheet.place(name) for name in study.analysed if name in study.declared]
    wanted = risks.union(program.conditions([*analysed, *risks]))
    groups: list[Mask] = [np.ones(len(cohort.outcomes), bool)] if wanted else []
    groups += [cohort.outcomes == one for one in range(len(study.classes)) if wanted]
    for place, values in evaluation.walk(program, wanted, evaluation.on_rows(cohort.columns)):
        if place not in wanted:
            continue
        if place in risks:
            cells = history.feature_cells(NUMBER, values.astype(np.float32), cohort.patients)
        else:
            cells = _of_values(cohort, study, place)
        for rows in groups:
            if place in risks:
                name, own = f"risks of {np.count_nonzero(rows)}", [cells.sketch(rows)]
            else:
                name = hashlib.sha256(cells.sketch(rows).packed()).hexdigest()
                own = [cells.sketch(rows & (values == truth)) for truth in (1, 0)]
            yield place, Subject(f" {name}"), own  # no column's key begins with a space


def nearness(
    cohort: Cohort, study: Study, earlier: Callable[[Subject], list[Sketch]]
) -> dict[str, list[int]]:
    """The fewest patients by whom each differs from one that came before it, or 0."""
    near: dict[str, list[int]] = {}
    for place, subject, own in sketches(cohort, study):
        distances = []
        for other in earlier(subject):
            if not (
                distance := min(s.less(other).owners(cohort.patients is not None) for s in own)
            ):
                break  # it has been released before, and so only what was earlier still counts
            distances.append(distance)
        near.setdefault(str(place), []).append(min(distances, default=0))
    return {place: counts for place, counts in near.items() if any(counts)}
