"""Counts that a study's own conditions decide: of the rows excluded, and of those for testing.

The coordinator chooses those conditions, so it could make two runs' counts differ by one patient.
"""

import sqlite3
from collections.abc import Callable, Iterator

import numpy as np

from rarefed_node.control import history
from rarefed_node.data.cohort import Cohort, mix
from rarefed_node.site_file import SiteFile
from rarefed_shared.arrays import Mask
from rarefed_shared.study import Study

Earlier = Callable[[str], list[int]]


def earlier(db: sqlite3.Connection, subject: str) -> list[int]:
    return [n for (n,) in db.execute("SELECT count FROM counts WHERE subject = ?", (subject,))]


def _exclusions(file: SiteFile, study: Study, cohort: Cohort) -> Iterator[tuple[str, int]]:
    yield from (("excluded", rows) for rows in np.cumsum(cohort.excluded).tolist())
    if study.target:
        yield (
            f"without {history.subject_of(file, study.target.column).column}",
            cohort.without_outcome,
        )


def _sides(
    file: SiteFile, study: Study, cohort: Cohort, tested: Mask
) -> list[list[tuple[str, int]]]:
    """By class: its rows on either side."""
    return [
        [
            (
                f"{side} {column} {sorted(codes)}",
                int(np.count_nonzero(rows & (cohort.outcomes == place))),
            )
            for side, rows in (("test", tested), ("training", ~tested))
        ]
        for place, (column, codes) in enumerate(history.class_subjects(file, study))
    ]


def _is_near(count: int, others: list[int], min_cell: int) -> bool:
    return count not in others and any(abs(count - other) < min_cell for other in others)


def record(db: sqlite3.Connection, file: SiteFile, study: Study, cohort: Cohort) -> None:
    counts = list(_exclusions(file, study, cohort)) if cohort.has_exact_flow else []
    if cohort.tested is not None:
        counts += [one for sides in _sides(file, study, cohort, cohort.tested) for one in sides]
    db.executemany("INSERT OR IGNORE INTO counts VALUES (?, ?)", counts)


def may_be_exact(file: SiteFile, study: Study, cohort: Cohort, counts: Earlier) -> bool:
    """Whether the counts of excluded rows may leave without rounding."""
    min_cell, own = file.policy.min_cell, _exclusions(file, study, cohort)
    return cohort.fewest_excluded not in range(1, min_cell) and not any(
        _is_near(count, counts(subject), min_cell) for subject, count in own
    )


def safe_test_rows(
    file: SiteFile, study: Study, cohort: Cohort, asked: Mask, counts: Earlier
) -> Mask:
    """Test patients go to training, by a secret draw, until neither side is nearly an earlier one.
    So do all of them, if they are few."""
    tested, min_cell = asked.copy(), file.policy.min_cell
    who = cohort.contents if cohort.patients is None else cohort.patients
    ranks = mix(who ^ np.uint64(cohort.contents.sum()))

    def near_classes() -> list[int]:
        return [
            place
            for place, sides in enumerate(_sides(file, study, cohort, tested))
            if sides[0][1] and any(_is_near(n, counts(subject), min_cell) for subject, n in sides)
        ]

    while near := near_classes():
        tested &= ranks != ranks[tested & (cohort.outcomes == near[0])].min()
    if cohort.count_patients(np.flatnonzero(tested)) < min_cell:
        tested[:] = False
    return tested
