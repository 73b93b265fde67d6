"""A site's rows for one study, as numbers. A snapshot of them keeps a run on the same data."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from rarefed_node.data import eligibility, reading, sanity
from rarefed_node.data.problems import Fault
from rarefed_node.data.reading import Reading
from rarefed_node.side_by_side import each
from rarefed_node.site_file import SiteFile
from rarefed_shared.arrays import Indices, Mask
from rarefed_shared.columns import value_key
from rarefed_shared.model.inputs import Columns, Values
from rarefed_shared.service.files import replacing
from rarefed_shared.study import Study

Hashes = NDArray[np.uint64]

_FORMAT = "2"  # of a snapshot. It only adds to format 1
_BLOCK = 1 << 15  # rows that stay in the cache across the columns
_OPTIONAL_ARRAYS = ("patients", "records", "tested")
_LATER_NOTES = (
    "others",
    "excluded",
    "fewest_excluded",
    "excluded_patients",
    "near",
    "earlier_horizon",
)


def mix(hashes: Hashes) -> Hashes:
    """SplitMix64's finaliser. Splits rest on it, so it can never change."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        hashes = (hashes ^ (hashes >> np.uint64(shift))) * np.uint64(factor)
    return hashes ^ (hashes >> np.uint64(31))


def _chained(columns: Iterable[Values], before: Hashes) -> Hashes:
    """Each row's hash so far, after these columns too. It has yet to be mixed."""
    hashes, columns, rows = before.copy(), list(columns), len(before)

    def hash_block(start: int) -> None:
        block = hashes[start : start + _BLOCK]
        for column in columns:
            # Every gap and both zeros must have one bit pattern.
            values = np.fmin(column[start : start + len(block)], np.inf, dtype=np.float64)
            values += 0.0
            block += values.view(np.uint64)
            block ^= block >> np.uint64(32)
            block *= np.uint64(0x9E3779B97F4A7C15)

    each(hash_block, range(0, rows, _BLOCK), rows * (len(columns) > 1))
    return hashes


def hash_rows(columns: Iterable[Values], rows: int) -> Hashes:
    return mix(_chained(columns, np.zeros(rows, np.uint64)))


def tell_apart(hashes: Hashes) -> Hashes:
    """Gives equal rows different hashes, by numbering the copies."""
    order = np.argsort(hashes)
    ranked = hashes[order]
    first = np.append(True, ranked[1:] != ranked[:-1])[: len(ranked)]
    places = np.arange(len(ranked))
    copies = np.empty(len(ranked), np.uint64)
    copies[order] = places - np.maximum.accumulate(places * first)
    return mix(hashes + copies)


def _patients(interpreted: Reading, column: str) -> Hashes:
    """A digest of each record's patient identifier. The identifier itself is not kept."""
    texts, places = interpreted.identify(column, "`patient_id` in the site file", "patient")
    keys = (value_key(text).encode() for text in texts)
    digests = b"".join(hashlib.blake2b(key, digest_size=8).digest() for key in keys)
    return np.frombuffer(digests, "<u8").take(places)


def _with_patients(fault: Fault, interpreted: Reading, patients: Hashes) -> Fault:
    if not len(fault.rows):
        return fault
    records = interpreted.records[np.isin(interpreted.table.rows, fault.rows)]
    return replace(fault, patients=len(np.unique(patients[records[records >= 0]])) or None)


def _tested(interpreted: Reading, study: Study, patients: Hashes | None, used: Mask) -> Mask | None:
    """A patient who has a row for training is not tested."""
    tested = eligibility.for_testing(study, interpreted.columns)
    if tested is None or patients is None:
        return tested
    return tested & ~np.isin(patients, patients[used & ~tested])


def _excluded_patients(failures: Indices, patients: Hashes | None, steps: int) -> tuple[int, ...]:
    if patients is not None:
        distinct, numbers = np.unique(patients, return_inverse=True)
        furthest = np.zeros(len(distinct), np.intp)
        np.maximum.at(furthest, numbers, failures)
        failures = furthest
    return tuple(np.bincount(failures, minlength=steps + 1)[:-1].tolist())


@dataclass(frozen=True)
class Cohort:
    columns: Columns  # those that the study analyses, without the derived ones
    outcomes: Indices  # (rows,): each row's class
    patients: Hashes | None = None
    without_outcome: int = 0
    out_of_range: dict[str, int] = field(default_factory=dict)  # patients, by column
    # By column, the values that its range made gaps, and NaN elsewhere. A snapshot has none.
    strays: Columns = field(default_factory=dict)
    records: Indices | None = None  # each row's place in the source, unless all are there
    tested: Mask | None = None  # under `test_when`

    others: Sequence[str] = ()  # the columns that no feature needs
    excluded: Sequence[int] = ()  # rows, by the study's exclusions up to that for no outcome
    fewest_excluded: int = 0  # patients, by any exclusion that has some
    excluded_patients: Sequence[int] = ()  # under privacy, by the exclusion of their last row
    has_exact_flow: bool = True  # see `earlier_counts`
    near: Mapping[str, Sequence[int]] = field(default_factory=dict)  # see `earlier_formulas`
    earlier_horizon: float | None = None  # see `earlier_horizons`

    @classmethod
    def read(cls, site: SiteFile, study: Study) -> tuple[Self, Reading]:
        """The cohort as far as it could be read, and the faults if there are any."""
        interpreted = reading.read(site, study.sources, filter(None, [site.patient_id]))
        patients = _patients(interpreted, site.patient_id) if site.patient_id else None
        if not interpreted.faults:
            interpreted.faults += sanity.faults(interpreted, site, study)
        if interpreted.faults and (patients is not None or site.one_row_per):
            who = np.arange(interpreted.count, dtype=np.uint64) if patients is None else patients
            interpreted.faults = [_with_patients(f, interpreted, who) for f in interpreted.faults]
        return cls._eligible(interpreted, study, patients), interpreted

    @classmethod
    def _eligible(cls, interpreted: Reading, study: Study, patients: Hashes | None) -> Self:
        sheet, records, steps = study.formulas.sheet, interpreted.count, len(study.exclusions)
        columns = {name: interpreted.columns[name] for name in sheet.sources(study.analysed)}
        strays = {}
        for name in columns.keys() & interpreted.strays.keys():
            rows, values = interpreted.strays[name]
            strays[name] = np.full(records, np.nan, values.dtype)
            strays[name][interpreted.records[rows]] = values
        outcomes = eligibility.classes(study, interpreted.columns, records)
        failures = eligibility.first_failures(study, interpreted.columns, records)
        excluded, used = np.bincount(failures, minlength=steps + 1)[:-1].tolist(), failures == steps
        predictors = set(sheet.sources(list(study.features)) or columns)
        cohort = cls(
            columns,
            np.nan_to_num(outcomes).astype(np.intp),
            patients,
            without_outcome=excluded.pop() if study.target else 0,
            strays={name: strays[name] for name in columns if name in strays},
            tested=_tested(interpreted, study, patients, used),
            others=tuple(name for name in columns if name not in predictors),
            excluded=tuple(excluded),
            excluded_patients=_excluded_patients(failures, patients, steps)
            if study.privacy
            else (),
        )
        if excluded:
            counts = (cohort.count_patients(np.flatnonzero(failures == n)) for n in range(steps))
            cohort = replace(cohort, fewest_excluded=min(filter(None, counts), default=0))
        return cohort.with_columns(columns, cohort.strays) if used.all() else cohort.only(used)

    @property
    def places(self) -> Indices:
        return np.arange(len(self.outcomes)) if self.records is None else self.records

    def only(self, rows: Mask) -> Self:
        columns, strays = (
            {n: v[rows] for n, v in one.items()} for one in (self.columns, self.strays)
        )
        return replace(
            self,
            outcomes=self.outcomes[rows],
            patients=None if self.patients is None else self.patients[rows],
            records=self.places[rows],
            tested=None if self.tested is None else self.tested[rows],
        ).with_columns(columns, strays)

    def with_columns(self, columns: Columns, strays: Columns) -> Self:
        counts = {
            name: self.count_patients(np.flatnonzero(~np.isnan(v))) for name, v in strays.items()
        }
        out_of_range = {name: count for name, count in counts.items() if count}
        return replace(self, columns=columns, strays=strays, out_of_range=out_of_range)

    @classmethod
    def load(cls, site: SiteFile, study: Study, warn: Callable[[str], None] | None = None) -> Self:
        """`warn` gets what only the site may hear."""
        cohort, interpreted = cls.read(site, study)
        interpreted.require_sound()
        if warn:
            for warning in sanity.warnings(interpreted, site, study):
                warn(warning.located(interpreted.table.name, "local"))
        del interpreted
        pa.default_memory_pool().release_unused()
        return cohort

    @property
    def predictors(self) -> Columns:
        """A row is known by these, so that a subgroup or a compared model changes no split."""
        return {name: values for name, values in self.columns.items() if name not in self.others}

    @cached_property
    def _of_predictors(self) -> Hashes:
        return _chained(self.predictors.values(), np.zeros(len(self.outcomes), np.uint64))

    @cached_property
    def identities(self) -> Hashes:
        """Each row's patient, or without identifiers a hash of its predictors."""
        return mix(self._of_predictors) if self.patients is None else self.patients

    @cached_property
    def contents(self) -> Hashes:
        """A hash of each row's predictors and outcome."""
        return mix(_chained([self.outcomes.astype(np.float64)], self._of_predictors))

    @property
    def owners(self) -> Hashes:
        """Each row's patient. With no identifier, every row is one, also if two are alike."""
        return tell_apart(self.contents) if self.patients is None else self.patients

    def count_patients(self, rows: Indices | slice = slice(None)) -> int:
        return len(self.outcomes[rows] if self.patients is None else np.unique(self.patients[rows]))

    def _notes(self, columns: Columns) -> dict[str, Any]:
        return {
            "names": list(columns),
            "without_outcome": self.without_outcome,
            "out_of_range": {n: count for n, count in self.out_of_range.items() if n in columns},
        }

    @property
    def _later_notes(self) -> dict[str, Any]:
        """Those of format 2, where they say anything."""
        notes = {name: note for name in _LATER_NOTES if (note := getattr(self, name))}
        return notes if self.has_exact_flow else notes | {"has_exact_flow": False}

    def _digest(self, hashes: Hashes, notes: str) -> str:
        rows = hashes if self.patients is None else mix(hashes + self.patients)
        return hashlib.sha256(np.sort(rows).tobytes() + notes.encode()).hexdigest()

    @cached_property
    def secret(self) -> str:
        """Of what a model is trained on. The same for the same rows in any order."""
        return self._digest(self.contents, repr(self._notes(self.predictors)))

    @cached_property
    def fingerprint(self) -> str:
        """Likewise, of all that a run uses."""
        if self.tested is None and not self._later_notes:
            return self.secret
        more = [self.columns[name] for name in self.others]
        more += [] if self.tested is None else [self.tested.astype(np.float32)]
        notes = json.dumps(self._notes(self.columns) | self._later_notes)
        return self._digest(self.contents + hash_rows(more, len(self.outcomes)), notes)

    def save(self, path: Path) -> None:
        arrays: dict[str, NDArray[Any]] = {
            str(i): np.ascontiguousarray(c) for i, c in enumerate(self.columns.values())
        }
        arrays["labels"] = self.outcomes.astype(np.int16)
        arrays |= {n: getattr(self, n) for n in _OPTIONAL_ARRAYS if getattr(self, n) is not None}
        notes = json.dumps(self._notes(self.columns) | self._later_notes)
        with replacing(path) as scratch:
            try:
                safetensors.numpy.save_file(arrays, scratch, {"format": _FORMAT, "notes": notes})
            except safetensors.SafetensorError as error:
                raise OSError(str(error)) from None

    @classmethod
    def open(cls, path: Path) -> Self:
        with safetensors.safe_open(path, "numpy") as file:
            notes = json.loads(file.metadata()["notes"])
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        columns = {name: arrays[str(i)] for i, name in enumerate(notes.pop("names"))}
        notes |= {name: arrays.get(name) for name in _OPTIONAL_ARRAYS}
        return cls(columns, arrays["labels"].astype(np.intp), **notes)
