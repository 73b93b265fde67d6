"""Whether two releases cover nearly the same patients, whose difference would expose a few."""

from typing import NamedTuple

import numpy as np

from rarefed_node.data.cohort import Cohort, Hashes, hash_rows, mix, tell_apart
from rarefed_node.data.split import Split, split
from rarefed_shared.arrays import Indices
from rarefed_shared.model.inputs import Values
from rarefed_shared.study import Study, name_key


class Coverage(NamedTuple):
    """Which patients a run's results are about."""

    snapshot: str
    seed: int
    test_fraction: float | None
    training_patients: int
    test_patients: int


def may_be_near(new: Coverage, old: Coverage, min_cell: int) -> bool:
    """Rules out most earlier releases without opening their rows."""
    training = new.training_patients - old.training_patients
    test = new.test_patients - old.test_patients if new.test_patients else min_cell
    if new.snapshot != old.snapshot and abs(sum(new[3:]) - sum(old[3:])) < min_cell:
        return True
    # Under unrelated seeds, two splits with this many patients on each side are never alike.
    unrelated = new.seed != old.seed and min(new[3:]) >= 4 * min_cell
    return not unrelated and min(abs(training), abs(test)) < min_cell


def _comparable(study: Study, cohort: Cohort) -> dict[object, Values]:
    """Columns by what they mean, so that two studies can be compared on those they share."""
    columns: dict[object, Values] = {
        (name_key(name), feature.levels): cohort.columns[name]
        for name, feature in study.features.items()
    }
    target = (name_key(study.target.column), tuple(study.target.classes.values()))
    return columns | {target: cohort.outcomes.astype(np.float64)}


def _patients_apart(
    hashes: list[Hashes], patients: list[Hashes | None], rows: tuple[Indices, Indices]
) -> int:
    ours, theirs = (tell_apart(one[part]) for one, part in zip(hashes, rows, strict=True))
    only = rows[0][~np.isin(ours, theirs)], rows[1][~np.isin(theirs, ours)]
    if patients[0] is None or patients[1] is None:
        return max(map(len, only))  # an edited row is in both lists
    return len(np.union1d(patients[0][only[0]], patients[1][only[1]]))


def exposes(
    study: Study, cohort: Cohort, ours: Split, old_study: Study, old: Cohort, min_cell: int
) -> bool:
    cohorts = (cohort, old)
    columns = [_comparable(study, cohort), _comparable(old_study, old)]
    shared = [key for key in columns[0] if key in columns[1]]
    hashes = [
        hash_rows((named[key] for key in shared), len(one.outcomes))
        for named, one in zip(columns, cohorts, strict=True)
    ]
    patients = [one.patients for one in cohorts]
    if cohort.patients is not None and old.patients is not None:
        hashes = [mix(hashes[0] + cohort.patients), mix(hashes[1] + old.patients)]
    pairs = [(np.arange(len(cohort.outcomes)), np.arange(len(old.outcomes)))]

    # Rows that the shared columns cannot tell apart would match by chance across unrelated splits.
    distinct = 2 * len(np.unique(hashes[0])) > len(hashes[0])
    if distinct or (study.seed, study.features) == (old_study.seed, old_study.features):
        theirs = split(old, old_study)
        pairs += [(ours.training, theirs.training), (ours.test, theirs.test)]
    return any(0 < _patients_apart(hashes, patients, rows) < min_cell for rows in pairs)
