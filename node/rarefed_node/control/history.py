"""What the site's runs have been about, as sketches. It outlives their snapshots."""

import hashlib
import json
import sqlite3
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from rarefed_node.control.sketch import Cells, Sketch
from rarefed_node.data.cohort import Cohort, Hashes, hash_rows, mix
from rarefed_node.data.table import loose_key
from rarefed_node.side_by_side import each
from rarefed_node.site_file import SiteFile
from rarefed_shared.columns import Feature, value_key
from rarefed_shared.model.inputs import Values
from rarefed_shared.study import Study


class Subject(NamedTuple):
    """A column of the source as a feature, or with `codes` one class of it as the target."""

    column: str
    codes: frozenset[str] = frozenset()


def subject_of(file: SiteFile, name: str) -> Subject:
    return Subject(loose_key(file.local_name(name) or name))


def class_subjects(file: SiteFile, study: Study) -> list[Subject]:
    if not study.target:
        return [Subject(" every row")]  # no column's key begins with a space
    column = subject_of(file, study.target.column).column
    return [
        Subject(column, frozenset(map(value_key, codes))) for codes in study.target.classes.values()
    ]


def feature_cells(feature: Feature, values: Values, patients: Hashes | None) -> Cells:
    """They are the same for the same values, in whatever order a study lists a category's."""
    if feature.values:
        digests = b"".join(
            hashlib.sha256(value_key(v).encode()).digest()[:8] for v in (*feature.values, "")
        )
        hashes = np.frombuffer(digests, "<u8")[np.fmin(values, len(feature.values)).astype(np.intp)]
    else:
        hashes = hash_rows([values], len(values))
    return Cells(hashes, hashes) if patients is None else Cells(mix(hashes + patients), patients)


def column_sketch(feature: Feature, values: Values, patients: Hashes | None) -> Sketch:
    """Of its known values. Without identifiers, equal ones are hashed once."""
    if patients is not None:
        return feature_cells(feature, values, patients).sketch(~np.isnan(values))
    distinct, copies = np.unique(values, return_counts=True)
    return feature_cells(feature, distinct, None).sketch(copies * ~np.isnan(distinct))


def row_cells(cohort: Cohort) -> Cells:
    return Cells(cohort.identities, cohort.identities)


def sketches(file: SiteFile, study: Study, cohort: Cohort) -> Iterator[tuple[Subject, Sketch]]:
    rows = row_cells(cohort)
    for place, subject in enumerate(class_subjects(file, study)):
        yield subject, rows.sketch(cohort.outcomes == place)
    declared = study.kinds
    sketched = each(
        lambda name: column_sketch(declared[name], cohort.columns[name], cohort.patients),
        cohort.columns,
        len(cohort.outcomes),
    )
    yield from ((subject_of(file, name), sketch) for name, sketch in sketched.items())


def record(db: sqlite3.Connection, run_id: str, listed: Iterable[tuple[Subject, Sketch]]) -> None:
    for (column, codes), sketch in listed:
        row = column, json.dumps(sorted(codes)), sketch.packed()
        digest = hashlib.sha256(row[1].encode() + row[2]).digest()
        insert = "INSERT OR IGNORE INTO history VALUES (NULL, ?, ?, ?, ?, ?)"
        db.execute(insert, (*row, digest, run_id))


class Entry(NamedTuple):
    sketch: Sketch
    subject: Subject
    run_id: str  # the first that had it


def earlier(db: sqlite3.Connection, subject: Subject) -> list[Entry]:
    """Oldest first. Two classes are one subject if they share a code."""
    query = "SELECT codes, sketch, run_id FROM history WHERE source_column = ? ORDER BY number"
    entries = (
        Entry(Sketch.unpacked(one), subject._replace(codes=frozenset(json.loads(codes))), run_id)
        for codes, one, run_id in db.execute(query, (subject.column,))
    )
    return [e for e in entries if e.subject == subject or e.subject.codes & subject.codes]
